"""Restores time-of-flight depth."""

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from underglass.camera.depth import TofCamera
from underglass.camera.frames import Camera
from underglass.camera.state import CameraState, state_inputs
from underglass.depth_result import DepthResult
from underglass.errors import FrameError, SettingError
from underglass.limits import check_frame_size
from underglass.restorer import ModelSource
from underglass.run.runner import Arrays, Inputs, Runner
from underglass.run.runners import Runners
from underglass.sequence import Step
from underglass.streams.restorer import StreamingRestorer
from underglass.streams.results import StreamedDepth
from underglass.streams.source import Source
from underglass.streams.stage import Stage
from underglass.tof.calibration import TofCalibration
from underglass.tof.frame import TofFrame
from underglass.tof.guide import GuideCamera, as_rgb
from underglass.tof.measurement import camera_of, inputs_of, saturated_in
from underglass.tof.raw import built_inputs, is_built
from underglass.tof.sequence import DepthSequence
from underglass.vocabulary import BackendName, Precision


class DepthRestorer(StreamingRestorer[StreamedDepth]):
    """Clean metric depth, with a confidence, from any `TofFrame`.

    Args:
        model: A preset's name, or the path of an `.onnx` or `.engine` file.
        calibration: From `underglass calibrate tof`. A sensor with no panel needs none, and a file
            that `underglass build` made for a sensor's raw phases holds its own.
        min_confidence: Depth that is less sure than this comes back as unknown. Unless told,
            0.45, or 0 for the published network.
    """

    kind = "tof"

    def __init__(
        self,
        model: ModelSource = "tof",
        calibration: str | os.PathLike[str] | TofCalibration | None = None,
        precision: Precision | None = None,
        backend: BackendName = "auto",
        threads: int | None = None,
        *,
        min_confidence: float | None = None,
    ) -> None:
        super().__init__(model, precision, backend, threads)
        self._guides = Runners(partial(_open_guide, backend, threads))
        if is_built(self.info):
            usual = round(self.info.defaults()["min_confidence"].item(), 6)
        else:
            from underglass.compile.depth.pipelines import pipeline_for

            usual = pipeline_for(self.info).min_confidence
        if calibration is not None and not isinstance(calibration, TofCalibration):
            calibration = TofCalibration.load(calibration)
        self.calibration = calibration
        self._check_calibration()
        self.min_confidence = usual if min_confidence is None else min_confidence

    @property
    def min_confidence(self) -> float:
        return self._min_confidence

    @min_confidence.setter
    def min_confidence(self, level: float) -> None:
        if not 0 <= level <= 1:
            raise SettingError(f"min_confidence must be from 0 to 1, not {level}")
        self._min_confidence = level

    def prepare(self, width: int, height: int) -> None:
        """Pays the first frame's cost now, for a camera's depth and for phases."""
        check_frame_size(width, height)
        if sensor := self.info.sensor:
            blank = np.zeros((*sensor.shape[:-2], height, width), sensor.dtype)
            self.restore(TofFrame.of_sensor(blank, sensor))
            return
        frames: Sequence[TofFrame] = walls(width, height, self.calibration)
        if is_built(self.info) and (manifest := self._loaded.manifest):
            geometry: Any = manifest.camera.get("geometry", "radial")
            frames = [replace(frames[0], geometry=geometry)]
        for frame in frames:
            self.restore(frame)

    def sequence(self, *, smoothing: float = 0.0) -> DepthSequence:
        """Opens a sequence, which holds what is remembered of one sensor's frames.

        It averages what does not move, and follows the crosstalk. `smoothing`, from 0 to 1,
        steadies the resulting depth further.
        """
        return DepthSequence(self._restore, smoothing)

    def restore(
        self,
        frame: TofFrame,
        *,
        guide: NDArray[np.uint8] | None = None,
        state: CameraState | None = None,
    ) -> DepthResult:
        """Pixels that are invalid in `frame` stay unknown: nothing is made up to fill them.

        Args:
            guide: A registered picture, uint8 grey or RGB, of 2, 4 or 8 times the frame's size.
                The result then has its size and its edges.
            state: Its `exposure` serves a frame that has no `exposure_us`.
        """
        return self._restore(frame, guide, state, None)

    def close(self) -> None:
        try:
            super().close()
        finally:
            self._guides.close()

    def _restore(
        self,
        frame: TofFrame,
        guide: NDArray[np.uint8] | None,
        state: CameraState | None,
        step: Step | None,
    ) -> DepthResult:
        if not isinstance(frame, TofFrame):
            raise FrameError(
                f"a depth frame must be a TofFrame, not {type(frame).__name__}; make one with "
                "TofFrame.from_raw or TofFrame.from_depth"
            )
        enlarging = None if guide is None else GuideCamera.of(frame, guide)
        self._check_calibration()
        least = {"min_confidence": self.min_confidence}
        state_inputs(state, self.info)
        exposure = state.exposure if state else None
        if is_built(self.info):
            camera = Camera(frame.width, frame.height)
            if step is None and self.info.state and self._loaded.compiles(camera):
                camera = replace(camera, still=True)
        else:
            camera = replace(camera_of(frame, self.calibration), still=step is None)
        inputs = {**least, "guided": float(guide is not None)}
        with self._runners.lease(camera) as runner:
            if isinstance(camera, TofCamera):
                arrays = inputs_of(frame, camera, exposure)
            else:
                arrays = built_inputs(self.info, runner.manifest, frame, exposure)
            if isinstance(camera, TofCamera) and not runner.manifest.gives("depth"):
                found = self._around_network(runner, camera, {**arrays, **inputs}, step)
            else:
                found = self._run(runner, camera, {**arrays, **inputs}, step)
        # A file from an earlier release gives neither.
        amplitude = found.get("amplitude") if frame.has_amplitude else None
        saturated = found["saturated"] > 0 if "saturated" in found else saturated_in(frame)
        if enlarging and guide is not None:
            block = np.ones((enlarging.scale, enlarging.scale), bool)
            amplitude = None if amplitude is None else np.kron(amplitude, block)
            saturated = np.kron(saturated, block)
            with self._guides.lease(enlarging) as runner:
                coarse = {f"coarse_{name}": found[name] for name in ("depth", "confidence")}
                found = runner.run({**coarse, "guide": as_rgb(guide), **least})
        return DepthResult(
            found["depth"], found["confidence"], frame.geometry, amplitude, saturated
        )

    def _around_network(
        self, network: Runner, camera: TofCamera, inputs: Inputs, step: Step | None
    ) -> Arrays:
        """An engine of the network alone serves any sensor. The graph's own code does the rest."""
        from underglass.compile.depth.memory import HostMemory
        from underglass.compile.depth.whole import to_metres

        # Its state cannot follow several frequencies at once.
        past = step.past if step and camera.phases < 2 else None
        memory = HostMemory(step.past.on_host(camera)) if step else None
        found = to_metres(self.info, camera, inputs, partial(network.run, past=past), memory)
        return found | {"depth": self._smoothed(camera, found["depth"], step)}

    def _check_calibration(self) -> None:
        if is_built(self.info) and self.calibration is not None:
            raise SettingError(
                "this model was built for one sensor, and holds any calibration itself; leave the "
                "calibration out, or give it to `underglass build`"
            )

    def _stage(
        self, smoothing: float, uncertainty: bool, source: Source | None
    ) -> Stage[StreamedDepth]:
        sequence = self.sequence(smoothing=smoothing)

        def restore(frame: TofFrame, timestamp: float, state: CameraState | None) -> StreamedDepth:
            result = sequence.restore(frame, state=state)
            return StreamedDepth(**vars(result), frame=frame, timestamp=timestamp)

        return Stage(sequence, restore)


def _open_guide(backend: BackendName, threads: int | None, camera: Camera) -> Runner:
    from underglass.compile.depth.guided import guided_model
    from underglass.loading import load

    assert isinstance(camera, GuideCamera)
    model = guided_model(camera.width, camera.height, camera.scale)
    return load(model, None, backend, threads).open(Camera(camera.width, camera.height))


def walls(width: int, height: int, panel: TofCalibration | None) -> tuple[TofFrame, TofFrame]:
    """A flat wall as a camera's depth, and as phases, in the mode of any calibration."""
    hertz = panel.frequencies_hz if panel else (37.5e6,)
    sign, offset = (panel.phase_sign, panel.phase_offset_rad) if panel else (1, 0)
    ones = np.ones((len(hertz), height, width), np.float32)
    return (
        TofFrame.from_depth(ones[0], ones[0], frequency_hz=hertz[0]),
        TofFrame.from_phase(ones, ones, hertz, phase_sign=sign, phase_offset_rad=offset),
    )

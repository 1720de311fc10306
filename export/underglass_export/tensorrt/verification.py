"""An engine against ONNX Runtime, on the self-check's frames at the engine's size and format."""

from contextlib import closing

import numpy as np
from numpy.typing import NDArray

from underglass.camera.depth import TofCamera
from underglass.camera.frames import Camera
from underglass.compile.compiler import Compiled, compile_camera
from underglass.contract import SMOOTHING
from underglass.errors import BackendError
from underglass.model_file import Model
from underglass.rgb.packing import pack
from underglass.run.onnxruntime import OnnxRuntimeRunner
from underglass.run.runner import Arrays, Past, Runner
from underglass.tof.measurement import depth_arrays, inputs_of
from underglass.tof.raw import as_stored
from underglass.transfer import Floats, from_unit
from underglass.vocabulary import Precision
from underglass_calibration.int8.extremes import ORDINARY, extreme_pictures, with_lamps
from underglass_export.camera import check
from underglass_export.check import Agreement, agreement, decibels

MIN_AGREEMENT_DB: dict[Precision, float] = {"fp32": 60.0, "fp16": 44.0, "int8": 34.0}
"""For FP16 and INT8, 6 dB under the export's limits: both runtimes round, each in its own way."""

# A noiseless flat frame has an empty spectrum, whose phase two correct FFTs disagree on.
_SENSOR_NOISE = 2 / 255
_SEQUENCE_FRAMES = 4
_LIT = "a scene with lamps"


class Verification:
    """Holds ONNX Runtime's results. Its runner is closed before an engine needs the memory.

    Each frame is a still picture. If the file has state, a short sequence follows.
    """

    def __init__(
        self, model: Model, camera: Camera, file: Compiled, frames: dict[str, Arrays] | None = None
    ) -> None:
        self._info = file.info
        self._has_words = camera.sample_type == np.uint16
        self._shift = -camera.bit_depth % 8  # Brings a mosaic's samples to the top of the word.
        self._stills = frames or check_frames(file, camera)
        self._sequence = _sequence(file, camera, self._stills) if file.manifest.state else []
        reference = compile_camera(model, camera, for_cpu=True)
        contents = reference.proto.SerializeToString()
        with closing(OnnxRuntimeRunner(contents, reference.manifest)) as runner:
            self._expected = self._results(runner)

    def measure(self, runner: Runner) -> Agreement:
        found = self._results(runner)
        return Agreement(
            {name: self._compare(x, found[name]) for name, x in self._expected.items()}
        )

    def _results(self, runner: Runner) -> dict[str, Arrays]:
        def run(inputs: Arrays, past: Past | None = None) -> Arrays:
            for tensor in runner.manifest.inputs:  # ONNX Runtime's takes the words themselves.
                if (pairs := inputs.get(f"{tensor.name}_bytes")) is not None:
                    inputs = {**inputs, tensor.name: pairs.view(tensor.type)}
            return runner.run({**inputs, SMOOTHING: past is not None}, past=past)

        past, results = Past(), {name: run(inputs) for name, inputs in self._stills.items()}
        for number, inputs in enumerate(self._sequence, start=1):
            results[f"frame {number} of a sequence"] = run(inputs, past)
        return results

    def enforce(self, found: Agreement, limit: float | None = None) -> None:
        limit = MIN_AGREEMENT_DB[self._info.precision] if limit is None else limit
        if found.worst == -np.inf:
            raise BackendError(
                f"the engine gives NaN or infinity on the frame '{found.worst_frame}', so it was "
                "not kept; try --precision fp32 or --no-plugins"
            )
        if found.worst < limit:
            raise BackendError(
                f"the engine agrees with ONNX Runtime to only {found.worst:.1f} dB on the frame "
                f"'{found.worst_frame}' (limit {limit:g} dB), so it was not kept; try --precision "
                "fp32 or --no-plugins, or lower --min-agreement"
            )

    def _compare(self, expected: Arrays, found: Arrays) -> float:
        if "depth" in self._info.outputs:
            return check.depth_agreement_db(expected, found)
        if self._info.kind == "tof":
            return agreement("tof", dict(expected), dict(found))
        if self._has_words:
            expected, found = (
                {**x, "clean": x["clean"].view(np.uint16) << self._shift} for x in (expected, found)
            )
        return min(_psnr(expected[name], found[name]) for name in expected)


def check_frames(file: Compiled, camera: Camera) -> dict[str, Arrays]:
    """A runner's inputs for each of the self-check's frames."""
    if file.info.sensor:
        return check.raw_check_frames(file.info)
    if "guide" in file.info.inputs:
        return check.guided_check_frames(file.manifest)
    if isinstance(camera, TofCamera):
        panel = camera.calibration
        hertz = (
            [panel.frequencies_hz[x] for x in camera.indices] if panel else camera.frequencies_hz
        )
        frames = check.depth_frames(camera, not camera.phases, hertz, panel, camera.lens)
        if not camera.phases:
            return {name: as_stored(file.manifest, depth_arrays(x)) for name, x in frames.items()}
        return {name: inputs_of(frame, camera) for name, frame in frames.items()}
    if file.info.kind == "tof":
        from underglass_calibration.tof.check import check_inputs

        return {
            name: {key: _mirrored_to(planes, camera) for key, planes in inputs.items()}
            for name, inputs in check_inputs(file.info).items()
        }
    return {name: _captured(picture, camera, 0) for name, picture in _pictures(camera).items()}


def _pictures(camera: Camera) -> dict[str, Floats]:
    """Small lamps that clip are what sets the flare stage, and its state, to work."""
    pictures = extreme_pictures(camera.width, camera.height)
    (lit,) = with_lamps(pictures[ORDINARY].transpose(2, 0, 1)[None])
    return pictures | {_LIT: lit.transpose(1, 2, 0)}


def _sequence(file: Compiled, camera: Camera, stills: dict[str, Arrays]) -> list[Arrays]:
    """One scene, with other noise from each frame to the next."""
    if file.info.kind == "tof":
        return list(stills.values())[-2:] * (_SEQUENCE_FRAMES // 2)
    scene = _pictures(camera)[_LIT]
    return [_captured(scene, camera, seed) for seed in range(_SEQUENCE_FRAMES)]


def _captured(picture: Floats, camera: Camera, seed: int) -> Arrays:
    noise = _SENSOR_NOISE * np.random.default_rng(seed).standard_normal(picture.shape, np.float32)
    frame = pack(from_unit(picture + noise, np.dtype(camera.dtype)), camera)
    return {"frame": frame.view(camera.dtype)}


def _psnr(expected: NDArray[np.generic], found: NDArray[np.generic]) -> float:
    """Integers may differ by a level of 8 bits for nothing: the least error can tip a rounding."""
    wanted = expected.astype(np.float32)
    error = np.abs(found.astype(np.float32) - wanted)
    if not np.isfinite(error).all():
        return -np.inf
    if expected.dtype.kind == "u":
        error = np.maximum(error / 256 ** (expected.itemsize - 1) - 1, 0) / 255
    else:
        error /= max(1, wanted.max())
    return decibels(float(np.mean(np.square(error), dtype=np.float64)))


def _mirrored_to(planes: NDArray[np.float32], camera: Camera) -> NDArray[np.float32]:
    planes = planes[..., : camera.height, : camera.width]
    margins = [(0, camera.height - planes.shape[2]), (0, camera.width - planes.shape[3])]
    return np.pad(planes, [(0, 0), (0, 0), *margins], "symmetric")

"""Restoring the frames of a camera behind a display."""

import copy
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any, get_args

import numpy as np
from numpy.typing import DTypeLike, NDArray

from underglass.camera.frames import Camera
from underglass.camera.pixel_formats import MOSAICS, frame_shape, frame_size, is_yuv
from underglass.camera.state import CameraState, state_inputs
from underglass.contract import WINDOW
from underglass.errors import FrameError, SettingError
from underglass.restorer import ModelSource
from underglass.rgb.checks import check_out, check_samples, describe
from underglass.rgb.sequence import Frame, RgbSequence
from underglass.rgb.tiles import restore_in_tiles
from underglass.run.runner import Arrays, Inputs, on_device
from underglass.sequence import Step
from underglass.streams.restorer import StreamingRestorer
from underglass.streams.results import StreamedImage
from underglass.streams.source import Source
from underglass.streams.stage import Stage
from underglass.transfer import from_unit, to_unit
from underglass.vocabulary import (
    BackendName,
    ColourMatrix,
    Mosaic,
    PixelFormat,
    Precision,
    Tint,
    Transfer,
    View,
)


class RgbRestorer(StreamingRestorer[StreamedImage]):
    """Restores frames of one pixel format, at any size.

    `model` is a preset's name, or the path of an `.onnx` or `.engine` file. A built file brings
    its own settings. For a model, frames are RGB unless told, and `transfer`, their curve, is the
    model's own. `matrix` and `full_range` describe YUV frames: BT.601 and limited unless told.
    `tint` is the model's own too: "keep" is for a camera whose exposure and white balance undo the
    panel's dimming, and "correct" for one that is locked. Frames of another size than the panel was
    measured at show the same view, scaled, or with `view="crop"` a window at the measured scale.
    `bit_depth` and `black_level` describe a Bayer mosaic, which is linear unless told.
    `downscale` makes the network work on frames that are so many times smaller, which is faster
    and less exact. Unless told, `universal` does that for sequences in HD.
    """

    kind = "rgb"

    def __init__(
        self,
        model: ModelSource,
        pixel_format: PixelFormat | None = None,
        transfer: Transfer | None = None,
        precision: Precision | None = None,
        backend: BackendName = "auto",
        threads: int | None = None,
        *,
        matrix: ColourMatrix | None = None,
        full_range: bool | None = None,
        strength: float = 1.0,
        tint: Tint | None = None,
        bit_depth: int | None = None,
        black_level: int | None = None,
        view: View | None = None,
        downscale: int | None = None,
    ) -> None:
        self._dials: dict[str, float] = {}  # Shared with its twins for other frames.
        self.strength = strength
        super().__init__(model, precision, backend, threads)
        manifest = self._loaded.manifest
        usual = Camera(0, 0)
        if manifest:
            built = manifest.built_for()
            # A curve that was told for developed frames says nothing of mosaics, nor the reverse.
            is_alike = (built.pixel_format in MOSAICS) == (
                (pixel_format or built.pixel_format) in MOSAICS
            )
            curve = built.chosen_curve(self.info) if is_alike else None
            usual = replace(built, transfer=curve, downscale=None)
        if pixel_format not in (None, *MOSAICS):
            usual = replace(usual, bit_depth=8, black_level=0)
        told: dict[str, Any] = {
            "pixel_format": pixel_format,
            "transfer": transfer,
            "matrix": matrix,
            "full_range": full_range,
            "tint": tint,
            "bit_depth": bit_depth,
            "black_level": black_level,
            "view": view,
            "downscale": downscale,
        }
        told = {name: value for name, value in told.items() if value is not None}
        self._camera = replace(usual, smoothing=False, **told).resolved(self.info)
        if tint == "keep" and not manifest:
            from underglass.compile.tint import recolouring

            recolouring(self.info, self._camera)  # Refuses a model that cannot, before any frame.
        self.is_curve_given, self._can_wait = transfer is not None, False

    @property
    def pixel_format(self) -> PixelFormat:
        return self._camera.pixel_format

    @property
    def matrix(self) -> ColourMatrix:
        return self._camera.matrix

    @property
    def full_range(self) -> bool:
        return self._camera.full_range

    @property
    def tint(self) -> Tint:
        return self._camera.tint or self.info.tint

    @property
    def view(self) -> View:
        return self._camera.view

    @property
    def levels(self) -> tuple[int, int]:
        """A mosaic's counts at black and at full scale."""
        return self._camera.black_level, 2**self._camera.bit_depth - 1

    @property
    def transfer(self) -> Transfer:
        """The curve of the frames that go in and come out, or the nearest to a measured one."""
        return self._camera.standard_curve(self.info)

    @property
    def strength(self) -> float:
        """From 0, the frame as it came, to 1, fully restored. It may change between frames."""
        return self._dials["strength"]

    @strength.setter
    def strength(self, strength: float) -> None:
        if not (isinstance(strength, Real) and 0 <= strength <= 1):
            raise SettingError(f"strength is {strength!r}; use a number from 0 to 1")
        self._dials["strength"] = float(strength)

    def for_float_files(self) -> "RgbRestorer":
        """This restorer for EXR and float TIFF, which are linear unless a `transfer` was given."""
        return self.for_frames_in("linear")

    def for_frames_in(self, transfer: Transfer | None) -> "RgbRestorer":
        """This restorer for frames whose source shows their curve, unless a `transfer` was given.

        "srgb" stands for any camera's curve, so a measured one is kept. A built file keeps a curve
        that its build was told, and otherwise refuses frames in another.
        """
        is_fixed = self.is_curve_given or self.pixel_format in MOSAICS
        is_same = transfer == self._camera.transfer or transfer == self.transfer == "srgb"
        if transfer is None or is_fixed or is_same:
            return self
        if self._loaded.manifest and self._camera.chosen_curve(self.info):
            return self
        twin = copy.copy(self)
        twin._camera = replace(self._camera, transfer=transfer)
        return twin

    def for_recordings(self) -> "RgbRestorer":
        """This restorer for frames that can wait: on a CPU, at full size unless told."""
        twin = copy.copy(self)
        twin._can_wait = True
        return twin

    def for_mosaics(self, order: Mosaic) -> "RgbRestorer":
        """This restorer for a raw file's mosaic, as linear 16-bit words that span its `levels`."""
        # With black above 0, a model leaves out the black level that its profile measured.
        depth, black = 16, 1
        if self._loaded.manifest and (built := self._loaded.manifest.built_for()).bit_depth > 8:
            depth, black = built.bit_depth, built.black_level
        twin = copy.copy(self)
        camera = Camera(0, 0, order, tint=self.tint, bit_depth=depth, black_level=black)
        camera = replace(camera, view=self.view, downscale=self._camera.downscale)
        twin._camera = camera.resolved(self.info)
        return twin

    def prepare(
        self,
        width: int,
        height: int,
        *,
        dtype: DTypeLike | None = None,
        uncertainty: bool = False,
        still: bool = False,
    ) -> None:
        """Pays the first frame's cost now, for video of this size and type, or for `restore`."""
        kind = np.dtype(self._camera.dtype if dtype is None else dtype)
        kind = self._camera.sample_type if kind == np.uint8 else kind
        black = np.zeros(frame_shape(self.pixel_format, width, height), kind)
        with RgbSequence(self._restore, 0, uncertainty) as frames:
            for _ in range(2):  # A runtime plans on its first frame, and settles on its second.
                if still:
                    self._restore(black, None, None, None, uncertainty)
                else:
                    frames.restore(black)

    def sequence(self, *, smoothing: float = 0.0, uncertainty: bool = False) -> RgbSequence:
        """Opens a sequence, which holds what is remembered of one camera's frames.

        `smoothing`, from 0 to 1, steadies what does not move. `uncertainty` works that map out
        from the first frame on.
        """
        return RgbSequence(self._restore, smoothing, uncertainty)

    def restore(
        self,
        frame: Frame,
        out: Frame | None = None,
        *,
        cuda_stream: int | None = None,
        state: CameraState | None = None,
    ) -> NDArray[Any]:
        """The clean frame, with the shape and dtype of `frame`: a new array, or `out` if given.

        It is a still picture, of which nothing is remembered.
        `frame` is uint8, uint16, or float32 in 0..1, with any strides. `out` may be `frame` itself.
        Linear floats may pass 1, in and out, if the model takes unclipped light.
        On TensorRT either may be on the GPU, and `cuda_stream` is the stream to work on.
        """
        return self._restore(frame, out, cuda_stream, state, False)["clean"]

    def restore_with_uncertainty(
        self,
        frame: Frame,
        out: Frame | None = None,
        *,
        cuda_stream: int | None = None,
        state: CameraState | None = None,
    ) -> tuple[NDArray[Any], NDArray[np.float32]]:
        """As `restore`, with an (H, W) map that is higher where the result is likelier wrong."""
        results = self._restore(frame, out, cuda_stream, state, True)
        return results["clean"], results["uncertainty"]

    def _stage(
        self, smoothing: float, uncertainty: bool, source: Source | None
    ) -> Stage[StreamedImage]:
        own, camera = self.for_frames_in(source.info.transfer if source else None), self._camera
        sequence = own.sequence(smoothing=smoothing, uncertainty=uncertainty)
        from_rgb = source and source.info.kind == "rgb" and not self._takes_as_they_are(source)

        def restore(frame: Any, timestamp: float, state: CameraState | None) -> StreamedImage:
            if from_rgb and camera.pixel_format != "rgb":
                from underglass.rgb.packing import pack

                frame = pack(frame, camera)
            if uncertainty:
                image, spread = sequence.restore_with_uncertainty(frame, state=state)
            else:
                image, spread = sequence.restore(frame, state=state), None
            return StreamedImage(image=image, uncertainty=spread, frame=frame, timestamp=timestamp)

        return Stage(sequence, restore)

    def _takes_as_they_are(self, source: Source) -> bool:
        """Asks a source of pictures for this restorer's own format. True if it will give that."""
        return source.ask_for(self.pixel_format, matrix=self.matrix, full_range=self.full_range)

    def _restore(
        self,
        frame: Any,
        out: Any,
        cuda_stream: int | None,
        state: CameraState | None,
        uncertainty: bool,
        step: Step | None = None,
    ) -> Arrays:
        shape, dtype = describe(frame, "the frame")
        width, height = frame_size(self.pixel_format, shape)
        check_samples(frame, self._camera, self.info)
        if out is not None:
            check_out(out, shape, dtype)
        camera = replace(
            self._camera,
            width=width,
            height=height,
            dtype="uint8" if dtype == self._camera.sample_type else "float32",
            uncertainty=uncertainty,
        )
        is_still = step is None and bool(self.info.state)
        if (is_still or self._can_wait) and self._loaded.compiles(camera):
            factor = camera.downscale or (None if is_still else 1)
            camera = replace(camera, still=is_still, downscale=factor)
        settings = state_inputs(state, self.info) | {
            "strength": self.strength,
            "matrix": get_args(ColourMatrix).index(camera.matrix),
            "full_range": camera.full_range,
        }
        is_picture = not (is_yuv(self.pixel_format) or on_device(frame) or on_device(out))
        if not (is_picture and (side := self._loaded.tile_side(camera))):
            run = partial(self._run_frame, camera, settings, step, cuda_stream)
            return _as_stored(run, camera, frame, out)

        def smooth(stored: Any, target: Any) -> Arrays:
            return {"clean": self._smoothed(camera, stored, step, target)}

        results = restore_in_tiles(frame, out, side, partial(self._run_tile, camera, settings))
        if step and step.smoothing:
            _as_stored(smooth, camera, results["clean"], results["clean"])
        return results

    def _run_tile(
        self, whole: Camera, settings: Inputs, tile: NDArray[Any], window: NDArray[np.float32]
    ) -> Arrays:
        """Each is a still picture: the state of every tile would need the memory of the whole."""
        height, width = tile.shape[:2]
        camera = replace(whole, width=width, height=height, still=bool(self.info.state))
        camera = replace(camera, whole=(whole.width, whole.height))
        run = partial(self._run_frame, camera, {**settings, WINDOW: window}, None, None)
        return _as_stored(run, camera, tile, None)

    def _run_frame(
        self,
        camera: Camera,
        settings: Inputs,
        step: Step | None,
        cuda_stream: int | None,
        frame: Any,
        out: Any,
    ) -> Arrays:
        with self._runners.lease(camera) as runner:
            targets = None if out is None else {"clean": out}
            return self._run(
                runner, camera, {"frame": frame, **settings}, step, targets, cuda_stream
            )


def _as_stored(run: Callable[[Any, Any], Arrays], camera: Camera, frame: Any, out: Any) -> Arrays:
    """Calls `run` with a frame and its `out` as the graph takes them: as bytes, or as floats."""
    _, dtype = describe(frame, "the frame")
    if dtype in (np.uint8, np.float32):
        return run(frame, out)
    if on_device(frame) or on_device(out):
        raise FrameError(f"a frame on the GPU must be uint8 or float32, not {dtype}")
    as_bytes = camera.dtype == "uint8"
    results = run(np.ascontiguousarray(frame).view(np.uint8) if as_bytes else to_unit(frame), None)
    clean = results["clean"].view(dtype) if as_bytes else from_unit(results["clean"], dtype)
    if out is not None:
        np.copyto(out, clean)
    return {**results, "clean": clean if out is None else out}

"""Whether an array is a frame that the restorer's camera could have taken."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from underglass.camera.frames import Camera
from underglass.camera.pixel_formats import MOSAICS, is_yuv
from underglass.errors import FrameError
from underglass.run.runner import on_device

if TYPE_CHECKING:
    from underglass.model_file import ModelInfo

# Resampling overshoots 0..1 a little. Beyond this, the frame is on another scale.
_FLOAT_RANGE = (-1, 2)


def describe(array: Any, name: str) -> tuple[tuple[int, ...], np.dtype[Any]]:
    if isinstance(array, np.ndarray):
        return array.shape, array.dtype
    if on_device(array):
        interface = array.__cuda_array_interface__
        return tuple(interface["shape"]), np.dtype(interface["typestr"])
    found = "None" if array is None else f"a {type(array).__name__}"
    raise FrameError(f"{name} is {found}; pass a NumPy array")


def check_out(out: Any, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
    out_shape, out_dtype = describe(out, "out")
    if (out_shape, out_dtype) != (shape, dtype):
        raise FrameError(
            f"out is {out_dtype} {out_shape}; it must match the frame, {dtype} {shape}"
        )
    if out.__cuda_array_interface__["data"][1] if on_device(out) else not out.flags.writeable:
        raise FrameError("out is read-only; pass an array that can be written")


def check_samples(frame: Any, camera: Camera, info: "ModelInfo") -> None:
    _, dtype = describe(frame, "the frame")
    stored, depth = camera.sample_type, camera.bit_depth
    if camera.pixel_format in MOSAICS:
        if dtype != stored:
            raise FrameError(
                f"the mosaic is {dtype}, but a bit depth of {depth} needs {stored}; give the "
                "sensor's own counts, and its bit depth"
            )
        if 8 < depth < 16 and not on_device(frame) and (top := frame.max()) >> depth:
            raise FrameError(
                f"the mosaic reaches {top}, which is over {depth} bits; if its samples are at "
                "the top of each word, give a bit depth of 16"
            )
    if is_yuv(camera.pixel_format) and dtype != stored:
        raise FrameError(f"the frame is {dtype}, but {camera.pixel_format} must be {stored}")
    if dtype.type not in (np.uint8, np.uint16, np.float32):
        raise FrameError(f"the frame is {dtype}; convert it to uint8, uint16 or float32")
    if dtype.kind == "f" and not on_device(frame):
        lowest, highest = frame.min(), frame.max()
        if not np.isfinite([lowest, highest]).all():
            raise FrameError("the frame holds NaN or infinity; replace those values")
        _check_range(lowest, highest, camera, info)


def _check_range(lowest: float, highest: float, camera: Camera, info: "ModelInfo") -> None:
    floats, image = replace(camera, dtype="float32"), info.inputs["image"]
    takes_light = floats.peak(info, image) > 1
    if lowest >= _FLOAT_RANGE[0] and (takes_light or highest <= _FLOAT_RANGE[1]):
        return
    cure = "scale a float32 frame to 0..1"
    if lowest >= _FLOAT_RANGE[0]:
        fit = "" if image.high != 1 else ", and a model that takes it, such as universal"
        cure += f', or for unclipped light use transfer="linear"{fit}'
    raise FrameError(f"the frame's values run from {lowest:g} to {highest:g}; {cure}")

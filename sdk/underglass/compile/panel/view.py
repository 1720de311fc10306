"""A model for frames of another size than its panel was measured at."""

import warnings

import numpy as np

from underglass import presets
from underglass.camera.frames import Camera
from underglass.compile.editing import array_of, holds, with_arrays
from underglass.compile.panel.stored import stored_kernel
from underglass.compile.window import cropped
from underglass.errors import FrameError, MissingDependencyError, SettingError
from underglass.model_file import Model

_SAME_SCALE = 0.002
_MOST_REACH = 1024
"""Pixels. An enlarged kernel is cut here, since designing its filters would take gigabytes."""
_OF_THE_KERNEL = ("flare", "coarse_flare", "probe", "wide_inverse", "core", "core_shares", "traits")
_TRAITS, _IS_MEASURED_TRAIT = "panel.traits", 0
_AS_WINDOW = 'if it is a window at that scale, say so with --view crop or view="crop"'


def for_view(model: Model, camera: Camera) -> Model:
    """With its panel at the scale at which the network sees these frames."""
    scale, *shares = _placing(model, camera)
    factor = camera.downscale_for(model.info)
    if factor > 1 and not holds(model, _TRAITS):
        raise SettingError(
            f"{model.source} works at one scale only; leave out the downscale, or use universal"
        )
    scale /= factor
    if abs(scale - 1) > _SAME_SCALE:
        model = _scaled(model, scale)
    return cropped(model, *shares)


def _placing(model: Model, camera: Camera) -> tuple[float, float, float]:
    """The frames' scale, and the shares of the calibrated width and height that they show.

    They show its middle: as much as fits, or at its own scale.
    """
    size, mode = camera.whole or (camera.width, camera.height), model.info.sensor_mode
    if mode.size is None or mode.size == size:
        return 1, 1, 1
    kernel = stored_kernel(model)
    # A preset's panel is not the user's, so no size is right.
    if kernel is None and model.info.panel in presets.profile_names():
        return 1, 1, 1
    found = f"the frame is {size[0]}x{size[1]}, but the panel was measured at {mode.size_text}"
    is_crop, ratios = camera.view == "crop", np.divide(size, mode.size)
    is_upended = (size[0] - size[1]) * (mode.size[0] - mode.size[1]) < 0
    if size == mode.size[::-1] or (is_upended and not is_crop):
        raise FrameError(
            f"{found}, so it seems turned; turn it back, or turn the profile with `underglass "
            "calibrate panel --profile FILE --rotate 90` (or 270) and export again"
            + ("" if size == mode.size[::-1] else f"; {_AS_WINDOW}")
        )
    scale = 1.0 if is_crop else float(ratios.max())
    if abs(scale - 1) > _SAME_SCALE and kernel is None:
        warnings.warn(
            f"{found}, and this model holds no kernel to scale; use one from `underglass "
            f"export universal --panel PROFILE`, or {_AS_WINDOW}",
            stacklevel=1,
        )
        return 1, 1, 1
    return scale, ratios[0] / scale, ratios[1] / scale


def _scaled(model: Model, scale: float) -> Model:
    """The noise stays as measured: a camera may skip pixels, or raise its gain as it bins."""
    traits = array_of(model, _TRAITS)
    if not traits.flat[_IS_MEASURED_TRAIT]:
        return model
    # These need SciPy and OpenCV, which a network that works at the calibrated scale does without.
    try:
        from underglass.compile.panel import operands
        from underglass.compile.panel.kernels import reframe, resampled
    except ModuleNotFoundError as error:
        raise MissingDependencyError(
            f"scaling the kernel to these frames needs {error.name}; install SciPy and OpenCV, "
            "run a file from `underglass build`, or use the calibrated size and downscale=1"
        ) from error

    if (kernel := stored_kernel(model)) is None:
        # The flare's kernel is the panel's, at half size.
        kernel, scale = array_of(model, operands.PREFIX + "flare")[0, :3], 2 * scale
    own = kernel.shape[1] // 2
    reach = min(own, int(max(own, _MOST_REACH) / scale))
    kernel = resampled(reframe(kernel, reach, reach), 1 / scale)
    kernel /= kernel.sum(axis=(1, 2), keepdims=True)
    shot, read = operands.noise_in(traits)
    made = operands.operands_of_kernel(
        kernel,
        max(shot.item() - operands.LEAST_SHOT_NOISE, 0),
        max(read.item() - operands.LEAST_READ_NOISE, 0),
    ).named()
    return with_arrays(model, {operands.PREFIX + name: made[name] for name in _OF_THE_KERNEL})

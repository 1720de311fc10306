"""The panel profile and its file."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from pydantic import BaseModel, Field, ValidationError

from underglass import presets
from underglass.archive import read_arrays, write_arrays
from underglass.camera.response import NO_MATRIX, Response
from underglass.camera.sensor_mode import SensorMode
from underglass.errors import CalibrationError, describe_invalid
from underglass.transfer import Floats, from_linear, to_linear
from underglass.vocabulary import Tint, Transfer
from underglass_calibration.panel.planes import (
    convolve,
    decimation,
    reframe,
    trimmed,
    without_negatives,
)
from underglass_calibration.panel.shots.storage import Storage
from underglass_calibration.verdict import Verdict

FORMAT = "underglass panel profile"
FORMAT_VERSION = 3
HALO_STEP = 8
"""Pixels between the samples of the halo and of the streaks."""
_MOST_BUILT_REACH = 1024 // HALO_STEP
MAX_CORE_SIDE = 129
MAX_HALO_SIDE = 513
MAX_KERNEL_REACH = HALO_STEP * (MAX_HALO_SIDE // 2)
_MAX_MODES = 8
_MOST_DRIFT = 0.5
_LARGEST = 1e9


def _filled(value: float, *shape: int) -> Callable[[], Floats]:
    return lambda: np.full(shape, value, np.float32)


class ProfileInfo(BaseModel, frozen=True):
    """Where a profile came from."""

    name: str = ""
    transfer: Transfer = "linear"
    """The captures' encoding. The profile's own numbers are always in linear light."""
    sensor_mode: SensorMode = SensorMode()
    source: str = ""
    licence: str = ""
    scene_reach: float | None = Field(default=None, ge=0)
    """Pixels for which the calibration scenes went on past the frame before they turned dark,
    as a picture on a monitor does. None where they had no end."""
    verdict: Verdict = Verdict()
    """How its calibration was judged."""
    warnings: tuple[str, ...] = ()
    """What was wrong with its captures, each with its cure."""
    response: Response | None = None
    """How the camera stores its sensor's light, where `transfer` does not say it all."""
    tint: Tint | None = None
    """What its models do about the dimming and the tint. Unless it is stated, a point, a layout or
    a kernel makes it "keep", which leaves them to the camera. Models take None as "correct"."""
    storage: Storage | None = None
    """How the shots were laid out in their files, where that was found."""

    def shown_colour(self, sensed: Floats) -> Floats:
        """A (3,) colour of the sensor's light, as frames show it past the colour matrix."""
        return self._matrix() @ sensed

    def sensed_colour(self, shown: Floats) -> Floats:
        """Undoes `shown_colour`."""
        return np.linalg.solve(self._matrix(), shown).astype(np.float32)

    def _matrix(self) -> Floats:
        return np.array(self.response.matrix if self.response else NO_MATRIX, np.float32)

    def sensor_light(self, frame: Floats, undone: Transfer) -> Floats:
        """The light behind a (3, H, W) frame from which the standard curve `undone` was taken."""
        if self.response is None and undone == self.transfer:
            return frame
        values = from_linear(frame, undone)
        return self.response.to_light(values) if self.response else to_linear(values, self.transfer)


@dataclass(frozen=True, eq=False)
class PanelProfile:
    """A panel's optics and its sensor's noise, in linear light with full scale at 1.

        direct  = gain * (core ⊛ (colour_matrix @ scene))
        capture = shading * (direct + halo ⊛ direct + streaks ⊛ direct) + black_level + noise

    ⊛ is convolution, so a kernel is the image of a point. Kernels are centred, with odd sides.
    The first axis is R, G, B. Where the blur varies, the core at a pixel of the capture is
    `core` plus each of `core_modes` times its `mode_weights` there.

    Where the picture of a point was measured or computed, `kernel` holds all of it. The core, halo
    and streaks are then its summary, from which the linear inverse is designed.
    """

    core: Floats = field(default_factory=_filled(1, 3, 1, 1))
    """(3, h, w), sampled at each pixel; each channel sums to 1."""
    gain: Floats = field(default_factory=_filled(1, 3))
    """The share of the scene's light that arrives in the core."""
    halo: Floats = field(default_factory=_filled(0, 3, 1, 1))
    """(3, n, n), sampled every `HALO_STEP` pixels, relative to the core's light."""
    streaks: Floats = field(default_factory=_filled(0, 3, 2, 1))
    """(3, 2, n): the row and the column through the core, one pixel thick, sampled likewise."""
    colour_matrix: Floats = field(default_factory=lambda: np.eye(3, dtype=np.float32))
    """Rows sum to 1."""
    shading: Floats = field(default_factory=_filled(1, 3, 1, 1))
    """(3, h, w): relative gain on a grid that is stretched over the frame."""
    black_level: Floats = field(default_factory=_filled(0, 3))
    shot_noise: Floats = field(default_factory=_filled(0, 3))
    """Noise variance is shot_noise * capture + read_noise."""
    read_noise: Floats = field(default_factory=_filled(0, 3))
    noise_kernel: Floats = field(default_factory=_filled(1, 3, 1, 1))
    """(3, h, w) with unit energy: correlates white noise as demosaicking does."""
    stray_light: Floats = field(default_factory=_filled(0, 3, 1, 1))
    """(3, h, w), stretched likewise: light from beyond the frame in every calibration capture.
    Like `info.scene_reach` it belongs to the set-up, not to the panel, so only training uses it."""
    core_modes: Floats = field(default_factory=_filled(0, 3, 0, 1, 1))
    """(3, k, h, w): the ways in which the core changes over the frame; each sums to 0."""
    mode_weights: Floats = field(default_factory=_filled(0, 0, 1, 1))
    """(k, h, w), stretched over the frame as the shading is."""
    info: ProfileInfo = field(default_factory=ProfileInfo)
    kernel: Floats | None = None
    """(3, n, n), sampled at each pixel; each channel sums to 1. See `whole_kernel`."""
    drift: Floats = field(default_factory=_filled(0, 2, 1, 1))
    """(2, h, w), stretched over the frame: how much larger the whole kernel is for a light there
    (0.04 is 4%), and its turn in radians, from +x toward +y, which points down."""
    leak: Floats | None = None
    """(9, h, w), stretched over the frame: the R, G and B that the sensor gets from the screen
    when that shows full red, then green, then blue. None where it was not measured."""

    def __post_init__(self) -> None:
        for name, array in self._arrays().items():
            object.__setattr__(self, name, _checked(name, array))
        if self.streaks.shape[2] != self.halo.shape[1] or self.halo.shape[1] != self.halo.shape[2]:
            raise CalibrationError("the halo must be square, and as wide as the streaks are long")
        if min(self.gain.min(), self.shading.min()) <= 0:
            raise CalibrationError("gain and shading must be positive")
        if min(self.shot_noise.min(), self.read_noise.min()) < 0:
            raise CalibrationError("noise variances cannot be negative")
        if not np.allclose(self.core.sum(axis=(1, 2)), 1, atol=1e-3):
            raise CalibrationError("each channel of the core must sum to 1")
        if self.kernel is not None and not np.allclose(self.kernel.sum(axis=(1, 2)), 1, atol=1e-3):
            raise CalibrationError("each channel of the kernel must sum to 1")
        if np.abs(self.drift).max() > _MOST_DRIFT:
            raise CalibrationError(f"the drift must lie within {_MOST_DRIFT} of 0")
        if self.core_modes.shape[1] != len(self.mode_weights):
            raise CalibrationError("each of the core's modes needs one grid of weights")
        if not np.allclose(self.core_modes.sum(axis=(2, 3)), 0, atol=1e-3):
            raise CalibrationError("each of the core's modes must sum to 0")
        if self.transmission.min() <= 0:
            raise CalibrationError("the halo and streaks take away more light than the core has")
        if np.linalg.cond(self.colour_matrix) > 1e3:
            raise CalibrationError("the colour matrix cannot be inverted")

    @property
    def transmission(self) -> Floats:
        """The share of a flat scene's light that reaches the sensor, per channel."""
        return self.gain * (1 + self.halo.sum(axis=(1, 2)) + self.streaks.sum(axis=(1, 2)))

    @property
    def is_drift_measured(self) -> bool:
        """A drift that is only assumed has no turn."""
        return bool(self.drift[1].any())

    def noted(self, **notes: object) -> "PanelProfile":
        """The profile with these fields of its `info` changed."""
        return replace(self, info=ProfileInfo.model_validate(dict(self.info) | notes))

    @property
    def colours(self) -> Any:
        """The matrix from a flat scene's colour to its capture, as `ModelInfo` holds it."""
        return tuple(map(tuple, (self.transmission[:, None] * self.colour_matrix).tolist()))

    def whole_kernel(self) -> Floats:
        """The picture of a point, (3, n, n), centred on the direct beam; each channel sums to 1.

        It is cut to where it has light. Without a `kernel` it is built from the core, halo and
        streaks, less the negative taps that their fit left, which a lamp would show as dark rings.
        It then reaches about 1,024 pixels at most, since the widest halo would take gigabytes.
        """
        if self.kernel is not None:
            return trimmed(self.kernel)
        reach = min(self.halo.shape[1] // 2, _MOST_BUILT_REACH)
        streaks, middle = reframe(self.streaks[:, :, None], 0, reach), HALO_STEP * (reach + 1)
        enlarging = decimation(2 * middle + 1, HALO_STEP)[1:-1] / HALO_STEP
        flare = enlarging.T @ reframe(self.halo, reach, reach) @ enlarging
        flare[:, middle, :] += streaks[:, 0, 0] @ enlarging
        flare[:, :, middle] += streaks[:, 1, 0] @ enlarging
        flare[:, middle, middle] += 1
        margins = [(side // 2, side // 2) for side in self.core.shape[1:]]
        pairs = zip(flare, self.core.astype(np.float64), strict=True)
        built = (convolve(np.pad(wide.astype(float), margins), core) for wide, core in pairs)
        return trimmed(np.array([without_negatives(plane.astype(np.float32)) for plane in built]))

    @classmethod
    def load(cls, panel: str | os.PathLike[str]) -> "PanelProfile":
        """Opens a preset's profile by name, or a file."""
        arrays = read_arrays(presets.profile_path(panel))
        if str(arrays.pop("format", "")) != FORMAT:
            raise CalibrationError(
                f"{panel} is not a panel profile; make one with `underglass calibrate panel`"
            )
        version = str(arrays.pop("format_version", None))
        if version not in map(str, range(1, FORMAT_VERSION + 1)):
            raise CalibrationError(
                f"{panel} has format version {version}, and this release reads up to "
                f"{FORMAT_VERSION}; upgrade underglass"
            )
        try:
            info = ProfileInfo.model_validate_json(str(arrays["info"]))
            names = [name for name in _SHAPES if name in arrays or name not in _OPTIONAL]
            return cls(**{name: arrays[name] for name in names}, info=info)
        except KeyError as error:
            raise CalibrationError(f"{panel} is damaged: it has no {error}") from error
        except ValidationError as error:
            raise CalibrationError(f"{panel} is damaged: {describe_invalid(error)}") from error
        except CalibrationError as error:
            raise CalibrationError(f"{panel} is damaged: {error}") from error

    def save(self, path: str | os.PathLike[str]) -> None:
        header: dict[str, Any] = {"format": FORMAT, "format_version": FORMAT_VERSION}
        write_arrays(path, {**header, "info": self.info.model_dump_json(), **self._arrays()})

    def _arrays(self) -> dict[str, Any]:
        return {name: array for name in _SHAPES if (array := getattr(self, name)) is not None}


_CORE, _HALO, _GRID = range(1, MAX_CORE_SIDE + 1, 2), range(1, MAX_HALO_SIDE + 1, 2), range(1, 1025)
_KERNEL = range(1, 2 * MAX_KERNEL_REACH + 2, 2)
_SHAPES: dict[str, tuple[int | range, ...]] = {
    "core": (3, _CORE, _CORE),
    "gain": (3,),
    "halo": (3, _HALO, _HALO),
    "streaks": (3, 2, _HALO),
    "colour_matrix": (3, 3),
    "shading": (3, _GRID, _GRID),
    "black_level": (3,),
    "shot_noise": (3,),
    "read_noise": (3,),
    "noise_kernel": (3, _CORE, _CORE),
    "stray_light": (3, _GRID, _GRID),
    "core_modes": (3, range(_MAX_MODES + 1), _CORE, _CORE),
    "mode_weights": (range(_MAX_MODES + 1), _GRID, _GRID),
    "kernel": (3, _KERNEL, _KERNEL),
    "drift": (2, _GRID, _GRID),
    "leak": (9, _GRID, _GRID),
}
_OPTIONAL = ("core_modes", "mode_weights", "kernel", "drift", "leak")
"""Version 1 had no kernel, drift, leak or verdict. Version 2 had no warnings, response, tint or
storage. Their defaults are the whole migration, and `SensorMode` reads the text that both held."""


def _checked(name: str, values: Any) -> Floats:
    array, shape = np.asarray(values), _SHAPES[name]
    if array.ndim != len(shape) or not all(
        side == allowed if isinstance(allowed, int) else side in allowed
        for side, allowed in zip(array.shape, shape, strict=True)
    ):
        sides = (
            str(side) if isinstance(side, int) else f"{'odd ' * (side.step - 1)}up to {side[-1]}"
            for side in shape
        )
        raise CalibrationError(f"{name} has shape {array.shape}, not ({', '.join(sides)})")
    if array.dtype.kind not in "fiu" or not (np.abs(array) < _LARGEST).all():
        raise CalibrationError(f"{name} must hold finite numbers, each under {_LARGEST:g}")
    return np.ascontiguousarray(array, np.float32)

"""What dark and flat frames tell: black level, noise, shading and transmission."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace

import cv2
import numpy as np

from underglass.errors import CalibrationError
from underglass.transfer import Floats
from underglass_calibration.panel.fitting.alignment import CLIPPING_LEVEL, MIN_SIDE
from underglass_calibration.panel.fitting.field import FAINT_SHADING, GRID_SIDE
from underglass_calibration.panel.fitting.noise import fit_flat_noise
from underglass_calibration.panel.measuring.judging import Fault
from underglass_calibration.panel.planes import blur, stretch
from underglass_calibration.panel.profile import PanelProfile, ProfileInfo

USUAL_SHOT_NOISE, USUAL_READ_NOISE = 2e-4, 4e-6
"""Near those of the T-OLED benchmark's camera."""
_BRIGHTEST_DARK = 0.15
"""A black level may be an eighth of full scale."""
_ALL_THE_LIGHT = 1.02
_SMOOTH_DARK, _WARM = 24, 8
_NOISE_FRAMES, _NOISE_SIDE = 4, 512

Frames = Mapping[str, Floats]


@dataclass(frozen=True, eq=False)
class SensorFrames:
    """Frames by name, each (3, H, W) in linear light. Any of the sets may be empty."""

    dark: Frames = field(default_factory=dict)
    """With the lens covered."""
    flat: Frames = field(default_factory=dict)
    """Of an evenly lit white, through the panel."""
    bare_flat: Frames = field(default_factory=dict)
    """Of the same white at the same exposure, without the panel."""

    def __post_init__(self) -> None:
        refuse_mixed_sizes(self.dark, self.flat, self.bare_flat)
        if self.bare_flat and not self.flat:
            raise CalibrationError("a flat frame without the panel needs one through it: --flat")
        for name, frame in self.dark.items():
            if frame.mean() > _BRIGHTEST_DARK:
                raise CalibrationError(f"the dark frame {name} is not dark; cover the lens")
        for name, frame in (*self.flat.items(), *self.bare_flat.items()):
            if np.mean(frame >= CLIPPING_LEVEL) > 0.01:
                raise CalibrationError(f"the flat frame {name} is clipped; use less exposure")

    def profile(
        self, info: ProfileInfo, transmission: Floats | None = None, level: float = 0
    ) -> PanelProfile:
        """A profile with no blur. `transmission`, (3,), is used unless the flats measure it, and
        the black `level` unless the dark frames do.

        `transmission` is in the frames' colours, so that white comes out right whatever matrix the
        camera is taken to have.
        """
        black = average(self.dark).mean(axis=(1, 2)) if self.dark else np.full(3, level, np.float32)
        # Undoing a tint that the camera has undone ruins a picture; leaving one only leaves it.
        info = info.model_copy(update={"tint": info.tint or "keep"})
        profile = self._with_noise(PanelProfile(black_level=black, info=info))
        if transmission is not None:
            profile = replace(profile, gain=info.sensed_colour(transmission))
        if not self.flat:
            return profile
        response = _lit_grid(self.flat, black)
        if self.bare_flat:
            response /= _lit_grid(self.bare_flat, black)
        centre = response[:, response.shape[1] // 2, response.shape[2] // 2]
        if self.bare_flat:
            profile = replace(profile, gain=centre)
        shading = response / centre[:, None, None]
        is_even = np.abs(shading - 1).max() < FAINT_SHADING
        return profile if is_even else replace(profile, shading=shading)

    def warnings(self) -> Iterator[str]:
        if not self.dark:
            yield "no dark frames: the black level and the read noise are guesses; add --dark"
        if not self.flat:
            yield "no flat frames: shading is unknown and the shot noise is a guess; add --flat"

    def faults(self, profile: PanelProfile) -> Iterator[Fault]:
        """Of the transmission that these frames gave a profile."""
        passed = profile.transmission
        if self.bare_flat and (passed.mean() > _ALL_THE_LIGHT or passed.max() > _ALL_THE_LIGHT**4):
            yield Fault(
                f"swapped flats: the white is {passed.max():.2f} times as bright through the panel "
                "as without it; swap --flat and --bare-flat, or shoot both at one exposure",
                is_fatal=True,
            )
        elif self.bare_flat and passed.min() > 1 / _ALL_THE_LIGHT:
            yield Fault(
                "like flats: the panel seems to take no light away; lock the exposure and the "
                "white balance, and shoot --bare-flat without it"
            )

    def changed(self, change: Callable[[Floats], Floats]) -> "SensorFrames":
        sets = (self.dark, self.flat, self.bare_flat)
        return SensorFrames(*({name: change(f) for name, f in s.items()} for s in sets))

    def fixed_pattern(self) -> Floats:
        """What every dark frame has in common, without the noise that their mean still holds."""
        frames, mean = list(self.dark.values()), average(self.dark)
        level = mean.mean(axis=(1, 2), keepdims=True)
        pattern = mean - level
        noise = np.var(frames[0] - frames[-1]) / 2 / len(frames) or pattern.var()
        smooth = np.array([blur(plane, _SMOOTH_DARK) for plane in pattern])
        share = max(1 - noise / (pattern.var() + 1e-20), 0)
        is_warm = pattern > _WARM * np.sqrt(noise)
        return level + np.where(is_warm, pattern, smooth + share * (pattern - smooth))

    def _with_noise(self, profile: PanelProfile) -> PanelProfile:
        shot, read = (np.full(3, v, np.float32) for v in (USUAL_SHOT_NOISE, USUAL_READ_NOISE))
        frames = [f for kind in (self.dark, self.flat) for f in [*kind.values()][:_NOISE_FRAMES]]
        if not frames:
            return replace(profile, shot_noise=shot, read_noise=read)
        top, left = (max(side - _NOISE_SIDE, 0) // 2 for side in frames[0].shape[1:])
        middles = np.array(
            [f[:, top : top + _NOISE_SIDE, left : left + _NOISE_SIDE] for f in frames]
        )
        fits = [fit_flat_noise(list(planes)) for planes in middles.swapaxes(0, 1)]
        slope, offset = np.array([(fit.shot, fit.read) for fit in fits], np.float32).T
        # One kind of frame gives the variance at one level only.
        level = middles.mean(axis=(0, 2, 3))
        if self.dark and self.flat:
            shot, read = slope, offset
        elif self.dark:
            read = slope * level + offset
        else:
            shot = np.maximum(slope + (offset - read) / np.maximum(level, 1e-3), 0)
        kernels = np.array([fit.kernel for fit in fits])
        return replace(profile, shot_noise=shot, read_noise=read, noise_kernel=kernels)


def average(frames: Frames) -> Floats:
    return np.asarray(sum(frames.values()) / len(frames), np.float32)


def refuse_mixed_sizes(*sets: Frames) -> None:
    sizes: dict[str, str] = {}
    for name, frame in (item for frames in sets for item in frames.items()):
        if frame.ndim != 3 or len(frame) != 3 or min(frame.shape[1:]) < MIN_SIDE:
            raise CalibrationError(f"{name} must be RGB, with at least {MIN_SIDE} pixels a side")
        sizes.setdefault(f"{frame.shape[2]}x{frame.shape[1]}", name)
    if len(sizes) > 1:
        found = " and ".join(f"{name} is {size}" for size, name in sizes.items())
        raise CalibrationError(f"{found}; shoot every frame in one sensor mode")


def _lit_grid(flats: Frames, black: Floats) -> Floats:
    light = average(flats) - black[:, None, None]
    height, width = (min(side // 32 * 2 + 1, GRID_SIDE) for side in light.shape[1:])
    grid = np.array([cv2.resize(p, (width, height), interpolation=cv2.INTER_AREA) for p in light])
    name = next(iter(flats))
    if not grid.min() > 2 / 255:
        raise CalibrationError(f"the flat frame {name} is too dark; expose it to about half scale")
    if np.abs(light[1] - stretch(grid[1], *light.shape[1:])).mean() > 0.1 * grid[1].mean():
        raise CalibrationError(f"the flat frame {name} is not flat; shoot an evenly lit white")
    return grid

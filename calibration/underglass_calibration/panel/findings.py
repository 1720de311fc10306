"""What a calibration returns: the profile, and how far it can be trusted."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from underglass.transfer import Floats
from underglass_calibration.panel.profile import PanelProfile
from underglass_calibration.verdict import Verdict


@dataclass(frozen=True, eq=False)
class Check:
    """A real capture beside a profile's prediction of it, both (3, H, W) in linear light."""

    name: str
    captured: Floats
    predicted: Floats
    mask: NDArray[np.bool_]
    """Which (H, W) pixels are compared."""
    noise: float
    """The root mean square of the noise that the profile expects there."""
    kept_aside: bool
    """Whether the prediction comes from a fit that never saw this capture."""

    @classmethod
    def of(
        cls,
        name: str,
        profile: PanelProfile,
        captured: Floats,
        predicted: Floats,
        mask: NDArray[np.bool_],
        *,
        kept_aside: bool,
    ) -> "Check":
        predicted = predicted.clip(0, 1)
        variance = profile.shot_noise * predicted[:, mask].mean(axis=1) + profile.read_noise
        return cls(name, captured, predicted, mask, math.sqrt(variance.mean() + 1e-12), kept_aside)

    @property
    def error(self) -> float:
        """Root mean square, with full scale at 1."""
        return math.sqrt(np.mean((self.captured - self.predicted)[:, self.mask] ** 2) + 1e-12)

    @property
    def misfit(self) -> float:
        """The error, in multiples of the noise."""
        return self.error / self.noise

    def __str__(self) -> str:
        role = "kept aside" if self.kept_aside else "used in the fit"
        return (
            f"{self.name}, {role}, is predicted to {self.misfit:.1f} times its noise: "
            f"{-20 * math.log10(self.error):.1f} dB PSNR (peak 1, RGB together, linear light)"
        )


@dataclass(frozen=True)
class PairScore:
    name: str
    misfit: float
    """The error of the profile's prediction of the capture, in multiples of its noise."""
    before_db: float
    """The capture's PSNR against the clean picture, in their own transfer curve."""
    after_db: float
    """The same, once the profile's linear inverse has restored it."""
    kept_aside: bool
    """Whether these come from a fit that never saw the pair."""

    @property
    def gain_db(self) -> float:
        return self.after_db - self.before_db


class Sample(NamedTuple):
    """One pair, and what the inverse made of its capture: each (3, h, w) in linear light."""

    captured: Floats
    restored: Floats
    clean: Floats


@dataclass(frozen=True, eq=False)
class Calibration:
    """A profile, with what was found on the way to it."""

    profile: PanelProfile
    warnings: tuple[str, ...] = ()
    """Each names a fault of the captures, and its cure."""
    check: Check | None = None
    inputs: tuple[tuple[str, str], ...] = ()
    """Each input's name, and what was found of it."""
    kernel: Floats | None = None
    """The picture of a point, (3, n, n), where that was measured or computed directly."""
    scores: tuple[PairScore, ...] = ()
    sample: Sample | None = None
    """Of the pair that `check` predicts."""

    def __post_init__(self) -> None:
        # The profile keeps them, so that they outlive this run.
        if self.warnings != self.profile.info.warnings:
            object.__setattr__(self, "profile", self.profile.noted(warnings=self.warnings))

    @property
    def verdict(self) -> Verdict:
        """Whether to go on with the profile, which records this too."""
        return self.profile.info.verdict

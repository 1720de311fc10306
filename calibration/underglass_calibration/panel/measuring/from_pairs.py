"""A panel profile from pictures of the same scenes with and without the panel."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import count

import numpy as np

from underglass.errors import CalibrationError
from underglass.transfer import Floats
from underglass_calibration.panel.findings import Calibration, Check, PairScore, Sample
from underglass_calibration.panel.fitting.alignment import CLIPPING_LEVEL, MIN_SIDE, Alignment
from underglass_calibration.panel.fitting.prediction import MaskedPair, Pair
from underglass_calibration.panel.fitting.scenes import scenes_of
from underglass_calibration.panel.measuring.judging import Symptoms, judge_pairs
from underglass_calibration.panel.measuring.linearity import curve_share
from underglass_calibration.panel.measuring.scoring import POOR_PREDICTION, Scorer, is_poor
from underglass_calibration.panel.processed import looks_swapped
from underglass_calibration.panel.profile import ProfileInfo

_ENOUGH_PAIRS = 3
_SOME_CLIPPING, _MUCH_CLIPPING = 0.001, 0.02
_MUCH_CURVE = 0.15


def calibrate_from_pairs(
    pairs: Mapping[str, Pair],
    info: ProfileInfo | None = None,
    *,
    fixed_rig: bool = False,
    on_step: Callable[[int, int], object] = lambda done, total: None,
) -> Calibration:
    """Aligns the pairs and fits them all. Another fit keeps the last third aside, for the verdict.

    With `fixed_rig`, pairs are neither moved nor matched in exposure, so any shift between their
    pictures stays in the profile. `on_step` gets the steps done, and their total.
    """
    if not pairs:
        raise CalibrationError("there are no pairs to calibrate from; shoot three or more")
    info, clipped = info or ProfileInfo(), {}

    def checked() -> Iterator[Pair]:
        for name, pair in pairs.items():
            _refuse_unusable(name, pair)
            clipped[name] = max(np.mean(picture.max(axis=0) >= CLIPPING_LEVEL) for picture in pair)
            yield pair

    swapped = looks_swapped(checked())
    scenes = scenes_of(pairs, fixed_rig=fixed_rig)
    seen = len(pairs) - (len(pairs) + 1) // 3
    done, total = count(1), scenes.STEPS * min(len(pairs), 2) + len(pairs)

    def step() -> None:
        on_step(next(done), total)

    # The trial goes first, since a fit may start from the one before it.
    trial = scenes.fit(seen, info, step)[0] if seen < len(pairs) else None
    profile, fit = scenes.fit(len(pairs), info, step)
    curve, found = (
        curve_share(fit.profile, fit.pairs),
        list(map(_describe, scenes.alignments, fit.exposures, fit.pairs)),
    )
    alignments = scenes.alignments
    # The scores need whole frames, and the room that the fits took.
    del scenes, fit

    fitted, unseen = (
        Scorer(p, fixed_rig=fixed_rig, kept_aside=p is not profile)
        for p in (profile, trial or profile)
    )
    scores, comparable = [], []
    for index, (name, alignment) in enumerate(zip(pairs, alignments, strict=True)):
        score, misfit, check, sample = _scored(
            name,
            alignment.apply(pairs[name], profile.core[1]),
            alignment,
            fitted,
            None if index < seen else unseen,
        )
        scores.append(score)
        comparable.append(replace(score, misfit=misfit))
        step()

    symptoms = Symptoms(swapped, curve > _MUCH_CURVE, max(clipped.values()) > _SOME_CLIPPING)
    verdict = judge_pairs(comparable, symptoms, info.transfer, fixed_rig=fixed_rig)
    profile = profile.noted(verdict=verdict)
    warnings = (*_capture_warnings(clipped, alignments), *_fit_warnings(curve, info, check))
    inputs = tuple(zip(pairs, found, strict=True))
    return Calibration(profile, warnings, check, inputs, scores=tuple(scores), sample=sample)


def _refuse_unusable(name: str, pair: Pair) -> None:
    if any(picture.ndim != 3 or len(picture) != 3 for picture in pair):
        raise CalibrationError(f"{name}: each picture must be (3, height, width)")
    captured, clean = (f"{picture.shape[2]}x{picture.shape[1]}" for picture in pair)
    if captured != clean:
        raise CalibrationError(
            f"{name}: the capture is {captured} and the clean picture {clean}; "
            "shoot both in one sensor mode"
        )
    if min(pair.clean.shape[1:]) < MIN_SIDE:
        raise CalibrationError(f"{name} is {clean}; each side needs {MIN_SIDE} pixels")
    if not all(np.isfinite(picture).all() for picture in pair):
        raise CalibrationError(f"{name} holds NaN or infinity; repair or remove the pair")


def _scored(
    name: str, pair: MaskedPair, alignment: Alignment, fitted: Scorer, unseen: Scorer | None
) -> tuple[PairScore, float, Check, Sample]:
    """The float is the misfit under the fit of all pairs, by which a faulty one stands out."""
    check, ratio = fitted.check(name, pair)
    misfit = check.error / max(check.noise, 2 / 255 / POOR_PREDICTION)
    if unseen is not None:
        check, _ = unseen.check(name, pair)
    margin = min(math.ceil(alignment.distance), min(pair.mask.shape) // 4)
    before_db, after_db, sample = (unseen or fitted).restore(pair, ratio, margin)
    return (
        PairScore(name, check.misfit, before_db, after_db, unseen is not None),
        misfit,
        check,
        sample,
    )


def _describe(alignment: Alignment, exposures: Floats, pair: MaskedPair) -> str:
    moved = f"moved by up to {alignment.distance:.1f} px" if alignment.distance else "not moved"
    return f"{moved}, exposure {exposures[1]:.2f} of the usual, {pair.mask.mean():.0%} usable"


def _capture_warnings(
    clipped: Mapping[str, float], alignments: Sequence[Alignment]
) -> Iterator[str]:
    if len(clipped) < _ENOUGH_PAIRS:
        yield (
            f"too few pairs: with {len(clipped)}, the halo may follow the scenes; "
            f"shoot {_ENOUGH_PAIRS} or more"
        )
    for name, share in clipped.items():
        if share > _MUCH_CLIPPING:
            yield (
                f"clipped: {share:.0%} of {name} is at full scale, where the light is unknown; "
                "shoot with less exposure"
            )
    if distance := max(alignment.distance for alignment in alignments):
        yield (
            f"misaligned: the pairs were up to {distance:.1f} px out of line and have been "
            "aligned; if the camera never moved, add --fixed-rig"
        )


def _fit_warnings(curve: float, info: ProfileInfo, check: Check) -> Iterator[str]:
    if curve > _MUCH_CURVE:
        yield (
            f"not linear: read as {info.transfer}, a tone curve explains {curve:.0%} "
            "of the misfit; check --transfer, and turn off the camera's tone mapping"
        )
    if is_poor(check):
        yield (
            f"poor fit: {check.name} is predicted to {check.misfit:.1f} times its "
            "noise; add pairs, and look for movement, or for lamps just outside the frame"
        )

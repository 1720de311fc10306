"""Whether a bracket's shots agree with their neighbours, and the exposures of those that do."""

import math
from collections.abc import Mapping, Sequence
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from underglass.camera.response import NO_MATRIX
from underglass.errors import CalibrationError
from underglass.transfer import Floats
from underglass_calibration.panel.measuring.bracket import FAINTEST, Shot, brightening, noise_offset
from underglass_calibration.panel.measuring.judging import Fault
from underglass_calibration.panel.planes import blur
from underglass_calibration.panel.profile import PanelProfile

_LEAST_LIMITS = (0.18, 0.12)
"""For each figure of a `Comparison`."""
_AGREES, _FAR_OVER = 0.2, 2
"""Times those limits."""
_SOFTENED_STEPS = 3
_WRONG_EXPOSURE = 0.17
"""In log light."""
_LUMA = np.array([0.3, 0.6, 0.1], np.float32)
_LEAST_NOISE = 1.5e-3
"""What 8 bits of linear light leave."""
_RINGING = 0.1
"""The edges that compression may add beside a bright one, in full scales."""
_ENOUGH_LIGHT = 0.5
"""In full scales, summed over the pixels that tell a ratio."""

Mask = NDArray[np.bool_]


class Comparison(NamedTuple):
    softening: float
    """The log of the slope of the short shot's edges on the long one's. Blur takes it from 0."""
    misfit: float
    """The share of the light that is elsewhere, beyond what noise explains."""


def compare(short: Shot, long: Shot, sensor: PanelProfile) -> Comparison:
    """Where neither is clipped. Shots with too little in common are taken to agree."""
    usable, dim, bright = short.usable & long.usable, _luma(short), _luma(long)
    lit = usable & (bright > FAINTEST)
    if not dim[lit].sum() > _ENOUGH_LIGHT / 5:
        return Comparison(0, 0)
    ratio = float(bright[lit].sum() / dim[lit].sum())
    error = np.where(usable, ratio * dim - bright, 0)
    # The dark frames understate the noise where it is cut off at black, or compressed.
    read = np.quantile(np.abs(error[usable & (bright <= np.median(bright[usable]))]), 0.9) / 1.6
    read = max(read, ratio * _LEAST_NOISE)
    deviation = np.sqrt((ratio + 1) * sensor.shot_noise.mean() * bright.clip(0) + read**2)
    beyond = np.abs(blur(error, 2)) - blur(deviation, 2)
    misfit = float(beyond.clip(0).sum() / (bright[lit].sum() + _ENOUGH_LIGHT))
    softening = _softening(ratio * dim, bright, usable, deviation)
    if usable.all():
        softening = max(softening, _flattening(ratio * dim, bright, deviation), key=abs)
    return Comparison(softening, misfit)


def _flattening(dim: Floats, bright: Floats, deviation: Floats) -> float:
    """From the two peaks. In the shortest shots they are all that stands out of the noise."""
    first, second = (float(blur(plane, 0.7).max()) for plane in (dim, bright))
    doubt = 2 * float(deviation.max()) / second
    return math.log(np.clip(1, first / second - doubt, first / second + doubt)) / 2


def _luma(shot: Shot) -> Floats:
    """A webcam keeps this at every pixel, and its colours only for blocks of them."""
    return np.tensordot(_LUMA, shot.light, 1)


def _softening(dim: Floats, bright: Floats, usable: Mask, deviation: Floats) -> float:
    """From the slope of one shot's edges on the other's, less what noise could account for."""
    shared, own, variance = 0.0, 1e-12, 0.0
    for turn in (np.asarray, np.transpose):
        first, second = (np.diff(turn(plane), axis=0) for plane in (dim, bright))
        inside, noise = turn(usable), turn(deviation)[1:]
        edges = inside[1:] & inside[:-1] & (np.abs(second) > np.maximum(2 * noise, FAINTEST))
        shared += float(np.sum((first * second)[edges]))
        own += float(np.sum(second[edges] ** 2))
        variance += 2 * float(np.sum((noise * second)[edges] ** 2))
    doubt = 3 * math.sqrt(variance) / own + _RINGING / math.sqrt(own)
    return math.log(max(np.clip(1, shared / own - doubt, shared / own + doubt), 0.01))


def agreeing(
    shots: Sequence[Shot], window: tuple[slice, slice], sensor: PanelProfile
) -> tuple[list[Shot], list[Fault]]:
    """The shots, in rising order, without those that their neighbours contradict."""
    near = {s: Shot(s.name, s.light[:, window[0], window[1]], s.usable[window]) for s in shots}

    @cache
    def found(pair: tuple[Shot, Shot]) -> Comparison:
        return compare(near[pair[0]], near[pair[1]], sensor)

    usual = np.reshape([found(pair) for pair in pairwise(shots)], (-1, 2)).T
    # Compression takes faint edges from the shorter shot of step after step. Blur does so once.
    is_processed = _has_own_look(sensor) or int(np.sum(usual[0] < 0)) >= _SOFTENED_STEPS
    limits = [
        _limit(np.abs(figures), least, is_processed=is_processed)
        for figures, least in zip(usual, _LEAST_LIMITS, strict=True)
    ]

    def badness(pair: tuple[Shot, Shot]) -> float:
        return float(np.max(np.abs(found(pair)) / limits))

    def clashes(chain: Sequence[Shot]) -> list[tuple[Shot, Shot]]:
        return [pair for pair in pairwise(chain) if badness(pair) > 1]

    def cost(chain: Sequence[Shot]) -> float:
        """Shots that are far apart have little to disagree on, so a gap counts against a chain."""
        if not all(brightening(near[a], near[b]) for a, b in pairwise(chain)):
            return math.inf
        gaps = shots.index(chain[-1]) - shots.index(chain[0]) + 1 - len(chain)
        return sum(map(badness, pairwise(chain))) + gaps / 2

    kept, faults = list(shots), []
    while bad := clashes(kept):
        worst = max(bad, key=badness)
        without = {suspect: [shot for shot in kept if shot is not suspect] for suspect in worst}
        odd, other = sorted(worst, key=lambda suspect: cost(without[suspect]))
        kind, differs, cure = (
            ("blurred", "in sharpness", "fix the focus")
            if any(abs(found(pair).softening) > limits[0] / 2 for pair in bad if odd in pair)
            else ("changed", "in what they show", "fix the focus, and keep the scene still")
        )
        cause, rest = f"{kind}: {odd.name} and {other.name} differ {differs}", without[odd]
        has_peak = np.any([shot.usable for shot in rest], axis=0).all()
        is_cured = len(clashes(rest)) < len(bad) and len(rest) >= max(2, 0.7 * len(shots))
        # A shot that agrees with its other neighbour is not the odd one: all changed from there on.
        sides = [pair for pair in pairwise(kept) if odd in pair]
        is_cured &= min(map(badness, sides)) > _AGREES
        if not (has_peak and is_cured and cost(rest) < math.inf):
            faults.append(Fault(f"{cause}; {cure}, and shoot again", badness(worst) > _FAR_OVER))
            break
        kept = rest
        faults.append(Fault(f"{cause}, so {odd.name} is left out; {cure}"))
    return kept, faults


def _has_own_look(sensor: PanelProfile) -> bool:
    response = sensor.info.response
    return response is not None and response.matrix != NO_MATRIX


def _limit(figures: Sequence[float] | Floats, least: float, *, is_processed: bool) -> float:
    """A camera that sharpens and compresses never agrees with itself as well as a plain one."""
    usual = np.quantile(figures, 0.4) if len(figures) > 3 else 0
    return float(np.clip(3 * usual, least * (1 + 1.5 * is_processed), 5 * least))


def exposures_of(
    shots: Sequence[Shot], stated: Mapping[str, float] | None, sensor: PanelProfile
) -> tuple[dict[Shot, float], list[Fault]]:
    """Each shot's exposure, from 1. The pixels tell, unless they bear out what is stated."""
    times, offset, faults = {shots[0]: 1.0}, noise_offset(shots), []
    limit = _limit([], _WRONG_EXPOSURE, is_processed=_has_own_look(sensor))
    for short, long in pairwise(shots):
        ratio = brightening(short, long, offset)
        if stated is not None:
            told = stated[long.name] / stated[short.name]
            light = long.light[:, long.usable & short.usable]
            doubt = told * (0.02 + 0.15 / (light[light > FAINTEST].sum() + 1e-6))
            if ratio and abs(math.log(ratio / told)) > limit + doubt:
                faults.append(
                    Fault(
                        f"other exposure: {long.name} is {ratio:.3g} times as bright as "
                        f"{short.name}, not {told:.3g}, and is taken so; check --exposures, and "
                        "use a light that does not flicker"
                    )
                )
            else:
                ratio = told
        if ratio is None:
            raise CalibrationError(
                f"{short.name} and {long.name} share no well exposed pixels; shoot the steps "
                "between them, or give --exposures"
            )
        times[long] = times[short] * ratio
    return times, faults[:1]

"""How strong a panel's crosstalk is now. It drifts, and grows with any untold exposure.

Pixels with nothing in range show the crosstalk alone. They are found as the many knots whose light
is one and the same multiple of it. A sequence remembers that multiple for when they are hidden.
"""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from underglass.compile.depth.light import TINY, Phasor
from underglass.compile.depth.memory import Memory
from underglass.phase import Planes, below

DRIFT = 0.2
"""The share by which crosstalk and scatter may have changed since the calibration."""
_UNTOLD_DRIFT, _MEASURED_DRIFT = 1.0, 0.04
# Of a usual drift, the share that is likely.
_LIKELY = 0.05
# The multiples that are tried, and the furthest that is believed, by whether the exposure is told.
_CANDIDATES = np.geomspace(1 / 32, 8, 129, dtype=np.float32)[:, None]
_FURTHEST_TOLD, _FURTHEST_UNTOLD = 2.2, 8.0
# A multiple under this is as good as none, which is what a panel that was taken off gives.
_FAINTEST = 1 / 8
_STEP = 0.025
# Of the crosstalk: how well its shape is known, and a useful knot's most noise and stray light.
_SHAPE_ERROR, _MOST_NOISE, _MOST_STRAY = 0.015, 0.25, 0.1
# The multiple counts from this share of the knots, and in full from twice that.
_LEAST_SHARE, _FEWEST_KNOTS = 0.01, 3
# Empty space gives one multiple, and ends sharply. A wall near the crosstalk's phase has many near
# misses, within this many times the squared limits.
_NEAR_MISS = 9.0
# The least share that agrees: of the knots that are so near, and of those with the right phase.
_OF_THE_NEAR, _OF_THE_IN_PHASE = 0.45, 0.7
# For each frame with no empty space. Half of the certainty is gone after about 200.
_FADING = 0.9965


class Sample(NamedTuple):
    """One frequency, at the knots."""

    rest: Phasor
    """The light that is left once the expected crosstalk is taken away."""
    crosstalk: Phasor
    """As expected."""
    variance: Planes
    stray: Planes
    """The square of the most that may be wrong with the scatter."""


class Drift(NamedTuple):
    """Shares by which the crosstalk that was taken away is wrong."""

    possible: Planes
    """Depth that this would move by the tolerance is not sure."""
    likely: Planes
    """Depth that this would move by the tolerance is unknown."""


class Sighting(NamedTuple):
    """What a frame's empty space shows."""

    gain: Planes
    """The crosstalk as a multiple of the expected."""
    is_seen: Planes
    """From 0 to 1: whether it shows one that can be believed."""
    is_doubted: Planes
    """Likewise for one that is so far off that it may be a surface."""


def sighted(samples: Sequence[Sample], is_whole: Planes, is_told: Planes) -> Sighting:
    power = np.maximum(reduce(np.add, (x.crosstalk.energy() for x in samples)), TINY)
    excess = reduce(np.add, (x.rest.dot(x.crosstalk) for x in samples)) / power
    misfit = reduce(np.add, (x.rest.minus(x.crosstalk.times(excess)).energy() for x in samples))
    gains = (1 + excess).clip(-1, 2 * _CANDIDATES.max())
    noise = reduce(np.maximum, (x.variance for x in samples)) / power
    variance = noise + np.square(np.maximum(gains, _FAINTEST) * _SHAPE_ERROR)
    furthest = _FURTHEST_UNTOLD + is_told * (_FURTHEST_TOLD - _FURTHEST_UNTOLD)
    stray = reduce(np.add, (x.stray for x in samples)) / power
    misfit = misfit / (power * variance * (3 + 3 * len(samples)))
    is_clear = (
        is_whole
        * below(noise, _MOST_NOISE**2)
        * below(stray, np.square(np.maximum(gains, 1) * _MOST_STRAY))
        * below(gains, _CANDIDATES.max())
        * below(-_FAINTEST, gains)
    )
    count = gains.shape[0] * gains.shape[1]
    gains, variance, misfit, is_clear = (
        x.reshape(1, count) for x in (gains, variance, misfit, is_clear)
    )
    is_useful = is_clear * below(misfit, 1)
    reach = 9 * variance + np.square(gains * _STEP)
    closeness = np.maximum(1 - np.square(gains - _CANDIDATES) / reach, 0)
    votes = closeness @ is_useful.reshape(count, 1)
    gain = (_CANDIDATES * (1 - below(votes, votes.max()))).max()
    for _ in range(2):
        agrees = is_useful * below(np.square(gains - gain), reach)
        weights = agrees / (noise.reshape(1, count) + _SHAPE_ERROR**2)
        gain = (weights * gains).mean() / np.maximum(weights.mean(), TINY)
    share = agrees.mean()
    is_seen = (share * (1 / max(_LEAST_SHARE, _FEWEST_KNOTS / count)) - 1).clip(0, 1)
    is_believed = below(gain, furthest) * below(1 / furthest, gain)
    is_near = is_clear * below(np.maximum(misfit, np.square(gains - gain) / reach), _NEAR_MISS)
    least = np.maximum(
        is_near.mean() * _OF_THE_NEAR, (is_near * is_useful).mean() * _OF_THE_IN_PHASE
    )
    is_seen = is_seen * below(least, share)
    return Sighting(gain, is_seen * is_believed, is_seen * (1 - is_believed))


def tracked(
    shown: Sighting, is_given: Planes, is_told: Planes, exposure_us: Planes, memory: Memory | None
) -> tuple[Planes, Planes, Drift]:
    """The multiple to use, how certain it is from 0 to 1, and how far it may be off.

    An exposure `is_given` if it `is_told`, or is taken to be the calibration's since neither states
    one. `exposure_us` is the frame's, or 0, for a calibration that states none. It cannot give the
    multiple, but it carries one that was measured to the next frame.
    """
    names = [f"crosstalk.{x}" for x in ("excess", "certainty", "is_given", "exposure_us")]
    zero = np.zeros((1, 1), np.float32)
    excess, certainty, was_given, last_us = (
        memory.recall(name, (1, 1)) if memory else zero for name in names
    )
    is_alike = 1 - np.abs(is_given - was_given)
    is_timed = below(0, last_us * exposure_us) * (1 - is_given)  # A told one is already applied.
    longer = 1 + is_timed * (exposure_us / np.maximum(last_us, TINY) - 1)
    expected = (1 + excess * is_alike) * longer
    gain = expected + shown.is_seen * (shown.gain - expected)
    # An exposure that nobody states may have changed since the last frame.
    is_steady = is_alike * np.maximum(is_told, is_timed)
    certainty = np.maximum(shown.is_seen, certainty * is_steady * _FADING)
    if memory:
        values = gain - 1, certainty, is_given, exposure_us
        for name, value in zip(names, values, strict=True):
            memory.remember(name, value + zero)  # That gives the settings the state's shape.

    # An untold exposure may have come back from a short one that is remembered.
    untold = np.maximum((1 + _UNTOLD_DRIFT) / np.maximum(gain, TINY) - 1, _UNTOLD_DRIFT)
    unmeasured = untold * (1 - is_told) + is_told * DRIFT
    drift = unmeasured + certainty * (_MEASURED_DRIFT - unmeasured)
    doubt = shown.is_doubted * np.abs(shown.gain / np.maximum(gain, TINY) - 1) * (1 + DRIFT)
    likely = np.minimum(drift, DRIFT) * _LIKELY
    return gain, certainty, Drift(np.maximum(drift, doubt), np.maximum(likely, doubt))

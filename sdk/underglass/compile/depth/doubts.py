"""What the network cannot see: whether a pixel has its own light, and what stray light does to it.

A network reads noise. Light that is smooth and wrong looks to it like a surface.
"""

import math
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from underglass.compile.depth.crosstalk import DRIFT, Drift
from underglass.compile.depth.light import POOL, TINY, Light, Phasor
from underglass.compile.depth.measurement import Measurement
from underglass.compile.depth.surfaces import tolerance
from underglass.compile.depth.windows import (
    CELL_PIXELS,
    Knots,
    cell_mean,
    enlarged,
    largest_within,
    window_sum,
)
from underglass.phase import Planes, below

# In deviations of the noise: a window with less light is dark, and so is a pixel with less.
_DARK_WINDOW, _DARK_PIXEL = 3.0, 3.0
# Of the windows around a cell in empty space, this share is dark. A dim surface has fewer.
_EMPTY_SHARE = 0.8
# In cells: how far empty space reaches past those windows, which end short of its rim.
_RIM = 3
# A gap too narrow for that has under the first, and lies the second under its surroundings.
_GAP, _GAP_DEPTH = 1.5, 4.5
# The network only spreads a surface that is this bright. Where none is near, it can be believed.
_BRIGHT, _BRIGHT_SHARE = 2.0, 0.05
# A pixel or a cell that is this many variances from its surroundings is detail, and is kept.
_DETAIL = 6.0
# The chance that is given to the whole drift. Where it would be too much, confidence is under 0.8.
_CHANCE_OF_DRIFT = 0.3
# It rises to this where more is possible, as with an exposure that is neither told nor seen.
_CHANCE_OF_MORE = 0.45
# A pixel is unknown if even this part of the drift in scatter would be too much.
_LIKELY_SCATTER = 0.2
_FAINT = 1e-9
_pooled = partial(window_sum, side=POOL)


class Verdict(NamedTuple):
    confidence: Planes
    amplitude: Planes


class _Pixels(NamedTuple):
    """One frequency's light, in counts, against the restored phase."""

    light: Light
    heading: Phasor
    own: Planes
    """Along the restored phase, where noise has no mean as it has in a modulus."""
    pooled: Phasor
    """For each cell, the mean of the window around it."""
    amplitude: Planes


def judged(depth: Planes, error: Planes, measurement: Measurement) -> Verdict:
    """The chance that radial `depth` is within the tolerance, and the amplitude at that depth.

    `error` is the scale, in metres, of the Laplace distribution that noise alone gives.
    """
    filled = cell_mean(measurement.valid)
    count = np.maximum(_pooled(filled), 1 / CELL_PIXELS)
    views = [_against(depth, light, filled, count) for light in measurement.lights]
    allowed, drift = tolerance(depth), measurement.drift
    chance = 1 - np.exp(-allowed / error)
    if measurement.is_checked and measurement.lights[0].stray:
        shifts = zip(*(_shifts(view, drift) for view in views), strict=True)
        possible, likely = (reduce(np.maximum, each) for each in shifts)
        missed = np.exp(np.minimum(possible - allowed, 0) / error)
        odds = (drift.possible * (_CHANCE_OF_DRIFT / DRIFT)).clip(_CHANCE_OF_DRIFT, _CHANCE_OF_MORE)
        chance = np.minimum(chance, 1 - odds * missed)
        chance = chance * (2.5 - 2 * likely / allowed).clip(0, 1)
    if measurement.is_checked:
        leak = np.maximum(drift.likely, DRIFT)
        chance = chance * reduce(np.maximum, (_is_lit(view, count, leak) for view in views))
    amplitude = reduce(np.add, (view.amplitude for view in views)) * measurement.valid
    return Verdict(chance, amplitude / len(views) if len(views) > 1 else amplitude)


def _against(depth: Planes, light: Light, filled: Planes, count: Planes) -> _Pixels:
    heading, cells = Phasor.polar(depth, light.period), light.scene.map(cell_mean)
    own, pooled = light.scene.dot(heading), cells.map(lambda plane: _pooled(plane) / count)
    limit = np.maximum(light.variance * (light.pixel_gain * _DETAIL), TINY)
    coarse = cells.minus(pooled.times(filled))
    kept = 1 - 1 / _damping(coarse.energy(), limit * (1 / CELL_PIXELS))
    fine = own - enlarged(np.sqrt(pooled.plus(coarse.times(kept)).energy()), own.shape)
    noise = fine / _damping(fine * fine, enlarged(limit, own.shape))
    return _Pixels(light, heading, own, pooled, np.maximum(own - noise, 0))


def _damping(energy: Planes, limit: Planes) -> Planes:
    """What a difference is divided by, to leave the part of it that is noise."""
    return 1 + np.square((energy / limit).clip(0, 1e6))


def _is_lit(pixels: _Pixels, count: Planes, drift: Planes) -> Planes:
    """0 for a pixel whose light may all be noise, or be this share of the crosstalk.

    `count` is that of the valid cells in each window.
    """
    light, around, knots = pixels.light, np.sqrt(pixels.pooled.energy()), Knots(*pixels.own.shape)
    faintest = np.sqrt(light.variance * (light.pooled_gain * _DARK_WINDOW**2 / CELL_PIXELS) / count)
    deviation = np.sqrt(light.variance * light.pixel_gain)
    rest, in_the_open = around, deviation * _DARK_PIXEL
    if light.stray:
        leak = light.stray.crosstalk.map(cell_mean)
        rest = np.sqrt(_less_leak(pixels.pooled, leak, drift).energy())
        in_the_open = in_the_open + np.sqrt(leak.energy()) * (drift - DRIFT)
    is_dark = below(rest, faintest)
    is_void = _is_void(light, is_dark, knots, drift)
    if not light.stray:  # Behind a panel, what is left of its light can pass for a surface.
        is_bright = below(light.variance * _BRIGHT**2, pixels.pooled.energy())
        is_void = is_void * below(_BRIGHT_SHARE, knots.mean(is_bright))
    is_core = (_EMPTY_SHARE * count < _pooled(is_dark)) & (knots.spread(is_void) > 0.5)
    is_open = largest_within(is_core.astype(np.float32), _RIM)
    least = np.minimum(deviation * _GAP, around - deviation * _GAP_DEPTH)
    least = least + is_open * (in_the_open - least)
    return (pixels.own >= enlarged(least, pixels.own.shape)).astype(np.float32)


def _is_void(light: Light, is_dark: Planes, knots: Knots, drift: Planes) -> Planes:
    """At the knots: 0 where many dark cells together show a faint surface."""
    per_share = 1 / np.maximum(knots.mean(is_dark), 1e-3)
    rest = light.scene.map(cell_mean).times(is_dark).map(knots.mean).times(per_share)
    least = np.sqrt(knots.mean(light.variance) * knots.variance_share * per_share) * _DARK_WINDOW
    if light.stray:
        leak, scatter = (each.map(knots.of_pixels) for each in light.stray[:2])
        rest = _less_leak(rest, leak, drift)
        least = least + np.sqrt(scatter.energy()) * (DRIFT / 2)
    return below(rest.energy(), least * least)


def _less_leak(light: Phasor, leak: Phasor, drift: Planes) -> Phasor:
    """Without as much of it as a drift in the crosstalk could explain."""
    share = light.dot(leak) / np.maximum(leak.energy(), TINY)
    return light.minus(leak.times(np.minimum(np.maximum(share, -drift), drift)))


def _shifts(pixels: _Pixels, drift: Drift) -> tuple[Planes, Planes]:
    """How many metres a possible error in the stray light, and a likely one, would move the depth.

    Light across the phase turns it. Light along it may be all that the pixel has.
    """
    heading, light = pixels.heading, pixels.light
    assert light.stray is not None
    crosstalk, scatter, glare = light.stray
    leak_across, leak_along = np.abs(heading.cross(crosstalk)), np.abs(heading.dot(crosstalk))
    across = np.abs(heading.cross(scatter)) * DRIFT
    # Where a pixel has lost more light to its neighbours than it gained, the rest is its own.
    along = np.maximum(heading.dot(scatter), 0) * DRIFT

    def shift(leak_share: Planes, scatter_share: float) -> Planes:
        own = pixels.amplitude - glare - leak_along * leak_share - along * scatter_share
        turning = glare + leak_across * leak_share + across * scatter_share
        # The tangent stands for the angle, which is small wherever it matters.
        return (turning + _FAINT) / np.maximum(own, TINY) * (light.period / math.tau)

    return shift(drift.possible, 1), shift(drift.likely, _LIKELY_SCATTER)

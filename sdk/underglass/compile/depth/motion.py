"""What moved: between a frame's four phases, and from frame to frame. The rest is averaged."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from underglass.compile.depth.light import POOL, TINY, Light, Phasor
from underglass.compile.depth.memory import Memory
from underglass.compile.depth.windows import (
    CELL_PIXELS,
    Knots,
    cell_mean,
    corners,
    enlarged,
    largest_within,
    window_sum,
)
from underglass.phase import Planes, below

# An imbalance is motion from so many deviations of its noise, with this share of the amplitude.
_TORN_DEVIATIONS, _TORN_SHARE = 4.5, 0.05
# Noise alone keeps the geometric mean of an imbalance's square under this share of its limit.
_USUAL_IMBALANCE, _LEAST_IMBALANCE = 0.025, 1e-3
# The past never outweighs a frame by more, so what the tests miss lags by no more frames.
_MOST_PAST = 6.0
# In squared deviations: a change is noise up to the first, and motion from the second.
_IN_A_PIXEL, _IN_A_WINDOW, _AT_KNOTS = (14.0, 22.0), (10.0, 18.0), (7.0, 14.0)
# Neighbouring knots share pixels, which raises the variance of their sum.
_WIDE_KNOTS, _OVERLAP = 5, 2.0


def is_torn(imbalance: Planes, received: Phasor, variance: Planes, valid: Planes) -> Planes:
    """1 where a pixel saw different things in its four phases, which should sum alike in pairs."""
    noise = np.maximum(variance * (2 * (_TORN_DEVIATIONS / _TORN_SHARE) ** 2), TINY)
    excess = imbalance * imbalance * valid / (enlarged(noise, valid.shape) + received.energy())
    # Some sensors' phases never balance: each has an offset or a gain of its own.
    sampled, is_valid = corners(excess)[0] * _TORN_SHARE**-2, corners(valid)[0]
    logs = np.log(sampled + _LEAST_IMBALANCE) * is_valid
    usual = np.exp(logs.mean() / np.maximum(is_valid.mean(), TINY))
    is_over = below(np.maximum(usual * (1 / _USUAL_IMBALANCE), 1) * _TORN_SHARE**2, excess)
    # In the middle of a moving edge the imbalance can cancel, but not on both sides as well.
    return largest_within(is_over, 1)


def accumulated(
    lights: Sequence[Light], valid: Planes, knots: Knots, memory: Memory
) -> tuple[list[Light], Planes]:
    """Each pixel's mean since it last moved, and how many frames that mean is worth."""
    names = [[f"mean.{index}.{x}" for x in Phasor._fields] for index in range(len(lights))]
    means = [Phasor(*(memory.recall(x, valid.shape) for x in pair)) for pair in names]
    frames = memory.recall("mean.frames", valid.shape)
    has_past, past_share = np.minimum(frames, valid), 1 / np.maximum(frames, 1)
    leads = [x.minus(y.scene).times(has_past) for x, y in zip(means, lights, strict=True)]
    stillness = (
        _stillness(lead, light, 1 + past_share, knots)
        for lead, light in zip(leads, lights, strict=True)
    )
    past = np.minimum(frames, _MOST_PAST) * reduce(np.minimum, stillness, has_past)
    new = 1 / (1 + past)
    old = past * new
    worth = 1 / (old * old * past_share + new * new)
    memory.remember("mean.frames", worth * valid)
    steadied, variance_share = [], cell_mean(1 / worth)
    for light, lead, pair in zip(lights, leads, names, strict=True):
        scene = light.scene.plus(lead.times(old))
        for name, plane in zip(pair, scene, strict=True):
            memory.remember(name, plane)
        steadied.append(replace(light, scene=scene, variance=light.variance * variance_share))
    return steadied, worth


def _stillness(lead: Phasor, light: Light, shares: Planes, knots: Knots) -> Planes:
    """From 0 to 1. Wider windows find slower motion, such as a wall that creeps nearer.

    Noise alone gives each pixel's `lead` so many `shares` of the light's variance.
    """

    def fading(energy: Planes, limits: tuple[float, float], gain: float) -> Planes:
        still, moving = (limit * gain for limit in limits)
        return ((moving - energy) * (1 / (moving - still))).clip(0, 1)

    least = np.maximum(light.variance, TINY)
    alone = lead.energy() / (enlarged(least, shares.shape) * shares)
    alone = fading(alone, _IN_A_PIXEL, light.pixel_gain)
    cells, variance = lead.times(alone).map(cell_mean), least * cell_mean(shares)
    pooled = cells.map(partial(window_sum, side=POOL)).energy()
    nearby = fading(pooled / variance, _IN_A_WINDOW, light.pooled_gain * POOL**2 / CELL_PIXELS)
    coarse, noise = cells.map(knots.mean), knots.mean(variance) * knots.variance_share
    widened = partial(window_sum, side=_WIDE_KNOTS)
    wide = coarse.map(widened).energy() / widened(noise)
    slow = fading(coarse.energy() / noise, _AT_KNOTS, 1) * fading(wide, _AT_KNOTS, _OVERLAP)
    return alone * enlarged(nearby * knots.spread(slow), shares.shape)

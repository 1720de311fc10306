"""What the flare stage remembers of the lamps, and how that is carried into the next frame."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from underglass_train.rgb.layers import resize
from underglass_train.rgb.universal.cells import TOE, View, grey, grey_samples, local_mean, shade
from underglass_train.rgb.video.evidence import Slopes, continued, with_margin
from underglass_train.rgb.video.following import flow_between, moved
from underglass_train.rgb.video.steadying import Continuity

_FIRST_GUESS, _FIRST_GUESS_OUTSIDE = 1.0, -5.0
"""Logarithms of light, in full scales."""
_MOMENTUM = 0.5
_AGEING = 0.1


class Lamps(NamedTuple):
    """At half size, with the margin. It moves along with the scene."""

    light: Tensor
    """In full scales, before the tint."""
    slope: Tensor
    slope_size: Tensor
    age: Tensor
    """Rises towards 1 for as long as a sample is clipped."""


class Signs(NamedTuple):
    """At quarter size, with the margin. All of it is bounded."""

    tint: Tensor
    drift: Tensor
    """What is added to the panel's own drift."""
    near: Tensor
    wide: Tensor
    agreement: Tensor
    """How far each of the three slopes has kept its direction. If not, the steps are too long."""
    remainder: Tensor
    """What the flare left of each colour, and then its misfit."""
    notes: Tensor
    """Whatever the network finds worth keeping."""


SIGN_CHANNELS = (3, 2, 3, 5, 3, 4, 2)
CLUES = 56


class Past(NamedTuple):
    """The last frame's findings, where they belong in this one. Levels are logarithms of light."""

    lamps: Lamps
    on_cells: Lamps
    signs: Signs
    level: Tensor
    brightest_level: Tensor
    """Of the next cells, or else a first guess."""
    mean_level: Tensor
    """Of the lamps within 6 cells."""
    clues: Tensor
    """All of it and the frame, for the network to read."""


class Guess(NamedTuple):
    level: Tensor
    """Four planes at quarter size, for a cell's samples at half size."""
    tint: Tensor
    drift: Tensor
    notes: Tensor


def recalled(view: View, lamps: Tensor, signs: Tensor, seen: Tensor, going_on: Continuity) -> Past:
    """`seen` is the last frame at quarter size, with the toe."""
    seen = ((seen - TOE) * going_on.brightening).clamp(0.0, 1.0)
    flow = continued(flow_between(seen, view.coarse) * going_on.same)
    lamps = moved(lamps * going_on.same, flow)
    old = Lamps(*functional.pixel_unshuffle(lamps, 2).chunk(len(Lamps._fields), dim=1))
    was = Signs(*(signs * going_on.same).split(SIGN_CHANNELS, dim=1))
    light = old.light * grey(going_on.brightening)
    level = (light + 1e-5).log()
    brightest, tint = _nearby(light, level, was.tint, view)
    was = was._replace(tint=tint)
    mean, standing_out = _widely(light, old)
    clues = [
        continued(_clues_of(view, seen, going_on)),
        0.4 * (light + 0.03).log(),
        0.3 * brightest,
        2 * old.slope,
        0.3 * (grey(old.slope_size) + 1e-3).log() + 1,
        old.age,
        *was,
        grey((0.25 * flow).abs()).clamp_max(2.0),
        with_margin(torch.ones_like(seen[:, :1])),
        0.3 * mean,
        standing_out,
    ]
    joined = torch.cat([clue.contiguous() for clue in clues], 1)
    return Past(Lamps(*lamps.detach().split(1, dim=1)), old, was, level, brightest, mean, joined)


def remembered(
    past: Past, guess: Guess, light: Tensor, is_lit: Tensor, slopes: Slopes, remainder: Tensor
) -> tuple[Tensor, Tensor]:
    """The lamps and the signs, for the next round. `light` is the guess at half size."""
    old, was = past.lamps, past.signs
    turns = [
        functional.avg_pool2d(slopes.fine * old.slope * is_lit, 2),
        grey(slopes.near) * grey(was.near),
        grey(slopes.wide[:, :3]) * grey(was.wide[:, :3]),
    ]
    agreement = (6 * torch.cat(turns, 1)).tanh().lerp(was.agreement, 0.6).detach()
    age = (1 - _AGEING) * old.age + _AGEING
    lamps = Lamps(light, slopes.fine.lerp(old.slope, _MOMENTUM), slopes.size, age)
    signs = Signs(
        guess.tint, guess.drift, slopes.near, slopes.wide, agreement, remainder, guess.notes
    )
    return torch.cat(lamps, 1) * is_lit, torch.cat(signs, 1)


def was_lit(lamps: Lamps) -> Tensor:
    return (1.2 / _AGEING * lamps.age).clamp_max(1.0)


def mean_age(lamps: Lamps) -> Tensor:
    """Each sample counts by its light."""
    aged, light = (x.sum((1, 2, 3), keepdim=True) for x in (lamps.light * lamps.age, lamps.light))
    return aged / (light + 4)


def _clues_of(view: View, seen: Tensor, going_on: Continuity) -> Tensor:
    coarse = view.coarse.relu()
    changed = grey(shade(coarse) - shade(seen))
    clues = [
        2 * (grey_samples(view.half).relu() + 0.02).sqrt() - 1,
        grey_samples(view.half_clipped),
        2 * (coarse + 0.02).sqrt() - 1,
        view.coarse_clipped,
        0.3 * (1 + grey(view.coarse_overflow)).log(),
        (8 * changed * going_on.same).tanh(),
    ]
    return torch.cat(clues, 1)


def _nearby(light: Tensor, level: Tensor, tint: Tensor, view: View) -> tuple[Tensor, Tensor]:
    """The level and the tint of the next cells, each counted by its light."""
    shown = with_margin((1 + grey(view.coarse_overflow)).log())
    guess = with_margin(torch.full_like(view.coarse[:, :1], _FIRST_GUESS), 1, _FIRST_GUESS_OUTSIDE)
    weight = grey(light).detach()
    sums = torch.cat([weight, grey(light.detach() * level) - weight * shown, weight * tint], 1)
    weight, level, tint = local_mean(sums).split([1, 1, 3], dim=1)
    return shown + (level + 0.01 * guess) / (weight + 0.01), tint / (weight + 0.01)


def _widely(light: Tensor, old: Lamps) -> tuple[Tensor, Tensor]:
    """The level of the mean lamp within 6 cells; and how far a slope stands out there."""
    planes = [grey(x) for x in (light, light.clamp_max(1.0), old.slope_size, was_lit(old))]
    sums = local_mean(functional.avg_pool2d(torch.cat(planes, 1), 4)) + 1e-4
    means = torch.cat([(sums[:, :1] / sums[:, 1:2]).log(), sums[:, 2:3] / sums[:, 3:]], 1)
    level, usual_size = resize(means, light.shape[2:]).chunk(2, dim=1)
    return level, 2 * (grey(old.slope * old.slope_size) / (2 * usual_size)).tanh()

"""Takes the flare out of a capture, and fills from its surroundings what the flare has spoilt."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from underglass.vocabulary import Precision
from underglass_train.rgb.layers import resize
from underglass_train.rgb.unet import Projection
from underglass_train.rgb.universal.cells import (
    TOE,
    View,
    grey,
    grey_samples,
    local_mean,
    shade,
    times_colours,
    to_coarse,
)
from underglass_train.rgb.video.evidence import in_frame
from underglass_train.rgb.video.flare import FEATURES, Flare

_ROUGH = 0.12
"""Flare whose edges are this strong leaves an error as large as a scene's own detail."""
_LEAST_LAMP = 0.2
"""Of the brightest light nearby. Whatever is much dimmer is more likely a part of its glow."""
_CORE, _DIMMEST_CORE = 0.7, 5.0
"""Surely a lamp: this share of the brightest light within about 24 px, and so many full scales."""
_SURE_AGE = 0.22
_DARKEST = -0.05


class Cleared(NamedTuple):
    """The first five are (N, 12, h, w), at half size, and the rest at quarter size.

    `texture`, `lobes`, `swell` and `glow` are in the units of the root of the light.
    """

    cast: Tensor
    visible: Tensor
    """The capture without the lamps and their flare."""
    lamps: Tensor
    """Their share of each sample."""
    texture: Tensor
    lobes: Tensor
    """The fine pattern of what is visible, and that of the flare."""
    swell: Tensor
    glow: Tensor
    """How far what is visible stands above its surroundings, and the flare's level."""
    sureness: Tensor
    detail: Tensor
    """How much of the capture's finest detail belongs to the scene."""
    lit: Tensor
    """`lamps`, for each cell."""
    cores: Tensor
    """(N, 4, h, w), at half size: 1 or more where there is surely a lamp."""


class Clearing(nn.Module):
    lowest_precision: Precision = "fp16"

    def __init__(self) -> None:
        super().__init__()
        self.judge = Projection(FEATURES + 20, 4, zeroed=True)
        self.standing = Projection(2, 4, zeroed=True)

    def forward(self, view: View, flare: Flare) -> Cleared:
        cast = functional.pixel_unshuffle(flare.light, 2).relu()
        sources = functional.pixel_unshuffle(in_frame(flare.sources, 2), 2)
        brightest = functional.max_pool2d(grey(to_coarse(sources)), 5, 1, 2)
        lamps = (sources / (_LEAST_LAMP * brightest).clamp_min(1.0)).minimum(view.half_clipped)
        rest, hidden = (view.half - cast).clamp_min(_DARKEST), (4 * view.half_clipped).clamp_max(1)

        shown = cast.clamp_max(1.5)
        level = local_mean(to_coarse(shown))
        lobes = _less(shown, level)
        rough = local_mean(to_coarse(lobes.abs()))
        doubt = ((rough + 0.002) / _ROUGH).log()
        lit = to_coarse(lamps)
        clues = [
            0.5 * doubt + 1,
            shade(level),
            shade(to_coarse(rest).relu()),
            view.coarse_clipped,
            lit,
            local_mean(grey(lit)),
            flare.fit,
        ]
        standing = self.standing(flare.standing)
        judged = self.judge(flare.features, torch.cat(clues, 1), shift=standing)
        sure, keep_detail = (3 * judged).split([3, 1], dim=1)
        sureness = (sure - 2 * doubt).sigmoid()
        detail = (keep_detail - 2 * grey(doubt)).sigmoid()

        clear = 1 - hidden
        around = surroundings(sureness * to_coarse(rest * clear), sureness * to_coarse(clear), 0.1)
        around = around.relu()
        behind = times_colours(1 - lamps, around)
        # A clipped pixel had at least as much light as the flare leaves of it.
        more = rest - behind
        visible = behind + times_colours(more + hidden * (-more).relu(), sureness)

        root = (visible.relu() + TOE).sqrt()
        mean = local_mean(to_coarse(root))
        slope = 1 / (2 * mean + level)
        fine = _less(root, mean), times_colours(lobes, slope)
        broad = mean - (around + TOE).sqrt(), level * slope
        return Cleared(
            cast, visible, lamps, *fine, *broad, sureness, detail, lit, _cores(sources, flare)
        )


def surroundings(total: Tensor, weight: Tensor, usual: float) -> Tensor:
    """A weighted mean, which reaches further where there is little weight, and ends at `usual`."""
    near = local_mean(torch.cat([total, weight], 1))
    total, weight = local_mean(functional.avg_pool2d(near, 4)).chunk(2, dim=1)
    far = resize((total + usual * 0.003) / (weight + 0.003), near.shape[2:])
    total, weight = local_mean(near).chunk(2, dim=1)
    return (total + 0.1 * far) / (weight + 0.1)


def _cores(sources: Tensor, flare: Flare) -> Tensor:
    """In the first rounds, clipped lobes are taken to be nearly as bright as their lamp."""
    age = (flare.standing[:, 1:] + 1) / 2
    samples = grey_samples(sources)
    top = functional.max_pool2d(functional.max_pool2d(grey(samples), 4), 3, 1, 1)
    least = (_CORE * functional.interpolate(top, scale_factor=4.0)).clamp_min(_DIMMEST_CORE)
    return (samples / least).clamp_max(2.0) * (age / _SURE_AGE).clamp(0.4, 1.0)


def _less(cells: Tensor, colours: Tensor) -> Tensor:
    return (cells.unflatten(1, (3, -1)) - colours[:, :, None]).flatten(1, 2)

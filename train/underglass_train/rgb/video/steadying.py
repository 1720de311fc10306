"""Ahead of everything else: whether the scene goes on, how noisy it is, and its running average."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from underglass.vocabulary import Precision
from underglass_calibration.panel.inverting.core import CELL
from underglass_calibration.panel.inverting.operands import (
    GAIN_TRAIT,
    MID_GREY,
    WIENER_GAINS,
    noise_in,
)
from underglass_train.rgb.layers import conv, exact_conv
from underglass_train.rgb.universal.cells import DARKEST, TOE, grey, to_coarse

NOISE_LEVELS = (0.03, 0.25)
"""The noise is the logarithm of its variance at these two levels, and a line through them."""
_USUAL_NOISE = -10.0
_LEAST_VARIANCE = 1e-7
_NOISE_MEMORY = 0.8
_MOST_KEPT = 12 / 13
"""Of the last average, so that nothing lingers. That is as steady as the mean of 25 frames."""
_CUT = (0.15, 0.25)
"""Between these mean relative changes, a frame passes from the same scene to another."""
_CUT_GRID = 20
_EXPOSURE_TOLERANCES = (0.08, 0.02)


class Continuity(NamedTuple):
    same: Tensor
    """(N, 1, 1, 1): 1 while the scene goes on, and 0 at a cut or a first frame."""
    brightening: Tensor
    """(N, 3, 1, 1): what the exposure and the white balance have done since the last frame."""


def continuity(now: Tensor, before: Tensor) -> Continuity:
    """From two frames at quarter size, with the toe."""
    now, before = (functional.avg_pool2d(frame, 4) for frame in (now, before))
    light, earlier = ((frame - TOE).relu() + 5e-4 for frame in (now, before))
    change = (light / earlier).log()
    is_sound = (10 * (0.9 - now.maximum(before))).clamp(0.0, 1.0) * earlier / (earlier + TOE)
    # What moves must not count, so the second pass trusts only what is near the first's answer.
    typical = torch.zeros_like(change[:, :, :1, :1])
    for tolerance in _EXPOSURE_TOLERANCES:
        weights = is_sound / (1 + ((change - typical) / tolerance).square()).square()
        typical = _mean(weights * change) / (_mean(weights) + 1e-6)
    now, before = _on_grid(now), _on_grid(before)
    apart = ((now - before).abs() / (now + before)).mean((1, 2, 3), keepdim=True)
    same = ((_CUT[1] - apart) / (_CUT[1] - _CUT[0])).clamp(0.0, 1.0)
    return Continuity(same, typical.clamp(-0.3, 0.3).exp())


def _on_grid(planes: Tensor) -> Tensor:
    """The same few means at any size, so that a camera's turn looks no more like a cut in HD."""
    knots = torch.arange(_CUT_GRID, device=planes.device) + 0.5
    places = ((torch.arange(side, device=planes.device) + 0.5) / side for side in planes.shape[2:])
    tents = ((1 - (_CUT_GRID * x - knots[:, None]).abs()).relu() + 1e-4 for x in places)
    down, across = (tent / tent.sum(1, keepdim=True) for tent in tents)
    return down @ planes @ across.T


class Steadied(NamedTuple):
    cells: Tensor
    frames: Tensor
    """(N, 1, h, w): the average is as steady as the mean of so many frames."""
    noise: Tensor
    """(N, 2, 1, 1), of one frame, at `NOISE_LEVELS`."""
    log_variance: Tensor
    """(N, 1, h, w), of the average."""


class Steadying(nn.Module):
    """A Kalman filter for each cell, whose gate closes on what noise does not explain."""

    lowest_precision: Precision = "fp32"

    def __init__(self) -> None:
        super().__init__()
        self.listen = nn.Sequential(
            conv(4, 16, 1), nn.ReLU(), conv(16, 16, 1), nn.ReLU(), conv(16, 4, 1)
        )
        self.gate = nn.Sequential(conv(8, 8, 3), nn.ReLU(), conv(8, 1, 3))
        for parameter in (*self.listen[-1].parameters(), *self.gate[-1].parameters()):
            nn.init.zeros_(parameter)
        # The chequer pattern of each 2x2 block of green, which pictures have the least of.
        pairs = torch.kron(torch.eye(2), torch.tensor([[1.0, -1.0]]))
        chequers = functional.pad(torch.kron(pairs, pairs) / 2, (CELL**2, CELL**2))
        self.register_buffer("chequers", chequers[:, :, None, None], persistent=False)

    def forward(
        self,
        cells: Tensor,
        coarse: Tensor,
        past: Tensor,
        frames: Tensor,
        noise: Tensor,
        told: Tensor,
    ) -> Steadied:
        """`past` is the last average at today's exposure. `told` is the panel's traits."""
        difference = past - cells
        share = 1 + 1 / frames.clamp_min(1.0)
        has_past = frames.clamp_max(1.0)
        change = grey(to_coarse(difference * difference)) / share * has_past
        grain = grey(exact_conv(cells, self.get_buffer("chequers")).square())
        level = grey(coarse).log()
        heard = self._noise(level, grain, change, has_past)
        noise = heard + _NOISE_MEMORY * _mean(has_past) * (noise - heard)
        log_variance = _at_level(_sharpened(noise.detach(), told), level)

        variance = log_variance.exp() + _LEAST_VARIANCE
        shift = to_coarse(difference) * (CELL / (variance * share).sqrt())
        surprise = (change / variance + 0.1).log().clamp_max(6.0)
        moved = (grey(shift * shift) + 0.3).log().clamp_max(8.0)
        clues = [
            0.5 * surprise,
            0.3 * moved,
            (0.2 * shift).tanh(),
            0.5 * (1 + frames).log(),
            0.3 * (log_variance - _USUAL_NOISE),
            0.3 * (grain / variance + 0.1).log(),
        ]
        # Far beyond the noise, nothing that is learnt can hold the gate open.
        openness = 4 - 3 * surprise.relu() - (moved - 1).relu()
        openness = openness + 6 * self.gate(torch.cat(clues, 1)).float().tanh()
        kept = openness.sigmoid() * (frames / (frames + 1)).clamp_max(_MOST_KEPT)
        frames = 1 / ((1 - kept).square() + kept.square() / frames.clamp_min(1.0))
        return Steadied(
            cells + kept * difference,
            frames,
            noise,
            log_variance - frames.log(),
        )

    def _noise(self, level: Tensor, grain: Tensor, change: Tensor, has_past: Tensor) -> Tensor:
        """Each patch of 8x8 pixels votes, and is heard as far as it is flat and still."""
        pooled = functional.avg_pool2d(torch.cat([level, grain, change, has_past], 1), 2)
        level, energies, has_past = pooled.split([1, 2, 1], dim=1)
        energies = (energies + _LEAST_VARIANCE).log()
        clues = torch.cat([0.5 * level + 1, 0.3 * (energies - _USUAL_NOISE), has_past], 1)
        correction, attention = self.listen(clues).float().chunk(2, dim=1)
        weights = (4 * attention).sigmoid() + 1e-4
        return _mean(weights * (energies[:, :1] + 3 * correction)) / _mean(weights)


def apparent_gain(steadied: Steadied, traits: Tensor) -> Tensor:
    """The traits, with the gain at which the calibrated camera is as noisy as the average."""
    noise = _sharpened(steadied.noise.detach(), traits)
    variance = _at_level(noise, math.log(MID_GREY + TOE)).exp() * _mean(
        1 / steadied.frames.detach()
    )
    shot, read = noise_in(traits)
    gain = (
        2 * variance / (MID_GREY * shot + ((MID_GREY * shot).square() + 4 * read * variance).sqrt())
    )
    trait = gain.clamp(0.25, 32.0).log() / math.log(WIENER_GAINS[-1])
    return torch.cat([traits[:, :GAIN_TRAIT], trait * traits[:, :1]], 1)


def _sharpened(noise: Tensor, traits: Tensor) -> Tensor:
    """A gain that is told moves the estimate by an eighth at most, so a wrong one does no harm."""
    trait = traits[:, GAIN_TRAIT:]
    gain, (shot, read) = (trait * math.log(WIENER_GAINS[-1])).exp(), noise_in(traits)
    told = torch.cat([gain * (shot * level + gain * read) for level in NOISE_LEVELS], 1).log()
    return noise + 0.5 * (told - noise).clamp(-0.25, 0.25) * (100 * trait.abs()).clamp_max(1.0)


def _at_level(noise: Tensor, log_level: Tensor | float) -> Tensor:
    dark, bright = (math.log(level + TOE) for level in NOISE_LEVELS)
    slope = ((noise[:, 1:] - noise[:, :1]) / (bright - dark)).clamp(0.0, 1.5)
    return noise[:, 1:] + slope * (log_level - bright)


def at_new_exposure(average: Tensor, clipped: Tensor, brightening: Tensor) -> Tensor:
    """What was clipped stays so, whatever the exposure does."""
    scale = brightening + (1 - brightening) * (4 * clipped).clamp_max(1.0)
    scaled = average.unflatten(1, (3, -1)) * scale[:, :, None] + (TOE * (1 - scale))[:, :, None]
    return scaled.flatten(1, 2).clamp_min(DARKEST)


def _mean(planes: Tensor) -> Tensor:
    return planes.mean((2, 3), keepdim=True)

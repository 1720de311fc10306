"""What each stage of the video network is taught, beside the picture that comes of them all."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from underglass_train.rgb.losses import psnr_loss
from underglass_train.rgb.universal.base import on_cells
from underglass_train.rgb.universal.cells import TOE, View, to_coarse
from underglass_train.rgb.video.evidence import in_frame, with_margin
from underglass_train.rgb.video.flare import Flare
from underglass_train.rgb.video.network import Glance
from underglass_train.rgb.video.steadying import NOISE_LEVELS
from underglass_train.task import Batch

# Beside the picture's own loss. All but the last three are in dB, as that is.
WEIGHTS = {
    "flare_loss": 1.0,
    "lamps_found_loss": 0.2,
    "flicker_loss": 0.06,
    "average_loss": 0.3,
    "margin_loss": 1.0,
    "noise_loss": 0.5,
    "excess_loss": 3.0,
}
_UNSEEN_FLARE_DB, _UNSEEN_FLICKER_DB = 40.0, 48.0
_UNSEEN_FLARE = 0.003
_ROOT_OF_NOTHING = 0.035
"""A little above the least light that the flare stage can give."""
_LARGEST_DECISION = 4.0
"""Past its limits a decision changes nothing, but is still pushed, and would grow for ever."""
_BLIND_OVERSHOOT = 2.0
"""A plain glow must fit beneath the lobes. One that fits their mean leaves a dark halo."""
ROUNDS = 6
_JUDGED_ROUNDS = {0: 0.1, 3: 0.25, 4: 0.2, 5: 0.45}


def flare_losses(rounds: Sequence[Flare], last: View, batch: Batch) -> dict[str, Tensor]:
    """For `ROUNDS` in a row, with a frame for each or one for all.

    The late ones count most. Steps that are judged at once would learn to be too short.
    """
    misses = {}
    for number in _JUDGED_ROUNDS:
        true, beneath = (batch[name][number % len(batch[name])] for name in ("flare", "beneath"))
        # An error in the flare shows as much as the scene beneath it is dark, and not on a lamp.
        visibility = 0.5 / (beneath + 0.03).sqrt() * (1 - 0.9 * beneath**8)
        miss = (_capped(rounds[number].light) - _capped(true)) * visibility
        misses[number] = torch.where(batch["is_known"] | (miss < 0), miss, _BLIND_OVERSHOOT * miss)
    *_, before, after = misses.values()
    flare = [share * _size_of(misses[number]) for number, share in _JUDGED_ROUNDS.items()]
    excesses = [(rounds[n].decisions.abs() - _LARGEST_DECISION).relu() for n in _JUDGED_ROUNDS]
    return {
        "excess_loss": torch.stack([excess.square().mean() for excess in excesses]).mean(),
        "flare_loss": torch.stack(flare).sum(),
        "flicker_loss": psnr_loss(before, after, _UNSEEN_FLICKER_DB),
    } | _lamp_losses(rounds[-1].sources, last, batch)


def _size_of(miss: Tensor) -> Tensor:
    """Under a squared error alone, one lamp that cannot be found would silence all the others."""
    squared = psnr_loss(miss, miss.new_zeros(()), _UNSEEN_FLARE_DB)
    return (squared + _decibels(miss.abs().mean((1, 2, 3)) + _UNSEEN_FLARE)) / 2


def steadying_losses(glance: Glance, batch: Batch) -> dict[str, Tensor]:
    noiseless, _ = on_cells(batch["noiseless"], glance.panel)
    return {
        "average_loss": psnr_loss(glance.steadied.cells.clamp_min(1e-3).sqrt(), noiseless.sqrt()),
        "noise_loss": _noise_loss(glance, batch["captured"][-1], noiseless),
    }


def _lamp_losses(found: Tensor, view: View, batch: Batch) -> dict[str, Tensor]:
    true, is_known = batch["sources"], batch["is_known"]
    found = functional.avg_pool2d(found, 2)
    errors, clipped = in_frame(found.log1p() - true.log1p()).abs(), view.coarse_clipped > 0.05
    inside = (errors * clipped).sum((1, 2, 3)) / (clipped.sum((1, 2, 3)) + 30)
    # Poisson's deviance of the roots: it pulls on a lamp that is missed, however far down that is.
    outside = with_margin(torch.zeros_like(view.coarse[:, :1]), value=1.0)
    found = (found + 1e-6).log() / 2
    root = true.sqrt() + _ROOT_OF_NOTHING
    deviance = (found.exp() - root - root * (found - root.log())) * outside * is_known
    margin = deviance.sum((1, 2, 3)) / ((root * outside).sum((1, 2, 3)) + 200)
    return {
        "lamps_found_loss": _decibels(inside * is_known.flatten() + 0.05),
        "margin_loss": margin.log1p().mean(),
    }


def _noise_loss(glance: Glance, captured: Tensor, noiseless: Tensor) -> Tensor:
    squares = to_coarse((on_cells(captured, glance.panel)[0] - noiseless).square())
    levels, misses = to_coarse(noiseless), []
    for level, found in zip(NOISE_LEVELS, glance.steadied.noise.flatten(1).T, strict=True):
        near = (-2 * (levels / (level + TOE)).log().square()).exp() * (levels < 0.8)
        weight = near.mean((1, 2, 3))
        true = ((squares * near).mean((1, 2, 3)) / (weight + 1e-9) + 1e-7).log()
        misses.append((found - true).abs() * (20 * weight).clamp_max(1))
    return torch.cat(misses).mean()


def _decibels(errors: Tensor) -> Tensor:
    return 20 * errors.log10().mean()


def _capped(light: Tensor) -> Tensor:
    """Far above full scale, it only matters that the flare clips."""
    return light.clamp_max(1) + 0.2 * light.clamp_min(1).log()

"""One round of the search for the lamps' light, from where the last frame left it.

It is a step of gradient descent whose sizes a small U-Net sets, cell by cell. Where the slopes say
nothing, as on a first frame, the U-Net proposes an answer of its own.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from underglass.vocabulary import Precision
from underglass_calibration.panel.inverting.operands import GAIN_TRAIT, PanelOperands
from underglass_train.rgb.layers import conv, resize
from underglass_train.rgb.unet import Projection, UNet
from underglass_train.rgb.universal.cells import View, enlarged, grey
from underglass_train.rgb.universal.spreading import Spreader
from underglass_train.rgb.video.evidence import (
    MARGIN,
    continued,
    fit_of,
    in_frame,
    pull_of,
    slopes_of,
    with_margin,
)
from underglass_train.rgb.video.lamps import CLUES, Guess, Past, mean_age, remembered, was_lit

FEATURES = 32
"""What the round hands on, at quarter size."""
_WIDTHS, _ENCODER, _DECODER = (FEATURES, 32, 48, 64), (0, 0, 2, 1), (1, 1, 2, 1)
"""At 1/4, 1/8, 1/16 and 1/32 size."""
_LEVELS = (-7.0, 7.5)
"""Logarithms of light: from nothing to speak of, to 1,800 times full scale."""
_USUAL_STEPS = (1.1, 0.05, 0.04, 0.12, 0.05, 0.1)
"""For the fine, near and wide slopes, the colours' near and wide ones, and the drift's."""
_EASING = 0.85
"""Steps shorten by this share as a lamp ages."""


class Flare(NamedTuple):
    """The first two are (N, 3, H, W), at half size."""

    light: Tensor
    """What the lamps cast, their own beams included."""
    sources: Tensor
    """The lamps, with the margin."""
    features: Tensor
    fit: Tensor
    """Four planes at quarter size, which say how far to trust it in each place."""
    standing: Tensor
    """(N, 2, 1, 1): how well it fits overall, and how long the lamps have been known."""
    lamps: Tensor
    signs: Tensor
    decisions: Tensor
    """What the U-Net said, before any limit. Only training reads it."""


class _Decisions(NamedTuple):
    """What the U-Net says of each cell. All zeros is plain gradient descent."""

    proposal: Tensor
    recolour: Tensor
    steps: Tensor
    notes: Tensor
    keep: Tensor
    keep_tint: Tensor
    nudge: Tensor
    strength: Tensor
    refit: Tensor
    nudge_drift: Tensor
    even_out: Tensor


_DECISION_CHANNELS = (4, 3, len(_USUAL_STEPS), 2, 1, 1, 1, 1, 1, 2, 1)


def flare_kernels(panel: PanelOperands[Tensor], rows: int, columns: int) -> Spreader:
    """For a frame of so many cells. The spectra overflow FP16, and far lobes underflow it."""
    return Spreader(panel.flare, 2 * (rows + 2 * MARGIN), 2 * (columns + 2 * MARGIN), 2 * MARGIN)


class FlareRound(nn.Module):
    lowest_precision: Precision = "fp32"

    def __init__(self) -> None:
        super().__init__()
        self.read = Projection(CLUES, FEATURES)
        self.traits = conv(GAIN_TRAIT, FEATURES, 1)
        self.body = UNet(_WIDTHS, _ENCODER, _DECODER)
        self.decide = Projection(FEATURES, sum(_DECISION_CHANNELS), zeroed=True)
        for layer in self.body.decoder.enlarge:  # Or they would begin by drawing chequers.
            weight = layer.get_parameter("weight").data
            weight.copy_(weight[:, :, :1, :1].clone())
        self.register_buffer("usual_steps", torch.tensor(_USUAL_STEPS)[:, None, None], False)

    def forward(
        self, view: View, panel: PanelOperands[Tensor], kernels: Spreader, past: Past
    ) -> Flare:
        traits = self.traits(panel.traits[:, :GAIN_TRAIT])
        features = self.body(self.read(past.clues, shift=traits)).float()
        decisions = self.decide(features).contiguous()
        decided = _Decisions(*decisions.split(_DECISION_CHANNELS, dim=1))
        guess = self._stepped(past, decided)

        clipped = (4 * functional.pixel_shuffle(view.half_clipped, 2)).clamp_max(1.0)
        any_clipped = clipped.amax(1, keepdim=True)
        # Without the panel's kernel, nothing tells a lamp outside the frame from the scene.
        outside = with_margin(torch.zeros_like(any_clipped), 2, 1.0) * panel.traits[:, :1]
        light = functional.pixel_shuffle(guess.level.exp(), 2)
        sources = light * enlarged(guess.tint.exp()) * (with_margin(clipped, 2) + outside)
        drift = enlarged(continued(resize(panel.drift, view.coarse.shape[2:])) + guess.drift)
        flare = in_frame(kernels.flare(sources, drift), 2)

        with torch.no_grad():
            captured = functional.pixel_shuffle(view.half, 2)
            pull = pull_of(captured - flare, captured, 1 - any_clipped)
            slopes = slopes_of(pull, sources, drift, kernels, past.lamps.slope_size)
            coarse = functional.avg_pool2d(flare, 2).relu()
            rest = view.coarse - coarse
            fit = fit_of(rest, coarse, (1 - 4 * view.coarse_clipped).relu())
            remainder = torch.cat([rest / (view.coarse + coarse + 0.02), grey(fit.misfit)], 1)
        is_lit = with_margin(any_clipped, 2) + outside
        state = remembered(past, guess, light, is_lit, slopes, with_margin(remainder))

        # A kernel that was measured badly is too strong in some places, and too weak in others.
        strength, refit = (in_frame(x).tanh() for x in (decided.strength, decided.refit))
        flare = flare * enlarged(1 + 0.5 * strength + refit * fit.misfit)
        local = torch.cat([fit.misfit, 0.5 * fit.remaining], 1)
        standing = torch.cat([fit.overall, 2 * mean_age(past.on_cells) - 1], 1)
        return Flare(flare, sources, in_frame(features), local, standing, *state, decisions)

    def _stepped(self, past: Past, decided: _Decisions) -> Guess:
        old, was = past.on_cells, past.signs
        steps = 12 * self.get_buffer("usual_steps") * (2 * decided.steps - 2.4).sigmoid()
        easing = 1 - _EASING * grey(old.age)
        fine, near, wide, near_hue, wide_hue, of_drift = (easing * steps).split(1, dim=1)
        of_colours, of_drifts = was.wide.split([3, 2], dim=1)

        broadly = near * grey(was.near) + wide * grey(of_colours) + 0.5 * easing * decided.nudge
        level = past.level + fine * old.slope + broadly
        level = level.lerp(past.mean_level, (3 * decided.even_out - 4).sigmoid())
        kept = (2 * decided.keep + 3.3).sigmoid() * was_lit(old)
        level = (past.brightest_level + 2 * decided.proposal).lerp(level, kept)

        tint = was.tint * (decided.keep_tint + 4).sigmoid() + 0.2 * decided.recolour
        tint = tint + near_hue * was.near + wide_hue * of_colours
        drift = 0.95 * was.drift + of_drift * of_drifts + 0.05 * decided.nudge_drift
        return Guess(
            # A lamp that is missed lies on the floor, and must still be pulled up from there.
            level + (level.clamp(*_LEVELS) - level).detach(),
            (tint - grey(tint)).clamp(-3.0, 3.0),
            drift.clamp(-3.0, 3.0),
            decided.notes.tanh(),
        )

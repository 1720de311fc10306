"""One round of the search for the lamps' light, from where the last frame left it.

It is a step of gradient descent whose sizes a small U-Net sets, cell by cell. Where the slopes say
nothing, as on a first frame, the U-Net proposes an answer of its own.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from underglass.vocabulary import Precision
from underglass_calibration.panel.inverting.operands import PanelOperands
from underglass_train.rgb.layers import conv, resize
from underglass_train.rgb.unet import Projection, UNet
from underglass_train.rgb.universal.cells import (
    TOE,
    View,
    enlarged,
    grey_samples,
    local_mean,
    shade,
)
from underglass_train.rgb.universal.spreading import Spreader
from underglass_train.rgb.video.evidence import (
    MARGIN,
    continued,
    in_frame,
    misfit_of,
    pull_of,
    slopes_of,
    with_margin,
)
from underglass_train.rgb.video.following import flow_between, moved
from underglass_train.rgb.video.steadying import Continuity

FEATURES = 32
"""What the round hands on, at quarter size."""
_WIDTHS, _ENCODER, _DECODER = (FEATURES, 32, 48, 64), (0, 0, 2, 1), (1, 1, 2, 1)
"""At 1/4, 1/8, 1/16 and 1/32 size."""
_LOG_LIGHT = (-7.0, 7.5)
"""Times full scale: from nothing to speak of, to 1,800."""
_FIRST_GUESS, _FIRST_GUESS_OUTSIDE = 1.0, -5.0
_USUAL_STEPS = (1.1, 0.05, 0.04, 0.12, 0.05, 0.1)
"""For the fine, near and wide slopes, the colours' near and wide ones, and the drift's."""
_MOMENTUM = 0.5
_EASING = 0.85
_CLUES = 56


class Lamps(NamedTuple):
    """What is remembered at half size, with the margin, and moved along with the scene."""

    light: Tensor
    """In full scales, before the tint."""
    slope: Tensor
    slope_size: Tensor
    age: Tensor
    """Rises towards 1 for as long as a sample is clipped."""


class Signs(NamedTuple):
    """What is remembered at quarter size, with the margin. All of it is bounded."""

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


class Flare(NamedTuple):
    """The first two are (N, 3, H, W), at half size."""

    light: Tensor
    """What the lamps cast, their own beams included."""
    sources: Tensor
    """The lamps, with the margin."""
    features: Tensor
    lamps: Tensor
    signs: Tensor


def flare_kernels(panel: PanelOperands[Tensor], rows: int, columns: int) -> Spreader:
    """For a frame of so many cells. The spectra overflow FP16, and far lobes underflow it."""
    return Spreader(panel.flare, 2 * (rows + 2 * MARGIN), 2 * (columns + 2 * MARGIN), 2 * MARGIN)


class FlareRound(nn.Module):
    lowest_precision: Precision = "fp32"

    def __init__(self) -> None:
        super().__init__()
        self.read = Projection(_CLUES, FEATURES)
        self.traits = conv(8, FEATURES, 1)
        self.body = UNet(_WIDTHS, _ENCODER, _DECODER)
        self.decide = Projection(FEATURES, 23, zeroed=True)
        for layer in self.body.decoder.enlarge:  # Or they would begin by drawing chequers.
            weight = layer.get_parameter("weight").data
            weight.copy_(weight[:, :, :1, :1].clone())
        self.usual_steps: Tensor
        self.register_buffer("usual_steps", torch.tensor(_USUAL_STEPS)[:, None, None], False)

    def forward(
        self,
        view: View,
        panel: PanelOperands[Tensor],
        kernels: Spreader,
        remembered: tuple[Tensor, Tensor, Tensor],
        going_on: Continuity,
    ) -> Flare:
        """`remembered` is the lamps, the signs, and the last frame at quarter size."""
        lamps, signs, seen = remembered
        seen = ((seen - TOE) * going_on.brightening).clamp(0.0, 1.0)
        flow = continued(flow_between(seen, view.coarse) * going_on.same)
        lamps = moved(lamps * going_on.same, flow)
        old = Lamps(*functional.pixel_unshuffle(lamps, 2).chunk(4, dim=1))
        was = Signs(*(signs * going_on.same).split(SIGN_CHANNELS, dim=1))
        light = old.light * _grey(going_on.brightening)
        level = (light + 1e-5).log()
        usual, tint = _around(light, level, was.tint, view)
        evened, standing_out = _widely(light, old)

        clues = [
            continued(_clues_of(view, seen, going_on)),
            0.4 * (light + 0.03).log(),
            0.3 * usual,
            2 * old.slope,
            0.3 * (_grey(old.slope_size) + 1e-3).log() + 1,
            old.age,
            tint,
            *was[1:],
            (0.25 * flow).abs().mean(1, keepdim=True).clamp_max(2.0),
            with_margin(torch.ones_like(seen[:, :1])),
            0.3 * evened,
            standing_out,
        ]
        joined = torch.cat([clue.contiguous() for clue in clues], 1)
        features = self.body(self.read(joined, shift=self.traits(panel.traits))).float()
        decided = self.decide(features).contiguous().split([4, 3, 6, 2, 8], dim=1)
        proposal, recolour, steps, notes, others = decided
        keep, keep_tint, nudge, strength, refit, enlarge, turn, even = others.split(1, dim=1)

        steps = (4 * self.usual_steps) * (steps - 1.1).sigmoid()
        steps = steps * (1 - _EASING * _grey(old.age))
        fine, near, wide, near_hue, wide_hue, of_drift = steps.split(1, dim=1)
        near_grey, wide_grey = _grey(was.near), _grey(was.wide[:, :3])
        level = level + fine * old.slope + (near * near_grey + wide * wide_grey + 0.5 * nudge)
        level = level.lerp(evened, (3 * even - 4).sigmoid())
        kept = (2 * keep + 3.3).sigmoid() * (12 * old.age).clamp_max(1.0)
        level = (usual + 2 * proposal).lerp(level, kept).clamp(*_LOG_LIGHT)
        tint = tint * (keep_tint + 4).sigmoid() + 0.2 * recolour
        tint = tint + near_hue * was.near + wide_hue * was.wide[:, :3]
        tint = (tint - _grey(tint)).clamp(-3.0, 3.0)
        drift = 0.95 * was.drift + of_drift * was.wide[:, 3:] + 0.05 * torch.cat([enlarge, turn], 1)
        drift = drift.clamp(-3.0, 3.0)

        clipped = (4 * functional.pixel_shuffle(view.half_clipped, 2)).clamp_max(1.0)
        any_clipped = clipped.amax(1, keepdim=True)
        light = functional.pixel_shuffle(level.exp(), 2)
        # Without the panel's kernel, nothing tells a lamp outside the frame from the scene.
        outside = with_margin(torch.zeros_like(any_clipped), 2, 1.0) * panel.traits[:, :1]
        sources = light * enlarged(tint.exp()) * (with_margin(clipped, 2) + outside)
        told = continued(resize(panel.drift, view.coarse.shape[2:]))
        whole_drift = enlarged(told + drift)
        flare = in_frame(kernels.flare(sources, whole_drift), 2)

        captured = functional.pixel_shuffle(view.half, 2)
        pull = pull_of((captured - flare).detach(), captured, 1 - any_clipped)
        _, slope, slope_size, age = lamps.detach().chunk(4, dim=1)
        slopes = slopes_of(pull, sources.detach(), whole_drift.detach(), kernels, slope_size)
        coarse = functional.avg_pool2d(flare.detach(), 2).relu()
        rest, clear = view.coarse - coarse, (1 - 4 * view.coarse_clipped).relu()
        misfit = misfit_of(rest, coarse, clear)
        # A kernel that was measured badly is too strong in some places, and too weak in others.
        factor = 1 + 0.5 * in_frame(strength).tanh() + in_frame(refit).tanh() * misfit

        is_lit = with_margin(any_clipped, 2) + outside
        turns = [
            functional.avg_pool2d(slopes.fine * slope * is_lit, 2),
            _grey(slopes.near) * near_grey,
            _grey(slopes.wide[:, :3]) * wide_grey,
        ]
        new_lamps = Lamps(
            light * is_lit,
            slopes.fine.lerp(slope, _MOMENTUM) * is_lit,
            slopes.size * is_lit,
            (0.9 * age + 0.1) * is_lit,
        )
        new_signs = Signs(
            tint,
            drift,
            slopes.near,
            slopes.wide,
            (6 * torch.cat(turns, 1)).tanh().lerp(was.agreement, 0.6).detach(),
            with_margin(torch.cat([rest / (view.coarse + coarse + 0.02), _grey(misfit)], 1)),
            notes.tanh(),
        )
        return Flare(
            flare * enlarged(factor),
            sources,
            in_frame(features),
            torch.cat(new_lamps, 1),
            torch.cat(new_signs, 1),
        )


def _clues_of(view: View, seen: Tensor, going_on: Continuity) -> Tensor:
    """Sixteen planes of the frame itself."""
    shown, clipped = grey_samples(view.half), grey_samples(view.half_clipped)
    coarse = view.coarse.relu()
    changed = _grey(shade(coarse) - shade(seen))
    return torch.cat(
        [
            2 * (shown.relu() + 0.02).sqrt() - 1,
            clipped,
            2 * (coarse + 0.02).sqrt() - 1,
            view.coarse_clipped,
            0.3 * (1 + _grey(view.coarse_overflow)).log(),
            (8 * changed * going_on.same).tanh(),
        ],
        1,
    )


def _around(light: Tensor, level: Tensor, tint: Tensor, view: View) -> tuple[Tensor, Tensor]:
    """The logarithm of the brightest light nearby, or else a first guess; and that light's tint."""
    seen = with_margin((1 + _grey(view.coarse_overflow)).log())
    guess = with_margin(torch.full_like(view.coarse[:, :1], _FIRST_GUESS), 1, _FIRST_GUESS_OUTSIDE)
    weight = _grey(light).detach()
    sums = torch.cat([weight, _grey(light.detach() * level) - weight * seen, weight * tint], 1)
    weight, level, tint = local_mean(sums).split([1, 1, 3], dim=1)
    return seen + (level + 0.01 * guess) / (weight + 0.01), tint / (weight + 0.01)


def _widely(light: Tensor, old: Lamps) -> tuple[Tensor, Tensor]:
    """The logarithm of the mean lamp within 6 cells; and how far a slope stands out there."""
    is_lit = (12 * old.age).clamp_max(1.0)
    planes = [_grey(x) for x in (light, light.clamp_max(1.0), old.slope_size, is_lit)]
    sums = local_mean(functional.avg_pool2d(torch.cat(planes, 1), 4)) + 1e-4
    means = torch.cat([(sums[:, :1] / sums[:, 1:2]).log(), sums[:, 2:3] / sums[:, 3:]], 1)
    evened, usual_size = resize(means, light.shape[2:]).chunk(2, dim=1)
    return evened, 2 * (_grey(old.slope * old.slope_size) / (2 * usual_size)).tanh()


def _grey(planes: Tensor) -> Tensor:
    return planes.mean(1, keepdim=True)

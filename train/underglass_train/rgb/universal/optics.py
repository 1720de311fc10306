"""Light through a panel whose kernel is never quite the one that was measured."""

import functools
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from underglass_calibration.panel.inverting.operands import DRIFT_GRID, DRIFT_STEP, beam_window
from underglass_train.draws import Draws
from underglass_train.rgb.universal.camera import blurred

MARGIN = 96
"""A scene is this much larger than the frame on each side, so lamps there cast flare into it."""
_ANCHORS = 3
"""The brightest places each get a kernel of their own, and other lamps take the nearest."""
_BLOCK = 16
_POORLY_MEASURED_SHARE = 0.07
_WRONG_LOBES_SHARE = 0.17


class Drift(NamedTuple):
    """Grids over the frame, (N, 2, 9, 9), of enlargement and of turn, in `DRIFT_STEP`s."""

    told: Tensor
    true: Tensor

    @classmethod
    def draw(cls, draws: Draws, known: Tensor | None = None) -> "Drift":
        """`known` is one panel's own grid. Otherwise the network is mostly told the usual one."""
        x = (torch.arange(DRIFT_GRID, device=draws.device) + 0.5) * 2 / DRIFT_GRID - 1
        y = x[:, None]
        outwards = (x * x + y * y) / 2
        if known is None:
            told = torch.stack([0.04 * outwards, 0 * outwards])[None] / DRIFT_STEP
        else:
            told = known
        across = draws.uniform(0.5, 0.8)
        growth = draws.uniform(0, 0.08) * (across * x * x + (1 - across) * y * y) - 0.04 * outwards
        shapes = torch.stack(torch.broadcast_tensors(outwards, x, y, x * y))
        turn = (draws.normal(0.011, 4) * shapes).sum(1, keepdim=True)
        true = told + torch.cat([growth, turn], 1) / DRIFT_STEP
        if known is None:
            told = torch.where(draws.chance(0.2), true + draws.normal(0.05, 2), told)
        poorly = torch.cat([draws.uniform(-0.13, 0.13), draws.uniform(-0.04, 0.04)], 1)
        off = draws.normal(0.003, 2) + poorly * draws.chance(_POORLY_MEASURED_SHARE)
        return cls(told.expand_as(true), true + off / DRIFT_STEP)


class Arrived(NamedTuple):
    light: Tensor
    """(N, 3, H, W), on the sensor, before noise and clipping."""
    flare: Tensor
    """The part of it that comes from `lamps_in` the scene."""


class Optics(NamedTuple):
    """A panel's true kernels, as spectra, for one scene and for the same scene moved a little."""

    usual: Tensor
    of_anchors: list[Tensor]
    nearest: Tensor
    """Each pixel's anchor."""

    @classmethod
    def draw(cls, scene: Tensor, kernels: Tensor, drift: Tensor, draws: Draws) -> "Optics":
        """`scene` has the margin, and repeats past it. `kernels` is (N, 3, n, n)."""
        size = scene.shape[2], scene.shape[3]
        places, nearest = _anchors((scene - 1).relu())
        frame = torch.stack(
            [places[..., 1] / (size[1] - 2 * MARGIN), places[..., 0] / (size[0] - 2 * MARGIN)], -1
        )
        local = functional.grid_sample(
            drift, 2 * frame[:, :, None] - 1, padding_mode="border", align_corners=False
        )

        def spectrum(amount: Tensor, colour_spread: float) -> Tensor:
            enlargement = DRIFT_STEP * amount[:, :1] + colour_spread * draws.uniform(-1, 1, 3)
            return _spectrum(_drifted(kernels, enlargement, DRIFT_STEP * amount[:, 1:]), size)

        of_anchors = [spectrum(amount, 0.017) for amount in local.split(1, dim=2)]
        return cls(spectrum(drift.mean((2, 3), keepdim=True), 0.003), of_anchors, nearest)

    def through(self, scene: Tensor, shift: tuple[int, int] = (0, 0)) -> Arrived:
        """`shift` is how far down and across the room has moved."""
        size, excess = scene.shape[2:], lamps_in(scene)
        visible, nearest = scene - excess, self.nearest.roll(shift, (2, 3))
        rest = framed(torch.fft.irfft2(torch.fft.rfft2(visible) * self.usual, size)).relu()
        spectra = (
            torch.fft.rfft2(excess * (nearest == number)) * kernel
            for number, kernel in enumerate(self.of_anchors)
        )
        flare = framed(torch.fft.irfft2(functools.reduce(torch.add, spectra), size)).relu()
        return Arrived(flare + rest, flare)


def lamps_in(scene: Tensor) -> Tensor:
    """All the light of what is well above full scale, and none of what is below it."""
    excess = (scene - 1).relu()
    return excess + excess / (excess + 0.5)


def framed(scene: Tensor) -> Tensor:
    return scene[:, :, MARGIN:-MARGIN, MARGIN:-MARGIN]


def _anchors(excess: Tensor) -> tuple[Tensor, Tensor]:
    """The brightest places, (N, anchors, 2) in the frame's pixels, and each pixel's nearest."""
    energy = functional.avg_pool2d(excess.mean(1, keepdim=True), _BLOCK)
    rows, columns = energy.shape[2:]
    y = torch.arange(rows, device=excess.device)[:, None]
    x = torch.arange(columns, device=excess.device)
    places, distances = [], []
    for _ in range(_ANCHORS):
        peak = energy.flatten(1).argmax(1)[:, None, None, None]
        places.append(torch.cat([peak // columns, peak % columns], 1).flatten(1))
        distances.append((y - peak // columns).square() + (x - peak % columns).square())
        energy = energy * (distances[-1] / 64).clamp_max(1).square()
    nearest = torch.cat(distances, 1).argmin(1, keepdim=True).float()
    pixels = (torch.stack(places, 1) + 0.5) * _BLOCK - MARGIN
    return pixels, functional.interpolate(nearest, excess.shape[2:])


def soiled(kernels: Tensor, draws: Draws) -> Tensor:
    """With lobes a little stronger or weaker, a different focus, and now and then a smudge."""
    reach = kernels.shape[2] // 2
    beam = _beam(reach, kernels.device)
    error = (draws.normal(0.03) + draws.normal(0.015, 3)) * draws.log_uniform(0.3, 3)
    line = torch.arange(-reach, reach + 1.0, device=kernels.device)
    radii = torch.hypot(line[:, None], line)
    # Some were measured badly: lobes that are off by half, by colour, by distance and each alone.
    wrong = (
        draws.uniform(-0.7, 0.5)
        + draws.normal(0.3, 3)
        + draws.normal(0.25) * (radii / 25 + 0.1).log()
    )
    wrong = wrong + draws.uniform(0, 1.2) * (draws.field((len(line), len(line)), 24) - 0.5)
    error = error + wrong * draws.chance(_WRONG_LOBES_SHARE)
    kernels = kernels * (beam + (1 - beam) * error.exp())
    softer = blurred(kernels, 1 / 3)
    kernels = kernels.lerp(softer, draws.uniform(-0.15, 0.25) * draws.chance(0.3))
    smudge = (-radii / draws.log_uniform(4, 30)).exp()
    kernels = kernels + _unit(smudge) * draws.uniform(0, 0.04) * draws.chance(0.15)
    return _unit(kernels)


def _drifted(kernels: Tensor, enlargement: Tensor, turn: Tensor) -> Tensor:
    """As `operands.drifted`, with an enlargement for each colour."""
    side = kernels.shape[2]
    beam = kernels * _beam(side // 2, kernels.device)
    cos, sin = (part / (1 + enlargement) for part in (turn.cos(), turn.sin()))
    x = torch.linspace(-1, 1, side, device=kernels.device)
    y = x[:, None]
    grid = torch.stack([cos * x + sin * y, cos * y - sin * x], -1).flatten(0, 1)
    lobes = kernels - beam
    moved = functional.grid_sample(lobes.flatten(0, 1)[:, None], grid, align_corners=True)
    return beam + _unit(moved.reshape_as(kernels)) * lobes.sum((2, 3), keepdim=True)


def _spectrum(kernels: Tensor, size: tuple[int, int]) -> Tensor:
    """A kernel that is wider than the scene wraps around it, as the scene itself does."""
    reach = kernels.shape[2] // 2
    for axis, side in zip((2, 3), size, strict=True):
        places = (torch.arange(2 * reach + 1, device=kernels.device) - reach) % side
        shape = [*kernels.shape[:axis], side, *kernels.shape[axis + 1 :]]
        kernels = kernels.new_zeros(shape).index_add_(axis, places, kernels)
    return torch.fft.rfft2(kernels)


@functools.cache
def _beam(reach: int, device: torch.device) -> Tensor:
    return torch.from_numpy(beam_window(reach)).to(device)


def _unit(kernels: Tensor) -> Tensor:
    return kernels / kernels.sum((2, 3), keepdim=True).clamp_min(1e-9)

"""Arithmetic on cells of 4x4 pixels, whose 48 samples are channels, colour by colour."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from underglass_calibration.panel.inverting.cells import CHANNELS
from underglass_calibration.panel.inverting.core import CELL
from underglass_train.rgb.layers import exact_conv

TOE = 0.01
"""The network's pictures are sqrt(light + TOE): near to sRGB, and smooth through black."""
DARKEST, BRIGHTEST = 0.002, 2.0
_CLIPPING = (0.9, 0.97)
"""A pixel passes from sound to clipped gradually, so that a lamp at the limit does not flicker."""


class View(NamedTuple):
    """A capture on its cells, in three colours at quarter size and twelve at half size."""

    shown: Tensor
    """(N, 48, h, w): the clipped capture, on a curve that is near to how it looks."""
    half: Tensor
    half_clipped: Tensor
    """The share of pixels that are at full scale."""
    coarse: Tensor
    coarse_clipped: Tensor
    coarse_overflow: Tensor
    """Light above full scale, which only an unclipped frame has."""


class Resampling(nn.Module):
    """Between a cell's 48 samples, its 12 at half size and its 3 colours."""

    def __init__(self) -> None:
        super().__init__()
        pairs = torch.eye(2).repeat_interleave(2, dim=1)
        # Each half-size sample gives two whose mean it is, along the slope of its neighbours.
        line = torch.zeros(CELL, 6)
        for place in range(CELL):
            side = 1 if place % 2 else -1
            line[place, place // 2 + 1 : place // 2 + 4] = torch.tensor([-side / 8, 1, side / 8])
        line = line.unflatten(1, (3, 2))
        down = torch.einsum("ayb,cd->acbdy", line, torch.eye(2)).reshape(2 * CELL, 4, 3, 1)
        places = (torch.arange(CELL) + 0.5) / CELL + 0.5
        tent = (1 - (places[:, None] - torch.arange(3)).abs()).relu()
        weights = {
            "blend": torch.kron(tent, tent).reshape(CELL**2, 1, 3, 3).repeat(3, 1, 1, 1),
            "halve": torch.kron(pairs, pairs) / 4,
            "repeat": torch.eye(3).repeat_interleave(CELL**2, dim=0)[:, :, None, None],
            "down": down.repeat(3, 1, 1, 1),
            "across": line.mT[:, :, None].repeat(3 * CELL, 1, 1, 1),
        }
        for name, weight in weights.items():
            self.register_buffer(name, weight, persistent=False)

    def view(self, cells: Tensor, overflow: Tensor) -> View:
        """`cells` holds the toe."""
        low, high = (level + TOE for level in _CLIPPING)
        half = self.to_half(cells) - TOE
        clipped = ((self.to_half(cells.clamp(low, high)) - low) / (high - low)).relu()
        coarse, coarse_clipped, coarse_overflow = map(to_coarse, (half, clipped, overflow))
        return View(cells.sqrt(), half, clipped, coarse, coarse_clipped, coarse_overflow.relu())

    def to_half(self, cells: Tensor) -> Tensor:
        return mixed(self.get_buffer("halve"), cells, groups=3)

    def to_cells(self, colours: Tensor) -> Tensor:
        return exact_conv(colours, self.get_buffer("repeat"))

    def from_coarse(self, planes: Tensor) -> Tensor:
        """Bilinear, for the three colours or for their grey."""
        padded, count = functional.pad(planes, (1, 1, 1, 1), mode="replicate"), planes.shape[1]
        return exact_conv(padded, self.get_buffer("blend")[: count * CELL**2], groups=count)

    def from_half(self, half: Tensor) -> Tensor:
        padded = functional.pad(half, (1, 1, 1, 1), mode="replicate")
        taller = exact_conv(padded, self.get_buffer("down"), groups=3)
        return exact_conv(taller, self.get_buffer("across"), groups=3 * CELL)


def to_coarse(cells: Tensor) -> Tensor:
    """The mean of each colour's samples."""
    samples = cells.shape[1] // 3
    return mixed(cells.new_full((1, samples), 1 / samples), cells, groups=3)


def grey(planes: Tensor) -> Tensor:
    return planes.mean(1, keepdim=True)


def grey_samples(cells: Tensor) -> Tensor:
    """The mean of the colours, for each of a cell's samples."""
    return mixed(cells.new_full((1, 3), 1 / 3), cells)


def mixed(matrix: Tensor, cells: Tensor, groups: int = 1) -> Tensor:
    """Mixes channels, or equal runs of them, in each group. A convolution needs another layout."""
    with torch.autocast(cells.device.type, enabled=False):
        mixture = matrix @ cells.reshape(len(cells) * groups, matrix.shape[-1], -1)
    return mixture.reshape(len(cells), -1, *cells.shape[2:])


def times_colours(cells: Tensor, colours: Tensor) -> Tensor:
    return (cells.unflatten(1, (3, -1)) * colours[:, :, None]).flatten(1, 2)


def filter_cells(cells: Tensor, weights: Tensor) -> Tensor:
    """`weights` is (1 or N, 48, 16, h, w): one filter for all the pictures, or one for each."""
    down, across = weights.shape[3] // 2, weights.shape[4] // 2
    padded = functional.pad(cells, (across, across, down, down), mode="replicate")
    if weights.shape[0] == 1:
        return exact_conv(padded, weights[0], groups=3)
    side_by_side = padded.flatten(0, 1)[None]
    filtered = exact_conv(side_by_side, weights.flatten(0, 1), groups=3 * len(weights))
    return filtered.reshape(cells.shape)


def shade(light: Tensor) -> Tensor:
    """Light that is not negative, from a hundredth to many times full scale, as about -1 to 1."""
    return 0.25 * (light + 0.01).log()


def local_mean(planes: Tensor) -> Tensor:
    """Over 3x3. ONNX Runtime's own average is several times as slow as these sums."""
    wide = functional.pad(planes, (1, 1, 1, 1), mode="replicate")
    rows = wide[:, :, :-2] + wide[:, :, 1:-1] + wide[:, :, 2:]
    return (rows[..., :-2] + rows[..., 1:-1] + rows[..., 2:]) / 9


def enlarged(planes: Tensor) -> Tensor:
    return functional.interpolate(planes, scale_factor=2.0)


def doubled(colours: Tensor) -> Tensor:
    """Three planes at quarter size as twelve, at half size."""
    return colours.index_select(1, torch.arange(12, device=colours.device) // 4)


def in_blocks(half: Tensor) -> Tensor:
    """Twelve planes at half size as 48, each sample four times."""
    sample = torch.arange(CHANNELS, device=half.device)
    return half.index_select(1, sample // 8 * 2 + sample // 2 % 2)

"""An (H, W) plane's neighbourhoods, in forms that are cheap in a graph.

A pass over the pixels costs the same whatever it does. So whatever spans several pixels is worked
out on cells of 2x2 pixels, and whatever changes slowly, on knots that are 4 cells apart.
"""

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np

from underglass.compile.traced import Traced
from underglass.phase import Floats, Planes

CELL_PIXELS = 4
KNOT_PIXELS = 8
"""From one knot to the next."""


def corners(plane: Planes) -> tuple[Planes, Planes, Planes, Planes]:
    """Each cell's pixels, in reading order."""
    (a, b), (c, d) = map(alternate_columns, _alternate_rows(_in_whole_cells(plane)))
    return a, b, c, d


def cell_mean(plane: Planes) -> Planes:
    pairs = np.add(*_alternate_rows(_in_whole_cells(plane)))
    return np.add(*alternate_columns(pairs)) * (1 / CELL_PIXELS)


def enlarged(cells: Planes, size: Sequence[int]) -> Planes:
    """Each cell's value in each of its pixels, along the last two axes, which become of `size`."""
    if isinstance(cells, np.ndarray):
        return cells.repeat(2, axis=-1).repeat(2, axis=-2)[..., : size[0], : size[1]]
    graph, (*leading, height, width) = cells.graph, cells.shape
    copying = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    planes = graph.reshape(cells.name, 1, math.prod(leading), height, width)
    larger = graph.op("Resize", planes, "", graph.constant([1, 1, 2, 2]), **copying)
    cropped = graph.crop(larger, (2 * height, 2 * width), size)
    return Traced(graph, graph.reshape(cropped, *leading, *size), (*leading, *size))


def window_sum(values: Planes, side: int) -> Planes:
    """Over the `side` by `side` places around each. Slices beat ONNX Runtime's pooling."""
    (height, width), padded = values.shape, np.pad(values, side // 2)
    rows = reduce(np.add, (padded[start : start + height, :] for start in range(side)))
    return reduce(np.add, (rows[:, start : start + width] for start in range(side)))


def largest_within(values: Planes, reach: int) -> Planes:
    """For each place, the largest value at most `reach` rows and columns away."""
    if not isinstance(values, np.ndarray):
        window = {"kernel_shape": [2 * reach + 1] * 2, "pads": [reach] * 4}
        return values.as_picture("MaxPool", values.shape, **window)
    for _ in range(reach):
        padded = np.pad(values, 1, "edge")
        rows = np.maximum(np.maximum(padded[:-2], padded[1:-1]), padded[2:])
        values = np.maximum(np.maximum(rows[:, :-2], rows[:, 1:-1]), rows[:, 2:])
    return values


class Knots:
    """A coarse grid over the cells of a frame of this many pixels."""

    def __init__(self, height: int, width: int) -> None:
        self._rows, self._columns = _tents(height), _tents(width)
        self._down, self._across = (
            x / x.sum(1, keepdims=True) for x in (self._rows, self._columns)
        )
        squares = (np.square(x).sum(1) for x in (self._down, self._across))
        self.variance_share = np.outer(*squares) / CELL_PIXELS
        """Of the pixels' white noise, what is left in each knot's mean of the cells' means."""

    def mean(self, cells: Planes) -> Planes:
        """Around each knot, weighted by a tent that ends at the next."""
        return self._down @ cells @ self._across.T

    def of_pixels(self, plane: Planes) -> Planes:
        return self.mean(cell_mean(plane))

    def spread(self, values: Planes) -> Planes:
        """From the knots to every cell, bilinearly."""
        return self._rows.T @ (values @ self._columns)


def convolved(values: Planes, kernel: Floats) -> Planes:
    """With mirrored borders. The kernel's sides are odd."""
    rows, columns = (
        np.pad(np.eye(length, dtype=np.float32), [(side // 2, side // 2), (0, 0)], "reflect")
        for length, side in zip(values.shape, kernel.shape, strict=True)
    )
    mirrored = rows @ values @ columns.T
    if isinstance(mirrored, np.ndarray):
        windows = np.lib.stride_tricks.sliding_window_view(mirrored, kernel.shape)
        return np.einsum("ijkl,kl->ij", windows, kernel[::-1, ::-1])
    taps = mirrored.graph.constant(kernel[None, None, ::-1, ::-1])
    return mirrored.as_picture("Conv", values.shape, taps)


def _in_whole_cells(plane: Planes) -> Planes:
    """An odd side is mirrored out by one."""
    if plane.shape[0] % 2:
        plane = np.concatenate([plane, plane[-2:, :][:1, :]])
    if plane.shape[1] % 2:
        plane = np.concatenate([plane, plane[:, -2:][:, :1]], axis=1)
    return plane


def _alternate_rows(plane: Planes) -> tuple[Planes, Planes]:
    height, width = plane.shape
    paired = plane.reshape(height // 2, 2 * width)
    return paired[:, :width], paired[:, width:]


def alternate_columns(plane: Planes) -> tuple[Planes, Planes]:
    """A transposition is quicker than slices with a step."""
    height, width = plane.shape
    parted = plane.reshape(height * width // 2, 2).transpose(1, 0).reshape(2 * height, width // 2)
    return parted[:height, :], parted[height:, :]


def _tents(pixels: int) -> Floats:
    cells = np.arange(0, pixels, 2) / KNOT_PIXELS
    distances = np.abs(cells - np.arange(math.ceil(cells[-1]) + 1)[:, None])
    return np.maximum(1 - distances, 0).astype(np.float32)

"""Graph nodes between a camera's frame and the model's planes.

Both ways go through the model's own cells, so the picture is rearranged once, as stored samples.
"""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray

from underglass.camera.frames import Camera
from underglass.camera.pixel_formats import PLANES, Plane, frame_shape, is_yuv, yuv_from_rgb
from underglass.compile.builder import GraphBuilder
from underglass.compile.cells import NO_MARGINS, Cells
from underglass.compile.samples import Samples, Shape
from underglass.contract import Port
from underglass.model_file import ModelInfo
from underglass.vocabulary import ColourMatrix

FRAME = "frame"
STRENGTH = "strength"
_MATRICES = get_args(ColourMatrix)

Matrix = NDArray[np.float64]


@dataclass(frozen=True)
class _Sample:
    """One stored value of a cell, and the pixels that it covers, counted in row-major order."""

    component: str
    pixels: tuple[int, ...]


class PixelCodec:
    """Reads the graph's frame for the model, and writes the model's picture in the same format."""

    def __init__(self, samples: Samples, camera: Camera, info: ModelInfo) -> None:
        self._graph = samples.graph
        self._samples = samples
        self._camera = camera
        self._planes = PLANES[camera.pixel_format]
        multiple = math.lcm(info.size_multiple, 2 if is_yuv(camera.pixel_format) else 1)
        self._width, self._height = camera.padded_size(multiple)
        self._padding = info.padding
        self.image_shape = self._shape(Cells.of(1))
        self._frame = samples.load(FRAME)
        self._padded_planes = self._split_and_pad()
        self._colours = self._read_colour_settings() if is_yuv(camera.pixel_format) else ""

    def read(self, cells: Cells) -> str:
        """The padded frame in the model's transfer curve, in 0..1."""
        graph, samples = self._graph, self._samples
        if not is_yuv(self._camera.pixel_format):
            places = _places(self._cell_samples(cells.size))
            rgb = self._select(self._unpack(cells.size), [places.index(p) for p in cells.order])
            return samples.decode(self._add_margins(rgb, cells), self._shape(cells))
        if cells.size == 1:
            return graph.op("DepthToSpace", self.read(Cells.of(2)), blocksize=2)
        stored = self._cell_samples(cells.size)

        def weights(to_yuv: Matrix, _: Matrix) -> Matrix:
            return _spread(np.linalg.inv(to_yuv).T, stored, cells).T

        levels = samples.to_levels(self._add_margins(self._unpack(cells.size), cells))
        levels, bias = graph.reshape(levels, len(stored), -1), []
        if graph.floats == np.float16:  # A bias would be rounded, and tint the darkest levels.
            levels = graph.op("Sub", levels, self._chosen(lambda _, x: _per_sample(x, stored)))
        else:
            bias = [self._chosen(lambda m, x: -weights(m, x) @ _per_sample(x, stored))]
        shape = self._shape(cells)
        rgb = graph.reshape(graph.op("Gemm", self._chosen(weights), levels, *bias), *shape)
        return samples.clip_and_recode(rgb, shape, samples.frame_transfer, samples.model_transfer)

    def write(self, restored: str, cells: Cells) -> str:
        """The model's unclipped picture as a frame, mixed with the input by the strength."""
        if is_yuv(self._camera.pixel_format) and cells.size == 1:
            return self.write(self._graph.op("SpaceToDepth", restored, blocksize=2), Cells.of(2))
        encode = self._encode_yuv if is_yuv(self._camera.pixel_format) else self._encode_rgb
        frame = self._pack(encode(restored, cells), cells.size)
        return self._samples.store(self._frame, frame, STRENGTH)

    def _encode_rgb(self, restored: str, cells: Cells) -> str:
        stored = self._samples.encode(restored, self._shape(cells))
        places = _places(self._cell_samples(cells.size))
        alpha = [channel for channel, place in enumerate(places) if place is None]
        if alpha:
            original_alpha = self._graph.gather(self._unpack(cells.size), alpha, axis=1)
            stored = self._graph.concat([stored, original_alpha], axis=1)
        appended = itertools.count(len(cells.order))
        channels = [next(appended) if p is None else cells.order.index(p) for p in places]
        return self._select(stored, channels)

    def _encode_yuv(self, restored: str, cells: Cells) -> str:
        samples, stored = self._samples, self._cell_samples(cells.size)
        graph, shape = self._graph, self._shape(cells)
        rgb = samples.clip_and_recode(
            restored, shape, samples.model_transfer, samples.frame_transfer
        )
        covered = np.array([[len(sample.pixels)] for sample in stored])
        weights = self._chosen(lambda to_yuv, _: _spread(to_yuv, stored, cells) / covered)
        bias = self._chosen(lambda _, offset: _per_sample(offset, stored))
        levels = graph.op("Gemm", weights, graph.reshape(rgb, shape[1], -1), bias)
        return graph.reshape(samples.from_levels(levels), 1, len(stored), *shape[2:])

    def _read_colour_settings(self) -> str:
        """(1, N): for each matrix in each range, 1 if the settings choose it, and 0 if not."""
        graph, camera, count = self._graph, self._camera, len(_MATRICES)
        settings = {
            "full_range": Port("ratio", 0, 1, (int(camera.full_range),)),
            "matrix": Port("ratio", 0, count - 1, (_MATRICES.index(camera.matrix),)),
        }
        is_full, matrix = (
            np.rint(graph.setting(*x).astype(graph.floats)) for x in settings.items()
        )
        distance = np.abs(is_full * count + matrix - np.arange(2 * count)[None])
        return np.maximum(1 - distance, 0).name

    def _chosen(self, array: Callable[[Matrix, Matrix], Matrix]) -> str:
        """That array of the frame's colour matrix and offset, picked from a table of them all."""
        graph, bits = self._graph, self._planes[0].bits
        choices = [yuv_from_rgb(x, full, bits) for full in (False, True) for x in _MATRICES]
        table = np.stack([array(*choice) for choice in choices])
        row = graph.op("MatMul", self._colours, graph.constant(table.reshape(len(table), -1)))
        return graph.reshape(row, *table.shape[1:])

    def _add_margins(self, tensor: str, cells: Cells) -> str:
        if cells.margins == NO_MARGINS:
            return tensor
        margins = self._graph.integers([0, 0, *cells.margins[:2], 0, 0, *cells.margins[2:]])
        return self._graph.op("Pad", tensor, margins, mode="edge")

    def _select(self, tensor: str, channels: list[int]) -> str:
        has_alpha = "A" in self._planes[0].components
        if not has_alpha and channels == sorted(channels):
            return tensor
        return self._graph.gather(tensor, channels, axis=1)

    def _unpack(self, size: int) -> str:
        """The padded frame as (1, samples in a cell, H / size, W / size)."""
        graph, channels = self._graph, []
        for plane, rows in zip(self._planes, self._padded_planes, strict=True):
            cell_rows, cell_columns = plane.shape(size, size)
            # Each transposition moves one axis, which ONNX Runtime does several times as fast.
            if cell_rows > 1:
                rows = graph.reshape(rows, self._height // size, cell_rows, -1)
                rows = graph.op("Transpose", rows, perm=[1, 0, 2])
            rows = graph.reshape(rows, cell_rows, -1, cell_columns)
            rows = graph.op("Transpose", rows, perm=[0, 2, 1])
            channels.append(graph.reshape(rows, 1, -1, self._height // size, self._width // size))
        return graph.concat(channels, axis=1)

    def _pack(self, stored: str, size: int) -> str:
        """Undoes `_unpack` and the padding."""
        graph, camera, planes, start = self._graph, self._camera, [], 0
        for plane in self._planes:
            cell_rows, cell_columns = plane.shape(size, size)
            stop = start + cell_rows * cell_columns
            rows = graph.span(stored, start, stop, axis=1) if len(self._planes) > 1 else stored
            rows = graph.reshape(rows, cell_rows, cell_columns, -1)
            rows = graph.op("Transpose", rows, perm=[0, 2, 1])
            if cell_rows > 1:
                rows = graph.reshape(rows, cell_rows, self._height // size, -1)
                rows = graph.op("Transpose", rows, perm=[1, 0, 2])
            padded = plane.shape(self._width, self._height)
            rows = graph.reshape(rows, *padded)
            rows = graph.crop(rows, padded, plane.shape(camera.width, camera.height))
            planes.append(graph.reshape(rows, -1))
            start = stop
        shape = frame_shape(camera.pixel_format, camera.width, camera.height)
        return graph.reshape(graph.concat(planes, axis=0), *shape)

    def _split_and_pad(self) -> list[str]:
        graph, camera, planes, start = self._graph, self._camera, [], 0
        for plane in self._planes:
            height, width = plane.shape(camera.width, camera.height)
            samples = graph.reshape(self._frame, -1)
            if len(self._planes) > 1:
                samples = graph.span(samples, start, start + height * width, axis=0)
            planes.append(self._pad(graph.reshape(samples, height, width), plane))
            start += height * width
        return planes

    def _pad(self, rows: str, plane: Plane) -> str:
        graph, camera = self._graph, self._camera
        height, width = plane.shape(camera.width, camera.height)
        padded_height, padded_width = plane.shape(self._width, self._height)
        if self._padding == "constant":
            # A luma of 0 is black in either range.
            block = [128 * (name in "UV") for name in plane.components]
            margins = [(height, padded_width - width), (padded_height - height, padded_width)]
            for axis, margin in zip((1, 0), margins, strict=True):
                if all(margin):
                    fill = graph.constant(np.resize(block, margin), self._samples.dtype)
                    rows = graph.concat([rows, fill], axis)
            return rows
        columns = np.empty(padded_width, np.int64)
        for component in set(plane.components):
            held = np.flatnonzero(
                np.resize([c == component for c in plane.components], len(columns))
            )
            columns[held] = held[padded_indices(len(held[held < width]), len(held), self._padding)]
        rows = extend(graph, rows, columns[width:], axis=1)
        margin_rows = padded_indices(height, padded_height, self._padding)[height:]
        return extend(graph, rows, margin_rows, axis=0)

    def _cell_samples(self, size: int) -> list[_Sample]:
        """What each channel of `_unpack` holds."""
        pixels, found = np.arange(size * size).reshape(size, size), []
        for plane in self._planes:
            for top, left in itertools.product(
                range(0, size, plane.block_height), range(0, size, plane.block_width)
            ):
                block = pixels[top : top + plane.block_height, left : left + plane.block_width]
                covered = tuple(block.ravel().tolist())
                lumas = iter(covered)
                found += [
                    _Sample(name, (next(lumas),) if name == "Y" else covered)
                    for name in plane.components
                ]
        return found

    def _shape(self, cells: Cells) -> Shape:
        top, left, bottom, right = cells.margins
        rows, columns = self._height // cells.size, self._width // cells.size
        return 1, len(cells.order), top + rows + bottom, left + columns + right


def padded_indices(length: int, padded_length: int, mode: str) -> NDArray[np.int64]:
    """Where each place of an axis comes from once it is padded by "edge" or "reflect"."""
    return np.pad(np.arange(length), (0, padded_length - length), mode)  # type: ignore[call-overload]


def extend(graph: GraphBuilder, tensor: str, sources: NDArray[np.int64], axis: int) -> str:
    """Appends copies of `sources` along an axis. Unlike Pad, it can reflect more than once."""
    if not len(sources):
        return tensor
    return graph.concat([tensor, graph.gather(tensor, sources, axis)], axis)


def _places(stored: list[_Sample]) -> list[int | None]:
    """Each RGB sample's place in its cell, as `Cells.order` counts; None for alpha."""
    return [
        None if sample.component == "A" else 3 * sample.pixels[0] + "RGB".index(sample.component)
        for sample in stored
    ]


def _spread(matrix: NDArray[Any], stored: list[_Sample], cells: Cells) -> NDArray[np.float64]:
    """A (YUV, RGB) matrix as (stored samples, channels), linking a sample to its own pixels."""
    weights = np.zeros((len(stored), cells.size**2, 3))
    for row, sample in zip(weights, stored, strict=True):
        row[list(sample.pixels)] = matrix["YUV".index(sample.component)]
    return weights.reshape(len(stored), -1)[:, list(cells.order)]


def _per_sample(yuv: NDArray[np.float64], stored: list[_Sample]) -> NDArray[np.float64]:
    """As a column."""
    return yuv[["YUV".index(sample.component) for sample in stored], None]

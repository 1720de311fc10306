"""A quicker FFT pair for the CPU, where spectra are only multiplied and added.

Such a graph cannot tell the order of the bins, nor which of two conjugates is kept. So each side
takes a small matrix product for each factor of its length, and nothing is put back in order.
"""

import math
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import onnx
from numpy.typing import NDArray

from underglass.compile.builder import GraphBuilder
from underglass.compile.cells import attributes

Stage = NDArray[np.float64]
"""For each bin so far, a matrix from (part, digit of the sample) to (digit of the bin, part)."""

# What a pass over the planes costs besides its arithmetic, in multiplications for each value.
_PASS = 16
_OTHER_PASSES = 4 * _PASS


class _Spectrum(NamedTuple):
    is_odd: bool
    """Whether a bin's value changes sign at its conjugate, as an imaginary part's does."""
    sources: frozenset[str]


def unordered_transforms(model: onnx.ModelProto) -> set[str]:
    """The first outputs of the FFT nodes, of either direction, that may use any order of bins."""
    graph = onnx.shape_inference.infer_shapes(model).graph
    constants = {tensor.name: tensor for tensor in graph.initializer}
    same_in_each_bin = {
        value.name
        for value in graph.value_info
        if [side.dim_value for side in value.type.tensor_type.shape.dim[-2:]] == [1, 1]
    }
    ordered: set[str] = set()
    while True:
        spectra: dict[str, _Spectrum] = {}
        found, known = set(), len(ordered)
        for node in graph.node:
            read = [spectra[name] for name in node.input if name in spectra]
            sources = frozenset(source for each in read for source in each.sources)
            parities = [each.is_odd for each in read]
            if node.op_type == "Rfft2" and not read and node.output[0] not in ordered:
                found.add(node.output[0])
                for name, is_odd in zip(node.output, (False, True), strict=True):
                    spectra[name] = _Spectrum(is_odd, frozenset(node.output[:1]))
            elif node.op_type == "Irfft2" and parities == [False, True]:
                found.add(node.output[0])
            elif node.op_type == "Mul" and read and {*node.input} - same_in_each_bin <= {*spectra}:
                spectra[node.output[0]] = _Spectrum(parities.count(True) == 1, sources)
            elif len(set(parities)) == 1 and _keeps_bins_apart(node, len(read), constants):
                spectra |= dict.fromkeys(node.output, _Spectrum(parities[0], sources))
            else:
                ordered |= sources
        if len(ordered) == known:
            return found


def _keeps_bins_apart(
    node: onnx.NodeProto, spectra: int, constants: dict[str, onnx.TensorProto]
) -> bool:
    """Whether it only adds, picks or reorders whole planes."""
    kind, settings = node.op_type, attributes(node)
    if kind in ("Add", "Sub", "Concat", "Identity", "Neg"):
        return spectra == len(node.input) and settings.get("axis", 1) == 1
    if kind in ("Split", "Transpose"):
        return settings.get("axis") == 1 or settings.get("perm") == [1, 0, 2, 3]
    place = {"Slice": 3, "ReduceMean": 1, "Gather": 1, "GatherND": 1}.get(kind, len(node.input))
    if place >= len(node.input) or node.input[place] not in constants:
        return False
    operand = onnx.numpy_helper.to_array(constants[node.input[place]])
    if kind == "Gather":
        return operand.ndim == 1 and settings.get("axis") == 1
    if kind == "GatherND":  # Between two transpositions, as torch indexes by a list.
        return operand.shape[1:] == (1,) and not settings.get("batch_dims")
    return operand.tolist() == [1] and settings.get("keepdims", 1) == 1


def forward(graph: GraphBuilder, planes: str, shape: Sequence[int]) -> tuple[str, str]:
    """The real and imaginary parts of the spectra of (N, C, H, W) planes."""
    count, width, values = shape[0] * shape[1], shape[3], planes
    down, (*across, last) = _stages(*shape[2:])
    for stage in down:
        values = _times(graph, stage, values, count)
    values = graph.op("Transpose", graph.reshape(values, count, -1, 2 * width), perm=[0, 2, 1])
    for stage in across:
        values = _times(graph, stage, values, count)
    real, imaginary = (
        graph.reshape(_times(graph, last[:, part::2], values, count), *shape[:2], width, -1)
        for part in (0, 1)
    )
    return real, imaginary


def inverse(graph: GraphBuilder, real: str, imaginary: str, shape: Sequence[int]) -> str:
    """The steps of `forward` backwards, with each matrix transposed. `shape` is the result's."""
    count, (height, width) = shape[0] * shape[1], shape[2:]
    (first, *down), (*across, last) = _stages(height, width)
    values = graph.concat([graph.reshape(x, count, len(last), -1) for x in (real, imaginary)], 2)
    for stage in np.hstack([last[:, 0::2], last[:, 1::2]]), *across[::-1]:
        values = _times(graph, stage.swapaxes(1, 2), values, count)
    values = graph.op("Transpose", graph.reshape(values, count, 2 * width, -1), perm=[0, 2, 1])
    # A bin whose conjugate was dropped counts for both.
    counts = np.where(2 * (np.arange(first.shape[1]) // 2) % first.shape[2], 2, 1)
    for stage in *down[::-1], first * counts[:, None] / (height * width):
        values = _times(graph, stage.swapaxes(1, 2), values, count)
    return graph.reshape(values, *shape)


def _times(graph: GraphBuilder, stage: Stage, values: str, count: int) -> str:
    values = graph.reshape(values, count, len(stage), stage.shape[2], -1)
    return graph.op("MatMul", graph.constant(stage), values)


@cache
def _stages(height: int, width: int) -> tuple[list[Stage], list[Stage]]:
    """Down the real planes, of whose first factor's bins about half are kept; then across."""

    def cost(first: int) -> float:
        kept = 2 * (first // 2 + 1) / first
        later = _cost(_factors(height // first)) + _cost(_factors(width)) + _OTHER_PASSES
        return _PASS + kept * (first + later)

    first = min(_divisors(height), key=cost)
    down = _side([first, *_factors(height // first)], first // 2 + 1)
    down[0] = down[0][:, :, :first]
    across = _factors(width) or (1,)
    return down, _side(across, across[0])


def _side(factors: Sequence[int], kept: int) -> list[Stage]:
    """Each factor turns one digit of a sample's index into one of a bin's. The first has `kept`."""
    length, bins, done = math.prod(factors), np.zeros(1, int), 1
    stages: list[Stage] = []
    for factor in factors:
        bins = bins[:, None] + done * np.arange(factor if stages else kept)
        done *= factor
        wave = np.exp(-2j * np.pi * bins[..., None] * np.arange(factor) * (length // done) / length)
        rows = [np.dstack([wave.real, -wave.imag]), np.dstack([wave.imag, wave.real])]
        stages.append(np.stack(rows, axis=2).reshape(len(bins), -1, 2 * factor))
        bins = bins.ravel()
    return stages


@cache
def _factors(length: int) -> tuple[int, ...]:
    """The cheapest, largest first."""
    ways = ((each, *_factors(length // each)) for each in _divisors(length)[:0:-1])
    return min(ways, key=_cost, default=())


def _cost(factors: Sequence[int]) -> int:
    return sum(_PASS + 2 * factor for factor in factors)


def _divisors(length: int) -> list[int]:
    return [each for each in range(1, length + 1) if length % each == 0]

"""Nodes that ONNX Runtime runs slowly, as others that compute the same."""

import math
import platform

import numpy as np
import onnx
from numpy.typing import DTypeLike

from underglass.compile import spectra
from underglass.compile.builder import FLOAT, HALF, GraphBuilder
from underglass.compile.cells import attributes
from underglass.compile.int8 import is_integer
from underglass.compile.static import StaticGraph

# ONNX Runtime pads a convolution's channels to whole blocks of up to this many.
_BLOCK = 16
_HAS_BLOCKS = platform.machine() in ("x86_64", "AMD64")


class CpuForms:
    """A `simplifying.Form` for the nodes of one model."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self._unordered = spectra.unordered_transforms(model)

    def __call__(self, form: GraphBuilder, node: onnx.NodeProto, graph: StaticGraph) -> list[str]:
        if node.output[0] in self._unordered and node.op_type == "Rfft2":
            return list(spectra.forward(form, node.input[0], graph.shape(node.input[0])))
        if node.output[0] in self._unordered:
            return [spectra.inverse(form, node.input[0], node.input[1], graph.shape(node.input[2]))]
        write = _FORMS.get(node.op_type)
        if not write or len(graph.shape(node.input[0])) != 4:
            return []
        return write(form, node, graph)


def transpose_for_shuffles(graph: GraphBuilder) -> None:
    """Each DepthToSpace as two transpositions of one axis, in place of one of four.

    It leaves the shapes to ONNX Runtime, so it also serves a graph that was not simplified.
    """
    nodes, graph.nodes, op = graph.nodes, [], graph.op
    for node in nodes:
        settings = attributes(node) if node.op_type == "DepthToSpace" else {}
        if settings.get("mode") != b"CRD" or is_integer(node):
            graph.nodes.append(node)
            continue
        block, rows = settings["blocksize"], node.input[0]
        shape, leading = op("Shape", rows), graph.integers([-1, block])
        for widening, order in (1, [0, 2, 3, 1]), (block, [0, 2, 1, 3]):
            sides = op("Mul", graph.span(shape, 2, 4, axis=0), graph.integers([1, widening]))
            rows = op("Reshape", rows, graph.concat([leading, sides], axis=0))
            rows = op("Transpose", rows, perm=order)
        larger = op("Mul", shape, graph.integers([1, 1, block, block]))
        larger = op("Div", larger, graph.integers([1, block * block, 1, 1]))
        op("Reshape", rows, larger, output=node.output[0])


def _mean_of_channels(form: GraphBuilder, node: onnx.NodeProto, graph: StaticGraph) -> list[str]:
    count, channels, *size = graph.shape(node.input[0])
    if not _is_over_channels(node, graph):
        return []
    shares = form.constant(np.full((1, channels), 1 / channels))
    mean = form.op("MatMul", shares, form.reshape(node.input[0], count, channels, -1))
    return [form.reshape(mean, count, 1, *size)]


def _most_of_channels(form: GraphBuilder, node: onnx.NodeProto, graph: StaticGraph) -> list[str]:
    channels = graph.shape(node.input[0])[1]
    if not _is_over_channels(node, graph):
        return []
    return [form.op("Max", *form.split(node.input[0], channels, axis=1))]


def _is_over_channels(node: onnx.NodeProto, graph: StaticGraph) -> bool:
    axes = [graph.value(name).tolist() for name in node.input[1:] if graph.is_constant(name)]
    is_float = graph.element_type(node.input[0]) == FLOAT
    return axes == [[1]] and bool(attributes(node).get("keepdims", 1)) and is_float


def _resize(form: GraphBuilder, node: onnx.NodeProto, graph: StaticGraph) -> list[str]:
    """A few planes as a batch, or they would be enlarged with their block's empty channels."""
    count, channels, *size = graph.shape(node.input[0])
    if not 1 < channels < _BLOCK // 2 or len(node.input) != 3:
        return []
    planes = form.op("Resize", form.reshape(node.input[0], -1, 1, *size), *node.input[1:])
    form.nodes[-1].attribute.extend(node.attribute)
    larger = form.concat([form.integers([count, channels]), form.op("Shape", planes, start=2)], 0)
    return [form.op("Reshape", planes, larger)]


def pooled_side(node: onnx.NodeProto, graph: StaticGraph) -> int:
    """The side of the squares into which a pool cuts its whole input; or else 0."""
    settings = attributes(node)
    side = settings["kernel_shape"][0]
    tiles = settings["kernel_shape"] == settings.get("strides") == [side, side]
    tiles &= not any(settings.get("pads", ())) and set(settings.get("dilations", [1])) == {1}
    return side if tiles and math.gcd(*graph.shape(node.input[0])[2:]) % side == 0 else 0


def _average_pool(form: GraphBuilder, node: onnx.NodeProto, graph: StaticGraph) -> list[str]:
    """Whole squares of a few planes, as products that add neighbouring rows and then columns."""
    (count, channels, height, width), side = graph.shape(node.input[0]), pooled_side(node, graph)
    if not side or channels >= _BLOCK // 2:
        return []
    dtype, rows = graph.dtype(node.input[0]), form.reshape(node.input[0], -1, side, width)
    rows = form.op("MatMul", form.constant(np.ones((1, side)), dtype), rows)
    run = math.gcd(width // side, _BLOCK)
    shares = form.constant(np.eye(run).repeat(side, axis=0) / side**2, dtype)
    means = form.op("MatMul", form.reshape(rows, -1, run * side), shares)
    return [form.reshape(means, count, channels, height // side, width // side)]


def _grid_sample(form: GraphBuilder, node: onnx.NodeProto, graph: StaticGraph) -> list[str]:
    """Bilinear, as four gathers by one index, from planes that are shifted to each corner."""
    (count, channels, height, width), settings = graph.shape(node.input[0]), attributes(node)
    wanted = {"mode": b"bilinear", "padding_mode": b"border", "align_corners": 0}
    is_exact = graph.element_type(node.input[0]) == FLOAT and height * width < 1 << 24
    if settings != wanted or not is_exact:
        return []
    op, size = form.op, graph.shape(node.input[1])[1:3]
    grid = op("Transpose", form.reshape(node.input[1], count, -1, 2), perm=[0, 2, 1])
    wholes, shares = [], []
    for place, side in zip(form.split(grid, 2, axis=1), (width, height), strict=True):
        pixels = op("Add", op("Mul", place, form.constant(side / 2)), form.constant((side - 1) / 2))
        pixels = form.clip(pixels, side - 1)
        wholes.append(op("Floor", pixels))
        shares.append(op("Sub", pixels, wholes[-1]))
    index = op("Add", op("Mul", wholes[1], form.constant(width)), wholes[0])
    index = op("Cast", index, to=onnx.TensorProto.INT32)
    index = op("Expand", index, form.integers([count, channels, 1]))
    flat = form.reshape(node.input[0], count, channels, -1)
    flat = op("Pad", flat, form.integers([0, 0, 0, 0, 0, width + 1]))
    shifted = (form.span(flat, n, n + height * width, axis=2) for n in (0, 1, width, width + 1))
    corners = [op("GatherElements", planes, index, axis=2) for planes in shifted]
    for share in shares:
        pairs = zip(corners[::2], corners[1::2], strict=True)
        corners = [op("Add", a, op("Mul", op("Sub", b, a), share)) for a, b in pairs]
    return [form.reshape(corners[0], count, channels, *size)]


def _slice(form: GraphBuilder, node: onnx.NodeProto, graph: StaticGraph) -> list[str]:
    """A slice of a slice along another axis, as one."""
    first = graph.writer(node.input[0])
    if not first or first.op_type != "Slice" or not 4 <= len(first.input) == len(node.input):
        return []
    pairs = list(zip(first.input[1:], node.input[1:], strict=True))
    if not all(graph.is_constant(name) for pair in pairs for name in pair):
        return []
    bounds = [np.concatenate([graph.value(name) for name in pair]) for pair in pairs]
    if len(set(bounds[2] % 4)) < len(bounds[2]):
        return []
    return [form.op("Slice", first.input[0], *map(form.integers, bounds))]


def _convolution(form: GraphBuilder, node: onnx.NodeProto, graph: StaticGraph) -> list[str]:
    if attributes(node).get("group", 1) != 1 or not graph.is_constant(node.input[1]):
        return []
    return _by_colour(form, node, graph) or _fit_for_blocks(form, node, graph)


def _fit_for_blocks(form: GraphBuilder, node: onnx.NodeProto, graph: StaticGraph) -> list[str]:
    """Only channels in fours and a constant bias get the blocked form, which is twice as fast."""
    (source, _, *bias), weights = node.input, graph.value(node.input[1])
    (count, inputs, *size), dtype = graph.shape(source), weights.dtype
    missing = -inputs % 4 if inputs > _BLOCK else 0
    varies = not all(map(graph.is_constant, bias))
    if not (_fills_blocks(len(weights)) and (missing or varies) and count == 1):
        return []
    if missing:
        zeros = form.op("Expand", form.constant(0, dtype), form.integers([1, missing, *size]))
        element = graph.element_type(source)
        parts = (form.op("Cast", part, to=element) for part in _joined_parts(source, graph))
        source = form.concat([*parts, zeros], axis=1)
        weights = np.pad(weights, [(0, 0), (0, missing), (0, 0), (0, 0)])
    operands = form.constant(weights, dtype), *([] if varies else bias)
    result = form.op("Conv", source, *operands, **attributes(node))
    if not varies:
        return [result]
    # As whole planes, the bias becomes the sum that the convolution starts from.
    pixel = _in_blocks(form, form.reshape(bias[0], 1, -1, 1, 1), len(weights), dtype)
    nearest = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    planes = form.op("Resize", pixel, "", "", form.op("Shape", result), mode="nearest", **nearest)
    return [form.op("Add", result, planes)]


def _joined_parts(tensor: str, graph: StaticGraph) -> list[str]:
    """The channels that were joined to make it, so that more can join them in the same pass."""
    writer = graph.writer(tensor)
    if writer and writer.op_type == "Cast" and graph.element_type(tensor) == HALF:
        writer = graph.writer(writer.input[0])
    is_joined = writer and writer.op_type == "Concat" and attributes(writer)["axis"] == 1
    return list(writer.input) if writer and is_joined else [tensor]


def _by_colour(form: GraphBuilder, node: onnx.NodeProto, graph: StaticGraph) -> list[str]:
    """A filter of few channels that keeps the colours apart, as three groups."""
    settings, (outputs, inputs, *size) = attributes(node), graph.shape(node.input[1])
    if not (3 < inputs < _BLOCK and min(size) > 1) or outputs % 3 or inputs % 3:
        return []
    weights = graph.value(node.input[1])
    blocks = weights.reshape(3, outputs // 3, 3, inputs // 3, *size)
    own = np.concatenate([blocks[colour, :, colour] for colour in range(3)])
    if np.count_nonzero(own) != np.count_nonzero(weights):
        return []
    operands = (form.constant(own, own.dtype), *node.input[2:])
    settings["group"] = 3
    return [form.op("Conv", node.input[0], *operands, **settings)]


def _clip(form: GraphBuilder, node: onnx.NodeProto, graph: StaticGraph) -> list[str]:
    """Only as the end of a convolution can it stay in the layout of those around it."""
    total = graph.writer(node.input[0])
    terms = map(graph.writer, total.input) if total and total.op_type == "Add" else [None]
    channels = graph.shape(node.input[0])[1]
    if not (_fills_blocks(channels) and any(x and x.op_type == "Conv" for x in terms)):
        return []
    blocked = _in_blocks(form, node.input[0], channels, graph.dtype(node.input[0]))
    return [form.op("Clip", blocked, *node.input[1:])]


def _transposed_convolution(
    form: GraphBuilder, node: onnx.NodeProto, graph: StaticGraph
) -> list[str]:
    """One that gives each pixel a square of its own, as a matrix product for each row of it.

    With the channels last, those rows fall into place. The operator itself has no blocked form.
    """
    count, _, height, width = graph.shape(node.input[0])
    inputs, outputs, *size = graph.shape(node.input[1])
    settings, side = attributes(node), size[0]
    steps = {settings.get("group", 1), *settings.get("dilations", ())}
    tiles = [side, side] == size == settings.get("strides") and steps == {1}
    tiles &= not any([*settings.get("pads", ()), *settings.get("output_padding", ())])
    if not (tiles and _fills_blocks(outputs) and all(map(graph.is_constant, node.input[1:]))):
        return []
    weights = graph.value(node.input[1])
    rows = form.constant(weights.transpose(2, 0, 3, 1).reshape(side, inputs, -1), weights.dtype)
    pixels = form.op("Transpose", node.input[0], perm=[0, 2, 3, 1])
    larger = form.op("MatMul", form.reshape(pixels, count, height, 1, width, inputs), rows)
    larger = form.reshape(larger, count, side * height, side * width, outputs)
    planes = form.op("Transpose", larger, perm=[0, 3, 1, 2])
    return [_in_blocks(form, planes, outputs, weights.dtype, *node.input[2:])]


def _fills_blocks(channels: int) -> bool:
    return _HAS_BLOCKS and channels % _BLOCK == 0


def _in_blocks(form: GraphBuilder, tensor: str, channels: int, dtype: DTypeLike, *bias: str) -> str:
    """Through a convolution that only adds `bias`, so that what follows is blocked too."""
    ones = form.constant(np.ones((channels, 1, 1, 1)), dtype)
    return form.op("Conv", tensor, ones, *bias, group=channels)


_FORMS = {
    "AveragePool": _average_pool,
    "Clip": _clip,
    "ConvTranspose": _transposed_convolution,
    "Conv": _convolution,
    "GridSample": _grid_sample,
    "ReduceMax": _most_of_channels,
    "ReduceMean": _mean_of_channels,
    "Resize": _resize,
    "Slice": _slice,
}

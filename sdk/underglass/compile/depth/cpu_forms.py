"""A depth graph's nodes that ONNX Runtime runs slowly, as others that compute the same."""

import onnx

from underglass.compile import diffusion
from underglass.compile.builder import FLOAT, GraphBuilder
from underglass.compile.camera_graph import CameraGraph
from underglass.compile.cells import attributes
from underglass.compile.cpu_forms import pooled_side
from underglass.compile.depth.windows import cell_mean
from underglass.compile.simplifying import simplified
from underglass.compile.static import UNFIXABLE, StaticGraph, inlined
from underglass.compile.traced import Traced
from underglass.errors import ModelError
from underglass.model_file import Model


def quicken(graph: CameraGraph, model: Model) -> None:
    """Rewrites a finished graph. The diffusion loop is written out, to be rewritten with it."""
    nodes, graph.nodes = graph.nodes, []
    for node in nodes:
        is_loop = node.op_type in diffusion.OPERATORS
        graph.nodes += inlined(node, diffusion.diffusion_body(node)) if is_loop else [node]
    sized = onnx.helper.make_model(graph.finished("depth"), opset_imports=model.proto.opset_import)
    try:
        quicker = simplified(sized, {}, _form)
    except UNFIXABLE as error:
        raise ModelError(
            f"{model.source} is damaged ({error}); make it again with `underglass export`"
        ) from error
    graph.nodes, graph.constants = list(quicker.node), list(quicker.initializer)


def _form(form: GraphBuilder, node: onnx.NodeProto, graph: StaticGraph) -> list[str]:
    write = {"AveragePool": _pool, "Slice": _slice, "Split": _split}.get(node.op_type)
    return write(form, node, graph) if write else []


def _pool(form: GraphBuilder, node: onnx.NodeProto, graph: StaticGraph) -> list[str]:
    """The means of one plane's squares, by halving it."""
    side, shape = pooled_side(node, graph), graph.shape(node.input[0])
    is_plane = shape[:2] == [1, 1] and graph.element_type(node.input[0]) == FLOAT
    if not (is_plane and side.bit_count() == 1):
        return []
    plane = Traced(form, node.input[0], tuple(shape)).reshape(*shape[2:])
    for _ in range(side.bit_length() - 1):
        plane = cell_mean(plane)
    return [plane.reshape(1, 1, *plane.shape).name]


def _slice(form: GraphBuilder, node: onnx.NodeProto, graph: StaticGraph) -> list[str]:
    """One that keeps everything, or one of the planes that were joined."""
    if len(node.input) != 4 or not all(map(graph.is_constant, node.input[1:])):
        return []
    source, shape = node.input[0], graph.shape(node.input[0])
    starts, ends, axes = (graph.value(name).tolist() for name in node.input[1:])
    if not any(starts) and all(end >= shape[axis] for end, axis in zip(ends, axes, strict=True)):
        return [source]
    wanted = _planes(form, source, graph)[starts[0] : ends[0]] if axes == [1] else []
    return wanted if len(wanted) == 1 else []


def _split(form: GraphBuilder, node: onnx.NodeProto, graph: StaticGraph) -> list[str]:
    planes = _planes(form, node.input[0], graph)
    return planes if attributes(node).get("axis") == 1 and len(planes) == len(node.output) else []


def _planes(form: GraphBuilder, name: str, graph: StaticGraph) -> list[str]:
    """A tensor's channels, if it was joined from them: they then need no joining and parting."""
    node = graph.writer(name)
    if not node or len(graph.shape(name)) != 4:
        return []
    channels, settings = graph.shape(name)[1], attributes(node)
    if node.op_type == "Concat" and settings["axis"] == 1 and len(node.input) == channels:
        return list(node.input)
    if node.op_type in ("Pad", "Slice") and graph.shape(node.input[0])[1] == channels:
        planes = _planes(form, node.input[0], graph)
        return [form.op(node.op_type, plane, *node.input[1:], **settings) for plane in planes]
    return []

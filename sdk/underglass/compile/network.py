"""A model's own nodes inside a camera's graph: its settings, its state and its padding."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import onnx.compose
from onnx.helper import make_tensor_value_info

from underglass.camera.frames import Camera
from underglass.compile.builder import FLOAT, GraphBuilder, needed_nodes
from underglass.compile.camera_graph import CameraGraph
from underglass.compile.int8 import is_integer
from underglass.compile.pixels import extend, padded_indices
from underglass.compile.smoothing import smoothed_depth
from underglass.compile.traced import Traced
from underglass.errors import SettingError
from underglass.model_file import Model, ModelInfo
from underglass.run.manifest import Tensor


class Network:
    """One copy of a model's graph, for frames that are padded to `size`, a height and a width.

    Its tensors take `prefix`, so that none can clash with an input or output.
    """

    def __init__(
        self, graph: CameraGraph, model: Model, prefix: str, size: Sequence[int], *, still: bool
    ) -> None:
        self.inner = onnx.compose.add_prefix_graph(model.proto.graph, prefix)
        self._graph, self._prefix = graph, prefix
        self._recalled: dict[str, Traced] = {}
        for name, port in model.info.inputs.items():
            if port.default:
                graph.op("Identity", graph.setting(name, port).name, output=prefix + name)
        if still:
            _unroll(self.inner, model.info, prefix, size)
            return
        floats, graph.floats = graph.floats, np.dtype(np.float32)
        for name, memory in model.info.state.items():
            shape, public = memory.shape(*size), (prefix + name).replace("/", ".")
            self._recalled[memory.output] = graph.recall(public, shape, settles=memory.settles)
            graph.op("Identity", public, output=prefix + name)
            self.fix_shape(name, shape)
        graph.floats = floats

    def fix_shape(self, name: str, shape: Sequence[int]) -> None:
        for value in self.inner.input:
            if value.name == self._prefix + name:
                value.CopyFrom(make_tensor_value_info(value.name, FLOAT, shape))

    def add(self, nodes: Sequence[onnx.NodeProto]) -> None:
        """Adds `inner`'s nodes, or those that stand for them, once its inputs are written."""
        graph, due = self._graph, {self._prefix + x: y for x, y in self._recalled.items()}
        graph.constants += self.inner.initializer
        for node in nodes:
            graph.nodes.append(node)
            # The node writes the state itself, since a runtime would make any copy to an output.
            if (name := node.output[0]) in due and not is_integer(node):
                recalled = due.pop(name)
                state = graph.remember(recalled, Traced(graph, name, recalled.shape))
                graph.op("Identity", state.name, output=name)
        for name, recalled in due.items():
            graph.remember(recalled, Traced(graph, graph.op("Identity", name), recalled.shape))


def add_planes(
    graph: CameraGraph, model: Model, camera: Camera, inputs: Mapping[str, str]
) -> dict[str, Any]:
    """Runs a model on float planes. Whatever has the frame's size is padded, and cropped again."""
    info, (width, height) = model.info, camera.padded_size(model.info.size_multiple)
    prefix, size = f"run{len(graph.nodes)}/", (camera.height, camera.width)
    network = Network(graph, model, prefix, (height, width), still=camera.still)
    for value in (value for value in model.proto.graph.input if value.name in inputs):
        tensor = inputs[value.name]
        if _follows_frame(value) and (height, width) != size:
            tensor = _pad_planes(graph, tensor, size, (height, width), info.padding)
        graph.op("Identity", tensor, output=prefix + value.name)
    network.add(network.inner.node)
    results = {}
    for value in (value for value in model.proto.graph.output if value.name in info.outputs):
        tensor = prefix + value.name
        if _follows_frame(value):
            tensor = graph.crop(tensor, (height, width), size)
        results[value.name] = Traced(graph, graph.op("Identity", tensor), _shape(value, camera))
    return results


def add_network_alone(graph: CameraGraph, model: Model, camera: Camera) -> None:
    """A depth model with its own inputs and outputs."""
    names = [name for name, port in model.info.inputs.items() if not port.default]
    for value in (value for value in model.proto.graph.input if value.name in names):
        dtype = onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
        graph.take(Tensor.of_planes(value.name, dtype.name, _shape(value, camera)))
    give_planes(graph, add_planes(graph, model, camera, {name: name for name in names}), camera)


def give_planes(graph: CameraGraph, results: Mapping[str, Traced], camera: Camera) -> None:
    """Makes float planes the graph's outputs, with the depth smoothed if the camera asks."""
    if camera.smoothing:
        if "depth" not in results:
            raise SettingError("--smoothing needs depth in metres; add --tof-frames or --frequency")
        results = {**results, "depth": smoothed_depth(graph, results["depth"])}
    for name, result in results.items():
        tensor = Tensor.of_planes(name, "float32", result.shape)
        # A C program has room for two planes, unless it asked for more.
        if name in ("amplitude", "saturated") and not getattr(camera, "amplitude", False):
            tensor = tensor.model_copy(update={"planes": ()})
        graph.give(tensor, result.name)


def _unroll(inner: onnx.GraphProto, info: ModelInfo, prefix: str, size: Sequence[int]) -> None:
    """Writes out a still picture's repeats. What no settling state reaches is worked out once."""
    still = GraphBuilder(f"{prefix}still")
    for name, memory in info.state.items():
        shape = still.integers(memory.shape(*size))
        still.op("Expand", still.constant(0), shape, output=prefix + name)
    still.nodes += inner.node
    settling = {prefix + name: prefix + x.output for name, x in info.state.items() if x.settles}
    latest: dict[str, str] = {}
    for repeat in range(1, info.still_repeats):
        latest = {name: latest.get(output, output) for name, output in settling.items()}
        for node in inner.node:
            if not latest.keys().isdisjoint(node.input):
                still.nodes.append(copy := onnx.NodeProto())
                copy.CopyFrom(node)
                latest |= {name: f"{name}/repeat{repeat}" for name in node.output if name}
                copy.name = copy.name and f"{node.name}/repeat{repeat}"
                for names in copy.input, copy.output:
                    names[:] = [latest.get(name, name) for name in names]
    # The last repeat's results take the model's own names, and the first repeat's give them up.
    results = [value for value in inner.output if value.name.removeprefix(prefix) in info.outputs]
    swapped = {x.name: latest[x.name] for x in results if x.name in latest}
    swapped |= {later: first for first, later in swapped.items()}
    for node in still.nodes:
        for names in node.input, node.output:
            names[:] = [swapped.get(name, name) for name in names]
    inputs = [value for value in inner.input if value.name.removeprefix(prefix) in info.inputs]
    nodes = needed_nodes(still.nodes, [value.name for value in results])
    constants = [*inner.initializer, *still.constants]
    inner.CopyFrom(onnx.helper.make_graph(nodes, inner.name, inputs, results, constants))


def _pad_planes(
    graph: GraphBuilder, tensor: str, size: Sequence[int], padded: Sequence[int], mode: str
) -> str:
    if mode == "constant":
        return graph.op("Pad", tensor, graph.integers([0] * 6 + [*np.subtract(padded, size)]))
    for axis in 1, 0:
        sources = padded_indices(size[axis], padded[axis], mode)[size[axis] :]
        tensor = extend(graph, tensor, sources, axis=2 + axis)
    return tensor


def _follows_frame(value: onnx.ValueInfoProto) -> bool:
    sides = value.type.tensor_type.shape.dim
    return len(sides) == 4 and not sides[3].HasField("dim_value")


def _shape(value: onnx.ValueInfoProto, camera: Camera) -> tuple[int, ...]:
    shape = tuple(side.dim_value for side in value.type.tensor_type.shape.dim)
    return (*shape[:2], camera.height, camera.width) if _follows_frame(value) else shape

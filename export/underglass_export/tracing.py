"""From a torch network to an FP32 model file that serves any frame size."""

import ast
import collections
import copy
import logging
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
import onnxscript.optimizer
import torch
import torch._dynamo
from onnxscript import opset19 as op
from torch import Tensor, nn
from torch.export import Dim

import underglass
from underglass import presets
from underglass.compile.operators import attach_bodies
from underglass.model_file import IR_VERSION, MAX_MODEL_BYTES, OPSET, Model, ModelInfo
from underglass_calibration.int8.frames import Inputs
from underglass_export.runner import Outputs, Run
from underglass_export.tiers import TIER_KEY
from underglass_train.network import Network

_SCOPES_KEY = "pkg.torch.onnx.name_scopes"
_WEIGHTS = "network."
_BARE = ".bare.onnx"
_AXES = {2: "height", 3: "width"}


def network_to_model(network: Network, info: ModelInfo) -> Model:
    """`network.deployed` as a graph, each node tagged with the lowest precision that it allows."""
    model = ir.from_proto(_shipped_graph(network, info) or _trace(network, info))
    _hold(model.graph, {_WEIGHTS + name: x for name, x in network.state_dict().items()})
    # Weights that are computed from other weights must fold, however large.
    onnxscript.optimizer.fold_constants(model, input_size_limit=MAX_MODEL_BYTES)
    _hold(model.graph, network.replaceable())
    onnxscript.optimizer.remove_unused_nodes(model)
    _strip(model, info)
    return Model(attach_bodies(ir.to_proto(model)), info.model_copy(update={"precision": "fp32"}))


def ship_graph(network: Network, folder: Path = presets.FOLDER) -> None:
    """Stores the traced graph for all networks of these settings: tracing can take minutes."""
    graph = _trace(network, network.describe(), bare=True)
    graph.doc_string = _settings(network)
    onnx.save(graph, folder / f"{network.architecture}{_BARE}")


def _trace(network: Network, info: ModelInfo, *, bare: bool = False) -> onnx.ModelProto:
    """A graph that takes the replaceable arrays as inputs, and if `bare` its weights too."""
    deployed = _Deployed(network)
    size = (_round_up(320, info.size_multiple), _round_up(576, info.size_multiple))
    inputs = {name: value.cpu() for name, value in network.example_inputs(*size).items()}
    # Traced as inputs of any size, so that nothing is folded into them or sized by them.
    replaceable = {name: x.clone() for name, x in deployed.network.replaceable().items()}
    axes: dict[int, Any] = {axis: Dim(name) for axis, name in _AXES.items()}
    if info.size_multiple > 1:
        axes = {axis: info.size_multiple * steps for axis, steps in axes.items()}
    sides = [axes if value.shape[2:] == size else None for value in inputs.values()]
    for name, memory in info.state.items():
        sides[list(inputs).index(name)] = dict.fromkeys(_AXES, Dim.AUTO) if memory.stride else None
    sides += [
        {axis: Dim.AUTO for axis in (x.ndim - 2, x.ndim - 1) if x.shape[axis] > 1}
        for x in replaceable.values()
    ]
    # With symbolic sizes, that cache costs more than it saves: tracing is a third quicker without.
    with _quiet(), torch.no_grad(), torch._dynamo.config.patch(fake_tensor_cache_enabled=False):
        program = torch.onnx.export(
            deployed,
            (*inputs.values(), *replaceable.values()),
            input_names=[*inputs, *replaceable],
            output_names=network.output_names,
            dynamic_shapes=(tuple(sides),),
            custom_translation_table={
                torch.ops.aten.pixel_unshuffle.default: _pixel_unshuffle,
                torch.ops.aten.gelu.default: _gelu,
                torch.ops.aten.lerp.Scalar: _lerp,
                torch.ops.aten.lerp.Tensor: _lerp,
            },
            opset_version=OPSET,
            optimize=False,
            verbose=False,
        )
    assert program is not None
    model = program.model
    for name in deployed.state_dict().keys() & model.graph.initializers.keys() if bare else ():
        weight = model.graph.initializers.pop(name)
        weight.const_value = None
        model.graph.inputs.append(weight)
    onnxscript.optimizer.optimize(model, input_size_limit=MAX_MODEL_BYTES)
    _name_and_tag(model.graph, deployed)
    for value in model.graph.inputs[len(inputs) :]:
        value.shape = None
    _strip(model, info)
    return ir.to_proto(model)


def eager(network: Network) -> Run:
    """Runs the network in torch as its model file would be run."""
    deployed = _Deployed(network)
    names = list(network.example_inputs(1, 1))

    @torch.no_grad()
    def run(inputs: Inputs) -> Outputs:
        outputs = deployed(*(torch.from_numpy(inputs[name]) for name in names))
        return {name: x.numpy() for name, x in zip(network.output_names, outputs, strict=True)}

    return run


class _Deployed(nn.Module):
    """A copy of the network, on the CPU and in evaluation mode, whose `forward` is `deployed`."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = copy.deepcopy(network)
        self.cpu().eval()

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return self.network.deployed(*inputs)


def _shipped_graph(network: Network, info: ModelInfo) -> onnx.ModelProto | None:
    path = presets.FOLDER / f"{info.architecture}{_BARE}"
    graph = onnx.load(path) if path.is_file() else None
    return graph if graph and graph.doc_string == _settings(network) else None


def _settings(network: Network) -> str:
    """What decides the graph. The size of a panel's arrays does not, nor how often it is run."""
    return network.config.model_dump_json(exclude={"panel", "still_rounds"})


def _pixel_unshuffle(planes: Any, factor: int) -> Any:
    """ONNX has an operator for this, though it orders the channels by position first."""
    channels = planes.shape[1]
    order = np.arange(factor * factor * channels).reshape(-1, channels).T.ravel()
    cells = op.SpaceToDepth(planes, blocksize=factor)
    indices: Any = op.Constant(value_ints=order.tolist())
    return op.Gather(cells, indices, axis=1)


def _gelu(x: Any) -> Any:
    """With the products in an order that ONNX Runtime fuses, which torch's is not."""
    constants: list[Any] = [op.Constant(value_float=value) for value in (math.sqrt(2), 1.0, 0.5)]
    root, one, half = constants
    return op.Mul(op.Mul(x, op.Add(op.Erf(op.Div(x, root)), one)), half)


def _lerp(start: Any, end: Any, share: Any) -> Any:
    """In three passes. Torch's own form takes eight, to be exact in the last bit at both ends."""
    if isinstance(share, float):
        share = op.Constant(value_float=share)
    return op.Add(start, op.Mul(op.Sub(end, start), share))


def _name_and_tag(graph: ir.Graph, deployed: _Deployed) -> None:
    """Names each node after its module, and gives it that module's precision."""
    modules = dict(deployed.named_modules(remove_duplicate=False))
    seen: collections.Counter[str] = collections.Counter()
    for node in graph:
        scopes = ast.literal_eval(node.metadata_props.get(_SCOPES_KEY, "['']"))[:-1]
        path = scopes[-1] if scopes else ""
        node.metadata_props.clear()
        if (lowest := _declared_precision(modules, path or "network")) != "fp32":
            node.metadata_props[TIER_KEY] = lowest
        name = f"{path.removeprefix('network.')}/{node.op_type}".removeprefix("/")
        node.name = f"{name}_{seen[name]}" if seen[name] else name
        seen[name] += 1


def _hold(graph: ir.Graph, tensors: dict[str, Tensor]) -> None:
    """Turns the inputs of these names into initializers."""
    for value in [value for value in graph.inputs if value.name in tensors]:
        graph.inputs.remove(value)
        array = tensors[str(value.name)].cpu().contiguous().numpy()
        value.const_value = ir.tensor(array, name=value.name)
        value.shape = ir.Shape(array.shape)
        graph.register_initializer(value)


def _declared_precision(modules: dict[str, nn.Module], path: str) -> str:
    while not hasattr(modules.get(path), TIER_KEY):
        path = path.rpartition(".")[0] or "network"
    return getattr(modules[path], TIER_KEY)


def _strip(model: ir.Model, info: ModelInfo) -> None:
    """Drops the tracer's notes, which hold stack traces and paths, and its symbolic shapes."""
    graph = model.graph
    model.ir_version, model.doc_string = IR_VERSION, None
    model.producer_name, model.producer_version = "underglass", underglass.__version__
    graph.metadata_props.clear()
    state = info.state | {memory.output: memory for memory in info.state.values()}
    frame_axes = {
        value.shape[axis]: name
        for value in graph.inputs
        if value.name not in info.state
        for axis, name in _AXES.items()
        if value.shape is not None and value.shape[2:] and value.shape.is_dynamic(axis)
    }
    for value in (
        *graph.inputs,
        *graph.initializers.values(),
        *(v for n in graph for v in n.outputs),
    ):
        value.metadata_props.clear()
        if memory := state.get(str(value.name)):
            # Its sides follow the frame's by a rule that no name can state.
            value.shape = ir.Shape([1, memory.channels, *[None if memory.stride else 1] * 2])
        elif value.is_graph_input() or value.is_graph_output():
            if value.shape is not None:
                value.shape = ir.Shape([frame_axes.get(dim, dim) for dim in value.shape])
        elif not value.is_initializer():
            value.shape, value.type = None, None


def _round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


@contextmanager
def _quiet() -> Iterator[None]:
    """Torch's exporter warns about its own internals, and about torchvision being absent."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FutureWarning)
            warnings.filterwarnings("ignore", "# The axis name")
            yield
    finally:
        logger.setLevel(level)

"""FP16 as types and casts, which a strongly typed TensorRT network follows exactly."""

import numpy as np
import onnx
import onnx_ir as ir

from underglass.model_file import OPSET
from underglass_calibration.panel.inverting.operands import PREFIX
from underglass_export.tidy import to_file_proto
from underglass_export.tiers import tier
from underglass_export.values import add_constant, array_of

HALF, FLOAT = ir.DataType.FLOAT16, ir.DataType.FLOAT

# Sums of many values overflow FP16, whatever the module that holds them declares.
_SUMS = ("Reduce", "Global", "CumSum", "LayerNormalization", "InstanceNormalization")


def to_half(proto: onnx.ModelProto) -> onnx.ModelProto:
    """A copy in which every node that allows it computes in FP16. Its interface stays FP32."""
    model = ir.from_proto(onnx.shape_inference.infer_shapes(proto))
    graph = model.graph
    narrowed = {node for node in graph if _can_narrow(node)}
    halves = {value for node in narrowed for value in node.outputs if value.dtype == FLOAT}
    converted: dict[ir.Value, ir.Value] = {}

    def other_type(value: ir.Value) -> ir.Value:
        if value not in converted:
            converted[value] = _convert(graph, value, FLOAT if value in halves else HALF)
        return converted[value]

    for node in list(graph):
        for index, value in enumerate(node.inputs):
            if value is not None and value.dtype == FLOAT and node.op_type != "Shape":
                wants_half = node in narrowed and _accepts_half(node, index)
                if wants_half != (value in halves):
                    node.replace_input_with(index, other_type(value))
    for index, value in enumerate(graph.outputs):
        if value in halves:
            graph.outputs[index] = output = other_type(value)
            output.shape, output.dtype = value.shape, FLOAT
            output.name, value.name = value.name, f"{value.name}_fp16"
    return to_file_proto(model)


def _can_narrow(node: ir.Node) -> bool:
    return (
        tier(node) != "fp32"
        and node.domain == ""
        and not node.op_type.startswith((*_SUMS, "Cast"))
        and node.outputs[0].dtype == FLOAT
        and any(
            value is not None and value.dtype == FLOAT and _accepts_half(node, index)
            for index, value in enumerate(node.inputs)
        )
    )


def _accepts_half(node: ir.Node, index: int) -> bool:
    """Whether this input has the output's type, as Resize's scales do not, and that may be FP16."""
    schema = onnx.defs.get_schema(node.op_type, OPSET)
    formal = schema.inputs[min(index, len(schema.inputs) - 1)]
    return formal.type_str == schema.outputs[0].type_str and "tensor(float16)" in formal.types


def _convert(graph: ir.Graph, value: ir.Value, dtype: ir.DataType) -> ir.Value:
    # A panel's arrays are replaced by name, so they are cast in the graph.
    if value.is_initializer() and not str(value.name).startswith(PREFIX):
        with np.errstate(over="ignore"):  # the self-check reports what an overflow does
            return add_constant(graph, value.name, array_of(value).astype(np.float16))
    cast = ir.node("Cast", [value], {"to": dtype})
    if producer := value.producer():
        graph.insert_after(producer, cast)
    else:
        graph.insert_before(graph[0], cast)
    return cast.outputs[0]

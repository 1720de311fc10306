"""Arithmetic and memory traffic in the graph that TensorRT is given, and the time that they bound.

python -m benchmarks.bounds [MODEL ...] [--pixel-format nv12] [--precision fp16]

A kernel reads each of its inputs once and writes each of its results once. Which nodes share a
kernel follows NVIDIA's catalogue of layer fusions:

- A convolution takes in the sum that follows it, and then an activation.
- Pointwise nodes merge, casts among them, and so do transpositions.
- Reshaping is free, and so are slicing and joining whole blocks of memory.

Changes of layout that the builder adds, and a plugin's inner passes, are left out.
"""

import math
from collections import defaultdict
from dataclasses import dataclass
from typing import Annotated

import onnx
import typer

from underglass.camera.frames import Camera
from underglass.model_file import Model
from underglass_export.tensorrt import lower

# Dense FP16 TFLOPS and memory GB/s of the GPU, from NVIDIA's data sheets.
ORINS = {
    "Nano 4GB": (5.0, 34.0),
    "Nano 8GB Super": (17.0, 102.0),
    "NX 16GB Super": (19.0, 102.0),
    "AGX 64GB": (42.5, 204.8),
}
SIZES = {"rgb": (1920, 1080), "tof": (240, 180)}

_PRODUCTS = {"Conv", "ConvTranspose", "MatMul"}
_ACTIVATIONS = {"Clip", "Elu", "HardSigmoid", "LeakyRelu", "Relu", "Sigmoid", "Softplus", "Tanh"}
_POINTWISE = _ACTIVATIONS | {
    *("Abs", "Add", "And", "Atan", "Cast", "Cos", "Div", "Equal", "Erf", "Exp", "Floor", "Greater"),
    *("Less", "Log", "Max", "Min", "Mul", "Neg", "Not", "Or", "Pow", "Reciprocal", "Round", "Sin"),
    *("Sqrt", "Sub", "Where"),
}
_SHUFFLES = {"DepthToSpace", "SpaceToDepth", "Transpose"}
_RESHAPES = {"Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze"}
_BLOCKS = {"Concat", "Slice", "Split"}
_LIGHT = _POINTWISE | _SHUFFLES | _BLOCKS | {"Gather", "Pad"}


@dataclass(frozen=True)
class Cost:
    multiply_adds: int
    """Of convolutions and matrix products."""
    bytes_moved: int
    """With the documented fusions."""
    fewest_bytes: int
    """If every pointwise node and every rearrangement were fused into its neighbours for free."""

    def bound_ms(self, orin: str) -> float:
        teraflops, gigabytes = ORINS[orin]
        return max(2 * self.multiply_adds / teraflops / 1e9, self.fewest_bytes / gigabytes / 1e6)


def cost_of(lowered: onnx.ModelProto) -> Cost:
    graph = _Graph(lowered.graph)
    kernels = graph.kernels()
    heavy = [[node] for node in graph.nodes if node.op_type not in _LIGHT]
    ends = sum(graph.bytes(value.name) for value in (*lowered.graph.input, *lowered.graph.output))
    return Cost(
        sum(graph.multiply_adds(node) for node in graph.nodes if node.op_type in _PRODUCTS),
        sum(map(graph.traffic, kernels)),
        sum(map(graph.traffic, heavy)) + ends,
    )


class _Graph:
    """A lowered graph without its reshaping."""

    def __init__(self, graph: onnx.GraphProto) -> None:
        self._types = {t.name: (t.data_type, list(t.dims)) for t in graph.initializer}
        for value in (*graph.input, *graph.value_info, *graph.output):
            tensor = value.type.tensor_type
            self._types[value.name] = tensor.elem_type, [x.dim_value for x in tensor.shape.dim]
        self._stored_as: dict[str, str] = {}
        self._readers: dict[str, list[onnx.NodeProto]] = defaultdict(list)
        self.nodes = []
        for node in graph.node:
            if node.op_type in _RESHAPES:
                self._stored_as[node.output[0]] = self._inputs(node)[0]
                continue
            self.nodes.append(node)
            for name in dict.fromkeys(self._inputs(node)):
                self._readers[name].append(node)
        self._writers = {name: node for node in self.nodes for name in node.output}
        self._results = {self._stored_as.get(value.name, value.name) for value in graph.output}

    def kernels(self) -> list[list[onnx.NodeProto]]:
        kernels: dict[str, list[onnx.NodeProto]] = {}
        for node in self.nodes:
            if node.op_type in ("Conv", "ConvTranspose"):
                kernel = kernels[node.name] = [node]
                for kinds in {"Add"}, _ACTIVATIONS:
                    first, *others = self._readers[kernel[-1].output[0]] or [node]
                    if first.op_type in kinds and not others and first.name not in kernels:
                        kernel.append(first)
                        kernels[first.name] = kernel
        for node in reversed(self.nodes):
            if node.name in kernels or self._is_free(node):
                continue
            first, *others = [kernels.get(x.name) for x in self._readers[node.output[0]]] or [None]
            is_alike = first and any(
                {node.op_type, first[0].op_type} <= kinds for kinds in (_POINTWISE, _SHUFFLES)
            )
            kernel = first if first and is_alike and all(x is first for x in others) else []
            kernel.append(node)
            kernels[node.name] = kernel
        return list({id(kernel): kernel for kernel in kernels.values()}.values())

    def traffic(self, kernel: list[onnx.NodeProto]) -> int:
        members = {node.name for node in kernel}
        written = {name for node in kernel for name in node.output}
        read = {name for node in kernel for name in self._inputs(node)} - written
        leaving = {
            name
            for name in written
            if name in self._results or any(x.name not in members for x in self._readers[name])
        }
        if kernel[0].op_type in ("Gather", "Slice"):  # They read only what they give.
            return 2 * sum(map(self.bytes, leaving))
        return sum(map(self.bytes, read | leaving))

    def bytes(self, name: str) -> int:
        element, shape = self._types[name]
        return math.prod(shape) * onnx.helper.tensor_dtype_to_np_dtype(element).itemsize

    def multiply_adds(self, node: onnx.NodeProto) -> int:
        source, weights, result = (self._types[x][1] for x in (*node.input[:2], node.output[0]))
        if node.op_type == "MatMul":
            return math.prod(result) * source[-1]
        return math.prod(result if node.op_type == "Conv" else source) * math.prod(weights[1:])

    def _inputs(self, node: onnx.NodeProto) -> list[str]:
        return [self._stored_as.get(name, name) for name in node.input if name]

    def _is_free(self, node: onnx.NodeProto) -> bool:
        """A part that is one block of the whole. A kernel can write straight into a join."""
        if node.op_type not in _BLOCKS:
            return False
        ends = (node.input[0], next(name for name in node.output if name in self._types))
        sides = list(zip(*(self._types[name][1] for name in ends), strict=True))
        cut = max((axis for axis, (old, new) in enumerate(sides) if old != new), default=0)
        writers = [self._writers.get(name) for name in self._inputs(node)]
        is_written = all(writer and writer.op_type not in _BLOCKS for writer in writers)
        return all(old == 1 for old, _ in sides[:cut]) and (node.op_type != "Concat" or is_written)


def main(
    models: Annotated[list[str] | None, typer.Argument(help="Presets or ONNX files.")] = None,
    pixel_format: str = "nv12",
    precision: str = "fp16",
    smoothing: bool = False,
    downscale: int | None = None,
) -> None:
    headings = ["Model", "Size", "GMAC", "MB moved", "Fewest MB", *(f"{x}, ms" for x in ORINS)]
    print("|", " | ".join(headings), "|\n" + "|---" * len(headings) + "|")
    for name in models or ["toled", "poled", "universal", "tof"]:
        model = Model.load(name, None if name.endswith(".onnx") else precision)
        spec = Camera(*SIZES[model.info.kind])
        if model.info.kind == "rgb":
            spec = Camera(
                *SIZES["rgb"],
                pixel_format,
                transfer="srgb",
                smoothing=smoothing,
                downscale=downscale,
            )
        cost = cost_of(lower(model, spec.resolved(model.info)))
        cells = [name, f"{spec.width}x{spec.height}", f"{cost.multiply_adds / 1e9:.2f}"]
        cells += [f"{count / 1e6:.0f}" for count in (cost.bytes_moved, cost.fewest_bytes)]
        print("|", " | ".join(cells + [f"{cost.bound_ms(orin):.3g}" for orin in ORINS]), "|")


if __name__ == "__main__":
    typer.run(main)

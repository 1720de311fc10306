"""Graph nodes between stored samples and the model's floats: scale, transfer curve and strength.

`Samples` writes standard operators that TensorRT accepts and fuses. ONNX Runtime fuses nothing of
the kind and would make a pass over the frame for each, so it has forms of its own.
"""

import math

import numpy as np
import onnx
from numpy.typing import NDArray

from underglass.camera.frames import Camera
from underglass.camera.pixel_formats import PLANES, frame_shape
from underglass.camera.response import Response
from underglass.compile.builder import FLOAT, RUNTIME_DOMAIN, GraphBuilder
from underglass.compile.camera_graph import CameraGraph
from underglass.model_file import ModelInfo
from underglass.transfer import Floats, from_linear, from_unit, to_linear
from underglass.vocabulary import Transfer

Shape = tuple[int, ...]
Curve = Transfer | Response
_KNOTS = 1024
"""Of a measured curve. FP16 counts exactly to twice as many."""


class Samples:
    """The portable form. TensorRT lets uint8 touch only a Cast, so samples travel as floats."""

    def __init__(self, graph: CameraGraph, camera: Camera, info: ModelInfo) -> None:
        self.graph = graph
        self.stores_bytes = camera.dtype == "uint8"
        self.frame_transfer: Curve = camera.response(info) or camera.standard_curve(info)
        self.model_transfer = info.transfer
        self._camera, self._info = camera, info

    @property
    def dtype(self) -> type[np.generic]:
        """The type in which samples are padded and rearranged."""
        return self.graph.floats.type

    def load(self, frame: str) -> str:
        """The graph's input as samples."""
        return self.graph.as_floats(frame) if self.stores_bytes else frame

    def store(self, original: str, restored: str, strength: str) -> str:
        """The graph's output: the two frames' samples mixed, exactly so at strengths 0 and 1."""
        graph = self.graph
        if not self.stores_bytes:
            return self.mixed(original, restored, strength)
        # Clipped only here, where a GPU does it in passing.
        mixed = self.mixed(original, graph.clip(restored, 255), strength)
        return graph.op("Cast", graph.op("Round", mixed), to=onnx.TensorProto.UINT8)

    def to_levels(self, samples: str) -> str:
        """Bytes as floats in 0..255."""
        return samples

    def from_levels(self, levels: str) -> str:
        """Undoes `to_levels`, for `store`."""
        return levels

    def decode(self, samples: str, shape: Shape) -> str:
        """RGB samples as the model's input."""
        if self.stores_bytes:
            samples = self.graph.op("Div", samples, self.graph.constant(255))
        elif (peak := self._camera.peak(self._info, self._info.inputs["image"])) > 1:
            samples = self.graph.op("Min", samples, self.graph.constant(peak))
        return self.recode(samples, shape, self.frame_transfer, self.model_transfer)

    def encode(self, values: str, shape: Shape) -> str:
        """The model's unclipped output as RGB samples."""
        peak = self._camera.peak(self._info, self._info.outputs["restored"])
        values = self.graph.clip(values, peak)
        unit = self.recode(values, shape, self.model_transfer, self.frame_transfer)
        return self.graph.op("Mul", unit, self.graph.constant(255)) if self.stores_bytes else unit

    def clip_and_recode(self, values: str, shape: Shape, source: Curve, target: Curve) -> str:
        return self.recode(self.graph.clip(values), shape, source, target)

    def recode(self, values: str, shape: Shape, source: Curve, target: Curve) -> str:
        """Values in 0..1, from one transfer curve to another."""
        if source == target:
            return values
        if isinstance(source, Response) or isinstance(target, Response):
            return self._interpolated(values, source, target)
        op, number = self.graph.op, self.graph.constant
        knee, slope = (0.04045, 1 / 12.92) if source == "srgb" else (0.0031308, 12.92)
        curved = op("Max", values, number(knee))
        if source == "srgb":
            curved = op("Div", op("Add", curved, number(0.055)), number(1.055))
            curved = op("Pow", curved, number(2.4))
        else:
            curved = op("Pow", curved, number(1 / 2.4))
            curved = op("Sub", op("Mul", curved, number(1.055)), number(0.055))
        straight = op("Mul", values, number(slope))
        return op("Where", op("Greater", values, number(knee)), curved, straight)

    def mixed(self, original: str, restored: str, strength: str) -> str:
        op = self.graph.op
        if self.graph.floats == np.float16:
            strength = self.graph.as_floats(strength)
        return op(
            "Add", op("Mul", original, self._complement(strength)), op("Mul", restored, strength)
        )

    def _interpolated(self, values: str, source: Curve, target: Curve) -> str:
        """Straight lines between knots. For light they are spaced by its root, as values are."""
        graph, op = self.graph, self.graph.op
        knots, values = np.linspace(0, 1, _KNOTS + 1, dtype=np.float32), graph.clip(values)
        if source == "linear":
            knots, values = knots**2, op("Sqrt", values)
        table = _recoded(knots, source, target)
        place = op("Mul", values, graph.constant(_KNOTS))
        below = op("Floor", place)
        index = op("Cast", below, to=onnx.TensorProto.INT32)
        # NaN, which a network could give, casts to 0 or to the least integer.
        index = op("Max", index, graph.constant(0, np.int32))
        start, rise = (
            op("Gather", graph.constant(x), index)
            for x in (table, np.diff(table, append=table[-1]))
        )
        return op("Add", start, op("Mul", rise, op("Sub", place, below)))

    def _complement(self, strength: str) -> str:
        return self.graph.op("Sub", self.graph.constant(1), strength)


class Words(Samples):
    """Samples in the top bits of 16-bit words. TensorRT has no such type, so they come as bytes.

    They travel as levels of 8 bits: the high byte is the whole part, and the low byte the fraction.
    """

    def load(self, frame: str) -> str:
        graph, camera = self.graph, self._camera
        pairs = graph.reshape(super().load(frame), -1, 2)
        low, high = (graph.span(pairs, index, index + 1, axis=1) for index in (0, 1))
        levels = graph.op("Add", high, graph.op("Mul", low, graph.constant(1 / 256)))
        return graph.reshape(levels, *frame_shape(camera.pixel_format, camera.width, camera.height))

    def store(self, original: str, restored: str, strength: str) -> str:
        graph, op, number = self.graph, self.graph.op, self.graph.constant
        mixed = graph.reshape(self.mixed(original, restored, strength), -1, 1)
        codes = op("Round", op("Mul", mixed, number(1 / self._step)))
        levels = self.from_levels(op("Mul", codes, number(self._step)))
        high = op("Floor", levels)
        pairs = graph.concat([op("Mul", op("Sub", levels, high), number(256)), high], axis=1)
        return op(
            "Cast", graph.reshape(pairs, *self._camera.stored_shape), to=onnx.TensorProto.UINT8
        )

    def from_levels(self, levels: str) -> str:
        return self.graph.clip(levels, 256 - self._step)

    @property
    def _step(self) -> float:
        return 2.0 ** (8 - PLANES[self._camera.pixel_format][0].bits)


class CpuFloats(Samples):
    """Float frames in ONNX Runtime, which skip the mix at full strength."""

    def store(self, original: str, restored: str, strength: str) -> str:
        graph, start = self.graph, len(self.graph.nodes)
        graph.op("Identity", restored)
        full = graph.branch(start)
        super().store(original, restored, strength)
        partial = graph.branch(start)
        is_full = graph.op("Equal", strength, graph.constant(1))
        return graph.op("If", is_full, then_branch=full, else_branch=partial)


class _Tables(Samples):
    """Curves as tables, which ONNX Runtime reads several times as fast as it raises to a power."""

    _TABLE_STEPS = 65_535

    def clip_and_recode(self, values: str, shape: Shape, source: Curve, target: Curve) -> str:
        if source == target:
            return self.graph.clip(values)
        return self.recode(values, shape, source, target)  # A table's index saturates.

    def recode(self, values: str, shape: Shape, source: Curve, target: Curve) -> str:
        if source == target:
            return values
        curve = _curve(self._TABLE_STEPS, source, target)
        return self._look_up(self._table_index(values), shape, curve)

    def _table_index(self, values: str) -> str:
        graph = self.graph
        step, zero = graph.constant(1 / self._TABLE_STEPS), graph.constant(0, np.uint16)
        return graph.op("QuantizeLinear", values, step, zero, domain=RUNTIME_DOMAIN)

    def _look_up(self, indices: str, shape: Shape, table: NDArray[np.generic]) -> str:
        # GatherElements is eight times as fast as Gather here, and gives each row to a thread.
        graph, rows = self.graph, math.gcd(math.prod(shape), 4)
        indices = graph.op("Cast", graph.reshape(indices, rows, -1), to=onnx.TensorProto.INT32)
        tables = graph.constant(np.tile(table, (rows, 1)), table.dtype)
        return graph.reshape(graph.op("GatherElements", tables, indices, axis=1), *shape)


class CpuWords(Words, _Tables):
    """Frames of words in ONNX Runtime."""


class CpuBytes(_Tables):
    """Byte frames in ONNX Runtime: samples stay bytes, and each conversion is one pass."""

    @property
    def dtype(self) -> type[np.generic]:
        return np.uint8

    def load(self, frame: str) -> str:
        return frame

    def store(self, original: str, restored: str, strength: str) -> str:
        graph = self.graph
        zero, strength = graph.constant(0, np.uint8), graph.reshape(strength)
        terms = (original, self._complement(strength), zero, restored, strength, zero)
        return graph.op("QLinearAdd", *terms, graph.constant(1), zero, domain=RUNTIME_DOMAIN)

    def to_levels(self, samples: str) -> str:
        return self.graph.op("Cast", samples, to=FLOAT)

    def from_levels(self, levels: str) -> str:
        return self._quantise(levels, 1)

    def decode(self, samples: str, shape: Shape) -> str:
        if self.frame_transfer == self.model_transfer:
            # Without the reshaping, ONNX Runtime would dequantise again for each reader.
            flat, step = self.graph.reshape(samples, -1), self.graph.constant(1 / 255)
            return self.graph.reshape(self.graph.op("DequantizeLinear", flat, step), *shape)
        return self._look_up(samples, shape, _curve(255, self.frame_transfer, self.model_transfer))

    def encode(self, values: str, shape: Shape) -> str:
        if self.frame_transfer == self.model_transfer:
            return self._quantise(values, 1 / 255)
        curve = _curve(self._TABLE_STEPS, self.model_transfer, self.frame_transfer)
        return self._look_up(self._table_index(values), shape, from_unit(curve, np.dtype(np.uint8)))

    def _quantise(self, values: str, step: float) -> str:
        """Scales, rounds, clips and casts."""
        graph = self.graph
        return graph.op("QuantizeLinear", values, graph.constant(step), graph.constant(0, np.uint8))


def samples_for(graph: CameraGraph, camera: Camera, info: ModelInfo) -> Samples:
    """The form that suits these frames and this runtime."""
    if camera.sample_type == np.uint16:
        return (CpuWords if graph.for_cpu else Words)(graph, camera, info)
    form = (CpuBytes if camera.dtype == "uint8" else CpuFloats) if graph.for_cpu else Samples
    return form(graph, camera, info)


def joined_words(graph: GraphBuilder, halves: str) -> str:
    """(N, 1) 16-bit words from their bytes, all as floats. TensorRT has no such integers."""
    low, high = graph.split(graph.reshape(halves, -1, 2), 2, axis=1)
    return graph.op("Add", low, graph.op("Mul", high, graph.constant(256)))


def split_words(graph: GraphBuilder, words: str) -> str:
    """Undoes `joined_words`, as (N, 2)."""
    op, words = graph.op, graph.reshape(words, -1, 1)
    high = op("Floor", op("Mul", words, graph.constant(1 / 256)))
    return graph.concat([op("Sub", words, op("Mul", high, graph.constant(256))), high], axis=1)


def _curve(steps: int, source: Curve, target: Curve) -> Floats:
    return _recoded(np.linspace(0, 1, steps + 1, dtype=np.float32), source, target)


def _recoded(values: Floats, source: Curve, target: Curve) -> Floats:
    light = source.decoded(values) if isinstance(source, Response) else to_linear(values, source)
    return target.encoded(light) if isinstance(target, Response) else from_linear(light, target)

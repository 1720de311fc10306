"""A model that works on a smaller copy of the frame, and takes the fine detail from the frame.

What the model does to the finest detail that it sees, it would also do to the finer detail that it
does not see: sharpen an edge, and wipe out noise and lobes. So that ratio is measured around each
pixel, and the frame's own detail is added back at the same ratio.
"""

import math
from dataclasses import replace

import numpy as np
from numpy.typing import DTypeLike, NDArray

from underglass.compile.builder import FLOAT, GraphBuilder
from underglass.compile.editing import preceded
from underglass.model_file import Model

SMALLER = "smaller.image"
"""The tensor that the model reads in place of its own input."""

_INNER = "smaller."
_TOE = 0.01
"""Detail is compared as sqrt(light + _TOE), in which noise is about as strong at every level."""
_FAINTEST_DETAIL = 1e-6
"""A variance, of about a quarter of a level of 8 bits."""
_MOST_SHARPENING = 3


def downscaled(model: Model, factor: int, floats: DTypeLike) -> Model:
    """For a model of linear light, whose panel is at the smaller scale already.

    The whole frame is only touched in `floats`, and as cells, which its bytes can be read into.
    """
    if factor == 1:
        return model
    before, after = (_Cells(scope, factor, floats) for scope in ("smaller", "larger"))
    frame = before.of("image")
    before.name_last(before.smaller(frame, colours=3), SMALLER)
    model = preceded(model, before, {"image": SMALLER}, {})

    proto, info = model.proto, model.info  # `preceded` has copied the graph.
    for node in proto.graph.node:
        for names in node.input, node.output:
            names[:] = [_INNER + name if name in info.outputs else name for name in names]
    after.name_last(after.planes(_with_detail(after, _INNER + "restored", frame)), "restored")
    scales = after.constant([1, 1, factor, factor], np.float32)
    for name in info.outputs.keys() - {"restored"}:
        after.op("Resize", _INNER + name, "", scales, mode="linear", output=name)
    proto.graph.node.extend(after.nodes)
    proto.graph.initializer.extend(after.constants)
    del proto.graph.value_info[:]

    state = {name: replace(x, stride=factor * x.stride) for name, x in info.state.items()}
    sizes = {"state": state, "size_multiple": factor * math.lcm(info.size_multiple, 2)}
    return replace(model, info=info.model_copy(update=sizes))


class _Cells(GraphBuilder):
    """Between planes of the smaller frame, in FP32, and cells of the whole one.

    A cell covers 2x2 of the smaller pixels, so that it holds whole blocks of chroma.
    """

    def __init__(self, scope: str, factor: int, floats: DTypeLike) -> None:
        super().__init__(scope, floats)
        self.side = 2 * factor
        line = np.eye(2).repeat(factor, axis=1) / factor
        self._means = np.kron(line, line)
        places = (np.arange(self.side) + 0.5) / factor + 0.5
        tent = np.maximum(1 - np.abs(places[:, None] - np.arange(4)), 0)
        self._bilinear = np.kron(tent, tent).reshape(-1, 1, 4, 4)

    def of(self, picture: str) -> str:
        return self.as_floats(self.op("SpaceToDepth", picture, blocksize=self.side))

    def mixed(self, cells: str, matrix: NDArray[np.float64]) -> str:
        return self.op("Conv", cells, self.constant(matrix[:, :, None, None]), kernel_shape=[1, 1])

    def smaller(self, cells: str, colours: int = 1) -> str:
        means = self.mixed(cells, np.kron(self._means, np.eye(colours)))
        return self.op("DepthToSpace", self.op("Cast", means, to=FLOAT), blocksize=2)

    def larger(self, planes: str, colours: int = 1) -> str:
        """Colour by colour."""
        weights = self.constant(np.tile(self._bilinear, (colours, 1, 1, 1)))
        wide = _padded(self, self.as_floats(planes))
        return self.op("Conv", wide, weights, kernel_shape=[4, 4], strides=[2, 2], group=colours)

    def planes(self, cells: str) -> str:
        exact = self.op("Cast", cells, to=FLOAT)
        return self.op("DepthToSpace", exact, blocksize=self.side, mode="CRD")


def _with_detail(graph: _Cells, restored: str, frame: str) -> str:
    """Only the grey gets it. Fine colour is mostly noise, and a webcam sends none."""
    op, samples = graph.op, graph.side**2
    grey = graph.mixed(frame, np.eye(samples).repeat(3, axis=1) / 3)
    grey, result = _root(graph, grey, graph.floats), _root(graph, restored, np.float32)
    seen = graph.smaller(grey)
    kept = _share_kept(graph, seen, op("ReduceMean", result, graph.integers([1])))
    base = graph.larger(op("Sub", result, op("Mul", kept, seen)), colours=3)
    detail = graph.reshape(op("Mul", graph.larger(kept), grey), 1, -1)
    whole = op("Relu", op("Add", graph.reshape(base, 3, -1), detail))
    light = op("Sub", op("Mul", whole, whole), graph.constant(_TOE))
    return op("Reshape", light, op("Shape", base))


def _share_kept(graph: GraphBuilder, seen: str, result: str) -> str:
    """The slope of the result's detail on the frame's, times the share of it that this explains."""
    op, faintest = graph.op, graph.constant(_FAINTEST_DETAIL, np.float32)
    old, new = (op("Sub", plane, _local_mean(graph, plane)) for plane in (seen, result))
    shared = op("Relu", _local_mean(graph, op("Mul", old, new)))
    variances = (_local_mean(graph, op("Mul", detail, detail)) for detail in (old, new))
    slope, back = (op("Div", shared, op("Add", each, faintest)) for each in variances)
    bounded = op("Min", slope, graph.constant(_MOST_SHARPENING, np.float32))
    return op("Mul", bounded, op("Mul", slope, back))


def _root(graph: GraphBuilder, light: str, floats: DTypeLike) -> str:
    return graph.op("Sqrt", graph.op("Add", graph.op("Relu", light), graph.constant(_TOE, floats)))


def _local_mean(graph: GraphBuilder, plane: str) -> str:
    """Over 3x3. ONNX Runtime's own average is several times as slow as these sums."""
    sums = _padded(graph, plane)
    for axis in 2, 3:
        first, middle, last = (graph.span(sums, *x, axis) for x in ((0, -2), (1, -1), (2, 1 << 30)))
        sums = graph.op("Add", graph.op("Add", first, middle), last)
    return graph.op("Mul", sums, graph.constant(1 / 9, np.float32))


def _padded(graph: GraphBuilder, planes: str) -> str:
    return graph.op("Pad", planes, graph.integers([0, 0, 1, 1] * 2), mode="edge")

"""Depth at a picture's resolution, by diffusion that stops at the picture's edges.

The size doubles level by level. At each, rounds of the diffusion operator smooth the depth between
pixels that look alike, and each round ends by giving every block its measured mean again. The
weights also fall across steps in the depth so far, which sharpens them. The graph holds no trained
weights, and on TensorRT the operator is the networks' plugin.
"""

import math
from dataclasses import dataclass

import numpy as np
import onnx

from underglass.camera.depth import GUIDED_MODELS
from underglass.compile.camera_graph import CameraGraph
from underglass.compile.depth.pipelines import Pipeline
from underglass.compile.depth.surfaces import tolerance
from underglass.compile.depth.whole import RESULTS, keep_known
from underglass.compile.depth.windows import largest_within
from underglass.compile.diffusion import FIXED
from underglass.compile.operators import attach_bodies
from underglass.compile.traced import Traced
from underglass.contract import Port
from underglass.errors import SettingError
from underglass.model_file import IR_VERSION, OPERATOR_DOMAIN, OPSET, Model, ModelInfo
from underglass.phase import Planes
from underglass.run.manifest import Tensor

_ROUNDS, _STEPS = 16, 2
# Of the way to its neighbours' mean that a pixel moves in a step. At 1, a chequerboard would stay.
_RATE = 0.9
# The log-odds of being within the tolerance: a constant, and what a rough neighbourhood takes from
# it in the result and in the frame. A logistic fit on the scenes that `Settings` was fitted on.
_ODDS = 5.7, 0.87, 1.25


@dataclass(frozen=True)
class Settings:
    """Fitted at x4, on crops of Middlebury and rendered scenes."""

    contrast: float = 0.6
    """In levels of 8 bits: where a difference in the picture starts to weaken a link."""
    falloff: float = 0.29
    """The power of the squared difference by which it does."""
    weakest: float = 0.005
    first_step: float = 0.06
    """In metres: where a step in depth starts to weaken a link, in the first round."""
    last_step: float = 0.009
    inertia: float = 0.0035
    """Holds back a pixel whose links are all weak."""
    momentum: float = 0.92
    order: float = 1.0


def guided_model(width: int, height: int, scale: int, settings: Settings | None = None) -> Model:
    """For a guide of this size: `guide`, (H, W, 3) uint8, and the restored frame's `coarse_depth`
    and `coarse_confidence` give `depth` and `confidence`."""
    if width % scale or height % scale:
        raise SettingError(f"a guide of {width}x{height} is not {scale} times a frame's size")
    graph, small = CameraGraph(for_cpu=False), (height // scale, width // scale)
    ports = {f"coarse_{name}": port for name, port in RESULTS.items()}
    coarse, coarse_confidence = (graph.take(Tensor.of_planes(x, "float32", small)) for x in ports)
    guide = graph.take(Tensor(name="guide", type="uint8", shape=(height, width, 3)))
    colours = guide.astype(np.float32).transpose(2, 0, 1)

    known = coarse > 0
    means, known = np.where(known, coarse, 0), known.astype(np.float32)
    depth, mask = means, known
    for level in range(1, int(math.log2(scale)) + 1):
        depth = _enlarged(depth * mask, 2, "linear") / (_enlarged(mask, 2, "linear") + 1e-6)
        mask = _enlarged(mask, 2)
        picture = [_block_means(plane, scale >> level) for plane in colours]
        depth = _solve(depth, means, mask, picture, settings or Settings())

    chance = _chance_within_tolerance(depth, mask, _enlarged(_roughness(means, known, 1), scale))
    least = graph.setting("min_confidence", Port("ratio", 0, 1, (Pipeline.min_confidence,)))
    results = keep_known(depth, _enlarged(coarse_confidence, scale) * chance, mask, least)
    for name, result in results.items():
        graph.give(Tensor.of_planes(name, "float32", result.shape), result.name)
    ports |= {"guide": Port("counts", 0, 255), **graph.settings}
    info = ModelInfo(kind="tof", architecture="guided-diffusion", inputs=ports, outputs=RESULTS)
    proto = onnx.helper.make_model(
        graph.finished(info.architecture),
        opset_imports=[onnx.helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
    )
    return Model(attach_bodies(proto), info, GUIDED_MODELS[scale])


def _solve(
    depth: Planes, means: Planes, mask: Planes, picture: list[Planes], settings: Settings
) -> Planes:
    side = depth.shape[0] // means.shape[0]
    padded = np.pad(mask, 1)
    # Nothing flows through the frame's border, or into a hole.
    openings = padded[1:-1, 1:] * padded[1:-1, :-1], padded[1:, 1:-1] * padded[:-1, 1:-1]
    likeness = []
    for opening, squares in zip(
        openings, zip(*map(_squared_steps, picture), strict=True), strict=True
    ):
        contrast = sum(squares) * (1 / (len(picture) * settings.contrast**2))
        likeness.append(
            opening * (np.exp(np.log(1 + contrast) * -settings.falloff) + settings.weakest)
        )

    depth = before = depth + _enlarged(means - _block_means(depth, side), side)
    for step in np.geomspace(settings.first_step, settings.last_step, _ROUNDS, endpoint=False):
        # These are the weights over `step`, which cancels once they are normalised.
        across, down = (
            alike / np.sqrt(square + step**2)
            for alike, square in zip(likeness, _squared_steps(depth), strict=True)
        )
        links = down[:-1, :], across[:, :-1], across[:, 1:], down[1:, :]
        total = links[0] + links[1] + links[2] + links[3]
        mobility = _RATE / (total + settings.inertia / step)
        ahead, before = depth + settings.momentum * (depth - before), depth
        depth = _diffused(ahead, [link * mobility for link in links], total * mobility, settings)
        # A block's error goes to those of its pixels that their neighbours hold least.
        missing = (means - _block_means(depth, side)) / _block_means(mobility, side)
        depth = depth + mobility * _enlarged(missing, side)
    return depth


def _diffused(depth: Planes, links: list[Planes], total: Planes, settings: Settings) -> Planes:
    graph, shape = depth.graph, (1, 1, *depth.shape)
    ones = graph.op("Expand", graph.constant(1), graph.integers(shape))
    order, none = (graph.op("Mul", ones, graph.constant(x)) for x in (settings.order, 0))
    up, left, right, down, centre = (x.reshape(*shape).name for x in (*links, -total))
    stencil = graph.concat([none, up, none, left, centre, right, none, down, none], axis=1)
    name = graph.op(
        *(FIXED, depth.reshape(*shape).name, order, stencil),
        domain=OPERATOR_DOMAIN,
        steps=_STEPS,
        dilations=[1] * _STEPS,
        reaction=0.0,
        shared_weights=1,
        channels=1,
        diagonals=0,
    )
    return Traced(graph, name, shape).reshape(*depth.shape)


def _chance_within_tolerance(depth: Planes, mask: Planes, coarse_roughness: Planes) -> Planes:
    odds = _ODDS[0] - _ODDS[1] * _roughness(depth, mask, 1) - _ODDS[2] * coarse_roughness
    return 1 / (1 + np.exp(-odds))


def _roughness(depth: Planes, mask: Planes, reach: int) -> Planes:
    """The log of 1 plus the span of the known depth nearby, in tolerances."""
    nowhere = 1e3 * (1 - mask)
    span = largest_within(depth - nowhere, reach) + largest_within(-depth - nowhere, reach)
    return np.log(1 + np.maximum(span, 0) / tolerance(np.abs(depth)))


def _squared_steps(plane: Planes) -> tuple[Planes, Planes]:
    """Between columns, (H, W + 1), and between rows, (H + 1, W)."""
    padded = np.pad(plane, 1)
    return (
        np.square(padded[1:-1, 1:] - padded[1:-1, :-1]),
        np.square(padded[1:, 1:-1] - padded[:-1, 1:-1]),
    )


def _block_means(plane: Planes, side: int) -> Planes:
    if side == 1:
        return plane
    size = plane.shape[0] // side, plane.shape[1] // side
    return plane.as_picture("AveragePool", size, kernel_shape=[side] * 2, strides=[side] * 2)


def _enlarged(plane: Planes, factor: int, mode: str = "nearest") -> Planes:
    copying = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    size, scales = np.multiply(plane.shape, factor), plane.graph.constant([1, 1, factor, factor])
    how = copying if mode == "nearest" else {"mode": mode}
    return plane.as_picture("Resize", size.tolist(), "", scales, **how)

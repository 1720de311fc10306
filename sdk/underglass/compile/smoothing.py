"""Smoothing over time, for pictures and for depth, as state in the graph.

Each pixel is averaged for as long as it changes by no more than its own noise. The noise is learnt
per pixel, because it varies tenfold between a dark and a bright surface. It grows slowly and has a
ceiling, so that motion is not taken for it.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import onnx

from underglass.camera.frames import Camera
from underglass.camera.pixel_formats import frame_shape, planes_of
from underglass.compile.camera_graph import CameraGraph
from underglass.compile.samples import joined_words, split_words
from underglass.compile.traced import Traced, traced
from underglass.contract import SMOOTHING, Port

_BYTE = onnx.TensorProto.UINT8
# The share of the past in a still pixel at a smoothing of 1. All of it would freeze the picture.
_MOST_HISTORY = 0.9
# One pixel counts as moving when it alone changes this many times as much as a moving patch.
_LONE_PIXEL = 2.5
_NOISE_LEARNING_RATE = 0.15
_NOISE_SPAN = 100
# From the difference of two successive changes, to one change: their deviations are as √6 to √2.
_JITTER_GAIN = 3**-0.5
_MEDIAN_STEPS, _MEDIAN_STRIDE = 64, 16


class _Limits(NamedTuple):
    """A change of up to `still` times the noise is noise, and one of `moving` times is motion."""

    still: float
    moving: float
    max_noise: float
    """In the samples' own unit."""


# Wider than for pictures: neighbours in restored depth err together, so a patch varies more.
_DEPTH = _Limits(still=1.3, moving=2.6, max_noise=0.03)
_PICTURES = _Limits(still=1.0, moving=1.7, max_noise=0.08)


def smoothed_picture(graph: CameraGraph, stored: str, camera: Camera) -> str:
    """A frame as the camera stores it, steadied. Luma and chroma planes judge their own motion."""
    op, has_words = graph.op, camera.sample_type == np.uint16
    is_bytes = camera.dtype == "uint8" and not has_words
    if not graph.for_cpu and camera.dtype == "uint8":
        stored = graph.nodes.pop().input[0]  # Ahead of the cast: TensorRT cannot read bytes back.
    # Levels are whole numbers and the rest is small, so all of it fits FP16.
    graph.floats = np.dtype(np.float16 if is_bytes and not graph.for_cpu else np.float32)
    shape = frame_shape(camera.pixel_format, camera.width, camera.height)
    rows, columns, channels = (*shape, 1)[:3]
    if has_words:
        stored = joined_words(graph, graph.as_floats(stored))
    planes = op("Transpose", graph.reshape(stored, -1, channels), perm=[1, 0])
    planes = graph.reshape(planes, 1, channels, rows, columns)
    colours, bits = min(channels, 3), planes_of(camera.pixel_format)[0].bits
    frame = graph.span(planes, 0, colours, axis=1) if channels > colours else planes
    step = 1 << (16 - bits) if bits > 8 else 1
    white = 1 if camera.dtype == "float32" else step * (2 ** max(bits, camera.bit_depth) - 1)
    steady = _steadied(
        graph,
        Traced(graph, graph.as_floats(frame), (1, colours, rows, columns)),
        graph.recall("smoothing.previous", (1, colours, rows, columns)),
        _PICTURES._replace(max_noise=_PICTURES.max_noise * white * colours),
    )
    if has_words:
        steady = np.rint(steady * (1 / step)) * step
    elif is_bytes and not graph.for_cpu:
        steady = np.rint(steady)
    result = steady.name
    if is_bytes and graph.for_cpu:  # It rounds and casts in one pass.
        result = op("QuantizeLinear", result, graph.constant(1), graph.constant(0, np.uint8))
    if channels > colours:
        alpha = graph.span(planes, colours, channels, axis=1)
        result = graph.concat([result, alpha if graph.for_cpu else graph.as_floats(alpha)], axis=1)
    result = op("Transpose", graph.reshape(result, channels, -1), perm=[1, 0])
    result = graph.reshape(
        split_words(graph, result) if has_words else result, *camera.stored_shape
    )
    is_stored = camera.dtype == "float32" or (is_bytes and graph.for_cpu)
    return result if is_stored else op("Cast", result, to=_BYTE)


def smoothed_depth(graph: CameraGraph, depth: Any) -> Traced:
    """(H, W) metres. Holes stay unknown, but count as their last depth, or a blink would move."""
    planes = depth.reshape(1, 1, *depth.shape)
    previous, is_known = graph.recall("smoothing.previous", planes.shape), planes > 0
    steady = _steadied(graph, np.where(is_known, planes, previous), previous, _DEPTH)
    result: Any = np.where(is_known, steady, planes)
    return result.reshape(*depth.shape)


def _steadied(graph: CameraGraph, frame: Any, previous: Any, limits: _Limits) -> Any:
    """(1, C, H, W). Masks of 0 or 1 are multiplied in, which is much quicker than choosing."""
    frame, shape = graph.remember(previous, frame), frame.shape
    amount = graph.setting(SMOOTHING, Port("ratio", 0, 1, (0,))).astype(graph.floats)
    age = graph.recall("smoothing.age", (1,))
    graph.remember(age, np.minimum(age + 1, 2) * (amount > 0).astype(graph.floats))
    has_past, is_settled = np.minimum(age, 1), np.maximum(age - 1, 0)

    # The lead is the running average less the frame.
    last_change, last_lead = (graph.recall(f"smoothing.{x}", shape) for x in ("change", "lead"))
    change = graph.remember(last_change, frame - previous)
    gap = last_lead - change
    lone = _distance(gap, 1 / _LONE_PIXEL)
    moved = _patch_mean(lone, _LONE_PIXEL)

    # The second frame guesses one noise for all pixels, and the third starts to learn each one's.
    learnt = graph.recall("smoothing.noise", moved.shape)
    noise = learnt + _median(moved, limits.max_noise) * (1 - is_settled)
    # Steady motion cancels out of the difference between two changes, and noise does not.
    jitter = _patch_mean(_distance(change - last_change, 1), _JITTER_GAIN)
    plausible = np.minimum(jitter, noise * limits.moving)
    plausible = plausible.clip(limits.max_noise / _NOISE_SPAN, limits.max_noise)
    rate = is_settled * _NOISE_LEARNING_RATE
    graph.remember(learnt, noise * (has_past - rate) + plausible * rate)

    motion = np.maximum(moved, lone) / noise
    span = limits.moving - limits.still
    weight = (limits.moving - motion).clip(0, span) * (amount * has_past * (_MOST_HISTORY / span))
    return frame + graph.remember(last_lead, gap * weight)


def _distance(difference: Any, gain: float) -> Any:
    """(1, 1, H, W): its absolute value, summed over the channels, times `gain`."""
    graph, apart, (_, channels, *size) = difference.graph, np.abs(difference), difference.shape
    if channels > 1 and graph.for_cpu:  # Seven times as fast as ONNX Runtime's own sum.
        total = np.full((1, channels), gain) @ apart.reshape(channels, math.prod(size))
        return total.reshape(1, 1, *size)
    if channels > 1:
        apart = Traced(graph, graph.op("ReduceSum", apart.name, graph.integers([1])), (1, 1, *size))
    return apart if gain == 1 else apart * gain


def _patch_mean(plane: Any, gain: float) -> Any:
    """Over the pixels that the frame has, of the 5x5 around each; times `gain`."""
    graph, size = plane.graph, plane.shape[2:]
    if not graph.for_cpu:
        mean = graph.op("AveragePool", plane.name, kernel_shape=[5, 5], pads=[2] * 4)
        traced_mean: Any = Traced(graph, mean, plane.shape)
        return traced_mean * gain
    # ONNX Runtime's pooling takes thirty times as long as a convolution along each axis.
    (height, width), ones = size, graph.constant(np.ones((1, 1, 5)))
    sums = graph.op("Conv", graph.reshape(plane.name, height, 1, width), ones, pads=[2, 2])
    sums = graph.reshape(sums, 1, 1, -1)
    sums = graph.op("Conv", sums, ones, pads=[2 * width] * 2, dilations=[width])
    down, across = (1 / np.convolve(np.ones(side), np.ones(5))[2:-2] for side in size)
    shares = traced(graph, gain * down[:, None]) * across
    return Traced(graph, graph.reshape(sums, *plane.shape), plane.shape) * shares


def _median(plane: Traced, most: float) -> Any:
    """Of a grid of samples, within the noise's span. TensorRT cannot sort so many, so it counts."""
    graph, size, least = plane.graph, plane.shape[2:], most / _NOISE_SPAN
    op, levels = graph.op, graph.constant(np.geomspace(least, most, _MEDIAN_STEPS)[:, None])
    strides = [min(_MEDIAN_STRIDE, math.ceil(side / _MEDIAN_STRIDE)) for side in size]
    samples = op("Slice", plane.name, *map(graph.integers, ([0, 0], size, [2, 3], strides)))
    is_over = op("Greater", graph.reshape(samples, 1, -1), levels)
    shares = op("ReduceMean", op("Cast", is_over, to=onnx.TensorProto.FLOAT), graph.integers([1]))
    is_under_median = op("Greater", shares, graph.constant(0.5, np.float32))
    return Traced(
        graph, op("ReduceMax", op("Where", is_under_median, levels, graph.constant(least))), (1, 1)
    )

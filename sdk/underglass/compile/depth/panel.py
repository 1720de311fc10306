"""Taking a panel's crosstalk and scatter away. It runs on arrays, or is traced into the graph."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from underglass.camera.depth import TofPanel
from underglass.compile.depth.windows import enlarged
from underglass.compile.traced import Traced
from underglass.model_file import OPERATOR_DOMAIN


def without_panel(
    received: Any, known: Any, panel: TofPanel, indices: Sequence[int], exposure: Any
) -> Any:
    """(F, 2, H, W) phasors, real then imaginary, at the calibration's frequencies `indices`.

    `exposure` is a multiple of the calibration's.
    """
    crosstalk = panel.crosstalk[list(indices)]
    scene = received - exposure * np.stack([crosstalk.real, crosstalk.imag], axis=1)
    if panel.kernel is not None:
        count, _, height, width = scene.shape
        planes = _filled(scene.reshape(1, 2 * count, height, width), known)
        scene = _filtered(planes, panel.inverse[list(indices)]).reshape(*scene.shape)
    return scene * known


def _filled(planes: Any, known: Any) -> Any:
    """With each hole like its rim. Left dark, it would print through the panel's inverse.

    A hole takes the mean of the valid pixels in the smallest block around it, 2, 4, 8... pixels a
    side, that has any. Unlike a search for the nearest pixel, a graph can do that.
    """
    kept = planes * known
    # The last channel counts the valid pixels.
    levels = [_block_sums(np.concatenate([kept, known[None, None]], axis=1))]
    while max(levels[-1].shape[2:]) > 1:
        levels.append(_block_sums(levels[-1]))
    filled = levels.pop()
    for finer in reversed(levels):
        filled = finer + enlarged(filled, finer.shape[2:]) * np.maximum(1 - finer[:, -1:], 0)
    means = filled[:, :-1] / np.maximum(filled[:, -1:], 1)
    return kept + enlarged(means, known.shape) * (1 - known)


def _block_sums(planes: Any) -> Any:
    _, count, height, width = planes.shape
    if isinstance(planes, np.ndarray):
        even = np.pad(planes, [(0, 0), (0, 0), (0, height % 2), (0, width % 2)])
        pairs = even[:, :, ::2] + even[:, :, 1::2]
        return pairs[..., ::2] + pairs[..., 1::2]
    graph, margins = planes.graph, [0, 0, height % 2, width % 2]
    ones = graph.constant(np.ones((count, 1, 2, 2)))
    sums = graph.op("Conv", planes.name, ones, group=count, strides=[2, 2], pads=margins)
    return Traced(graph, sums, (1, count, math.ceil(height / 2), math.ceil(width / 2)))


def _filtered(planes: Any, response: Any) -> Any:
    """Complex planes, mirrored out to the size of the (F, rows, columns) response, through it."""
    _, count, *size = planes.shape
    spare = np.subtract(response.shape[1:], size)
    starts = spare // 2
    if isinstance(planes, np.ndarray):
        from scipy import fft

        around = [(0, 0), *zip(starts, spare - starts, strict=True)]
        mirrored = np.pad(planes[0, ::2] + 1j * planes[0, 1::2], around, "symmetric")
        scene = fft.ifft2(fft.fft2(mirrored) * response)[:, starts[0] :, starts[1] :]
        return np.stack([scene.real, scene.imag], axis=1)[..., : size[0], : size[1]]
    graph, padded = planes.graph, planes.name
    for axis in 3, 2:
        before, side = starts[axis - 2], planes.shape[axis]
        after = response.shape[axis - 1] - side - before
        places = np.pad(np.arange(side), (before, after), "symmetric")
        sources = places[:before], places[before + side :]
        margins = [graph.gather(padded, each, axis) for each in sources if len(each)]
        padded = graph.concat([*margins[:-1], padded, *margins[-1:]], axis)

    # The filter's real part acts on each plane itself, and its imaginary part on the plane's twin.
    taps = np.fft.ifft2(response.astype(np.complex128))
    shape = 1, count, response.shape[1], response.shape[2] // 2 + 1
    own = np.fft.rfft2(np.stack([taps.real, taps.real], axis=1)).reshape(shape)
    other = np.fft.rfft2(np.stack([-taps.imag, taps.imag], axis=1)).reshape(shape)
    halves = graph.several(2, "Rfft2", padded, domain=OPERATOR_DOMAIN)
    twins = [graph.gather(half, np.arange(count) ^ 1, axis=1) for half in halves]
    a, b, c, d = (Traced(graph, name, shape) for name in halves + twins)
    real = a * own.real - b * own.imag + c * other.real - d * other.imag
    imaginary = a * own.imag + b * own.real + c * other.imag + d * other.real
    whole = graph.op("Irfft2", real.name, imaginary.name, padded, domain=OPERATOR_DOMAIN)
    bounds = starts, np.add(starts, size), [2, 3]
    return Traced(graph, graph.op("Slice", whole, *map(graph.integers, bounds)), planes.shape)

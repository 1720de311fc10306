"""Checks a network's depth against what was measured: thin things stay, and flying pixels go.

Neighbours whose measurements agree are linked. A pixel with many links is solid, and one that
agrees with a solid pixel nearby lies on the same surface. The other linked pixels are a thin
surface where eight of them come together. A surface is not moved by more than its noise explains.
Whatever is left is flying, and unknown unless the network put it on a surface nearby.

It takes a fixed number of passes, where finding connected groups would need a loop.
"""

from functools import reduce

import numpy as np

from underglass.compile.depth.windows import (
    CELL_PIXELS,
    Knots,
    cell_mean,
    corners,
    enlarged,
    largest_within,
    window_sum,
)
from underglass.phase import Planes, below, centred

# Confidence is the chance that the error is under this many metres plus this share of the depth.
TOLERANCE_METRES = 0.03
TOLERANCE_SHARE = 0.01

# Each limit is the larger of so many tolerances, and so many deviations of the noise.
_AGREEING = 1.25, 6.0
_EXPLAINED = 0.6, 3.6
# With more noise than this many tolerances, the network knows better than one pixel does.
_QUIET = 0.5
# The mean of a cell's smallest step, in deviations of the noise.
_SMALLEST_STEP = 0.37
_LEAST_NOISE_SHARE = 0.02
_SOLID_LINKS = 6
# So many pixels in a window of so many cells a side are a surface.
_FEWEST_PIXELS, _GROUP_CELLS = 8, 5
_NEARBY = 2
# In turns, and so beyond any measurement.
_NOWHERE = 8.0


def tolerance(depth: Planes) -> Planes:
    return TOLERANCE_METRES + TOLERANCE_SHARE * depth


def keep_surfaces(
    measured: Planes,
    restored: Planes,
    error: Planes,
    noise: Planes,
    valid: Planes,
    period: Planes,
    is_guided: Planes,
) -> tuple[Planes, Planes, Planes]:
    """`restored` and its expected `error` once checked, and 0 where a pixel is flying, or else 1.

    The first four are (H, W), in turns of `period` metres; `noise` is the deviation of `measured`.
    If `is_guided` is 1, a pixel between two surfaces is kept as their mean, for a guide to divide.
    """
    if min(measured.shape) < 3:  # Too narrow to hold a surface.
        return restored, error, valid
    allowed = TOLERANCE_METRES / period + TOLERANCE_SHARE * measured
    marked = _marked(measured, valid)
    noise = _without_edges(noise, marked[1:-1, 1:-1])
    reach = np.maximum(_AGREEING[0] * allowed, _AGREEING[1] * noise)
    links = _links(marked, reach)
    is_sparse = links < _SOLID_LINKS
    elsewhere = is_sparse.astype(np.float32) * -_NOWHERE
    farthest, minus_nearest = (
        largest_within(each, _NEARBY) for each in (elsewhere + restored, elsewhere - restored)
    )

    def inside(turns: Planes) -> Planes:
        """How far between the nearest and the farthest solid pixel; under 0 beyond them."""
        return np.minimum(farthest - turns, turns + minus_nearest)

    margin = inside(measured)
    is_loose = (is_sparse & (reach < np.abs(margin))).astype(np.float32)
    is_alone, is_between = (
        is_loose - _in_groups(is_loose * np.minimum(links, 1)),
        below(reach, margin),
    )

    is_quiet, is_plain = below(noise, _QUIET * allowed), 1 - is_guided
    is_surface, moved = 1 - np.maximum(is_alone, is_between), np.abs(centred(measured - restored))
    is_trusted = is_quiet * np.maximum(is_surface, is_guided)
    slack = (_EXPLAINED[0] * is_plain) * allowed
    explained = np.maximum(slack, _EXPLAINED[1] * noise)
    # However noisy, a surface is not moved so far that it would disagree with its measurement.
    is_held = np.maximum(is_trusted * below(explained, moved), is_surface * below(reach, moved))
    is_adrift = below(slack - is_guided, np.abs(inside(restored)))
    is_flying = is_quiet * is_alone * (is_adrift - is_guided * is_between)
    return (
        restored + is_held * (measured - restored),
        np.minimum(np.maximum(error, is_held * noise), noise + (1 - is_trusted)),
        1 - is_flying,
    )


def _marked(measured: Planes, valid: Planes) -> Planes:
    """With a rim. There, and where missing, pixels agree with nothing: not even with each other."""
    rows, columns = np.indices(np.add(measured.shape, 2), sparse=True)
    nowhere = (_NOWHERE * (1 + rows % 2 + 2 * (columns % 2))).astype(np.float32)
    return np.pad(measured, 1) + nowhere * (1 - np.pad(valid, 1))


def _steps(a: Planes, b: Planes, c: Planes, d: Planes) -> list[Planes]:
    """Between the corners of squares: across, down, and along both diagonals."""
    return [np.abs(one - other) for one, other in ((a, b), (a, c), (a, d), (b, c))]


def _without_edges(noise: Planes, measured: Planes) -> Planes:
    """The network takes thin things for noise. A cell's smallest step crosses no edge."""
    smallest, knots = reduce(np.minimum, _steps(*corners(measured))), Knots(*noise.shape)
    ratios = (smallest / corners(noise)[0]).clip(0, 4 * _SMALLEST_STEP)
    shares = (knots.mean(ratios) / _SMALLEST_STEP).clip(_LEAST_NOISE_SHARE, 1)
    return noise * enlarged(knots.spread(shares), noise.shape)


def _links(marked: Planes, reach: Planes) -> Planes:
    """How many of its eight neighbours agree with each pixel."""
    steps = _steps(marked[:-1, :-1], marked[:-1, 1:], marked[1:, :-1], marked[1:, 1:])
    limit = np.pad(reach, 1)[:-1, :-1]
    across, down, falling, rising = (below(step, limit) for step in steps)
    return (
        (across + down + falling)[1:, 1:]
        + (across + rising)[1:, :-1]
        + (down + rising)[:-1, 1:]
        + falling[:-1, :-1]
    )


def _in_groups(pixels: Planes) -> Planes:
    """Those of the pixels that are 1, and that share a window with enough others."""
    most = largest_within(window_sum(cell_mean(pixels), _GROUP_CELLS), _GROUP_CELLS // 2)
    return pixels * enlarged(below((_FEWEST_PIXELS - 0.5) / CELL_PIXELS, most), pixels.shape)

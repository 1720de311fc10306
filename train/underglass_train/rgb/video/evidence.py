"""What a capture says against a guess at its flare, traced back through the kernel to the lamps.

A scene has few edges, and they have nothing to do with the flare's. So the best guess leaves the
remainder with the least of them, and the slope of that measure says which way each lamp is off.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from underglass_train.rgb.layers import resize
from underglass_train.rgb.universal.cells import enlarged, grey, local_mean
from underglass_train.rgb.universal.spreading import Spreader

MARGIN = 12
"""Cells around the frame in which lamps are looked for."""
_NEAR, _FAR = 2, 3
"""Edges are differences over so many samples at half size, and at quarter size."""
_FAINT_EDGE = 0.012
"""Over the root of the level. Any stronger edge counts as much as this one."""
_OVERSHOOT = 0.3
_FAINT_SLOPE = 0.05
_SIZE_MEMORY, _LEAST_SIZE = 0.72, 3e-5


class Slopes(NamedTuple):
    """Each is about -1 to 1, and positive where more would fit better. All have the margin."""

    fine: Tensor
    """One plane at half size, for all colours."""
    near: Tensor
    """Three at quarter size, for the light within 3 cells as a whole."""
    wide: Tensor
    """Five: the same within 12 cells, and then for the two kinds of drift."""
    size: Tensor
    """What the fine slope has lately been, by which all are divided. It spans powers of ten."""


class Fit(NamedTuple):
    """How well a flare explains the capture, as far as its own edges show it."""

    misfit: Tensor
    """The share by which each colour is too weak in each place."""
    remaining: Tensor
    """The logarithm of the remainder's edges over the flare's, where the flare has any."""
    overall: Tensor
    """(N, 1, 1, 1): the same for the whole frame."""


def pull_of(rest: Tensor, captured: Tensor, clear: Tensor) -> Tensor:
    """Where more flare would take edges out of `rest`, which is (N, 3, H, W), at half size.

    `clear` is 0 where a pixel is clipped.
    """
    scale = clear / (grey(captured).relu() + 0.02).sqrt()
    near = _against_edges(rest, scale, _NEAR)
    share = functional.avg_pool2d(clear, 2)
    coarse = functional.avg_pool2d(rest * clear, 2) / (share + 1e-3)
    far = _against_edges(coarse, functional.avg_pool2d(scale, 2), _FAR)
    # Flare that outshines the capture is wrong, edges or none.
    overshoot = (rest * (scale / _FAINT_EDGE) + 1).clamp(-1.0, 0.0) * (_OVERSHOOT * scale)
    return near + enlarged(0.5 * far) + overshoot


def slopes_of(
    pull: Tensor, lamps: Tensor, drift: Tensor, kernels: Spreader, earlier_size: Tensor
) -> Slopes:
    """`lamps` and `drift` are the guess, at half size with the margin, as `earlier_size` is."""
    of_light, of_drift = kernels.trace(with_margin(pull, 2))
    of_light = (of_light + 2 * grey(of_drift * drift)) * lamps
    weight = grey(lamps)
    fine = grey(of_light) / (weight + 1e-5)
    size = (earlier_size * earlier_size).lerp(fine * fine, 1 - _SIZE_MEMORY).sqrt() + _LEAST_SIZE
    parts = of_light, of_drift * weight, size * weight
    near = local_mean(torch.cat([functional.avg_pool2d(part, 2) for part in parts], 1))
    wide = local_mean(functional.avg_pool2d(near, 4))
    return Slopes(
        fine * (0.5 / size),
        _squashed(near[:, :3] / (near[:, 5:] + 1e-4)),
        resize(_squashed(wide[:, :5] / (wide[:, 5:] + 1e-4)), near.shape[2:]),
        size,
    )


def fit_of(rest: Tensor, flare: Tensor, clear: Tensor) -> Fit:
    """All are at quarter size. `clear` is 0 where a cell is clipped."""
    left, lobes = ((planes - local_mean(planes)) * clear for planes in (rest, flare))
    products = torch.cat([left * lobes, left * left, lobes * lobes], 1)
    shared, left, lobes = local_mean(products).chunk(3, dim=1)
    misfit = (shared / (lobes + 0.2 * left + 1e-5)).clamp(-1.0, 1.0)
    left, lobes = grey(left) + 1e-5, grey(lobes)
    weight = lobes / (lobes + 1e-3)
    remaining = weight * (left / (lobes + 1e-5)).log()
    overall = remaining.sum((2, 3), keepdim=True) / (weight.sum((2, 3), keepdim=True) + 5)
    return Fit(misfit, remaining, overall)


def with_margin(planes: Tensor, scale: int = 1, value: float = 0.0) -> Tensor:
    return functional.pad(planes, (scale * MARGIN,) * 4, value=value)


def continued(planes: Tensor) -> Tensor:
    """With the frame's edge repeated over the margin."""
    return functional.pad(planes, (MARGIN,) * 4, mode="replicate")


def in_frame(planes: Tensor, scale: int = 1) -> Tensor:
    margin = scale * MARGIN
    return planes[:, :, margin:-margin, margin:-margin]


def _against_edges(planes: Tensor, scale: Tensor, gap: int) -> Tensor:
    pulls = []
    for axis, before, after in (2, (0, 0, gap, 0), (0, 0, 0, gap)), (3, (gap, 0), (0, gap)):
        length = planes.shape[axis] - gap
        weight = scale.narrow(axis, gap, length).minimum(scale.narrow(axis, 0, length))
        edges = planes.narrow(axis, gap, length) - planes.narrow(axis, 0, length)
        pull = (edges * (weight / _FAINT_EDGE)).clamp(-1.0, 1.0) * weight
        pulls.append(functional.pad(pull, before) - functional.pad(pull, after))
    return pulls[0] + pulls[1]


def _squashed(slope: Tensor) -> Tensor:
    """Towards its root, since the slopes within a large lamp nearly cancel."""
    return (slope / (slope.abs() + _FAINT_SLOPE).sqrt()).clamp(-2.0, 2.0)

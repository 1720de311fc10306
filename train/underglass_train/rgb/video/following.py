"""How the bright parts of a scene have moved since the last frame, and moving the lamps along."""

import torch
from torch import Tensor
from torch.nn import functional

from underglass_train.rgb.layers import resize
from underglass_train.rgb.universal.cells import grey, local_mean

_POOLED_PIXELS = 8
_FASTEST = 2.0
"""In pooled samples for each frame."""
_WHOLE_FRAME_SHARE = 0.1
"""A place with no edges of its own moves as the frame does."""


def flow_between(before: Tensor, now: Tensor) -> Tensor:
    """Lucas and Kanade's flow, across and down in pixels, from two frames at quarter size."""
    pair = torch.cat([grey(frame) for frame in (before, now)], 1)
    before, now = local_mean(functional.avg_pool2d(pair, 2)).chunk(2, dim=1)
    wide = functional.pad(before + now, (1, 1, 1, 1), mode="replicate")
    across = (wide[:, :, 1:-1, 2:] - wide[:, :, 1:-1, :-2]) / 4
    down = (wide[:, :, 2:, 1:-1] - wide[:, :, :-2, 1:-1]) / 4
    # Blurred about as much as those differences blur the slopes.
    loss = (before - now + local_mean(before - now)) / 2
    products = [across * across, across * down, down * down, across * loss, down * loss]
    sums = local_mean(local_mean(functional.avg_pool2d(torch.cat(products, 1), 2)))
    xx, xy, yy, x, y = (sums + _WHOLE_FRAME_SHARE * sums.mean((2, 3), keepdim=True)).chunk(5, 1)
    xx, yy = (part + 0.01 * (xx + yy) + 1e-6 for part in (xx, yy))
    flow = torch.cat([yy * x - xy * y, xx * y - xy * x], 1) / (xx * yy - xy * xy)
    return resize(_POOLED_PIXELS * flow.clamp(-_FASTEST, _FASTEST), pair.shape[2:])


def moved(planes: Tensor, flow: Tensor) -> Tensor:
    """`planes` are at half size, and `flow` covers them at any size."""
    height, width = planes.shape[2:]
    across, down = resize(flow, (height, width)).unbind(1)
    x = (2 * torch.arange(width, device=flow.device) + 1 - across) / width - 1
    y = (2 * torch.arange(height, device=flow.device)[:, None] + 1 - down) / height - 1
    grid = torch.stack([x, y], -1)
    return functional.grid_sample(planes, grid, padding_mode="border", align_corners=False)

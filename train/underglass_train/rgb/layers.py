"""The small layers that UCMNet's blocks share. Features are (N, C, H, W) throughout."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from underglass.vocabulary import Precision


def conv(inputs: int, outputs: int, size: int, *, bias: bool = True) -> nn.Conv2d:
    """A convolution whose zero padding keeps the frame's size."""
    return nn.Conv2d(inputs, outputs, size, padding=size // 2, bias=bias)


def depthwise(width: int, *, bias: bool = True) -> nn.Conv2d:
    """A 3x3 convolution of each channel by itself."""
    return nn.Conv2d(width, width, 3, padding=1, groups=width, bias=bias)


def exact_conv(
    planes: Tensor, weight: Tensor, bias: Tensor | None = None, stride: int = 1, groups: int = 1
) -> Tensor:
    """In FP32 even under mixed precision, for what carries the picture itself."""
    with torch.autocast(planes.device.type, enabled=False):
        return functional.conv2d(planes.float(), weight, bias, stride, groups=groups)


def resize(planes: Tensor, size: Sequence[int]) -> Tensor:
    """Bilinear, with half-pixel centres and no antialiasing, to (height, width)."""
    return functional.interpolate(planes, size=tuple(size), mode="bilinear")


class InFloat(nn.Module):
    """Calls a function, whose work stays in FP32 within a module that allows less."""

    lowest_precision: Precision = "fp32"

    def forward(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return function(*arguments)


class ChannelNorm(nn.LayerNorm):
    """Normalises each pixel over its channels, then scales and shifts it."""

    lowest_precision: Precision = "fp32"  # the variance and its epsilon both leave FP16's range

    def forward(self, features: Tensor) -> Tensor:
        return super().forward(features.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


class UnitLength(nn.Module):
    """Scales vectors along the last axis to length 1. A zero vector stays zero."""

    lowest_precision: Precision = "fp32"  # a sum of squares

    def forward(self, vectors: Tensor) -> Tensor:
        vectors = vectors.float()
        return vectors / (vectors * vectors).sum(-1, keepdim=True).clamp_min(1e-24).sqrt()

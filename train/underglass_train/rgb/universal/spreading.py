"""Convolution by spectrum, for kernels as wide as a good part of the frame."""

from functools import reduce

import torch
from torch import Tensor
from torch.nn import functional

from underglass_train.fourier import irfft2, rfft2

# An FFT is quick where a side has only small factors.
_SIDE_MULTIPLES = (48, 64, 80)

Spectrum = tuple[Tensor, Tensor]


class Spreader:
    """Centred kernels, (N or 1, K, n, n), ready for planes of one height and width.

    A canvas is longer than the planes by the kernels' reach, so that no light wraps around,
    except from one side's `margin` into the other's.
    """

    def __init__(self, kernels: Tensor, height: int, width: int, margin: int = 0) -> None:
        side = kernels.shape[2]
        self._reach, self._size = side // 2, (height, width)
        self._canvas = [
            _quick_side(torch.sym_max(length + torch.sym_max(self._reach - margin, 0), side))
            for length in self._size
        ]
        taps = functional.pad(kernels, (0, self._canvas[1] - side, 0, self._canvas[0] - side))
        # The middle goes to the origin.
        for axis, length in zip((2, 3), self._canvas, strict=True):
            spans = (self._reach, length), (0, self._reach)
            places = torch.cat([torch.arange(*span, device=kernels.device) for span in spans])
            taps = taps.index_select(axis, places)
        self._real, self._imaginary = _spectrum(taps)

    def flare(self, light: Tensor, drift: Tensor) -> Tensor:
        """The first three kernels spread `light`; the next three and the last, its drift.

        Drift is a small correction, so it takes every lamp as white, and needs two planes, not six.
        """
        canvas = self._on_black(light)
        real, imaginary = self._product(_spectrum(canvas), 0)
        drifting = _spectrum(self._on_black(light.mean(1, keepdim=True) * drift))
        for kind in (0, 1):
            plane = tuple(part[:, kind : kind + 1] for part in drifting)
            more = self._product((plane[0], plane[1]), 1 + kind)
            real, imaginary = real + more[0], imaginary + more[1]
        return self._cropped(irfft2(real, imaginary, canvas))

    def probe(self, planes: Tensor) -> Tensor:
        """Five planes: each colour by its own kernel, then their mean by the two of the drift."""
        canvas = self._on_black(planes)
        spectrum = _spectrum(canvas)
        grey = spectrum[0].mean(1, keepdim=True), spectrum[1].mean(1, keepdim=True)
        # Green stands for all three.
        kernels = (torch.cat([k[:, 4:5], k[:, 7:8]], 1) for k in (self._real, self._imaginary))
        drift = _times(grey, (next(kernels), next(kernels)))
        colours = self._product(spectrum, 0)
        return torch.cat(
            [
                self._cropped(irfft2(*colours, canvas)),
                self._cropped(irfft2(*drift, canvas[:, :2])),
            ],
            1,
        )

    def trace(self, planes: Tensor) -> tuple[Tensor, Tensor]:
        """The reverse of `flare`: what light in each place would meet, and each kind of drift."""
        canvas = self._on_black(planes)
        a, b = _spectrum(canvas)
        colours, *drifts = ((a * c + b * d, b * c - a * d) for c, d in map(self._kernels, range(3)))
        real, imaginary = (
            torch.cat([drift[part].mean(1, keepdim=True) for drift in drifts], 1) for part in (0, 1)
        )
        return (
            self._cropped(irfft2(*colours, canvas)),
            self._cropped(irfft2(real, imaginary, canvas[:, :2])),
        )

    def filter(self, picture: Tensor, mix: Tensor) -> Tensor:
        """Convolves a picture that goes on past its edge. `mix` weighs each three kernels."""
        groups = range(mix.shape[1])
        real, imaginary = (
            reduce(torch.add, (part[:, 3 * n : 3 * n + 3] * mix[:, n : n + 1] for n in groups))
            for part in (self._real, self._imaginary)
        )
        (height, width), lead = self._size, self._reach // 2
        after = self._canvas[0] - height - lead, self._canvas[1] - width - lead
        canvas = functional.pad(picture, (lead, after[1], lead, after[0]), mode="replicate")
        whole = irfft2(*_times(_spectrum(canvas), (real, imaginary)), canvas)
        return whole.narrow(2, lead, height).narrow(3, lead, width)

    def _product(self, spectrum: Spectrum, group: int) -> Spectrum:
        return _times(spectrum, self._kernels(group))

    def _kernels(self, group: int) -> Spectrum:
        colours = slice(3 * group, 3 * group + 3)
        return self._real[:, colours], self._imaginary[:, colours]

    def _on_black(self, planes: Tensor) -> Tensor:
        height, width = self._size
        return functional.pad(planes, (0, self._canvas[1] - width, 0, self._canvas[0] - height))

    def _cropped(self, canvas: Tensor) -> Tensor:
        return canvas.narrow(2, 0, self._size[0]).narrow(3, 0, self._size[1])


def _quick_side(least: int) -> int:
    return reduce(torch.sym_min, ((least + step - 1) // step * step for step in _SIDE_MULTIPLES))


def _spectrum(canvas: Tensor) -> Spectrum:
    """Each part lies together in memory, where a CPU multiplies it several times as fast."""
    real, imaginary = rfft2(canvas)
    return real.contiguous(), imaginary.contiguous()


def _times(first: Spectrum, second: Spectrum) -> Spectrum:
    (a, b), (c, d) = first, second
    return a * c - b * d, a * d + b * c

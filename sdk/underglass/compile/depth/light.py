"""One frequency's light, with what is known of its noise and of the panel's part in it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from underglass.compile.depth.windows import Knots, corners
from underglass.compile.traced import Traced
from underglass.phase import Planes

TINY = 1e-12
POOL = 3
"""In cells: the side of the window in which faint light, or a faint change, is looked for."""
# Of the modulus: with less noise than this, a frame counts as free of it.
_LEAST_NOISE = 1e-3
# A cell with more than this many times the usual energy holds an edge.
_EDGE = 6.0


class Phasor(NamedTuple):
    """Two planes, kept apart since ONNX Runtime broadcasts over a leading axis slowly."""

    real: Planes
    imaginary: Planes

    def dot(self, other: "Phasor") -> Planes:
        return self.real * other.real + self.imaginary * other.imaginary

    def cross(self, other: "Phasor") -> Planes:
        return self.real * other.imaginary - self.imaginary * other.real

    def energy(self) -> Planes:
        return self.dot(self)

    def times(self, factor: Planes) -> "Phasor":
        return Phasor(self.real * factor, self.imaginary * factor)

    def plus(self, other: "Phasor") -> "Phasor":
        return Phasor(self.real + other.real, self.imaginary + other.imaginary)

    def minus(self, other: "Phasor") -> "Phasor":
        return Phasor(self.real - other.real, self.imaginary - other.imaginary)

    def map(self, function: Callable[[Planes], Planes]) -> "Phasor":
        return Phasor(function(self.real), function(self.imaginary))

    def stacked(self) -> Planes:
        """(1, 2, H, W), as a network takes it."""
        return np.concatenate([plane[None, None] for plane in self], axis=1)

    @classmethod
    def unstacked(cls, planes: Planes) -> "Phasor":
        size = planes.shape[2:]
        if isinstance(planes, Traced):
            names = planes.graph.split(planes.name, 2, axis=1)
            return cls(*(Traced(planes.graph, x, (1, 1, *size)).reshape(*size) for x in names))
        return cls(*planes[0])

    @classmethod
    def polar(cls, metres: Planes, period: Planes) -> "Phasor":
        """Of modulus 1."""
        phase = metres * (math.tau / period)
        return cls(np.cos(phase), np.sin(phase))


class Stray(NamedTuple):
    """What a panel added, in counts. Each was taken away only as well as it was known."""

    crosstalk: Phasor
    scatter: Phasor
    glare: Planes
    """The most that clipped pixels scattered here. Its phase is unknown, so it is still there."""


@dataclass(frozen=True, eq=False)
class Light:
    period: Any
    """In metres."""
    scene: Phasor
    """(H, W) counts, 0 where invalid."""
    variance: Planes
    """For each cell: of the noise in each part of a pixel's phasor, as the sensor received it."""
    pixel_gain: float = 1.0
    """What undoing a panel multiplied that variance by, in one pixel."""
    pooled_gain: float = 1.0
    """Likewise, in the sum of a window of `POOL`."""
    stray: Stray | None = None

    def within(self, valid: Planes) -> "Light":
        return replace(self, scene=self.scene.times(valid))


def noise_variance(received: Phasor, valid: Planes, knots: Knots) -> Planes:
    """At each knot, from the cells' twist, in which slopes and upright edges cancel.

    A geometric mean, which edges barely move, tells which cells to take the plain mean of.
    """
    is_whole = reduce(np.multiply, corners(valid))
    parts = [corners(plane) for plane in received]
    twist, first = Phasor(*(a - b - c + d for a, b, c, d in parts)), Phasor(*(x[0] for x in parts))
    energy = twist.energy() * (1 / 8) + first.energy() * _LEAST_NOISE**2
    share = np.maximum(knots.mean(is_whole), 1e-6)
    typical = np.exp(knots.mean(np.log(np.maximum(energy, TINY)) * is_whole) / share)
    most = knots.spread(typical * (_EDGE * math.exp(np.euler_gamma)))
    return knots.mean(np.minimum(energy, most) * is_whole) / share

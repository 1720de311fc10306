"""Soft shapes on a canvas: (H, W, 4) floats of sRGB from 0 to 1, multiplied by their alpha."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

Canvas = NDArray[Any]
Outline = NDArray[Any]
Colour = tuple[int, int, int]


def blank(width: int, height: int) -> Canvas:
    return np.zeros((height, width, 4), np.float32)


def box(left: float, top: float, right: float, bottom: float) -> Outline:
    return np.array([(left, top), (right, top), (right, bottom), (left, bottom)])


def oval(x: float, y: float, across: float, down: float, turn: float = 0) -> Outline:
    angles = np.linspace(0, 2 * np.pi, 48, endpoint=False)
    points = (across * np.cos(angles) + 1j * down * np.sin(angles)) * np.exp(1j * turn)
    return np.column_stack([x + points.real, y + points.imag])


def curve(*numbers: float) -> Outline:
    """A closed shape inside the polygon x, y, x, y..., with its corners cut until it is smooth."""
    points: Outline = np.reshape(numbers, (-1, 2))
    for _ in range(4):
        following = np.roll(points, -1, axis=0)
        points = np.hstack([3 * points + following, points + 3 * following]).reshape(-1, 2) / 4
    return points


def paint(
    canvas: Canvas,
    outline: Outline,
    colour: Sequence[float],
    blur: float = 0.6,
    *,
    tint: float | None = None,
) -> None:
    """Fills an outline. With `tint`, it only shades what is there already, by that share."""
    low = np.maximum(outline.min(axis=0) - 3 * blur - 1, 0).astype(int)
    high = (outline.max(axis=0) + 3 * blur + 2).astype(int)
    part = canvas[low[1] : high[1], low[0] : high[0]]
    mask = np.zeros(part.shape[:2], np.uint8)
    cv2.fillPoly(mask, [np.rint(16 * (outline - low)).astype(np.int32)], (255,), cv2.LINE_AA, 4)
    cover = cv2.GaussianBlur(mask / np.float32(255), (0, 0), blur)[..., None]
    ink = np.array([*colour, 255], np.float32) / 255
    part += cover * (ink - part) if tint is None else tint * cover * (ink * part[..., 3:] - part)

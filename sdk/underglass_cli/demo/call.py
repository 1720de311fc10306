"""A generated clip of a video call in the evening: a person in a study, under bare lamps."""

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from underglass.transfer import Floats, to_linear
from underglass_cli.demo import caller
from underglass_cli.demo.drawing import Canvas, blank, box, curve, oval, paint

_WIDTH, _HEIGHT = 1280, 720
_NECK = (640, 470)
_LAMPS = (((300, 130), (150, 125, 85)), ((930, 96), (190, 170, 130)), ((1190, 500), (60, 70, 80)))
"""Each one's place, and its light in full scales."""
_LAMP_SIGMA = 2.0
"""In pixels of the frame, so that a lamp casts the same flare at any size."""
_EXPOSURE = 0.7
_WOOD, _IRON, _PAPER = (128, 86, 56), (34, 34, 42), (226, 222, 210)
_PAINTS = ((190, 66, 58), (226, 160, 60), (70, 140, 104), (62, 110, 176), (214, 204, 184))


class Call:
    """An endless loop, in which the person sways and talks."""

    def __init__(self, size: tuple[int, int]) -> None:
        self._size = size
        self._scale = max(size[0] / _WIDTH, size[1] / _HEIGHT)
        self._study, self._body, self._head = _study(), caller.body(), caller.resting_head()

    def lit(self, phase: float) -> Floats:
        """HxWx3 linear light at `phase`, from 0 to 1, with lamps far above full scale."""
        canvas, turn = self._study.copy(), 2 * np.pi * phase
        neck = np.add(_NECK, (34 * np.sin(turn), 4 * np.sin(2 * turn)))
        _place(canvas, self._body, caller.BODY_PIVOT, neck, -2 * np.sin(turn))
        head = caller.speaking(self._head, phase)
        _place(canvas, head, caller.HEAD_PIVOT, neck, -5 * np.sin(turn + 0.8))
        width, height = (max(round(side / self._scale), 1) for side in self._size)
        corner = np.array([_WIDTH - width, _HEIGHT - height]) // 2
        view = canvas[corner[1] : corner[1] + height, corner[0] : corner[0] + width, :3]
        small: Canvas = cv2.resize(view, self._size, interpolation=cv2.INTER_AREA)
        light = _EXPOSURE * to_linear(small, "srgb")
        for place, colour in _LAMPS:
            across, down = (
                np.exp(-0.5 * ((np.arange(side) - centre) / _LAMP_SIGMA) ** 2)
                for side, centre in zip(self._size, (place - corner) * self._scale, strict=True)
            )
            light += np.outer(down, across)[..., None] * colour
        return light


def _place(
    canvas: Canvas, part: Canvas, pivot: tuple[int, int], place: Canvas, degrees: float
) -> None:
    move: Canvas = cv2.getRotationMatrix2D(pivot, degrees, 1)
    move[:, 2] += place - pivot
    moved: Canvas = cv2.warpAffine(part, move, (_WIDTH, _HEIGHT))
    canvas += moved - moved[..., 3:] * canvas


def _study() -> Canvas:
    canvas, rng = blank(_WIDTH, _HEIGHT), np.random.default_rng(3)
    canvas[:] = np.array([112, 104, 112, 255]) / 255
    for (x, y), _ in _LAMPS:
        paint(canvas, oval(x, y + 60, 150, 150), (214, 180, 140), 50, tint=0.5)
    _draw_window(canvas, rng)
    _draw_shelves(canvas, rng)
    _draw_notice(canvas)
    for (x, y), _ in _LAMPS[:2]:
        paint(canvas, box(x - 1, 0, x + 1, y), _IRON)
        paint(canvas, np.add([(-9, -44), (9, -44), (44, -8), (-44, -8)], (x, y)), _IRON)
    x, y = _LAMPS[2][0]
    paint(canvas, box(x + 30, y - 20, x + 34, 640), _IRON)
    paint(canvas, oval(x + 8, y - 18, 36, 13, 0.2), _IRON)
    for (x, y), _ in _LAMPS:
        paint(canvas, oval(x, y, 9, 9), (255, 244, 220), 1.5)
    return canvas


def _draw_window(canvas: Canvas, rng: np.random.Generator) -> None:
    paint(canvas, box(50, 180, 400, 540), _PAPER)
    dusk = np.linspace((26, 36, 84, 255), (150, 96, 120, 255), 336) / 255
    canvas[192:528, 62:388] = dusk[:, None]
    for left in range(62, 380, 54):
        top = int(rng.integers(340, 450))
        paint(canvas, box(left, top, left + 50, 527), (24, 26, 46))
        for y, x in np.ndindex((520 - top) // 18, 3):
            if rng.random() < 0.45:
                canvas[top + 8 + 18 * y :, left + 8 + 14 * x :][:9, :7, :3] = (1, 0.84, 0.5)
    for bar in (box(222, 190, 228, 530), box(60, 318, 390, 324), box(36, 536, 414, 552)):
        paint(canvas, bar, _PAPER)
    for turn in np.linspace(-2.7, -0.45, 9):
        x, y = 130 + 70 * np.cos(turn), 640 + 90 * np.sin(turn)
        paint(canvas, oval(x, y, 62, 14, turn), (48, int(rng.integers(96, 150)), 70))
    paint(canvas, curve(70, 630, 70, 630, 190, 630, 190, 630, 170, 780, 90, 780), (184, 100, 68))


def _draw_shelves(canvas: Canvas, rng: np.random.Generator) -> None:
    for floor, end in ((290, 1250), (430, 1250), (640, 1110)):
        paint(canvas, box(1000, floor + 10, _WIDTH, floor + 26), _IRON, 8, tint=0.5)
        paint(canvas, box(990, floor, _WIDTH, floor + 13), _WOOD)
        left = 1004
        while left < end:
            right, top = left + int(rng.integers(14, 30)), floor - int(rng.integers(66, 104))
            paint(canvas, box(left, top, right - 3, floor - 1), _PAINTS[rng.integers(len(_PAINTS))])
            for y in (top + 12, top + 19, floor - 16):
                paint(canvas, box(left + 3, y, right - 6, y + 1), _PAPER)
            left = right


def _draw_notice(canvas: Canvas) -> None:
    paint(canvas, box(812, 226, 968, 396), _WOOD)
    sheet = Image.new("RGBA", (140, 154), _PAPER)
    lines = ("Tuesday", "9:30 Review", "11:00 Planning", "14:15 Samples", "17:45 Train")
    for row, line in enumerate(lines):
        font = ImageFont.load_default(17 if row else 25)
        ImageDraw.Draw(sheet).text((10, 32 + 27 * row), line, _IRON, font, anchor="ls")
    canvas[234:388, 820:960] = np.asarray(sheet) / 255

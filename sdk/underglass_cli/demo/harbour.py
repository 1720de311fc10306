"""A generated clip of a harbour at dusk, with what a panel harms most: lamps, text and lines."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from underglass.transfer import Floats, to_linear, to_unit

Canvas = NDArray[Any]
Colour = tuple[int, int, int]

# Everything is drawn at this size, in sRGB, and then reduced, which smooths its edges.
_WIDTH, _HEIGHT, _SHORE = 1536, 864, 640
_SKY = ((36, 72, 150), (86, 132, 200), (204, 166, 186), (255, 196, 128), (255, 222, 160))
_PAINTS = (
    (226, 68, 60),
    (250, 160, 50),
    (250, 222, 84),
    (70, 180, 110),
    (56, 140, 220),
    (150, 96, 200),
)
_WHITE, _LAMP, _STEEL = (245, 243, 238), (255, 236, 176), (34, 36, 54)
_NIGHTFALL = 0.45
_LAMP_SIGMA = 2.0
"""In pixels of the frame, so that a lamp casts the same flare at any size."""


class Harbour:
    """An endless loop, in which a wheel turns, a balloon drifts and the water ripples."""

    def __init__(self, size: tuple[int, int]) -> None:
        self._size = size
        rng = np.random.default_rng(7)
        self._backdrop = _sky(rng)
        _draw_mountains(self._backdrop, rng)
        _draw_town(self._backdrop, rng)
        _draw_sign(self._backdrop)

    def frame(self, phase: float) -> Canvas:
        """HxWx3 uint8 sRGB at `phase`, from 0 to 1, of the loop."""
        land = self._backdrop.copy()
        _draw_wheel(land, phase)
        _draw_balloon(land, phase)
        return _crop_and_resize(np.vstack([land, _reflect(land, phase)]), self._size)

    def unlit(self, phase: float) -> Floats:
        """That frame in linear light."""
        return to_linear(to_unit(self.frame(phase)), "srgb")

    def lit(self, phase: float) -> Floats:
        """The same view later on, in linear light, with lamps of up to 250 times full scale."""
        light = _NIGHTFALL * self.unlit(phase)
        scale = max(self._size[0] / _WIDTH, self._size[1] / _HEIGHT)
        for place, colour in _lamps(phase):
            x, y = (place - (_WIDTH / 2, _HEIGHT / 2)) * scale + np.divide(self._size, 2)
            rows, columns = (_glow(*axis) for axis in zip((y, x), light.shape, strict=False))
            near = np.ix_(rows > 1e-6, columns > 1e-6)
            light[near] += (rows[near[0]] * columns[near[1]])[..., None] * colour
        return light


def _lamps(phase: float) -> list[tuple[Canvas, Colour]]:
    """The balloon's burner, two on the wheel, a searchlight on the quay and a passing drone."""
    turn = 2 * np.pi * phase
    hub, spoke = np.array([1180, 390]), 161 * np.array([np.cos(turn / 2), np.sin(turn / 2)])
    return [
        (_balloon_centre(phase) + np.array([0, 108]), (150, 95, 40)),
        (hub + spoke, (55, 65, 80)),
        (hub - spoke, (55, 65, 80)),
        (np.array([170, 600]), (120, 110, 90)),
        (np.array([800 + 190 * np.cos(turn), 170 + 60 * np.sin(2 * turn)]), (250, 250, 250)),
    ]


def _glow(centre: float, length: int) -> Canvas:
    return np.exp(-0.5 * ((np.arange(length) - centre) / _LAMP_SIGMA) ** 2)


def _noise(rng: np.random.Generator, height: int, width: int, cells: tuple[int, int]) -> Canvas:
    """(height, width) fractal noise of about unit spread, whose coarsest grid is `cells`."""
    total = np.zeros((height, width), np.float32)
    for octave in range(6):
        grid = rng.standard_normal((cells[0] << octave, cells[1] << octave), np.float32)
        total += cv2.resize(grid, (width, height), interpolation=cv2.INTER_CUBIC) * 0.55**octave
    return total


def _sky(rng: np.random.Generator) -> Canvas:
    y, x = np.ogrid[:_SHORE, :_WIDTH]
    stops = np.linspace(0, _SHORE * 0.8, len(_SKY))
    sky = np.dstack([np.interp(y, stops, channel) for channel in zip(*_SKY, strict=True)])
    cloud = np.clip(_noise(rng, _SHORE, _WIDTH, (9, 5)) * 0.45 - 0.1, 0, 0.8)[..., None]
    sky = sky + cloud * (np.array([255, 214, 196]) - sky)
    from_sun = np.hypot(x - 800, y - 315)[..., None]
    sky += np.exp(-from_sun / 120) * (150, 110, 50) + np.clip(36 - from_sun, 0, 1) * 255
    return sky.clip(0, 255).astype(np.uint8)


def _draw_mountains(canvas: Canvas, rng: np.random.Generator) -> None:
    rows = np.arange(_SHORE)[:, None]
    for level, colour in ((385, (150, 128, 168)), (450, (98, 96, 144)), (525, (54, 78, 104))):
        ridge = level + 34 * _noise(rng, 1, _WIDTH, (1, 7))
        rock = 7 * _noise(rng, _SHORE, _WIDTH, (10, 30)) + 0.16 * (rows - ridge)
        inside = rows > ridge
        canvas[inside] = (rock[inside, None] + colour).clip(0, 255)


def _draw_town(canvas: Canvas, rng: np.random.Generator) -> None:
    left = 0
    while left < _WIDTH:
        width = 16 * int(rng.integers(3, 7)) + 8
        top = _SHORE - int(rng.integers(60, 130 if 620 < left < 1400 else 250))
        wall = (
            np.array(_PAINTS[rng.integers(len(_PAINTS))]) * 0.38 + rng.integers(18, 70)
        ).tolist()
        cv2.rectangle(canvas, (left, top), (left + width, _SHORE), wall, cv2.FILLED)
        cv2.rectangle(canvas, (left - 2, top - 5), (left + width + 2, top), _STEEL, cv2.FILLED)
        for y in range(top + 12, _SHORE - 24, 22):
            for x in range(left + 8, left + width - 8, 16):
                canvas[y : y + 12, x : x + 8] = _LAMP if rng.random() < 0.5 else _STEEL
        left += width + int(rng.integers(2, 12))
    canvas[-12:] = _STEEL
    for x in range(30, _WIDTH, 74):
        cv2.circle(canvas, (x, _SHORE - 14), 5, (255, 255, 255), cv2.FILLED, cv2.LINE_AA)


def _draw_sign(canvas: Canvas) -> None:
    left, top, width = 330, 372, 400
    picture = Image.fromarray(canvas)
    draw = ImageDraw.Draw(picture)
    for post in (left + 50, left + width - 58):
        draw.rectangle((post, top, post + 8, _SHORE), _STEEL)
    draw.rounded_rectangle((left, top, left + width, top + 176), 10, _WHITE, _STEEL, 5)
    lines = (("underglass", 62, 46), ("Ferries 18:05  18:40  19:15  19:50", 23, 106))
    for text, size, y in lines:
        font = ImageFont.load_default(size)
        draw.text((left + width / 2, top + y), text, _STEEL, font, anchor="mm")
    for index, paint in enumerate((*_PAINTS, (128, 128, 128), (20, 20, 20))):
        x = left + 25 + 44 * index
        draw.rectangle((x, top + 128, x + 40, top + 158), paint)
    canvas[:] = np.asarray(picture)


def _draw_wheel(canvas: Canvas, phase: float) -> None:
    hub, radius, spokes = np.array([1180, 390]), 196, 4 * len(_PAINTS)
    # A quarter turn brings every cabin to the place of one of its own colour.
    angles = 2 * np.pi * (np.arange(spokes) / spokes + phase / 4)
    rim = hub + radius * np.column_stack([np.cos(angles), np.sin(angles)])
    _line(canvas, np.array([hub + (-90, 240), hub, hub + (90, 240)]), _STEEL, 8)  # noqa: RUF005
    for share, thickness in ((1, 4), (0.82, 2), (0.3, 2)):
        _line(canvas, hub + (np.vstack([rim, rim[0]]) - hub) * share, _STEEL, thickness)
    for index, point in enumerate(rim):
        _line(canvas, np.array([hub, point]), _STEEL, 1)
        _line(canvas, point + np.array([(0, 10), (0, 16)]), _PAINTS[index % len(_PAINTS)], 20)
        _line(canvas, np.array([point, point]), (255, 255, 255), 8)
    _line(canvas, np.array([hub, hub]), _LAMP, 24)


def _balloon_centre(phase: float) -> Canvas:
    turn = 2 * np.pi * phase
    return np.array([330 + 70 * np.sin(turn), 140 + 14 * np.cos(turn)])


def _draw_balloon(canvas: Canvas, phase: float) -> None:
    centre = _balloon_centre(phase)
    angle = np.linspace(0, 2.75, 40)
    half_width = 78 * np.sin(angle) * (1 - 0.3 * (angle / np.pi) ** 2)
    height = -82 * np.cos(angle) + 24 * (angle / np.pi) ** 2
    seams = np.sin(np.linspace(-np.pi / 2, np.pi / 2, 12))
    for index in range(len(seams) - 1):
        sides = [np.column_stack([half_width * seam, height]) for seam in seams[index : index + 2]]
        paint = np.array(_WHITE if index % 2 else _PAINTS[index // 2]) * (0.7 + 0.3 * index / 10)
        outline = _subpixel(centre + np.vstack([sides[0], sides[1][::-1]]))
        cv2.fillPoly(canvas, [outline], paint.tolist(), cv2.LINE_AA, 4)
    _line(canvas, centre + np.array([(-22, 94), (-8, 124), (8, 124), (22, 94)]), _STEEL, 1)
    _line(canvas, centre + np.array([(-4, 128), (4, 128)]), (96, 60, 36), 16)


def _line(canvas: Canvas, points: Canvas, colour: Colour, thickness: int) -> None:
    cv2.polylines(canvas, [_subpixel(points)], False, colour, thickness, cv2.LINE_AA, 4)


def _subpixel(points: Canvas) -> Canvas:
    return np.rint(points * 16).astype(np.int32)


def _reflect(land: Canvas, phase: float) -> Canvas:
    depth = np.arange(_HEIGHT - _SHORE, dtype=np.float32)[:, None]
    x = np.arange(_WIDTH, dtype=np.float32)
    swell = np.sin(14 * np.sqrt(depth) - 6 * np.pi * phase + 1.5 * np.sin(x / 70 + depth / 9))
    across = x + swell * (2 + depth / 22)
    down = _SHORE - 1 - 2 * depth + swell * depth / 16
    water = cv2.remap(land, across, down, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)
    return cv2.transform(water, np.column_stack([np.diag([0.6, 0.62, 0.62]), (8, 22, 42)]))


def _crop_and_resize(picture: Canvas, size: tuple[int, int]) -> Canvas:
    scale = min(_WIDTH / size[0], _HEIGHT / size[1])
    width, height = (max(round(side * scale), 1) for side in size)
    left, top = (_WIDTH - width) // 2, (_HEIGHT - height) // 2
    middle = picture[top : top + height, left : left + width]
    return cv2.resize(middle, size, interpolation=cv2.INTER_AREA)

"""A drawn person who talks, blinks and nods."""

import numpy as np

from underglass_cli.demo.drawing import Canvas, blank, box, curve, oval, paint

HEAD_PIVOT, BODY_PIVOT = (200, 370), (330, 60)
"""The neck, in each part's own picture."""

_SKIN, _SHADE, _GLOW = (214, 160, 126), (150, 92, 72), (248, 208, 176)
_HAIR, _SHEEN, _LASH = (58, 36, 30), (128, 84, 58), (40, 26, 24)
_JUMPER, _FOLD = (44, 128, 132), (20, 70, 82)
_EYES = (157, 243)


def body() -> Canvas:
    canvas = blank(660, 360)
    shoulders = (250, 90, 70, 130, 20, 300, 0, 520, 660, 520, 640, 300, 590, 130, 410, 90)
    paint(canvas, curve(*shoulders), _JUMPER)
    for x in range(20, 660, 14):
        paint(canvas, box(x, 60, x + 2, 360), _FOLD, 1, tint=0.3)
    for x, lean in ((135, 0.1), (525, -0.1)):
        paint(canvas, oval(x, 330, 5, 95, -lean), _FOLD, 6, tint=0.9)
    paint(canvas, oval(640, 300, 90, 220), _FOLD, 30, tint=0.6)
    paint(canvas, oval(330, 112, 92, 62), _FOLD)
    paint(canvas, curve(280, 0, 280, 70, 245, 112, 330, 180, 415, 112, 380, 70, 380, 0), _SKIN)
    paint(canvas, oval(335, 45, 70, 48), _SHADE, 12, tint=0.75)
    return canvas


def resting_head() -> Canvas:
    canvas = blank(400, 430)
    paint(canvas, oval(215, 48, 58, 44), _HAIR)
    paint(canvas, curve(200, 35, 85, 70, 62, 200, 95, 310, 305, 310, 338, 200, 315, 70), _HAIR)
    for x in (97, 303):
        paint(canvas, oval(x, 240, 15, 29), (196, 136, 106))
        paint(canvas, oval(x, 276, 6, 6), (250, 204, 96))
    face = blank(400, 430)
    jaw = (200, 80, 98, 110, 96, 230, 112, 320, 200, 392, 288, 320, 304, 230, 302, 110)
    paint(face, curve(*jaw), _SKIN)
    paint(face, oval(318, 260, 42, 170), _SHADE, 18, tint=0.7)
    paint(face, oval(180, 160, 52, 26), _GLOW, 16, tint=0.7)
    for x in _EYES:
        paint(face, oval(x, 214, 28, 15), _SHADE, 8, tint=0.4)
        paint(face, oval(1.3 * x - 60, 274, 26, 18), (226, 120, 108), 12, tint=0.5)
        side = np.sign(x - 200)
        brow = (x - 30 * side, 188, x + 10 * side, 177, x + 38 * side, 199, x + 8 * side, 188)
        paint(face, curve(*brow, x - 30 * side, 198), _HAIR, 1)
    paint(face, oval(212, 252, 6, 28, -0.15), _SHADE, 4, tint=0.55)
    paint(face, oval(200, 278, 21, 7), _SHADE, 2.5, tint=0.8)
    paint(face, oval(198, 264, 10, 11), _GLOW, 4, tint=0.7)
    canvas += face - face[..., 3:] * canvas
    paint(canvas, curve(235, 60, 100, 70, 78, 200, 98, 245, 110, 165, 200, 140, 245, 100), _HAIR)
    paint(canvas, curve(220, 65, 305, 80, 322, 200, 302, 245, 290, 160, 228, 115), _HAIR)
    for x, y, turn in ((150, 100, -0.55), (138, 122, -0.65), (278, 112, 0.95), (205, 26, -0.1)):
        paint(canvas, oval(x, y, 36, 3, turn), _SHEEN, 3, tint=0.8)
    return canvas


def speaking(head: Canvas, phase: float) -> Canvas:
    """`resting_head()` with its eyes and mouth, at `phase`, from 0 to 1, of the loop."""
    canvas, turn = head.copy(), 2 * np.pi * phase
    lids = 1 - np.exp(-(((phase - 0.6) / 0.02) ** 2))
    for x in _EYES:
        paint(canvas, oval(x, 218, 22, 1.5 + 10.5 * lids), _LASH)
        if lids > 0.4:
            paint(canvas, oval(x, 220, 19, 9 * lids), (238, 232, 226))
            paint(canvas, oval(x, 218, 10, 10 * lids), (84, 54, 36))
            paint(canvas, oval(x, 218, 4.5, 4.5), _LASH)
            paint(canvas, oval(x - 4, 215, 1.5, 1.5), (255, 255, 255))
    gap = 4 + 14 * (np.sin(3.5 * turn) * np.cos(turn / 2)) ** 2
    paint(
        canvas, curve(150, 300, 200, 303, 250, 300, 226, 322 + gap, 174, 322 + gap), (178, 84, 84)
    )
    paint(canvas, curve(158, 305, 200, 310, 242, 305, 220, 312 + gap, 180, 312 + gap), (84, 30, 36))
    paint(canvas, curve(166, 307, 200, 310, 234, 307, 220, 318, 180, 318), (244, 238, 230))
    return canvas

"""A calibration's report: one page that needs no other file."""

import math
import os
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from underglass.camera.response import NO_MATRIX, USUAL_MATRIX, Response
from underglass.transfer import Floats, from_linear
from underglass_calibration.panel.findings import Calibration, Check, PairScore
from underglass_calibration.panel.fitting.kernel import picture_of_point
from underglass_calibration.panel.fitting.prediction import Pair
from underglass_calibration.panel.planes import reframe
from underglass_calibration.panel.profile import PanelProfile
from underglass_calibration.verdict import Verdict
from underglass_cli.pages import embedded, reduced, write_page

_DIFFERENCE_GAIN = 8
_LEFT_TO_CAMERA = (
    "left to the camera's exposure and white balance; if those stay fixed, add --locked"
)
_DECADES = 8
_GREY = 0.18
_LONGEST_SIDE = 1400
_SAMPLE = ("Before: the capture", "After: restored by the linear inverse", "Without the panel")
_PAIR = ("LQ: through the panel", "HQ: without it")


class Plot(NamedTuple):
    """A red, a green and a blue curve, on axes that start at 0."""

    x: NDArray[Any]
    curves: NDArray[Any]
    top: float
    x_label: str
    caption: str

    def points(self, width: int, height: int) -> list[str]:
        across, down = width * self.x / self.x[-1], height * (1 - self.curves / self.top).clip(0, 1)
        return [" ".join(map("{:.1f},{:.1f}".format, across, curve)) for curve in down]


def write_refusal(
    verdict: Verdict, path: str | os.PathLike[str], pairs: Mapping[str, Pair] | None = None
) -> None:
    """The report of captures that gave no profile at all."""
    title = "Panel calibration: no profile"
    write_page(path, "verdict.html", title=title, verdict=verdict, faulty=_faulty(verdict, pairs))


def write_report(
    calibration: Calibration, path: str | os.PathLike[str], pairs: Mapping[str, Pair] | None = None
) -> None:
    """With the `pairs` that it came from, the page shows the one that is at fault."""
    profile = calibration.profile
    modelled = picture_of_point(profile)
    write_page(
        path,
        "calibration.html",
        title=f"Panel calibration: {profile.info.name}".removesuffix(": "),
        verdict=calibration.verdict,
        faulty=_faulty(calibration.verdict, pairs),
        found=calibration,
        facts=summary(profile),
        decades=_DECADES,
        kernels=_kernels(profile, modelled),
        plots=[
            _mtf(modelled, 1, "across"),
            _mtf(modelled, 2, "down"),
            _noise(profile),
            *_tone(profile.info.response),
        ],
        scores=[_score_row(score) for score in calibration.scores],
        sample=calibration.sample and _photos(dict(zip(_SAMPLE, calibration.sample, strict=True))),
        comparison=calibration.check and _comparison(calibration.check),
    )


def summary(profile: PanelProfile) -> list[tuple[str, str]]:
    """A profile's main figures, as labels and texts."""

    def colours(values: Floats, style: str) -> str:
        return ", ".join(f"{c} {v:{style}}" for c, v in zip("RGB", values, strict=True))

    info, (height, width) = profile.info, profile.core.shape[1:]
    varies = ", varying over the frame" if len(profile.mode_weights) else ""
    shading = f"{profile.shading.min():.0%} to {profile.shading.max():.0%} of the centre"
    growth, turn = profile.drift
    drift = (
        f"{round(float(growth.min()), 3) + 0:+.1%} to {growth.max():+.1%} in size over the frame, "
        f"turned by up to {math.degrees(np.abs(turn).max()):.1f} degrees"
    )
    if not profile.is_drift_measured:
        drift = f"assumed, not measured: {drift.partition(',')[0]}"
    white = None if profile.leak is None else profile.leak.reshape(3, 3, -1).sum(0).mean(1)
    black = (info.response or Response.of(info.transfer)).from_light(profile.black_level)
    rows = [
        ("Source", info.source),
        ("Licence", info.licence),
        ("Sensor mode", str(info.sensor_mode)),
        ("Encoding", f"captures are {info.transfer}; the profile is in linear light"),
        ("Shots", str(info.storage or "")),
        *_response_rows(info.response),
        ("Transmission", colours(info.shown_colour(profile.transmission), ".1%")),
        ("Tint", _LEFT_TO_CAMERA if info.tint == "keep" else "corrected, with the dimming"),
        ("Flare", colours(1 - profile.gain / profile.transmission, ".0%") + " of that light"),
        ("Core", f"{width}x{height} px{varies}"),
        (
            "Whole kernel",
            "" if profile.kernel is None else f"{profile.whole_kernel().shape[1]} px wide",
        ),
        ("Drift", drift if profile.drift.any() else ""),
        ("Shading", shading if (profile.shading != 1).any() else "none"),
        ("Black level", colours(255 * black, ".1f") + " of 255, as stored"),
        ("Screen's leak", "" if white is None else colours(white, ".1%") + " when it is white"),
    ]
    return [(label, text) for label, text in rows if text]


def _response_rows(response: Response | None) -> list[tuple[str, str]]:
    if response is None:
        return []
    grey, white = 255 * response.from_light(np.array([[_GREY, 1]] * 3, np.float32))[1]
    rows = "; ".join(" ".join(f"{value:g}" for value in row) for row in response.matrix)
    matrix = {NO_MATRIX: "", USUAL_MATRIX: f"assumed, not measured: {rows}"}
    return [
        ("Tone curve", f"{_GREY:.0%} grey at {grey:.0f}, white at {white:.0f}"),
        ("Colour matrix", matrix.get(response.matrix, rows)),
    ]


def _tone(response: Response | None) -> list[Plot]:
    if response is None:
        return []
    light = np.linspace(0, 1, 257, dtype=np.float32)
    values = 255 * response.from_light(np.array([light] * 3))
    return [Plot(light, values, 255, "the sensor's light", "Tone curve: the value stored, of 255")]


def _faulty(verdict: Verdict, pairs: Mapping[str, Pair] | None) -> dict[str, dict[str, str]]:
    """The pictures of the pair at fault, by its name, with which a cause starts."""
    pairs = pairs or {}
    return {
        name: _photos(dict(zip(_PAIR, pairs[name], strict=True)))
        for name in pairs
        if verdict.cause.startswith((f"{name} ", f"{name}:"))
    }


def _score_row(score: PairScore) -> tuple[str, ...]:
    name = f"{score.name}, kept aside" if score.kept_aside else score.name
    figures = (score.misfit, score.before_db, score.after_db)
    return name, *(f"{figure:.1f}" for figure in figures), f"{score.gain_db:+.1f}"


def _kernels(profile: PanelProfile, whole: Floats) -> dict[str, str]:
    reach = max(max(profile.core.shape[1:]) // 2 + 8, 24)
    views = {"Near the point": reframe(whole, reach, reach), "Whole": whole}
    return {f"{name}: {k.shape[1]} px wide": _logarithmic(k) for name, k in views.items()}


def _logarithmic(kernel: Floats) -> str:
    relative = kernel / kernel.max(axis=(1, 2), keepdims=True)
    brightness = 1 + np.log10(np.maximum(relative, 10.0**-_DECADES)) / _DECADES
    return embedded(brightness.transpose(1, 2, 0), "png")


def _mtf(kernel: Floats, axis: int, direction: str) -> Plot:
    side = max(kernel.shape[1], 512)
    contrast = np.abs(fft.rfft(kernel.sum(axis=axis), side + side % 2))
    frequency = np.linspace(0, 0.5, contrast.shape[1])
    caption = f"MTF {direction} the frame: the contrast that is left"
    return Plot(frequency, contrast / contrast[:, :1], 1, "cycles per pixel", caption)


def _noise(profile: PanelProfile) -> Plot:
    level = np.linspace(0, 1, 65)
    deviation = 255 * np.sqrt(profile.shot_noise[:, None] * level + profile.read_noise[:, None])
    top = max(math.ceil(deviation.max()), 1)
    caption = "Noise: standard deviation, of 255"
    return Plot(255 * level, deviation, top, "linear level, of 255", caption)


def _comparison(check: Check) -> dict[str, str]:
    difference = _DIFFERENCE_GAIN * np.abs(check.captured - check.predicted) * check.mask
    return _photos(
        {
            "Real": check.captured,
            "Simulated, without noise": check.predicted,
            f"Difference, times {_DIFFERENCE_GAIN}; black where not compared": difference,
        }
    )


def _photos(figures: dict[str, Floats]) -> dict[str, str]:
    return {
        caption: embedded(from_linear(reduced(light.transpose(1, 2, 0), _LONGEST_SIDE), "srgb"))
        for caption, light in figures.items()
    }

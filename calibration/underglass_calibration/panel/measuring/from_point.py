"""A panel profile from bracketed shots of a point light."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import PurePosixPath

import numpy as np

from underglass.camera.response import NO_MATRIX, Matrix
from underglass.errors import CalibrationError, SettingError
from underglass.transfer import Floats
from underglass_calibration.panel.drift import drifted, fit_drift
from underglass_calibration.panel.findings import Calibration, Check
from underglass_calibration.panel.fitting.core import REACH
from underglass_calibration.panel.fitting.kernel import with_kernel
from underglass_calibration.panel.measuring.agreement import agreeing, exposures_of
from underglass_calibration.panel.measuring.bracket import (
    ENOUGH_RANGE,
    NEAR_CLIPPING,
    Shot,
    merge,
    without_hidden_clipping,
)
from underglass_calibration.panel.measuring.judging import EXPORT, Fault, judge_shots, unchecked
from underglass_calibration.panel.measuring.levels import (
    black_level,
    clipping_level,
    stuck_in_the_dark,
    without_stuck,
)
from underglass_calibration.panel.measuring.lining_up import Lineup, line_up
from underglass_calibration.panel.measuring.sensor import (
    Frames,
    SensorFrames,
    average,
    refuse_mixed_sizes,
)
from underglass_calibration.panel.measuring.spot import Spot
from underglass_calibration.panel.measuring.strays import stray_faults
from underglass_calibration.panel.measuring.tone import Scale, measure_tone
from underglass_calibration.panel.planes import around, blur, brightest_place, window_around
from underglass_calibration.panel.profile import PanelProfile, ProfileInfo
from underglass_calibration.verdict import Verdict

_SAME_PLACE = 0.05
"""Of the frame's longer side."""
_POOR_PREDICTION, _POOR_SHARE = 10, 0.5
"""Times the noise, and of the shot's own light."""
_LIT_DARK = 0.01
"""Of full scale."""


def calibrate_from_point(
    frames: Frames,
    sensor: SensorFrames | None = None,
    info: ProfileInfo | None = None,
    *,
    exposures: Sequence[float] | None = None,
    transmission: Floats | None = None,
    colour_matrix: Matrix | None = None,
) -> Calibration:
    """Merges (3, H, W) frames of a small, white, still light into the panel's kernel.

    All frames have `info.transfer` undone. Where the bracket shows another curve, that is measured,
    and the camera is taken to have a usual `colour_matrix` unless told.
    Frames whose names start with another folder, as in "top-left/0.png", may show the light at
    another place. The place nearest the middle gives the kernel, and the others its drift.
    `exposures` are in the frames' order and in any unit; unless given, they are measured.
    The kernel includes the lens's own blur and the light's own size.
    """
    sensor, told = sensor or SensorFrames(), info or ProfileInfo()
    if not frames:
        raise CalibrationError("there are no shots of the point light")
    refuse_mixed_sizes(frames, sensor.dark, sensor.flat)
    if exposures is not None and (
        len(exposures) != len(frames) or not all(0 < time < np.inf for time in exposures)
    ):
        raise SettingError(f"give {len(frames)} positive exposures, one for each shot in order")
    is_mosaic = bool(told.storage and told.storage.mosaic)
    if is_mosaic and colour_matrix is not None:
        raise SettingError("mosaics have passed no colour matrix; leave --colour-matrix out")
    stated = None if exposures is None else dict(zip(frames, exposures, strict=True))
    height, width = next(iter(frames.values())).shape[1:]
    if sensor.dark:
        stuck = stuck_in_the_dark(covered := average(sensor.dark))
        frames = dict(zip(frames, without_stuck(frames.values(), stuck), strict=True))
        _refuse_lit_dark(covered, frames)
        sensor = sensor.changed(lambda frame: without_stuck([frame], stuck)[0])
    scale = _scale(frames, sensor, told)
    lineups = []
    for place, bracket in _brackets(frames).items():
        with _named_by_folder(bracket):
            lineups.append(line_up(bracket, stated, place, scale))

    tone = measure_tone([step for lineup in lineups for step in lineup.steps(scale)], scale)
    found = tone.noted_in(told, NO_MATRIX if is_mosaic and tone.response else colour_matrix)
    sensor = sensor.changed(lambda frame: found.sensor_light(frame, told.transfer))
    black = found.sensor_light(np.full(3, scale.black, np.float32), told.transfer)
    start = sensor.profile(found, transmission, float(black.mean()))
    faults = [fault for lineup in lineups for fault in lineup.faults]
    faults += [*tone.faults(told.transfer, is_timed=stated is not None), *sensor.faults(start)]
    dark, spots = sensor.fixed_pattern() if sensor.dark else None, []
    for lineup in lineups:
        with _named_by_folder(lineup.frames):
            spots.append(_spot(lineup, scale, dark, start, faults))

    middle, *others = sorted(spots, key=lambda s: math.dist(s.place, (height / 2, width / 2)))
    drifts = {middle: (0.0, 0.0)} | {s: d for s in others if (d := s.drift_from(middle))}
    kernel = _completed(middle, drifts)
    drift = fit_drift(height, width, [spot.place for spot in drifts], [*drifts.values()])
    check = _check(start, middle)
    faults += [*stray_faults(middle), *_range_faults(middle.times)]
    faults += [
        Fault(
            f"no drift: {next(iter(spot.times)).name} and its bracket show no lobes like those in "
            "the middle, and are left out; give every place the same exposures"
        )
        for spot in others
        if spot not in drifts
    ]
    faults = faults or [*_prediction_faults(check)]
    checked = Verdict(grade="good", next_command=EXPORT)
    is_alone = len(middle.times) == 1
    why = "one shot has none to check it" if is_alone else "two shots cannot check each other"
    verdict = judge_shots(faults, checked if check.kept_aside else unchecked(why))
    warnings = [fault.text for fault in faults]
    if transmission is None and not sensor.bare_flat:
        warnings.append(
            "no transmission: a point cannot show how much the panel dims and tints, so that is "
            "not corrected; add --bare-flat or --transmission"
        )
    profile = with_kernel(start, kernel, drift).noted(verdict=verdict)
    if is_mosaic:
        # A model gets such a sensor's frames raw, or developed in a way that these cannot show.
        profile = profile.noted(transfer=told.transfer, response=None)
    inputs = tuple(_inputs(spots, drifts, middle))
    return Calibration(profile, (*warnings, *sensor.warnings()), check, inputs, kernel)


def _refuse_lit_dark(dark: Floats, frames: Frames) -> None:
    """Light in the dark frames would be taken from every shot, and the beam for a stuck pixel."""
    grey = blur(dark.mean(axis=0), 1)
    level = np.median(grey)
    darkest = min(np.median(blur(frame.mean(axis=0), 1)) for frame in frames.values())
    if level > darkest + _LIT_DARK:
        raise CalibrationError(
            "the dark frames are brighter than the background of the point's shots; cover the "
            "lens, and keep the gain as it was"
        )
    least = max(_LIT_DARK, 10 * np.median(np.abs(grey - level)))
    for row, column in _brackets(frames):
        if grey[window_around((row, column), 2)].max() > level + least:
            raise CalibrationError(
                f"the dark frames show light at {column}, {row}, where the point is; cover the "
                "lens, or if that is a hot pixel, aim a little aside"
            )


def _scale(frames: Frames, sensor: SensorFrames, info: ProfileInfo) -> Scale:
    dark = next(iter(sensor.dark.values())) if sensor.dark else min(frames.values(), key=np.mean)
    black = black_level(dark)
    # The upper side alone, as the lower may be cut off.
    noise = max(float(np.quantile(dark, 0.84)) - black, 2e-4)
    return Scale(info.transfer, black, clipping_level(list(frames.values())), noise)


def _background(frame: Floats) -> Floats:
    border = np.concatenate([frame[:, 0], frame[:, -1], frame[:, :, 0], frame[:, :, -1]], axis=1)
    return np.median(border, axis=1).astype(np.float32)[:, None, None]


def _brackets(frames: Frames) -> dict[tuple[int, int], dict[str, Floats]]:
    """The shots of each folder, by the light's place. Folders that show one place are one."""
    folders: dict[PurePosixPath, dict[str, Floats]] = {}
    for name, frame in frames.items():
        folders.setdefault(PurePosixPath(name).parent, {})[name] = frame
    brackets: dict[tuple[int, int], dict[str, Floats]] = {}
    for members in folders.values():
        light = np.sum([frame[1] for frame in members.values()], axis=0)
        place = brightest_place(light)
        near = (p for p in brackets if math.dist(p, place) < _SAME_PLACE * max(light.shape))
        brackets.setdefault(next(near, place), {}).update(members)
    return brackets


@contextmanager
def _named_by_folder(frames: Frames) -> Iterator[None]:
    try:
        yield
    except CalibrationError as error:
        folder = PurePosixPath(next(iter(frames))).parent
        raise CalibrationError(f"{folder}: {error}".removeprefix(".: ")) from error


def _spot(
    lineup: Lineup, scale: Scale, dark: Floats | None, start: PanelProfile, faults: list[Fault]
) -> Spot:
    """Adds what is wrong with the bracket to `faults`."""
    shots = []
    for name, frame in lineup.frames.items():
        light = start.info.sensor_light(frame, scale.transfer)
        light = light - (_background(light) if dark is None else dark)
        shots.append(Shot.of(name, light, frame.max(axis=0) >= NEAR_CLIPPING * scale.white))
    if not np.any([shot.usable for shot in shots], axis=0).all():
        raise CalibrationError(
            "the point is clipped in every shot, so its peak is unknown; add shorter exposures"
        )
    agreed, clashes = agreeing(without_hidden_clipping(shots), lineup.window, start)
    names = {shot.name for shot in agreed}
    shots = without_hidden_clipping([shot for shot in shots if shot.name in names])
    times, misstated = exposures_of(shots, lineup.stated, start)
    faults += [*clashes, *misstated]
    return Spot.of(times, start)


def _completed(middle: Spot, drifts: Mapping[Spot, tuple[float, float]]) -> Floats:
    """The middle's kernel. What the frame cut off comes from other places, or its other side."""
    kernel, known = middle.kernel.copy(), middle.seen > 0
    for spot, (growth, turn) in drifts.items():
        planes = drifted(np.array([*spot.kernel, spot.seen]), 1 / (1 + growth) - 1, -turn)
        light, seen = planes[:3], np.abs(planes[3] - 1) < 1e-3
        shared = seen & known
        scale = kernel[:, shared].sum(axis=1) / np.maximum(light[:, shared].sum(axis=1), 1e-12)
        kernel = np.where(seen & ~known, light * scale[:, None, None], kernel)
        known |= seen
    # Diffraction by a pattern of openings is symmetric about the direct beam.
    return np.where(known, kernel, kernel[:, ::-1, ::-1])


def _check(profile: PanelProfile, spot: Spot) -> Check:
    """Predicts a middle exposure from the others, where they span it."""
    kept_aside, times = len(spot.times) > 2, spot.times
    shot = list(times)[len(times) // 2]
    others = merge({s: time for s, time in times.items() if s is not shot or not kept_aside})
    reach = min(len(spot.seen) // 2, 2 * REACH)
    predicted, captured = (around(p, spot.place, reach) for p in (others * times[shot], shot.light))
    usable = around(shot.usable.astype(np.float32), spot.place, reach) > 0
    black = profile.black_level[:, None, None]
    return Check.of(
        shot.name, profile, captured + black, predicted + black, usable, kept_aside=kept_aside
    )


def _prediction_faults(check: Check) -> Iterator[Fault]:
    light = math.sqrt(np.mean(check.captured[:, check.mask] ** 2))
    if check.error > max(_POOR_PREDICTION * check.noise, _POOR_SHARE * light):
        yield Fault(
            f"poor fit: the other shots predict {check.name} to {check.misfit:.1f} "
            "times its noise; turn off the camera's HDR and denoising, and save PNG or raw files"
        )


def _range_faults(times: Mapping[Shot, float]) -> Iterator[Fault]:
    if (span := max(times.values())) < ENOUGH_RANGE:
        found = f"the longest is {span:.3g} times the shortest"
        yield Fault(
            f"too few exposures: {found if len(times) > 1 else 'there is one shot'}, so faint "
            "flare is lost in noise; bracket over 1,000 times or more"
        )


def _inputs(
    spots: Sequence[Spot], drifts: Mapping[Spot, tuple[float, float]], middle: Spot
) -> Iterator[tuple[str, str]]:
    for spot in spots:
        for shot, time in spot.times.items():
            yield shot.name, f"exposure {time:.4g}, {np.sum(~shot.usable)} pixels at or by clipping"
    for spot, (growth, turn) in drifts.items():
        if spot is not middle:
            yield (
                f"The light at {spot.place[1]}, {spot.place[0]}",
                f"kernel {growth:+.1%} in size, turned {math.degrees(turn):+.1f} degrees",
            )

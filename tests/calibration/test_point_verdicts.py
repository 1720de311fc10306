"""Shots of a point as people spoil them, and what the verdict and the report say."""

import re
from dataclasses import replace

import cv2
import numpy as np
import pytest

from tests.calibration import invented_panel
from tests.calibration import point_rig as rigs
from tests.calibration.point_rig import (
    LINEAR,
    RIG,
    WEBCAM,
    Camera,
    Rig,
    blurred,
    bumped,
    grating,
    linear,
    moved,
    words,
)
from underglass.transfer import to_linear
from underglass_calibration.panel import (
    PanelProfile,
    PanelSimulator,
    ProfileInfo,
    SensorFrames,
    calibrate_from_point,
)
from underglass_calibration.panel.measuring.bracket import Shot
from underglass_calibration.panel.measuring.spot import Spot
from underglass_calibration.panel.measuring.strays import stray_faults
from underglass_calibration.panel.simulating.shots import calibration_shots


@pytest.mark.parametrize(("level", "options"), [(5, {}), (5, {"--exposures": None}), (600, {})])
def test_a_bracket_on_automatic_exposure_is_refused(calibrate, level, options):
    def metered(light, shot):
        return light * (level + level / 10 * (shot % 2)) / RIG.times[shot]

    outcome, profile = calibrate(RIG, metered, options=options)
    assert outcome.refused("automatic exposure", "lock the exposure")
    assert profile is None


@pytest.mark.parametrize("dark", [{}, {"--dark": None}])
@pytest.mark.parametrize("camera", [Camera(), Camera(read=5e-3), WEBCAM])
def test_one_shot_is_unchecked_and_its_noise_is_no_lit_room(calibrate, camera, dark):
    outcome, profile = calibrate(Rig(camera, grating(1), count=1, peak=0.6), options=dark)
    assert "there is one shot" in outcome.err
    assert "lit room" not in outcome.err
    assert str(profile.info.verdict) == "unchecked: one shot has none to check it"


def test_an_even_glow_over_the_noise_is_a_lit_room_even_in_one_shot(calibrate):
    assert "lit room" in calibrate(Rig(count=1), lambda light, _: light + 0.02)[0].err


ROOM = invented_panel.framed(invented_panel.leaves(3, 128, 160))

REPAIRED = {
    "bump": (bumped(range(3, 9), 5, -2), {}, ("shifted", "5.4 px", "3.png")),
    "slight bump": (bumped(range(4, 9), 0.7, 0), {}, ("shifted", "4.png")),
    "one blurred": (blurred(1.3, [2]), {}, ("blurred", "2.png is left out")),
    "last blurred": (blurred(2, [5]), {}, ("blurred", "5.png is left out")),
    "light off": (lambda light, shot: light * (shot != 3), {}, ("no light", "3.png")),
    "flicker": (lambda light, shot: light / (1 + (shot == 3)), {}, ("other exposure", "3.png")),
    "reversed": (bumped([]), {"--exposures": "3125,625,125,25,5,1"}, ("wrong order",)),
    "misstated": (bumped([]), {"--exposures": "1,2,4,8,16,32"}, ("other exposure", "not 2")),
}


@pytest.mark.parametrize("mistake", REPAIRED)
def test_what_can_be_repaired_is_repaired_and_named_alone(calibrate, mistake):
    spoil, options, named = REPAIRED[mistake]
    outcome, profile = calibrate(RIG, spoil, options=options)
    [warning] = outcome.err.splitlines()
    assert all(word in warning for word in named)
    assert profile.info.verdict.grade == "usable"
    assert RIG.error(profile) < 0.015


def test_a_blurred_shot_of_a_narrow_beam_is_left_out_though_its_lobes_are_in_the_noise(calibrate):
    rig = replace(RIG, kernel=grating(4, 128, 160, beam=0.4), step=4, count=7, peak=0.15)
    outcome, profile = calibrate(rig, blurred(1.2, [1]))
    assert all(words in outcome.err for words in ("blurred", "1.png is left out"))
    assert rig.error(profile) < 0.02


def test_a_stuck_pixel_needs_no_dark_frames(calibrate):
    stuck = np.zeros_like(RIG.kernel)
    stuck[20, 140] = 2
    outcome, profile = calibrate(RIG, lambda light, _: light + stuck, options={"--dark": None})
    assert "Verdict: good" in outcome.out
    assert RIG.error(profile) < 0.015


def test_a_stuck_pixel_is_no_light_in_the_dark_frames(calibrate, tmp_path):
    def stick():
        for path in tmp_path.glob("*/*.png"):
            pixels = cv2.imread(str(path))
            pixels[20, 140] = 255
            cv2.imwrite(str(path), pixels)

    assert "Verdict: good" in calibrate(RIG, edit=stick)[0].out


def test_dark_frames_that_hold_light_are_refused(calibrate, tmp_path):
    uncovered = {"--dark": tmp_path / "point/0.png"}
    assert calibrate(RIG, options=uncovered)[0].refused("where the point is", "cover the lens")
    RIG.camera.save(tmp_path / "grey", RIG.camera.develop(np.full_like(RIG.kernel, 0.03)))
    leaky = {"--dark": tmp_path / "grey.png"}
    assert calibrate(RIG, options=leaky)[0].refused("brighter than", "cover the lens")


REFUSED = {
    "second light": (
        lambda light, _: light + 0.05 * moved(light, 33, -21),
        ("two lights", "113, 43"),
    ),
    "equal lights": (lambda light, _: light + moved(light, -30, 12), ("two lights",)),
    "lit room": (lambda light, shot: light + ROOM * 5.0 ** (shot - 5), ("lit room", "darken")),
    "refocused": (blurred(1.5, range(2, 9)), ("blurred", "1.png", "2.png", "focus")),
}


@pytest.mark.parametrize("mistake", REFUSED)
def test_what_cannot_be_repaired_is_written_only_by_force(calibrate, tmp_path, mistake):
    spoil, named = REFUSED[mistake]
    outcome, profile = calibrate(RIG, spoil)
    assert outcome.refused("--force", *named)
    assert profile is None
    assert "Verdict: unusable" in (tmp_path / "panel.html").read_text("utf-8")


def test_swapped_flats_are_refused_with_a_point_and_with_a_kernel(calibrate, cli, tmp_path):
    flats = {"--flat": tmp_path / "bare-flat", "--bare-flat": tmp_path / "flat"}
    assert calibrate(RIG, options=flats)[0].refused("swap --flat and --bare-flat")
    assert calibrate(RIG, bumped([]), "--force", options=flats)[1].info.verdict.grade == "unusable"
    np.save(tmp_path / "psf.npy", RIG.kernel)
    options = ("--kernel", tmp_path / "psf.npy", *words(flats), "-o", tmp_path / "k.npz")
    assert cli("calibrate", "panel", *options).refused("swapped flats")


@pytest.mark.parametrize("name", ["toled", "poled"])
@pytest.mark.slow
def test_a_real_panels_lopsided_pattern_is_no_second_light(name):
    simulator, sets = PanelSimulator(PanelProfile.load(name), "srgb", seed=0), {}
    for path, shot in calibration_shots(simulator, 640, 360):
        light = to_linear(shot.transpose(2, 0, 1) / np.float32(255), "srgb")
        sets.setdefault(path.partition("/")[0], {})[path] = np.ascontiguousarray(light)
    sensor, info = SensorFrames(sets["dark"]), ProfileInfo(transfer="srgb")
    assert calibrate_from_point(sets["point"], sensor, info).verdict.grade == "good"


def test_a_wide_light_is_warned_of(calibrate):
    assert "wide light" in calibrate(replace(RIG, kernel=grating(1, 128, 160, beam=3.2)))[0].err


@pytest.mark.parametrize(("width", "fatal"), [(10, []), (18, [False]), (30, [True])])
def test_a_large_frame_bears_a_wider_light(width, fatal):
    radius = np.hypot(*np.ogrid[-80:81, -80:81])
    kernel = np.array([0.5 ** (2 * radius / width) ** 2] * 3, np.float32)
    shot = Shot("0.png", kernel, np.ones((161, 4000), bool))
    spot = Spot({shot: 1}, (80, 2000), kernel, np.ones_like(kernel[0]), 0)
    assert [fault.is_fatal for fault in stray_faults(spot)] == fatal


CAMERAS = [
    Camera(),
    Camera(shot=1e-3, read=5e-3),
    Camera(shot=3e-5, read=2e-4),
    WEBCAM,
    replace(WEBCAM, curve=rigs.shoulder, quality=80),
    Camera(quality=92),
    Camera(rigs.bt709, levels=(16, 235)),
    Camera(linear, levels=(0, 16383)),
    Camera(linear, levels=(64, 1023), bayer="bggr"),
    Camera(clips_at=0.8, read=3e-3),
]


@pytest.mark.parametrize("seed", range(100, 120))
@pytest.mark.slow
def test_good_shots_raise_no_alarm(calibrate, seed):
    camera, (step, count) = CAMERAS[seed % 10], ((3, 10), (4, 8), (6, 6))[seed % 3]
    rig = Rig(camera, grating(seed, 240, 320), step=step, count=count, peak=0.15)
    outcome, profile = calibrate(rig, options=LINEAR if camera.curve is linear else {})
    assert (outcome.err, profile.info.verdict.grade) == ("", "good")


HARSH = Camera(sharpening=1, quality=75)


def test_sharpened_jpeg_is_not_taken_for_blur_and_does_not_hide_it(calibrate):
    rig = Rig(HARSH, grating(0), step=3, count=10, peak=0.15)
    assert "blurred" not in calibrate(rig)[0].err
    assert "blurred: 4.jpg" in calibrate(rig, blurred(2, [4]))[0].err


@pytest.mark.parametrize("bad", ["bright", "missing"])
def test_a_failed_run_leaves_no_report_that_says_all_is_well(calibrate, tmp_path, bad):
    assert "Verdict: good" in calibrate(RIG)[0].out
    dark = tmp_path / ("flat" if bad == "bright" else "nowhere")
    outcome, earlier = calibrate(RIG, options={"--dark": dark})
    page = (tmp_path / "panel.html").read_text("utf-8")
    assert outcome.refused()
    assert ("Verdict: unusable" in page, "Verdict: good" in page) == (True, False)
    assert earlier.info.verdict.grade == "good"


def test_the_report_gives_one_black_level_and_one_width_of_the_kernel(calibrate, tmp_path):
    calibrate(RIG.but(levels=(12, 255)))
    page = (tmp_path / "panel.html").read_text("utf-8")
    assert len(set(re.findall(r"Whole(?: kernel</td><td>|: )(\d+) px", page))) == 1
    (black,) = re.findall(r"(?i)black (?:at |level</td><td>R )([\d.]+)", page)
    assert float(black) == pytest.approx(12, abs=1.5)


def test_a_turned_profile_keeps_its_warnings_and_says_what_is_assumed(calibrate, cli, tmp_path):
    calibrate(RIG, options={"--dark": None})
    options = ("--profile", tmp_path / "panel.npz", "--rotate", 90, "-o", tmp_path / "turned.npz")
    assert "no dark frames" in cli("calibrate", "panel", *options).err
    page = (tmp_path / "turned.html").read_text("utf-8")
    assert "no dark frames" in page
    assert "<td>Drift</td><td>assumed, not measured" in page

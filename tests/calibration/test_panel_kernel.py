"""The whole kernel and its drift. The shots are drawn here from a formula, lobe by lobe."""

from dataclasses import replace

import numpy as np
import pytest

from tests.calibration import invented_panel as panel
from underglass_calibration.panel import (
    PanelProfile,
    PanelSimulator,
    SensorFrames,
    calibrate_from_point,
)
from underglass_calibration.panel.fitting.kernel import with_kernel
from underglass_calibration.panel.planes import reframe, stretch
from underglass_calibration.panel.simulating.lattice import lattice_panel

HEIGHT, WIDTH = 160, 440
TIMES = (5, 40, 320, 2560, 20480)
# Across + 1j * down, and the share of the light. The frame is too short for those at 95j.
LOBES = {0: 0.8, 20 + 9j: 0.06, -31 + 14j: 0.04, 60 - 30j: 0.03, -48 - 40j: 0.03, 104: 0.02}
LOBES |= {95j: 0.012, -95j: 0.008}
FAINT = -100 + 30j
"""A wide lobe that is under the noise of every pixel, even in the longest shot."""
FAINT_SHARE = 1e-5


def light(place, growth=0.0, turn=0.0, shape=(HEIGHT, WIDTH)):
    y, x = np.indices(shape)
    offsets = (x - place[1] + 1j * (y - place[0])) / ((1 + growth) * np.exp(1j * turn))
    spots = [(at, share, 1.0) for at, share in LOBES.items()] + [(FAINT, FAINT_SHARE, 4.0)]
    return sum(
        share * np.exp(-(np.abs(offsets - at) ** 2) / (2 * width**2)) / (2 * np.pi * width**2)
        for at, share, width in spots
    )


def measured(places, room=0.0):
    random = np.random.default_rng(0)

    def shot(plane):
        planes = np.array([plane] * 3)
        return panel.sensed(planes, random).astype(np.float32)

    frames = {
        f"{folder}/{time}.png": shot(time * (light(*where) + room))
        for folder, where in places.items()
        for time in TIMES
    }
    dark = {str(index): shot(np.zeros((HEIGHT, WIDTH))) for index in range(4)}
    return calibrate_from_point(frames, SensorFrames(dark), exposures=TIMES * len(places))


def share(kernel, at, reach=4):
    row, column = (kernel.shape[1] // 2 + round(part) for part in (at.imag, at.real))
    return kernel[1, row - reach : row + reach + 1, column - reach : column + reach + 1].sum()


def test_far_and_faint_lobes_are_kept_and_the_noise_and_the_rooms_light_are_not():
    profile = measured({".": [(80, 220)]}, room=2e-8).profile
    kernel = reframe(profile.whole_kernel(), 130, 130)
    assert share(kernel, 104) == pytest.approx(0.02 / 0.98, rel=0.03)
    assert share(kernel, FAINT, 12) == pytest.approx(FAINT_SHARE, rel=0.4)
    assert kernel.min() >= 0
    unlit = light((130, 130), shape=(261, 261)) < 1e-14
    assert kernel[1, unlit].sum() < 2e-6
    assert profile.whole_kernel().shape[1] < 2 * 125


def test_one_place_gives_the_usual_drift():
    growth, turn = (
        stretch(grid, HEIGHT, WIDTH) for grid in measured({".": [(80, 220)]}).profile.drift
    )
    assert (growth[80, 220], growth[40, 110]) == pytest.approx((0, 0.01), abs=3e-4)
    assert growth[0, 0] == pytest.approx(0.04, abs=0.003)
    assert not turn.any()


def test_several_places_give_the_drift_and_the_lobes_that_the_frame_cut_off():
    places = {"left": [(30, 70), 0.06, -0.02], "middle": [(80, 220)]}
    places["right"] = [(130, 370), 0.03, 0.03]
    found = measured(places)
    assert not any("drift" in warning for warning in found.warnings)
    assert found.profile.is_drift_measured
    drift = np.array([stretch(grid, HEIGHT, WIDTH) for grid in found.profile.drift])
    for (row, column), *truth in places.values():
        assert drift[:, row, column] == pytest.approx(truth or [0, 0], abs=0.002)
    kernel = found.profile.whole_kernel()
    assert (share(kernel, 95j), share(kernel, -95j)) == pytest.approx((0.012, 0.008), rel=0.05)


def test_folders_that_show_one_place_are_one_bracket():
    found = measured({"first": [(80, 220)], "again": [(80, 220)]})
    assert [name for name, _ in found.inputs if "png" not in name] == []


def test_noise_that_is_cut_off_at_black_does_not_bias_the_exposures():
    random, y = np.random.default_rng(0), np.hypot(*np.mgrid[-60:61, -60:61])
    glow = np.array([0.5 / (1 + y) ** 3] * 3)

    def shot(time):
        return (time * glow + random.normal(0, 1e-3, glow.shape)).clip(0, 1).astype(np.float32)

    sensor = SensorFrames({str(index): shot(0) for index in range(4)})
    found = calibrate_from_point({str(n): shot(6**n) for n in range(6)}, sensor)
    assert float(found.inputs[-1][1].split()[1].rstrip(",")) == pytest.approx(6**5, rel=0.04)


def test_a_lamp_flares_by_the_whole_kernel_as_it_has_drifted_there():
    kernel = np.array([light((120, 120), shape=(241, 241))] * 3, np.float32)
    drift = np.array([[[0, 0, 0.05, 0.05]], [[0, 0, 0.03, 0.03]]], np.float32)
    simulator = PanelSimulator(with_kernel(PanelProfile(), kernel, drift), "linear", noise=False)
    for column, truth in ((60, (0, 0)), (320, (0.05, 0.03))):
        scene = np.zeros((HEIGHT, WIDTH, 3), np.float32)
        scene[70, column] = 100
        expected = (100 * light((70, column), *truth) / (1 + truth[0]) ** 2).clip(0, 1)
        np.testing.assert_allclose(simulator.capture(scene)[..., 1], expected, atol=0.12)
        assert expected[:, column + 95 :].max() > 0.25


def test_the_whole_kernel_of_a_very_wide_halo_is_cut_short(monkeypatch):
    monkeypatch.setattr("underglass_calibration.panel.profile._MOST_BUILT_REACH", 4)
    wide = PanelProfile(halo=np.full((3, 65, 65), 1e-4), streaks=np.full((3, 2, 65), 1e-4))
    kernel = wide.whole_kernel()
    assert 64 < kernel.shape[1] <= 81
    np.testing.assert_allclose(kernel.max(axis=(1, 2)), 1 / (1 + 99e-4), rtol=1e-4)


def test_a_fitted_profile_has_a_whole_kernel_too_and_no_dark_rings():
    truth = panel.point_spread().transpose(2, 0, 1).astype(np.float32)
    summary = replace(with_kernel(PanelProfile(gain=panel.TINT), truth), kernel=None)
    built = reframe(summary.whole_kernel(), *[panel.MARGIN] * 2) * panel.TINT[:, None, None]
    assert np.linalg.norm(built - truth) < 0.04 * np.linalg.norm(truth)
    assert PanelProfile().whole_kernel().tolist() == [[[1.0]]] * 3

    toled = PanelSimulator(PanelProfile.load("toled"), "linear", noise=False)
    scene = np.full((64, 64, 3), 0.2, np.float32)
    plain = toled.capture(scene)
    scene[30:34, 30:34] = 1000
    assert (toled.capture(scene) - plain).min() > -0.02


def test_a_version_1_file_opens_with_no_drift_and_unchecked(tmp_path):
    PanelProfile(gain=panel.TINT).save(tmp_path / "new.npz")
    with np.load(tmp_path / "new.npz") as arrays:
        kept = {name: arrays[name] for name in arrays if name != "drift"}
    np.savez(tmp_path / "old.npz", **kept | {"format_version": 1, "info": '{"name": "old"}'})
    profile = PanelProfile.load(tmp_path / "old.npz")
    assert (profile.info.name, profile.info.verdict.grade) == ("old", "unchecked")
    assert (profile.kernel, profile.drift.tolist()) == (None, [[[0.0]]] * 2)
    np.testing.assert_allclose(profile.transmission, panel.TINT, rtol=1e-6)


def test_the_lattice_preset_is_what_its_layout_gives():
    shipped, made = PanelProfile.load("lattice"), lattice_panel()
    assert shipped.info == made.info
    np.testing.assert_allclose(shipped.whole_kernel(), made.whole_kernel(), atol=1e-6)


def test_a_version_2_file_keeps_its_meaning(tmp_path):
    with_kernel(PanelProfile(gain=panel.TINT), reframe(np.ones((3, 1, 1)), 2, 2)).save(
        tmp_path / "new.npz"
    )
    with np.load(tmp_path / "new.npz") as arrays:
        old = dict(arrays) | {"format_version": 2, "info": '{"transfer": "srgb"}'}
    np.savez(tmp_path / "old.npz", **old)
    profile = PanelProfile.load(tmp_path / "old.npz")
    assert (profile.info.response, profile.info.warnings) == (None, ())
    np.testing.assert_allclose(profile.transmission, panel.TINT, rtol=1e-5)

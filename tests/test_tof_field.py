"""The `tof` preset is right or says that it is not, when things go wrong. All is simulated."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from benchmarks.depth_field import CALIBRATION, CASES, PANEL, Shot, last_result, score
from tests.export.camera.test_depth import in_numpy
from tests.sdk.tof_models import HZ, raw_of
from underglass import CameraState, DepthRestorer, TofFrame, UnderglassError
from underglass.compile.depth.crosstalk import DRIFT
from underglass.compile.depth.surfaces import tolerance
from underglass.model_file import Model
from underglass.tof.measurement import measure
from underglass_calibration.tof.simulate import raw_samples

# The most error in millimetres, and the most that is unknown.
LIMITS = {
    "As calibrated": (6, 0.02),
    "Crosstalk up 20%": (6, 0.02),
    "Crosstalk down 20%": (6, 0.02),
    "Crosstalk up 20%, no empty space": (20, 0.02),
    "The same, after a frame with some": (6, 0.02),
    "3 times the exposure, untold": (4, 0.02),
    "A disc that clips": (7, 0.4),
    "A near disc, scatter up 10%": (12, 0.06),
    "3 px of motion between phases": (7, 0.06),
    "12 still frames": (3, 0.02),
    "12 frames, 3 px apart": (3, 0.02),
    "12 frames, each 3 mm nearer": (5.5, 0.02),
}


@pytest.fixture(scope="module")
def tof():
    with DepthRestorer("tof", CALIBRATION, backend="onnxruntime") as restorer:
        yield restorer


def frame_of(shot, seed=0):
    return shot.frame(np.random.default_rng(seed))


@pytest.mark.parametrize("name", CASES)
def test_a_pixel_is_right_or_says_that_it_is_not(tof, name):
    found = score(CASES[name][-1], last_result(tof, CASES[name]))
    assert found.error_mm <= LIMITS[name][0]
    assert found.unknown <= LIMITS[name][1]
    assert found.sure_and_wrong <= 0.006
    assert found.filled <= 0.005


def test_a_first_frame_is_a_still_picture_and_the_host_remembers_as_the_graph_does(tof):
    frames = [frame_of(Shot(1.15, has_window=not seed), seed) for seed in range(3)]
    with tof.sequence() as graph, in_numpy(Model.load("tof"), CALIBRATION).sequence() as host:
        results = [(graph.restore(frame).depth, host.restore(frame).depth) for frame in frames]
        graph.reset()
        results.append((graph.restore(frames[2]).depth, tof.restore(frames[2]).depth))
    for one, other in results:
        assert (np.isnan(one) != np.isnan(other)).mean() < 1e-3
        assert np.nanmean(np.abs(one - other)) < 1e-5


def test_a_stream_takes_the_exposure_from_a_state(tof):
    shot = Shot(exposure=2, is_told=False, has_window=False)
    (result,) = tof.stream([frame_of(shot)], state=CameraState(exposure=2))
    assert score(shot, result).error_mm < 4 < 30 < score(shot, last_result(tof, [shot])).error_mm
    with pytest.raises(UnderglassError, match="cannot use the state's gain; leave it out"):
        tof.restore(frame_of(shot), state=CameraState(gain=2))


def test_a_frames_exposure_counts_though_the_calibration_states_none():
    longer = Shot(exposure=2, has_window=False)
    with DepthRestorer("tof", replace(CALIBRATION, exposure_us=None)) as restorer:
        assert score(longer, last_result(restorer, [longer])).sure_and_wrong < 0.01
        assert score(longer, last_result(restorer, [Shot(), longer])).error_mm < 4


def test_a_calibration_that_states_no_exposure_counts_a_change_once():
    longer = Shot(exposure=2, has_window=False)
    with DepthRestorer("tof", replace(CALIBRATION, exposure_us=None)) as restorer:
        with restorer.sequence() as sensor:
            sensor.restore(frame_of(Shot()), state=CameraState(exposure=1))
            result = sensor.restore(frame_of(longer), state=CameraState(exposure=2))
        assert score(longer, result).error_mm < 4
        for shot in (Shot(exposure=x, is_told=False) for x in (0.4, 3)):
            found = score(shot, last_result(restorer, [shot]))
            assert max(found.sure_and_wrong, found.filled) < 0.01


@pytest.mark.parametrize(
    "shots",
    [
        [Shot(exposure=0.3, is_told=False), Shot(is_told=False, has_window=False)],
        [Shot(crosstalk=3)],
    ],
)
def test_crosstalk_that_is_far_from_what_was_taken_away_lowers_confidence(tof, shots):
    assert score(shots[-1], last_result(tof, shots)).sure_and_wrong < 0.01


@pytest.mark.parametrize("crosstalk", [0, 0.3, 3, 6])
def test_crosstalk_that_has_drifted_far_fills_no_space_and_leaves_no_wrong_depth(tof, crosstalk):
    depth, (metres, _) = last_result(tof, [Shot(crosstalk)]).depth, Shot().scene()
    assert np.isfinite(depth)[np.isnan(metres)].mean() < 0.01
    assert (np.abs(depth - metres) > tolerance(metres)).mean() < 0.01


@pytest.mark.parametrize("counts", [8, 20, 45])
def test_a_wall_that_passes_through_the_crosstalks_phase_is_not_taken_for_empty_space(counts):
    rows, columns = np.mgrid[: PANEL.height, : PANEL.width]
    rays = np.hypot(1, np.hypot(columns - 80, rows - 60) / 200).astype(np.float32)
    for metres in 1.92, 4.08, 4.14:
        raw = PANEL.capture(metres * rays, counts / rays**3, np.random.default_rng(0))
        found = measure(TofFrame.from_raw(raw, HZ, exposure_us=500), CALIBRATION)
        assert_allclose(found.drift.possible, DRIFT)


def test_an_exposure_that_is_stated_nowhere_may_change_while_empty_space_is_hidden():
    with DepthRestorer("tof", replace(CALIBRATION, exposure_us=None)) as restorer:
        for seen, hidden in (1, 2), (1, 0.5), (2, 1), (None, 2):
            shots = [Shot(exposure=seen, is_told=False)] if seen else []
            shots.append(Shot(exposure=hidden, is_told=False, has_window=False))
            found = score(shots[-1], last_result(restorer, shots))
            assert max(found.sure_and_wrong, found.unknown) < 0.01
        told = restorer.restore(frame_of(shots[-1]), state=CameraState(exposure=2))
        assert score(shots[-1], told).sure > 0.85


@pytest.mark.parametrize("exposure", [0.5, 2])
def test_depth_that_rests_on_an_untold_exposure_is_under_a_confidence_of_six_tenths(tof, exposure):
    shot = Shot(exposure=exposure, is_told=False, has_window=False)
    result, (metres, _) = last_result(tof, [shot]), shot.scene()
    is_wrong = np.abs(result.depth - metres) > tolerance(metres)
    assert is_wrong[result.confidence >= 0.6].mean() < 0.01
    assert (result.confidence >= 0.6).mean() > 0.15


def test_most_of_what_a_clipping_thing_blanks_would_be_wrong(tof):
    (shot,) = CASES["A disc that clips"]
    result, (metres, _) = last_result(tof, [shot]), shot.scene()
    with DepthRestorer("tof", CALIBRATION, min_confidence=0) as trusting:
        is_wrong = np.abs(last_result(trusting, [shot]).depth - metres) > tolerance(metres)
    is_blank = np.isnan(result.depth) & np.isfinite(metres) & ~result.saturated
    assert is_wrong[is_blank].mean() > 0.6


def test_one_huge_amplitude_does_not_spoil_a_sequence(tof):
    frame = frame_of(Shot())
    phase, amplitude = np.angle(frame.phasors[0]), np.abs(frame.phasors[0])
    amplitude[40, 40] = 1e30
    with tof.sequence() as sensor:
        sensor.restore(TofFrame.from_phase(phase, amplitude, HZ, exposure_us=500))
        assert score(Shot(), sensor.restore(frame)).unknown < 0.02


def test_the_amplitude_is_the_scenes_with_less_noise(tof):
    frame, (_, truth) = frame_of(Shot()), Shot().scene()
    measured = np.hypot(*measure(frame, CALIBRATION).phasors[0])
    assert (
        np.abs(tof.restore(frame).amplitude - truth).mean() < 0.8 * np.abs(measured - truth).mean()
    )


def test_saturated_tells_too_near_from_nothing_there(tof):
    (shot,) = CASES["A disc that clips"]
    result, (metres, _) = last_result(tof, [shot]), shot.scene()
    assert result.saturated[metres == shot.disc_metres].all()
    assert not result.saturated[np.isnan(metres)].any()
    assert np.isnan(result.depth[result.saturated]).all()


@pytest.mark.parametrize(
    ("dtype", "low", "high", "scale"),
    [
        ("int16", -2048, 2047, 1),
        ("int16", -2048, 2047, 16),
        ("int16", -1800, 1800, 1),
        ("uint16", 0, 4095, 1),
        ("uint16", 0, 3839, 1),
        ("float32", -2047, 2047, 1 / 2047),
    ],
)
def test_clipped_samples_are_found_whatever_holds_them(dtype, low, high, scale):
    def frame(counts):
        amplitude = np.where(np.arange(40) < 5, counts, 300) * np.ones((30, 1))
        raw = raw_samples(amplitude * np.exp(0.3j), np.random.default_rng(0)) + (high + low) // 2
        return TofFrame.from_raw((raw.clip(low, high) * scale).astype(dtype), HZ)

    assert_array_equal(frame(5000).saturated, np.broadcast_to(np.arange(40) < 5, (30, 40)))
    assert not frame(1500).saturated.any()


def test_a_wall_with_no_noise_is_not_taken_for_clipped():
    assert TofFrame.from_raw(np.rint(raw_of(np.ones((9, 9)), 900)).astype(np.int16), HZ).valid.all()


def test_phases_that_never_balance_are_not_taken_for_motion(tof):
    raw = frame_of(Shot()).raw[0] + np.array([40, 0, 40, 0], np.int16)[:, None, None]
    assert score(Shot(), tof.restore(TofFrame.from_raw(raw, HZ, exposure_us=500))).unknown < 0.02


def test_a_wall_at_the_crosstalks_own_phase_is_not_taken_for_it(tof):
    metres = np.full((PANEL.height, PANEL.width), 4.124, np.float32)
    amplitude = np.where(np.arange(PANEL.width) < 80, 40, 8) * np.ones_like(metres)
    metres[:, :80] = 1
    raw = PANEL.capture(metres, amplitude, np.random.default_rng(0))
    result = tof.restore(TofFrame.from_raw(raw, HZ, exposure_us=500))
    assert_allclose(np.nanmedian(result.depth[:, :60]), 1, atol=0.01)


def test_a_wall_that_is_fainter_than_the_noise_is_not_empty_space(tof):
    is_near = np.arange(PANEL.width) < 40 * np.ones((PANEL.height, 1))
    metres, amplitude = (np.where(is_near, *x).astype(np.float32) for x in ((0.6, 1.5), (60, 2.5)))
    raw = PANEL.capture(metres, amplitude, np.random.default_rng(0))
    depth = tof.restore(TofFrame.from_raw(raw, HZ, exposure_us=500)).depth[:, 60:]
    assert np.isfinite(depth).mean() > 0.85
    assert np.nanmean(np.abs(depth - 1.5)) < 0.03

"""What the `tof` preset must do. The behind-panel set is simulated; the others are real."""

import functools
import json

import numpy as np
import pytest
import torch

from benchmarks.depth_accuracy import burst_scores, real_frames, step_scores
from underglass import DepthRestorer, TofFrame
from underglass.compile.half import with_real_rounding
from underglass.model_file import Model
from underglass.phase import ambiguity_range, to_phasors, to_turns
from underglass.tof.measurement import measure
from underglass_calibration.tof.simulate import VirtualPanel, raw_samples, staged_scene
from underglass_train.checkpoint import load_checkpoint

PRECISIONS = ["fp32", "fp16", "int8"]
HZ = 37.5e6
EDGE = 61

every_precision = pytest.mark.parametrize("precision", PRECISIONS)


@functools.cache
def restorer(precision="fp32"):
    return DepthRestorer(with_real_rounding(Model.load("tof", precision)), backend="onnxruntime")


def known_share(depth, valid):
    return np.isfinite(depth)[valid].mean()


@pytest.mark.slow
def test_simulated_captures_behind_a_panel(shared, cli, tmp_path):
    folder, sensor = shared / "data" / "tof" / "behind-panel", tmp_path / "sensor.npz"
    captures = ("--open-air", folder / "open_air.npz", "--point", folder / "point.npz")
    assert cli("calibrate", "tof", *captures, "-o", sensor).status == 0
    command = ("evaluate", folder / "frames", "--model", "tof", "--calibration", sensor, "--json")
    scores = {x: json.loads(cli(*command, "--precision", x).out) for x in PRECISIONS}
    assert scores["fp32"]["mae_mm"] <= 6.5
    for precision, found in scores.items():
        assert found["mae_mm"] <= 1.05 * scores["fp32"]["mae_mm"]
        assert found["unknown"] <= 0.02
        stated = Model.load("tof", precision).info.quality["simulated_behind_panel_mae_mm"]
        assert found["mae_mm"] == pytest.approx(stated, abs=0.05)


@every_precision
def test_a_real_burst_with_no_amplitude_and_no_calibration(shared, precision):
    def method(frame, _):
        return restorer(precision).restore(frame).depth

    error_mm, unknown = burst_scores(method, real_frames(shared / "data" / "tof", "arducam-burst"))
    assert error_mm < 35
    assert unknown <= 0.02
    assert step_scores(method)[0] <= 2


@every_precision
def test_a_real_capture_of_noise_is_mostly_unknown(shared, precision):
    (frame,) = real_frames(shared / "data" / "tof", "low-signal")
    assert known_share(restorer(precision).restore(frame).depth, frame.valid) < 0.3


@pytest.mark.parametrize(
    ("name", "key"),
    [
        ("melexis-blocks", "range_mm"),
        ("melexis-arch", "range_mm"),
        ("two-frequency-office", "unwrapped_mm"),
        ("adi-person", "range_mm"),
        ("kinect-mug", "z_mm"),
    ],
)
def test_real_sensors_keep_their_own_depth(shared, name, key):
    (frame,) = real_frames(shared / "data" / "tof", name)
    with np.load(shared / "data" / "tof" / "real" / f"{name}.npz") as stored:
        own = np.where(stored[key] > 0, stored[key] / 1000, np.nan)
    depth = restorer().restore(frame).depth
    assert known_share(depth, frame.valid) > 0.75
    assert abs(np.nanmedian(depth - own)) < 0.003
    assert np.nanpercentile(np.abs(depth / own - 1), 80) < 0.05


@every_precision
@pytest.mark.parametrize("noise", [0, 0.005, 0.07])
@pytest.mark.parametrize("amplitude", [False, True])
@pytest.mark.parametrize("turned", [False, True])
def test_a_step_with_a_hole_leaves_no_flying_pixels(precision, noise, amplitude, turned):
    truth = np.where(np.arange(120) < EDGE, 1.0, 2.0) * np.ones((90, 1))
    depth = truth + np.random.default_rng(0).normal(0, noise, truth.shape)
    depth[30:50, 50:70] = 0
    turn = np.transpose if turned else np.asarray
    frame = TofFrame.from_depth(turn(depth), turn(400 / truth**2) if amplitude else None)
    restored = turn(restorer(precision).restore(frame).depth)
    assert known_share(restored, depth > 0) >= 0.98
    assert np.isnan(restored[depth == 0]).all()
    assert np.nanmax(np.minimum(abs(restored - 1), abs(restored - 2))) < 0.01 + 2 * noise
    assert np.nanmax(np.delete(abs(restored - truth), np.s_[EDGE - 2 : EDGE + 2], axis=1)) < 0.5


@every_precision
@pytest.mark.parametrize(
    ("counts", "unit", "metres"),
    [
        (1000, "mm", 1),
        (4000, "0.25mm", 1),
        (10_000, "0.1mm", 1),
        (4097, "mm", 4.097),
        (10_000, "mm", 10),
    ],
)
def test_a_wall_keeps_its_depth(precision, counts, unit, metres):
    frame = TofFrame.from_depth(np.full((45, 61), counts, np.uint16), None, unit)
    np.testing.assert_allclose(restorer(precision).restore(frame).depth, metres, atol=0.0005)


@every_precision
@pytest.mark.parametrize("size", [(1, 1), (2, 9), (337, 543)])
def test_any_size_keeps_its_shape_and_nothing_comes_of_nothing(precision, size):
    wall = restorer(precision).restore(TofFrame.from_depth(np.full(size, 1.5)))
    np.testing.assert_allclose(wall.depth, np.full(size, 1.5), atol=0.001)
    nothing = restorer(precision).restore(TofFrame.from_raw(np.zeros((4, *size)), HZ))
    assert np.isnan(nothing.depth).all()
    assert not nothing.confidence.any()


@pytest.mark.parametrize("size", [(80, 60), (320, 240), (640, 576)])
def test_a_simulated_panel_is_undone_at_every_size(size):
    panel = VirtualPanel(*size)
    truth, amplitude = staged_scene(*size)
    frame = TofFrame.from_raw(panel.capture(truth, 50 * amplitude, np.random.default_rng(0)), HZ)
    with DepthRestorer("tof", panel.calibration()) as calibrated:
        depth = calibrated.restore(frame).depth
    corrected = measure(frame, panel.calibration()).unwrap()
    assert np.nanmean(abs(depth - truth)) < np.mean(abs(corrected - truth)) / 4
    assert known_share(depth, frame.valid) > 0.95


def test_two_noisy_frequencies_reach_ten_metres():
    truth = np.linspace(0.5, 10, 240, dtype=np.float32) * np.ones((60, 1), np.float32)
    frequencies, random = (40e6, 70e6), np.random.default_rng(0)
    phases = [2 * np.pi * truth / ambiguity_range(hz) for hz in frequencies]
    raw = [raw_samples(to_phasors(phase, 8), random) for phase in phases]
    frame = TofFrame.from_raw(raw, frequencies)
    depth = restorer().restore(frame).depth
    assert np.mean(abs(frame.depth - truth) > 1) > 0.01
    assert np.nanmax(abs(depth - truth)) < 0.2
    assert known_share(depth, frame.valid) > 0.9


@every_precision
def test_noise_alone_is_unknown(precision):
    raw = raw_samples(np.zeros((90, 120), np.complex64), np.random.default_rng(0))
    assert np.isfinite(restorer(precision).restore(TofFrame.from_raw(raw, HZ)).depth).mean() < 0.01


def test_the_checkpoint_is_the_model_and_keeps_the_fractional_loop():
    network, _ = load_checkpoint("tof")
    assert (len(network.config.dilations), network.config.order) == (6, "learned")
    truth, amplitude = staged_scene(64, 48)
    raw = VirtualPanel(64, 48).capture(truth, 100 * amplitude, np.random.default_rng(0))
    frame = TofFrame.from_raw(raw, HZ)
    with torch.no_grad():
        planes = np.ascontiguousarray(measure(frame).phasors)
        phasor, *_ = network.eval().deployed(torch.from_numpy(planes))
    expected = to_turns(*phasor[0].numpy()) * ambiguity_range(HZ)
    assert np.nanmax(abs(restorer().restore(frame).depth - expected)) < 1e-4
    for precision in PRECISIONS:
        nodes = Model.load("tof", precision).proto.graph.node
        assert sum("Diffusion" in node.op_type for node in nodes) == 1

"""The presets' graphs as TensorRT is given them, computed by ONNX Runtime in its place."""

import json
from typing import get_args

import numpy as np
import pytest

from tests.export.tensorrt.plugin_rules import assert_plugins_fit
from tests.sdk.doubles.engines import open_lowered
from underglass import RgbRestorer, presets
from underglass.camera.frames import Camera
from underglass.images import read_image
from underglass.metrics import psnr
from underglass.model_file import Model
from underglass.vocabulary import Precision
from underglass_calibration.panel import PanelProfile
from underglass_export import with_panel
from underglass_export.tensorrt import lower


@pytest.mark.parametrize("precision", get_args(Precision))
@pytest.mark.parametrize("name", presets.names())
def test_a_build_passes_its_own_check(jetson, cli, name, precision):
    assert_plugins_fit(lower(Model.load(name, precision), Camera(131, 97)))
    outcome = cli("build", name, "--size", "131x97", "--precision", precision)
    assert outcome.status == 0, outcome.err


@pytest.mark.slow
def test_a_downscaled_build_with_a_lit_screen_passes_it_in_fp16(jetson, cli, tmp_path):
    model = tmp_path / "m.onnx"
    with_panel(Model.load("universal", "fp16"), PanelProfile.load("lattice")).save(model)
    outcome = cli("build", model, "--size", "260x194", "--pixel-format", "nv12", "--downscale", "2")
    assert outcome.status == 0, outcome.err


@pytest.mark.parametrize("panel", sorted({*presets.profile_names()} & {*presets.names()}))
def test_symmetric_int8_loses_little_on_real_captures(shared, panel):
    folder = shared / "data" / "rgb" / panel / "val"
    captured, truth = (read_image(min((folder / side).iterdir())) for side in ("LQ", "HQ"))
    with RgbRestorer(panel, backend="onnxruntime") as exact:
        expected = psnr(exact.restore(captured), truth)
    lowered = lower(Model.load(panel, "int8"), Camera(*captured.shape[1::-1]))
    inputs = {"frame": captured, "strength": np.ones(1, np.float32)}
    assert psnr(*open_lowered(lowered).run(["clean"], inputs), truth) >= expected - 0.3


def test_symmetric_int8_adds_little_depth_error(shared, jetson, cli, tmp_path):
    folder, sensor = shared / "data" / "tof" / "behind-panel", tmp_path / "sensor.npz"
    captures = ("--open-air", folder / "open_air.npz", "--point", folder / "point.npz")
    assert cli("calibrate", "tof", *captures, "-o", sensor).status == 0
    assert cli("build", "tof", "--size", "240x180", "--precision", "int8").status == 0

    def error(*options):
        model = ("--model", "tof", "--calibration", sensor)
        return json.loads(cli("evaluate", folder / "frames", *model, *options, "--json").out)

    exact = error("--backend", "onnxruntime")
    symmetric = error("--backend", "tensorrt", "--precision", "int8")
    assert symmetric["mae_mm"] <= 1.05 * exact["mae_mm"]

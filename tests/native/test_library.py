"""The C library on real ONNX Runtime, under AddressSanitizer and from four threads."""

import json
import os
import re
from dataclasses import replace
from pathlib import Path
from typing import get_args

import numpy as np
import onnx
import onnx.parser
import pytest

from tests.export.camera.sensors import SIZE, assert_same_depth, calibration_of, capture
from tests.export.camera.test_depth import SENSORS, depth_file
from tests.export.tensorrt.models import spectral_model
from tests.native.files import counter
from tests.native.tools import HERE, assert_within_a_level, camera_frame, damaged, graph
from tests.sdk.test_downscale import scale_free
from tests.sdk.tiny_models import gain_model, random_frame
from tests.sdk.tof_models import passthrough_model
from underglass import DepthRestorer, RgbRestorer, TofFrame
from underglass.contract import Port, pictures
from underglass.model_file import Model, ModelInfo
from underglass.vocabulary import PixelFormat
from underglass_export.camera import with_sensor

FRAME = random_frame((8, 12, 3))


def lit_model():
    """Takes the display's light away, and divides by the gain, whose default is 2."""
    planes = "float[1, 3, height, width]"
    proto = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["" : 19]>
        lit ({planes} image, float[1] gain, float[3] display) => ({planes} restored) {{
            shape = Constant<value_ints = [1, 3, 1, 1]>()
            leak = Reshape(display, shape)
            scene = Sub(image, leak)
            restored = Div(scene, gain)
        }}
    """)
    gain, display = Port("ratio", 0, default=(2.0,)), Port("full scale", 0, default=(0.0,) * 3)
    contract = pictures(gain=gain, display=display)
    return Model(proto, ModelInfo(kind="rgb", architecture="lit", **contract))


@pytest.mark.parametrize("pixel_format", get_args(PixelFormat))
def test_every_pixel_format_gives_pythons_bytes(sanitised, pixel_format):
    model, frame = spectral_model(), camera_frame(pixel_format, 66, 38)
    path = graph(model, 66, 38, pixel_format, transfer="srgb")
    expected = RgbRestorer(model, pixel_format, "srgb", strength=0.8).restore(frame)
    assert_within_a_level(sanitised.exercise(path, frame, "strength", 0.8), expected)


@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_a_preset_gives_pythons_bytes(sanitised, precision):
    model, frame = Model.load("toled", precision), random_frame((38, 66, 3))
    found = sanitised.exercise(graph(model, 66, 38), frame)
    assert_within_a_level(found, RgbRestorer(model).restore(frame))


def test_a_downscaled_file_gives_pythons_bytes(sanitised):
    model, frame = scale_free(gain_model()), random_frame((38, 66, 3))
    found = sanitised.exercise(graph(model, 66, 38, downscale=2), frame)
    assert_within_a_level(found, RgbRestorer(model, downscale=2).restore(frame))


def test_float_frames(sanitised):
    frame = random_frame((8, 12, 3), np.float32)
    found = sanitised.exercise(graph(gain_model(), 12, 8, dtype="float32"), frame)
    assert found.tobytes() == RgbRestorer(gain_model()).restore(frame).tobytes()


@pytest.mark.parametrize("sensor", SENSORS, ids=lambda sensor: sensor.dtype)
def test_depth_is_pythons(sanitised, sensor):
    model = Model.load("tof") if sensor is SENSORS[0] else passthrough_model()
    if sensor is SENSORS[0]:  # With no exposure, little of its dim scene would reach 0.7.
        sensor = replace(sensor, exposure_us=400)
    panel, raw = calibration_of(sensor), capture(sensor)
    path = graph(with_sensor(model, sensor, panel), *SIZE)
    found = sanitised.exercise(path, raw, "min_confidence", 0.7).view(np.float32)
    restorer = DepthRestorer(model, panel, min_confidence=0.7)
    expected = restorer.restore(TofFrame.of_sensor(raw, sensor))
    assert_same_depth(*found.reshape(2, *SIZE[::-1]), expected)


def test_a_depth_frames_exposure_scales_the_crosstalk(sanitised):
    model, sensor = passthrough_model(), SENSORS[1]
    panel, raw = calibration_of(sensor), capture(sensor)
    path = graph(with_sensor(model, replace(sensor, exposure_us=200), panel), *SIZE)
    for exposure_us, state in (200, ""), (3 * panel.exposure_us, "state 1 3 0 0 0"):
        found = sanitised.exercise(path, raw, *state.split()).view(np.float32)
        frame = TofFrame.of_sensor(raw, replace(sensor, exposure_us=exposure_us))
        assert_same_depth(
            *found.reshape(2, *SIZE[::-1]), DepthRestorer(model, panel).restore(frame)
        )


def test_the_cameras_state_reaches_a_graph_that_has_those_inputs(sanitised):
    path = graph(lit_model(), 12, 8)
    assert_within_a_level(sanitised.exercise(path, FRAME), FRAME / 2)
    found = sanitised.exercise(path, FRAME, "state", 4, 3, 0.1, 0, 0.2)
    assert_within_a_level(found, np.maximum(FRAME - 255 * np.array([0.1, 0, 0.2]), 0) / 4)


@pytest.mark.parametrize(
    ("model", "settings", "words"),
    [
        (gain_model, "state 1 2 0 0 0", "cannot use the camera's exposure"),
        (gain_model, "state 16 1 0 0 0", "cannot use the camera's gain"),
        (gain_model, "state 1 1 0 0 0.5", "cannot use the camera's display"),
        (lit_model, "state 0 1 0 0 0", "gain must be finite and positive"),
        (lit_model, "state nan 1 0 0 0", "gain must be finite"),
        (lit_model, "state 1 1 0 -1 0", "display must be finite and not negative"),
        (gain_model, "strength 1.5", "strength must be from 0 to 1"),
        (gain_model, "strength nan", "strength must be from 0 to 1"),
        (gain_model, "min_confidence 0.5", "has no min_confidence"),
    ],
)
def test_a_setting_that_cannot_be_used_is_refused_by_name(sanitised, model, settings, words):
    assert words in sanitised.refusal(graph(model(), 12, 8), FRAME, *settings.split())


def test_a_missing_cut_off_or_foreign_file_is_refused(sanitised):
    whole = Path(graph(gain_model(), 12, 8)).read_bytes()
    assert "No such file" in sanitised.refusal("missing.onnx")
    os.mkfifo("pipe.onnx")
    assert all("not a file" in sanitised.refusal(path) for path in (".", "pipe.onnx"))
    gain_model().save("model.onnx")
    assert "--backend onnxruntime" in sanitised.refusal("model.onnx")
    for contents in b"", whole[: len(whole) // 2], whole[:-9], random_frame(999).tobytes():
        Path("bad.onnx").write_bytes(contents)
        assert "underglass build" in sanitised.refusal("bad.onnx")


def test_damaged_weights_are_refused(sanitised):
    assert "it is damaged" in sanitised.refusal(damaged(graph(Model.load("toled"), 16, 8)))


@pytest.fixture(scope="module")
def soak(installed):
    program, lib = installed.prefix / "soak", installed.prefix / "lib"
    folders = "-I", installed.prefix / "include", "-L", lib
    installed.run(
        "g++", HERE / "programs/soak.cpp", *folders, "-lunderglass", "-o", program, check=True
    )
    return lambda path, frames, way="still": json.loads(
        installed.run(program, path, frames, way, check=True, OMP_NUM_THREADS="1").stdout
    )


@pytest.mark.parametrize("way", ["still", "sequence"])
def test_frames_allocate_nothing_and_memory_stays_flat(soak, way):
    path = graph(spectral_model(), 32, 16, "nv12") if way == "still" else counter()
    cost = soak(path, 10_000, way)
    assert cost["by_an_error"] > 0
    assert cost["allocations"] == 0
    assert cost["growth_mb"] < 0.2


@pytest.mark.parametrize("pixel_format", ["nv12", "bgra"])
def test_the_process_holds_under_120_mb_at_720p(soak, pixel_format):
    path = graph(Model.load("toled"), 1280, 720, pixel_format, transfer="srgb")
    assert soak(path, 4)["peak_mb"] < 120


def test_only_the_header_is_exported(installed):
    library = installed.prefix / "lib/libunderglass.so"
    listed = installed.run("nm", "-D", "--defined-only", "-j", library, check=True).stdout.split()
    header = (installed.prefix / "include/underglass/restorer.h").read_text()
    names = {name.partition("@")[0] for name in listed} - {"UNDERGLASS_1"}
    assert names == set(re.findall(r"\b(ug_\w+)\(", header))


def test_a_cameras_depth_and_amplitude_give_pythons(sanitised, cli):
    Model.load("tof").save("model.onnx")
    options = "--backend", "onnxruntime", "--amplitude", "-o", "depth.onnx"
    planes, frame = depth_file(cli, SENSORS[0], *options)
    found = sanitised.exercise("depth.onnx", planes).view(np.float32).reshape(4, *SIZE[::-1])
    expected = DepthRestorer("tof", "sensor.npz").restore(replace(frame, exposure_us=None))
    assert_same_depth(*found[:2], expected)
    np.testing.assert_allclose(found[2:], [expected.amplitude, expected.saturated], atol=0.05)

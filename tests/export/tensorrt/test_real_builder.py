"""Our builder and our graphs, through NVIDIA's real parser and builder.

TensorRT-RTX takes no plugins and is not the Jetson's TensorRT, so this shows that a graph is valid.
"""

import importlib.util
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from typing import get_args

import numpy as np
import pytest

from tests.export.camera.sensors import calibration_of
from tests.export.tensorrt import rtx
from tests.export.tensorrt.models import depth_model, spectral_model
from tests.export.tensorrt.plugin_rules import assert_plugins_fit
from tests.sdk.tiny_models import gain_model, remembering_model
from underglass import presets
from underglass.camera.depth import TofCamera
from underglass.camera.frames import Camera
from underglass.camera.response import USUAL_MATRIX, Response
from underglass.compile.depth.guided import guided_model
from underglass.contract import RawSensor
from underglass.errors import BackendError
from underglass.model_file import Model
from underglass.tof.measurement import camera_of_sensor
from underglass.vocabulary import Precision
from underglass_calibration.panel import PanelProfile
from underglass_export import network_to_model, with_panel
from underglass_export.camera import with_sensor
from underglass_export.fp16 import to_half
from underglass_export.state import with_leak
from underglass_export.tensorrt import lower
from underglass_train.architectures import create_network


@pytest.fixture(scope="module")
def build():
    if not importlib.util.find_spec("tensorrt_rtx"):
        pytest.skip("needs TensorRT-RTX, which .ci/tensorrt installs")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        yield lambda graph, *more: process.submit(
            rtx.build, graph.SerializeToString(), *more
        ).result()


def _builds(build, model, spec):
    plan, _ = build(lower(model, spec, plugins=False))
    return len(plan) > 0


@pytest.mark.parametrize("precision", get_args(Precision))
@pytest.mark.parametrize("name", presets.names())
def test_every_preset_builds(build, name, precision):
    model = Model.load(name, precision)
    if (name, precision) == ("universal", "fp16"):
        model = with_panel(model, PanelProfile.load("lattice"))
    spec = Camera(1920, 1080, uncertainty=True) if model.info.kind == "rgb" else Camera(240, 180)
    assert _builds(build, model, spec)


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_measured_response_and_a_kept_tint_build(build, precision):
    lit = PanelProfile(gain=[0.8, 0.7, 0.5], leak=np.full((9, 1, 1), 0.02))
    notes = {"panel_colours": lit.colours, "tint": "keep", "precision": precision}
    response = Response(curve=(0, 0.2, 1), matrix=USUAL_MATRIX)
    model = gain_model(size_multiple=8, response=response, camera_transfer="srgb", **notes)
    assert _builds(build, with_leak(model, lit), Camera(64, 64, "nv12"))


def assert_builds_in_fp16(build, model):
    half, spec = Model(to_half(model.proto), model.info), Camera(240, 180)
    assert _builds(build, half, spec)
    assert_plugins_fit(lower(half, spec))


def test_the_published_depth_network_builds_in_fp16(build):
    network = create_network("lfrd2", {}).eval()
    assert_builds_in_fp16(build, network_to_model(network, network.describe()))


@pytest.mark.parametrize(
    "spec",
    [
        Camera(66, 38, "nv12", matrix="bt709", transfer="srgb"),
        Camera(66, 37, "yuyv", full_range=True),
        Camera(66, 37, "uyvy"),
        Camera(66, 38, "i420"),
        Camera(66, 38, "p010", transfer="srgb"),
        Camera(66, 38, "rggb"),
        Camera(66, 38, "gbrg", bit_depth=10, black_level=64),
        Camera(67, 37, "bgra", uncertainty=True),
        Camera(67, 37, "bgr", dtype="float32", transfer="srgb"),
    ],
    ids=lambda spec: spec.pixel_format,
)
def test_camera_formats_build(build, spec):
    assert _builds(build, spectral_model(size_multiple=4), spec)
    assert _builds(build, remembering_model(), replace(spec, uncertainty=False, smoothing=True))


@pytest.mark.parametrize("name", presets.names())
def test_every_preset_builds_with_state(build, name):
    model, sensor = Model.load(name, "fp16"), RawSensor(240, 180, (37.5e6,))
    pictures, depth = Camera(1280, 720, "nv12"), camera_of_sensor(sensor, calibration_of(sensor))
    assert _builds(
        build, model, replace(pictures if model.info.kind == "rgb" else depth, smoothing=True)
    )


def test_depth_from_raw_phases_builds(build):
    sensor = RawSensor(45, 34, (60e6, 80e6))
    whole = with_sensor(depth_model(), sensor, calibration_of(sensor), as_bytes=True)
    assert _builds(build, whole, Camera(45, 34))
    assert_plugins_fit(lower(whole, Camera(45, 34)))


def test_all_of_a_depth_restorers_work_builds(build):
    panel = calibration_of(RawSensor(45, 34, (60e6,), exposure_us=500))
    frames = TofCamera(45, 34, calibration=panel, indices=(0,), smoothing=True)
    frames = replace(frames, depth_type="uint16")
    for model, spec in (Model.load("tof"), frames), (guided_model(32, 24, 2), Camera(32, 24)):
        assert _builds(build, model, spec)
        assert_plugins_fit(lower(model, spec))


def test_a_timing_cache_is_taken_back_or_replaced(build):
    graph = lower(spectral_model(), Camera(8, 8), plugins=False)
    _, timings = build(graph)
    assert timings
    assert all(build(graph, given)[0] for given in (timings, b"from another version"))


def test_the_parsers_refusal_is_passed_on(build):
    with pytest.raises(BackendError, match=r"could not read the graph.*Plugin not found"):
        build(lower(spectral_model(), Camera(8, 8)))

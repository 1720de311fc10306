"""A depth model built for one sensor's raw phases, against the SDK's own work in NumPy."""

from dataclasses import replace

import numpy as np
import onnx.parser
import pytest

from tests.export.camera.sensors import SIZE, assert_same_depth, calibration_of, capture
from tests.export.camera.test_graph import stock
from tests.export.tensorrt.models import depth_model
from tests.sdk.doubles.engines import load_program
from tests.sdk.tof_models import passthrough_model
from underglass import DepthRestorer, Intrinsics, TofFrame
from underglass.camera.frames import Camera
from underglass.compile.compiler import compile_camera
from underglass.contract import RANGES, RawSensor
from underglass.errors import EngineMissingError, FrameError, ModelError, SettingError
from underglass.loading import load
from underglass.model_file import Model, ModelInfo
from underglass.tof.measurement import camera_of
from underglass_export.camera import build_graph, with_sensor

SENSORS = [
    RawSensor(*SIZE, (37.5e6,)),
    RawSensor(*SIZE, (60e6, 80e6), "uint16", -1, 0.4, saturation=4095, exposure_us=400),
    RawSensor(*SIZE, (80e6, 16e6, 120e6), "float32"),
]


def in_numpy(model, panel=None):
    """A restorer whose runner holds the network alone, as some engines do."""
    loaded = load(model, backend="onnxruntime")
    whole = loaded.open
    loaded.open = lambda camera: whole(Camera(camera.width, camera.height))
    return DepthRestorer(loaded, panel)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("is_calibrated", [False, True])
@pytest.mark.parametrize("sensor", SENSORS, ids=lambda sensor: sensor.dtype)
def test_a_graph_gives_the_sdks_depth(sensor, is_calibrated):
    model = Model.load("tof") if sensor is SENSORS[0] else passthrough_model()
    if sensor is SENSORS[0]:  # With no exposure, little of its dim scene would reach 0.7.
        sensor = replace(sensor, exposure_us=400)
    panel = calibration_of(sensor) if is_calibrated else None
    build_graph(with_sensor(model, sensor, panel), Camera(*SIZE), "depth.onnx")
    frame = TofFrame.of_sensor(raw := capture(sensor), sensor)
    original, built = in_numpy(model, panel), DepthRestorer("depth.onnx")
    assert_same_depth(
        *stock("depth.onnx").run(["depth", "confidence"], {"raw": raw}), original.restore(frame)
    )
    assert built.min_confidence == original.min_confidence
    original.min_confidence = built.min_confidence = 0.7
    result = built.restore(frame)
    assert_same_depth(result.depth, result.confidence, original.restore(frame))


@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_the_cpus_forms_compute_what_the_models_own_nodes_do(precision):
    model, frame = Model.load("tof", precision), TofFrame.of_sensor(capture(SENSORS[0]), SENSORS[0])
    nodes = compile_camera(model, camera_of(frame), for_cpu=True).proto.graph.node
    assert not any(node.op_type == "Concat" and len(node.input) == 9 for node in nodes)
    result = DepthRestorer(model, backend="onnxruntime").restore(frame)
    expected = in_numpy(model).restore(frame)
    assert (np.isnan(result.depth) != np.isnan(expected.depth)).mean() < 2e-3
    assert np.nanmean(np.abs(result.depth - expected.depth)) < 1e-5


def range_model():
    """Its range follows each of its inputs."""
    planes = "float[1, 1, height, width]"
    proto = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["" : 19]>
        ranges (float[1, 2, height, width] phasor, {planes} coarse_range, {planes} period)
            => ({planes} range, {planes} confidence) {{
            axis = Constant<value_ints = [1]>()
            modulus = ReduceL2(phasor, axis)
            confidence = Tanh(modulus)
            range = Add(coarse_range, period)
        }}
    """)
    return Model(proto, ModelInfo(kind="tof", architecture="ranges", **RANGES))


@pytest.mark.parametrize("frequencies", [(37.5e6,), (60e6, 80e6)])
def test_the_published_networks_contract_is_served_too(frequencies):
    model, sensor = range_model(), RawSensor(*SIZE, frequencies)
    frame = TofFrame.of_sensor(capture(sensor), sensor)
    result = DepthRestorer(with_sensor(model, sensor)).restore(frame)
    assert_same_depth(result.depth, result.confidence, in_numpy(model).restore(frame))


def test_the_command_takes_the_sensors_settings_from_its_calibration(cli):
    sensor = replace(SENSORS[1], saturation=None)
    calibration_of(sensor).save("sensor.npz")
    passthrough_model().save("model.onnx")
    options = "--size 45x34 --backend onnxruntime --calibration sensor.npz --dtype uint16"
    assert cli("build", "model.onnx", *options.split(), "-o", "depth.onnx").status == 0
    built = DepthRestorer("depth.onnx")
    assert built.info.sensor == sensor
    built.prepare(*SIZE)
    assert cli("benchmark", "--model", "depth.onnx", "--size", "45x34").status == 0
    other = cli("build", "model.onnx", *options.split(), "--frequency", "2e7", "-o", "other.onnx")
    assert other.refused("60 and 80 MHz")


def test_frames_of_another_sensor_are_refused_by_name():
    sensor = SENSORS[0]
    build_graph(with_sensor(passthrough_model(), sensor), Camera(*SIZE), "depth.onnx")
    built, raw = DepthRestorer("depth.onnx"), capture(sensor)
    for words, frame in {
        "--frequency": TofFrame.from_raw(raw, 20e6),
        "--phase-sign": TofFrame.from_raw(raw, 37.5e6, phase_sign=-1),
        "--phase-offset": TofFrame.from_raw(raw, 37.5e6, phase_offset_rad=1),
        "--saturation": TofFrame.from_raw(raw, 37.5e6, saturation=90),
        "--dtype": TofFrame.from_raw(raw + 0.5, 37.5e6),
        "raw phases": TofFrame.from_depth(np.ones(SIZE[::-1])),
    }.items():
        with pytest.raises(FrameError, match=words):
            built.restore(frame)
    with pytest.raises(ModelError, match="45x34, not 44x34"):
        built.restore(TofFrame.from_raw(raw[..., 1:], 37.5e6))
    with pytest.raises(SettingError, match="holds any calibration itself"):
        DepthRestorer("depth.onnx", calibration_of(sensor))


@pytest.mark.parametrize("sensor", SENSORS, ids=lambda sensor: sensor.dtype)
def test_an_engine_gives_the_sdks_depth(cli, jetson, sensor):
    (panel := calibration_of(sensor)).save("sensor.npz")
    depth_model().save("model.onnx")
    options = ["--size", "45x34", "--calibration", "sensor.npz", "--dtype", sensor.dtype]
    options += [word for hertz in sensor.frequencies_hz for word in ("--frequency", hertz)]
    options += ["--saturation", sensor.saturation] if sensor.saturation else []
    assert cli("build", "model.onnx", *options).refused("add -o FILE.engine")
    assert cli("build", "model.onnx", *options, "-o", "depth.engine").status == 0
    frame = TofFrame.of_sensor(capture(sensor), sensor)
    with DepthRestorer("depth.engine") as built:
        result = built.restore(frame)
    expected = DepthRestorer("model.onnx", panel, backend="onnxruntime").restore(frame)
    assert_same_depth(result.depth, result.confidence, expected)


def test_an_engine_with_wrong_depth_is_not_kept(cli, jetson):
    jetson.trt.load_program = lambda plan: load_program(plan, lambda values: 0.99 * values)
    passthrough_model().save("model.onnx")
    options = "--size 45x34 --frequency 37.5e6 -o depth.engine"
    assert cli("build", "model.onnx", *options.split()).refused("agrees with ONNX Runtime to only")


@pytest.mark.parametrize("kind", ["phases", "two frequencies", "depth", "z"])
def test_a_restorer_prefers_an_engine_that_does_all_its_work(cli, jetson, kind):
    sensor = SENSORS[1] if kind == "two frequencies" else SENSORS[0]
    (panel := replace(calibration_of(sensor), exposure_us=500)).save("sensor.npz")
    depth_model().save("model.onnx")
    frame, options = TofFrame.of_sensor(capture(sensor), sensor), "phases"
    if kind in ("depth", "z"):
        lens = {"geometry": "z", "intrinsics": Intrinsics(50, 50, 22, 17)} if kind == "z" else {}
        frame = TofFrame.from_depth(frame.depth, np.abs(frame.phasors[0]), **lens)
        options = "depth --intrinsics 50,50,22,17" if lens else "depth"
    build = "build", "model.onnx", "--size", "45x34", "--calibration", "sensor.npz"
    assert cli(*build).status == 0
    (network_alone,) = jetson.cache.glob("*.engine")
    on_host = DepthRestorer("model.onnx", panel, backend="tensorrt").restore(frame)
    assert cli(*build, "--tof-frames", "phases", "-o", "a.engine").refused("the cache")
    assert cli(*build, "--tof-frames", *options.split()).status == 0
    network_alone.write_bytes(b"spoilt, so that it cannot serve")
    result = DepthRestorer("model.onnx", panel, backend="tensorrt").restore(frame)
    assert_same_depth(result.depth, result.confidence, on_host)


def test_a_damaged_engine_of_that_kind_gives_way_to_the_network_alone(cli, jetson, caplog):
    passthrough_model().save("model.onnx")
    build = "build", "model.onnx", "--size", "8x6"
    assert cli(*build, "--tof-frames", "depth").status == 0
    next(jetson.cache.glob("*.engine")).write_bytes(b"spoilt")
    assert cli(*build).status == 0
    DepthRestorer("model.onnx", backend="tensorrt").restore(TofFrame.from_depth(np.ones((6, 8))))
    assert "cut off or was changed; build it again with --tof-frames" in caplog.text


def test_a_guide_has_an_engine_of_its_own_which_the_error_names(cli, jetson):
    passthrough_model().save("model.onnx")
    frame = TofFrame.from_depth(np.linspace(1, 2, 48).reshape(6, 8))
    guide = np.random.default_rng(0).integers(256, size=(12, 16), dtype=np.uint8)
    assert cli("build", "model.onnx", "--size", "8x6").status == 0
    restorer = DepthRestorer("model.onnx", backend="tensorrt")
    with pytest.raises(EngineMissingError, match="underglass build guided-x2 --size 16x12"):
        restorer.restore(frame, guide=guide)
    assert cli("build", "guided-x2", "--size", "15x12").refused("not 2 times")
    assert cli("build", "guided-x2", "--size", "16x12").status == 0
    expected = DepthRestorer("model.onnx", backend="onnxruntime").restore(frame, guide=guide)
    np.testing.assert_allclose(
        restorer.restore(frame, guide=guide).depth, expected.depth, atol=1e-4
    )


def depth_file(cli, sensor, *options):
    """A camera's uint16 depth and amplitude, as arrays and as a frame, once a file is built."""
    calibration_of(sensor).save("sensor.npz")
    size = ["--size", "45x34", "--tof-frames", "depth"]
    size += ["--dtype", "uint16", "--calibration", "sensor.npz"]
    assert cli("build", "model.onnx", *size, *options).refused("needs a unit")
    assert cli("build", "model.onnx", *size, "--unit", "0.25mm", *options).status == 0
    phases = TofFrame.of_sensor(capture(sensor), sensor)
    planes = np.uint16([4000 * np.nan_to_num(phases.depth), np.abs(phases.phasors[0])])
    planes[1, 30, 3] = 4095
    return planes, TofFrame.from_depth(*planes, "0.25mm", exposure_us=600)


@pytest.mark.parametrize("output", ["depth.onnx --backend onnxruntime", "depth.engine"])
def test_a_file_takes_a_cameras_depth_and_amplitude(cli, jetson, output):
    depth_model().save("model.onnx")
    sensor = replace(SENSORS[0], exposure_us=400)
    _, frame = depth_file(cli, sensor, "-o", *output.split())
    expected = DepthRestorer("model.onnx", "sensor.npz", backend="onnxruntime").restore(frame)
    with DepthRestorer(output.split()[0]) as built:
        built.prepare(*SIZE)
        result = built.restore(frame)
        with pytest.raises(FrameError, match="takes radial depth"):
            built.restore(replace(frame, geometry="z"))
    assert_same_depth(result.depth, result.confidence, expected)
    assert np.argwhere(result.saturated).tolist() == [[30, 3]]

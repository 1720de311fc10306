"""A built file brings its own settings, and is run by its manifest alone."""

import json
import shlex
import subprocess
import sys
from pathlib import Path
from typing import get_args

import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal

from tests.sdk.tiny_depth import passing_depth_model
from tests.sdk.tiny_models import gain_model, random_frame
from underglass import CameraState, RgbRestorer, TofCalibration
from underglass.errors import ModelError, SettingError
from underglass.images import read_image, write_image
from underglass.model_file import MANIFEST_KEY, Model
from underglass.vocabulary import ColourMatrix

NV12 = random_frame((144, 160))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def build(cli, tmp_path):
    def built(*options, model=None, output="cam.onnx"):
        (model or gain_model()).save(tmp_path / "model.onnx")
        backend = "onnxruntime" if output.endswith("onnx") else "tensorrt"
        frames = "--size", "160x96", "--backend", backend
        done = cli("build", tmp_path / "model.onnx", *frames, *options, "-o", output)
        assert done.status == 0, done.err
        return output

    return built


@pytest.mark.parametrize(
    ("options", "settings", "frame"),
    [
        (
            "--pixel-format nv12 --transfer srgb --matrix bt709 --full-range",
            {"pixel_format": "nv12", "transfer": "srgb", "matrix": "bt709", "full_range": True},
            NV12,
        ),
        (
            "--pixel-format grbg --bit-depth 10 --black-level 64",
            {"pixel_format": "grbg", "bit_depth": 10, "black_level": 64},
            random_frame((96, 160), np.uint16) >> 6,
        ),
        ("--dtype float32", {}, random_frame((96, 160, 3), np.float32)),
    ],
)
def test_it_takes_the_frames_that_it_was_built_for(build, options, settings, frame):
    with RgbRestorer(build(*options.split())) as camera:
        camera.prepare(160, 96)
        assert_array_equal(
            camera.restore(frame), RgbRestorer(gain_model(), **settings).restore(frame)
        )


@pytest.mark.parametrize("output", ["cam.onnx", "cam.engine"])
def test_one_file_serves_every_matrix_and_range(build, jetson, output):
    file, seen = build("--pixel-format", "nv12", output=output), set()
    for matrix in get_args(ColourMatrix):
        for full_range in False, True:
            colours = {"matrix": matrix, "full_range": full_range}
            expected = RgbRestorer(gain_model(), "nv12", backend="onnxruntime", **colours)
            with RgbRestorer(file, **colours) as camera:
                clean = camera.restore(NV12)
            np.testing.assert_allclose(clean, expected.restore(NV12).astype(int), atol=1)
            seen.add(clean.tobytes())
    assert len(seen) == 6


@pytest.mark.parametrize("output", ["cam.onnx", "cam.engine"])
def test_models_says_what_it_is_and_for_which_camera(build, jetson, cli, output):
    file = build("--pixel-format", "nv12", "--smoothing", output=output)
    told = cli("models", file).out
    assert all(word in told for word in ("160x96", "nv12", "model.onnx", "smoothing: 0"))
    assert json.loads(cli("models", file, "--json").out)[0]["manifest"]["camera"]["width"] == 160


@pytest.mark.parametrize(
    ("options", "source", "output"),
    [("", "in.png", "out.exr"), ("--dtype float32 --transfer linear", "in.exr", "out.png")],
)
def test_the_curve_follows_a_change_of_type_as_with_its_model(build, cli, options, source, output):
    file = build(*options.split(), model=gain_model(camera_transfer="srgb"))
    write_image(source, random_frame((96, 160, 3), np.float32 if options else np.uint8))
    for model, name in (file, output), ("model.onnx", f"expected-{output}"):
        done = cli("restore", source, "-o", name, "-m", model)
        assert (done.status, done.err) == (0, "")
    assert_array_equal(read_image(output), read_image(f"expected-{output}"))


def test_it_refuses_a_source_that_has_another_curve(build, cli):
    write_image("in.jpg", random_frame((96, 160, 3)))
    command = "restore", "in.jpg", "-o", "out.png", "-m"
    refusal = cli(*command, build())
    assert refusal.refused("uint8 linear, not", "--transfer srgb")
    assert not Path("out.png").exists()
    assert cli(*shlex.split(refusal.err.partition("run: underglass")[2])).status == 0
    assert cli(*command, "cam-160x96.onnx").status == 0
    assert cli(*command, "cam.onnx", "--transfer", "linear").err == ""
    assert cli(*command, build("--transfer", "srgb")).err == ""


@pytest.mark.parametrize("pixel_format", ["rgb", "rggb"])
def test_a_rebuild_for_yuv_does_not_inherit_linear_light(build, cli, pixel_format):
    file = build("--pixel-format", pixel_format)
    assert "--transfer" not in Model.load(file, or_built=True).description["command"]
    with pytest.raises(ModelError, match="built for") as refusal:
        RgbRestorer(file, "nv12").restore(NV12)
    assert cli(*shlex.split(str(refusal.value).partition("run: underglass")[2])).status == 0
    assert RgbRestorer("cam-160x96.onnx").transfer == "srgb"


def test_a_rebuild_for_mosaics_does_not_inherit_a_curve(build):
    with pytest.raises(ModelError, match=r"not 160x96 rggb uint8 linear") as refusal:
        RgbRestorer(build("--transfer", "srgb"), "rggb").restore(random_frame((96, 160)))
    assert "--transfer" not in str(refusal.value)


def test_it_names_its_model_and_none_of_the_builders_folders(build, jetson, tmp_path):
    build(output="cam.engine")
    for file in build(), "cam.engine.json":
        assert b'"model.onnx"' in Path(file).read_bytes()
        assert tmp_path.name.encode() not in Path(file).read_bytes()
    assert Model.load("cam.onnx", or_built=True).description["width"] == "160"


def test_a_setting_outside_the_manifests_range_is_refused(cli):
    assert cli("export", "universal", "--panel", "lattice", "-o", "model.onnx").status == 0
    options = "--size 160x96 --pixel-format nv12 --backend onnxruntime -o cam.onnx"
    assert cli("build", "model.onnx", *options.split()).status == 0
    with RgbRestorer("cam.onnx") as camera:
        assert (camera.restore(NV12, state=CameraState(gain=32)) != camera.restore(NV12)).any()
        for gain in 1000, 0.4:
            with pytest.raises(SettingError, match=rf"gain is {gain}.*from 0\.5 to 32"):
                camera.restore(NV12, state=CameraState(gain=gain))


def test_a_damaged_weight_or_a_cut_is_refused(build):
    contents = Path(build("--transfer", "srgb")).read_bytes()
    largest = max((x.raw_data for x in onnx.load("cam.onnx").graph.initializer), key=len)
    start = contents.index(largest) + 100
    Path("cam.onnx").write_bytes(contents[:start] + b"\xff" * 4096 + contents[start + 4096 :])
    with pytest.raises(ModelError, match=r"damaged.*checksum"):
        RgbRestorer("cam.onnx")
    for length in 1, 100, len(contents) // 2, len(contents) - 1:
        Path("cam.onnx").write_bytes(contents[:length])
        with pytest.raises(ModelError, match="damaged"):
            RgbRestorer("cam.onnx")


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"version": 3}, "later release"),
        ({"version": None}, "damaged"),
        ({"camera": {}}, "damaged"),
        ({"camera": {"width": "wide", "height": 96}}, "damaged"),
        ({"camera": {"width": 160, "height": 96, "pixel_format": "cmyk"}}, "damaged"),
        ({"outputs": []}, "damaged"),
        ({"still_repeats": 10**9}, "damaged"),
        ({"settings": [{"name": "strength", "default": []}]}, "damaged"),
    ],
)
def test_a_manifest_that_cannot_be_followed_is_refused(build, changes, words):
    proto = onnx.load(build())
    entry = next(entry for entry in proto.metadata_props if entry.key == MANIFEST_KEY)
    entry.value = json.dumps(json.loads(entry.value) | changes)
    onnx.save(proto, "cam.onnx")
    with pytest.raises(ModelError, match=words):
        RgbRestorer("cam.onnx")


def test_running_one_imports_neither_onnx_nor_the_compiler(build):
    TofCalibration((37.5e6,), np.ones((1, 96, 160), np.complex64)).save("sensor.npz")
    build(
        "--calibration", "sensor.npz", "--smoothing", model=passing_depth_model(), output="tof.onnx"
    )
    build("--pixel-format", "nv12", "--smoothing")
    script = """
import sys, numpy as np, underglass as u, underglass.run.tensorrt.engine_file
frame = np.zeros((144, 160), np.uint8)
with u.RgbRestorer("cam.onnx") as camera, u.DepthRestorer("tof.onnx") as tof:
    camera.restore(frame)
    list(camera.stream([frame] * 2, smoothing=0.8))
    tof.sequence(smoothing=0.8).restore(u.TofFrame.from_raw(np.zeros((4, 96, 160), "i2"), 37.5e6))
print(*sys.modules)
"""
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    loaded = set(done.stdout.split())
    assert "onnxruntime" in loaded
    assert not loaded & {"onnx", "underglass.compile", "cv2", "scipy", "google.protobuf"}

"""Apps outside the checkout, built against the installed library as the manual says."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.export.camera.sensors import SIZE, calibration_of, capture
from tests.export.camera.test_depth import SENSORS
from tests.native.tools import ROOT, graph, manual_line
from tests.sdk.clips import flat, make_clip, video_frames
from tests.sdk.tiny_models import gain_model
from tests.sdk.tof_models import passthrough_model
from underglass import DepthRestorer, TofFrame
from underglass_export.camera import with_sensor


@pytest.fixture(autouse=True)
def examples(folder):
    shutil.copytree(ROOT / "examples/native", "examples/native")


@pytest.mark.parametrize(
    ("start", "program"), [("cc ", "./depth"), ("cmake -S examples", "build/depth/depth")]
)
def test_the_depth_example_by_pkg_config_and_by_cmake(installed, start, program):
    installed.run("bash", "-c", manual_line(start, "depth"), check=True)
    sensor, model = SENSORS[0], passthrough_model()
    panel, raw = calibration_of(sensor), capture(sensor)
    path = graph(with_sensor(model, sensor, panel), *SIZE)
    np.stack([raw, raw]).tofile("frames.raw")
    said = installed.run("bash", "-c", f"{program} {path} < frames.raw", check=True).stdout
    result = DepthRestorer(model, panel, min_confidence=0.8).restore(
        TofFrame.of_sensor(raw, sensor)
    )
    found = [float(line.removesuffix(" m")) for line in said.splitlines()]
    assert found == pytest.approx([np.nanmin(result.depth)] * 2, abs=1e-4)
    assert installed.run(program, "none.onnx").stderr.startswith("none.onnx: cannot read")


def test_the_opencv_example(installed):
    if not Path("/usr/include/opencv4/opencv2/videoio.hpp").is_file():
        pytest.skip("needs OpenCV's headers, which .ci/native installs")
    installed.run("bash", "-c", manual_line("c++ "), check=True)
    height, width = flat(100).shape[:2]
    make_clip(Path("clip.mp4"), [flat(100)] * 4)
    command = "./webcam", "camera.onnx", "clip.mp4", "clean.avi"
    graph(gain_model(transfer="srgb"), width, height, "bgr")
    installed.run(*command, check=True)
    frames = [frame.to_ndarray(format="rgb24") for frame in video_frames("clean.avi")]
    np.testing.assert_allclose(frames, [flat((150, 100, 50))] * 4, atol=6)
    graph(gain_model(), 12, 8, "bgr")
    assert f"--size {width}x{height}" in installed.run(*command).stderr


def test_the_installed_files_need_nothing_else_of_ours(installed):
    for library in installed.prefix.rglob("lib*underglass.so"):
        needed = installed.run("ldd", library, check=True, LD_LIBRARY_PATH="").stdout
        (runtime,) = (line for line in needed.splitlines() if "libonnxruntime" in line)
        assert f"=> {installed.prefix}/lib/" in runtime
        assert "not found" not in needed


def test_the_install_holds_the_licence_and_the_credits(installed):
    for name in "LICENSE", "NOTICE":
        found = installed.prefix / "share/doc/underglass" / name
        assert found.read_bytes() == (ROOT / name).read_bytes()


def test_a_folder_that_is_not_onnx_runtime_is_named(installed, tmp_path):
    sources = ROOT / "sdk/native"
    done = installed.run("cmake", "-S", sources, "-B", "build", f"-DONNXRUNTIME_ROOT={tmp_path}")
    assert done.returncode
    assert f"{tmp_path} lacks" in " ".join(done.stderr.split())

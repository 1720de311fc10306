"""The element in real GStreamer, and the manual's pipelines."""

import re
import shlex
from pathlib import Path
from typing import get_args

import numpy as np
import pytest

from tests.export.camera.sensors import SIZE
from tests.export.camera.test_depth import SENSORS
from tests.export.tensorrt.models import spectral_model
from tests.native.files import SHAPE, counter, divider
from tests.native.test_library import FRAME, lit_model
from tests.native.tools import (
    MANUAL,
    assert_within_a_level,
    camera_frame,
    damaged,
    error_of,
    graph,
    manual_line,
)
from tests.sdk.clips import flat, make_clip, video_frames
from tests.sdk.tiny_models import gain_model, random_frame
from tests.sdk.tof_models import passthrough_model
from underglass import RgbRestorer
from underglass.camera.pixel_formats import MOSAICS
from underglass.model_file import Model
from underglass.vocabulary import PixelFormat
from underglass_export.camera import with_sensor

NAMES = {"yuyv": "YUY2", "p010": "P010_10LE"}
HALF = (0.5, 0.5, 0.5)
TO_NOWHERE = "underglass model=camera.onnx ! fakesink"


def caps_of(pixel_format, bit_depth):
    if pixel_format in MOSAICS:
        return f"video/x-bayer,format={pixel_format}{f'{bit_depth}le' * (bit_depth > 8)}"
    return f"video/x-raw,format={NAMES.get(pixel_format, pixel_format.upper())}"


@pytest.mark.parametrize(
    ("pixel_format", "bit_depth"), [*((name, 8) for name in get_args(PixelFormat)), ("bggr", 12)]
)
def test_every_pixel_format_gives_pythons_bytes(gstreamer, pixel_format, bit_depth):
    model, frame = spectral_model(), camera_frame(pixel_format, 72, 38)
    if bit_depth > 8:
        frame = frame.astype(np.uint16) << bit_depth - 8
    graph(model, 72, 38, pixel_format, transfer="srgb", bit_depth=bit_depth)
    np.stack([frame, frame]).tofile("in.raw")
    caps = f"{caps_of(pixel_format, bit_depth)},width=72,height=38"
    gstreamer.launch(
        f"filesrc location=in.raw blocksize={frame.nbytes} ! {caps},framerate=30/1 ! "
        "underglass model=camera.onnx strength=0.8 ! filesink location=out.raw",
        check=True,
    )
    camera = RgbRestorer(model, pixel_format, "srgb", strength=0.8, bit_depth=bit_depth)
    expected = camera.restore(frame)
    assert_within_a_level(np.fromfile("out.raw", np.uint8), np.stack([expected, expected]))


@pytest.mark.parametrize(
    "caps",
    [
        "raw,format=NV12,width=32,height=20",
        "raw,format=BGRx,width=16,height=8",
        "raw,format=YUY2,width=16,height=8,colorimetry=bt709",
        "bayer,format=grbg,width=18,height=8",
    ],
)
def test_other_caps_fail_with_a_command_that_serves_them(gstreamer, cli, caps):
    gain_model().save("my model.onnx")
    graph(Model.load("my model.onnx"), 16, 8, "nv12", transfer="srgb")
    pipeline = f"videotestsrc num-buffers=1 ! video/x-{caps} ! {TO_NOWHERE}"
    _, *command = shlex.split(error_of(gstreamer.launch(pipeline)).partition("; run: ")[2])
    assert ("srgb" in command) == caps.startswith("raw")
    working = Path("camera.onnx").read_bytes()
    assert cli(*command).status == 0
    assert Path("camera.onnx").read_bytes() == working
    gstreamer.launch(pipeline.replace("camera.onnx", command[-1]), check=True)
    assert command[-1] not in error_of(gstreamer.launch(pipeline))


def test_a_file_of_version_1_serves_only_its_own_matrix_and_range(gstreamer):
    caps = "video/x-raw,format=NV12,width=16,height=8"
    pipeline = f"videotestsrc num-buffers=1 ! {caps},colorimetry=bt709 ! {TO_NOWHERE}"
    divider()
    gstreamer.launch(pipeline, check=True)
    refusal = error_of(gstreamer.launch(pipeline.replace("bt709", "1:4:0:0")))
    assert "build divider --size" in refusal
    assert "--pixel-format nv12 --full-range -o" in refusal


def test_the_cameras_state_reaches_the_model_and_a_short_buffer_is_an_error(gstreamer):
    caps = "video/x-raw,format=RGB,width=12,height=8,framerate=30/1"
    pipeline = f"filesrc location=in.raw ! {caps} ! underglass model=camera.onnx gain=4"
    pipeline += " ! filesink location=out.raw"
    FRAME.tofile("in.raw")
    graph(gain_model(), 12, 8)
    assert "cannot use the camera's gain" in error_of(gstreamer.launch(pipeline))
    graph(lit_model(), 12, 8)
    gstreamer.launch(pipeline, check=True)
    assert_within_a_level(np.fromfile("out.raw", np.uint8), FRAME / 4)
    lit = pipeline.replace("gain=4", "gain=4 exposure=3 display=<0.1,0.0,0.2>")
    gstreamer.launch(lit, check=True)
    expected = np.maximum(FRAME - 255 * np.array([0.1, 0, 0.2]), 0) / 4
    assert_within_a_level(np.fromfile("out.raw", np.uint8), expected)
    assert "R, G and B" in error_of(gstreamer.launch(lit.replace(",0.2>", ">")))
    FRAME[1:].tofile("in.raw")
    assert "does not hold the frame" in error_of(gstreamer.launch(pipeline))


def test_a_format_that_cannot_be_built_asks_for_a_converter(gstreamer):
    graph(gain_model(), 16, 8, "nv12")
    source = "videotestsrc num-buffers=1 ! video/x-raw,format=Y444,width=16,height=8"
    assert "put videoconvert ahead" in error_of(gstreamer.launch(f"{source} ! {TO_NOWHERE}"))
    gstreamer.launch(f"{source} ! videoconvert ! {TO_NOWHERE}", check=True)


@pytest.mark.parametrize(
    ("source", "element", "words"),
    [
        (",colorimetry=bt2100-pq", "", "HLG or PQ"),
        (",colorimetry=bt2100-hlg", "", "HLG or PQ"),
        (",interlace-mode=interleaved", "", "put deinterlace ahead"),
        ("", "gain=1000", "gain must be from 0.5 to 32"),
        ("", "smoothing=1", "smoothing must be from 0 to 0.9"),
    ],
)
def test_what_would_come_out_wrong_is_refused_or_passed(gstreamer, source, element, words):
    frame = random_frame(SHAPE)
    frame.tofile("in.raw")
    pipeline = (
        "filesrc location=in.raw ! video/x-raw,format=NV12,width=16,height=8,framerate=30/1"
        f"{source} ! underglass model={counter(lift=1)} {element} ! filesink location=out.raw"
    )
    assert words in error_of(gstreamer.launch(pipeline))
    gstreamer.launch(pipeline.replace("underglass", "underglass on-error=pass"), check=True)
    assert Path("out.raw").read_bytes() == frame.tobytes()


def test_a_file_that_cannot_be_used_is_an_error_on_the_bus(gstreamer):
    def refusal(element=TO_NOWHERE):
        return error_of(gstreamer.launch(f"videotestsrc num-buffers=1 ! {element}"))

    assert "set model=" in refusal("underglass ! fakesink")
    assert refusal().startswith("camera.onnx: cannot read it")
    whole = Path(graph(gain_model(), 16, 8)).read_bytes()
    Path("camera.onnx").write_bytes(whole[: len(whole) // 2])
    assert refusal().startswith("camera.onnx: it is cut off")
    damaged(graph(Model.load("toled"), 16, 8))
    assert refusal().startswith("camera.onnx: it is damaged")
    graph(with_sensor(passthrough_model(), SENSORS[0], None), *SIZE)
    assert "use the C library" in refusal()
    graph(gain_model(), 16, 8, dtype="float32")
    assert "use the C library" in refusal()


def test_the_manuals_recipe_for_a_file(gstreamer):
    if gstreamer.run("gst-inspect-1.0", "--exists", "x264enc").returncode:
        pytest.skip("needs GStreamer's codecs, which .ci/native installs")
    make_clip(Path("clip.mp4"), [flat(100)] * 4)
    graph(gain_model(transfer="srgb"), *flat(100).shape[1::-1], "nv12")
    gstreamer.run("bash", "-c", manual_line("gst-launch-1.0 filesrc"), check=True)
    frames = [frame.to_ndarray(format="rgb24") for frame in video_frames("clean.mp4")]
    np.testing.assert_allclose(frames, [flat((150, 100, 50))] * 4, atol=6)


CAMERA = "videotestsrc pattern=white num-buffers=3"
TO_FILE = "videoconvert ! video/x-raw,format=GRAY8 ! filesink location=out.raw"
# What needs a camera, a screen or NVIDIA's elements, and what stands in for it.
STAND_INS = {
    r"v4l2src[^!]*|nvarguscamerasrc[^!]*": CAMERA + " ",
    r"autovideosink|nv3dsink|(v4l2|pipewire)sink.*|mux\.sink_0.*": TO_FILE,
    r"nvvidconv|nvvideoconvert": "videoconvert",
    r"\(memory:NVMM\)": "",
    r"width=\d+,height=\d+": "width=64,height=48",
}


@pytest.mark.parametrize("line", [x for x in MANUAL if re.match(r"gst-launch-1.0 (v4l2|nv)", x)])
def test_the_manuals_recipes_for_cameras(gstreamer, line):
    for hardware, stand_in in STAND_INS.items():
        line = re.sub(hardware, stand_in, line)
    graph(gain_model(HALF, transfer="srgb"), 64, 48, "yuyv" if "webcam" in line else "nv12")
    gstreamer.run("bash", "-c", re.sub(r"model=\S+", "model=camera.onnx", line), check=True)
    greys = np.fromfile("out.raw", np.uint8)
    assert greys.size == 3 * 64 * 48
    np.testing.assert_allclose(greys, 127, atol=3)

"""One built file gives one video, in Python, in C and in GStreamer."""

from itertools import islice
from pathlib import Path

import av
import numpy as np
import pytest

from tests import lamp_room
from tests.conftest import SHARED
from tests.export.camera.sensors import SIZE, assert_same_depth, calibration_of, capture
from tests.export.camera.test_depth import SENSORS
from tests.native.tools import HERE, ROOT, assert_within_a_level, camera_frame, graph, manual_line
from tests.sdk.clips import make_clip
from tests.sdk.test_own_camera import S_CURVE
from tests.sdk.tiny_models import gain_model, remembering_model
from tests.sdk.tof_models import passthrough_model
from underglass import Camera, DepthRestorer, RgbRestorer, TofFrame
from underglass.images import read_image
from underglass.metrics import psnr
from underglass.model_file import Model
from underglass.rgb.packing import pack
from underglass_export import with_panel
from underglass_export.camera import build_graph, with_sensor
from underglass_export.tensorrt import build_engine

WIDTH, HEIGHT = 160, 96
SMOOTHING = 0.8
MOST_FRAMES = 90
YUV = {"nv12": "NV12", "yuyv": "YUY2"}
COLOURS = [
    ("bt601", "bt601", False),
    ("bt709", "bt709", False),
    ("1:4:7:1", "bt601", True),
    ("1:3:7:1", "bt709", True),
]


def in_python(path, frames, smoothing=SMOOTHING, **settings):
    with RgbRestorer(path, **settings) as camera, camera.sequence(smoothing=smoothing) as call:
        return np.stack([call.restore(frame) for frame in frames])


def decoded(path, pixel_format):
    with av.open(path) as clip:
        frames = islice(clip.decode(video=0), MOST_FRAMES)
        return [frame.reformat(WIDTH, HEIGHT, pixel_format).to_ndarray() for frame in frames]


def room():
    """The start of the shared clip, or else a picture that stands still and then pans."""
    if (clip := SHARED / "data/video/room.mp4").is_file():
        return decoded(clip, "rgb24")
    scene = read_image(lamp_room.SCENE)[::3, ::3]
    return [scene[:HEIGHT, left : left + WIDTH].copy() for left in [0] * 10 + [*range(10)]]


@pytest.mark.slow
def test_python_c_and_gstreamer_agree_on_a_smoothed_clip(gstreamer, cli):
    make_clip(Path("room.mp4"), room())
    for command in (
        "simulate room.mp4 -o capture.mp4 --panel lattice --transfer srgb",
        "export universal --panel lattice -o model.onnx",
        f"build model.onnx --size {WIDTH}x{HEIGHT} --pixel-format nv12 --transfer srgb --smoothing "
        "--backend onnxruntime -o camera.onnx",
    ):
        assert cli(*command.split()).status == 0
    frames = np.stack(decoded("capture.mp4", "nv12"))
    frames.tofile("in.raw")
    expected = in_python("camera.onnx", frames)
    unsmoothed = in_python("camera.onnx", frames[:20], 0)
    assert np.abs(expected[:20] - unsmoothed.astype(int)).max() > 1

    Path("examples").symlink_to(ROOT / "examples")
    gstreamer.run("bash", "-ec", manual_line("cc ", "video.c"), check=True)
    gstreamer.run("bash", "-c", f"./video camera.onnx {SMOOTHING} <in.raw >c.raw", check=True)
    pipeline = (
        f"filesrc location=in.raw ! rawvideoparse format=nv12 width={WIDTH} height={HEIGHT} ! "
        f"underglass model=camera.onnx smoothing={SMOOTHING} ! filesink location=gst.raw"
    )
    gstreamer.run("gst-launch-1.0", *pipeline.split(), check=True)
    for path in "c.raw", "gst.raw":
        assert_within_a_level(np.fromfile(path, np.uint8), expected)


@pytest.mark.parametrize("path", ["camera.onnx", "camera.engine"])
def test_a_model_that_remembers_gives_pythons_sequence_and_still(sanitised, request, path):
    model, camera = remembering_model(), Camera(22, 14, "nv12", smoothing=True)
    if path.endswith(".engine"):
        request.getfixturevalue("jetson")
        build_engine(model, camera, plugins=False, output=Path(path))
    else:
        build_graph(model, camera, path)
    noise = np.random.default_rng(0).integers(0, 4, (7, 21, 22), np.uint8)
    frames = camera_frame("nv12", 22, 14) // 2 + noise
    assert_within_a_level(sanitised.sequence(path, frames, SMOOTHING), in_python(path, frames))
    with RgbRestorer(path) as restorer:
        assert_within_a_level(sanitised.exercise(path, frames[0]), restorer.restore(frames[0]))


def test_smoothed_depth_is_pythons(sanitised):
    model, sensor = passthrough_model(), SENSORS[0]
    panel, still = calibration_of(sensor), capture(sensor)
    noise = np.random.default_rng(0).integers(-3, 4, (5, *still.shape))
    is_valid = np.isfinite(TofFrame.of_sensor(still, sensor).depth)
    frames = (still + noise * is_valid).astype(still.dtype)
    path = graph(with_sensor(model, sensor, panel), *SIZE, smoothing=True)
    found = sanitised.sequence(path, frames, SMOOTHING).view(np.float32)
    with DepthRestorer(path) as restorer, restorer.sequence(smoothing=SMOOTHING) as call:
        for planes, raw in zip(found.reshape(-1, 2, *SIZE[::-1]), frames, strict=True):
            assert_same_depth(*planes, call.restore(TofFrame.of_sensor(raw, sensor)))


@pytest.mark.parametrize("pixel_format", YUV)
@pytest.mark.parametrize(("colorimetry", "matrix", "full_range"), COLOURS)
def test_one_file_serves_each_matrix_and_range(
    gstreamer, pixel_format, colorimetry, matrix, full_range
):
    model, frame = gain_model((0.5, 1, 0.25)), camera_frame(pixel_format, 16, 8)
    graph(model, 16, 8, pixel_format, transfer="srgb")
    frame.tofile("in.raw")
    name = YUV[pixel_format]
    gstreamer.launch(
        f"filesrc location=in.raw ! video/x-raw,format={name},width=16,height=8,framerate=30/1,"
        f"colorimetry={colorimetry} ! underglass model=camera.onnx ! filesink location=out.raw",
        check=True,
    )
    camera = RgbRestorer(model, pixel_format, "srgb", matrix=matrix, full_range=full_range)
    assert_within_a_level(np.fromfile("out.raw", np.uint8), camera.restore(frame))


@pytest.mark.parametrize("pixel_format", YUV)
def test_the_element_restores_a_webcam_as_well_as_python(gstreamer, pixel_format, record_property):
    """Against the clean scene, with a measured response, and one file for all of the colours."""
    kernel = lamp_room.grating()
    model = with_panel(Model.load("universal"), lamp_room.profile(kernel).noted(response=S_CURVE))
    width, height = lamp_room.WIDTH, lamp_room.HEIGHT
    graph(model, width, height, pixel_format)
    scenes = [lamp_room.room(place=(150 + 2 * step, 70)) for step in range(2)]
    captures = [lamp_room.through(scene, kernel, seed) for seed, scene in enumerate(scenes)]

    def filmed(lights, camera):
        values = (S_CURVE.from_light(x.transpose(2, 0, 1)).transpose(1, 2, 0) for x in lights)
        return np.stack([pack(np.rint(255 * x).astype(np.uint8), camera) for x in values])

    for colorimetry, matrix, full_range in COLOURS:
        camera = Camera(0, 0, pixel_format, matrix=matrix, full_range=full_range)
        frames, truth = filmed(captures, camera), filmed(scenes, camera)
        frames.tofile("in.raw")
        gstreamer.launch(
            f"filesrc location=in.raw blocksize={frames[0].nbytes} ! video/x-raw,width={width},"
            f"height={height},format={YUV[pixel_format]},framerate=30/1,colorimetry={colorimetry} "
            "! underglass model=camera.onnx ! filesink location=out.raw",
            check=True,
        )
        element = psnr(np.fromfile("out.raw", np.uint8).reshape(truth.shape), truth)
        python = psnr(
            in_python("camera.onnx", frames, 0, matrix=matrix, full_range=full_range), truth
        )
        record_property(colorimetry, (psnr(frames, truth), python, element - python))
        assert element == pytest.approx(python, abs=0.5)
        assert element > psnr(frames, truth) + 3


@pytest.mark.parametrize("strength", [0, 1])
def test_a_jpeg_webcam_keeps_its_range(gstreamer, strength):
    graph(gain_model((1, 1, 1)), WIDTH, HEIGHT, "nv12", transfer="srgb")
    Path("ramp.avi").symlink_to(HERE / "ramp-mjpeg.avi")
    gstreamer.launch(
        "filesrc location=ramp.avi ! avidemux ! jpegdec ! videoconvert ! underglass "
        f"model=camera.onnx strength={strength} ! videoconvert ! video/x-raw,format=RGB ! "
        "filesink location=out.raw",
        check=True,
    )
    found = np.fromfile("out.raw", np.uint8).reshape(-1, WIDTH, 3)
    assert np.abs(found - np.linspace(0, 255, WIDTH).round()[:, None]).max() <= 3

"""The manual's ways to a camera, against the kernel's own drivers."""

import itertools
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.native.tools import graph, manual_line
from tests.sdk.tiny_models import gain_model
from tests.v4l2.guest import SIZE

pytestmark = pytest.mark.slow

# White, yellow, cyan, green, magenta, red, blue and black, at 75%.
BARS = 191 * np.array(
    [list(map(int, x)) for x in ["111", "110", "011", "010", "101", "100", "001", "000"]]
)
# With a wrong matrix or range, unequal gains give other colours.
GAINS = 0.5, 1.0, 0.25
# GStreamer's quick way to 8 bits is up to 5 levels dark.
TO_FILE = "videoconvert ! video/x-raw,format=ARGB64 ! filesink location=out.raw"


def assert_bars(frame, expected):
    middles = frame[SIZE[1] // 2, SIZE[0] // 16 :: SIZE[0] // 8]
    np.testing.assert_allclose(middles, expected, atol=3)


def last_frame():
    return np.fromfile("out.raw", np.uint16).reshape(-1, *SIZE[::-1], 4)[-1, ..., 1:] / 257


def camera_file(path, pixel_format):
    graph(gain_model(GAINS, transfer="srgb"), *SIZE, pixel_format, path=path)


def to_file(line):
    line = line.replace("v4l2src", "v4l2src num-buffers=4")
    return "timeout 300 " + line.replace("videoconvert ! autovideosink", TO_FILE)


def test_the_manuals_pipeline_for_another_format(launch):
    camera_file("camera.onnx", "nv12")
    launch(to_file(manual_line("gst-launch-1.0 v4l2src ! videoconvert")))
    assert_bars(last_frame(), BARS * GAINS)


@pytest.mark.parametrize(
    "controls", ["quantization=0", "quantization=1", "quantization=2,y_cbcr_encoding=2"]
)
def test_the_manuals_pipeline_follows_the_drivers_range_and_matrix(launch, controls):
    camera_file("webcam.onnx", "yuyv")
    line = manual_line("gst-launch-1.0 v4l2src ! underglass", "autovideo")
    launch(f"v4l2-ctl -c {controls}\n{to_file(line)}")
    assert_bars(last_frame(), BARS * GAINS)


def test_open_source_follows_the_drivers_range_and_matrix(guest):
    """vivid offers RGB, which OpenCV would take, so the app makes it choose as a webcam must."""
    controls = ["quantization=0", "quantization=1", "quantization=2,y_cbcr_encoding=2"]
    Path("app.py").write_text(f"""
import itertools, os, cv2, underglass
real = cv2.VideoCapture
for each, fourcc in itertools.product({controls}, ["BGR3", "YUYV"]):
    os.system("v4l2-ctl -c " + each)
    cv2.VideoCapture = lambda *x: real(*x, [cv2.CAP_PROP_FOURCC, cv2.VideoWriter.fourcc(*fourcc)])
    with underglass.open_source("/dev/video0", size={SIZE}, timeout=300) as camera:
        next(iter(camera)).frame.tofile(f"{{each}}.{{fourcc}}")
    assert not os.system("v4l2-ctl --get-fmt-video | grep -q " + fourcc)
""")
    guest.run(f"'{sys.executable}' -W error app.py")
    for each, fourcc in itertools.product(controls, ["BGR3", "YUYV"]):
        assert_bars(np.fromfile(f"{each}.{fourcc}", np.uint8).reshape(*SIZE[::-1], 3), BARS)

import struct
import sys

import cv2
import numpy as np
import pytest

from tests.sdk.cameras import PATIENCE, SteppedCamera, numbered, stream_threads, wait_until
from tests.sdk.clips import flat, make_clip
from underglass import (
    CameraState,
    Source,
    SourceError,
    SourceTimeoutError,
    UnderglassError,
    open_source,
)
from underglass.errors import FileError, MissingDependencyError
from underglass.images import write_image
from underglass.tof.files import FileSettings

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs V4L2's device names")


def test_timeout_end_and_error_are_distinct():
    camera = SteppedCamera()
    with Source(camera, timeout=0.02) as source:
        with pytest.raises(SourceTimeoutError):
            source.read()
        camera.show((numbered(5), 1.5), RuntimeError("broken"))
        assert source.read().timestamp == 1.5
        with pytest.raises(RuntimeError, match="broken"):
            source.read()
        assert source.read() is None


def test_a_live_source_gives_its_newest_frame_without_a_stream():
    camera = SteppedCamera()
    with Source(camera, live=True, timeout=0.001) as source:
        with pytest.raises(SourceTimeoutError):
            source.read()
        camera.show(*((numbered(number), number) for number in range(10)), None)
        assert [timestamp for _, timestamp in source] == [9]
    assert source.dropped == 9


def test_a_source_that_was_never_read_still_closes():
    camera = SteppedCamera()
    source = Source(camera)
    source.close()
    assert camera.closed
    assert source.read() is None
    assert not stream_threads()


def test_a_video_file_keeps_its_times(tmp_path):
    clip = make_clip(tmp_path / "wow! 1.MP4", [flat(9)] * 4, [0, 33, 200, 233])
    source = open_source(str(clip))
    assert (source.live, source.info.kind) == (False, "rgb")
    assert [timestamp for _, timestamp in source] == pytest.approx([0, 0.033, 0.2, 0.233])


def test_a_folder_plays_in_natural_order_past_strays_and_a_bad_file(tmp_path, caplog):
    for number, name in [(1, "f1.png"), (2, "f2.PNG"), (10, "f10.webp"), (20, "more/f1.tif")]:
        write_image(tmp_path / name, numbered(number))
    for name in ("f3.png", "notes.txt", "._f1.png", "panel.npz"):
        (tmp_path / name).write_text("junk")
    played = [(frame.max(), timestamp) for frame, timestamp in open_source(tmp_path, rate=10)]
    assert played == [(1, 0.0), (2, 0.1), (10, 0.2), (20, 0.3)]
    assert len(caplog.records) == 1
    assert "f3.png" in caplog.text


def test_a_folder_with_nothing_to_play_is_an_error(tmp_path):
    with pytest.raises(FileError, match="holds no pictures"):
        open_source(tmp_path)
    (tmp_path / "only.png").write_text("junk")
    with pytest.raises(FileError, match=r"only\.png is damaged"):
        list(open_source(tmp_path))


def test_recorded_depth_plays_frame_by_frame(tmp_path):
    burst = np.arange(1000, 1003, dtype=np.uint16)[:, None, None] * np.ones((6, 8), np.uint16)
    np.savez(tmp_path / "burst.npz", range_mm=burst)
    source = open_source(tmp_path / "burst.npz")
    assert source.info.kind == "tof"
    assert [frame.depth[0, 0] for frame, _ in source] == pytest.approx([1, 1.001, 1.002])


def test_a_unit_makes_a_folders_pictures_depth(tmp_path):
    write_image(tmp_path / "wall.png", np.full((6, 8), 4000, np.uint16))
    ((frame, _),) = open_source(tmp_path, settings=FileSettings(unit="0.25mm"))
    np.testing.assert_allclose(frame.depth, 1)


@pytest.mark.parametrize(
    ("name", "options", "words"),
    [
        ("missing.mp4", {}, "'missing.mp4' does not exist; give a camera's index"),
        ("wow! again.MP4", {}, "does not exist"),
        ("", {}, "does not exist"),
        ("x" * 5000, {}, "does not exist"),
        ("zed://0", {}, "unknown source"),
        ("csi://0;x", {}, "unknown source"),
        ("csi://0?flip=left", {}, "unknown camera setting flip=left; use flip=0|1"),
        ("csi://0?gainrange=1%22%21fakesink", {}, "gainrange is"),
        ("csi://0?gainrange=4,2", {}, "LOW,HIGH"),
        ("arducam://0?rnage=2", {}, "unknown camera setting rnage=2"),
        (0, {"rate": 0}, "the rate is 0"),
        (0, {"size": (0, 480)}, "0x480"),
    ],
)
def test_mistakes_are_named(name, options, words):
    with pytest.raises(UnderglassError) as raised:
        open_source(name, **options)
    assert words in str(raised.value)


@pytest.mark.parametrize(
    ("name", "module", "cure"),
    [
        ("arducam://0", "ArducamDepthCamera", "pip install ArducamDepthCamera"),
        ("kinect://0", "pyk4a", "pip install pyk4a"),
        ("csi://0", "gi", "apt install python3-gi"),
        ("videotestsrc ! appsink", "gi", "apt install python3-gi"),
    ],
)
def test_a_missing_driver_names_its_package(monkeypatch, name, module, cure):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(MissingDependencyError, match=cure):
        open_source(name)


class FakeCapture:
    """Stands in for `cv2.VideoCapture`: a blue frame, a torn one, a blue one, then unplugged."""

    def __init__(self):
        self.opens, self.released, self.settings = True, False, {cv2.CAP_PROP_FPS: 30}
        self.frames = [flat((255, 0, 0)), None, flat((255, 0, 0))]
        self.get, self.set = self.settings.get, self.settings.__setitem__

    def __call__(self, *arguments):
        self.arguments = arguments
        return self

    def isOpened(self):
        return self.opens

    def read(self):
        frame = self.frames.pop(0) if self.frames else None
        return frame is not None, frame

    def release(self):
        self.released = True


@pytest.fixture
def webcam(monkeypatch, tmp_path):
    (tmp_path / "video2").touch()
    monkeypatch.setattr("underglass.sources.webcam.DEVICES", tmp_path)
    monkeypatch.setattr(cv2, "VideoCapture", FakeCapture())
    return cv2.VideoCapture


@on_linux
def test_a_webcam_that_gives_another_mode_says_both(webcam):
    given = {cv2.CAP_PROP_FRAME_WIDTH: 64, cv2.CAP_PROP_FRAME_HEIGHT: 48, cv2.CAP_PROP_FPS: 15}
    webcam.get, webcam.set = given.get, lambda *_: False
    with pytest.warns(UserWarning, match="asked for 1280x720 at 60 fps, but gives 64x48 at 15 fps"):
        open_source(2, size=(1280, 720), rate=60).close()


@on_linux
@pytest.mark.parametrize(
    ("fourcc", "samples"),
    [
        (b"YUYV", "YUYV" * 4),
        (b"UYVY", "UYVY" * 4),
        (b"NV12", "Y" * 8 + "UVUV"),
        (b"NV21", "Y" * 8 + "VUVU"),
        (b"YU12", "Y" * 8 + "UUVV"),
        (b"YV12", "Y" * 8 + "VVUU"),
    ],
)
@pytest.mark.parametrize(
    ("colours", "red"),
    [
        ((8, 0, 0), (65, 100, 212)),  # sRGB implies limited BT.601,
        ((7, 0, 0), (57, 96, 224)),  # JPEG the full range,
        ((3, 0, 0), (51, 109, 212)),  # and Rec. 709 its own matrix.
        ((8, 2, 1), (41, 106, 224)),
    ],
)
def test_a_webcams_yuv_is_read_as_its_driver_says(
    webcam, monkeypatch, fourcc, samples, colours, red
):
    def ioctl(_, request, message):
        assert (request, len(message), message[0]) == (0xC0D05604, 208, 1)
        space, *rest = colours
        struct.pack_into("2I4s8I", message, 8, 4, 2, fourcc, 1, 0, 0, space, 0, 0, *rest)

    monkeypatch.setattr("fcntl.ioctl", ioctl)
    frame = np.uint8([[red["YUV".index(name)] for name in samples]])
    webcam.frames = [frame[:, :5], frame]
    with open_source(2, timeout=PATIENCE) as source:
        np.testing.assert_allclose(source.read().frame, np.full((2, 4, 3), (191, 0, 0)), atol=2)
    assert webcam.settings[cv2.CAP_PROP_CONVERT_RGB] == 0


@pytest.mark.parametrize("name", [None, 1.5, True, b"clip.mp4", ["a.png"]])
def test_what_is_no_source_is_told_what_one_may_be(name):
    with pytest.raises(UnderglassError, match=r"a camera's index.*a file or a folder"):
        open_source(name)


@on_linux
@pytest.mark.parametrize("name", [2, "2"])
def test_a_webcam_gives_rgb_until_it_is_unplugged(webcam, tmp_path, name):
    source = open_source(name, size=(1280, 720), rate=15, timeout=PATIENCE)
    assert (source.live, source.info.rate) == (True, 15)
    assert webcam.arguments == (str(tmp_path / "video2"), cv2.CAP_V4L2)
    assert webcam.settings[cv2.CAP_PROP_FRAME_HEIGHT] == 720
    seen = []
    with pytest.raises(SourceError, match="stopped giving frames"):
        seen.extend(tuple(frame[0, 0]) for frame, _ in source)
    assert set(seen) == {(0, 0, 255)}
    assert len(seen) + source.dropped == 2
    wait_until(lambda: webcam.released)


@on_linux
@pytest.mark.parametrize(
    ("control", "mode", "expected"), [(0, 1, (0.5, 0.5)), (40, 1, (4, 0.5)), (40, 3, (1, 1))]
)
def test_a_webcam_reports_its_state_unless_it_is_automatic(webcam, control, mode, expected):
    webcam.settings[cv2.CAP_PROP_EXPOSURE] = 78
    webcam.settings |= {cv2.CAP_PROP_GAIN: control, cv2.CAP_PROP_AUTO_EXPOSURE: mode}
    calibrated = {"gain": {0: 0.5, 20: 1, 60: 16}, "exposure": 156}
    with open_source(2, calibrated=calibrated, timeout=PATIENCE) as source:
        state = source.next_arrival().state
    assert (state.gain, state.exposure) == pytest.approx(expected)


@on_linux
@pytest.mark.parametrize("value", [0, 16])
def test_steps_of_gain_are_never_taken_for_multiples(webcam, value):
    webcam.settings |= {cv2.CAP_PROP_GAIN: 64, cv2.CAP_PROP_EXPOSURE: 78}
    webcam.settings[cv2.CAP_PROP_AUTO_EXPOSURE] = 1
    with pytest.warns(UserWarning, match="gain has no unit"):
        source = open_source(2, calibrated={"gain": value, "exposure": 156}, timeout=PATIENCE)
    with source:
        assert source.info.reports == ("exposure",)
        assert source.next_arrival().state == CameraState(exposure=0.5)


@on_linux
@pytest.mark.parametrize(
    ("calibrated", "words"),
    [
        ({"exposure": 0}, "exposure is 0"),
        ({"gain": {0: 0, 8: 2}}, "gain is {0: 0"),
        ({"iso": 100}, "iso is 100"),
        ({"gain": {0: 1, 8: 2}}, "not report its gain"),
    ],
)
def test_a_state_that_a_webcam_cannot_report_is_refused(webcam, calibrated, words):
    webcam.settings[cv2.CAP_PROP_GAIN] = -1
    with pytest.raises(UnderglassError, match=words):
        open_source(2, calibrated=calibrated)
    assert webcam.released


@on_linux
def test_a_webcam_that_is_absent_or_busy_is_named(webcam):
    with pytest.raises(SourceError, match=r"no camera at .*video0; try .*video2"):
        open_source(0)
    with pytest.raises(SourceError, match="no camera at /dev/video9999"):
        open_source("/dev/video9999")
    webcam.opens = False
    with pytest.raises(SourceError, match="close any program that uses it"):
        open_source(2)

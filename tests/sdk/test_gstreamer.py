"""Real GStreamer, beside pip's OpenCV, which is built without it."""

import time

import numpy as np
import pytest

from tests.sdk.cameras import PATIENCE, stream_threads
from tests.sdk.clips import video_frames
from tests.sdk.tiny_models import gain_model
from underglass import Camera, RgbRestorer, SourceError, SourceTimeoutError, open_source
from underglass.rgb.packing import pack
from underglass.sources import gstreamer
from underglass.sources.caps import refuse_unreadable
from underglass.streams.source import Source, SourceInfo

pytest.importorskip("gi", reason="needs GStreamer's Python bindings; see .ci/streams")

RED = "videotestsrc pattern=red"


@pytest.mark.parametrize("ending", ["", "! videoconvert ! video/x-raw,format=BGR ! appsink drop=1"])
def test_a_pipeline_gives_every_frame_in_rgb_with_its_time(ending):
    # Rows of 66 RGB pixels are padded to a multiple of four bytes.
    caps = "video/x-raw,format=NV12,width=66,height=20,framerate=25/1"
    source = open_source(f"{RED} num-buffers=8 ! {caps} {ending}", timeout=PATIENCE)
    frames, times = zip(*source, strict=True)
    assert not source.live
    assert times == pytest.approx(np.arange(8) / 25)
    np.testing.assert_allclose(frames, np.broadcast_to([255, 0, 0], (8, 20, 66, 3)), atol=4)


@pytest.mark.parametrize("native", ["NV12", "RGB"])
def test_a_restorer_of_nv12_gets_nv12_from_a_pipeline(native):
    caps = f"video/x-raw,format={native},width=66,height=20"
    source = open_source(f"{RED} num-buffers=6 ! {caps}", timeout=PATIENCE)
    with RgbRestorer(gain_model((1, 1, 1)), "nv12") as camera:
        frames = np.array([result.frame for result in camera.stream(source)])
    assert source.ask_for("nv12")
    np.testing.assert_allclose(frames[:, :20], np.full((6, 20, 66), 81), atol=2)
    np.testing.assert_allclose(frames[:, 20:], np.tile([90, 240], (6, 10, 33)), atol=2)


def test_a_live_pipeline_is_live_on_the_other_cameras_clock_and_closes():
    before = time.monotonic()
    with open_source(f"{RED} is-live=true ! queue", timeout=PATIENCE) as source:
        assert source.live
        assert before < source.read().timestamp < source.read().timestamp < time.monotonic() + 1
    assert not stream_threads()


@pytest.mark.parametrize(
    "caps",
    [
        "'video/x-raw,width=64,height=48'",
        '"video/x-raw, width=(int)64, height=(int)48" ! queue',
        "capsfilter caps='video/x-raw, width=64, height=48'",
        'capsfilter caps="video/x-raw, width=64, height=48" name="it\'s \'mine\' "',
    ],
)
def test_caps_may_be_quoted_as_for_a_shell(caps):
    source = open_source(f"videotestsrc num-buffers=3 ! {caps}", timeout=PATIENCE)
    assert [frame.shape for frame, _ in source] == [(48, 64, 3)] * 3


@pytest.mark.parametrize("is_live", ["true", "false"])
def test_closing_finishes_a_branch_that_records(tmp_path, is_live):
    description = (
        f"videotestsrc is-live={is_live} ! video/x-raw,width=64,height=48 ! tee name=t ! queue ! "
        f'jpegenc ! qtmux ! filesink location="{tmp_path}/side.mov" t. ! queue'
    )
    with open_source(description, timeout=PATIENCE) as source:
        for _ in range(10):
            source.read()
    assert len(video_frames(tmp_path / "side.mov")) >= 10


def test_a_stalled_pipeline_times_out_and_closes():
    with open_source("appsrc is-live=true ! queue", timeout=0.1) as source:  # noqa: SIM117
        with pytest.raises(SourceTimeoutError):
            source.read()
    assert not stream_threads()


def test_an_error_is_not_taken_for_the_end():
    with pytest.raises(SourceError, match=r"identity\d+ failed"):
        list(open_source(f"{RED} ! identity error-after=3", timeout=PATIENCE))


def test_a_pipeline_that_cannot_start_is_explained(tmp_path):
    with pytest.raises(SourceError, match='no element "nosuchsrc"'):
        open_source("nosuchsrc ! queue")
    with pytest.raises(SourceError, match="No such file"):
        open_source(f"filesrc location={tmp_path}/missing.raw ! rawvideoparse")


def test_csi_needs_the_jetsons_camera_element_and_passes_it_the_mode(monkeypatch):
    factories = gstreamer._import_gstreamer().ElementFactory
    monkeypatch.setattr(factories, "find", lambda name: None)
    with pytest.raises(SourceError, match="only a Jetson has"):
        open_source("csi://0")

    asked, real = [], gstreamer.Pipeline
    monkeypatch.setattr(factories, "find", lambda name: name)
    monkeypatch.setattr(
        gstreamer, "Pipeline", lambda text, info: asked.append(text) or real(RED, info)
    )
    address = "csi://1?flip=2&awblock=true&gainrange=1,4.5&exposuretimerange=8000000"
    with open_source(address, size=(1920, 1080), rate=30000 / 1001) as source:
        assert source.info.name == "csi://1"
    for part in ("sensor-id=1 ", "width=1920,height=1080,framerate=30000/1001", "flip-method=2"):
        assert part in asked[0]
    locks = 'awblock=true exposuretimerange="8000000 8000000" gainrange="1 4.5"'
    assert f" ee-mode=0 tnr-mode=0 {locks} ! " in asked[0]


@pytest.mark.parametrize(("count", "words"), [(0, "gave no frames"), (2, "stopped giving frames")])
def test_the_end_of_a_csi_cameras_stream_is_an_error(count, words):
    text = (
        f"{RED} num-buffers={count} ! capsfilter name=underglass_csi caps=video/x-raw,format=RGBA"
    )
    driver = gstreamer.Pipeline(text, SourceInfo("csi://0", "rgb"))
    with pytest.raises(SourceError, match=f"csi://0 {words}"):
        list(Source(driver, timeout=PATIENCE))


@pytest.mark.parametrize("layout", ["NV12", "I420"])
@pytest.mark.parametrize("colorimetry", ["bt709", "1:4:0:0", "1:3:7:1"])
def test_a_pipelines_range_and_matrix_are_read_from_its_caps(layout, colorimetry):
    colour = "videotestsrc pattern=solid-color foreground-color=0xffe6500f num-buffers=2"
    rgb, yuv = "video/x-raw,format=RGB,width=16,height=8", f"video/x-raw,format={layout}"
    text = f"{colour} ! {rgb} ! videoconvert ! {yuv},colorimetry={colorimetry}"
    expected = pack(np.full((8, 16, 3), (0xE6, 0x50, 0x0F), np.uint8), Camera(0, 0, "nv12"))
    with RgbRestorer(gain_model((1, 1, 1)), "nv12") as camera:
        frames = [result.frame for result in camera.stream(open_source(text, timeout=PATIENCE))]
    np.testing.assert_allclose(frames, [expected] * 2, atol=2)


@pytest.fixture(scope="module")
def nvvidconv():
    """It hands frames on, under the name of NVIDIA's converter."""
    gst = gstreamer._import_gstreamer()

    class StandIn(type(gst.ElementFactory.make("identity"))): ...

    gst.Element.register(None, "nvvidconv", gst.Rank.NONE, StandIn)


@pytest.mark.parametrize("pixel_format", ["rgb", "nv12"])
@pytest.mark.parametrize("ending", ["", "! ( queue )", "! videoconvert ! video/x-raw,format=BGR"])
def test_nvvidconv_gives_bt601_whatever_its_caps_say(nvvidconv, ending, pixel_format):
    colour = "videotestsrc pattern=solid-color foreground-color=0xffe6500f num-buffers=2"
    true = "video/x-raw,format=NV12,width=16,height=8,colorimetry=bt601"
    said = "video/x-raw,colorimetry=1:3:7:1"
    text = f"{colour} ! {true} ! capssetter caps={said} ! nvvidconv ! {said} {ending}"
    expected = pack(np.full((8, 16, 3), (0xE6, 0x50, 0x0F), np.uint8), Camera(0, 0, pixel_format))
    with RgbRestorer(gain_model((1, 1, 1)), pixel_format) as camera:
        frames = [result.frame for result in camera.stream(open_source(text, timeout=PATIENCE))]
    np.testing.assert_allclose(frames, [expected] * 2, atol=4)


@pytest.mark.parametrize(
    ("field", "words"),
    [
        ("interlace-mode=interleaved", "is interlaced"),
        ("colorimetry=bt2100-hlg", "HLG"),
        ("colorimetry=bt2100-pq", "PQ"),
    ],
)
def test_a_pipeline_of_interlaced_or_hdr_frames_is_refused(field, words):
    text = f"{RED} num-buffers=2 ! video/x-raw,format=I420 ! capssetter caps=video/x-raw,{field}"
    with pytest.raises(SourceError, match=words):
        list(open_source(text, timeout=PATIENCE))


def test_mixed_caps_leave_interlacing_to_each_frame():
    mixed = "video/x-raw,interlace-mode=mixed"
    text = f"{RED} num-buffers=4 ! video/x-raw,format=I420 ! capssetter caps={mixed}"
    assert len(list(open_source(text, timeout=PATIENCE))) == 4
    caps = pytest.importorskip("gi.repository.Gst").Structure.new_from_string(mixed)
    with pytest.raises(SourceError, match="is interlaced"):
        refuse_unreadable(caps, 1 << 20, "the pipeline")


def test_a_format_that_is_asked_for_late_serves_the_first_frame_too():
    text = "videotestsrc pattern=smpte75 num-buffers=3 ! video/x-raw,format=NV12,width=64,height=48"
    source = open_source(text, timeout=PATIENCE)
    time.sleep(0.2)
    assert source.ask_for("nv12")
    first, *others = (frame for frame, _ in source)
    np.testing.assert_array_equal([first] * 2, others)

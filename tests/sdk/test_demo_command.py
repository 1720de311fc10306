"""`underglass demo` with nobody watching: recordings, the server and mistakes."""

import json
import re
import signal
import socket
from http.client import HTTPConnection
from urllib.parse import urlsplit
from urllib.request import ProxyHandler, build_opener

import numpy as np
import pytest

import underglass
from tests.sdk.cameras import PATIENCE, stream_threads
from tests.sdk.clips import flat, make_clip, video_frames
from tests.sdk.demos import running_demo
from tests.sdk.tiny_depth import passing_depth_model, record_wall
from tests.sdk.tiny_models import gain_model
from underglass.images import read_image, write_image
from underglass.streams.results import StreamedImage
from underglass.streams.source import SourceInfo
from underglass_cli.commands import demo as demo_command
from underglass_cli.commands.demo_panel import Screen, universal_for
from underglass_cli.commands.options import Runtime
from underglass_cli.demo import recording, server
from underglass_cli.demo.call import Call
from underglass_cli.demo.harbour import Harbour
from underglass_cli.demo.recording import side_by_side
from underglass_cli.demo.show import Controls
from underglass_cli.demo.views import PicturePainter, Quality, View

BAR = 36


@pytest.fixture(autouse=True)
def folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(server, "USUAL_PORT", 0)
    make_clip(tmp_path / "clip.mp4", [flat(100)] * 4, [0, 33, 200, 233])
    record_wall(tmp_path / "wall.npz")
    gain_model(transfer="srgb", panel="poled").save("gain.onnx")
    passing_depth_model().save("depth.onnx")
    yield
    assert not stream_threads()


def halves(sheet, height=48):
    """The before and the after of a recording."""
    pictures, width = sheet[BAR : BAR + height].astype(float), sheet.shape[1] // 2 - 2
    return pictures[:, :width], pictures[:, -width:]


@pytest.mark.parametrize("arguments", [("--model", "poled"), ("--model", "tof")])
def test_with_no_camera_and_no_terminal_it_writes_a_picture_and_says_where(
    cli, tmp_path, arguments
):
    outcome = cli("demo", "--frames", 2, "--size", "160x120", *arguments)
    picture = tmp_path / "demo-output" / "before-after.png"
    assert (outcome.status, outcome.err) == (0, "")
    assert "2 frames" in outcome.out
    assert str(picture) in outcome.out
    before, after = halves(read_image(picture), 120)
    assert np.abs(before - after).mean() > 3


@pytest.fixture
def views(monkeypatch):
    """What each run of the demo recorded."""
    seen = []
    monkeypatch.setattr(recording, "side_by_side", lambda view: seen.append(view) or view.after)
    return seen


def test_by_default_it_takes_the_flare_from_lamps_behind_a_lattice(cli, views):
    outcome = cli("demo", "--frames", 1, "--smoothing", 0)
    assert "universal on onnxruntime" in outcome.out
    assert views[0].quality.after > views[0].quality.before + 3


def test_a_lit_screen_draws_bands_on_the_capture_and_the_model_is_told(cli, views):
    write_image("wall.png", flat(60, 120, 90))
    lit = ("--display", 1, 1, 1, "--pwm-rows", 12)
    assert cli("demo", "wall.png", "-m", "universal", "--simulate", *lit, "-o", "o.png").status == 0
    before, after = (picture.mean(axis=(1, 2)) for picture in (views[0].before, views[0].after))
    assert before.mean() > 70
    assert abs(after.mean() - 60) < 4
    assert after.std() < before.std() / 3


def test_with_a_dark_screen_the_model_has_no_stage_for_the_leak():
    dark, lit = (universal_for("lattice", Screen((0, 0, b), None), Runtime()) for b in (0, 1))
    assert lit.info.inputs.keys() - dark.info.inputs.keys() == {"display", "exposure"}


def test_the_lamps_are_far_above_full_scale_and_move():
    first, later = (Harbour((160, 90)).lit(phase).max(axis=2) for phase in (0, 0.3))
    assert first.max() > 200
    assert later.flat[first.argmax()] < 1


@pytest.mark.parametrize("size", [(160, 90), (48, 64)])
def test_the_caller_moves_and_the_loop_closes(size):
    first, later, last = map(Call(size).lit, (0, 0.25, 1))
    assert (first.shape, first.dtype) == ((*size[::-1], 3), np.float32)
    assert np.abs(later - first).mean() > 0.005
    np.testing.assert_allclose(last, first, atol=0.01)


def test_a_source_or_a_panel_gets_the_universal_model(cli):
    assert "universal on" in cli("demo", "--panel", "lattice", "--frames", 1, "--size", "64x48").out
    assert "universal on" in cli("demo", "clip.mp4", "--frames", 1).out


def test_a_recording_has_every_frame_at_its_time(cli):
    assert cli("demo", "clip.mp4", "-m", "gain.onnx", "-o", "out.mp4").status == 0
    frames = video_frames("out.mp4")
    assert [frame.time for frame in frames] == pytest.approx([0, 0.033, 0.2, 0.233], abs=0.001)
    before, after = halves(frames[-1].to_ndarray(format="rgb24"))
    np.testing.assert_allclose(np.median(before, axis=(0, 1)), 100, atol=3)
    np.testing.assert_allclose(np.median(after, axis=(0, 1)), (150, 100, 50), atol=3)


def test_simulate_puts_the_models_panel_in_front_of_a_clip(cli):
    assert cli("demo", "clip.mp4", "-m", "gain.onnx", "--simulate", "-o", "out.png").status == 0
    red, green, blue = halves(read_image("out.png"))[0].mean(axis=(0, 1))
    assert blue < min(red, green) < 90  # P-OLED is dark and yellow.


@pytest.mark.parametrize("rotation", [0, 90])
def test_a_clip_is_scaled_to_the_size_and_a_capture_with_a_word(cli, rotation):
    make_clip("clip.mp4", [flat(100)] * 3, rotation=rotation)
    arguments = ["demo", "clip.mp4", "-m", "gain.onnx", "--size", "96x32", "-o", "out.png"]
    assert cli(*arguments, "--simulate").err == ""
    [warning] = cli(*arguments).err.splitlines()
    assert "--size scales the panel's blur" in warning
    assert read_image("out.png").shape == (BAR + 32, 2 * 96 + 4, 3)


def test_depth_keeps_its_size_with_a_word(cli):
    outcome = cli("demo", "wall.npz", "-m", "depth.onnx", "--size", "96x32")
    assert (outcome.status, outcome.err.count("depth is not scaled")) == (0, 1)


def test_recorded_depth_chooses_the_depth_preset(cli):
    outcome = cli("demo", "wall.npz", "-o", "out.mkv")
    assert "tof on onnxruntime: 3 frames" in outcome.out
    assert len(video_frames("out.mkv")) == 3


def test_raw_depth_takes_its_frequency_from_the_command(cli):
    np.save("raw.npy", np.tile(np.int16([50, 90, -50, -90])[:, None, None], (1, 24, 32)))
    assert cli("demo", "raw.npy", "-m", "depth.onnx").refused("--frequency")
    assert cli("demo", "raw.npy", "-m", "depth.onnx", "--frequency", "37.5e6").status == 0


def test_a_camera_that_fails_is_reported_and_its_recording_is_kept(cli, monkeypatch):
    def camera():
        yield from [flat(100)] * 3
        raise underglass.SourceTimeoutError("the camera gave no frame")

    source = underglass.Source(camera(), info=SourceInfo("a camera", "rgb"))
    monkeypatch.setattr(demo_command, "open_source", lambda *_, **__: source)
    assert cli("demo", "0", "-m", "gain.onnx", "-o", "out.mp4").refused("gave no frame")
    assert len(video_frames("out.mp4")) == 3


def test_frames_that_a_camera_loses_before_the_virtual_panel_count_as_dropped(cli, monkeypatch):
    source = underglass.Source([flat(100)] * 50, live=True, info=SourceInfo("a camera", "rgb"))
    monkeypatch.setattr(demo_command, "open_source", lambda *_, **__: source)
    said = cli("demo", "0", "-m", "gain.onnx", "--simulate").out
    assert sum(map(int, re.search(r"(\d+) frames .* (\d+) dropped", said).groups())) == 50


def test_a_perfect_match_has_a_score_that_json_can_hold():
    black = flat(0)
    view = PicturePainter(0).paint(StreamedImage(image=black, frame=black, timestamp=0), black)
    assert np.isfinite([view.quality.before, view.quality.after]).all()


def test_stopping_leaves_a_whole_recording(tmp_path):
    with running_demo("-m", "gain.onnx", "--size", "64x48", "-o", "out.mp4") as demo:
        opener = build_opener(ProxyHandler({}))
        while not json.load(opener.open(f"{demo.url}frame", timeout=PATIENCE)):
            pass
        demo.process.send_signal(signal.SIGTERM)
        assert demo.process.wait(PATIENCE) == 0
        assert f": {len(video_frames('out.mp4'))} frames" in demo.process.stdout.read()
    assert not list(tmp_path.glob(".partial*"))


def status_of(page, path, body=None, **headers):
    connection = HTTPConnection("127.0.0.1", urlsplit(page.url).port, timeout=PATIENCE)
    try:
        connection.request("GET" if body is None else "POST", path, body, headers=headers)
        return connection.getresponse().status
    finally:
        connection.close()


def test_the_server_answers_only_for_its_page_and_only_by_its_own_name():
    with server.DemoServer("127.0.0.1", 0, dict, print) as page:
        assert status_of(page, "/") == status_of(page, "/page.js", Host="localhost:9000") == 200
        for path in ("/clip.mp4", "/server.py", "/../clip.mp4", "/page.html"):
            assert status_of(page, path) == 404
        assert status_of(page, "/", Host="camera.example") == 403


def test_on_a_network_there_is_no_picture_and_no_control_without_the_token():
    taken, half = [], '{"strength": 0.5}'
    with (
        server.DemoServer("0.0.0.0", 0, dict, taken.append) as page,
        server.DemoServer("0.0.0.0", 0, dict, print) as other,
    ):
        own, root = f"http://127.0.0.1:{urlsplit(page.url).port}", urlsplit(page.url).path
        for wrong in ("/", root[:-2] + "/", urlsplit(other.url).path):
            assert status_of(page, wrong) == status_of(page, f"{wrong}frame") == 403
            assert status_of(page, f"{wrong}controls", half, Origin=own) == 403
        assert taken == []
        assert status_of(page, root) == status_of(page, f"{root}controls", half, Origin=own) == 200


def test_a_recordings_captions_stay_over_their_own_pictures():
    black = np.zeros((48, 240, 3), np.uint8)
    view = View(black, black, None, None, quality=Quality("PSNR", "dB", 18.8, 25.0, ""))
    is_inked = side_by_side(view)[:30].max(axis=(0, 2)) > 100
    assert is_inked[10:230].any()
    assert not is_inked[236:250].any()


def test_controls_are_taken_only_from_the_pages_own_origin_and_only_in_range():
    taken, half = [], '{"strength": 0.5}'
    with server.DemoServer("127.0.0.1", 0, dict, taken.append) as page:
        own = page.url.rstrip("/")
        for origin in ("null", "http://camera.example", "http://127.0.0.1", f"{own}.example"):
            assert status_of(page, "/controls", half, Origin=origin) == 403
        assert status_of(page, "/controls", half) == 403
        renamed = {"Host": "camera.example", "Origin": "http://camera.example"}
        assert status_of(page, "/controls", half, **renamed) == 403
        assert status_of(page, "/controls?strength=0", Origin=own) == 404
        for body in (
            "",
            "[]",
            '{"strength": 2}',
            '{"smoothing": NaN}',
            '{"x": 1}',
            half + " " * 2000,
        ):
            assert status_of(page, "/controls", body, Origin=own) == 400
        assert taken == []
        assert status_of(page, "/controls", half, Origin=own) == 200
    assert taken == [Controls(strength=0.5)]


def test_it_listens_on_loopback_and_a_busy_port_matters_only_if_it_was_asked_for(cli, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        monkeypatch.setattr(server, "USUAL_PORT", port)
        outcome = cli("demo", "clip.mp4", "-m", "gain.onnx")
        assert outcome.status == 0
        assert "http://127.0.0.1:" in outcome.out
        assert cli("demo", "clip.mp4", "-m", "gain.onnx", "--port", port).refused("--port")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("missing.mp4", "does not exist"),
        ("clip.mp4 -m depth.onnx", "gives rgb frames"),
        ("wall.npz -m gain.onnx", "gives tof frames"),
        ("clip.mp4 -m gain.onnx -o clip.mp4", "also an input"),
        ("clip.mp4 -m gain.onnx -o out.txt", "end its name in"),
        ("clip.mp4 -m gain.onnx --panel none", "unknown preset"),
        ("wall.npz -m depth.onnx --simulate", "needs an RGB model"),
        ("-m gain.onnx --size 0x5", "the size"),
        ("clip.mp4 -m gain.onnx --display 1 1 1", "cannot use the state's display"),
        ("clip.mp4 -m gain.onnx --display 1 -1 1", "not negative"),
        ("clip.mp4 -m gain.onnx --simulate --display 1 1 1", "how its screen leaks"),
        ("clip.mp4 -m gain.onnx --simulate --pwm-rows 12", "--display"),
        ("wall.npz -m depth.onnx --display 1 1 1", "needs an RGB model"),
    ],
)
def test_mistakes_are_named(cli, arguments, words):
    assert cli("demo", *arguments.split()).refused(words)

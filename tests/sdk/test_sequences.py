"""What a sequence remembers, on ONNX Runtime and on the doubles of TensorRT and CUDA alike."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import repeat

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.sdk.cameras import PATIENCE
from tests.sdk.tiny_depth import passing_depth_model
from tests.sdk.tiny_models import gain_model, remembering_model
from underglass import DepthRestorer, RgbRestorer, TofFrame, loading
from underglass.camera.pixel_formats import frame_shape, quantised
from underglass.contract import Memory
from underglass.errors import BackendError, ModelError, SettingError
from underglass.metrics import psnr
from underglass.model_file import Model
from underglass.run.runners import MAX_RUNNERS
from underglass.video import VideoReader, restore_video, write_video

GREY = np.full((31, 47, 3), 200, np.uint8)
# The level moves halfway to 200, and each earlier frame adds 2.55.
LEVELS = [100, 153, 180, 195]
STILL_LEVEL = 175


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def build(cli, request):
    def built(model, suffix, *options):
        if suffix == "engine":
            request.getfixturevalue("jetson")
        model.save("model.onnx")
        backend = "tensorrt" if suffix == "engine" else "onnxruntime"
        done = cli("build", "model.onnx", "--backend", backend, *options, "-o", f"built.{suffix}")
        assert done.status == 0, done.err
        return f"built.{suffix}"

    return built


@pytest.fixture(params=["model", "onnx", "engine"])
def camera(request, build):
    model = remembering_model()
    if request.param != "model":
        model = build(model, request.param, "--size", "47x31", "--smoothing")
    with RgbRestorer(model) as restorer:
        yield restorer


def level(frame):
    (value,) = np.unique(frame)
    return value


def clip(pixel_format="rgb", mean=120, count=12):
    shape = (count, *frame_shape(pixel_format, 48, 32))
    levels = np.random.default_rng(mean).normal(mean, 4, shape)
    return quantised(levels, pixel_format)


def through(restorer, frames, smoothing=0.8):
    with restorer.sequence(smoothing=smoothing) as sequence:
        return np.array([sequence.restore(frame) for frame in frames])


def test_a_sequence_remembers_until_it_is_reset(camera):
    with camera.sequence() as call:
        assert [level(call.restore(GREY)) for _ in LEVELS] == LEVELS
        call.reset()
        assert [level(call.restore(GREY)) for _ in LEVELS] == LEVELS
    assert level(camera.sequence().restore(GREY)) == LEVELS[0]
    with pytest.raises(SettingError, match="sequence is closed"):
        call.restore(GREY)


def test_a_still_picture_repeats_only_what_settles_and_leaves_no_trace(camera):
    with camera.sequence() as call:
        for expected in LEVELS:
            assert level(camera.restore(GREY)) == STILL_LEVEL
            assert level(call.restore(GREY)) == expected


def test_a_sequence_restores_in_place(camera):
    with camera.sequence() as call:
        for expected in LEVELS:
            frame = GREY.copy()
            assert call.restore(frame, out=frame) is frame
            assert level(frame) == expected


def test_streams_and_feeds_each_run_on_a_sequence(camera):
    assert [level(result.image) for result in camera.stream([GREY] * 4)] == LEVELS
    results = []
    with camera.feed(live=False) as feed:
        for _ in LEVELS:
            feed.submit(GREY, results.append)
    assert [level(result.image) for result in results] == LEVELS


def test_two_sequences_interleaved_from_two_threads_equal_each_alone(camera):
    clips = [clip(mean=mean)[:, :31, :47] for mean in (120, 123)]
    alone = [through(camera, frames) for frames in clips]
    turns = threading.Barrier(2, timeout=PATIENCE)

    def in_step(frames):
        return through(camera, (frame for frame in frames if turns.wait() >= 0))

    with ThreadPoolExecutor(2) as threads:
        assert_array_equal(list(threads.map(in_step, clips)), alone)
    assert (alone[0] != through(camera, clips[0], smoothing=0)).any()


def test_closing_the_restorer_ends_its_sequences(camera):
    call = camera.sequence()
    call.restore(GREY)
    camera.close()
    with pytest.raises(BackendError, match="restorer is closed"):
        call.restore(GREY)


def test_a_video_file_runs_on_a_sequence():
    with write_video("grey.mp4", 30) as writer:
        for number in range(4):
            writer.write(np.full((32, 48, 3), 200, np.uint8), number / 30)
    restore_video(RgbRestorer(remembering_model(), transfer="linear"), "grey.mp4", "restored.mp4")
    assert_allclose([frame.mean() for frame, _ in VideoReader("restored.mp4")], LEVELS, atol=2)


def test_another_size_is_a_first_frame_and_other_callers_cannot_evict_the_state():
    with RgbRestorer(remembering_model()) as camera, camera.sequence() as call:
        assert level(call.restore(GREY)) == LEVELS[0]
        for side in range(1, MAX_RUNNERS + 2):
            camera.restore(GREY[:side])
        assert level(call.restore(GREY)) == LEVELS[1]
        assert level(call.restore(GREY[:8])) == LEVELS[0]


def test_tiles_are_still_pictures(monkeypatch):
    for name in "MOST_FRAME_BYTES", "TILE_BYTES", "ALWAYS_WHOLE_PIXELS":
        monkeypatch.setattr(loading, name, 0)
    with RgbRestorer(remembering_model()) as camera:
        assert level(through(camera, np.full((2, 8, 900, 3), 200, np.uint8))) == STILL_LEVEL


def test_a_model_whose_state_is_not_in_its_graph_is_refused():
    model = remembering_model()
    lost = model.info.state | {"count": Memory("nowhere", 1)}
    replace(model, info=model.info.model_copy(update={"state": lost})).save("model.onnx")
    with pytest.raises(ModelError, match=r"damaged.*nowhere"):
        Model.load("model.onnx")


def test_state_stays_on_the_gpu_and_finished_sequences_give_theirs_back(jetson, build):
    engine = build(remembering_model(), "engine", "--size", "47x31", "--smoothing")
    with RgbRestorer(engine) as camera:
        first, second = camera.sequence(smoothing=1), camera.sequence(smoothing=1)
        for call in first, second:
            call.restore(GREY)
        held = len(jetson.cuda.held)
        for call in first, second, first, first:
            jetson.cuda.calls.clear()
            call.restore(GREY)
            # The frame, the strength and the smoothing go up; the frame alone comes back.
            assert jetson.cuda.calls == ["upload"] * 3 + [
                "cuGraphLaunch",
                "download",
                "synchronize",
            ]
        first.close()
        for _ in range(3):
            through(camera, [GREY])
        assert len(jetson.cuda.held) == held
    assert not jetson.cuda.held


def test_a_closed_stream_or_feed_gives_its_state_back(jetson, build):
    with RgbRestorer(build(remembering_model(), "engine", "--size", "47x31")) as camera:
        through(camera, [GREY], smoothing=0)
        held = len(jetson.cuda.held)
        stream, feed = camera.stream(repeat(GREY)), camera.feed(live=False)
        next(stream)
        stream.close()
        feed.submit(GREY, id)
        feed.close()
        through(camera, [GREY], smoothing=0)
        assert len(jetson.cuda.held) == held


@pytest.mark.parametrize("model", ["built.engine", "model.onnx"])
def test_stills_and_video_share_one_copy_of_an_engine(jetson, build, model):
    build(remembering_model(), "engine", "--size", "47x31")
    with RgbRestorer(model, backend="tensorrt") as camera:
        camera.restore(GREY)
        held = len(jetson.cuda.held)
        assert list(map(level, through(camera, [GREY] * 4, smoothing=0))) == LEVELS
        assert len(jetson.cuda.held) == held


def test_without_cuda_graphs_the_state_still_takes_turns(jetson, build):
    engine = build(remembering_model(), "engine", "--size", "47x31")
    jetson.cuda.fails = ["cuGraphInstantiateWithFlags"]
    with RgbRestorer(engine) as camera, pytest.warns(UserWarning, match="without a CUDA graph"):
        assert list(map(level, through(camera, [GREY] * 4, smoothing=0))) == LEVELS


@pytest.mark.parametrize("suffix", ["onnx", "engine"])
@pytest.mark.parametrize("pixel_format", ["rgb", "bgra", "nv12", "yuyv", "p010", "rggb"])
def test_a_built_file_smooths_as_its_model_does(build, suffix, pixel_format, caplog):
    frames, model = clip(pixel_format), gain_model((1, 1, 1))
    frames[8:, 8:20, 8:20] //= 2
    expected = through(RgbRestorer(model, pixel_format), frames)
    file = build(model, suffix, "--size", "48x32", "--pixel-format", pixel_format, "--smoothing")
    with RgbRestorer(file) as camera:
        found, plain = through(camera, frames), through(camera, frames, smoothing=0)
        assert_array_equal(plain, list(map(camera.restore, frames)))
    assert psnr(found[-1], expected[-1]) > psnr(plain[-1], expected[-1]) + 10
    assert suffix == "engine" or np.array_equal(found, expected)
    assert "--smoothing" not in caplog.text


def test_an_engine_without_it_is_smoothed_on_the_cpu_with_one_word_of_advice(build, caplog):
    frames = clip()
    with RgbRestorer(build(gain_model((1, 1, 1)), "engine", "--size", "48x32")) as camera:
        assert through(camera, frames)[-1].std() < 0.7 * frames[-1].std()
    assert caplog.text.count("--smoothing") == 1


@pytest.mark.parametrize("is_built", [False, True])
def test_smoothing_that_is_turned_on_again_starts_afresh(build, is_built):
    frames, model = clip(), gain_model((1, 1, 1))
    model = build(model, "onnx", "--size", "48x32", "--smoothing") if is_built else model
    with RgbRestorer(model) as camera, camera.sequence() as call:
        found = []
        for amount, frame in zip([0.8] * 4 + [0] + [0.8] * 7, frames, strict=True):
            call.smoothing = amount
            found.append(call.restore(frame))
        assert_array_equal(found[4], frames[4])
        assert_array_equal(found[5:], through(camera, frames[5:]))


@pytest.mark.parametrize(
    ("suffix", "options"),
    [
        ("onnx", "--frequency 37.5e6 --smoothing"),
        ("engine", "--frequency 37.5e6 --smoothing"),
        ("engine", ""),
    ],
)
def test_depth_steadies_in_a_sequence(build, suffix, options):
    wall = 100 * np.cos(2 - np.arange(4) * np.pi / 2)[:, None, None]
    raws = np.random.default_rng(0).normal(wall, 1.5, (16, 4, 24, 32)).astype(np.int16)
    raws[10, :, 4:8, 4:8] = 0
    frames = [TofFrame.from_raw(raw, 37.5e6) for raw in raws]

    def depths(restorer):
        with restorer, restorer.sequence(smoothing=0.8) as call:
            return np.array([call.restore(frame).depth for frame in frames])

    expected = depths(DepthRestorer(passing_depth_model()))
    assert expected[-1].std() < 0.5 * frames[-1].depth.std()
    assert_array_equal(np.isnan(expected), [~frame.valid for frame in frames])
    built = build(passing_depth_model(), suffix, "--size", "32x24", *options.split())
    assert_allclose(depths(DepthRestorer(built)), expected, atol=1e-4)

"""`underglass build`, against doubles of TensorRT, CUDA and nvcc."""

import errno
import json
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from tests.export.tensorrt.models import depth_model, spectral_model
from tests.sdk.doubles import engines, tensorrt
from tests.sdk.tiny_models import remembering_model
from underglass import DepthRestorer, RgbRestorer, TofFrame
from underglass.camera.frames import Camera
from underglass.compile.compiler import compile_camera
from underglass.errors import EngineMissingError
from underglass.run.onnxruntime import OnnxRuntimeRunner
from underglass.tof.calibration import TofCalibration
from underglass_export.tensorrt import build_engine
from underglass_export.tensorrt.verification import Verification

SIZE = ("--size", "14x9")


@pytest.fixture
def model(tmp_path):
    spectral_model().save(tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


@pytest.fixture
def tof(tmp_path):
    depth_model().save(tmp_path / "depth.onnx")
    return tmp_path / "depth.onnx"


def _is_built(model):
    try:
        with RgbRestorer(model, backend="tensorrt") as camera:
            camera.prepare(14, 9)
    except EngineMissingError:
        return False
    return True


def test_plugins_are_compiled_once_and_timings_carry_over(jetson, cli, model):
    outcome = cli("build", model, *SIZE)
    assert "plugin layers: 2" in outcome.out
    assert cli("build", model, "--size", "8x8").status == 0
    assert jetson.compiled == [[87]]
    assert jetson.trt.timings_given == b"timed;"
    assert not jetson.cuda.held


def test_a_damaged_timing_cache_never_reaches_tensorrt(jetson, cli, model):
    cli("build", model, *SIZE)
    (timings,) = jetson.cache.glob("*.cache")
    timings.write_bytes(timings.read_bytes()[:-2])
    assert cli("build", model, *SIZE).status == 0
    assert jetson.trt.timings_given == b""


def test_no_plugins_needs_no_compiler_and_replaces_the_other_engine(jetson, cli, model):
    assert cli("build", model, *SIZE, "--no-plugins").status == 0
    assert not jetson.compiled
    assert _is_built(model)
    cli("build", model, *SIZE)
    cli("build", model, *SIZE, "--no-plugins")
    (record,) = jetson.cache.glob("*.json")
    assert json.loads(record.read_text())["plugins"] is None


def test_a_depth_restorer_uses_its_engine(jetson, cli, tof):
    assert cli("build", tof, *SIZE).status == 0
    frame = TofFrame.from_depth(np.linspace(1, 2, 14 * 9, dtype=np.float32).reshape(9, 14))
    with DepthRestorer(tof) as on_gpu, DepthRestorer(tof, backend="onnxruntime") as on_cpu:
        found, expected = on_gpu.restore(frame).depth, on_cpu.restore(frame).depth
        assert on_gpu.backend == "tensorrt"
    assert np.isfinite(expected).all()
    np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda values: values * 0.98, "agrees with ONNX Runtime to only"),
        (lambda values: values if values.dtype == np.uint8 else values * np.nan, "NaN"),
    ],
)
def test_a_wrong_engine_is_not_kept(jetson, cli, model, spoil, words):
    jetson.trt.load_program = partial(engines.load_program, spoil=spoil)
    assert cli("build", model, *SIZE, "--uncertainty").refused(words)
    assert not list(jetson.cache.glob("*.engine*"))


def test_an_engine_is_checked_on_lamps_that_clip_in_a_still_and_in_a_sequence():
    model, camera = remembering_model(), Camera(96, 64)
    file, seen = compile_camera(model, camera, for_cpu=True), []

    class Watched(OnnxRuntimeRunner):
        def run(self, inputs, past):
            seen.append((0 < (inputs["frame"] == 255).mean() < 0.2, past is not None))
            return super().run(inputs, past=past)

    runner = Watched(file.proto.SerializeToString(), file.manifest)
    assert "a scene with lamps" in Verification(model, camera, file).measure(runner).frames
    assert seen[-5:] == [(True, False)] + [(True, True)] * 4


def test_a_wrong_depth_engine_is_kept_only_on_request(jetson, cli, tof):
    jetson.trt.load_program = partial(engines.load_program, spoil=lambda x: np.roll(x, 1, axis=1))
    assert cli("build", tof, *SIZE).refused("--min-agreement")
    jetson.trt.load_program = partial(engines.load_program, spoil=lambda x: x + 0.01)
    assert cli("build", tof, *SIZE, "--min-agreement", "1").status == 0


@pytest.mark.parametrize(
    ("step", "words"),
    [
        ("parse", "read the graph: Error Code 1: parse went wrong"),
        ("plugin layers", "0 plugin layers from 2 plugin nodes"),
        ("build", "build went wrong"),
    ],
)
def test_a_failed_step_is_one_line(jetson, cli, model, step, words):
    jetson.trt.fails = [step]
    assert cli("build", model, *SIZE).refused(words)


@pytest.mark.parametrize("version", ["8.6.2", "10.0.1", "12.0.0"])
def test_an_unsupported_tensorrt_is_named(jetson, cli, model, monkeypatch, version):
    monkeypatch.setattr(tensorrt, "__version__", version)
    assert cli("build", model, *SIZE).refused(version, "10.3 to 11")


def test_without_tensorrt_the_install_command_is_given(cli, model, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorrt", None)
    monkeypatch.setattr("platform.release", lambda: "6.8.0-generic")
    assert cli("build", model, *SIZE).refused(".[tensorrt]")
    monkeypatch.setattr("platform.release", lambda: "5.15.148-tegra")
    assert cli("build", model, *SIZE).refused("--system-site-packages")


def test_mistakes_are_refused_before_any_work(cli, model, tof, tmp_path):
    TofCalibration((37.5e6,), np.zeros((1, 4, 4), np.complex64)).save(tmp_path / "sensor.npz")
    calibration = ("--calibration", tmp_path / "sensor.npz")
    assert cli("build", model, *SIZE, "--onnx-only").refused("-o FILE.onnx")
    assert cli("build", model, *SIZE, "--onnx-only", "-o", model).refused("also an input")
    assert cli("build", model, *SIZE, "-o", tmp_path / "a.onnx").refused(".engine")
    assert cli("build", model, *SIZE, "--pixel-format", "nv12").refused("even")
    assert cli("build", model, *SIZE, "--pixel-format", "yuyv", "--dtype", "uint16").refused(
        "uint8"
    )
    assert cli("build", model, *SIZE, *calibration).refused("is for depth")
    assert cli("build", tof, *SIZE, *calibration).refused("4x4", "14x9")
    assert cli("build", tof, *SIZE, "--uncertainty").refused("restores depth")
    assert cli("build", "run/model.safetensors", *SIZE).refused("underglass export")


def test_a_cache_that_cannot_be_written_is_named_at_once(jetson, cli, model, monkeypatch):
    # Permissions do not stop root, but nobody can make a folder inside a file.
    monkeypatch.setenv("UNDERGLASS_CACHE", str(model / "cache"))
    assert cli("build", model, *SIZE).refused("engine cache", "UNDERGLASS_CACHE")
    assert "build" not in jetson.cuda.calls


def test_restoring_writes_nothing_to_the_cache(jetson, cli, model):
    def state():
        return {path: path.stat().st_mtime_ns for path in (jetson.cache, *jetson.cache.iterdir())}

    cli("build", model, *SIZE)
    before = state()
    assert _is_built(model)
    assert state() == before


@pytest.mark.parametrize("suffix", [".cache", ".engine", ".json"])
def test_a_full_disk_leaves_the_old_engine(jetson, cli, model, monkeypatch, suffix):
    def filling(write):
        def half(path, contents, **options):
            if path.suffix != suffix:
                return write(path, contents, **options)
            write(path, contents[: len(contents) // 2], **options)
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

        return half

    cli("build", model, *SIZE)
    files = set(jetson.cache.iterdir())
    for name in "write_bytes", "write_text":
        monkeypatch.setattr(Path, name, filling(getattr(Path, name)))
    assert cli("build", model, *SIZE).refused("No space left")
    assert set(jetson.cache.iterdir()) == files
    assert _is_built(model)


def test_a_killed_build_leaves_nothing_trusted_and_blocks_nobody(jetson, cli, model):
    script = """
import os, pathlib, signal, sys, pytest
from tests.sdk.doubles.install import fake_jetson
from underglass_cli import main

replace = pathlib.Path.replace

def die_before_the_record(partial, target):
    if target.suffix == ".json":
        os.kill(os.getpid(), signal.SIGKILL)
    return replace(partial, target)

pathlib.Path.replace = die_before_the_record
with fake_jetson(pytest.MonkeyPatch(), os.environ["UNDERGLASS_CACHE"]):
    main(sys.argv[1:])
"""
    root = Path(__file__).parents[3]
    killed = subprocess.run([sys.executable, "-c", script, "build", model, *SIZE], cwd=root)
    assert killed.returncode == -signal.SIGKILL
    assert list(jetson.cache.glob(".partial-*"))
    assert not _is_built(model)
    assert cli("build", model, *SIZE).status == 0
    assert _is_built(model)
    assert not list(jetson.cache.glob(".partial-*"))


def test_two_builds_at_once_take_turns(jetson, model):
    waiting, events = threading.Barrier(2), []

    def announce(stage):
        if stage.startswith("Waiting"):
            waiting.wait(timeout=60)
        else:
            events.append(threading.get_ident())

    def build(_):
        return build_engine(spectral_model(), Camera(14, 9), announce=announce)

    with ThreadPoolExecutor(2) as threads:
        list(threads.map(build, range(2)))
    assert events == sorted(events, key=events.index)
    assert len(jetson.compiled) == 1
    assert _is_built(model)

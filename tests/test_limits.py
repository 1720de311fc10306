"""Files that are oversized or damaged, and writes that are cut short."""

import io
import signal
import struct
import subprocess
import sys
import zipfile
import zlib
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.sdk.tiny_models import gain_model, random_frame
from underglass import RgbRestorer, UnderglassError
from underglass.images import write_image
from underglass.model_file import MAX_MODEL_BYTES, Model
from underglass.tof.calibration import TofCalibration
from underglass_calibration.panel import PanelProfile

MEMORY_CAP = "resource.setrlimit(resource.RLIMIT_DATA, (600 << 20,) * 2)"
FULL_DISK = "resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))"
KILL_AT_FLUSH = "os.fsync = lambda _: os.kill(os.getpid(), 9)"


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    gain_model().save("model.onnx")
    write_image("frame.png", random_frame((32, 32, 3)))
    return tmp_path


def run(arguments, after):
    program = (
        f"import os, resource, sys; {after}; from underglass_cli import main; sys.exit(main())"
    )
    command = [sys.executable, "-B", "-c", program, *arguments.split()]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


def write_huge_files():
    header = io.BytesIO()
    fields = {"descr": "<f4", "fortran_order": False, "shape": (3, 60_000, 60_000)}
    np.lib.format.write_array_header_1_0(header, fields)
    with zipfile.ZipFile("huge.npz", "w") as archive:
        for name in "core.npy", "range_m.npy":
            archive.writestr(name, header.getvalue())

    picture = bytearray(Path("frame.png").read_bytes())
    picture[16:24] = struct.pack(">II", 40_000, 40_000)
    picture[29:33] = struct.pack(">I", zlib.crc32(picture[12:29]))
    Path("huge.png").write_bytes(picture)

    with Path("long.onnx").open("wb") as sparse:
        sparse.truncate(MAX_MODEL_BYTES + 1)
    model = gain_model()
    model.proto.graph.initializer[0].dims[:] = [60_000, 60_000]
    model.save("huge.onnx")


@pytest.mark.parametrize(
    ("arguments", "culprit"),
    [
        ("restore huge.png -o out.png --model model.onnx", "huge.png"),
        ("restore frame.png -o out.png --model long.onnx", "long.onnx"),
        ("restore frame.png -o out.png --model huge.onnx", "huge.onnx"),
        ("simulate frame.png -o out.png --panel huge.npz", "huge.npz"),
        ("calibrate tof --open-air huge.npz -o out.npz", "huge.npz"),
        ("benchmark --model model.onnx --size 40000x40000", "40000x40000"),
    ],
)
def test_what_is_too_large_is_refused_under_a_memory_cap(files, monkeypatch, arguments, culprit):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")  # Each thread's stack counts toward the cap.
    write_huge_files()
    done = run(arguments, after=MEMORY_CAP)
    [line] = done.stderr.splitlines()
    assert done.returncode == 1
    assert culprit in line
    assert "limit" in line


def test_a_model_may_not_read_other_files(files):
    model = gain_model()
    weight = model.proto.graph.initializer[0]
    weight.data_location = weight.EXTERNAL
    weight.external_data.add(key="location", value="frame.png")
    model.save("outside.onnx")
    with pytest.raises(UnderglassError, match="other files"):
        Model.load("outside.onnx")


@pytest.mark.parametrize(
    "arguments",
    ["export model.onnx -o old.onnx", "restore frame.png --model model.onnx -o old.png"],
)
def test_a_full_disk_keeps_the_old_file_and_leaves_no_other(files, arguments):
    output = files / arguments.split()[-1]
    output.write_bytes(b"earlier")
    before = set(files.iterdir())
    done = run(arguments, after=FULL_DISK)
    [line] = done.stderr.splitlines()
    assert f"cannot write {output.name}" in line
    assert (output.read_bytes(), set(files.iterdir())) == (b"earlier", before)


@pytest.mark.slow
def test_a_killed_export_keeps_the_old_model(files):
    gain_model(panel="earlier").save("old.onnx")
    assert run("export model.onnx -o old.onnx", after=KILL_AT_FLUSH).returncode == -signal.SIGKILL
    assert Model.load("old.onnx").info.panel == "earlier"


def restore_with(path):
    RgbRestorer(path, backend="onnxruntime").restore(random_frame((8, 8, 3)))


READERS = {
    "model.onnx": (gain_model(), restore_with),
    "panel.npz": (PanelProfile(), PanelProfile.load),
    "sensor.npz": (TofCalibration((2e7,), np.ones((1, 4, 4), np.complex64)), TofCalibration.load),
}


@pytest.mark.parametrize("name", READERS)
@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(data=st.data())
def test_a_damaged_file_is_read_or_refused_with_our_error(tmp_path_factory, name, data):
    original, read = READERS[name]
    path = tmp_path_factory.getbasetemp() / name
    original.save(path)
    read(path)
    contents = bytearray(path.read_bytes())
    places = st.integers(0, len(contents) - 1)
    for place, value in data.draw(st.lists(st.tuples(places, st.integers(0, 255)), max_size=3)):
        contents[place] = value
    path.write_bytes(contents[: data.draw(st.none() | places)])
    with suppress(UnderglassError):
        read(path)

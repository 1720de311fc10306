"""This tree and another revision of it, taking turns frame by frame, for `benchmarks.compare`.

Each runs this file in a process of its own, with its own packages and presets.
"""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from benchmarks.contenders import Contender, export_with_panel, video

CASES = {
    "universal": (Contender("universal int8, with a panel", "rgb", "sdk", "", "int8"), 1280, 720),
    "toled": (Contender("toled int8", "rgb", "sdk", "toled", "int8"), 1280, 720),
    "tof": (Contender("tof fp32", "tof", "sdk", "tof", "fp32"), 240, 180),
}
_ROOT = Path(__file__).parents[1]
_PACKAGES = ("sdk", "calibration", "export")
_SETTLING_FRAMES = 2


def check_out(revision: str, folder: Path) -> Path:
    archive = subprocess.check_output(["git", "archive", revision, *_PACKAGES], cwd=_ROOT)
    subprocess.run(["tar", "-x"], input=archive, cwd=folder, check=True)
    return folder


def race(case: str, other: Path, rounds: int) -> NDArray[np.float64]:
    """(2, rounds, 2): for this tree and the other, each frame's seconds, and its CPU seconds."""
    seconds = np.zeros((2, _SETTLING_FRAMES + rounds, 2))
    with ExitStack() as stack:
        racers = [stack.enter_context(_start(case, tree)) for tree in (_ROOT, other)]
        for turn, side in np.ndindex(seconds.shape[1], 2):
            print(file=racers[side].stdin, flush=True)
            answer = next(racers[side].stdout or iter(()), "")
            seconds[side, turn] = answer.split() or sys.exit(f"{case} stopped early")
    return seconds[:, _SETTLING_FRAMES:]


def _start(case: str, tree: Path) -> "subprocess.Popen[str]":
    packages = os.pathsep.join(str(tree / name) for name in _PACKAGES)
    return subprocess.Popen(
        [sys.executable, "-m", __name__, case],
        cwd=_ROOT,
        env={**os.environ, "PYTHONPATH": packages},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )


def _serve(case: str, folder: Path) -> None:
    """Restores a frame for each line that it is sent."""
    contender, width, height = CASES[case]
    if case == "universal":
        contender = replace(contender, model=str(folder / "model.onnx"))
        export_with_panel("int8", Path(contender.model))
    restore = contender.open()
    for _, frame in zip(sys.stdin, video(contender.kind, width, height), strict=False):
        started, used = time.perf_counter(), time.process_time()
        restore(frame)
        print(time.perf_counter() - started, time.process_time() - used, flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        _serve(sys.argv[1], Path(temporary))

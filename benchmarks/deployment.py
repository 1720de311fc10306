"""What a call costs a product: its start, its memory, its disk, and the size that keeps up.

make native && python -m benchmarks.deployment [MODEL] [--prefix build/install] [--threads 2]

Frames are NV12, in INT8, and `universal` is given a panel. Each figure is from `underglass
benchmark` in a new process, so it leaves out Python's own start.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Annotated, Any

import typer

from benchmarks.contenders import export_with_panel
from underglass.camera.frames import Camera
from underglass.model_file import Model
from underglass.timing import hardware_name
from underglass_cli.commands.options import parse_size
from underglass_export.camera import build_graph

SIZES = ["320x180", "320x240", "480x270", "640x360", "640x480", "960x540", "1280x720", "1920x1080"]
FRAME_RATE = 30


def main(
    model: Annotated[str, typer.Argument(help="A preset or an ONNX file.")] = "universal",
    prefix: Annotated[Path, typer.Option(help="The C install.")] = Path("build/install"),
    size: Annotated[str, typer.Option(help="For the start and the memory.")] = "1280x720",
    threads: int = 2,
    frames: int = 60,
) -> None:
    print(f"{hardware_name()}, {threads} threads")
    with tempfile.TemporaryDirectory() as folder:
        source, built = Path(folder, "model.onnx"), Path(folder, "camera.onnx")
        if model == "universal":
            export_with_panel("int8", source)
        else:
            Model.load(model, None if model.endswith(".onnx") else "int8").save(source)
        build_graph(Model.load(source), Camera(*parse_size(size), "nv12"), built)
        for label, path in ("the model", source), ("a built file", built):
            timing = _timed(path, size, threads, frames=5)
            start, memory = timing["first_frame_ms"], timing["peak_memory_mb"]
            print(f"{size} from {label}: first frame after {start:.0f} ms, {memory:.0f} MB at most")
        print(f"The built file: {built.stat().st_size / 1e6:.1f} MB")
        _print_install(prefix)
        largest = "none"
        for tried in SIZES:
            timing = _timed(source, tried, threads, frames)
            print("{}: {fps:.1f} frames a second, p99 {p99_ms:.1f} ms".format(tried, **timing))
            if timing["fps"] < FRAME_RATE:
                break
            largest = tried
    print(f"The largest size at {FRAME_RATE} frames a second: {largest}")


def _timed(model: Path, size: str, threads: int, frames: int) -> Any:
    options = {"model": model, "size": size, "threads": threads, "frames": frames}
    command = [sys.executable, "-m", "underglass", "benchmark", "--json", "--pixel-format=nv12"]
    command += ["--backend=onnxruntime", *(f"--{name}={x}" for name, x in options.items())]
    return json.loads(subprocess.check_output(command))


def _print_install(prefix: Path) -> None:
    files = [path for path in prefix.rglob("*") if path.is_file() and not path.is_symlink()]
    if not files:
        print(f"No C install is in {prefix}; run `make native`")
        return
    megabytes = {path: path.stat().st_size / 1e6 for path in files}
    runtime = sum(size for path, size in megabytes.items() if "onnxruntime" in path.name)
    total = sum(megabytes.values())
    print(f"The C install: {total:.1f} MB, of which ONNX Runtime is {runtime:.1f}")


if __name__ == "__main__":
    typer.run(main)

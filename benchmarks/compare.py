"""Times every preset and precision beside the alternatives, for docs/results.md.

python -m benchmarks.compare [--data DIR] [--plot FILE] [--size WxH ...]
python -m benchmarks.compare --against REVISION [--rounds 40]
"""

import json
import multiprocessing
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from benchmarks.contenders import (
    Contender,
    Timing,
    export_plainly,
    export_published,
    export_with_panel,
    measure,
)
from benchmarks.revisions import CASES, check_out, race
from underglass import presets
from underglass.camera.frames import Camera
from underglass.images import list_pairs, read_image
from underglass.metrics import psnr
from underglass.model_file import Model
from underglass.run.threads import default_threads
from underglass.timing import hardware_name
from underglass.vocabulary import Kind
from underglass_cli.commands.options import parse_size

RGB_SIZES = ["640x480", "1280x720", "1920x1080", "3840x2160", "4096x2256"]
TOF_SIZES = ["240x180", "640x480"]
PLAIN_SIZE = (1280, 720)
LARGEST_PUBLISHED = {"rgb": 1280 * 720, "tof": 240 * 180}
ROUNDS = 2
_PANELS = ("poled", "toled")
"""Those that have real pairs to be scored on."""


def main(
    data: Annotated[Path | None, typer.Option(help="The captures, to score quality.")] = None,
    plot: Annotated[
        Path | None, typer.Option(help="Draw quality against speed; needs --data.")
    ] = None,
    size: Annotated[list[str], typer.Option(help="RGB sizes.")] = RGB_SIZES,
    tof_size: Annotated[list[str], typer.Option(help="ToF sizes.")] = TOF_SIZES,
    against: Annotated[
        str | None, typer.Option(help="Only take turns with this git revision of the project.")
    ] = None,
    rounds: Annotated[int, typer.Option(min=1, help="Frames for each, with --against.")] = 40,
) -> None:
    if against:
        _compare_with(against, rounds)
        return
    rate = _matrix_rate()
    print(f"{hardware_name()}, {default_threads()} threads, {rate / 1e9:.0f} GMAC/s in FP32")
    print(f"`import underglass`: {_import_seconds():.2f} s\n")
    points: dict[str, float] = {}
    _print_header(
        "Size", "Model", "p50 ms", "p99 ms", "Speed-up", "Matrix rate", "Start ms", "Memory MB"
    )
    with tempfile.TemporaryDirectory() as folder:
        for text in size:
            medians = _time_all("rgb", *parse_size(text), Path(folder), rate)
            points = medians if parse_size(text) == PLAIN_SIZE else points
        for text in tof_size:
            _time_all("tof", *parse_size(text), Path(folder), rate)
    if data is not None:
        quality = _print_quality(data)
        if plot is not None:
            _plot(points, quality, plot)


def _compare_with(revision: str, rounds: int) -> None:
    print(f"{hardware_name()}, {default_threads()} threads\n")
    _print_header("Model", "Size", "p50 ms", f"At {revision}", "Speed-up", "In CPU time")
    with tempfile.TemporaryDirectory() as folder:
        other = check_out(revision, Path(folder))
        for name, (contender, width, height) in CASES.items():
            now, then = race(name, other, rounds)
            times = (f"{1000 * np.median(seconds[:, 0]):.1f}" for seconds in (now, then))
            ratios = (f"{ratio:.2f}" for ratio in np.median(then / now, axis=0))
            _print_row(contender.label, f"{width}x{height}", *times, *ratios)


def _presets(kind: Kind) -> Iterator[Contender]:
    for name in presets.names():
        if Model.load(name).info.kind == kind:
            for precision in "fp32", "int8":  # A CPU runs FP16 as FP32.
                yield Contender(f"{name} {precision}", kind, "sdk", name, precision)


def _contenders(kind: Kind, width: int, height: int, folder: Path) -> Iterator[Contender]:
    if width * height <= LARGEST_PUBLISHED[kind]:
        exported = folder / f"{kind}.onnx"
        if not exported.exists():
            _alone(export_published, kind, exported)
        yield Contender("published, eager torch", kind, "eager")
        yield Contender("published, exported", kind, "sdk", str(exported))
    if (kind, width, height) == ("rgb", *PLAIN_SIZE):
        _alone(export_plainly, "toled", width, height, folder / "plain.onnx")
        yield Contender("toled, plain export", kind, "plain", str(folder / "plain.onnx"), frames=20)
    frames = min(50, 5 + 8_000_000 // (width * height))
    for contender in _presets(kind):
        model = contender.model
        if model == "universal":
            model = str(folder / f"universal.{contender.precision}.onnx")
            _alone(export_with_panel, contender.precision, Path(model))
        yield replace(contender, model=model, frames=frames)
    yield Contender("OpenCV filters", kind, "opencv", frames=frames)


def _time_all(kind: Kind, width: int, height: int, folder: Path, rate: float) -> dict[str, float]:
    contenders = list(_contenders(kind, width, height, folder))
    # They take turns, so that a busy minute on the machine does not fall on one alone.
    rounds = [[_alone(measure, each, width, height) for each in contenders] for _ in range(ROUNDS)]
    medians: dict[str, float] = {}
    for contender, *timings in zip(contenders, *rounds, strict=True):
        timing = Timing.pooled(timings)
        p50, p99 = np.percentile(timing.frames_ms, [50, 99]).tolist()
        medians[contender.label] = p50
        eager = medians.get("published, eager torch")
        share = ""
        if contender.route != "opencv":
            name = contender.label.replace(",", "").split()[0]
            files = {"published": folder / f"{kind}.onnx", "universal": contender.model}
            model = str(files.get(name, name))
            share = f"{_multiply_adds(model, width, height) / (p50 / 1000) / rate:.0%}"
        _print_row(
            f"{width}x{height}",
            contender.label,
            f"{p50:.1f}",
            f"{p99:.1f}",
            f"{eager / p50:.1f}" if eager else "",
            share,
            f"{timing.start_ms:.0f}",
            f"{timing.memory_mb:.0f}",
        )
    return medians


@cache
def _multiply_adds(model: str, width: int, height: int) -> int:
    # Imported here, or it would count in every timed process's memory.
    from benchmarks.bounds import cost_of
    from underglass_export.tensorrt import lower

    return cost_of(lower(Model.load(model), Camera(width, height))).multiply_adds


def _print_quality(data: Path) -> dict[str, float]:
    print()
    _print_header("Model", "PSNR dB", "SSIM", "Rank correlation")
    quality = {}
    for contender in (each for each in _presets("rgb") if each.model in _PANELS):
        folder = data / "rgb" / contender.model / "val"
        options = ["--model", contender.model, "--precision", str(contender.precision), "--json"]
        command = [sys.executable, "-m", "underglass", "evaluate", str(folder), *options]
        scores = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
        quality[contender.label] = scores["psnr"]
        quality[f"{contender.model} capture"] = scores["input_psnr"]
        others = (f"{scores[name]:.3f}" for name in ("ssim", "uncertainty_rank_correlation"))
        _print_row(contender.label, f"{scores['psnr']:.2f}", *others)
    filters = Contender("OpenCV filters", "rgb", "opencv").open()
    for panel in _PANELS:
        pairs = [map(read_image, pair) for pair in list_pairs(data / "rgb" / panel / "val")]
        quality[f"{panel} OpenCV"] = float(np.mean([psnr(filters(a), b) for a, b in pairs]))
        for label in (f"{panel} OpenCV", f"{panel} capture"):
            _print_row(label, f"{quality[label]:.2f}", "", "")
    return quality


def _plot(medians: dict[str, float], quality: dict[str, float], path: Path) -> None:
    from matplotlib import pyplot

    figure, plots = pyplot.subplots(1, len(_PANELS), figsize=(9, 3.2), layout="constrained")
    for panel, plot in zip(_PANELS, plots, strict=True):
        times = {label: ms for label, ms in medians.items() if label.startswith(f"{panel} ")}
        for label, ms in (times | {f"{panel} OpenCV": medians["OpenCV filters"]}).items():
            plot.plot(ms, quality[label], "o", label=label.split()[1])
        plot.axhline(quality[f"{panel} capture"], color="grey", ls=":", label="capture")
        plot.set(title=panel, xlabel="ms for a 1280x720 frame", ylabel="PSNR, dB", xlim=0)
    plots[0].legend()
    figure.savefig(path, dpi=100)


def _matrix_rate() -> float:
    """Multiply-adds a second in a large FP32 matrix product, at best."""
    matrix, seconds = np.ones((2048, 2048), np.float32), []
    for _ in range(8):
        started = time.perf_counter()
        matrix @ matrix
        seconds.append(time.perf_counter() - started)
    return len(matrix) ** 3 / min(seconds)


def _import_seconds() -> float:
    script = (
        "import time; t = time.perf_counter(); import underglass; print(time.perf_counter() - t)"
    )
    return float(subprocess.check_output([sys.executable, "-c", script]))


def _alone(function: Callable[..., Any], *arguments: object) -> Any:
    """Calls `function` in a new process, so that memory and start-up time are its own."""
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, arguments)


def _print_header(*headings: str) -> None:
    _print_row(*headings)
    _print_row(*["---"] * len(headings))


def _print_row(*cells: Sequence[str]) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


if __name__ == "__main__":
    typer.run(main)

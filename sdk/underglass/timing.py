"""Timing a model on this machine, as `underglass benchmark` does."""

import platform
import re
import resource
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from underglass.camera.frames import Camera
from underglass.camera.pixel_formats import MOSAICS, frame_shape, quantised, sample_type
from underglass.errors import SettingError
from underglass.limits import check_frame_size
from underglass.opening import open_restorer
from underglass.restorer import ModelSource
from underglass.rgb.restorer import RgbRestorer
from underglass.run.threads import default_threads
from underglass.tof.calibration import TofCalibration
from underglass.tof.frame import TofFrame
from underglass.vocabulary import PixelFormat, Precision

__all__ = ["Timing", "benchmark"]

_WARM_UP_FRAMES = 2


@dataclass(frozen=True)
class Timing:
    """How long frames took, from array in to array out, and on what."""

    precision: Precision
    width: int
    height: int
    frames: int
    backend: str
    threads: int | None
    """None on a GPU."""
    hardware: str
    p50_ms: float
    p99_ms: float
    fps: float
    first_frame_ms: float
    """With the time that opening the model took."""
    peak_memory_mb: float


def benchmark(
    model: ModelSource,
    width: int,
    height: int,
    *,
    frames: int = 50,
    on_frame: Callable[[int, int], object] | None = None,
    **options: Any,
) -> Timing:
    """Times generated frames of one sequence. `options` are those of `open_restorer`."""
    from underglass.loading import load

    check_frame_size(width, height)
    if frames < 1:
        raise SettingError(f"frames is {frames}; time at least one")
    started, times = time.perf_counter(), []
    runtime = {x: options[x] for x in ("precision", "backend", "threads") if x in options}
    loaded = load(model, **runtime)
    with open_restorer(loaded, **options) as restorer, restorer.sequence() as sequence:
        opening = time.perf_counter() - started
        frame: Any
        if isinstance(restorer, RgbRestorer):
            built = loaded.manifest.built_for() if loaded.manifest else Camera(width, height)
            bit_depth = options.get("bit_depth") or built.bit_depth
            frame = _noise(restorer.pixel_format, width, height, built.dtype, bit_depth)
        elif sensor := restorer.info.sensor:
            shape = (*sensor.shape[:-2], height, width)
            frame = TofFrame.of_sensor(
                np.random.default_rng(0).integers(256, size=shape).astype(sensor.dtype), sensor
            )
        else:
            frame = noisy_wall(width, height, restorer.calibration)
        for done in range(_WARM_UP_FRAMES + frames):
            started = time.perf_counter()
            sequence.restore(frame)
            times.append(time.perf_counter() - started)
            if on_frame is not None:
                on_frame(done + 1, _WARM_UP_FRAMES + frames)
    steady = times[_WARM_UP_FRAMES:]
    on_cpu = restorer.backend == "onnxruntime"
    threads = (options.get("threads") or default_threads()) if on_cpu else None
    return Timing(
        *(restorer.info.precision, width, height, frames, restorer.backend, threads),
        hardware=hardware_name(),
        p50_ms=1000 * float(np.median(steady)),
        p99_ms=1000 * float(np.percentile(steady, 99)),
        fps=frames / sum(steady),
        first_frame_ms=1000 * (opening + times[0]),
        peak_memory_mb=peak_memory_mb(),
    )


def _noise(
    pixel_format: PixelFormat, width: int, height: int, dtype: str, bit_depth: int
) -> NDArray[Any]:
    random, shape = np.random.default_rng(0), frame_shape(pixel_format, width, height)
    if pixel_format in MOSAICS:
        return random.integers(2**bit_depth, size=shape, dtype=sample_type(pixel_format, bit_depth))
    levels = random.random(shape, np.float32)
    return levels if dtype == "float32" else quantised(255 * levels, pixel_format)


def noisy_wall(width: int, height: int, calibration: TofCalibration | None = None) -> TofFrame:
    """Raw phases, in the calibration's sensor mode if there is one."""
    frequencies = (37.5e6,) if calibration is None else calibration.frequencies_hz
    raw = np.random.default_rng(0).normal(0, 2, (len(frequencies), 4, height, width))
    raw += 50 * np.cos(1 - np.arange(4) * np.pi / 2)[:, None, None]
    if calibration is None:
        return TofFrame.from_raw(raw, frequencies)
    sign, offset = calibration.phase_sign, calibration.phase_offset_rad
    return TofFrame.from_raw(raw, frequencies, phase_sign=sign, phase_offset_rad=offset)


def hardware_name() -> str:
    """The board's name, as on a Jetson, or else the processor's."""
    board, processors = Path("/proc/device-tree/model"), Path("/proc/cpuinfo")
    if board.exists():
        return board.read_text().strip("\0\n")
    named = processors.exists() and re.search(r"model name\s*: (.+)", processors.read_text())
    return named[1] if named else platform.machine()


def peak_memory_mb() -> float:
    """The most memory that this process has held."""
    status = Path("/proc/self/status")
    # On Linux, getrusage also counts the parent's memory from before the process started.
    if peak := status.exists() and re.search(r"VmHWM:\s*(\d+) kB", status.read_text()):
        return int(peak[1]) * 1024 / 1e6
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6

"""What `benchmarks.compare` times. Each is built and run in a process of its own."""

import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import cycle, repeat
from pathlib import Path
from typing import Any, Literal
from unittest import mock

import numpy as np

import underglass
from underglass.timing import noisy_wall, peak_memory_mb
from underglass.vocabulary import Kind, Precision

PUBLISHED = {"rgb": "ucmnet", "tof": "lfrd2"}
_LAMPS = ((0.3, 0.2, 6), (0.7, 0.45, 12), (0.35, 0.75, 18))
Route = Literal["sdk", "eager", "plain", "opencv"]


@dataclass(frozen=True)
class Contender:
    label: str
    kind: Kind
    route: Route
    model: str = ""
    precision: Precision | None = None
    frames: int = 1
    """How many are timed in each round."""

    def open(self) -> Callable[[Any], Any]:
        """A function from a video's next frame to its restored form."""
        if self.route == "sdk":
            restorer = underglass.RgbRestorer if self.kind == "rgb" else underglass.DepthRestorer
            camera = restorer(self.model, precision=self.precision)
            # The first release has no sequences, and its models remember nothing.
            return (camera.sequence() if hasattr(camera, "sequence") else camera).restore
        if self.route == "eager":
            return _eager(PUBLISHED[self.kind])
        if self.route == "plain":
            return _plain_session(self.model)
        return _sharpen_and_denoise if self.kind == "rgb" else _median_and_bilateral


@dataclass(frozen=True)
class Timing:
    frames_ms: list[float]
    start_ms: float
    """Opening the model, and the first frame."""
    memory_mb: float

    @classmethod
    def pooled(cls, rounds: Sequence["Timing"]) -> "Timing":
        return cls(
            [ms for each in rounds for ms in each.frames_ms],
            statistics.median(each.start_ms for each in rounds),
            max(each.memory_mb for each in rounds),
        )


def video(kind: Kind, width: int, height: int) -> Iterator[Any]:
    """An endless one: a wall, or a dim, noisy picture with three lamps that clip."""
    if kind == "tof":
        return repeat(noisy_wall(width, height))
    frames = np.random.default_rng(0).integers(60, 68, (2, height, width, 3), np.uint8)
    for down, across, side in _LAMPS:
        top, left = int(down * height), int(across * width)
        frames[:, top : top + side, left : left + side] = 255
    return cycle(frames)


def measure(contender: Contender, width: int, height: int) -> Timing:
    frames = video(contender.kind, width, height)
    moments = [time.perf_counter()]
    restore = contender.open()
    for _ in range(1 + contender.frames):
        restore(next(frames))
        moments.append(time.perf_counter())
    start, *steady = (1000 * np.diff(moments)).tolist()
    return Timing(steady, start, peak_memory_mb())


def export_with_panel(precision: Precision, path: Path) -> None:
    """`universal` as a product runs it. Without a panel, it would have less to do."""
    from underglass import presets
    from underglass.model_file import Model
    from underglass_calibration.panel import PanelProfile
    from underglass_export import with_panel

    profile = PanelProfile.load(presets.profile_path("lattice"))
    with_panel(Model.load("universal", precision), profile).save(path)


def export_published(kind: Kind, path: Path) -> None:
    """The published-size network through our export. Its weights are random; its time is not."""
    from underglass_export import network_to_model
    from underglass_train.architectures import create_network

    network = create_network(PUBLISHED[kind], {}).eval()
    network_to_model(network, network.describe()).save(path)


def export_plainly(preset: str, width: int, height: int, path: Path) -> None:
    """A preset's network as `torch.onnx.export` alone would write it, with ONNX's own DFT."""
    import torch

    from underglass_train.checkpoint import load_checkpoint

    class Restored(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.network = load_checkpoint(preset).network

        def forward(self, image: torch.Tensor) -> torch.Tensor:
            return self.network.deployed(image)[0]

    # Our operators ask this, to stand aside for a node of their own.
    with mock.patch("torch.onnx.is_in_onnx_export", return_value=False):
        program = torch.export.export(Restored().eval(), (torch.rand(1, 3, height, width),))
    torch.onnx.export(program, f=path, input_names=["image"], verbose=False)


def _eager(architecture: str) -> Callable[[Any], Any]:
    import torch

    from underglass_train.architectures import create_network

    network = create_network(architecture, {}).eval()

    @torch.inference_mode()
    def restore(frame: Any) -> Any:
        if isinstance(frame, np.ndarray):
            return network(torch.from_numpy(frame).permute(2, 0, 1)[None].contiguous() / 255)
        return network(*network.example_inputs(frame.height, frame.width).values())

    return restore


def _plain_session(path: str) -> Callable[[Any], Any]:
    import onnxruntime

    from underglass.run.threads import default_threads

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = default_threads()
    session = onnxruntime.InferenceSession(path, options)

    def restore(frame: Any) -> Any:
        image = frame.transpose(2, 0, 1)[None].astype(np.float32) / 255
        restored = session.run(None, {"image": image})[0][0].transpose(1, 2, 0)
        return np.ascontiguousarray((restored.clip(0, 1) * 255).round(), np.uint8)

    return restore


def _sharpen_and_denoise(frame: Any) -> Any:
    import cv2

    smooth = cv2.bilateralFilter(frame, 5, 4, 2)
    return cv2.addWeighted(smooth, 1.6, cv2.GaussianBlur(smooth, (25, 3), 6, sigmaY=0.5), -0.6, 0)


def _median_and_bilateral(frame: Any) -> Any:
    import cv2

    return cv2.bilateralFilter(cv2.medianBlur(np.nan_to_num(frame.depth), 5), 9, 0.05, 3)

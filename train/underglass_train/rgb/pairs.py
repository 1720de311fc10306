"""Real pairs of pictures or of clips: `LQ/` through the panel, and `HQ/` without it."""

import copy
import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from underglass.camera.response import Response
from underglass.errors import FileError, FrameError
from underglass.images import IMAGE_SUFFIXES, list_images, list_pairs, read_image
from underglass.limits import check_frame_size
from underglass.transfer import Floats, to_linear, to_unit
from underglass.video import VIDEO_SUFFIXES, is_video
from underglass_calibration.panel import Pair, PanelProfile
from underglass_calibration.panel.fitting.alignment import PairAligner
from underglass_calibration.panel.processed import align_processed
from underglass_train.rgb.clips import EARLIER_FRAMES, frames_of, moments_of

Encoding = Literal["srgb", "linear", "hdr"]
"""A picture's transfer curve, or `hdr` for SYNTH's `.npy` radiance, which is tone-mapped."""

TONE_MAP_KNEE = 0.25
_MOMENTS, _MOMENTS_OF_A_CLIP = 48, 16
"""Clips give few enough examples for all to stay in memory, since reading one again is slow."""


class Source(NamedTuple):
    captured: Path
    clean: Path
    frame: int | None
    """Its number, if the files are clips."""


class PairFolder:
    """Reads each pair when asked, so that a set may be larger than memory.

    With `align_to`, clean pictures are moved and exposed as that profile expects. Without it
    they are only moved, where that clearly helps, if `align` is set. A camera's `response` is
    undone in place of `encoding`.
    """

    def __init__(
        self,
        folder: Path,
        encoding: Encoding,
        align_to: PanelProfile | None = None,
        *,
        align: bool = False,
        response: Response | None = None,
    ) -> None:
        self._align: Callable[[str, Pair], Pair] | None = None
        if align_to is not None:
            self._align = PairAligner(align_to)
        elif align:
            self._align = lambda _, pair: align_processed(pair)
        self._encoding, self._response = encoding, response
        # A phone saves a short clip beside each photo, so clips count only where there is no other.
        are_clips = list_images(folder, VIDEO_SUFFIXES) and not list_images(folder)
        suffixes = VIDEO_SUFFIXES if are_clips else IMAGE_SUFFIXES
        files = list_pairs(folder, frozenset({".npy"}) if encoding == "hdr" else suffixes)
        most = min(max(_MOMENTS // len(files), 1), _MOMENTS_OF_A_CLIP)
        self.sources = [source for pair in files for source in _sources(*pair, most)]
        self._clip_frames = functools.lru_cache(2)(
            functools.partial(_frames_for, tuple(self.sources))
        )

    def __len__(self) -> int:
        return len(self.sources)

    def set_aside(self, count: int) -> "PairFolder":
        """Gives up so many pairs, spread evenly, to a folder of their own.

        Moments of one clip are alike, so clips go whole, or the end of the only one.
        """
        files = list(dict.fromkeys(source.captured for source in self.sources))
        taken = max(count * len(files) // len(self), 1)
        chosen = {files[(2 * n + 1) * len(files) // (2 * taken)] for n in range(taken)}
        aside = copy.copy(self)
        aside.sources = [source for source in self.sources if source.captured in chosen]
        aside.sources = aside.sources if len(files) > 1 else aside.sources[-count:]
        self.sources = [source for source in self.sources if source not in aside.sources]
        return aside

    def read(self, index: int, device: torch.device) -> tuple[Tensor, Tensor]:
        """The captured and the clean picture, each (1, 3, H, W): linear, or tone-mapped."""
        *paths, frame = self.sources[index]
        captured, clean = (self._read(path, frame) for path in self.sources[index][:2])
        if captured.shape != clean.shape:
            sizes = (f"{image.shape[1]}x{image.shape[0]}" for image in (captured, clean))
            names = " and ".join(map(str, paths))
            raise FrameError(f"{names} are {' and '.join(sizes)}; a pair must be of one size")
        if self._align is not None:
            pair = Pair(*(np.ascontiguousarray(p.transpose(2, 0, 1)) for p in (captured, clean)))
            name = str(paths[0]) if frame is None else f"frame {frame} of {paths[0]}"
            clean = self._align(name, pair).clean.transpose(1, 2, 0)
        return _to_planes(captured, device), _to_planes(clean, device)

    def earlier(self, index: int, device: torch.device) -> list[Tensor]:
        """The captures that lead up to that one, in order. A picture has none."""
        path, _, frame = self.sources[index]
        numbers = () if frame is None else range(frame - EARLIER_FRAMES, frame)
        return [_to_planes(self._read(path, number), device) for number in numbers]

    def _read(self, path: Path, frame: int | None) -> Floats:
        if self._encoding == "hdr":
            return tone_map(_read_radiance(path))
        picture = read_image(path) if frame is None else self._clip_frames(path)[frame]
        if self._response is not None:
            return self._response.to_light(to_unit(picture).transpose(2, 0, 1)).transpose(1, 2, 0)
        return to_linear(to_unit(picture), self._encoding)


def _sources(captured: Path, clean: Path, most: int) -> list[Source]:
    if not is_video(captured):
        return [Source(captured, clean, None)]
    return [Source(captured, clean, frame) for frame in moments_of(captured, clean, most)]


def _frames_for(sources: Sequence[Source], clip: Path) -> dict[int, NDArray[Any]]:
    numbers = {
        frame - back
        for captured, clean, frame in sources
        if frame is not None and clip in (captured, clean)
        for back in range(1 + EARLIER_FRAMES * (clip == captured))
    }
    return frames_of(clip, numbers)


def tone_map(radiance: Floats) -> Floats:
    """x / (x + 0.25), which SYNTH is trained and scored under: 0..infinity to 0..1."""
    light = np.maximum(radiance, 0)
    return np.asarray(light / (light + TONE_MAP_KNEE), np.float32)


def _to_planes(image: Floats, device: torch.device) -> Tensor:
    return torch.tensor(image, dtype=torch.float32, device=device).permute(2, 0, 1)[None]


def _read_radiance(path: Path) -> Floats:
    try:
        # Mapped, so that a shape is checked before anything of that size is allocated.
        stored = np.lib.format.open_memmap(path, mode="r")
    except (OSError, ValueError) as error:
        raise FileError(f"{path} is damaged or is not a .npy file: {error}") from error
    if stored.ndim != 3 or stored.shape[2] != 3 or stored.dtype.kind != "f":
        raise FrameError(f"{path} holds {stored.dtype} {stored.shape}; radiance is float HxWx3")
    check_frame_size(stored.shape[1], stored.shape[0])
    radiance = np.array(stored, np.float32)
    if not np.isfinite(radiance).all():
        raise FrameError(f"{path} holds NaN or infinity; repair or remove the pair")
    return radiance

"""The `underglass build` command that makes a file for a camera."""

import os
import shlex
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

from underglass.camera.frames import Camera
from underglass.camera.pixel_formats import MOSAICS
from underglass.vocabulary import BackendName

if TYPE_CHECKING:
    from underglass.model_file import ModelInfo

Options = dict[str, str | bool]
"""Each option's value, True for a flag, and False where the default serves."""


def base_command(
    model: str, info: "ModelInfo", camera: Camera, backend: BackendName, plugins: bool = True
) -> str:
    """Without the options that describe the frames, which a host adds for those that it meets."""
    usual = Camera(camera.width, camera.height).resolved(info)
    options: Options = {
        "--backend": backend != "tensorrt" and backend,
        "--precision": info.precision != "fp32" and info.precision,
        "--transfer": camera.chosen_curve(info) or False,
        "--tint": camera.tint != usual.tint and (camera.tint or False),
        "--view": camera.view != usual.view and camera.view,
        "--downscale": bool(camera.downscale) and str(camera.downscale),
        "--uncertainty": camera.uncertainty,
        "--smoothing": camera.smoothing,
        "--no-plugins": not plugins,
    }
    return shlex.join(["underglass", "build", model, *_words(options)])


def build_command(
    model: str,
    info: "ModelInfo",
    camera: Camera,
    backend: BackendName = "tensorrt",
    plugins: bool = True,
    output: str | os.PathLike[str] = "",
) -> str:
    """The whole shell command."""
    options: Options = {
        "--size": f"{camera.width}x{camera.height}",
        "--pixel-format": camera.pixel_format != "rgb" and camera.pixel_format,
        "--dtype": camera.dtype != "uint8" and camera.dtype,
        "--matrix": camera.matrix != "bt601" and camera.matrix,
        "--full-range": camera.full_range,
        "--bit-depth": camera.bit_depth != 8 and str(camera.bit_depth),
        "--black-level": camera.black_level != 0 and str(camera.black_level),
        "-o": os.fspath(output),
    }
    command = f"{base_command(model, info, camera, backend, plugins)} {shlex.join(_words(options))}"
    return f"{command}, with the sensor's --frequency and other options" if info.sensor else command


def new_name(path: Path, camera: Camera) -> Path:
    """One beside `path` that no file has, so that a file that works is never replaced."""
    stem = f"{path.stem}-{camera.width}x{camera.height}"
    names = (path.with_stem(f"{stem}-{number}" if number > 1 else stem) for number in count(1))
    return next(name for name in names if not name.exists())


def in_words(camera: Camera, info: "ModelInfo") -> str:
    """The frames, for a message."""
    words = [f"{camera.width}x{camera.height}"]
    if info.kind == "rgb":
        words += [camera.pixel_format, camera.dtype, str(camera.transfer)]
        words += [camera.matrix] * (camera.matrix != "bt601") + ["full range"] * camera.full_range
        if camera.pixel_format in MOSAICS:
            words.append(f"of {camera.bit_depth} bits, black at {camera.black_level}")
        words += ["cropped"] * (camera.view == "crop")
        words += [f"at a downscale of {camera.downscale}"] * bool(camera.downscale)
        words += ["tint kept"] * (camera.tint == "keep") + ["with uncertainty"] * camera.uncertainty
    return " ".join(words)


def _words(options: Options) -> list[str]:
    pairs = ([name, x] if isinstance(x, str) else [name] for name, x in options.items() if x)
    return [word for pair in pairs for word in pair]

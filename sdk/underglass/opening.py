"""The right restorer for a model, whichever kind it is."""

import os

from underglass.errors import SettingError
from underglass.restorer import ModelSource
from underglass.rgb.restorer import RgbRestorer
from underglass.tof.restorer import DepthRestorer
from underglass.vocabulary import BackendName, PixelFormat, Precision, Tint, Transfer, View


def open_restorer(
    model: ModelSource,
    *,
    precision: Precision | None = None,
    backend: BackendName = "auto",
    threads: int | None = None,
    transfer: Transfer | None = None,
    calibration: str | os.PathLike[str] | None = None,
    pixel_format: PixelFormat | None = None,
    strength: float = 1.0,
    tint: Tint | None = None,
    bit_depth: int | None = None,
    black_level: int | None = None,
    view: View | None = None,
    downscale: int | None = None,
) -> RgbRestorer | DepthRestorer:
    """The restorer of the model's own kind. Options that belong to the other kind are refused."""
    from underglass.loading import load

    loaded = load(model, precision, backend, threads)
    if loaded.info.kind == "rgb":
        refuse_options("a depth", {"--calibration": calibration is not None})
        return RgbRestorer(
            loaded,
            pixel_format,
            transfer,
            strength=strength,
            tint=tint,
            bit_depth=bit_depth,
            black_level=black_level,
            view=view,
            downscale=downscale,
        )
    given = {
        "--transfer": transfer is not None,
        "--pixel-format": pixel_format not in (None, "rgb"),
        "--tint": tint not in (None, "correct"),
        "--view": view not in (None, "scaled"),
        "--downscale": downscale not in (None, 1),
        "--bit-depth": bit_depth not in (None, 8),
        "--black-level": bool(black_level),
        "--strength": strength != 1,
    }
    refuse_options("an RGB", given)
    return DepthRestorer(loaded, calibration, backend=backend, threads=threads)


def refuse_options(kind: str, given: dict[str, bool]) -> None:
    """Raises if any option was given, since each needs `kind` of model."""
    for option, is_given in given.items():
        if is_given:
            raise SettingError(f"{option} needs {kind} model; leave it out, or change --model")

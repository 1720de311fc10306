"""A camera's raw file, restored as a mosaic and then developed. LibRaw reads and develops it."""

from pathlib import Path

import numpy as np

from underglass.camera.state import CameraState
from underglass.images import Picture
from underglass.images.raw import bayer_counts, opened_raw
from underglass.rgb.restorer import RgbRestorer

_SRGB = (2.4, 12.92)


def restore_raw(restorer: RgbRestorer, path: Path, state: CameraState | None = None) -> Picture:
    """16-bit sRGB, upright, with the camera's white balance and no change of exposure."""
    with opened_raw(path) as raw:
        counts, black, order = bayer_counts(raw, path)
        # Each colour has its own black, and white need not fill its bits, so all go onto one scale.
        mosaics = restorer.for_mosaics(order)
        low, high = mosaics.levels
        scale = (high - low) / (raw.white_level - black)
        words = np.rint(low + scale * (counts - black)).clip(low, high).astype(np.uint16)
        mosaics.restore(words, out=words, state=state)
        counts[:] = np.rint(black + (words - np.float32(low)) / scale)
        return Picture(
            raw.postprocess(
                use_camera_wb=True,
                no_auto_bright=True,
                adjust_maximum_thr=0,
                gamma=_SRGB,
                output_bps=16,
            )
        )

"""A V4L2 driver's frames in the range and the matrix that it states, which OpenCV ignores."""

import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from underglass.camera.pixel_formats import yuv_from_rgb
from underglass.vocabulary import ColourMatrix

# struct v4l2_format: its type, then 200 bytes that start with struct v4l2_pix_format.
_FORMAT = struct.Struct("I0P2I4s12xI8x2I156x")
_GET_FORMAT, _VIDEO_CAPTURE = 0xC000_5604 | _FORMAT.size << 16, 1
_FULL_RANGE, _JPEG_SPACE = 1, 7
_OF_ENCODINGS: dict[int, ColourMatrix] = {
    2: "bt709",
    4: "bt709",
    6: "bt2020",
    7: "bt2020",
    8: "bt709",
}
_OF_SPACES: dict[int, ColourMatrix] = {2: "bt709", 3: "bt709", 10: "bt2020", 12: "bt709"}
"""Where the driver leaves the encoding at its default. What neither lists is BT.601."""
_RGB, _PACKED = (b"RGB3", b"BGR3"), (b"YUYV", b"UYVY")
_PAIRED, _PLANAR = (b"NV12", b"NV21"), (b"YU12", b"YV12")
"""In each, the second has its samples the other way round."""


@dataclass(frozen=True)
class DriverFormat:
    width: int
    height: int
    fourcc: bytes
    matrix: ColourMatrix
    full_range: bool

    @classmethod
    def of(cls, device: Path) -> "DriverFormat | None":
        """The device's present format, or None for one that is left to OpenCV, such as JPEG."""
        import fcntl  # Windows has none.

        message = bytearray(_FORMAT.pack(_VIDEO_CAPTURE, 0, 0, b"", 0, 0, 0))
        try:
            with device.open("rb", buffering=0) as file:
                fcntl.ioctl(file, _GET_FORMAT, message)
        except OSError:
            return None
        _, width, height, fourcc, space, encoding, levels = _FORMAT.unpack(message)
        if fourcc not in (*_RGB, *_PACKED, *_PAIRED, *_PLANAR):
            return None
        matrix = _OF_ENCODINGS.get(encoding) if encoding else _OF_SPACES.get(space)
        is_full = levels == _FULL_RANGE if levels else space == _JPEG_SPACE or fourcc in _RGB
        return cls(width, height, fourcc, matrix or "bt601", is_full)

    def to_rgb(self, buffer: NDArray[np.uint8]) -> NDArray[Any] | None:
        """None for a frame that arrived cut short."""
        bits = 24 if self.fourcc in _RGB else 16 if self.fourcc in _PACKED else 12
        if buffer.size < (count := self.width * self.height * bits // 8):
            return None
        forth, offset = yuv_from_rgb(self.matrix, self.full_range)
        if self.fourcc in _RGB:  # Each colour has the levels of luma.
            forth, offset = forth[0].sum() * np.eye(3), offset[[0, 0, 0]]
        back = 255 * np.linalg.inv(forth)
        planes = self._planes(buffer.ravel()[:count])
        pixels = cv2.merge([cv2.resize(plane, (self.width, self.height)) for plane in planes])
        return cv2.transform(pixels, np.column_stack([back, -back @ offset]))

    def _planes(self, samples: NDArray[np.uint8]) -> list[NDArray[np.uint8]]:
        width, height = self.width, self.height
        order = 1 if self.fourcc in (_RGB[0], _PACKED[0], _PAIRED[0], _PLANAR[0]) else -1
        if self.fourcc in _RGB:
            return [*samples.reshape(height, width, 3).transpose(2, 0, 1)[::order]]
        if self.fourcc in _PACKED:
            luma, chroma = samples.reshape(height, width, 2).transpose(2, 0, 1)[::order]
            return [luma, chroma[:, ::2], chroma[:, 1::2]]
        luma, chroma = np.split(samples, [width * height])
        if self.fourcc in _PAIRED:
            chroma = chroma.reshape(-1, 2).T
        return [luma.reshape(height, width), *chroma.reshape(2, height // 2, width // 2)[::order]]

"""One camera's frames, and what is wanted of them. A camera file serves exactly one `Camera`."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Any, Literal, TypeVar

import numpy as np

from underglass.camera.pixel_formats import MOSAICS, frame_shape, is_yuv, planes_of, sample_type
from underglass.contract import Port
from underglass.errors import SettingError
from underglass.vocabulary import ColourMatrix, PixelFormat, Tint, Transfer, View, check_choice

if TYPE_CHECKING:
    from underglass.camera.response import Response
    from underglass.model_file import ModelInfo

_Self = TypeVar("_Self", bound="Camera")
_HD_PIXELS = 1280 * 720
_MOST_DOWNSCALE = 4


@dataclass(frozen=True)
class Camera:
    """The frames that a model is built for. A depth model reads only the size and `smoothing`."""

    width: int
    height: int
    pixel_format: PixelFormat = "rgb"
    dtype: Literal["uint8", "float32"] = "uint8"
    """Of the graph's frame. A format of 16-bit words goes in as its bytes."""
    transfer: Transfer | Literal["measured"] | None = None
    """The frames' curve. None is that of the camera that the model was made for, which resolves
    to "measured" if the model holds its response."""
    matrix: ColourMatrix = "bt601"
    """Of YUV frames. It and `full_range` are only the defaults of a camera file's settings."""
    full_range: bool = False
    uncertainty: bool = False
    """Whether the uncertainty map is wanted too."""
    tint: Tint | None = None
    """None is the model's own choice."""
    bit_depth: int = 8
    """Of a mosaic. More than 8 are the low bits of a little-endian 16-bit word."""
    black_level: int = 0
    """Of a mosaic, in counts."""
    smoothing: bool = False
    """Whether the file holds the state, and the setting, that smooth a sequence."""
    still: bool = False
    """Whether each frame stands alone, so that the file needs none of the model's state."""
    whole: tuple[int, int] | None = None
    """The size of a frame of which each is a tile, whose place the setting `window` gives."""
    view: View = "scaled"
    """What frames of another size show: the calibrated view scaled, or a window at its scale."""
    downscale: int | None = None
    """The network works on frames that are so many times smaller. None is by the frame's size."""

    def __post_init__(self) -> None:
        check_choice("pixel format", self.pixel_format, PixelFormat)
        check_choice("colour matrix", self.matrix, ColourMatrix)
        check_choice("view", self.view, View)
        if self.tint is not None:
            check_choice("tint", self.tint, Tint)
        if self.transfer not in (None, "measured"):
            check_choice("transfer curve", self.transfer, Transfer)
        factor = 1 if self.downscale is None else self.downscale
        if not (type(factor) is int and 1 <= factor <= _MOST_DOWNSCALE):
            raise SettingError(
                f"the downscale is {factor!r}; use a whole number from 1 to {_MOST_DOWNSCALE}"
            )
        depth, black = self.bit_depth, self.black_level
        if self.pixel_format not in MOSAICS and (depth, black) != (8, 0):
            raise SettingError(
                f"a bit depth and a black level describe a mosaic, not {self.pixel_format}; leave "
                f"them out, or use the pixel format {', '.join(MOSAICS)}"
            )
        if not (isinstance(depth, int) and 8 <= depth <= 16):
            raise SettingError(f"the bit depth is {depth!r}; use a whole number from 8 to 16")
        if not (isinstance(black, int) and 0 <= black < 2**depth - 1):
            raise SettingError(
                f"the black level is {black!r}; use whole counts, under the {2**depth - 1} of "
                f"{depth} bits"
            )

    @property
    def sample_type(self) -> np.dtype[Any]:
        """The type in which a camera stores these frames."""
        return sample_type(self.pixel_format, self.bit_depth)

    @property
    def stored_shape(self) -> tuple[int, ...]:
        """Of the graph's frame, in which a 16-bit word is two bytes."""
        *rows, last = frame_shape(self.pixel_format, self.width, self.height)
        return *rows, last * self.sample_type.itemsize

    @property
    def planes(self) -> tuple[tuple[int, int], ...]:
        """The rows of each plane of that frame, and the bytes in a row."""
        size = self.sample_type.itemsize * np.dtype(self.dtype).itemsize
        shapes = (plane.shape(self.width, self.height) for plane in planes_of(self.pixel_format))
        return tuple((rows, samples * size) for rows, samples in shapes)

    def padded_size(self, multiple: int) -> tuple[int, int]:
        """The width and height, each rounded up to a multiple."""
        return self.width + -self.width % multiple, self.height + -self.height % multiple

    def downscale_for(self, info: "ModelInfo") -> int:
        """Unless told, video in HD is halved if the model allows that and the frames clip."""
        is_hd_video = not self.still and self.width * self.height >= _HD_PIXELS
        halves = is_hd_video and info.is_scale_free and self.peak(info, info.inputs["image"]) == 1
        return self.downscale or (2 if halves else 1)

    def peak(self, info: "ModelInfo", port: Port) -> float:
        """The most light that the frames hold at a port. Only linear floats pass full scale."""
        is_light = self.dtype == "float32" and self.transfer == info.transfer == "linear"
        return (port.high or math.inf) if is_light else 1

    def resolved(self: _Self, info: "ModelInfo") -> _Self:
        """This camera for one model, in the one spelling that keys its files.

        Unless told, a mosaic is linear and YUV is not.
        """
        camera = replace(self, still=self.still and bool(info.state))
        if info.kind == "tof":
            return replace(camera, dtype="uint8", transfer=None, tint=None)
        camera = replace(camera, tint=self.tint or info.tint)
        if self.transfer in (None, "measured"):
            if self.pixel_format in MOSAICS:
                camera = replace(camera, transfer="linear")
            elif is_yuv(self.pixel_format) and (info.camera_transfer or info.transfer) == "linear":
                camera = replace(camera, transfer="srgb")
            else:
                usual = info.camera_transfer or info.transfer
                camera = replace(camera, transfer="measured" if info.response else usual)
        is_plain = not is_yuv(self.pixel_format)
        return replace(camera, matrix="bt601", full_range=False) if is_plain else camera

    def chosen_curve(self, info: "ModelInfo") -> Transfer | None:
        """The curve of a resolved camera, if a build for it in another format must be told that.

        A mosaic's linear light is the format's own, and says nothing of the camera's other frames.
        """
        formats = self.pixel_format, self.pixel_format if self.pixel_format in MOSAICS else "rgb"
        is_usual = all(Camera(0, 0, x).resolved(info).transfer == self.transfer for x in formats)
        return None if is_usual else self.standard_curve(info)

    def response(self, info: "ModelInfo") -> "Response | None":
        """The measured one, if a resolved camera's frames have it."""
        return info.response if self.transfer == "measured" else None

    def standard_curve(self, info: "ModelInfo") -> Transfer:
        """The frames' curve, or the one that stands for it where it was measured."""
        if self.transfer is None or self.transfer == "measured":
            return info.camera_transfer or info.transfer
        return self.transfer

    def served_by(self) -> list["Camera"]:
        """The cameras whose files serve these frames, best first. A file may give more."""
        return [
            replace(self, uncertainty=uncertainty, smoothing=smoothing, still=False)
            for uncertainty in dict.fromkeys((self.uncertainty, True))
            for smoothing in (False, True)
        ]

    def key(self) -> dict[str, object]:
        """What makes one file differ from another, beside `downscale_for`. Settings do not."""
        names = {field.name for field in fields(Camera)} - {"matrix", "full_range", "downscale"}
        return {name: getattr(self, name) for name in names}

    def entries(self, info: "ModelInfo") -> dict[str, str | int]:
        """What a manifest says of the frames."""
        entries: dict[str, str | int] = {"width": self.width, "height": self.height}
        if info.kind == "tof":
            return entries | {"dtype": info.sensor.dtype if info.sensor else "float32"}
        names = ["pixel_format", "dtype", "transfer", "tint", "view"]
        names += ["bit_depth", "black_level"] * (self.pixel_format in MOSAICS)
        if (factor := self.downscale_for(info)) > 1:
            entries["downscale"] = factor
        if is_yuv(self.pixel_format):
            entries |= {"matrix": self.matrix, "range": "full" if self.full_range else "limited"}
        return entries | {name: getattr(self, name) for name in names}

    @classmethod
    def of_entries(cls, entries: Mapping[str, Any], **wanted: Any) -> "Camera":
        """Undoes `entries`."""
        known: dict[str, Any] = {x.name: entries[x.name] for x in fields(cls) if x.name in entries}
        return cls(**(known | wanted), full_range=entries.get("range") == "full")

"""Clean scenes for training, composed from ordinary photos."""

import math
import warnings
from collections.abc import Sequence
from pathlib import Path
from random import Random

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from underglass.errors import FileError, FrameError, SettingError
from underglass.images import list_images, read_image
from underglass.transfer import from_unit, to_unit

LONGEST_SIDE = 1024
"""Larger photos are shrunk, which bounds memory and removes their own noise and JPEG blocks."""
FLAT_SHARE = 0.04
LAMP_SHARE = 0.25


class PhotoScenes:
    """Draws scenes in linear light, (3, H, W), that exceed 1 where a lamp is lit."""

    def __init__(self, photos: Sequence[Path], device: torch.device) -> None:
        self._device = device
        self._photos = [
            torch.from_numpy(photo).to(device).permute(2, 0, 1).contiguous()
            for photo in read_photos(photos)
        ]

    def natural(self, height: int, width: int, chance: Random) -> Tensor:
        """As a webcam sees the world: any exposure, often sharp, sometimes flat or with lamps."""
        if chance.random() < FLAT_SHARE:
            return self.flat(height, width, chance)
        scene = self._photo(height, width, _log_uniform(0.9, 2.5, chance), chance)
        scene = scene * self._colour(min(_log_uniform(0.15, 2.5, chance), 1.1), 0.1, chance)
        if chance.random() < LAMP_SHARE:
            for _ in range(chance.randint(1, 3)):
                self._light_lamp(scene, chance)
        return scene

    def displayed(self, height: int, width: int, chance: Random) -> Tensor:
        """As a camera sees a photo on a monitor: soft, unclipped, with lifted blacks."""
        scene = self._photo(height, width, _log_uniform(1.1, 3.0, chance), chance)
        scene = scene * self._colour(chance.uniform(0.6, 0.9), 0.05, chance)
        down, across = self._coordinates(height, width)
        falloff = 1 + chance.uniform(0.1, 0.5) * (across**2 + 0.4 * down**2)
        return (scene + chance.uniform(0.002, 0.03)) / falloff**2

    def flat(self, height: int, width: int, chance: Random) -> Tensor:
        """One colour, or a ramp."""
        colour = self._colour(
            max(chance.uniform(-0.1, 1.1), 0) ** 2, chance.choice((0, 0.5)), chance
        )
        down, across = self._coordinates(height, width)
        slope = chance.choice((0, 0, 0.5))
        ramp = 1 + slope * (chance.uniform(-1, 1) * down + chance.uniform(-1, 1) * across)
        return colour * ramp

    def _photo(self, height: int, width: int, zoom: float, chance: Random) -> Tensor:
        photo = chance.choice(self._photos)
        if chance.random() < 0.2:
            photo = photo.transpose(1, 2)
        if chance.random() < 0.5:
            photo = photo.flip(2)
        if chance.random() < 0.2:
            photo = photo.roll(chance.randint(1, 2), 0)
        # A frame larger than the photo is filled with its mirror images.
        for axis, side in ((1, height), (2, width)):
            wanted, length = math.ceil(side / zoom), photo.shape[axis]
            start = chance.randint(min(length - wanted, 0), max(length - wanted, 0))
            index = torch.arange(start, start + wanted, device=self._device) % (2 * length)
            photo = photo.index_select(axis, torch.minimum(index, 2 * length - 1 - index))
        encoded = functional.interpolate(photo[None] / 255, (height, width), mode="bicubic")[0]
        return encoded.clamp_min(0) ** chance.uniform(1.7, 2.5)

    def _light_lamp(self, scene: Tensor, chance: Random) -> None:
        down, across = self._coordinates(*scene.shape[1:])
        distance = scene.new_zeros(())
        for position, side in ((down, scene.shape[1]), (across, scene.shape[2])):
            radius = _log_uniform(2, 24, chance)
            distance = distance + ((position - chance.uniform(-1, 1)) * side / 2 / radius) ** 2
        glow = (-(distance ** chance.choice((1, 3, 8)))).exp()
        scene += glow * self._colour(_log_uniform(1, 50, chance), 0.15, chance)

    def _colour(self, level: float, cast: float, chance: Random) -> Tensor:
        channels = [level * math.exp(chance.gauss(0, cast)) for _ in range(3)]
        return torch.tensor(channels).to(self._device, non_blocking=True)[:, None, None]

    def _coordinates(self, height: int, width: int) -> tuple[Tensor, Tensor]:
        down, across = (torch.linspace(-1, 1, n, device=self._device) for n in (height, width))
        return down[:, None], across[None, :]


def split_pictures(folder: Path, limit: int, one_in: int) -> tuple[list[Path], list[Path]]:
    """Those to train on, and a few to validate on, unless there are too few to spare any."""
    pictures = list_images(folder)
    if not pictures:
        raise SettingError(f"{folder} holds no pictures; give a folder of clean photos")
    pictures = pictures[:: math.ceil(len(pictures) / limit)]
    held_out = pictures[3::one_in]
    return [picture for picture in pictures if picture not in held_out], held_out


def read_photos(paths: Sequence[Path]) -> list[NDArray[np.uint8]]:
    """Each (H, W, 3). One that cannot be read is left out, with a warning."""
    photos = []
    for path in paths:
        try:
            photos.append(_read(path))
        except (FileError, FrameError) as error:
            warnings.warn(f"training without one photo: {error}", stacklevel=2)
    if not photos:
        raise FileError(f"no photo in {paths[0].parent} can be read")
    return photos


def _read(path: Path) -> NDArray[np.uint8]:
    photo = read_image(path)
    scale = LONGEST_SIDE / max(photo.shape[:2])
    if scale < 1:
        size = [max(round(side * scale), 1) for side in photo.shape[1::-1]]
        photo = cv2.resize(photo, size, interpolation=cv2.INTER_AREA)
    if photo.dtype != np.uint8:
        photo = from_unit(to_unit(photo), np.dtype(np.uint8))
    return np.ascontiguousarray(photo)


def _log_uniform(low: float, high: float, chance: Random) -> float:
    return math.exp(chance.uniform(math.log(low), math.log(high)))

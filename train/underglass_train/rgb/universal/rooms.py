"""Scenes with lamps, in linear light that runs far above full scale."""

import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from underglass.errors import FrameError
from underglass.images import read_image
from underglass_train.draws import Draws
from underglass_train.rgb.photos import read_photos
from underglass_train.rgb.universal.base import PEAK
from underglass_train.rgb.universal.people import figures

_PHOTO_SIZE, _PANORAMA_SIZE = (768, 512), (1024, 512)
_PANORAMA_SHARE = 0.33
_BACKLIT_SHARE, _PEOPLED_SHARE = 0.27, 0.4
_SIGNALS_SHARE, _SIGNAL_TILE = 0.4, 32
_LAMPS = 8
_UNLIT_SHARE = 0.2
_FAINT_SHARE = 0.2
"""Frames whose lamps barely clip. Without them, the network takes every lamp for a bright one."""
_BRIGHT = 25.0
_FLAT_SHARE = 0.02
_BLOWN_OUT_SHARE = 0.07
"""A wall or a sky clips over much of these frames. Without them, it comes out stained."""
_PAINTED_PICTURES = 24


class Layers(NamedTuple):
    """A scene in the parts that change apart in a clip. Each is (count, channels, H, W)."""

    room: Tensor
    switched: Tensor
    """Lamps that may go off or on."""
    signals: Tensor
    """One channel: where the room has small coloured lights."""
    person: Tensor
    """Four channels: the light, times the last, which is how much of the room it hides."""


class Rooms:
    """Views of photos and of HDR panoramas. With neither, it paints pictures of its own."""

    def __init__(
        self,
        photos: Sequence[Path],
        panoramas: Sequence[Path],
        people: Sequence[Path],
        device: torch.device,
        seed: int = 0,
    ) -> None:
        if photos:
            pictures = [_covering(photo, _PHOTO_SIZE) for photo in read_photos(photos)]
        else:
            pictures = [_painted(seed + number) for number in range(_PAINTED_PICTURES)]
        self._photos = _stacked(pictures, device)
        self._panoramas = _stacked(map(_read_panorama, panoramas), device) if panoramas else None
        self._figures = _stacked(figures(people, seed), device)

    def draw(self, draws: Draws, size: tuple[int, int], *, is_lit: bool = False) -> Layers:
        """`is_lit` asks for bright lamps in every scene."""
        unlit = draws.chance(0 if is_lit else _UNLIT_SHARE)
        scene = photo = self._photo(draws, size)
        is_room = draws.chance(_PANORAMA_SHARE) & ~unlit
        if self._panoramas is not None and is_room.any():
            room = self._panorama(self._panoramas, draws, size)
            # A panorama is soft at this size, so it may borrow a photo's detail.
            room = room * torch.where(draws.chance(0.4), _detail(photo), 1)
            scene = torch.where(is_room, room, scene)
            unlit = unlit | (is_room & draws.chance(0.65))
        flat = draws.uniform(-0.05, 1.1).clamp_min(0) ** 2 * draws.normal(0.2, 3).exp()
        scene = torch.where(draws.chance(_FLAT_SHARE), flat, scene)
        if (is_blown_out := draws.chance(_BLOWN_OUT_SHARE)).any():
            wall = draws.log_uniform(0.9, 4) * draws.normal(0.06, 3).exp()
            is_wall = draws.field(size, 4) + scene.mean(1, keepdim=True) > draws.uniform(0, 0.7)
            scene = scene + wall * (is_wall & is_blown_out)
        is_backlit = draws.chance(_BACKLIT_SHARE) & ~unlit
        if is_backlit.any():
            scene = torch.where(is_backlit, _with_window(scene, draws, size), scene)
            unlit = unlit | (is_backlit & draws.chance(0.7))
        signals, colours = _signals(draws, size)
        scene = scene.lerp(colours, signals)
        steady = switched = torch.zeros_like(scene)
        if is_lit:
            steady, switched = _lamps(draws, size, draws.log_uniform(_BRIGHT, PEAK))
        elif not unlit.all():
            faint, others = draws.log_uniform(0.8, 5), draws.log_uniform(4, PEAK)
            level = torch.where(draws.chance(_FAINT_SHARE), faint, others)
            steady, switched = (lamps * ~unlit for lamps in _lamps(draws, size, level))
        person = self._person(photo, draws, size) * (is_backlit | draws.chance(_PEOPLED_SHARE))
        layers = (scene + steady).clamp(0, PEAK), switched.clamp_max(PEAK), signals, person
        return Layers(*(layer.contiguous() for layer in layers))

    def _person(self, photo: Tensor, draws: Draws, size: tuple[int, int]) -> Tensor:
        """Skin in a slanting light, or any photo's texture, within a person's outline."""
        y, x = _pixels(size, draws.device)
        zoom, height, width = draws.log_uniform(0.4, 2), *self._figures.shape[2:]
        across = (x - size[1] / 2) * draws.sign() / zoom * 2 / width + draws.uniform(-0.3, 0.3)
        down = (y - size[0] / 2) / zoom * 2 / height + draws.uniform(-0.4, 0.2)
        grid = torch.stack(torch.broadcast_tensors(across[:, 0], down[:, 0]), dim=-1)
        figure = self._figures[draws.index(len(self._figures))]
        outline, slopes = functional.grid_sample(figure, grid, align_corners=False).split([1, 2], 1)
        outline = (0.5 + (outline - 0.5) * zoom * draws.uniform(0.8, 1.5)).clamp(0, 1)
        slant = (slopes * draws.normal(0.5, 2)).sum(1, keepdim=True)
        shading = (slant - 0.5 * slopes.square().sum(1, keepdim=True)).exp()
        warmth = draws.uniform(0.1, 0.6) * photo.new_tensor([1, 0, -0.7])[:, None, None]
        cloth = photo.flip(2, 3).clamp_max(0.9)
        skin = draws.log_uniform(0.03, 0.35) * warmth.exp() * _detail(cloth) ** draws.uniform(0, 1)
        # The figures are bald and blank. Without hair and dense features, faces come out smooth.
        hair = 12 * (draws.field(size, 10) - 0.65)
        features = draws.uniform(0.5, 2.5) * (draws.field(size, 50) + draws.field(size, 110) - 1)
        skin = skin * shading * features.exp() * draws.uniform(0.1, 0.5) ** hair.clamp(0, 1)
        light = torch.where(draws.chance(0.7), skin, cloth * draws.uniform(0.3, 1))
        return torch.cat([light.clamp_max(0.95) * outline, outline], 1)

    def _photo(self, draws: Draws, size: tuple[int, int]) -> Tensor:
        photos = self._photos[draws.index(len(self._photos))] / 255
        zoom = draws.log_uniform(0.65, 1.7)
        light = _view(photos, draws, size, zoom, "bicubic").clamp(0, 1) ** draws.uniform(1.9, 2.6)
        # What the photo itself clipped was brighter than it shows.
        highlights = ((light.mean(1, keepdim=True) - 0.8) / 0.2).relu().square()
        light = light * (1 + highlights * draws.log_uniform(0.5, 12) * draws.chance(0.25))
        exposure = torch.where(
            draws.chance(0.7), draws.uniform(0.3, 1.1), draws.log_uniform(0.02, 2)
        )
        return light * exposure * draws.normal(0.12, 3).exp()

    def _panorama(self, panoramas: Tensor, draws: Draws, size: tuple[int, int]) -> Tensor:
        chosen = panoramas[draws.index(len(panoramas))]
        light = _view(chosen, draws, size, draws.log_uniform(0.9, 4), "bilinear")
        light = light ** draws.uniform(0.85, 1.25) * draws.normal(0.15, 3).exp()
        usual = (light + 1e-6).log().mean((1, 2, 3), keepdim=True).exp()
        light = light * (draws.log_uniform(0.008, 0.25) / usual)
        # A camera stops down before a light that would drown the whole frame.
        return light / light.clamp_max(PEAK).mean((1, 2, 3), keepdim=True).clamp_min(1)


def _view(pictures: Tensor, draws: Draws, size: tuple[int, int], zoom: Tensor, mode: str) -> Tensor:
    """A part of each picture, mirrored and turned at random, and continued by its reflections."""
    y, x = _pixels(size, draws.device)
    turn = draws.uniform(-math.pi, math.pi) * draws.chance(0.2)
    x = (x - size[1] / 2) * draws.sign() / zoom
    y = (y - size[0] / 2) / zoom
    across = (turn.cos() * x - turn.sin() * y) * 2 / pictures.shape[3] + draws.uniform(-0.9, 0.9)
    down = (turn.sin() * x + turn.cos() * y) * 2 / pictures.shape[2] + draws.uniform(-0.4, 0.2)
    grid = torch.stack([across[:, 0], down[:, 0]], dim=-1)
    return functional.grid_sample(pictures, grid, mode, "reflection", align_corners=False)


def _with_window(scene: Tensor, draws: Draws, size: tuple[int, int]) -> Tensor:
    """A large one, a few times full scale. It may have bars, and a view or a ragged outline."""
    y, x = _pixels(size, draws.device)
    y, x = y - size[0] * draws.uniform(0.25, 0.6), x - size[1] * draws.uniform(0.3, 0.7)
    turn = draws.normal(0.15) * draws.chance(0.5)
    y, x = turn.cos() * y - turn.sin() * x, turn.cos() * x + turn.sin() * y
    within = (draws.uniform(40, 190) - x.abs()).minimum(draws.uniform(40, 150) - y.abs())
    pane = draws.uniform(40, 160)
    off_bars = (x % pane).minimum(y % (1.3 * pane)) - draws.uniform(2, 12)
    within = torch.where(draws.chance(0.3), within.minimum(off_bars), within)
    ragged = 60 * (draws.field(size, 12) + 0.3 * draws.field(size, 50) - draws.uniform(0.2, 0.6))
    within = torch.where(draws.chance(0.35), within.minimum(ragged), within)
    view = _detail(scene.flip(3)) * (0.5 + draws.field(size, 8))
    tint = draws.normal(0.15) * scene.new_tensor([1, 0, -1])[:, None, None] + draws.normal(0.03, 3)
    outdoors = draws.log_uniform(2, 12) * tint.exp() * view ** draws.uniform(-0.8, 1).relu()
    indoors = scene.clamp_max(1) * draws.uniform(0.3, 1)
    return indoors.lerp(outdoors, (within / draws.log_uniform(0.2, 1)).sigmoid())


def _signals(draws: Draws, size: tuple[int, int]) -> tuple[Tensor, Tensor]:
    """Small coloured lights near full scale, at most one to a tile: their cover and light."""
    tiles = [-(-side // _SIGNAL_TILE) for side in size]

    def each(channels: int = 1) -> Tensor:
        return torch.cat([draws.pixels((tiles[0], tiles[1])) for _ in range(channels)], 1)

    def spread(values: Tensor) -> Tensor:
        return functional.interpolate(values, scale_factor=_SIGNAL_TILE)[..., : size[0], : size[1]]

    is_lit = (each() < draws.log_uniform(0.02, 0.15)) & draws.chance(_SIGNALS_SHARE)
    radius = 1.5 * 7 ** each()
    y, x = (
        (along % _SIGNAL_TILE - spread(radius + 1 + (_SIGNAL_TILE - 2 * radius - 2) * each())).abs()
        for along in _pixels(size, draws.device)
    )
    distance = torch.where(draws.chance(0.2), torch.maximum(y, x), torch.hypot(y, x))
    cover = (spread(torch.where(is_lit, radius, -1)) + 0.5 - distance).clamp(0, 1)
    hues = each(3)
    colours = (hues / hues.amax(1, keepdim=True)) ** (2 + 10 * each()) + 0.01
    return cover, spread(colours * 0.5 * 10 ** each())


def _lamps(draws: Draws, size: tuple[int, int], usual_level: Tensor) -> tuple[Tensor, Tensor]:
    """Bulbs, tubes and panels: those that stay lit, and those on a switch."""
    y, x = _pixels(size, draws.device)
    y, x = (
        along - draws.uniform(0.08 * side, 0.92 * side, _LAMPS)
        for along, side in zip((y, x), size, strict=True)
    )
    turn = draws.uniform(0, math.pi, _LAMPS) * draws.chance(0.6, _LAMPS)
    usual = draws.log_uniform(1.5, 12) * draws.log_uniform(0.5, 2, _LAMPS)
    short = torch.where(draws.chance(0.06, _LAMPS), draws.log_uniform(10, 60, _LAMPS), usual)
    long = short * draws.log_uniform(1, 12, _LAMPS) ** draws.chance(0.35, _LAMPS)
    along = (turn.cos() * x + turn.sin() * y).abs() - (long - short)
    across = (turn.cos() * y - turn.sin() * x).abs()
    oval = torch.hypot((along + (long - short)) * (short / long), across)
    outside = torch.where(draws.chance(0.3, _LAMPS), torch.maximum(along, across), oval) - short
    edge = torch.where(draws.chance(0.7, _LAMPS), 0.2, 0.05 * short + 0.2) * draws.log_uniform(
        0.6, 3
    )
    glow = draws.log_uniform(1e-4, 1e-2, _LAMPS) * draws.chance(0.25, _LAMPS)
    shapes = (-outside / edge).clamp_min(-25).sigmoid() + glow / (1 + (outside / short).square())

    level = usual_level * draws.log_uniform(0.25, 3, _LAMPS)
    level = level.minimum(draws.log_uniform(1e4, 2e5, _LAMPS) / (math.pi * short * long))
    level = level * (draws.uniform(0, 1, _LAMPS) < draws.uniform(0.15, 1))
    warmth = draws.normal(0.2) + draws.normal(0.25, _LAMPS) + 0.1
    tints = torch.cat([warmth, torch.zeros_like(warmth), -warmth], dim=2)
    tints = tints + draws.normal(1, _LAMPS, (3, 1)) * torch.where(
        draws.chance(0.1, _LAMPS), 1, 0.05
    )
    colours = (level * (tints - tints.amax(2, keepdim=True)).exp())[..., 0]
    uneven = 1 + draws.chance(0.3) * (draws.field(size, 48) - 0.5)
    is_switched = draws.chance(0.4, _LAMPS)[..., 0]
    colours = torch.cat([colours * ~is_switched, colours * is_switched], 2)
    steady, switched = (torch.einsum("nlc,nlyx->ncyx", colours, shapes) * uneven).chunk(2, dim=1)
    return steady, switched


def _pixels(size: tuple[int, int], device: torch.device) -> tuple[Tensor, Tensor]:
    y, x = (torch.arange(side, device=device, dtype=torch.float32) for side in size)
    return y[:, None], x


def _detail(light: Tensor) -> Tensor:
    """A picture over its own blur."""
    soft = functional.interpolate(functional.avg_pool2d(light, 8), light.shape[2:], mode="bilinear")
    return ((light + 0.02) / (soft + 0.02)).clamp_max(3)


def _painted(seed: int) -> NDArray[np.uint8]:
    """Overlapping shapes of every size, whose edges and spectrum are like a photo's."""
    chance = np.random.default_rng(seed)
    width, height = (2 * side for side in _PHOTO_SIZE)
    picture = np.full((height, width, 3), 100, np.uint8)
    radii = 3 / np.sqrt(chance.uniform(5e-5, 1, 1500)) * chance.uniform(1, 6)
    for radius in sorted(radii, reverse=True):
        colour = (chance.beta(1.6, 2) * 255 * np.exp(chance.normal(0, 0.15, 3))).clip(0, 255)
        middle = chance.uniform(0, (width, height))
        if chance.random() < 0.5:
            cv2.circle(picture, middle.astype(int).tolist(), int(radius), colour.tolist(), -1)
        else:
            corners = middle + radius * chance.normal(0, 1, (4, 2))
            cv2.fillConvexPoly(picture, corners.astype(np.int32), colour.tolist())
    shading = cv2.resize(chance.uniform(0.5, 1, (5, 7)), _PHOTO_SIZE, interpolation=cv2.INTER_CUBIC)
    small = cv2.resize(picture, _PHOTO_SIZE, interpolation=cv2.INTER_AREA)
    return (small * shading[:, :, None]).clip(0, 255).astype(np.uint8)


def _read_panorama(path: Path) -> NDArray[np.float32]:
    light = read_image(path)
    if light.dtype.kind != "f" or not np.isfinite(light).all():
        raise FrameError(f"{path} is not an HDR picture of finite light; give .hdr or .exr files")
    return _covering(light.clip(0).astype(np.float32), _PANORAMA_SIZE)


def _covering(picture: NDArray[Any], size: tuple[int, int]) -> NDArray[Any]:
    """Laid on its long side, shrunk as far as still covers `size`, then cut or mirrored to it."""
    if picture.shape[0] > picture.shape[1]:
        picture = picture.swapaxes(0, 1)
    scale = max(size[0] / picture.shape[1], size[1] / picture.shape[0])
    if scale < 1:
        picture = cv2.resize(picture, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    picture = picture[: size[1], : size[0]]
    missing = (0, size[1] - picture.shape[0]), (0, size[0] - picture.shape[1]), (0, 0)
    return np.pad(picture, missing, mode="symmetric")


def _stacked(pictures: Iterable[NDArray[Any]], device: torch.device) -> Tensor:
    return torch.from_numpy(np.stack([*pictures])).to(device).permute(0, 3, 1, 2).contiguous()

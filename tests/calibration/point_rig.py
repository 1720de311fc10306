"""Invented panels and cameras that shoot a point of light. Nothing is imported from the product.

Pictures are (H, W, 3) in linear light.
"""

from dataclasses import dataclass, field, replace
from pathlib import Path

import cv2
import numpy as np
from PIL import Image
from scipy import special

HEIGHT, WIDTH = 176, 240
MIXING = np.array([[1.5, -0.4, -0.1], [-0.3, 1.55, -0.25], [-0.1, -0.45, 1.55]])


def srgb(light):
    return np.where(light <= 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)


def s_curve(light):
    value = srgb(light)
    return 0.45 * value + 0.55 * value**2 * (3 - 2 * value)


def shoulder(light):
    return srgb(2.2 * light / (1 + 1.2 * light))


def bt709(light):
    return np.where(light < 0.018, 4.5 * light, 1.099 * light**0.45 - 0.099)


def linear(light):
    return light


def grating(seed, height=HEIGHT, width=WIDTH, beam=None):
    """A square or hexagonal lattice's pattern, with haze, in a frame's middle. It sums to 1."""
    random = np.random.default_rng(seed)
    pitch, turn = random.uniform(0.055, 0.12) * height, random.uniform(0, np.pi)
    second, opening = np.exp(1j * np.pi / random.choice([2, 3])), random.uniform(0.55, 0.85)
    sigma, haze = random.uniform(0.6, 1.1), random.uniform(0.03, 0.15)
    y, x = (np.arange(n) - n // 2 + random.uniform(-0.4, 0.4) for n in (height, width))
    orders = np.add.outer(np.arange(-5, 6), second * np.arange(-5, 6)).ravel()
    shares = np.sinc(opening * np.abs(orders) / 1.2) ** 2 / (1 + np.abs(orders) ** 2 / 3)

    def along(axis, places):
        edges = (axis - places[:, None] + np.array([-0.5, 0.5])[:, None, None]) / (beam or sigma)
        return np.diff(special.ndtr(edges), axis=0)[0]

    planes = []
    for colour in (1.15, 1, 0.87):
        places = np.outer(np.linspace(0.95, 1.05, 9), colour * pitch * np.exp(1j * turn) * orders)
        lobes = (along(y, places.imag.ravel()).T * np.tile(shares, 9)) @ along(
            x, places.real.ravel()
        )
        glow = (1 + (y[:, None] ** 2 + x**2) / (0.6 * pitch * colour) ** 2) ** -1.9
        planes.append((1 - haze) * lobes / lobes.sum() + haze * glow / glow.sum())
    return np.stack(planes, axis=2).astype(np.float32)


@dataclass(frozen=True)
class Camera:
    curve: object = srgb
    matrix: np.ndarray | None = None
    sharpening: float = 0
    quality: int | None = None
    shot: float = 2e-4
    read: float = 1.2e-3
    clips_at: float = 1
    levels: tuple = (0, 255)
    """The counts at black and at full scale. Over 255, files have 16 bits."""
    bayer: str | None = None

    def develop(self, light, random=None):
        if random is not None:
            deviation = np.sqrt(self.shot * np.maximum(light, 0) + self.read**2)
            light = light + deviation * random.standard_normal(light.shape, np.float32)
        light = np.minimum(light, self.clips_at)
        if self.matrix is not None:
            light = light @ self.matrix.T
        value = light if self.curve is linear else self.curve(light.clip(0, 1))
        if self.sharpening:
            grey = value.mean(axis=2)
            value = value + self.sharpening * (grey - cv2.blur(grey, (3, 3)))[..., None]
        black, white = self.levels
        counts = np.rint(black + (white - black) * value).clip(0, white)
        counts = counts.astype(np.uint8 if white < 256 else np.uint16)
        if self.bayer:
            sites = np.array(["rgb".index(colour) for colour in self.bayer]).reshape(2, 2)
            rows, columns = np.indices(counts.shape[:2])
            return counts[rows, columns, sites[rows % 2, columns % 2]]
        return counts

    def save(self, stem, pixels, exposure=None):
        stem.parent.mkdir(parents=True, exist_ok=True)
        if self.quality is None:
            cv2.imwrite(f"{stem}.png", pixels[..., ::-1] if pixels.ndim == 3 else pixels)
            return
        exif = Image.Exif()
        if exposure:
            exif.get_ifd(0x8769)[0x829A] = exposure
        Image.fromarray(pixels).save(f"{stem}.jpg", quality=self.quality, exif=exif)


WEBCAM = Camera(s_curve, MIXING, sharpening=0.4, quality=88)


@dataclass(frozen=True)
class Rig:
    camera: Camera = field(default_factory=Camera)
    kernel: np.ndarray = field(default_factory=lambda: grating(0))
    tint: tuple = (0.66, 0.6, 0.47)
    step: float = 5
    count: int = 7
    peak: float = 0.4
    """Of the shortest shot."""

    @property
    def times(self):
        return [self.step**shot for shot in range(self.count)]

    def but(self, **changes):
        return replace(self, camera=replace(self.camera, **changes))

    def shoot(self, folder, spoil=lambda light, shot: light, seed=0):
        """Writes the four sets, and returns the options that name them."""
        random, point = np.random.default_rng(seed), self.kernel * np.float32(self.tint)
        white = np.full_like(point, 0.4)
        sets = {
            "point": [
                spoil(point * (t * self.peak / point.max()), n) for n, t in enumerate(self.times)
            ],
            "dark": [0 * white] * 4,
            "flat": [white * self.tint] * 2,
            "bare-flat": [white] * 2,
        }
        for name, lights in sets.items():
            for n, light in enumerate(lights):
                exposure = self.times[n] / 50_000 if name == "point" else None
                self.camera.save(
                    Path(folder, name, str(n)), self.camera.develop(light, random), exposure
                )
        return {f"--{name}": Path(folder, name) for name in sets}

    def error(self, profile):
        """The share of light that a profile's kernel has in the wrong place, past fine detail."""
        found = profile.whole_kernel().transpose(1, 2, 0)
        height, width = self.kernel.shape[:2]
        found = np.pad(found, ((height, height), (width, width), (0, 0)))
        top, left = (len(found) // 2 - height // 2, found.shape[1] // 2 - width // 2)
        difference = found[top : top + height, left : left + width] - self.kernel
        return np.abs(cv2.GaussianBlur(difference, (0, 0), 3)).sum() / 6


def words(options):
    return [word for pair in options.items() if pair[1] is not None for word in pair]


def moved(light, across, down):
    matrix = np.float32([[1, 0, across], [0, 1, down]])
    return cv2.warpAffine(light, matrix, light.shape[1::-1], flags=cv2.INTER_CUBIC).clip(0)


def blurred(sigma, shots):
    return lambda light, shot: cv2.GaussianBlur(light, (0, 0), sigma) if shot in shots else light


def bumped(shots, *by):
    return lambda light, shot: moved(light, *by) if shot in shots else light


RIG = Rig(kernel=grating(1, 128, 160), peak=0.12, step=5, count=6)

LINEAR = {"--transfer": "linear"}

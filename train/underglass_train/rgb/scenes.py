"""Simulated training pairs: photos as a camera behind the panel would capture them."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from random import Random

import torch
from torch import Tensor

from underglass_calibration.panel import PanelProfile
from underglass_calibration.panel.fitting.prediction import Pair
from underglass_calibration.panel.profile import HALO_STEP
from underglass_train.rgb.noise import SensorNoise
from underglass_train.rgb.optics import Optics
from underglass_train.rgb.photos import PhotoScenes

DISPLAYED_SHARE = 0.5
CARD_SHARE = 0.06
"""Batches of flat frames without noise, which show any veil that a network invents."""


class SimulatedPairs:
    """`real` pairs, if there are any, lend their noise."""

    def __init__(
        self,
        photos: Sequence[Path],
        profile: PanelProfile,
        device: torch.device,
        real: Iterable[Pair] = (),
    ) -> None:
        self._scenes = PhotoScenes(photos, device)
        self._optics = Optics(profile, device)
        self._noise = SensorNoise(profile, real, device)

    def batch(
        self, count: int, height: int, width: int, generator: torch.Generator
    ) -> tuple[Tensor, Tensor]:
        """Captures in 0..1 and their unclipped scenes, each (count, 3, height, width), linear."""
        chance = Random(generator.initial_seed())
        margins = 2 * self._optics.margin
        sides = height + -height % HALO_STEP + margins, width + -width % HALO_STEP + margins
        if chance.random() < CARD_SHARE:
            cards = torch.stack([self._scenes.flat(*sides, chance) for _ in range(count)])
            captured = self._optics.capture(cards)[..., :height, :width].clamp(0, 1)
            return captured, self._optics.crop(cards)[..., :height, :width]
        displayed = chance.random() < DISPLAYED_SHARE
        draw = self._scenes.displayed if displayed else self._scenes.natural
        scenes = torch.stack([draw(*sides, chance) for _ in range(count)])
        light = self._optics.capture(scenes, chance, staged=displayed)[..., :height, :width]
        captured = self._noise.add(light, chance, generator).clamp(0, 1)
        if displayed or chance.random() < 0.5:
            captured = (captured * 255).round() / 255
        return captured, self._optics.crop(scenes)[..., :height, :width]

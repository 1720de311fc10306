"""Training a network that takes its panel as data: in simulated rooms, and on any real pairs."""

import math
import random
from collections import defaultdict
from collections.abc import Mapping
from itertools import islice
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

from underglass_calibration.panel.inverting.core import CELL
from underglass_train.draws import Draws
from underglass_train.rgb.data import RgbData
from underglass_train.rgb.losses import (
    PATTERN_BLOCK,
    LossWeights,
    mean_where,
    pattern_errors,
    psnr_loss,
    restoration_losses,
)
from underglass_train.rgb.network import Prediction
from underglass_train.rgb.photos import split_pictures
from underglass_train.rgb.srgb import encode_srgb
from underglass_train.rgb.task import RgbTask
from underglass_train.rgb.universal.base import PanelNetwork, Unveiled
from underglass_train.rgb.universal.camera import recoloured
from underglass_train.rgb.universal.motion import Motion
from underglass_train.rgb.universal.panels import invent_panels
from underglass_train.rgb.universal.people import figure_files
from underglass_train.rgb.universal.rooms import Rooms
from underglass_train.rgb.universal.simulator import (
    Clip,
    Frame,
    RoomSimulator,
    operands_in,
)
from underglass_train.task import Batch, Task

HELD_OUT_PANELS = 32
_PEOPLE_PER_HELD_OUT = 8
_NEARLY_CLIPPED = 0.95
_SCAR = 0.04
"""A pixel that ends this much further from the truth than it began, in sRGB, is a scar."""
_SHADOW = 0.02
"""One that ends this much darker than both is a shadow, which looks worse than leftover flare."""
_VEIL = 0.2
"""In sRGB. A face before a window is lifted by more than this."""
# Beside the picture's own loss, which is in dB.
_WEIGHTS = {
    "highlight_loss": 5.0,
    "signal_loss": 9.0,
    "scar_loss": 350.0,
    "shadow_loss": 110.0,
    "pattern_loss": 8.0,
    "veiled_loss": 20.0,
}


class RoomTask(Task):
    """Behind the one panel of `data.panel`, or behind `data.panels` invented ones.

    In a batch, "captured" is (frames, N, 3, H, W), and only its last frame is judged.
    """

    network: PanelNetwork
    validated_frames = 1

    def __init__(
        self, network: PanelNetwork, data: RgbData, weights: LossWeights, device: torch.device
    ) -> None:
        self.network = network
        self._data, self._weights, self._device = data, weights, device
        multiple = network.describe().size_multiple
        self._sizes = [[side - side % multiple for side in size] for size in data.sizes]
        photos, unseen_photos = _split(data.photos, data.max_photos, 32)
        panoramas, unseen_panoramas = _split(data.hdr, data.max_photos, 12)
        people = figure_files(data.people)
        unseen_people = people[3::_PEOPLE_PER_HELD_OUT]
        rooms = Rooms(photos, panoramas, [x for x in people if x not in unseen_people], device)
        unseen_rooms = Rooms(unseen_photos, unseen_panoramas, unseen_people, device, seed=1 << 20)
        if (profile := data.profile()) is None:
            panels = invent_panels(range(HELD_OUT_PANELS + (data.panels or 0)))
            self._simulator = RoomSimulator(rooms, panels[HELD_OUT_PANELS:], device)
            unseen = RoomSimulator(unseen_rooms, panels[:HELD_OUT_PANELS], device)
            kinds = {"simulated": (0.0, 32), "blind": (1.0, 12)}
        else:
            network.set_panel(profile)
            self._simulator = RoomSimulator.of(rooms, profile, device)
            unseen = RoomSimulator.of(unseen_rooms, profile, device)
            kinds = {"simulated": (0.0, 8)}
        width, height = max(self._sizes, key=math.prod)
        self._held_out = []
        for kind, (blind_share, clips) in kinds.items():
            for seed in range(clips):
                motion = Motion.draw(random.Random(seed), self.validated_frames)
                draws = Draws.seeded(seed, 8 if device.type == "cuda" else 1, device)
                clip = unseen.clip(draws, height, width, motion, blind_share)
                frames = list(islice(clip.frames, self.validated_frames))
                self._held_out.append((kind, batch_of(clip, frames)))
        self._real = None
        if data.pairs or data.validation:
            self._real = RgbTask(network, data.model_copy(update={"photos": None}), weights, device)

    def batch(self, seed: int) -> Batch:
        chance = random.Random(seed)
        if self._real and self._data.pairs and chance.random() < self._data.real_share:
            return self._real.batch(seed)
        return self._simulated_batch(chance)

    def loss(self, batch: Batch) -> Mapping[str, Tensor]:
        if self._real and "captured" not in batch:
            return self._real.loss(batch)
        return self._simulated_loss(batch)

    def validate(self) -> Mapping[str, float]:
        """Mean PSNR in sRGB, before and after, in rooms and behind panels that were kept aside."""
        scores = defaultdict(list)
        for kind, batch in self._held_out:
            clean = _shown(_finished(batch["clean"], batch))
            captured = recoloured(batch["look"], batch["captured"][-1])
            restored = _finished(functional.pixel_shuffle(self._unveil(batch).cells, CELL), batch)
            for name, light in ("capture", captured), ("psnr", restored):
                error = psnr_loss(_shown(light), clean, self._weights.ceiling_db)
                scores[f"{kind}_{name}_db"].append(-error)
        means = {name: torch.stack(values).mean().item() for name, values in scores.items()}
        return means | dict(self._real.validate() if self._real else {})

    def typical_captures(self) -> list[Tensor]:
        """A camera would stop down before a frame that is mostly window, so those are left out."""
        lights = (batch["captured"][-1, 0].clamp(0, 1) for _, batch in self._held_out[:8])
        frames = [self._data.stored(light) for light in lights]
        return [frame for frame in frames if frame.median() < _NEARLY_CLIPPED] or frames

    def _clip(
        self, chance: random.Random, size: list[int], motion: Motion, *, is_lit: bool = False
    ) -> Clip:
        """A lit one has bright lamps."""
        count = max(1, self._data.pixels_per_batch // math.prod(size))
        draws = Draws.seeded(chance.getrandbits(62), count, self._device)
        return self._simulator.clip(draws, size[1], size[0], motion, is_lit=is_lit)

    def _simulated_batch(self, chance: random.Random) -> Batch:
        clip = self._clip(chance, chance.choice(self._sizes), Motion())
        return batch_of(clip, [next(clip.frames)])

    def _simulated_loss(self, batch: Batch) -> dict[str, Tensor]:
        return self._picture_losses(self._unveil(batch), batch)

    def _unveil(self, batch: Batch) -> Unveiled:
        return self.network.unveil(batch["captured"][-1], operands_in(batch))

    def _picture_losses(self, found: Unveiled, batch: Batch) -> dict[str, Tensor]:
        restored = _compressed(_finished(functional.pixel_shuffle(found.cells, CELL), batch))
        clean = _finished(batch["clean"], batch).relu()
        # Past the colour matrix, a camera cuts off what falls below black.
        restored = restored + (-restored).relu() * (clean == 0)
        prediction = Prediction((restored,), (found.log_uncertainty,))
        # In a frame that a camera has processed or halved, a lamp is no more than white.
        losses = restoration_losses(prediction, clean, self._weights, _NEARLY_CLIPPED)
        target = _shown(clean)
        capture = _shown(recoloured(batch["look"], batch["captured"][-1]))
        result = encode_srgb(restored.clamp_max(1))
        before, after = ((picture - target).abs() for picture in (capture, result))
        shadows = (capture.minimum(target) - result - _SHADOW).relu()
        highlights = batch["is_unclipped"] & (clean > 1)
        patterns = pattern_errors(result, target)
        extra = {
            "highlight_loss": mean_where((restored - _compressed(clean)).abs(), highlights),
            "signal_loss": mean_where(after.sum(1, keepdim=True), batch["signals"]),
            "scar_loss": ((after - before).mean(1) - _SCAR).relu().mean(),
            "shadow_loss": shadows.mean(),
            "pattern_loss": patterns.mean(),
            "veiled_loss": mean_where(patterns, _is_veiled(capture, target)),
        }
        total = losses["loss"] + sum(_WEIGHTS[name] * term for name, term in extra.items())
        return losses | extra | {"loss": total}


def batch_of(clip: Clip, frames: list[Frame]) -> dict[str, Tensor]:
    captured, last = torch.stack([frame.captured for frame in frames]), frames[-1]
    return {**clip.facts, "captured": captured, "clean": last.clean(), "signals": last.signals}


def _is_veiled(capture: Tensor, target: Tensor) -> Tensor:
    """For each block: whether flare lies over it without clipping, which leaves its detail."""
    veil = functional.avg_pool2d((capture - target).mean(1, keepdim=True), PATTERN_BLOCK)
    peak = functional.max_pool2d(capture.mean(1, keepdim=True), PATTERN_BLOCK)
    return (veil > _VEIL) & (peak < _NEARLY_CLIPPED)


def _finished(light: Tensor, batch: Batch) -> Tensor:
    with torch.autocast(light.device.type, enabled=False):
        return recoloured(batch["look"], light * batch["brightening"])


def _compressed(light: Tensor) -> Tensor:
    return light.clamp_max(1) + light.clamp_min(1).log()


def _shown(light: Tensor) -> Tensor:
    return encode_srgb(light.clamp(0, 1))


def _split(folder: Path | None, limit: int, one_in: int) -> tuple[list[Path], list[Path]]:
    return ([], []) if folder is None else split_pictures(folder, limit, one_in)

"""Training the universal network in simulated rooms, and on real pairs if there are any."""

import math
import random
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

from underglass_calibration.panel.inverting.core import CELL
from underglass_train.draws import Draws
from underglass_train.rgb.data import RgbData
from underglass_train.rgb.losses import (
    LossWeights,
    encode_srgb,
    mean_where,
    psnr_loss,
    restoration_losses,
)
from underglass_train.rgb.network import Prediction
from underglass_train.rgb.photos import split_pictures
from underglass_train.rgb.task import RgbTask
from underglass_train.rgb.universal.flare import Flare
from underglass_train.rgb.universal.network import UniversalUcmNet
from underglass_train.rgb.universal.panels import invent_panels
from underglass_train.rgb.universal.rooms import Rooms
from underglass_train.rgb.universal.simulator import RoomSimulator, operands_in
from underglass_train.task import Batch, Task

HELD_OUT_PANELS = 32
_SAMPLES_AT_ONCE = 4
_FAINT_FLARE = 0.02
# Beside the picture's own loss, which is in dB.
_WEIGHTS = {"flare_loss": 4.0, "excess_loss": 0.3, "highlight_loss": 5.0}


class RoomTask(Task):
    """Behind the one panel of `data.panel`, or behind `data.panels` invented ones."""

    network: UniversalUcmNet

    def __init__(
        self, network: UniversalUcmNet, data: RgbData, weights: LossWeights, device: torch.device
    ) -> None:
        self.network = network
        self._data, self._weights, self._device = data, weights, device
        multiple = network.describe().size_multiple
        self._sizes = [[side - side % multiple for side in size] for size in data.sizes]
        photos, unseen_photos = _split(data.photos, data.max_photos, 32)
        panoramas, unseen_panoramas = _split(data.hdr, data.max_photos, 12)
        rooms = Rooms(photos, panoramas, device)
        unseen_rooms = Rooms(unseen_photos, unseen_panoramas, device, seed=1 << 20)
        if (profile := data.profile()) is None:
            panels = invent_panels(range(HELD_OUT_PANELS + (data.panels or 0)))
            self._simulator = RoomSimulator(rooms, panels[HELD_OUT_PANELS:], device)
            unseen = RoomSimulator(unseen_rooms, panels[:HELD_OUT_PANELS], device)
            kinds = {"simulated": 0.0, "blind": 1.0}
        else:
            network.set_panel(profile)
            self._simulator = RoomSimulator.of(rooms, profile, device)
            unseen = RoomSimulator.of(unseen_rooms, profile, device)
            kinds = {"simulated": 0.0}
        width, height = max(self._sizes, key=math.prod)
        self._held_out = [
            (kind, unseen.batch(draws, height, width, blind_share))
            for kind, blind_share in kinds.items()
            for seed in range(24 if device.type == "cuda" else 2)
            for draws in [Draws.seeded(seed, _SAMPLES_AT_ONCE, device)]
        ]
        self._real = None
        if data.pairs or data.validation:
            self._real = RgbTask(network, data.model_copy(update={"photos": None}), weights, device)

    def batch(self, seed: int) -> Batch:
        chance = random.Random(seed)
        if self._real and self._data.pairs and chance.random() < self._data.real_share:
            return self._real.batch(seed)
        width, height = chance.choice(self._sizes)
        count = max(1, self._data.pixels_per_batch // (width * height))
        return self._simulator.batch(Draws.seeded(seed, count, self._device), height, width)

    def loss(self, batch: Batch) -> Mapping[str, Tensor]:
        if self._real and "captured" not in batch:
            return self._real.loss(batch)
        found = self.network.unveil(batch["captured"], operands_in(batch))
        restored = _compressed(functional.pixel_shuffle(found.cells, CELL) * batch["brightening"])
        clean = batch["clean"] * batch["brightening"]
        prediction = Prediction((restored,), (found.log_uncertainty,))
        losses = restoration_losses(prediction, clean, self._weights)
        highlights = batch["is_unclipped"] & (clean > 1)
        extra = {"highlight_loss": mean_where((restored - _compressed(clean)).abs(), highlights)}
        if found.flare is not None:
            extra |= _flare_losses(found.flare, batch)
        total = losses["loss"] + sum(_WEIGHTS[name] * term for name, term in extra.items())
        return losses | extra | {"loss": total}

    def validate(self) -> Mapping[str, float]:
        """Mean PSNR in sRGB, before and after, in rooms and behind panels that were kept aside."""
        scores = defaultdict(list)
        for kind, batch in self._held_out:
            found = self.network.unveil(batch["captured"], operands_in(batch))
            restored = functional.pixel_shuffle(found.cells, CELL) * batch["brightening"]
            clean = _shown(batch["clean"] * batch["brightening"])
            scores[f"{kind}_capture_db"].append(-psnr_loss(_shown(batch["captured"]), clean))
            scores[f"{kind}_psnr_db"].append(-psnr_loss(_shown(restored), clean))
        means = {name: torch.stack(values).mean().item() for name, values in scores.items()}
        return means | dict(self._real.validate() if self._real else {})

    def typical_captures(self) -> list[Tensor]:
        batches = [batch for _, batch in self._held_out[:2]]
        return [frame for batch in batches for frame in _shown(batch["captured"])]


def _flare_losses(flare: Flare, batch: Batch) -> dict[str, Tensor]:
    """The flare that each round predicts, and the light that the last finds above full scale."""

    def miss(found: Tensor, true: Tensor) -> Tensor:
        # Far above full scale, it only matters that the flare clips.
        errors = [(light + _FAINT_FLARE).log() - (light + 2).log() for light in (found, true)]
        error = (errors[0] - errors[1]).square().mean((1, 2, 3), keepdim=True)
        return ((error + 1e-4).sqrt() * batch["is_physical"]).mean()

    coarse = batch["flare"].unflatten(1, (3, 4)).mean(2)
    misses = miss(flare.light, batch["flare"])
    for light in flare.earlier:
        misses = misses + 0.5 * miss(light, coarse)
    excess = functional.pixel_unshuffle(functional.avg_pool2d((batch["clean"] - 1).relu(), 2), 2)
    clipped = functional.pixel_unshuffle(functional.max_pool2d(batch["captured"], 2), 2) > 0.97
    errors = (functional.softplus(flare.log_excess) - excess.log1p()).abs()
    return {
        "flare_loss": misses,
        "excess_loss": mean_where(errors, clipped & batch["is_physical"]),
    }


def _compressed(light: Tensor) -> Tensor:
    return light.clamp_max(1) + light.clamp_min(1).log()


def _shown(light: Tensor) -> Tensor:
    return encode_srgb(light.clamp(0, 1))


def _split(folder: Path | None, limit: int, one_in: int) -> tuple[list[Path], list[Path]]:
    return ([], []) if folder is None else split_pictures(folder, limit, one_in)

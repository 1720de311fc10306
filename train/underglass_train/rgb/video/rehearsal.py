"""Frames that have been simulated and cleared of flare, kept so that the U-Net sees them again.

On a CPU, getting a frame that far takes several times as long as training the U-Net on it.
"""

import random
from collections import deque

import torch
from torch import Tensor

from underglass_calibration.panel.inverting.core import CELL
from underglass_train.rgb.video.head import Draft
from underglass_train.task import Batch

_KEPT_FRAMES = 1500
"""They take about 5 GB."""
_PARTS, _PART_CELLS = 4, (40, 48)
_PICTURES, _FACTS = ("clean", "signals"), ("look", "brightening", "is_unclipped", "is_known")
_BLIND_WEIGHT = 2.5
"""Without the panel's kernel, the U-Net has all of the work to do."""
_DRAFT = "draft."


class Rehearsal:
    def __init__(self) -> None:
        self.frames: deque[Batch] = deque(maxlen=_KEPT_FRAMES)

    def keep(self, draft: Draft, batch: Batch) -> None:
        """Keeps the first of the clips that were filmed side by side."""
        named = {_DRAFT + name: x for name, x in draft._asdict().items()}
        named |= {name: batch[name] for name in (*_PICTURES, *_FACTS)}
        named["last"] = batch["captured"][-1]
        first = {name: x[:1].detach() for name, x in named.items()}
        self.frames.append({k: x.half() if x.is_floating_point() else x for k, x in first.items()})

    def batch(self, chance: random.Random) -> Batch:
        """Parts of several frames, whose gradient is steadier than that of one whole frame."""
        weights = [1 if frame["is_known"] else _BLIND_WEIGHT for frame in self.frames]
        frames = chance.choices(self.frames, weights, k=_PARTS)
        shapes = [frame[_DRAFT + "estimate"].shape[2:] for frame in frames]
        size = [min(sides) for sides in zip(_PART_CELLS, *shapes, strict=True)]
        parts = [_part_of(frame, size, chance) for frame in frames]
        joined = {name: torch.cat([part[name] for part in parts]) for name in parts[0]}
        batch = {name: x.float() if x.is_floating_point() else x for name, x in joined.items()}
        return batch | {"captured": batch.pop("last")[None]}


def draft_in(batch: Batch) -> Draft | None:
    named = {key.removeprefix(_DRAFT): x for key, x in batch.items() if key.startswith(_DRAFT)}
    return Draft(**named) if named else None


def _part_of(frame: Batch, size: list[int], chance: random.Random) -> Batch:
    rows, columns = frame[_DRAFT + "estimate"].shape[2:]
    top, left = chance.randint(0, rows - size[0]), chance.randint(0, columns - size[1])

    def cut(planes: Tensor) -> Tensor:
        if planes.shape[-1] not in (columns, CELL * columns):
            return planes
        scale = planes.shape[-1] // columns
        rows_of_part = planes.narrow(2, scale * top, scale * size[0])
        return rows_of_part.narrow(3, scale * left, scale * size[1])

    return {name: cut(planes) for name, planes in frame.items()}

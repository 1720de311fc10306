"""Training on clips, a few frames at a time.

Several clips play at once, and each step goes on with one of them, from the state that its last
step left. So a step is short, and the network still meets state of any age. The flare stage learns
only from many frames in a row, so it has steps of its own, which train nothing else. Steps of a
third kind train the U-Net alone, on frames that the other two have left.
"""

import itertools
import random
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from underglass_calibration.panel.inverting.core import CELL
from underglass_train.rgb.data import RgbData
from underglass_train.rgb.losses import LossWeights
from underglass_train.rgb.universal import optics
from underglass_train.rgb.universal.base import State, Unveiled
from underglass_train.rgb.universal.motion import Motion
from underglass_train.rgb.universal.simulator import Clip, operands_in
from underglass_train.rgb.universal.task import RoomTask, batch_of
from underglass_train.rgb.video.evidence import MARGIN
from underglass_train.rgb.video.losses import ROUNDS, WEIGHTS, flare_losses, steadying_losses
from underglass_train.rgb.video.network import STATE, VideoUcmNet, carried
from underglass_train.rgb.video.rehearsal import Rehearsal, draft_in
from underglass_train.task import Batch

_CLIPS_AT_ONCE = 24
_STEPS_OF_CLIPS = (2, 2, 3, 3, 4, 4, 4, 5, 5, 6, 6, 8, 8, 8, 10, 20)
_STEPS_OF_A_STILL = 2
_STEPS_OF_FLARE = (1, 1, 1, 2, 2, 3, 4, 8)
_STILL_SHARE, _FLARE_STILL_SHARE = 0.25, 0.7
_LIT_SHARE, _FLARE_LIT_SHARE = 0.2, 0.4
"""These clips are sure to have bright lamps. The others also teach where to do nothing."""
_CUT_SHARE, _FIRST_FRAME_SHARE, _REPEATED_FRAME_SHARE = 0.1, 0.4, 0.02


@dataclass
class _Playing:
    clip: Clip
    steps_left: int
    is_still: bool
    state: State | None
    batch: Batch | None = None
    """A still scene's, which is made once."""


class ClipTask(RoomTask):
    """A resumed run starts new clips, so it is like the unbroken run, and not the same."""

    network: VideoUcmNet
    validated_frames = 8

    def __init__(
        self, network: VideoUcmNet, data: RgbData, weights: LossWeights, device: torch.device
    ) -> None:
        super().__init__(network, data, weights, device)
        self._playing: dict[tuple[bool, int], _Playing] = {}
        # A step that is replayed as a CUDA graph can only leave its state in a fixed place.
        self._left_behind: dict[torch.Size, State] = {}
        self._last: tuple[_Playing, State] | None = None
        self._flare_due = self._rehearsal_due = 0.0
        self._rehearsal = Rehearsal()
        self._rehearsals = data.rehearsals if device.type == "cpu" else 0

    def _simulated_batch(self, chance: random.Random) -> Batch:
        # Not by chance, since all processes must train the same weights in a step.
        if self._rehearsal_due >= 1:
            self._rehearsal_due -= 1
            return self._rehearsal.batch(chance)
        self._rehearsal_due += self._rehearsals
        if self._last is not None:
            playing, state = self._last
            playing.state = {name: x.nan_to_num() for name, x in state.items()}
        flare_alone, self._flare_due = divmod(self._flare_due + self._data.flare_share, 1)
        playing = self._one_playing(chance, flare_alone=bool(flare_alone))
        playing.steps_left -= 1
        if playing.batch is None or not playing.is_still:
            playing.batch = (
                _flare_batch(playing) if flare_alone else _picture_batch(playing, chance)
            )
        captured = playing.batch["captured"][-1]
        if captured.shape not in self._left_behind:
            self._left_behind[captured.shape] = self.network.first_state(captured)
        self._last = playing, self._left_behind[captured.shape]
        return {**playing.batch, **(playing.state or self.network.first_state(captured))}

    def _one_playing(self, chance: random.Random, *, flare_alone: bool) -> _Playing:
        place = chance.randrange(_CLIPS_AT_ONCE)
        last = self._playing.get((flare_alone, place))
        if last is None or not last.steps_left:
            is_still = chance.random() < (_FLARE_STILL_SHARE if flare_alone else _STILL_SHARE)
            steps = chance.choice(_STEPS_OF_FLARE if flare_alone else _STEPS_OF_CLIPS)
            steps = _STEPS_OF_A_STILL if is_still and not flare_alone else steps
            motion = Motion.draw(chance, steps * (ROUNDS if flare_alone else 2))
            size = self._sizes[place % len(self._sizes)]
            is_lit = chance.random() < (_FLARE_LIT_SHARE if flare_alone else _LIT_SHARE)
            clip = self._clip(chance, size, motion, is_lit=is_lit)
            if is_still:
                clip = clip._replace(frames=itertools.repeat(next(clip.frames)))
            state = last.state if last and not is_still and chance.random() < _CUT_SHARE else None
            self._playing[flare_alone, place] = _Playing(clip, steps, is_still, state)
        return self._playing[flare_alone, place]

    def _simulated_loss(self, batch: Batch) -> dict[str, Tensor]:
        if (draft := draft_in(batch)) is not None:
            return self._picture_losses(self.network.repair(draft), batch)
        state, stages, picture = (self._flare_step if "flare" in batch else self._step)(batch)
        for name, kept in state.items():
            self._left_behind[batch["captured"][-1].shape][name].copy_(kept.detach())
        total = picture.get("loss", 0) + sum(WEIGHTS[name] * x for name, x in stages.items())
        return picture | stages | {"loss": torch.as_tensor(total)}

    def _step(self, batch: Batch) -> tuple[State, dict[str, Tensor], dict[str, Tensor]]:
        panel, state = operands_in(batch), {name: batch[name] for name in STATE}
        kernels = self.network.kernels(batch["captured"][0], panel)
        for captured in batch["captured"]:
            kept = carried(state, batch["is_video"])
            watched = self.network.watch(captured, panel, kernels, kept)
            state = dict(watched.state)
        draft = self.network.draft(watched)
        if self._rehearsals:
            self._rehearsal.keep(draft, batch)
        picture = self._picture_losses(self.network.repair(draft), batch)
        return state, steadying_losses(watched.glance, batch), picture

    def _flare_step(self, batch: Batch) -> tuple[State, dict[str, Tensor], dict[str, Tensor]]:
        network, panel, frames = self.network, operands_in(batch), batch["captured"]
        state: State = {name: batch[name] for name in STATE}
        kernels, rounds = network.kernels(frames[0], panel), []
        for number in range(ROUNDS):
            # From its second round on, a still picture looks the same.
            if number < max(len(frames), 2):
                with torch.no_grad():
                    kept = carried(state, float(len(frames) > 1))
                    glance = network.glance(frames[number % len(frames)], panel, kept)
            watched = network.search(glance, kernels, state)
            rounds.append(watched.flare)
            state = watched.state
        if self._rehearsals:
            with torch.no_grad():
                self._rehearsal.keep(network.draft(watched), batch)
        return state, flare_losses(rounds, glance.view, batch), {}

    def _unveil(self, batch: Batch) -> Unveiled:
        return self.network.unveil_last(list(batch["captured"]), operands_in(batch))


def _picture_batch(playing: _Playing, chance: random.Random) -> Batch:
    frames = [next(playing.clip.frames)]
    # Only a step's last frame is judged, and that must sometimes be a clip's first.
    if playing.batch is not None or playing.is_still or chance.random() > _FIRST_FRAME_SHARE:
        is_repeated = chance.random() < _REPEATED_FRAME_SHARE
        frames += frames if is_repeated else [next(playing.clip.frames)]
    return batch_of(playing.clip, frames) | {
        "noiseless": frames[-1].noiseless(),
        "is_video": frames[-1].captured.new_tensor(not playing.is_still),
    }


def _flare_batch(playing: _Playing) -> Batch:
    frames = list(itertools.islice(playing.clip.frames, 1 if playing.is_still else ROUNDS))
    unseen = optics.MARGIN - CELL * MARGIN
    lamps = optics.lamps_in(frames[-1].scene[:, :, unseen:-unseen, unseen:-unseen])
    beneath = [functional.avg_pool2d(optics.framed(x.scene).clamp_max(1), 2) for x in frames]
    return batch_of(playing.clip, frames) | {
        "flare": torch.stack([frame.flare for frame in frames]),
        "beneath": torch.stack(beneath),
        "sources": functional.avg_pool2d(lamps, CELL),
    }

"""Training examples for the universal network: rooms, through panels, into cameras."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from underglass.transfer import Floats
from underglass_calibration.panel import PanelProfile
from underglass_calibration.panel.inverting.operands import (
    GAIN_TRAIT,
    PREFIX,
    PanelOperands,
    blind_operands,
    operands_of,
)
from underglass_train.draws import Draws
from underglass_train.rgb.universal.camera import Noise, Processing, blurred, in_bytes, recoloured
from underglass_train.rgb.universal.motion import Motion
from underglass_train.rgb.universal.optics import (
    MARGIN,
    Drift,
    Optics,
    framed,
    soiled,
)
from underglass_train.rgb.universal.panels import Panel
from underglass_train.rgb.universal.rooms import Rooms
from underglass_train.task import Batch

BLIND_SHARE = 0.25
_UNCLIPPED_SHARE = 0.12
_BARE_SHARE = 0.35
"""Of the frames whose panel is not known, so many have none."""
_LENS_BLUR = 0.08
"""The camera without its panel is this soft: the outer taps of three."""


class Frame(NamedTuple):
    """In the units of the capture. `clean` and `noiseless` take work, so they are functions."""

    captured: Tensor
    flare: Tensor
    """What the lamps cast, at half size, ahead of any processing by the camera."""
    scene: Tensor
    """With the margin."""
    signals: Tensor
    noiseless: Callable[[], Tensor]
    clean: Callable[[], Tensor]


class Clip(NamedTuple):
    facts: Batch
    """The panel's operands, and for each of the clips that are filmed side by side:

    brightening: what the model's last step multiplies by. look: the colour matrix after that.
    is_known: whether the network is given the panel.
    is_unclipped: whether the frames run above full scale.
    """
    frames: Iterator[Frame]
    """Without end."""


class RoomSimulator:
    def __init__(self, rooms: Rooms, panels: Sequence[Panel], device: torch.device) -> None:
        self._rooms = rooms
        self._kernels = _stacked([panel.kernel[None] for panel in panels], device)
        noise = [[panel.shot_noise, panel.read_noise] for panel in panels]
        self._noise = torch.tensor(noise, device=device)[:, :, None, None]
        self._count = len(panels)
        # One panel is somebody's own. Among several, the blind model's operands come last.
        operands = [panel.operands.named() for panel in panels]
        operands += [blind_operands().named()] if self._count > 1 else []
        self._operands = PanelOperands(
            **{name: _stacked([each[name] for each in operands], device) for name in operands[0]}
        )

    @classmethod
    def of(cls, rooms: Rooms, profile: PanelProfile, device: torch.device) -> "RoomSimulator":
        noise = float(profile.shot_noise[1]), float(profile.read_noise[1])
        return cls(rooms, [Panel(profile.whole_kernel(), *noise, operands_of(profile))], device)

    def clip(
        self,
        draws: Draws,
        height: int,
        width: int,
        motion: Motion,
        blind_share: float = BLIND_SHARE,
        *,
        is_lit: bool = False,
    ) -> Clip:
        is_own = self._count == 1
        chosen = draws.index(self._count)
        blind = draws.chance(0 if is_own else blind_share)
        bare = blind & draws.chance(_BARE_SHARE)
        processed = draws.uniform(0, 1) < torch.where(blind, 0.5, 0 if is_own else 0.3)
        unclipped = draws.chance(_UNCLIPPED_SHARE) & ~processed
        is_linear = draws.chance(0.08)
        processing = Processing.draw(~blind, draws)
        unit = torch.eye(3, device=draws.device)

        layers = self._rooms.draw(draws, (height + 2 * MARGIN, width + 2 * MARGIN), is_lit=is_lit)
        sensed = torch.where(processed[:, 0], processing.look.matrix.inverse(), unit)
        drift = Drift.draw(draws, self._operands.drift if is_own else None)
        kernels = soiled(self._kernels[chosen], draws)
        optics = Optics.draw(layers.room + layers.switched, kernels, drift.true, draws)
        gain = draws.log_uniform(0.5, 32) ** draws.chance(0.15 if is_own else 0.45)
        shot, read = self._noise[chosen].chunk(2, dim=1)
        quiet = torch.where(bare & draws.chance(0.8), 0.01, 1)
        # Only the part of the read noise that arises before the amplifier grows with the gain.
        read = read * gain ** draws.uniform(1.5, 2)
        noise = Noise.draw(shot * gain * quiet, read * quiet, draws)

        transmission = draws.uniform(0.55, 1) * draws.uniform(0.85, 1, 3)
        # Nobody tells a blind model how much the panel dims; a phone has made up for it already.
        undimming = transmission ** -(blind & ~(processed | bare) & draws.chance(0.7)).float()
        if is_own:
            operands, brightening = self._operands, self._operands.gain.mean((2, 3), keepdim=True)
        else:
            given = torch.where(blind.flatten(), self._count, chosen)
            operands = self._operands.map(lambda stack: stack[given])
            operands = replace(operands, drift=drift.told * ~blind)
            brightening = transmission ** -(~(blind | processed) & draws.chance(0.6)).float()
        told = (draws.chance(0.4) & ~blind) * gain.log2() / 4
        traits = operands.traits + functional.pad(told, (0, 0, 0, 0, GAIN_TRAIT, 0))
        operands = replace(operands, traits=traits, black=torch.zeros_like(operands.black))

        is_any_processed = bool(processed.any())

        def developed(light: Tensor) -> Tensor:
            return (
                torch.where(processed, processing.clean(light), light)
                if is_any_processed
                else light
            )

        def frame(scene: Tensor, signals: Tensor, shift: tuple[int, int]) -> Frame:
            scene = recoloured(sensed, scene).relu() if is_any_processed else scene
            light, flare = optics.through(scene, shift)
            sharp = blurred(framed(scene), _LENS_BLUR)
            light = torch.where(bare, sharp, light)
            noisy = noise.added_to(light, draws)
            captured = torch.where(unclipped, noisy, in_bytes(noisy, is_linear))
            if is_any_processed:
                captured = torch.where(processed, processing.captured(noisy), captured)
            flare = functional.avg_pool2d(flare * ~bare, 2)
            return Frame(
                captured,
                flare,
                scene,
                framed(signals),
                lambda: developed(light),
                lambda: developed(sharp) * undimming,
            )

        facts = {
            "brightening": brightening,
            "look": torch.where(processed[:, 0], processing.assumed.matrix, unit),
            "is_known": ~blind,
            "is_unclipped": unclipped,
        } | {PREFIX + name: array for name, array in operands.named().items()}
        return Clip(facts, itertools.starmap(frame, motion.play(layers)))


def operands_in(batch: Batch) -> PanelOperands[Tensor]:
    named = {key.removeprefix(PREFIX): array for key, array in batch.items() if PREFIX in key}
    return PanelOperands(**named)


def _stacked(arrays: Sequence[Floats], device: torch.device) -> Tensor:
    """Joins along the first axis. Centred kernels are padded with zeros to the largest."""
    height, width = (max(array.shape[axis] for array in arrays) for axis in (-2, -1))
    padded = []
    for array in arrays:
        down, across = (height - array.shape[-2]) // 2, (width - array.shape[-1]) // 2
        padded.append(
            functional.pad(torch.tensor(array, device=device), (across, across, down, down))
        )
    return torch.cat(padded)

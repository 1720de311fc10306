"""Training examples for the universal network: rooms, through panels, into cameras."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from underglass.compile.panel.kernels import resampled
from underglass.transfer import Floats
from underglass_calibration.panel import PanelProfile
from underglass_calibration.panel.inverting.operands import (
    GAIN_TRAIT,
    PREFIX,
    PanelOperands,
    blind_operands,
    operands_of,
    operands_of_kernel,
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

BLIND_SHARE = 0.33
_PROCESSED_SHARE = 0.45
_HALVED_SHARE, _PANELS_PER_HALVED = 0.33, 2
"""A camera's smaller modes scale the frame down after it has clipped, which dims the lobes."""
_UNCLIPPED_SHARE = 0.12
_BARE_SHARE = 0.4
"""Of the frames whose panel is not known, so many have none."""
_BLIND_BRIGHTENING = 1.12
"""Automatic exposure counts the flare too, so it makes up for most of the dimming, but not all."""
_LENS_BLUR = 0.08
"""The camera without its panel is this soft: the outer taps of three."""


class Frame(NamedTuple):
    """In the units of the capture. `clean` and `noiseless` take work, so they are functions."""

    captured: Tensor
    flare: Tensor
    """What the lamps cast, at half size, ahead of the camera's clipping and sharpening."""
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
        # One panel is somebody's own. Several are followed by no panel, and the first few halved.
        operands = [panel.operands.named() for panel in panels]
        self._halved = self._count // _PANELS_PER_HALVED
        operands += [blind_operands().named()] if self._count > 1 else []
        operands += [_halved_operands(panel).named() for panel in panels[: self._halved]]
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
        is_halved = bool(self._halved and draws.chance(_HALVED_SHARE)[0])
        scale = 2 if is_halved else 1
        chosen = draws.index(self._halved if is_halved else self._count)
        blind = draws.chance(0 if is_own else blind_share)
        bare = blind & draws.chance(_BARE_SHARE)
        processed = draws.chance(0 if is_own else 0.7 if is_halved else _PROCESSED_SHARE)
        unclipped = draws.chance(0 if is_halved else _UNCLIPPED_SHARE) & ~processed
        is_linear = draws.chance(0.08)
        processing = Processing.draw(~blind, draws)
        unit = torch.eye(3, device=draws.device)

        size = scale * height + 2 * MARGIN, scale * width + 2 * MARGIN
        layers = self._rooms.draw(draws, size, is_lit=is_lit)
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

        if is_own:
            operands, brightening = self._operands, self._operands.gain.mean((2, 3), keepdim=True)
        else:
            given = torch.where(
                blind.flatten(), self._count, chosen + is_halved * (self._count + 1)
            )
            operands = self._operands.map(lambda stack: stack[given])
            operands = replace(operands, drift=drift.told * ~blind)
            transmission = draws.uniform(0.55, 1) * draws.uniform(0.85, 1, 3)
            brightening = transmission ** -(~(blind | processed) & draws.chance(0.6)).float()
        told = (draws.chance(0.4) & ~blind) * gain.log2() / 4
        traits = operands.traits + functional.pad(told, (0, 0, 0, 0, GAIN_TRAIT, 0))
        operands = replace(operands, traits=traits, black=torch.zeros_like(operands.black))

        is_any_processed = bool(processed.any())
        look = torch.where(processed[:, 0], processing.assumed.matrix, unit)

        def read_out(light: Tensor) -> Tensor:
            return functional.avg_pool2d(light.clamp_max(1), 2) if is_halved else light

        def developed(light: Tensor) -> Tensor:
            light = read_out(light)
            if is_any_processed:
                return torch.where(processed, processing.clean(light), light)
            return light

        def frame(scene: Tensor, signals: Tensor, shift: tuple[int, int]) -> Frame:
            scene = recoloured(sensed, scene).relu() if is_any_processed else scene
            light, flare = optics.through(scene, shift)
            sharp = blurred(framed(scene), _LENS_BLUR)
            light = torch.where(bare, sharp, light)
            noisy = read_out(noise.added_to(light, draws))
            captured = torch.where(unclipped, noisy, in_bytes(noisy, is_linear))
            flare, signals = functional.avg_pool2d(flare * ~bare, 2 * scale), framed(signals)
            if is_any_processed:
                captured = torch.where(processed, processing.captured(noisy), captured)
                flare = recoloured((sensed @ look).inverse(), flare).relu()
            if is_halved:
                signals = functional.avg_pool2d(signals, 2)
                scene = functional.pad(functional.avg_pool2d(scene, 2), (MARGIN // 2,) * 4)
            return Frame(
                captured,
                flare,
                scene,
                signals,
                lambda: developed(light),
                lambda: developed(sharp) * torch.where(blind & ~bare, _BLIND_BRIGHTENING, 1),
            )

        facts = {
            "brightening": brightening,
            "look": look,
            "is_known": ~blind,
            "is_unclipped": unclipped,
        } | {PREFIX + name: array for name, array in operands.named().items()}
        return Clip(facts, itertools.starmap(frame, motion.play(layers)))


def operands_in(batch: Batch) -> PanelOperands[Tensor]:
    named = {key.removeprefix(PREFIX): array for key, array in batch.items() if PREFIX in key}
    return PanelOperands(**named)


def _halved_operands(panel: Panel) -> PanelOperands[Floats]:
    return operands_of_kernel(resampled(panel.kernel, 2), panel.shot_noise, panel.read_noise)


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

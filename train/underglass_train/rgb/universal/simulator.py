"""Training examples for the universal network: rooms, through panels, into cameras."""

from collections.abc import Sequence
from dataclasses import replace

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
from underglass_train.rgb.universal.camera import Phone, in_bytes, with_noise
from underglass_train.rgb.universal.optics import MARGIN, Drift, framed, through_panel
from underglass_train.rgb.universal.panels import Panel
from underglass_train.rgb.universal.rooms import Rooms
from underglass_train.task import Batch

BLIND_SHARE = 0.25
_UNCLIPPED_SHARE = 0.2


class RoomSimulator:
    """A batch holds, for each frame, in the units of the capture:

    captured, clean: (N, 3, H, W).
    flare: (N, 12, h, w): what the light above full scale in the frame casts, on cells.
    brightening: what the model's last step multiplies by; is_physical: whether the network's
        kernel and `flare` describe the capture; is_unclipped; and the panel's operands.
    """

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

    @torch.no_grad()
    def batch(
        self, draws: Draws, height: int, width: int, blind_share: float = BLIND_SHARE
    ) -> Batch:
        is_own = self._count == 1
        chosen = draws.index(self._count)
        blind = draws.chance(0 if is_own else blind_share)
        processed = draws.uniform(0, 1) < torch.where(blind, 0.45, 0 if is_own else 0.06)
        unclipped = draws.chance(_UNCLIPPED_SHARE) & ~processed
        bare = blind & draws.chance(0.15)

        scene = self._rooms.draw(draws, (height + 2 * MARGIN, width + 2 * MARGIN))
        drift = Drift.draw(draws, self._operands.drift if is_own else None)
        arrived = through_panel(scene, self._kernels[chosen], drift.true, draws)
        clean = framed(scene)
        gain = draws.log_uniform(0.5, 32) ** draws.chance(0.15 if is_own else 0.5)
        shot, read = self._noise[chosen].chunk(2, dim=1)
        light = torch.where(bare, clean, arrived.light)
        # Only the part of the read noise that arises before the amplifier grows with the gain.
        light = with_noise(light, shot * gain, read * gain ** draws.uniform(1.5, 2), draws)
        phone = Phone.draw(draws)
        captured = torch.where(processed, phone.captured(light, draws), in_bytes(light, draws))

        transmission = draws.uniform(0.55, 1) * draws.uniform(0.85, 1, 3)
        # Nobody tells a blind model how much the panel dims; a phone has made up for it already.
        dimmed = blind & ~(processed | bare) & draws.chance(0.7)
        clean = torch.where(processed, phone.clean(clean), clean / transmission**dimmed)
        if is_own:
            operands, brightening = self._operands, self._operands.gain.mean((2, 3), keepdim=True)
        else:
            given = torch.where(blind.flatten(), self._count, chosen)
            operands = self._operands.map(lambda stack: stack[given])
            operands = replace(operands, drift=drift.told * ~blind)
            brightening = transmission ** -(~blind & draws.chance(0.5)).float()
        told = draws.chance(0.7) * gain.log2() / 4
        traits = operands.traits + functional.pad(told, (0, 0, 0, 0, GAIN_TRAIT, 0))
        operands = replace(operands, traits=traits, black=torch.zeros_like(operands.black))
        return {
            "captured": torch.where(unclipped, light, captured),
            "clean": clean,
            "flare": functional.pixel_unshuffle(functional.avg_pool2d(arrived.flare, 2), 2),
            "brightening": brightening,
            "is_physical": ~(blind | processed),
            "is_unclipped": unclipped,
        } | {PREFIX + name: array for name, array in operands.named().items()}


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

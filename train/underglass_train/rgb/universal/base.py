"""What the networks that take a panel as data have in common.

Nothing in their weights belongs to one panel. The panel is the arrays of `PanelOperands`, which a
model file keeps by name, so that another can be put in their place without torch.
"""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Annotated, NamedTuple

import torch
from pydantic import BaseModel, Field
from torch import Tensor, nn
from torch.nn import functional

from underglass.contract import pictures
from underglass.model_file import ModelInfo
from underglass.vocabulary import Precision
from underglass_calibration.panel import PanelProfile
from underglass_calibration.panel.inverting.core import CELL
from underglass_calibration.panel.inverting.operands import (
    GAIN_TRAIT,
    PREFIX,
    WIENER_GAINS,
    PanelOperands,
    blind_operands,
    operands_of,
)
from underglass_train.rgb.layers import InFloat, resize
from underglass_train.rgb.network import Prediction, RgbNetwork
from underglass_train.rgb.universal.cells import (
    DARKEST,
    TOE,
    Resampling,
    View,
    filter_cells,
    mixed,
    times_colours,
)
from underglass_train.rgb.universal.spreading import Spreader

PEAK = 1000.0
"""The brightest light that it trains on, in full scales."""

Shape = tuple[Annotated[int, Field(ge=1, le=2049)], ...]
State = Mapping[str, Tensor]


class PanelConfig(BaseModel, frozen=True, extra="forbid"):
    panel: dict[str, Shape] | None = None
    """The shapes of the panel's arrays, set with it. None is the blind model's."""


class Unveiled(NamedTuple):
    """A capture without its flare, blur and noise, but still as dim as the panel left it."""

    cells: Tensor
    log_uncertainty: Tensor


class PanelNetwork(RgbNetwork):
    config: PanelConfig
    lowest_precision: Precision = "fp16"

    def __init__(self, config: PanelConfig) -> None:
        super().__init__()
        self.config = config
        self.panel = _Panel(blind_operands().map(torch.from_numpy))
        if config.panel is not None:
            self.panel = _Panel(PanelOperands(**config.panel).map(torch.zeros))
        self.in_float = InFloat()
        self.resample = Resampling()

    @abstractmethod
    def unveil(self, captured: Tensor, panel: PanelOperands[Tensor]) -> Unveiled:
        """A still picture. `panel` holds one panel, or one for each capture."""

    def describe(self) -> ModelInfo:
        return ModelInfo(
            kind="rgb",
            architecture=self.architecture,
            size_multiple=8 * CELL,
            camera_transfer="srgb",
            **pictures(peak=PEAK),
        )

    def set_panel(self, profile: PanelProfile) -> None:
        operands = operands_of(profile)
        shapes = operands.map(lambda array: array.shape).named()
        self.config = self.config.model_copy(update={"panel": shapes})
        self.panel = _Panel(operands.map(torch.from_numpy)).to(next(self.parameters()).device)

    def replaceable(self) -> dict[str, Tensor]:
        return {PREFIX + name: array for name, array in self.panel.operands().named().items()}

    def refine(self, estimate: Tensor) -> Prediction:
        panel = self.panel.operands()
        return self._prediction(self.unveil(estimate, panel), panel)

    def _prediction(self, found: Unveiled, panel: PanelOperands[Tensor]) -> Prediction:
        return Prediction((self._picture(found, panel),), (found.log_uncertainty,))

    def _outputs(self, found: Unveiled, panel: PanelOperands[Tensor]) -> tuple[Tensor, Tensor]:
        restored = self._picture(found, panel)
        return restored, resize(found.log_uncertainty, restored.shape[2:])

    def _picture(self, found: Unveiled, panel: PanelOperands[Tensor]) -> Tensor:
        gain = resize(panel.gain, found.cells.shape[2:])
        cells = mixed(panel.unmix, times_colours(found.cells, gain))
        # A cast after this would hide the cells from the SDK, which packs frames from them.
        return self.in_float(functional.pixel_shuffle, cells, CELL)

    def _sharpened(
        self, cells: Tensor, half: Tensor, panel: PanelOperands[Tensor], lamps: Tensor | None = None
    ) -> Tensor:
        """The Wiener filter of `cells`, which `half` holds without the toe; and then `lamps`."""
        planes = functional.pixel_shuffle(half + TOE, 2)
        wide, share = self.in_float(_wide_part, planes, panel)
        sharp = filter_cells(cells, panel.core)
        wide = functional.pixel_unshuffle(wide, 2)
        wide = wide if lamps is None else wide + lamps / share
        # The share comes last, where a GPU applies it in passing.
        return (sharp + self.resample.from_half(wide)) * share


def on_cells(captured: Tensor, panel: PanelOperands[Tensor]) -> tuple[Tensor, Tensor]:
    """The capture up to full scale, with the toe; and the rest of it."""
    # The toe is added once: a filter that keeps a flat scene flat carries it through.
    whole = functional.pixel_unshuffle(captured, CELL) + (TOE - panel.black)
    cells = whole.clamp(DARKEST, 1 + TOE)
    return cells, whole - cells


def is_peak_in(view: View) -> Tensor:
    """No lobe outshines its lamp, so the brightest spot within about 128 px always stays."""
    peaks = functional.max_pool2d(functional.max_pool2d(view.coarse_overflow, 8), 9, 1, 4)
    share = view.coarse_overflow / (functional.interpolate(peaks, scale_factor=8.0) + 1)
    return (4 * share - 2).clamp(0.0, 1.0)


class _Panel(nn.Module):
    def __init__(self, operands: PanelOperands[Tensor]) -> None:
        super().__init__()
        for name, array in operands.named().items():
            self.register_buffer(name, array)

    def operands(self) -> PanelOperands[Tensor]:
        return PanelOperands(**dict(self.named_buffers(remove_duplicate=False)))

    def _apply(self, fn, recurse=True):  # type: ignore[no-untyped-def]
        """Only moves between devices: an array here must not be laid out as a layer's weight."""
        device = fn(torch.zeros(())).device
        return super()._apply(lambda array: array.to(device), recurse)  # type: ignore[no-untyped-call]


def _wide_part(planes: Tensor, panel: PanelOperands[Tensor]) -> tuple[Tensor, Tensor]:
    """Of the Wiener filter for the camera's gain, over the core's share in it; and that share."""
    knots = torch.linspace(0, 1, len(WIENER_GAINS), device=planes.device)[:, None, None]
    told = panel.traits[:, GAIN_TRAIT : GAIN_TRAIT + 1].clamp(0.0, 1.0)
    mix = (1 - (told - knots).abs() * (len(WIENER_GAINS) - 1)).relu()
    share = (mix * panel.core_shares).sum(1, keepdim=True)
    return Spreader(panel.wide_inverse, *planes.shape[2:]).filter(planes, mix / share), share

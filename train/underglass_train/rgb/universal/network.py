"""A UCMNet for single frames: a flare stage, a Wiener filter, then a U-Net that repairs."""

import torch
from pydantic import Field
from torch import Tensor, nn

from underglass.vocabulary import Precision
from underglass_calibration.panel.inverting.cells import CHANNELS
from underglass_calibration.panel.inverting.core import CELL
from underglass_calibration.panel.inverting.operands import PanelOperands
from underglass_train.rgb.context import Context
from underglass_train.rgb.layers import conv, resize
from underglass_train.rgb.unet import Decoder, Depth, Encoder, Projection, Width
from underglass_train.rgb.universal.base import (
    PanelConfig,
    PanelNetwork,
    Unveiled,
    is_peak_in,
    on_cells,
)
from underglass_train.rgb.universal.cells import (
    BRIGHTEST,
    DARKEST,
    TOE,
    View,
    shade,
    times_colours,
)
from underglass_train.rgb.universal.flare import FEATURES, FlareStage

_NEARLY_WHITE = 0.85


class UniversalConfig(PanelConfig, frozen=True):
    widths: tuple[Width, Width, Width] = (48, 64, 96)
    """At 1/4, 1/8 and 1/16 size, as are the numbers of 3x3 convolutions below."""
    encoder: tuple[Depth, Depth, Depth] = (1, 2, 2)
    decoder: tuple[Depth, Depth, Depth] = (1, 2, 2)
    context_width: Width = 48
    tokens: Width = 64
    flare_rounds: int = Field(default=3, ge=0, le=8)
    """0 leaves the flare stage out."""
    use_fcm: bool = True
    use_transformer: bool = True


class UniversalUcmNet(PanelNetwork):
    architecture = "ucmnet-universal"
    config_type = UniversalConfig

    def __init__(self, config: UniversalConfig) -> None:
        super().__init__(config)
        self.flare = FlareStage(config.flare_rounds) if config.flare_rounds else None
        width = config.widths[0]
        self.stem = Projection(2 * CHANNELS + 24 + (FEATURES if self.flare else 0), width)
        self.traits = conv(8, width, 1)
        self.encoder = Encoder(config.widths, config.encoder)
        self.context = Context(config)
        self.decoder = Decoder(config.widths, config.decoder)
        self.head = _Head(width)

    def deployed(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        image, *arrays = inputs
        panel = PanelOperands(*arrays) if arrays else self.panel.operands()
        return self._outputs(self.unveil(image, panel), panel)

    def unveil(self, captured: Tensor, panel: PanelOperands[Tensor]) -> Unveiled:
        cells, overflow = on_cells(captured, panel)
        view = self.resample.view(cells, overflow)
        visible, clues = self._without_flare(view, panel)
        cells = cells + self.resample.from_half(visible - view.half)
        shown = self._sharpened(cells, visible, panel).clamp(DARKEST, BRIGHTEST).sqrt()
        features = self.stem(shown, view.shown, *clues, shift=self.traits(panel.traits))
        *skips, deepest = self.encoder(features)
        context, veil, coarse_uncertainty = self.context(deepest, shown)
        features = self.decoder(context, skips)
        size = cells.shape[2:]
        veil = self.resample.to_cells(resize(veil, size))
        repaired, highlight, log_uncertainty = self.head(features, shown, view.shown, veil)
        light = _light_of(repaired, overflow, view, highlight)
        return Unveiled(light, log_uncertainty + resize(coarse_uncertainty.float(), size))

    def _without_flare(
        self, view: View, panel: PanelOperands[Tensor]
    ) -> tuple[Tensor, list[Tensor]]:
        """At half size; and what the U-Net is told of that."""
        if self.flare is None:
            return view.half, [torch.cat([view.half_clipped, 0 * view.half], 1)]
        flare = self.flare(view, panel)
        visible = (view.half - flare.light).clamp_min(-0.05)
        hidden = (4 * view.half_clipped + (flare.light - 1).relu()).clamp_max(1.0)
        clues = [torch.cat([view.half_clipped, shade(flare.light)], 1), flare.features]
        return visible + hidden * (flare.fill - visible), clues


def _light_of(repaired: Tensor, overflow: Tensor, view: View, highlight: Tensor) -> Tensor:
    """The picture as light, with what is above full scale and a lamp's own."""
    is_peak = is_peak_in(view)
    # `highlight` is one number for a cell, of which a small lamp fills only a part.
    is_white = (repaired - _NEARLY_WHITE) / (1 - _NEARLY_WHITE)
    is_lamp = is_white.unflatten(1, (3, CELL**2)).maximum(is_peak[:, :, None]).flatten(1, 2)
    lamps = times_colours(overflow * is_lamp.clamp_max(1.0), highlight.maximum(is_peak))
    return repaired * repaired - TOE + lamps


class _Head(nn.Module):
    """Mixes the estimate with the capture and corrects it. Neither leaves floating point."""

    lowest_precision: Precision = "fp16"
    # These weights act on the picture directly, so they learn in smaller steps than the rest.
    _STEP = 0.1

    def __init__(self, width: int) -> None:
        super().__init__()
        self.keep = Projection(width, CHANNELS, zeroed=True, step=3 * self._STEP, offset=1.0)
        self.detail = Projection(width, CHANNELS, zeroed=True, step=self._STEP)
        self.rest = Projection(width, 7, zeroed=True, step=3 * self._STEP)

    def forward(
        self, features: Tensor, estimate: Tensor, captured: Tensor, veil: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The picture; how much of any light above full scale to keep; and the uncertainty."""
        features = features.float()
        revert, highlight, log_uncertainty = self.rest(features).split([3, 3, 1], dim=1)
        picture = estimate * self.keep(features) + times_colours(captured, revert)
        picture = picture + (self.detail(features) + veil)
        kept = 6 * (4 * highlight - 1).sigmoid()
        return picture.clamp(0.0, BRIGHTEST**0.5), kept, 4 * log_uncertainty

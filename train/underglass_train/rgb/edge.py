"""The presets' UCMNet: a panel's inverse, a light U-Net on cells, and the paper's blocks.

The U-Net is plain convolutions, which INT8 runs fastest. The frequency module and the
uncertainty-prior transformer sit below it, at 1/32 size, where a whole frame is cheap.
"""

import torch
from pydantic import BaseModel, Field
from torch import Tensor, nn
from torch.nn import functional

from underglass.model_file import ModelInfo
from underglass.vocabulary import Precision
from underglass_calibration.panel import PanelInverse, PanelProfile
from underglass_calibration.panel.inverting.cells import CHANNELS
from underglass_calibration.panel.inverting.core import CELL
from underglass_train.rgb.context import Context
from underglass_train.rgb.inverse import FixedInverse, InverseShape
from underglass_train.rgb.layers import conv, resize
from underglass_train.rgb.network import Prediction, RgbNetwork
from underglass_train.rgb.unet import Decoder, Depth, Encoder, Width


class EdgeConfig(BaseModel, frozen=True, extra="forbid"):
    widths: tuple[Width, Width, Width] = (32, 48, 64)
    """At 1/4, 1/8 and 1/16 size, as are the numbers of 3x3 convolutions below."""
    encoder: tuple[Depth, Depth, Depth] = (1, 2, 2)
    decoder: tuple[Depth, Depth, Depth] = (1, 1, 2)
    context_width: Width = 32
    tokens: Width = 64
    denoising: float = Field(default=3.0, gt=0)
    """See `PanelInverse.of`."""
    use_inverse: bool = True
    use_fcm: bool = True
    use_transformer: bool = True
    inverse: InverseShape = InverseShape()
    """Set with the panel."""


class EdgeUcmNet(RgbNetwork):
    architecture = "ucmnet-edge"
    config_type = EdgeConfig
    config: EdgeConfig

    def __init__(self, config: EdgeConfig) -> None:
        super().__init__()
        self.config = config
        self.inverse = FixedInverse(config.inverse) if config.use_inverse else nn.Identity()
        self.limit = _Limit() if config.use_inverse else nn.Identity()
        self.stem = _Stem(config.widths[0])
        self.encoder = Encoder(config.widths, config.encoder)
        self.context = Context(config)
        self.decoder = Decoder(config.widths, config.decoder)
        self.head = _Head(config.widths[0])

    def describe(self) -> ModelInfo:
        return ModelInfo(kind="rgb", architecture=self.architecture, size_multiple=4 * CELL)

    def set_panel(self, profile: PanelProfile) -> None:
        if self.config.use_inverse:
            inverse = PanelInverse.of(profile, self.config.denoising)
            self.config = self.config.model_copy(update={"inverse": InverseShape.of(inverse)})
            self.inverse = FixedInverse.of(inverse).to(self.stem.project.weight.device)

    @property
    def keeps_flat_estimates(self) -> bool:
        return self.config.use_inverse

    def invert(self, captured: Tensor) -> Tensor:
        return _to_planes(self.inverse(_to_cells(captured)))

    def refine(self, estimate: Tensor) -> Prediction:
        return self._refine_cells(_to_cells(estimate))

    def forward(self, captured: Tensor) -> Prediction:
        return self._refine_cells(self.inverse(_to_cells(captured)))

    def deployed(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        restored, log_uncertainty = super().deployed(*inputs)
        return restored, resize(log_uncertainty, restored.shape[2:])

    def _refine_cells(self, estimate: Tensor) -> Prediction:
        estimate = self.limit(estimate)
        *skips, deepest = self.encoder(self.stem(estimate))
        context, veil, coarse_uncertainty = self.context(deepest, estimate)
        features = self.decoder(context, skips)
        cells, log_uncertainty = self.head(features, estimate, veil, coarse_uncertainty)
        return Prediction((_to_planes(cells),), (log_uncertainty,))


class _Limit(nn.Module):
    """Behind a dark panel a bright frame inverts to many times full scale, past any INT8 range."""

    lowest_precision: Precision = "fp16"

    def forward(self, estimate: Tensor) -> Tensor:
        return estimate.clamp(-0.15, 1.05)


class _Stem(nn.Module):
    """In float, so that detail is scaled up before anything is rounded to 8 bits."""

    lowest_precision: Precision = "fp16"

    def __init__(self, width: int) -> None:
        super().__init__()
        self.project = conv(CHANNELS, width, 1)
        # Begin with the cell's three mean colours, and patterns that have no mean.
        with torch.no_grad():
            patterns = torch.randn(width, 3, CELL**2) * 0.5
            patterns -= patterns.mean(2, keepdim=True)
            patterns[:3] = torch.eye(3)[:width, :, None] / CELL**2
            self.project.weight.copy_(patterns.reshape_as(self.project.weight))
            self.project.get_parameter("bias").zero_()

    def forward(self, estimate: Tensor) -> Tensor:
        with torch.autocast(estimate.device.type, enabled=False):
            return self.project(estimate)


class _Head(nn.Module):
    """Adds the corrections to the estimate, which never leaves floating point."""

    lowest_precision: Precision = "fp16"
    # These weights act on the picture directly, so they learn in smaller steps than the rest.
    _STEP = 0.3

    def __init__(self, width: int) -> None:
        super().__init__()
        self.detail = nn.Parameter(torch.zeros(CHANNELS, width, 1, 1))
        self.blend = nn.Parameter(torch.zeros(CHANNELS, CHANNELS, 1, 1))
        self.uncertainty = conv(width, 1, 1, bias=False)
        identity = torch.eye(CHANNELS)[:, :, None, None]
        spread = torch.eye(3).repeat_interleave(CELL**2, 0)[:, :, None, None]
        self.identity: Tensor = nn.Buffer(identity, persistent=False)
        self.spread: Tensor = nn.Buffer(spread, persistent=False)

    def forward(
        self, features: Tensor, estimate: Tensor, veil: Tensor, coarse_uncertainty: Tensor
    ) -> tuple[Tensor, Tensor]:
        size = estimate.shape[2:]
        log_uncertainty = self.uncertainty(features) + resize(coarse_uncertainty.float(), size)
        with torch.autocast(estimate.device.type, enabled=False):
            cells = functional.conv2d(estimate, self.identity + self._STEP * self.blend)
            cells = cells + functional.conv2d(resize(veil, size), self.spread)
            cells = cells + functional.conv2d(features.float(), self._STEP * self.detail)
        return cells, log_uncertainty


def _to_cells(planes: Tensor) -> Tensor:
    return functional.pixel_unshuffle(planes, CELL)


def _to_planes(cells: Tensor) -> Tensor:
    return functional.pixel_shuffle(cells, CELL)

"""The `universal` preset's UCMNet: a flare stage, a Wiener filter, then a U-Net that repairs.

Nothing in its weights belongs to one panel. The panel is the arrays of `PanelOperands`, which a
model file keeps by name, so that another can be put in their place without torch.
"""

from typing import Annotated, NamedTuple

import torch
from pydantic import BaseModel, Field
from torch import Tensor, nn
from torch.nn import functional

from underglass.contract import pictures
from underglass.model_file import ModelInfo
from underglass.vocabulary import Precision
from underglass_calibration.panel import PanelProfile
from underglass_calibration.panel.inverting.cells import CHANNELS
from underglass_calibration.panel.inverting.core import CELL
from underglass_calibration.panel.inverting.operands import (
    GAIN_TRAIT,
    PREFIX,
    WIENER_GAINS,
    PanelOperands,
    blind_operands,
    operands_of,
)
from underglass_train.rgb.context import Context
from underglass_train.rgb.layers import InFloat, conv, exact_conv, resize
from underglass_train.rgb.network import Prediction, RgbNetwork
from underglass_train.rgb.unet import Decoder, Depth, Encoder, Projection, Width
from underglass_train.rgb.universal.flare import FEATURES, Flare, FlareStage, View, shade
from underglass_train.rgb.universal.spreading import Spreader

PEAK = 1000.0
"""The brightest light that it trains on, in full scales."""
_CLIPPING = (0.9, 0.97)
"""A pixel passes from sound to clipped gradually, so that a lamp at the limit does not flicker."""
_TOE = 0.01
"""The network's pictures are sqrt(light + _TOE): near to sRGB, and smooth through black."""
_DARKEST, _BRIGHTEST = 0.002, 2.0
_NEARLY_WHITE = 0.85

Shape = tuple[Annotated[int, Field(ge=1, le=2049)], ...]


class UniversalConfig(BaseModel, frozen=True, extra="forbid"):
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
    panel: dict[str, Shape] | None = None
    """The shapes of the panel's arrays, set with it. None is the blind model's."""


class Unveiled(NamedTuple):
    """A capture without its flare, blur and noise, but still as dim as the panel left it."""

    cells: Tensor
    log_uncertainty: Tensor
    flare: Flare | None


class UniversalUcmNet(RgbNetwork):
    architecture = "ucmnet-universal"
    config_type = UniversalConfig
    config: UniversalConfig
    lowest_precision: Precision = "fp16"

    def __init__(self, config: UniversalConfig) -> None:
        super().__init__()
        self.config = config
        self.panel = _Panel(blind_operands().map(torch.from_numpy))
        if config.panel is not None:
            shapes = PanelOperands(**config.panel)
            self.panel = _Panel(shapes.map(torch.zeros))
        self.in_float = InFloat()
        self.resample = _Resampling()
        self.flare = FlareStage(config.flare_rounds) if config.flare_rounds else None
        width = config.widths[0]
        self.stem = Projection(2 * CHANNELS + 24 + (FEATURES if self.flare else 0), width)
        self.traits = conv(8, width, 1)
        self.encoder = Encoder(config.widths, config.encoder)
        self.context = Context(config)
        self.decoder = Decoder(config.widths, config.decoder)
        self.head = _Head(width)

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
        self.panel = _Panel(operands.map(torch.from_numpy)).to(self.traits.weight.device)

    def replaceable(self) -> dict[str, Tensor]:
        return {PREFIX + name: array for name, array in self.panel.operands().named().items()}

    def refine(self, estimate: Tensor) -> Prediction:
        return self._restore(estimate, self.panel.operands())

    def deployed(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        image, *arrays = inputs
        panel = PanelOperands(*arrays) if arrays else self.panel.operands()
        (restored,), (log_uncertainty,) = self._restore(image, panel)
        return restored, resize(log_uncertainty, restored.shape[2:])

    def unveil(self, captured: Tensor, panel: PanelOperands[Tensor]) -> Unveiled:
        """`panel` holds one panel, or one for each capture."""
        # The toe is added once: a filter that keeps a flat scene flat carries it through.
        whole = functional.pixel_unshuffle(captured, CELL) + (_TOE - panel.black)
        cells = whole.clamp(_DARKEST, 1 + _TOE)
        overflow = whole - cells
        view = self._view(cells, overflow)
        flare = None if self.flare is None else self.flare(view, panel)
        estimate, clues = self._estimate(cells, view, flare, panel)
        shown = estimate.clamp(_DARKEST, _BRIGHTEST).sqrt()
        features = self.stem(shown, view.shown, *clues, shift=self.traits(panel.traits))
        *skips, deepest = self.encoder(features)
        context, veil, coarse_uncertainty = self.context(deepest, shown)
        features = self.decoder(context, skips)
        size = cells.shape[2:]
        veil = self.resample.to_cells(resize(veil, size))
        repaired, highlight, log_uncertainty = self.head(features, shown, view.shown, veil)
        light = repaired * repaired - _TOE + _lamps(overflow, view, repaired, highlight)
        return Unveiled(light, log_uncertainty + resize(coarse_uncertainty.float(), size), flare)

    def _restore(self, captured: Tensor, panel: PanelOperands[Tensor]) -> Prediction:
        found = self.unveil(captured, panel)
        gain = resize(panel.gain, found.cells.shape[2:])
        cells = _mixed(panel.unmix, _times_colours(found.cells, gain))
        # A cast after this would hide the cells from the SDK, which packs frames from them.
        restored = self.in_float(functional.pixel_shuffle, cells, CELL)
        return Prediction((restored,), (found.log_uncertainty,))

    def _view(self, cells: Tensor, overflow: Tensor) -> View:
        low, high = (level + _TOE for level in _CLIPPING)
        half = self.resample.to_half(cells) - _TOE
        clipped = ((self.resample.to_half(cells.clamp(low, high)) - low) / (high - low)).relu()
        coarse_overflow = self.resample.to_coarse(overflow).relu()
        coarse, coarse_clipped = map(self.resample.to_coarse, (half, clipped))
        return View(cells.sqrt(), half, clipped, coarse, coarse_clipped, coarse_overflow)

    def _estimate(
        self, cells: Tensor, view: View, flare: Flare | None, panel: PanelOperands[Tensor]
    ) -> tuple[Tensor, list[Tensor]]:
        """The Wiener filter of the capture less its flare, and what the U-Net is told of that."""
        visible, clues = view.half, [torch.cat([view.half_clipped, 0 * view.half], 1)]
        if flare is not None:
            visible = (view.half - flare.light).clamp_min(-0.05)
            hidden = (4 * view.half_clipped + (flare.light - 1).relu()).clamp_max(1.0)
            visible = visible + hidden * (flare.fill - visible)
            clues = [torch.cat([view.half_clipped, shade(flare.light)], 1), flare.features]
        planes = functional.pixel_shuffle(visible + _TOE, 2)
        wide, share = self.in_float(_wide_part, planes, panel)
        sharp = _filter_cells(cells + self.resample.from_half(visible - view.half), panel.core)
        # The share comes last, where a GPU applies it in passing.
        return (sharp + self.resample.from_half(functional.pixel_unshuffle(wide, 2))) * share, clues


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


class _Resampling(nn.Module):
    """Between a cell's 48 samples, its 12 at half size and its 3 colours."""

    def __init__(self) -> None:
        super().__init__()
        pairs = torch.eye(2).repeat_interleave(2, dim=1)
        # Each half-size sample gives two whose mean it is, along the slope of its neighbours.
        line = torch.zeros(CELL, 6)
        for place in range(CELL):
            side = 1 if place % 2 else -1
            line[place, place // 2 + 1 : place // 2 + 4] = torch.tensor([-side / 8, 1, side / 8])
        line = line.unflatten(1, (3, 2))
        enlarge = torch.einsum("ik,ayb,cxd->iackbdyx", torch.eye(3), line, line)
        weights = {
            "halve": torch.kron(torch.eye(3), torch.kron(pairs, pairs)) / 4,
            "repeat": torch.eye(3).repeat_interleave(CELL**2, dim=0)[:, :, None, None],
            "enlarge": enlarge.reshape(CHANNELS, 12, 3, 3),
        }
        for name, weight in weights.items():
            self.register_buffer(name, weight, persistent=False)

    def to_half(self, cells: Tensor) -> Tensor:
        return _mixed(self.get_buffer("halve"), cells)

    def to_coarse(self, cells: Tensor) -> Tensor:
        samples = cells.shape[1] // 3
        return _mixed(
            torch.eye(3, device=cells.device).repeat_interleave(samples, 1) / samples, cells
        )

    def to_cells(self, colours: Tensor) -> Tensor:
        return exact_conv(colours, self.get_buffer("repeat"))

    def from_half(self, half: Tensor) -> Tensor:
        padded = functional.pad(half, (1, 1, 1, 1), mode="replicate")
        return exact_conv(padded, self.get_buffer("enlarge"))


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
        picture = estimate * self.keep(features) + _times_colours(captured, revert)
        picture = picture + (self.detail(features) + veil)
        kept = 6 * (4 * highlight - 1).sigmoid()
        return picture.clamp(0.0, _BRIGHTEST**0.5), kept, 4 * log_uncertainty


def _wide_part(planes: Tensor, panel: PanelOperands[Tensor]) -> tuple[Tensor, Tensor]:
    """Of the Wiener filter for the camera's gain, over the core's share in it; and that share."""
    knots = torch.linspace(0, 1, len(WIENER_GAINS), device=planes.device)[:, None, None]
    told = panel.traits[:, GAIN_TRAIT : GAIN_TRAIT + 1].clamp(0.0, 1.0)
    mix = (1 - (told - knots).abs() * (len(WIENER_GAINS) - 1)).relu()
    share = (mix * panel.core_shares).sum(1, keepdim=True)
    return Spreader(panel.wide_inverse, *planes.shape[2:]).filter(planes, mix / share), share


def _lamps(overflow: Tensor, view: View, repaired: Tensor, highlight: Tensor) -> Tensor:
    """The light above full scale that is a lamp's own, and not its flare."""
    # No lobe outshines its lamp, so the brightest spot within about 128 px always stays.
    peaks = functional.max_pool2d(functional.max_pool2d(view.coarse_overflow, 8), 9, 1, 4)
    share = view.coarse_overflow / (functional.interpolate(peaks, scale_factor=8.0) + 1)
    is_peak = (4 * share - 2).clamp(0.0, 1.0)
    # `highlight` is one number for a cell, of which a small lamp fills only a part.
    is_white = (repaired - _NEARLY_WHITE) / (1 - _NEARLY_WHITE)
    is_lamp = is_white.unflatten(1, (3, CELL**2)).maximum(is_peak[:, :, None]).flatten(1, 2)
    return _times_colours(overflow * is_lamp.clamp_max(1.0), highlight.maximum(is_peak))


def _mixed(matrix: Tensor, cells: Tensor) -> Tensor:
    """Mixes channels, or equal groups of them. As a convolution, it would be laid out twice."""
    with torch.autocast(cells.device.type, enabled=False):
        mixed = matrix @ cells.reshape(len(cells), matrix.shape[-1], -1)
    return mixed.reshape(len(cells), -1, *cells.shape[2:])


def _times_colours(cells: Tensor, colours: Tensor) -> Tensor:
    return (cells.unflatten(1, (3, CELL**2)) * colours[:, :, None]).flatten(1, 2)


def _filter_cells(cells: Tensor, weights: Tensor) -> Tensor:
    """`weights` is (1 or N, 48, 16, h, w): one filter for all the pictures, or one for each."""
    down, across = weights.shape[3] // 2, weights.shape[4] // 2
    padded = functional.pad(cells, (across, across, down, down), mode="replicate")
    if weights.shape[0] == 1:
        return exact_conv(padded, weights[0], groups=3)
    side_by_side = padded.flatten(0, 1)[None]
    filtered = exact_conv(side_by_side, weights.flatten(0, 1), groups=3 * len(weights))
    return filtered.reshape(cells.shape)

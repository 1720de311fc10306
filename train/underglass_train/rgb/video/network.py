"""A UCMNet for video: a running average, one round of the flare stage, a Wiener filter, a U-Net."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from pydantic import Field
from torch import Tensor, nn

from underglass.contract import Memory
from underglass.model_file import ModelInfo
from underglass.vocabulary import Precision
from underglass_calibration.panel.inverting.cells import CHANNELS
from underglass_calibration.panel.inverting.core import CELL
from underglass_calibration.panel.inverting.operands import PanelOperands
from underglass_train.rgb.context import Context
from underglass_train.rgb.layers import conv, exact_conv, resize
from underglass_train.rgb.network import Prediction
from underglass_train.rgb.unet import Decoder, Depth, Encoder, Projection, Width
from underglass_train.rgb.universal.base import (
    PanelConfig,
    PanelNetwork,
    State,
    Unveiled,
    is_peak_in,
    on_cells,
)
from underglass_train.rgb.universal.cells import (
    BRIGHTEST,
    DARKEST,
    TOE,
    View,
    grey_samples,
    in_blocks,
    shade,
    times_colours,
    to_coarse,
)
from underglass_train.rgb.universal.spreading import Spreader
from underglass_train.rgb.video.clearing import Clearing
from underglass_train.rgb.video.evidence import MARGIN
from underglass_train.rgb.video.flare import FEATURES, Flare, FlareRound, flare_kernels
from underglass_train.rgb.video.lamps import SIGN_CHANNELS, Lamps, recalled
from underglass_train.rgb.video.steadying import (
    Steadied,
    Steadying,
    apparent_gain,
    at_new_exposure,
    continuity,
)

STATE = {
    "lamps": Memory("next_lamps", len(Lamps._fields), CELL // 2, 2 * MARGIN, settles=True),
    "signs": Memory("next_signs", sum(SIGN_CHANNELS), CELL, MARGIN, settles=True),
    "before": Memory("next_before", 6, CELL, settles=True),
    "average": Memory("next_average", CHANNELS, CELL),
    "frames": Memory("next_frames", 1, CELL),
    "noise": Memory("next_noise", 2),
}


class VideoConfig(PanelConfig, frozen=True):
    widths: tuple[Width, Width, Width] = (32, 48, 64)
    """At 1/4, 1/8 and 1/16 size, as are the numbers of 3x3 convolutions below."""
    encoder: tuple[Depth, Depth, Depth] = (1, 2, 2)
    decoder: tuple[Depth, Depth, Depth] = (1, 2, 2)
    context_width: Width = 48
    tokens: Width = 64
    still_rounds: int = Field(default=6, ge=1, le=16)
    """How many rounds of the flare stage a still picture gets."""
    use_fcm: bool = True
    use_transformer: bool = True


class Watched(NamedTuple):
    """A frame up to its flare, which is all that the next frame depends on."""

    steadied: Steadied
    overflow: Tensor
    view: View
    flare: Flare
    panel: PanelOperands[Tensor]
    """With the gain that the average seems to have."""
    state: State


class VideoUcmNet(PanelNetwork):
    architecture = "ucmnet-video"
    config_type = VideoConfig
    config: VideoConfig
    output_names = (*PanelNetwork.output_names, *(memory.output for memory in STATE.values()))

    def __init__(self, config: VideoConfig) -> None:
        super().__init__(config)
        width = config.widths[0]
        self.steady = Steadying()
        self.flare = FlareRound()
        self.clear = Clearing()
        self.stem = Projection(2 * CHANNELS + 36 + FEATURES, width)
        self.traits = conv(8, width, 1)
        self.standing = Projection(2, width, zeroed=True, step=3)
        self.encoder = Encoder(config.widths, config.encoder)
        self.context = Context(config)
        self.decoder = Decoder(config.widths, config.decoder)
        self.head = _Head(width)

    def describe(self) -> ModelInfo:
        memory = {"state": STATE, "still_repeats": self.config.still_rounds}
        return super().describe().model_copy(update=memory)

    def example_inputs(self, height: int, width: int) -> dict[str, Tensor]:
        inputs = super().example_inputs(height, width)
        return inputs | dict(self.first_state(inputs["image"]))

    def deployed(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        image, *arrays = inputs
        state, arrays = dict(zip(STATE, arrays, strict=False)), arrays[len(STATE) :]
        panel = PanelOperands(*arrays) if arrays else self.panel.operands()
        state = {name: _sized(state[name], STATE[name], image) for name in STATE}
        watched = self.watch(image, panel, self.kernels(image, panel), state)
        return *self._outputs(self.repair(watched), panel), *watched.state.values()

    def refine_after(self, earlier: Sequence[Tensor], estimate: Tensor) -> Prediction:
        if not earlier:
            return self.refine(estimate)
        panel = self.panel.operands()
        return self._prediction(self.unveil_last([*earlier, estimate], panel), panel)

    def first_state(self, captured: Tensor) -> State:
        count, _, height, width = captured.shape
        shapes = {name: memory.shape(height, width)[1:] for name, memory in STATE.items()}
        return {name: captured.new_zeros(count, *shape) for name, shape in shapes.items()}

    def kernels(self, captured: Tensor, panel: PanelOperands[Tensor]) -> Spreader:
        return self.in_float(flare_kernels, panel, *(side // CELL for side in captured.shape[2:]))

    def unveil(self, captured: Tensor, panel: PanelOperands[Tensor]) -> Unveiled:
        return self.unveil_last([captured] * self.config.still_rounds, panel, is_still=True)

    def unveil_last(
        self, frames: Sequence[Tensor], panel: PanelOperands[Tensor], *, is_still: bool = False
    ) -> Unveiled:
        """The last frame of a clip. Only its own step is trained."""
        state, kernels = self.first_state(frames[0]), self.kernels(frames[0], panel)
        with torch.no_grad():
            for frame in frames[:-1]:
                state = carried(self.watch(frame, panel, kernels, state).state, float(not is_still))
        return self.repair(self.watch(frames[-1], panel, kernels, state))

    def watch(
        self, captured: Tensor, panel: PanelOperands[Tensor], kernels: Spreader, state: State
    ) -> Watched:
        return self.in_float(self._watch, captured, panel, kernels, state)

    def _watch(
        self, captured: Tensor, panel: PanelOperands[Tensor], kernels: Spreader, state: State
    ) -> Watched:
        cells, overflow = on_cells(captured, panel)
        coarse = to_coarse(cells)
        seen, was_clipped = state["before"].chunk(2, dim=1)
        going_on = continuity(coarse, seen)
        past = at_new_exposure(state["average"], was_clipped, going_on.brightening)
        frames = state["frames"] * going_on.same
        steadied = self.steady(cells, coarse, past, frames, state["noise"], panel.traits)
        panel = replace(panel, traits=apparent_gain(steadied, panel.traits))
        # Only many rounds in a row can teach the flare stage, so the picture's loss leaves it be.
        with torch.no_grad():
            view = self.resample.view(steadied.cells.detach(), overflow)
            lamps = recalled(view, state["lamps"], state["signs"], seen, going_on)
            flare = self.flare(view, panel, kernels, lamps)
        state = {
            "lamps": flare.lamps,
            "signs": flare.signs,
            "before": torch.cat([coarse, view.coarse_clipped], 1),
            "average": steadied.cells,
            "frames": steadied.frames,
            "noise": steadied.noise,
        }
        return Watched(steadied, overflow, view, flare, panel, state)

    def repair(self, watched: Watched) -> Unveiled:
        steadied, overflow, view, flare, panel, _ = watched
        cleared = self.clear(view, flare)
        cells = steadied.cells + self.resample.from_half(cleared.visible - view.half)
        cells = in_blocks(cleared.visible + TOE).lerp(cells, cleared.detail)
        shown = self._sharpened(cells, cleared.visible, panel, cleared.lamps)
        shown = shown.clamp(DARKEST, BRIGHTEST).sqrt()
        noise = 0.3 * steadied.log_variance.detach() + 3
        lamps = grey_samples(cleared.lamps)
        clues = torch.cat(
            [view.half_clipped, shade(cleared.cast), noise, lamps, 1 - cleared.sureness, flare.fit],
            1,
        )
        shift = self.traits(panel.traits) + self.standing(flare.standing)
        features = self.stem(shown, view.shown, clues, flare.features, shift=shift)
        *skips, deepest = self.encoder(features)
        context, veil, coarse_uncertainty = self.context(deepest, shown)
        broad = resize(torch.cat([veil, coarse_uncertainty.float()], 1), shown.shape[2:])
        repaired, highlight, log_uncertainty = self.head(
            self.decoder(context, skips), shown, view.shown, broad
        )
        # Of the light above full scale, only a lamp's own comes out.
        is_lamp = (4 * to_coarse(cleared.lamps) / (view.coarse_clipped + 0.01) - 2).clamp(0.0, 1.0)
        above = times_colours(overflow, (highlight * is_lamp).maximum(is_peak_in(view)))
        return Unveiled(repaired * repaired - TOE + above, log_uncertainty)


def carried(state: State, is_video: Tensor | float) -> State:
    """A still picture keeps only what settles from one round to the next. `is_video` is 0 or 1."""
    return {name: x if STATE[name].settles else x * is_video for name, x in state.items()}


def _sized(state: Tensor, memory: Memory, image: Tensor) -> Tensor:
    """Tells a tracer how the state's size follows the frame's."""
    return state.reshape(memory.shape(*image.shape[2:]))


class _Head(nn.Module):
    """Corrects the estimate, then holds it back towards the capture as far as it is unsure."""

    lowest_precision: Precision = "fp16"
    # These weights act on the picture directly, so they learn in smaller steps than the rest.
    _STEP = 0.1

    def __init__(self, width: int) -> None:
        super().__init__()
        # The features are fewer than a cell's samples, so noise needs a way around them.
        means = torch.kron(torch.eye(3), torch.full((CELL**2, CELL**2), 1 / CELL**2))
        self.register_buffer("smooth", (means - torch.eye(CHANNELS))[:, :, None, None], False)
        self.grain = nn.Parameter(torch.zeros(CHANNELS, CHANNELS, 1, 1))
        self.soften = Projection(width, CHANNELS, zeroed=True, step=3 * self._STEP, offset=0.05)
        self.detail = Projection(width, CHANNELS, zeroed=True, step=self._STEP)
        self.rest = Projection(width, 10, zeroed=True, step=3 * self._STEP)

    def forward(
        self, features: Tensor, estimate: Tensor, captured: Tensor, broad: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The picture; how much of any light above full scale to keep; and the uncertainty."""
        features = features.float()
        gain, doubt, highlight, unsure = self.rest(features).split([3, 3, 3, 1], dim=1)
        veil, broadly_unsure = broad.split([3, 1], dim=1)
        unsure = 4 * unsure + broadly_unsure
        smooth = self.get_buffer("smooth")
        # Its rows sum to nothing, so it leaves a flat cell alone.
        weight = smooth + exact_conv(self.grain, -smooth)
        correction = self.soften(features) * exact_conv(estimate, weight) + self.detail(features)
        held = (0.5 * unsure.detach() + 8 * doubt - 1).sigmoid()
        colours = (x.unflatten(1, (3, CELL**2)) for x in (estimate, correction, captured))
        estimate, correction, captured = colours
        picture = estimate * (1 + gain)[:, :, None] + correction + veil[:, :, None]
        picture = (picture + held[:, :, None] * (captured - picture)).flatten(1, 2)
        kept = 6 * (4 * highlight - 1).sigmoid()
        return picture.clamp(0.0, BRIGHTEST**0.5), kept, unsure

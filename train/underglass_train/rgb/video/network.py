"""A UCMNet for video: a running average, one round of the flare stage, a Wiener filter, a U-Net."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from pydantic import Field
from torch import Tensor

from underglass.contract import Memory
from underglass.model_file import ModelInfo
from underglass_calibration.panel.inverting.cells import CHANNELS
from underglass_calibration.panel.inverting.core import CELL
from underglass_calibration.panel.inverting.operands import PanelOperands
from underglass_train.rgb.context import Context
from underglass_train.rgb.layers import conv, resize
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
    to_coarse,
)
from underglass_train.rgb.universal.spreading import Spreader
from underglass_train.rgb.video.clearing import Clearing
from underglass_train.rgb.video.evidence import MARGIN
from underglass_train.rgb.video.flare import FEATURES, Flare, FlareRound, flare_kernels
from underglass_train.rgb.video.head import Draft, Head
from underglass_train.rgb.video.lamps import SIGN_CHANNELS, Lamps, recalled
from underglass_train.rgb.video.steadying import (
    Continuity,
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
    still_rounds: int = Field(default=4, ge=1, le=16)
    """How many rounds of the flare stage a still picture gets."""
    use_fcm: bool = True
    use_transformer: bool = True


class Glance(NamedTuple):
    """A frame, averaged with those before it."""

    steadied: Steadied
    overflow: Tensor
    view: View
    coarse: Tensor
    """The frame alone, at quarter size."""
    going_on: Continuity
    panel: PanelOperands[Tensor]
    """With the gain that the average seems to have."""


class Watched(NamedTuple):
    """A frame up to its flare, which is all that the next frame depends on."""

    glance: Glance
    flare: Flare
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
        self.head = Head(width)

    def describe(self) -> ModelInfo:
        video = {"state": STATE, "still_repeats": self.config.still_rounds, "is_scale_free": True}
        return super().describe().model_copy(update=video)

    def example_inputs(self, height: int, width: int) -> dict[str, Tensor]:
        inputs = super().example_inputs(height, width)
        return inputs | dict(self.first_state(inputs["image"]))

    def deployed(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        image, *arrays = inputs
        state, arrays = dict(zip(STATE, arrays, strict=False)), arrays[len(STATE) :]
        panel = PanelOperands(*arrays) if arrays else self.panel.operands()
        state = {name: _sized(state[name], STATE[name], image) for name in STATE}
        watched = self.watch(image, panel, self.kernels(image, panel), state)
        return *self._outputs(self.repair(self.draft(watched)), panel), *watched.state.values()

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
        return self.repair(self.draft(self.watch(frames[-1], panel, kernels, state)))

    def watch(
        self, captured: Tensor, panel: PanelOperands[Tensor], kernels: Spreader, state: State
    ) -> Watched:
        glance = self.in_float(self.glance, captured, panel, state)
        # Only many rounds in a row can teach the flare stage, so the picture's loss leaves it be.
        with torch.no_grad():
            return self.in_float(self.search, glance, kernels, state)

    def glance(self, captured: Tensor, panel: PanelOperands[Tensor], state: State) -> Glance:
        cells, overflow = on_cells(captured, panel)
        coarse = to_coarse(cells)
        seen, was_clipped = state["before"].chunk(2, dim=1)
        going_on = continuity(coarse, seen)
        past = at_new_exposure(state["average"], was_clipped, going_on.brightening)
        frames = state["frames"] * going_on.same
        steadied = self.steady(cells, coarse, past, frames, state["noise"], panel.traits)
        panel = replace(panel, traits=apparent_gain(steadied, panel.traits))
        view = self.resample.view(steadied.cells.detach(), overflow)
        return Glance(steadied, overflow, view, coarse, going_on, panel)

    def search(self, glance: Glance, kernels: Spreader, state: State) -> Watched:
        steadied, _, view, coarse, going_on, panel = glance
        past = recalled(view, state["lamps"], state["signs"], state["before"][:, :3], going_on)
        flare = self.flare(view, panel, kernels, past)
        state = {
            "lamps": flare.lamps,
            "signs": flare.signs,
            "before": torch.cat([coarse, view.coarse_clipped], 1),
            "average": steadied.cells,
            "frames": steadied.frames,
            "noise": steadied.noise,
        }
        return Watched(glance, flare, state)

    def draft(self, watched: Watched) -> Draft:
        (steadied, overflow, view, *_, panel), flare, _ = watched
        cleared = self.clear(view, flare)
        cells = steadied.cells + self.resample.from_half(cleared.visible - view.half)
        cells = in_blocks(cleared.visible + TOE).lerp(cells, cleared.detail)
        sharp = self._sharpened(cells, cleared.visible, panel, cleared.lamps)
        noise = 0.3 * steadied.log_variance.detach() + 3
        lamps = grey_samples(cleared.lamps)
        clues = (
            view.half_clipped,
            shade(cleared.cast),
            noise,
            lamps,
            1 - cleared.sureness,
            flare.fit,
        )
        return Draft(
            estimate=sharp.clamp(DARKEST, BRIGHTEST).sqrt(),
            captured=view.shown,
            clues=torch.cat(clues, 1),
            flare_features=flare.features,
            texture=cleared.texture,
            lobes=cleared.lobes,
            swell=cleared.swell,
            glow=cleared.glow,
            cores=cleared.cores,
            overflow=overflow,
            is_lamp=(4 * cleared.lit / (view.coarse_clipped + 0.01) - 2).clamp(0.0, 1.0),
            is_peak=is_peak_in(view),
            traits=panel.traits,
            standing=flare.standing,
        )

    def repair(self, draft: Draft) -> Unveiled:
        shift = self.traits(draft.traits) + self.standing(draft.standing)
        planes = draft.estimate, draft.captured, draft.clues, draft.flare_features
        *skips, deepest = self.encoder(self.stem(*planes, shift=shift))
        context, veil, coarse_uncertainty = self.context(deepest, draft.estimate)
        broad = resize(torch.cat([veil, coarse_uncertainty.float()], 1), draft.estimate.shape[2:])
        return Unveiled(*self.head(self.decoder(context, skips), draft, broad))


def carried(state: State, is_video: Tensor | float) -> State:
    """A still picture keeps only what settles from one round to the next. `is_video` is 0 or 1."""
    return {name: x if STATE[name].settles else x * is_video for name, x in state.items()}


def _sized(state: Tensor, memory: Memory, image: Tensor) -> Tensor:
    """Tells a tracer how the state's size follows the frame's."""
    return state.reshape(memory.shape(*image.shape[2:]))

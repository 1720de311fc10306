"""The network's last layers, which turn the U-Net's features into a picture."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from underglass.vocabulary import Precision
from underglass_calibration.panel.inverting.cells import CHANNELS
from underglass_calibration.panel.inverting.core import CELL
from underglass_train.rgb.layers import exact_conv
from underglass_train.rgb.unet import Projection
from underglass_train.rgb.universal.cells import (
    BRIGHTEST,
    TOE,
    Resampling,
    grey,
    grey_samples,
    in_blocks,
    local_mean,
    times_colours,
    to_coarse,
)
from underglass_train.rgb.video.clearing import surroundings

_NEARLY_WHITE = 0.8


class Draft(NamedTuple):
    """A frame without its flare, and all that the U-Net is told of it. Planes are on the cells."""

    estimate: Tensor
    captured: Tensor
    """Both are the root of the light, with the toe."""
    clues: Tensor
    flare_features: Tensor
    texture: Tensor
    lobes: Tensor
    swell: Tensor
    glow: Tensor
    cores: Tensor
    """These five are as in `Cleared`."""
    overflow: Tensor
    is_lamp: Tensor
    is_peak: Tensor
    traits: Tensor
    standing: Tensor
    """These two are for the whole frame."""


class Head(nn.Module):
    """Corrects the estimate. Where it is unsure, it fills in, or holds back towards the capture."""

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
        self.shares = Projection(width, 10, zeroed=True)
        self.fill = Projection(width, 4, zeroed=True, step=3)
        self.recolour = Projection(width, 5, zeroed=True, step=2)
        self.spare = Projection(width, 2, zeroed=True, step=3)
        self.widen = Projection(width, 1, zeroed=True, step=6)
        self.resample = Resampling()

    def forward(self, features: Tensor, draft: Draft, broad: Tensor) -> tuple[Tensor, Tensor]:
        """The light, and the logarithm of its uncertainty."""
        features = features.float()
        gain, doubt, highlight, unsure = self.rest(features).split([3, 3, 3, 1], dim=1)
        veil, broadly_unsure = broad.split([3, 1], dim=1)
        unsure = 4 * unsure + broadly_unsure
        smooth = self.get_buffer("smooth")
        # Its rows sum to nothing, so it leaves a flat cell alone.
        weight = smooth + exact_conv(self.grain, -smooth)
        softened = self.soften(features) * exact_conv(draft.estimate, weight)
        correction = softened + self.detail(features) + self._leftovers(features, draft, veil)
        picture = times_colours(draft.estimate, 1 + gain) + correction
        held = (0.5 * unsure.detach() + 8 * doubt - 1).sigmoid()
        colours, samples = to_coarse(picture), grey_samples(picture)
        filled, filling = self._filling(features, colours, unsure.detach())
        bleached, hue = self._recolouring(features, filling, unsure.detach())
        own = (1 - held) * (1 - filled)
        spared = grey((1 - held) * filled) * self._pattern(features, grey(colours), samples)
        picture = (
            times_colours(picture, own * (1 - bleached))
            + ((own * bleached)[:, :, None] * samples[:, None] + spared[:, None]).flatten(1, 2)
            + times_colours(draft.captured, held)
            + times_colours(self.resample.from_coarse(filling), (1 - held) * filled)
        )
        picture = (picture.unflatten(1, (3, -1)) + (own * bleached * hue)[:, :, None]).flatten(1, 2)
        picture = picture.maximum(self._lamps(features, draft)).clamp_max(BRIGHTEST**0.5)
        # Of the light above full scale, only a lamp's own comes out.
        kept = 6 * (4 * highlight - 1).sigmoid() * draft.is_lamp + draft.is_peak
        return picture * picture - TOE + times_colours(draft.overflow, kept), unsure

    def _lamps(self, features: Tensor, draft: Draft) -> Tensor:
        """The lamps as they were captured, which is the darkest that the picture may be.

        The U-Net may count more as a lamp, but not less: it would wipe small ones out as lobes.
        """
        cores = draft.cores * (1 + 5 * (self.widen(features) - 3).sigmoid())
        cores = functional.pixel_shuffle(cores.clamp_max(2.0), 2)
        cores = functional.interpolate(cores, scale_factor=2.0, mode="bilinear").clamp_max(1.0)
        samples = functional.pixel_unshuffle(cores, CELL)
        return (draft.captured.unflatten(1, (3, -1)) * samples[:, None]).flatten(1, 2)

    def _filling(self, features: Tensor, colours: Tensor, unsure: Tensor) -> tuple[Tensor, Tensor]:
        """How far each cell gives way to the sound ones around it, and their colour.

        A mean cannot overshoot, where a correction of a clipped lobe would leave a black spot.
        """
        spoilt, sound = self.fill(features).split([3, 1], dim=1)
        weight = (sound - 1.5 * unsure - 7).sigmoid().expand_as(spoilt)
        return (spoilt + unsure + 1).sigmoid(), surroundings(weight * colours, weight, 0.3)

    def _pattern(self, features: Tensor, level: Tensor, samples: Tensor) -> Tensor:
        """The grey detail that a filled cell keeps, against the mean of what is not white nearby.

        Before a window, a face's level is far less sure than its eyes and mouth are.
        """
        kept, trusted = self.spare(features).split(1, dim=1)
        weight = (trusted + 12 * (_NEARLY_WHITE - level)).sigmoid()
        total, weights = local_mean(local_mean(torch.cat([weight * level, weight], 1))).split(1, 1)
        usual = self.resample.from_coarse((total + 0.01 * level) / (weights + 0.01))
        return 1.5 * (kept - 1.5).sigmoid() * weight * (samples - usual)

    def _recolouring(
        self, features: Tensor, filling: Tensor, unsure: Tensor
    ) -> tuple[Tensor, Tensor]:
        """How far each cell gives up its colour, and the one that it takes, without any grey.

        Flare and JPEG spoil colours long before they spoil the detail.
        """
        spoilt, borrowed, guessed = self.recolour(features).split([1, 1, 3], dim=1)
        hue = (borrowed + 1).sigmoid() * filling + 0.03 * guessed
        return (spoilt + unsure + 2).sigmoid(), hue - grey(hue)

    def _leftovers(self, features: Tensor, draft: Draft, veil: Tensor) -> Tensor:
        """Shares of what the flare may have left. Convolutions alone learn such products slowly."""
        fine, fine_grey, of_lobes, wide, wide_grey, of_glow = self.shares(features).split(
            [1, 1, 3, 1, 1, 3], dim=1
        )
        texture, lobes = (x.unflatten(1, (3, -1)) for x in (draft.texture, draft.lobes))
        broad = veil + wide * draft.swell + wide_grey * grey(draft.swell)
        broad = broad + 0.3 * of_glow * draft.glow
        half = fine[:, None] * texture + fine_grey[:, None] * grey(texture)
        return in_blocks((half + of_lobes[:, :, None] * lobes + broad[:, :, None]).flatten(1, 2))

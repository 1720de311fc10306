"""What an RGB network is trained and validated on."""

from typing import Annotated, Literal

import torch
from pydantic import Field, model_validator
from torch import Tensor

from underglass.camera.response import Response
from underglass_calibration.panel.profile import PanelProfile
from underglass_train.recipe import DataPath, PresetOrPath, Section, Share
from underglass_train.rgb.pairs import Encoding
from underglass_train.rgb.srgb import encode_srgb

Side = Annotated[int, Field(ge=32, le=8192)]


class RgbData(Section, frozen=True):
    """The `[data]` table: real pairs, photos seen through a simulated panel, or both."""

    panel: PresetOrPath | None = None
    panels: int | None = Field(default=None, ge=2, le=20_000)
    """For the universal network, in place of `panel`: how many to invent. Each takes 3 MB."""
    photos: DataPath | None = None
    hdr: DataPath | None = None
    """For the universal network: panoramas in linear light, with their lamps unclipped."""
    people: tuple[DataPath, ...] = ()
    """For the universal network: folders of `*_depth.png`, each of a person or a hand at a wall."""
    flare_share: Share = 0.0
    """For the network for video: the share of new frames that train its flare stage."""
    rehearsals: float = Field(default=0.0, ge=0, le=16)
    """For that network, on a CPU: steps on earlier frames after each other one. It takes 5 GB."""
    pairs: DataPath | None = None
    validation: DataPath | None = None
    """Pairs that are only scored."""
    transfer: Encoding | None = None
    """How the pairs are stored. Unless told, as the profile's captures were, or else sRGB."""
    align: bool = False
    """Move pairs into line even though no profile says how their pictures should differ."""
    real_share: Share = 0.5
    """The share of a batch that is cut from the pairs, where there are photos too."""
    sizes: tuple[tuple[Side, Side], ...] = Field(default=((256, 192),), min_length=1)
    """Each batch draws one of these widths and heights."""
    pixels_per_batch: int = Field(default=4 * 256 * 192, ge=1, le=1 << 28)
    flips: tuple[Literal["horizontal", "vertical"], ...] = ()
    """The mirrorings of a pair that the panel's blur does not notice."""
    noise: float = Field(default=0.0, ge=0)
    """Standard deviation of Gaussian noise that is added to the pairs' inputs."""
    max_photos: int = Field(default=1000, ge=1)
    """Photos stay on the device, up to 3 MB each. A larger folder is thinned evenly."""
    cached_pairs: int = Field(default=32, ge=1)
    """How many pairs stay on the device; the rest are read again when drawn."""

    @model_validator(mode="after")
    def _has_examples(self) -> "RgbData":
        if (self.photos or self.hdr) and not self.is_simulated:
            raise ValueError("photos need a panel to be simulated through")
        if self.pairs is None and not self.is_simulated:
            raise ValueError("give a panel, pairs or both")
        if self.panel and self.panels:
            raise ValueError("give one panel, or a number of panels to invent, but not both")
        if self.transfer == "hdr" and self.panel is not None:
            raise ValueError("hdr pairs are tone-mapped, which no panel profile describes")
        if self.pairs is not None and self.pairs == self.validation:
            raise ValueError("validation must be other pairs than those trained on")
        return self

    @property
    def is_simulated(self) -> bool:
        return bool(self.panel or self.panels)

    def profile(self) -> PanelProfile | None:
        return None if self.panel is None else PanelProfile.load(self.panel)

    def encoding(self) -> Encoding:
        profile = self.profile()
        return self.transfer or ("srgb" if profile is None else profile.info.transfer)

    def response(self) -> Response | None:
        """The profile's, unless `transfer` contradicts it. Training is in the sensor's light."""
        profile = self.profile()
        if profile is None or self.transfer not in (None, profile.info.transfer):
            return None
        return profile.info.response

    def stored(self, light: Tensor) -> Tensor:
        """A (3, H, W) capture, from 0 to 1, as the camera would store it."""
        if (response := self.response()) is not None:
            return torch.from_numpy(response.from_light(light.float().cpu().numpy()))
        return encode_srgb(light) if self.encoding() == "srgb" else light

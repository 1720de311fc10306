"""Recipes for RGB networks."""

from pathlib import Path
from typing import Literal

import torch

from underglass.errors import SettingError
from underglass.model_file import ModelInfo
from underglass_calibration.panel.inverting.operands import scalable_kernel
from underglass_train.network import Network
from underglass_train.recipe import ModelNotes, Recipe
from underglass_train.rgb.data import RgbData
from underglass_train.rgb.losses import LossWeights
from underglass_train.rgb.network import as_rgb
from underglass_train.rgb.task import RgbTask
from underglass_train.rgb.universal.base import PanelNetwork
from underglass_train.rgb.universal.task import RoomTask
from underglass_train.rgb.video.network import VideoUcmNet
from underglass_train.rgb.video.task import ClipTask
from underglass_train.task import Task


class RgbRecipe(Recipe, frozen=True):
    kind: Literal["rgb"] = "rgb"
    data: RgbData
    loss: LossWeights = LossWeights()

    def create_task(self, network: Network, device: torch.device) -> Task:
        data = self.data
        if (profile := data.profile()) is not None or data.panels:
            network.lit_panel = None if profile is None or profile.leak is None else profile
            scales = isinstance(network, PanelNetwork)
            network.panel_kernel = scalable_kernel(profile) if profile and scales else None
        if isinstance(network, VideoUcmNet) and data.is_simulated:
            return ClipTask(network, data, self.loss, device)
        if isinstance(network, PanelNetwork) and data.is_simulated:
            return RoomTask(network, data, self.loss, device)
        if data.panels or data.hdr or not (data.photos or data.pairs):
            raise SettingError(
                f"{network.architecture} trains on photos, pairs or both; for HDR scenes, invented "
                "panels or a panel alone, start from `--init universal`"
            )
        return RgbTask(as_rgb(network), data, self.loss, device)

    def describe(self, start: ModelInfo) -> ModelInfo:
        """The panel, its sensor mode, its tint and its camera's response come from the profile."""
        profile = self.data.profile()
        camera: dict[str, object] = {"response": self.data.response()}
        if profile is not None:
            camera["panel"] = profile.info.name or Path(str(self.data.panel)).stem
            camera["panel_colours"] = profile.colours
            camera["tint"] = profile.info.tint or "correct"
            camera["sensor_mode"] = profile.info.sensor_mode
        if profile is not None or self.data.pairs is not None:
            camera["is_scale_free"] = False
            camera["camera_transfer"] = "srgb" if self.data.encoding() == "srgb" else None
        return super().describe(start.model_copy(update=camera))

    def _notes(self) -> ModelNotes:
        profile, data = self.data.profile(), self.data
        sources = [f"real pairs ({data.pairs.name})"] if data.pairs else []
        sources += [f"simulated photos ({data.photos.name})"] if data.photos else []
        sources += [f"simulated HDR scenes ({data.hdr.name})"] if data.hdr else []
        defaults = {
            "training_data": " and ".join(sources) or "generated scenes",
            "licence": profile.info.licence if profile else "",
        }
        return ModelNotes.model_validate(defaults | self.model.model_dump(exclude_unset=True))

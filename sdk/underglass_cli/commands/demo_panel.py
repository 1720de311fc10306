"""The demo's virtual panels, which come from the calibration package."""

import warnings
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from underglass import presets
from underglass.camera.state import CameraState
from underglass.errors import SettingError
from underglass.model_file import Model
from underglass.opening import refuse_options
from underglass.rgb.restorer import RgbRestorer
from underglass.run.tensorrt.cache import cache_folder
from underglass.run.tensorrt.requirements import gpu_present
from underglass.tof.frame import TofFrame
from underglass.tof.restorer import DepthRestorer
from underglass_calibration.panel import PanelProfile, PanelSimulator
from underglass_calibration.panel.simulating.shots import pair_of
from underglass_calibration.tof.simulate import VirtualPanel
from underglass_cli.commands.options import Runtime
from underglass_cli.demo.call import Call
from underglass_cli.demo.harbour import Harbour
from underglass_cli.demo.playback import Footage, Shot
from underglass_cli.demo.room import Room
from underglass_export import with_panel

Size = tuple[int, int]

_PICTURE_SIZE, _DEPTH_SIZE = (768, 432), (240, 180)
_LAMPS_SIZE = (640, 360)
"""Smaller, since a model that removes flare takes longer."""
_MILDEST_PANEL = "toled"


class Screen(NamedTuple):
    """What the display shows over the lens, as `PanelSimulator` takes it."""

    display: tuple[float, float, float]
    pwm_rows: float | None

    @property
    def state(self) -> CameraState | None:
        """What to tell the restorer; None while the screen is dark."""
        return CameraState(display=self.display) if any(self.display) else None


def universal_for(panel: str, screen: Screen, runtime: Runtime) -> Model:
    """`universal` with a panel put into it, in the precision that is quickest unless told."""
    profile = PanelProfile.load(panel)
    if screen.state is None:  # Taking the leak away costs time, even when there is none.
        profile = replace(profile, leak=None)
    model = with_panel(Model.load("universal", runtime.precision or "int8"), profile)
    if runtime.backend == "onnxruntime" or (runtime.backend == "auto" and not gpu_present()):
        return model
    # The advice to build an engine must name a file that holds this panel.
    path = cache_folder() / f"universal-{model.digest[:16]}.onnx"
    model.save(path)
    return Model.load(path)


def behind_virtual_panel(
    footage: Footage | None,
    restorer: RgbRestorer | DepthRestorer,
    panel: str | None,
    screen: Screen,
    size: Size | None,
) -> Footage:
    """`footage`, or else a generated scene of `size`, as a camera behind a panel would see it."""
    if isinstance(restorer, RgbRestorer):
        return _pictures(footage, restorer, panel or _own_panel(restorer), screen, size)
    refuse_options(
        "an RGB", {"--panel": panel is not None, "--simulate with a SOURCE": footage is not None}
    )
    if restorer.calibration is not None:
        raise SettingError("the generated scene has its own calibration; give a SOURCE with yours")
    return _depth(restorer, size or _DEPTH_SIZE)


def _own_panel(restorer: RgbRestorer) -> str:
    if restorer.info.panel in presets.profile_names():
        return restorer.info.panel
    warnings.warn(
        f"the model was not made for a preset's panel, so {_MILDEST_PANEL} stands in; give its "
        "profile with --panel",
        stacklevel=2,
    )
    return _MILDEST_PANEL


def _pictures(
    footage: Footage | None, restorer: RgbRestorer, panel: str, screen: Screen, size: Size | None
) -> Footage:
    profile = PanelProfile.load(panel)
    simulator = PanelSimulator(profile, restorer.transfer, seed=0, **screen._asdict())
    name = Path(panel).name
    if footage is not None:
        return footage.through(lambda frame: Shot(simulator.capture(frame), frame), name)
    has_lamps = restorer.info.inputs["image"].high != 1
    size = size or (_LAMPS_SIZE if has_lamps else _PICTURE_SIZE)
    scene = Call(size).lit if has_lamps else Harbour(size).unlit

    def shoot(phase: float) -> Shot:
        return Shot(*pair_of(simulator, scene(phase)))

    return Footage.generated(shoot, "rgb", size, name)


def _depth(restorer: DepthRestorer, size: Size) -> Footage:
    room, panel, rng = Room(size), VirtualPanel(*size), np.random.default_rng(0)
    restorer.calibration = panel.calibration()

    def shoot(phase: float) -> Shot:
        distance, amplitude = room.frame(phase)
        raw = panel.capture(distance, amplitude, rng)
        return Shot(TofFrame.from_raw(raw, panel.frequency_hz), distance)

    return Footage.generated(shoot, "tof", size, "diffraction, scatter and crosstalk")

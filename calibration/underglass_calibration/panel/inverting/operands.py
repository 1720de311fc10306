"""A profile as the universal network's operands, and the names that training shares with it."""

from dataclasses import replace

import numpy as np

from underglass import presets
from underglass.compile.panel.kernels import CELL, on_cells, reframe
from underglass.compile.panel.operands import DRIFT_GRID as DRIFT_GRID
from underglass.compile.panel.operands import DRIFT_STEP as DRIFT_STEP
from underglass.compile.panel.operands import GAIN_TRAIT as GAIN_TRAIT
from underglass.compile.panel.operands import MID_GREY as MID_GREY
from underglass.compile.panel.operands import PREFIX as PREFIX
from underglass.compile.panel.operands import WIENER_GAINS as WIENER_GAINS
from underglass.compile.panel.operands import PanelOperands as PanelOperands
from underglass.compile.panel.operands import beam_window as beam_window
from underglass.compile.panel.operands import noise_in as noise_in
from underglass.compile.panel.operands import operands_of_kernel as operands_of_kernel
from underglass.compile.panel.operands import radii_of
from underglass.transfer import Floats
from underglass_calibration.panel.planes import stretch
from underglass_calibration.panel.profile import PanelProfile


def operands_of(profile: PanelProfile) -> PanelOperands[Floats]:
    dimming = profile.transmission[:, None, None] * profile.shading
    black = profile.black_level
    return replace(
        operands_of_kernel(
            profile.whole_kernel(), float(profile.shot_noise[1]), float(profile.read_noise[1])
        ),
        drift=np.array([[stretch(grid, DRIFT_GRID, DRIFT_GRID) for grid in profile.drift]])
        / np.float32(DRIFT_STEP),
        black=black.repeat(CELL**2)[None, :, None, None],
        gain=1 / dimming[None],
        unmix=np.linalg.inv(profile.colour_matrix)[None].astype(np.float32),
    )


def scalable_kernel(profile: PanelProfile) -> Floats | None:
    """The kernel that a model keeps, to make its operands again for frames of another size."""
    notes = profile.info
    # A preset's panel is not the user's, so it keeps its scale at any size, as `simulate` does.
    is_preset = (
        notes.name in presets.profile_names() and notes == PanelProfile.load(notes.name).info
    )
    return None if is_preset or notes.sensor_mode.size is None else profile.whole_kernel()


def blind_operands() -> PanelOperands[Floats]:
    """For a panel that was never measured: a plain glow to take away, and nothing to sharpen."""
    radii = radii_of(96)
    glow = (1 + (radii / 6) ** 2) ** -1.25 * (1 - radii / 96).clip(0)
    kernel = 0.7 * (radii == 0) + 0.3 * glow / glow.sum()
    glowing = operands_of_kernel(np.array([kernel] * 3, np.float32), 0, 0)
    return replace(
        glowing,
        probe=np.zeros_like(glowing.probe),
        wide_inverse=np.zeros_like(glowing.wide_inverse),
        core=on_cells(reframe(np.ones((3, 1, 1), np.float32), CELL, CELL))[None],
        core_shares=np.ones_like(glowing.core_shares),
        traits=np.zeros_like(glowing.traits),
    )

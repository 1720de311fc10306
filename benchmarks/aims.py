"""Measures the presets against the aims that they miss: python -m benchmarks.aims

The scenes are simulated. An aim that is met moves into the tests, which share these measures.
"""

from functools import cache

import numpy as np

from benchmarks import depth_cases as cases
from benchmarks.camera import gain_scores, true_profile
from benchmarks.depth_accuracy import heading, row
from tests.lamp_room import grating, in_bytes, profile, room, through
from underglass import DepthRestorer, RgbRestorer, TofFrame
from underglass.compile.half import with_real_rounding
from underglass.metrics import psnr
from underglass.model_file import Model
from underglass_export import with_panel

KERNEL = grating()


@cache
def camera(pitch=14.0, precision="fp32"):
    """Blind if `pitch` is None. Shared, since opening one takes seconds."""
    model = Model.load("universal", precision)
    model = model if pitch is None else with_panel(model, profile(grating(pitch)))
    return RgbRestorer(with_real_rounding(model))


def gain(restorer, scene):
    captured, clean = in_bytes(through(scene, KERNEL)), in_bytes(scene)
    return psnr(restorer.restore(captured), clean) - psnr(captured, clean)


def flicker(scenes):
    """In levels of 255: restored, and captured."""
    captures = [in_bytes(through(scene, KERNEL)) for scene in scenes]
    both = np.array([list(map(camera().restore, captures)), captures], float)
    return np.diff(both - list(map(in_bytes, scenes)), axis=1).reshape(2, -1).std(axis=1)


def lead_at_a_high_gain():
    """In dB, over the best Wiener filter, whether it is told the gain or not."""
    untold, told, wiener = gain_scores(with_panel(Model.load("universal"), true_profile()))
    return min(told, untold) - wiener


def mesh_errors(tof, spacing, noise):
    is_wire = (cases.x % spacing == 1) | (cases.y % (2 * spacing) == 1)
    truth = np.where(is_wire, 1.0, 3.0)
    noisy = truth + np.random.default_rng(2).normal(0, noise, truth.shape)
    return np.abs(tof.restore(TofFrame.from_depth(noisy)).depth - truth)[is_wire]


def main():
    heading("Case", "Measured", "Aim")
    restored, captured = flicker([room(level) for level in np.geomspace(0.7, 4, 10)])
    row("Flicker of a lamp that starts to clip", f"{restored:.2f}", f"{captured:.2f}, as captured")
    row("Lead over a Wiener filter at a high gain", f"{lead_at_a_high_gain():.1f} dB", "over 3 dB")
    with DepthRestorer("tof", backend="onnxruntime") as tof:
        for noise in (0.01, 0.018):
            kept = (mesh_errors(tof, 3, noise) <= 0.05).mean()
            row(
                f"Wires 3 px apart that stay, in {1000 * noise:g} mm of noise", f"{kept:.0%}", "90%"
            )


if __name__ == "__main__":
    main()

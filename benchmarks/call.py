"""Scores `universal` on the demo's simulated call, and on one of its frames as a still picture.

python -m benchmarks.call [--hd]
"""

import numpy as np
import typer

from underglass import RgbRestorer
from underglass.metrics import psnr
from underglass.model_file import Model
from underglass_calibration.panel import PanelProfile, PanelSimulator
from underglass_calibration.panel.simulating.shots import pair_of
from underglass_cli.demo.call import Call
from underglass_cli.demo.playback import LOOP_FRAMES
from underglass_export import with_panel

SIZE, FRAMES, SETTLED = (640, 360), 40, 16
HD_SIZE = 1280, 720


def report(name, frames, still, truths):
    scores = [psnr(*pair) for pair in zip(frames, truths, strict=True)]
    errors = np.float32(frames[SETTLED:]) - truths[SETTLED:]
    figures = scores[0], np.mean(scores[SETTLED:]), psnr(still, truths[-1])
    flicker = np.abs(np.diff(errors, axis=0)).mean()
    print(f"| {name} |", *(f"{figure:.1f} |" for figure in (*figures, flicker)), flush=True)


def filmed(size):
    scene, panel = Call(size), PanelSimulator(PanelProfile.load("lattice"), "srgb", seed=0)
    pairs = (pair_of(panel, scene.lit(number / LOOP_FRAMES)) for number in range(FRAMES))
    return zip(*pairs, strict=True)


def play(name, model, captures, truths, downscale=None):
    with (
        RgbRestorer(model, transfer="srgb", downscale=downscale) as camera,
        camera.sequence() as call,
    ):
        report(name, list(map(call.restore, captures)), camera.restore(captures[-1]), truths)


def main(hd: bool = False):
    blind, profile = Model.load("universal"), PanelProfile.load("lattice")
    measured = with_panel(blind, profile)
    print("| | First frame | Settled | As a still | Flicker |\n|---|--:|--:|--:|--:|")
    captures, truths = filmed(HD_SIZE if hd else SIZE)
    report("Untouched", captures, captures[-1], truths)
    play("Blind", blind, captures, truths)
    play("With the panel", measured, captures, truths)
    if hd:
        play("With the panel, at full size", measured, captures, truths, downscale=1)
    else:
        rounded = with_panel(Model.load("universal", "int8"), profile)
        play("With the panel, in INT8", rounded, captures, truths)


if __name__ == "__main__":
    typer.run(main)

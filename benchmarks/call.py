"""Scores `universal` on the demo's simulated call, and on one of its frames as a still picture.

python -m benchmarks.call
"""

import numpy as np

from underglass import RgbRestorer
from underglass.metrics import psnr
from underglass.model_file import Model
from underglass_calibration.panel import PanelProfile, PanelSimulator
from underglass_calibration.panel.simulating.shots import pair_of
from underglass_cli.demo.call import Call
from underglass_cli.demo.playback import LOOP_FRAMES
from underglass_export import with_panel

SIZE, FRAMES, SETTLED = (640, 360), 40, 16


def report(name, frames, still, truths):
    scores = [psnr(*pair) for pair in zip(frames, truths, strict=True)]
    errors = np.float32(frames[SETTLED:]) - truths[SETTLED:]
    figures = scores[0], np.mean(scores[SETTLED:]), psnr(still, truths[-1])
    flicker = np.abs(np.diff(errors, axis=0)).mean()
    print(f"| {name} |", *(f"{figure:.1f} |" for figure in (*figures, flicker)), flush=True)


def main():
    profile, scene = PanelProfile.load("lattice"), Call(SIZE)
    panel = PanelSimulator(profile, "srgb", seed=0)
    pairs = (pair_of(panel, scene.lit(number / LOOP_FRAMES)) for number in range(FRAMES))
    captures, truths = zip(*pairs, strict=True)
    print("| | First frame | Settled | As a still | Flicker |\n|---|--:|--:|--:|--:|")
    report("Untouched", captures, captures[-1], truths)
    for name, model in {
        "Blind": Model.load("universal"),
        "With the panel": with_panel(Model.load("universal"), profile),
        "With the panel, in INT8": with_panel(Model.load("universal", "int8"), profile),
    }.items():
        with RgbRestorer(model, transfer="srgb") as camera, camera.sequence() as call:
            report(name, list(map(call.restore, captures)), camera.restore(captures[-1]), truths)


if __name__ == "__main__":
    main()

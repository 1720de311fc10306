"""Turns a finished run into the files of the `universal` preset.

python recipes/make_universal_preset.py runs/universal DATA --keep-fp16 3
"""

import logging
import shutil
from dataclasses import replace
from pathlib import Path

import onnx
import torch
import typer

from underglass import presets
from underglass.compile.editing import holds
from underglass.model_file import Model
from underglass_calibration.int8.frames import MOST_FRAMES, Inputs
from underglass_calibration.panel.inverting.operands import PREFIX
from underglass_export import ExportSettings, convert, convert_with_report
from underglass_export.tracing import ship_graph
from underglass_train.checkpoint import load_checkpoint
from underglass_train.draws import Draws
from underglass_train.rgb.photos import split_pictures
from underglass_train.rgb.universal.motion import Motion
from underglass_train.rgb.universal.panels import invent_panels
from underglass_train.rgb.universal.rooms import Rooms
from underglass_train.rgb.universal.simulator import RoomSimulator

# Some simulated rooms are nearly all flare, and even the float model is far off in those.
LEAST_AGREEMENT_DB = 30


def main(
    run: Path, data: Path, output: Path = presets.FOLDER, keep_fp16: int = 0, trace: bool = True
) -> None:
    logging.getLogger("onnx_ir").setLevel(logging.ERROR)  # it remarks on each panel input
    checkpoint = load_checkpoint(run / "model.safetensors")
    if trace:
        ship_graph(checkpoint.network, output)
    exact = convert(checkpoint, "fp32")
    settings = ExportSettings(keep_fp16=keep_fp16, min_agreement=LEAST_AGREEMENT_DB)
    frames = [{k: x for k, x in f.items() if k == "image" or holds(exact, k)} for f in rooms(data)]
    rounded, report = convert_with_report(with_panel_inputs(exact), "int8", frames, settings)
    print(report.agreement, list(report.layers.items())[:8], sep="\n")
    del rounded.proto.graph.input[len(exact.proto.graph.input) :]
    for model in (exact, convert(exact, "fp16"), rounded):
        model.save(output / f"universal.{model.info.precision}.onnx")
    shutil.copyfile(run / "model.safetensors", output / "universal.safetensors")


def with_panel_inputs(model: Model) -> Model:
    """Lets each calibration frame bring its own panel, so that INT8's ranges serve any."""
    proto = onnx.ModelProto()
    proto.CopyFrom(model.proto)
    proto.graph.input.extend(
        onnx.helper.make_tensor_value_info(array.name, array.data_type, [None] * len(array.dims))
        for array in proto.graph.initializer
        if array.name.startswith(PREFIX)
    )
    return replace(model, proto=proto)


def rooms(data: Path) -> list[Inputs]:
    cpu = torch.device("cpu")
    pictures = (split_pictures(data / name, MOST_FRAMES, 32)[0] for name in ("photos", "hdr"))
    simulator = RoomSimulator(Rooms(*pictures, [], cpu), invent_panels(range(MOST_FRAMES)), cpu)
    clips = (
        simulator.clip(Draws.seeded(n, 1, cpu), 288, 384, Motion()) for n in range(MOST_FRAMES)
    )
    return [
        {"image": next(clip.frames).captured.numpy()}
        | {name: array.numpy() for name, array in clip.facts.items() if name.startswith(PREFIX)}
        for clip in clips
    ]


if __name__ == "__main__":
    typer.run(main)

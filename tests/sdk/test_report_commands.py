"""`underglass evaluate`, `benchmark` and `models`."""

import json
import sys
from importlib.util import find_spec

import numpy as np
import onnx
import pytest

from tests.sdk.tiny_models import gain_model, random_frame, rgb_model
from underglass import presets
from underglass.images import write_image

AWKWARD_NAME = "<b>&$title [red].png"


@pytest.fixture(autouse=True)
def pairs(tmp_path, monkeypatch):
    """Two pairs for a model that doubles. It leaves an error of 1 in one, and of 4 in the other."""
    monkeypatch.chdir(tmp_path)
    gain_model([2, 2, 2], licence="CC0", quality={"PSNR, dB": 31.5}).save("double.onnx")
    capture = random_frame((32, 40, 3)) // 4
    for name, error in [("1.png", 1), (AWKWARD_NAME, 4)]:
        write_image(f"pairs/LQ/{name}", capture)
        write_image(f"pairs/HQ/{name}", 2 * capture + error)


def evaluate(cli, *options, model="double.onnx"):
    return json.loads(cli("evaluate", "pairs", "--model", model, "--json", *options).out)


def test_scores_for_each_picture_and_their_mean(cli):
    report = evaluate(cli)
    assert [image["name"] for image in report["files"]] == ["1.png", AWKWARD_NAME]
    assert [image["psnr"] for image in report["files"]] == pytest.approx([48.13, 36.09], abs=0.01)
    assert report["psnr"] == pytest.approx(42.11, abs=0.01)
    assert report["input_psnr"] < 20
    assert report["input_ssim"] < report["ssim"] < report["paper_ssim"] < 1


def test_the_report_names_the_peak_the_channels_and_the_encoding(cli):
    text = cli("evaluate", "pairs", "--model", "double.onnx", "--transfer", "srgb").out
    assert all(words in text for words in ("peak", "R, G and B", "srgb", "Mean", "onnxruntime"))


def test_uncertainty_is_ranked_against_the_error(cli):
    # This model's uncertainty grows with brightness, and so does the error that it leaves here.
    gain_model([1, 1, 1]).save("idle.onnx")
    assert evaluate(cli, model="idle.onnx")["uncertainty_rank_correlation"] > 0.99


def test_fp16_is_scored_with_its_rounding(cli):
    # Near 1024, FP16 has steps of 1, so adding and taking away that much wipes out a dim picture.
    nodes = [
        ("Cast", "image", "half", {"to": onnx.TensorProto.FLOAT16}),
        ("Add", "half large", "raised", {}),
        ("Sub", "raised large", "lowered", {}),
        ("Cast", "lowered", "restored", {"to": onnx.TensorProto.FLOAT}),
    ]
    rgb_model(nodes, {"large": np.float16(1024)}, precision="fp16").save("half.onnx")
    report = evaluate(cli, model="half.onnx")
    assert report["psnr"] < report["input_psnr"] - 5
    assert "uncertainty_rank_correlation" not in report


def test_a_perfect_score_is_still_strict_json(cli):
    gain_model([0, 0, 0]).save("black.onnx")
    write_image("pairs/HQ/1.png", np.zeros((32, 40, 3), np.uint8))
    assert evaluate(cli, model="black.onnx")["files"][0]["psnr"] is None


def test_a_pair_of_two_sizes_is_named(cli):
    write_image("pairs/HQ/1.png", random_frame((32, 41, 3)))
    assert cli("evaluate", "pairs", "--model", "double.onnx").refused("1.png", "40x32", "41x32")


def test_perceptual_scores_name_their_extra(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "torchvision", None)
    outcome = cli("evaluate", "pairs", "--model", "double.onnx", "--perceptual")
    missing = "torchvision" if find_spec("torch") else "torch"
    assert outcome.refused(f"{missing} is not installed", "[perceptual]")


def test_benchmark_reports_its_conditions(cli):
    options = ["--size", "64X48", "--pixel-format", "nv12", "--frames", 3, "--threads", 1]
    report = json.loads(cli("benchmark", "--model", "double.onnx", *options, "--json").out)
    assert (report["width"], report["height"], report["threads"]) == (64, 48, 1)
    assert 0 < report["p50_ms"] <= report["p99_ms"]
    text = cli("benchmark", "--model", "double.onnx", *options).out
    assert f"onnxruntime on {report['hardware']}" in text


@pytest.mark.parametrize(
    "frames", ["--dtype float32", "--pixel-format rggb --bit-depth 10", "--pixel-format p010"]
)
def test_benchmark_makes_the_frames_that_a_file_was_built_for(cli, frames):
    options = f"--size 16x8 --backend onnxruntime {frames} -o built.onnx".split()
    assert cli("build", "double.onnx", *options).status == 0
    outcome = cli("benchmark", "--model", "built.onnx", "--size", "16x8", "--frames", 2, "--json")
    assert json.loads(outcome.out)["frames"] == 2


@pytest.mark.parametrize(
    ("size", "cause"), [("720p", "1920x1080"), ("0x10", "no pixels"), ("99999x99999", "limit")]
)
def test_benchmark_refuses_a_bad_size(cli, size, cause):
    assert cli("benchmark", "--model", "double.onnx", "--size", size).refused(cause)


def test_models_describes_a_file(cli):
    text = cli("models", "double.onnx").out
    assert all(words in text for words in ("RGB", "fp32", "CC0", "PSNR, dB: 31.5"))


def test_models_tells_the_frames_curve_from_the_graphs(cli):
    gain_model(camera_transfer="srgb").save("curved.onnx")
    assert "srgb frames, which the SDK converts; the graph itself takes linear" in (
        cli("models", "curved.onnx").out
    )


def test_models_lists_each_preset(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(presets, "FOLDER", tmp_path)
    for name in ("second", "first"):
        gain_model(panel=name).save(f"{name}.fp32.onnx")
    listed = json.loads(cli("models", "--json").out)
    assert [(each["name"], each["panel"]) for each in listed] == [("first",) * 2, ("second",) * 2]

"""`train` from `universal`, and the verdict that ends every run."""

import re
from copy import deepcopy
from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
from torch.testing import assert_close

from tests.lamp_room import grating, in_bytes, profile, room, through
from tests.sdk.test_own_camera import S_CURVE
from tests.train.toy import write_recipe
from underglass import CameraState, RgbRestorer
from underglass.compile.panel.stored import stored_kernel
from underglass.images import write_image
from underglass.metrics import psnr
from underglass.model_file import Model
from underglass_export import train_model, with_panel
from underglass_train import loop
from underglass_train.checkpoint import load_checkpoint, save_checkpoint
from underglass_train.loop import train
from underglass_train.recipe_file import load_recipe
from underglass_train.rgb.data import RgbData
from underglass_train.rgb.own_camera import own_camera_recipe
from underglass_train.rgb.pairs import PairFolder
from underglass_train.verdict import OVER_START, verdict_of

BRIEFLY = ("--set", "training.validations=1", "--set", "data.sizes=[[96, 64]]")
BRIEFLY += ("--set", "data.pixels_per_batch=1")


def write_phone_pairs(folder, sides=("LQ", "HQ")):
    """Dim, hazy and soft captures, two pixels out of line."""
    for number in range(4):
        clean = np.roll(room(level=0), 50 * number, axis=1)
        captured = 0.25 * cv2.GaussianBlur(clean, (0, 0), 1.5) + 0.004
        for side, picture in zip(sides, (captured[62:126, 2:98], clean[60:124, :96]), strict=True):
            write_image(folder / side / f"{number}.png", in_bytes(picture))
    return folder


@pytest.mark.slow
def test_pairs_alone_end_in_a_model_a_verdict_and_the_next_command(cli, tmp_path):
    run = tmp_path / "my run"
    done = cli("train", "--pairs", write_phone_pairs(tmp_path), "--steps", 12, "-o", run, *BRIEFLY)
    assert done.status == 0, done.err
    assert re.search(r"Verdict: (good|usable) \(\+", done.out)
    assert f"Next: underglass restore INPUT -o OUTPUT --model '{run}/model.onnx'" in done.out
    info = Model.load(run / "model.onnx").info
    assert (info.architecture, info.is_scale_free) == ("ucmnet-video", False)


def test_swapped_pairs_leave_a_checkpoint_but_no_model(cli, tmp_path):
    pairs, run = write_phone_pairs(tmp_path, ("HQ", "LQ")), tmp_path / "run"
    done = cli("train", "--pairs", pairs, "--steps", 1, "-o", run, *BRIEFLY)
    assert done.status != 0
    assert all(word in done.err.splitlines()[-1] for word in ("unusable", "swapped", "--force"))
    assert not (run / "model.onnx").exists()
    assert cli("export", run / "model.safetensors", "-o", run / "model.onnx").refused("swapped")


def test_a_panel_alone_is_judged_in_simulation(cli, tmp_path):
    profile(grating()).save(tmp_path / "panel.npz")
    options = ("--panel", tmp_path / "panel.npz", "--steps", 1, "--no-export", "-o", tmp_path)
    done = cli("train", "--init", "universal", *options, *BRIEFLY)
    assert float(re.search(r"Verdict, in simulation: \w+ \((\S+) dB", done.out)[1]) >= 3
    assert load_checkpoint(tmp_path / "model.safetensors").info.panel == "grating"


def test_a_panel_and_photos_start_from_universal_unless_a_run_began_without(cli, tmp_path):
    write_image(tmp_path / "photos/a.png", in_bytes(room(level=0)))
    options = ("--panel", "lattice", "--photos", tmp_path / "photos", "--no-export", *BRIEFLY)
    given = {"data.panel": "lattice", "data.photos": tmp_path / "photos"}
    assert own_camera_recipe(given, tmp_path).init == "universal"
    small = ("--set", "network.architecture=ucmnet-edge")
    assert cli("train", *options, *small, "--steps", 1, "-o", tmp_path).status == 0
    assert "resuming at step 1" in cli("train", *options, "--steps", 2, "-o", tmp_path).out


@pytest.fixture(scope="module")
def tune(tmp_path_factory):
    """The options that tune a toy network, which is well short of its best."""
    folder = tmp_path_factory.mktemp("start")
    path = write_recipe(folder)
    train(load_recipe(path, overrides={"training.steps": 20}), folder)
    return "--config", path, "--no-export", "--init", folder / "model.safetensors"


def test_a_run_that_falls_below_its_start_hands_the_start_back(cli, tune, tmp_path):
    start = load_checkpoint(tune[-1])
    harmful = (
        *tune,
        "--set",
        "training.learning_rate=0.2",
        "--set",
        "training.warmup=0",
        "-o",
        tmp_path,
    )
    for steps in (1, 2):  # The second resumes, from weights that are no longer the start.
        done = cli("train", *harmful, "--steps", steps)
        assert re.search(r"Verdict: usable \(\+.*did not beat its start \(-", done.out)
        kept = load_checkpoint(tmp_path / "model.safetensors")
        assert_close(kept.network.state_dict(), start.network.state_dict(), rtol=0, atol=0)
    before = start.info.quality["validation_psnr_db"]
    after = load_checkpoint(tmp_path / "rejected.safetensors").info.quality["validation_psnr_db"]
    assert kept.info.quality["validation_psnr_db"] == pytest.approx(before)
    assert kept.info.quality["gain_over_start_db"] == pytest.approx(after - before, abs=1e-4)


@pytest.mark.parametrize(("score", "weight"), [(np.nan, np.nan), (-np.inf, 0)])
def test_a_score_that_is_not_finite_hands_the_start_back(
    cli, tune, tmp_path, monkeypatch, score, weight
):
    def diverged(path, network, info):
        network = deepcopy(network)
        next(network.parameters()).data.fill_(weight)
        quality = info.quality | {"validation_psnr_db": score}
        save_checkpoint(path, network, info.model_copy(update={"quality": quality}))

    monkeypatch.setattr(loop, "save_checkpoint", diverged)
    done = cli("train", *tune, "--steps", 1, "-o", tmp_path)
    assert re.search(r"Verdict: usable .*not finite.*starting weights", done.out)
    kept, start = (load_checkpoint(p).network for p in (tmp_path / "model.safetensors", tune[-1]))
    assert_close(kept.state_dict(), start.state_dict(), rtol=0, atol=0)
    assert (tmp_path / "rejected.safetensors").exists()


def test_a_run_that_beats_its_start_says_by_how_much(cli, tune, tmp_path):
    done = cli("train", *tune, "--steps", 20, "-o", tmp_path)
    before, after = (
        load_checkpoint(path).info.quality["validation_psnr_db"]
        for path in (tune[-1], tmp_path / "model.safetensors")
    )
    assert f"beat its start by {after - before:.2f} dB\n" in done.out
    assert "Verdict: good" in done.out
    assert not (tmp_path / "rejected.safetensors").exists()


@pytest.mark.slow
def test_a_trained_model_holds_its_panels_leak_response_and_kernel(cli, tmp_path):
    leak = np.float32(0.03 * np.eye(3)).reshape(9, 1, 1)
    lit = replace(profile(grating()), leak=leak).noted(response=S_CURVE, sensor_mode="128x96")
    lit.save(tmp_path / "lit.npz")
    options = "--panel", tmp_path / "lit.npz", "--steps", 1, "--precision", "fp16", "-o", tmp_path
    assert cli("train", *options, *BRIEFLY).status == 0
    captured = through(room(level=0), grating())[:96, :128]
    with RgbRestorer(tmp_path / "model.onnx", transfer="linear") as camera:
        dark, bright = camera.restore(captured), camera.restore(captured + 0.03)
        told = camera.restore(captured + 0.03, state=CameraState(display=(1, 1, 1)))
    assert np.abs(told - dark).mean() < 0.003 < 0.02 < np.abs(bright - dark).mean()

    # After one step, it is still much like `universal` with that panel put in.
    half = cv2.resize(captured, (64, 48), interpolation=cv2.INTER_AREA)
    frame = S_CURVE.from_light(half.transpose(2, 0, 1)).transpose(1, 2, 0)
    trained, exported = (
        Model.load(tmp_path / "model.onnx"),
        with_panel(Model.load("universal"), lit),
    )
    np.testing.assert_array_equal(stored_kernel(trained), stored_kernel(exported))
    assert psnr(*(RgbRestorer(model).restore(frame) for model in (trained, exported))) > 45


def test_pairs_and_typical_frames_pass_through_the_cameras_response(tmp_path):
    profile(grating()).noted(response=S_CURVE).save(tmp_path / "panel.npz")
    data, light = RgbData(panel=tmp_path / "panel.npz"), torch.tensor([0.3, 0.2, 0.15])
    frame = data.stored(light[:, None, None].expand(3, 8, 8)).permute(1, 2, 0).numpy()
    np.testing.assert_allclose(frame[0, 0], S_CURVE.from_light(light.numpy()), rtol=1e-5)
    for side in ("LQ", "HQ"):
        write_image(tmp_path / side / "0.png", frame)
    pairs = PairFolder(tmp_path, data.encoding(), response=data.response())
    assert_close(pairs.read(0, torch.device("cpu"))[0][0, :, 0, 0], light, rtol=0.01, atol=0)


def test_python_gets_an_unusable_verdict_without_an_error(tmp_path):
    path = write_recipe(tmp_path)
    for side in ("LQ", "HQ"):  # nothing can improve a capture that is already right
        write_image(tmp_path / "unseen" / side / "3.png", np.full((50, 70, 3), 90, np.uint8))
    trained = train_model(load_recipe(path), tmp_path / "run")
    assert (trained.verdict.grade, trained.exported) == ("unusable", None)
    assert trained.checkpoint.exists()


@pytest.mark.parametrize(
    ("scores", "grade", "gain"),
    [
        ({"validation_capture_db": 20, "validation_psnr_db": 21}, "usable", 1),
        ({"simulated_capture_mm": 100, "simulated_mae_mm": 10}, "good", 20),
        (
            {"validation_capture_db": 20, "validation_psnr_db": 19}
            | {"simulated_capture_db": 20, "simulated_psnr_db": 30},
            "unusable",
            -1,
        ),
        ({"validation_capture_db": 9, "validation_psnr_db": 8, OVER_START: -2}, "unusable", -1),
        ({"simulated_capture_mm": 100, "simulated_mae_mm": 10, OVER_START: 0}, "usable", 20),
        ({"simulated_psnr_db": 30}, "unchecked", None),
    ],
)
def test_real_pairs_outrank_the_simulation(scores, grade, gain):
    verdict = verdict_of(scores)
    assert (verdict.grade, verdict.gain_db) == (grade, gain)

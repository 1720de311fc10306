"""What `universal` must do in a room with lamps, blind and behind a panel that it never met."""

import subprocess
import sys
from functools import cache

import cv2
import numpy as np
import pytest
import torch

from benchmarks.aims import KERNEL, camera, flicker, gain, lead_at_a_high_gain
from benchmarks.lamps import calibrated, run
from tests.lamp_room import HEIGHT, WIDTH, grating, in_bytes, profile, room, through
from underglass import RgbRestorer
from underglass.compile.panel.kernels import resampled
from underglass.evaluation import evaluate
from underglass.metrics import psnr
from underglass.model_file import Model
from underglass_export import with_panel
from underglass_export.runner import Runner
from underglass_export.tracing import eager, network_to_model
from underglass_train.architectures import create_network
from underglass_train.checkpoint import load_checkpoint

SIGNALS = [(255, 30, 30), (172, 25, 25), (40, 255, 70), (40, 70, 255)]


def test_flare_goes_blind_and_more_of_it_with_the_panel():
    blind, measured = gain(camera(None), room()), gain(camera(), room())
    assert measured > blind + 2 > 2


def test_blind_a_lamp_whose_lobes_clip_gains_what_is_aimed_at():
    assert gain(camera(None), room()) > 2


def test_with_the_panel_it_gains_seven_decibels():
    assert gain(camera(), room()) > 7


def test_a_kernel_that_is_a_tenth_too_large_still_helps():
    assert gain(camera(1.1 * 14), room()) > 2


@pytest.mark.parametrize(("precision", "most_lost"), [("fp16", 0.1), ("int8", 0.3)])
def test_lower_precisions_take_the_panel_too(precision, most_lost):
    assert gain(camera(14.0, precision), room()) > gain(camera(), room()) - most_lost


@pytest.mark.parametrize("pitch", [None, 14.0])
@pytest.mark.parametrize("level", [3, 1000])
def test_a_lamp_stays_white(pitch, level):
    restored = camera(pitch).restore(in_bytes(through(room(level), KERNEL)))
    assert restored[68:73, 148:153].min() > 240


def test_so_does_a_small_one_in_a_mode_that_halves_the_frame():
    kernel = grating(12.0)
    light = through(room(600, radius=3), kernel).clip(0, 1)
    halved = cv2.resize(light, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    model = with_panel(Model.load("universal"), profile(resampled(kernel, 2)))
    assert RgbRestorer(model).restore(in_bytes(halved))[35, 75].min() > 240


def test_a_frame_without_lamps_gains_too():
    assert gain(camera(), room(level=0)) > 7


def test_a_moving_lamp_flickers_no_more_than_in_the_capture():
    restored, captured = flicker([room(place=(x, 70)) for x in np.arange(100, 107, 0.7)])
    assert restored <= captured


def test_at_a_high_gain_told_or_not_it_leads_the_best_wiener_filter():
    assert lead_at_a_high_gain() > 0.5


@pytest.mark.parametrize("colour", SIGNALS)
def test_a_traffic_light_never_vanishes(colour):
    y, x = np.mgrid[:HEIGHT, :WIDTH]
    is_lit = np.hypot(y - 90, x - 121) < 4.6
    restored = camera(None).restore(np.where(is_lit[..., None], colour, 40).astype(np.uint8))
    assert restored[is_lit][:, np.argmax(colour)].mean() > 0.85 * max(colour)


@pytest.mark.slow
def test_nor_does_it_in_hd_video_which_is_halved():
    y, x = np.mgrid[:720, :1280]
    lights = {colour: np.hypot(y - 300, x - 201 * n) < 4.6 for n, colour in enumerate(SIGNALS, 1)}
    frame = np.select([mask[..., None] for mask in lights.values()], SIGNALS, 40).astype(np.uint8)
    with camera(None).sequence() as call:
        for restored in map(call.restore, [frame] * 4):
            for colour, mask in lights.items():
                assert restored[mask][:, np.argmax(colour)].mean() > 0.85 * max(colour)


@pytest.mark.parametrize("level", [0, 150])
def test_blind_a_picture_that_needs_nothing_comes_back(level):
    picture = in_bytes(room(level))
    assert psnr(camera(None).restore(picture), picture) > 34


@cache
def linear_camera():
    return RgbRestorer(with_panel(Model.load("universal"), profile(KERNEL)), transfer="linear")


def unclipped(scene):
    return linear_camera().restore(through(scene, KERNEL))


@pytest.mark.parametrize("radius", [5, 8])
def test_light_above_full_scale_comes_out(radius):
    assert unclipped(room(50, radius=radius))[68:73, 148:153].mean() == pytest.approx(50, rel=0.3)


def test_flare_goes_from_an_unclipped_frame():
    assert psnr(in_bytes(unclipped(room(50))), in_bytes(room(50))) > 25


def test_a_small_lamp_is_not_taken_for_one_of_its_lobes():
    scene = room(300, radius=3)
    assert unclipped(scene)[70, 150, 1] >= through(scene, KERNEL)[70, 150, 1]


def released_network():
    network = create_network("ucmnet-universal", {}).eval()
    return network, network.describe()


@pytest.mark.parametrize("checkpoint", [lambda: load_checkpoint("universal"), released_network])
def test_the_shipped_graph_follows_a_checkpoints_own_weights_and_panel(checkpoint):
    network, info = checkpoint()
    network.set_panel(profile(KERNEL))
    chance = torch.Generator().manual_seed(0)
    with torch.no_grad():
        for weight in network.parameters():
            weight *= 1.02
            weight += 0.001 * torch.randn(weight.shape, generator=chance)
    frame = {"image": through(room(), KERNEL).clip(0, 1).transpose(2, 0, 1)[None].copy()}
    frame |= info.blank_state(HEIGHT, WIDTH)
    found = Runner(network_to_model(network, info).proto)(frame)["restored"]
    assert found.shape == (1, 3, HEIGHT, WIDTH)
    np.testing.assert_allclose(found, eager(network)(frame)["restored"], atol=2e-3)


@pytest.mark.slow
def test_export_puts_a_panel_in_without_torch(tmp_path):
    profile(KERNEL).save(tmp_path / "panel.npz")
    script = (
        "import sys; sys.modules['torch'] = None; from underglass_cli import main; "
        "sys.exit(main('export universal --panel panel.npz --precision int8 -o m.onnx'.split()))"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    info = Model.load(tmp_path / "m.onnx").info
    assert (info.panel, info.precision, info.licence) == ("grating", "int8", "Apache-2.0")


@pytest.mark.slow
def test_the_darkest_panel_exports_in_fp16(cli, tmp_path):
    done = cli(
        "export", "universal", "--panel", "poled", "--precision", "fp16", "-o", tmp_path / "m.onnx"
    )
    assert done.status == 0, done.err


def test_a_model_with_its_panel_in_its_weights_takes_no_other(cli, tmp_path):
    done = cli("export", "toled", "--panel", "lattice", "-o", tmp_path / "m.onnx")
    assert done.refused("takes no other", "universal")


@pytest.fixture(scope="module", params=["grid", "diamond"])
def lamp_set(request, shared, tmp_path_factory):
    """The scores of a model that the commands made from the point shots alone."""
    data, folder = shared / "data/lamps" / request.param, tmp_path_factory.mktemp("lamps")
    run("export", "universal", "--panel", calibrated(data, folder), "-o", folder / "m.onnx")
    return evaluate(folder / "m.onnx", data / "val")


@pytest.mark.slow
def test_every_picture_of_a_lamp_set_gains(lamp_set):
    assert min(each["psnr"] - each["input_psnr"] for each in lamp_set.files.values()) > 2


@pytest.mark.slow
def test_a_lamp_set_gains_what_is_aimed_at(lamp_set):
    assert lamp_set.mean["psnr"] > lamp_set.mean["input_psnr"] + 7

"""`universal` as a model file: it remembers in the SDK as it does in torch."""

from functools import cache

import pytest
import torch

from benchmarks.bounds import cost_of
from tests.lamp_room import grating, in_bytes, profile, room, through
from underglass import Camera, RgbRestorer
from underglass.compile.half import with_real_rounding
from underglass.metrics import psnr
from underglass.model_file import Model
from underglass_export import with_panel
from underglass_export.tensorrt import lower
from underglass_train.checkpoint import load_checkpoint
from underglass_train.rgb.srgb import decode_srgb

KERNEL = grating()
SCENE = room(20)
FRAMES = [in_bytes(through(SCENE, KERNEL, seed)) for seed in range(6)]


@cache
def model(precision="fp32"):
    return with_panel(Model.load("universal", precision), profile(KERNEL))


@cache
def camera():
    return RgbRestorer(model())


def in_a_sequence(restorer):
    with restorer.sequence() as call:
        return [call.restore(frame) for frame in FRAMES]


@torch.no_grad()
def in_torch(frames):
    network = load_checkpoint("universal").network
    network.set_panel(profile(KERNEL))
    *earlier, last = (decode_srgb(torch.tensor(x).permute(2, 0, 1)[None] / 255) for x in frames)
    return in_bytes(network.restore(last, earlier)[0].permute(1, 2, 0).numpy())


def test_a_still_picture_is_restored_as_in_torch():
    assert psnr(camera().restore(FRAMES[0]), in_torch(FRAMES[:1])) > 50


def test_a_sequence_is_restored_as_in_torch_and_gains_from_time():
    first, *_, last = in_a_sequence(camera())
    assert psnr(last, in_torch(FRAMES)) > 50
    assert psnr(last, in_bytes(SCENE)) > psnr(first, in_bytes(SCENE))


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_lower_precisions_remember_as_well(precision):
    rounded = with_real_rounding(model(precision))
    exact, found = (in_a_sequence(each)[-1] for each in (camera(), RgbRestorer(rounded)))
    assert psnr(found, in_bytes(SCENE)) > psnr(exact, in_bytes(SCENE)) - 0.3


@pytest.mark.slow
def test_at_half_size_a_sequence_keeps_most_of_its_gain():
    halved = RgbRestorer(model(), downscale=2)
    before, full, half = (
        psnr(frames[-1], in_bytes(SCENE))
        for frames in (FRAMES, in_a_sequence(camera()), in_a_sequence(halved))
    )
    assert half - before > 0.5 * (full - before)


@pytest.mark.slow
def test_a_frame_of_a_sequence_costs_fourteen_billion_multiplications_at_1080p():
    assert cost_of(lower(model(), Camera(1920, 1080, downscale=1))).multiply_adds < 14e9

"""What the video network makes of a frame before it repairs it; and training on clips."""

from functools import cache

import numpy as np
import pytest
import torch
from torch.nn import functional

from tests.lamp_room import grating, in_bytes, profile, room, through
from underglass.errors import FrameError
from underglass.video import write_video
from underglass_train.architectures import create_network
from underglass_train.checkpoint import load_checkpoint
from underglass_train.rgb.data import RgbData
from underglass_train.rgb.losses import LossWeights
from underglass_train.rgb.pairs import PairFolder
from underglass_train.rgb.task import RgbTask
from underglass_train.rgb.universal.cells import TOE
from underglass_train.rgb.video.evidence import in_frame
from underglass_train.rgb.video.following import flow_between, moved
from underglass_train.rgb.video.network import STATE
from underglass_train.rgb.video.steadying import continuity
from underglass_train.rgb.video.task import ClipTask

CPU = torch.device("cpu")
KERNEL = grating()


def planes(picture):
    return torch.from_numpy(picture).float().permute(2, 0, 1)[None]


@cache
def trained():
    network = load_checkpoint("universal").network
    network.set_panel(profile(KERNEL))
    return network


@torch.no_grad()
def watch(scenes):
    network, panel, watched = trained(), trained().panel.operands(), []
    frames = [planes(through(scene, KERNEL, seed).clip(0, 1)) for seed, scene in enumerate(scenes)]
    state, kernels = network.first_state(frames[0]), network.kernels(frames[0], panel)
    for frame in frames:
        watched.append(network.watch(frame, panel, kernels, state))
        state = watched[-1].state
    return watched


@cache
def a_second_of(level):
    return watch([room(level)] * 30)


def light_of_lamp(level):
    return (through(room(level), KERNEL) - through(room(0), KERNEL)).sum()


@pytest.mark.parametrize("level", [8, 150])
def test_it_finds_how_bright_a_lamp_is(level):
    true = light_of_lamp(level)
    found = 4 * in_frame(a_second_of(level)[-1].flare.sources, 2).sum().item()
    assert found == pytest.approx(true, rel=0.3)
    assert 4 * a_second_of(level)[-1].flare.sources.sum().item() == pytest.approx(true, rel=0.3)


MISSED = pytest.mark.xfail(strict=True, reason="a dim lamp settles too bright")


@pytest.mark.parametrize("level", [pytest.param(8, marks=MISSED), 150])
def test_later_frames_improve_on_the_first(level):
    true = light_of_lamp(level)
    first, *_, last = (4 * x.flare.sources.sum().item() / true for x in a_second_of(level))
    assert abs(last - 1) < abs(first - 1)


def test_it_tells_a_lamp_from_its_clipped_lobes():
    first, *_, last = (in_frame(x.flare.sources, 2)[0, 1] for x in a_second_of(150))
    lamp = slice(32, 38), slice(72, 78)
    assert first[lamp].sum() / first.sum() < 0.85 < last[lamp].sum() / last.sum()


@pytest.mark.parametrize("step", [(0, 0), (2, 0), (-3, 7)])
def test_the_lamps_follow_a_camera_that_turns(step):
    scene = planes(room(2, radius=8))
    before, now = (x[..., 16:-16, 16:-16] for x in (scene, scene.roll(step, (2, 3))))
    flow = flow_between(*(functional.avg_pool2d(x.clamp_max(1), 4) for x in (before, now)))
    was, true = (functional.avg_pool2d((x - 1).relu(), 2) for x in (before, now))
    assert (moved(was, flow) - true).abs().sum() < 0.2 * true.sum()


def test_a_lamp_that_goes_off_leaves_no_flare_in_that_frame():
    *_, lit, dark = watch([room(40)] * 4 + [room(0)])
    assert dark.flare.light.max() < 0.01 < lit.flare.light.max()


@pytest.mark.parametrize("brightening", [1.0, 1.02])
def test_a_still_scene_is_averaged_whatever_the_exposure_does(brightening):
    scenes = [room(0) * brightening**frame for frame in range(8)]
    mean = planes(np.mean([through(scenes[-1], KERNEL, seed) for seed in range(20, 40)], 0))
    alone, last = (
        (functional.pixel_shuffle(watch(clip)[-1].glance.steadied.cells, 4) - 0.01 - mean).std()
        for clip in (scenes[-1:], scenes)
    )
    assert last < 0.65 * alone


@pytest.mark.parametrize("level", [1, 0.05])
def test_a_change_of_exposure_is_measured_in_dim_scenes_too(level):
    before = functional.avg_pool2d(planes(level * room(0)), 4)
    found = continuity(1.2 * before + TOE, before + TOE)
    assert found.brightening.flatten().tolist() == pytest.approx([1.2] * 3, abs=0.025)


@pytest.mark.parametrize("scale", [1, 6])
def test_a_camera_that_turns_is_no_cut_at_any_size(scale):
    scene = functional.interpolate(planes(room(0)), scale_factor=scale)
    before, now = (functional.avg_pool2d(x, 4) + TOE for x in (scene, scene.roll(8 * scale, 3)))
    assert continuity(now, before).same.item() == 1
    assert continuity(now.flip(2), before).same.item() == 0


def test_a_hand_leaves_no_trail():
    covered = room(0)
    covered[60:120, 100:140] = 0.5
    last, alone = (
        watch(clip)[-1].glance.view.coarse for clip in ([covered] * 6 + [room(0)], [room(0)])
    )
    assert (last - alone).abs().max() < 0.015


def test_a_cut_leaves_nothing_of_the_last_scene():
    other = room(0)[::-1, ::-1] ** 0.5
    after_lamp, after_dark = (watch([room(level)] * 3 + [other])[-1] for level in (150, 0))
    for name in STATE:
        torch.testing.assert_close(after_lamp.state[name], after_dark.state[name])


@pytest.mark.parametrize("flare_share", [0, 1])
def test_a_step_trains_the_flare_or_the_rest_from_the_state_that_its_clip_left(
    tmp_path, flare_share
):
    profile(KERNEL).save(tmp_path / "panel.npz")
    sizes = {"sizes": ((64, 64),), "pixels_per_batch": 2 * 64 * 64}
    data = RgbData(panel=tmp_path / "panel.npz", flare_share=flare_share, **sizes)
    network = create_network("ucmnet-video", {})
    task = ClipTask(network, data, LossWeights(), CPU)
    first = task.batch(0)
    task.loss(first)["loss"].backward()
    slopes = {name: x.grad for name, x in network.named_parameters() if x.grad is not None}
    assert all(slope.isfinite().all() for slope in slopes.values())
    assert {name.startswith("flare.") for name in slopes} == {bool(flare_share)}
    assert slopes["flare.decide.weight" if flare_share else "head.detail.weight"].any()
    second = task.batch(0)
    assert torch.equal(first["panel.traits"], second["panel.traits"])
    assert second["before"].any()
    assert not first["before"].any()


def test_rehearsals_train_the_repair_alone_on_matching_parts_of_earlier_frames(tmp_path):
    profile(KERNEL).save(tmp_path / "panel.npz")
    sizes = {"sizes": ((256, 192),), "pixels_per_batch": 1}
    data = RgbData(panel=tmp_path / "panel.npz", flare_share=0.5, rehearsals=2, **sizes)
    network = create_network("ucmnet-video", {})
    task, trained = ClipTask(network, data, LossWeights(), CPU), []
    for seed in range(6):
        network.zero_grad()
        task.loss(batch := task.batch(seed))["loss"].backward()
        slopes = network.named_parameters()
        trained.append({name.split(".")[0] for name, x in slopes if x.grad is not None})
    repair = {"stem", "traits", "standing", "encoder", "context", "decoder", "head"}
    assert trained == [repair | {"steady", "clear"}, repair, repair, {"flare"}, repair, repair]
    assert batch["clean"].shape == (4, 3, 160, 192)
    seen = functional.pixel_shuffle(batch["draft.captured"], 4) ** 2 - TOE
    assert functional.avg_pool2d(seen - batch["captured"][0].clamp(0, 1), 4).abs().mean() < 0.003


def test_decisions_that_run_past_their_limits_are_pulled_back(tmp_path):
    profile(KERNEL).save(tmp_path / "panel.npz")
    data = RgbData(
        panel=tmp_path / "panel.npz", flare_share=1, sizes=((64, 64),), pixels_per_batch=1
    )
    network = create_network("ucmnet-video", {})
    task, bias = ClipTask(network, data, LossWeights(), CPU), network.flare.decide.bias
    bias.data.fill_(-100)
    task.loss(task.batch(0))["loss"].backward()
    assert (bias.grad < 0).all()


def write_clip(path, levels):
    path.parent.mkdir(exist_ok=True)
    with write_video(path, 30) as writer:
        for number, level in enumerate(levels):
            writer.write(in_bytes(np.full((64, 96, 3), level)), number / 30)


def test_pairs_of_clips_give_each_frame_with_those_before_it(tmp_path):
    levels = np.linspace(0.1, 0.8, 12)
    write_clip(tmp_path / "LQ/call.mp4", levels / 2)
    write_clip(tmp_path / "HQ/call.mkv", levels)
    data = RgbData(pairs=tmp_path, sizes=((64, 64),), pixels_per_batch=1)
    task = RgbTask(create_network("ucmnet-video", {}), data, LossWeights(), CPU)
    for batch in map(task.batch, range(3)):
        names = "earlier0", "earlier1", "earlier2", "estimate"
        last = np.abs(levels - batch["clean"].mean().item()).argmin()
        assert last in (3, 7)  # The end of the clip is kept aside.
        found = [batch[name].mean().item() for name in names]
        assert found == pytest.approx(levels[last - 3 : last + 1] / 2, abs=0.012)
    assert task.loss(batch)["loss"].isfinite()
    assert "validation_psnr_db" in task.validate()


def test_clips_of_two_lengths_are_refused(tmp_path):
    write_clip(tmp_path / "LQ/call.mp4", [0.2] * 6)
    write_clip(tmp_path / "HQ/call.mp4", [0.4] * 5)
    with pytest.raises(FrameError, match=r"has 6 frames and .*call\.mp4 has 5; cut them"):
        PairFolder(tmp_path, "srgb")

"""The simulator that trains the universal network, and the network before any training."""

from itertools import islice

import numpy as np
import pytest
import torch

from tests.lamp_room import TRANSMISSION, grating, in_bytes, profile, room, through
from underglass.errors import FrameError, SettingError
from underglass.images import write_image
from underglass.metrics import psnr
from underglass_train.architectures import create_network
from underglass_train.draws import Draws
from underglass_train.rgb.universal.camera import Noise, Processing
from underglass_train.rgb.universal.motion import Motion, Sway
from underglass_train.rgb.universal.optics import MARGIN, Optics
from underglass_train.rgb.universal.panels import REACH, invent_panel
from underglass_train.rgb.universal.people import figure_files, figures
from underglass_train.rgb.universal.rooms import Layers, Rooms
from underglass_train.rgb.universal.simulator import RoomSimulator
from underglass_train.rgb.universal.spreading import Spreader

CPU = torch.device("cpu")
KERNEL = grating()


def draws(seed=0, count=1):
    return Draws.seeded(seed, count, CPU)


def arrived(place, enlargement=0.0):
    """From one lamp at 100 times full scale, in a 160 px frame."""
    scene = torch.zeros(1, 3, 160 + 2 * MARGIN, 160 + 2 * MARGIN)
    scene[..., MARGIN + place[0], MARGIN + place[1]] = 100
    drift = torch.tensor([enlargement / 0.045, 0]).reshape(1, 2, 1, 1)
    return Optics.draw(scene, torch.from_numpy(KERNEL)[None], drift, draws()).through(scene)


def test_an_invented_panel_throws_red_further_than_blue():
    panel = invent_panel(3)
    np.testing.assert_allclose(panel.kernel.sum(axis=(1, 2)), 1, atol=1e-4)
    radii = np.hypot(*np.mgrid[-REACH : REACH + 1, -REACH : REACH + 1])
    red, _, blue = (radii.flat[(plane * (radii > 4)).argmax()] for plane in panel.kernel)
    assert red / blue == pytest.approx(610 / 465, rel=0.1)
    assert not np.allclose(panel.kernel, invent_panel(4).kernel, atol=1e-3)


def test_a_lamp_keeps_its_light_and_its_lobes_follow_the_drift():
    def second_lobe(enlargement):
        light = arrived((80, 80), enlargement).light[0]
        assert light.sum((1, 2)).tolist() == pytest.approx([100] * 3, rel=0.03)
        row = light[1, 80, 102:116]
        return 22 + (row * torch.arange(14)).sum().item() / row.sum().item()

    assert second_lobe(0) == pytest.approx(28, abs=0.7)
    assert second_lobe(0.1) == pytest.approx(1.1 * second_lobe(0), abs=0.5)


def test_a_lamp_outside_the_frame_casts_flare_into_it():
    light, flare = arrived((80, -10))
    assert flare.sum().item() == pytest.approx(light.sum().item(), rel=0.01)
    assert flare.sum() > 10


def test_noise_has_the_variance_that_was_asked_for():
    noise = Noise.draw(torch.tensor(1e-3), torch.tensor(5e-4), draws(count=32))
    noisy = noise.added_to(torch.full((32, 3, 64, 64), 0.5), draws(1, 32))
    assert noisy.var((2, 3)).median() == pytest.approx(1e-3, rel=0.15)


def lit_room(count):
    light = torch.from_numpy(room(level=0)).float().permute(2, 0, 1)
    return light[None].expand(count, -1, -1, -1)


def test_a_phones_capture_has_the_look_of_its_clean_picture():
    light, phone = lit_room(8), Processing.draw(torch.tensor(False), draws(count=8))
    errors = phone.captured(light) - phone.clean(light)
    assert 0 < errors.abs().mean() < 0.3 * (phone.clean(light) - light).abs().mean()


def test_a_calibrated_cameras_curve_is_mostly_undone():
    grey = lit_room(16).mean(1, keepdim=True).expand(-1, 3, -1, -1)
    unknown, known = (
        (Processing.draw(torch.tensor(is_known), draws(count=16)).clean(grey) - grey).abs().mean()
        for is_known in (False, True)
    )
    assert 0 < known < 0.4 * unknown


def test_in_a_clip_a_person_hides_a_lamp_and_another_goes_off():
    dark = torch.zeros(1, 3, 8, 40)
    layers = Layers(dark.clone(), dark.clone(), dark[:, :1], torch.zeros(1, 4, 8, 40))
    layers.room[..., 4, 20], layers.switched[..., 4, 5], layers.person[:, 3, :, 8:12] = 50, 30, 1
    motion = Motion(person=(Sway(), Sway(1000, 5)), switches=(1,))
    scenes = [scene[0, 0, 4] for scene, *_ in islice(motion.play(layers), 4)]
    assert [round(scene[20].item()) for scene in scenes] == [50, 50, 0, 50]
    assert [scene[5].item() for scene in scenes] == [30, 0, 0, 0]


def test_a_person_is_cut_from_a_slanting_wall(tmp_path):
    depth = 1 / np.linspace(1 / 1200, 1 / 2400, 320)[None].repeat(240, 0)
    depth[60:, 200:280] = 1400
    write_image(tmp_path / "0_depth.png", depth.astype(np.uint16))
    (figure,) = figures(figure_files([tmp_path]), 0)
    np.testing.assert_array_equal(figure[..., 0], depth == 1400)
    with pytest.raises(SettingError, match=r"holds no \*_depth\.png"):
        figure_files([tmp_path / "elsewhere"])


def test_a_clip_depends_on_its_seed_alone_and_has_lamps(tmp_path):
    write_image(tmp_path / "photo.png", in_bytes(room(level=0)))
    rooms = Rooms([tmp_path / "photo.png"], [], [], CPU)
    simulator = RoomSimulator.of(rooms, profile(KERNEL), CPU)
    first, again, other = (
        next(simulator.clip(draws(seed, 4), 64, 96, Motion()).frames) for seed in (0, 0, 1)
    )
    assert torch.equal(first.captured, again.captured)
    assert not torch.equal(first.captured, other.captured)
    assert max(first.clean().max(), other.clean().max()) > 4


def test_a_panorama_must_hold_light(tmp_path):
    write_image(tmp_path / "room.png", in_bytes(room()))
    with pytest.raises(FrameError, match=r"room\.png is not an HDR picture"):
        Rooms([tmp_path / "room.png"], [tmp_path / "room.png"], [], CPU)


def test_spreading_is_convolution_and_nothing_wraps_around():
    kernels, light = torch.rand(1, 9, 15, 15), torch.rand(1, 3, 20, 26)
    found = Spreader(kernels, 20, 26).flare(light, torch.zeros(1, 2, 20, 26))
    weights = kernels[0, :3, None].flip(2, 3)
    torch.testing.assert_close(found, torch.conv2d(light, weights, padding=7, groups=3))


def test_tracing_gives_the_slopes_of_spreading():
    kernels, (light, planes) = torch.rand(1, 9, 15, 15), torch.rand(2, 1, 3, 20, 26)
    spreader, drift = Spreader(kernels, 20, 26), torch.zeros(1, 2, 20, 26, requires_grad=True)
    (spreader.flare(light.requires_grad_(), drift) * planes).sum().backward()
    of_light, of_drift = spreader.trace(planes)
    torch.testing.assert_close(of_light, light.grad, rtol=1e-4, atol=1e-4)
    torch.testing.assert_close(of_drift * light.sum(1), drift.grad, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("architecture", "settings"),
    [
        ("ucmnet-universal", {}),
        ("ucmnet-universal", {"flare_rounds": 0, "use_transformer": False}),
        ("ucmnet-video", {}),
    ],
)
def test_an_untrained_network_is_the_panels_inverse(architecture, settings):
    network = create_network(architecture, settings).eval()
    network.set_panel(profile(KERNEL))
    scene = room(level=0)
    captured = through(scene, KERNEL)
    with torch.no_grad():
        restored = network.restore(torch.from_numpy(captured).permute(2, 0, 1)[None])
    brightened = psnr(in_bytes(captured / TRANSMISSION), in_bytes(scene))
    assert psnr(in_bytes(restored[0].permute(1, 2, 0).numpy()), in_bytes(scene)) > brightened + 5

import numpy as np
import pytest

from tests.calibration import invented_panel as panel
from underglass.images import write_image
from underglass_calibration.panel import PanelProfile, calibrate_from_kernel
from underglass_calibration.panel.planes import reframe

KERNEL = panel.point_spread(40).astype(np.float32)
TRUTH = (KERNEL / KERNEL.sum(axis=(0, 1))).transpose(2, 0, 1)


@pytest.mark.parametrize("name", ["psf.npy", "psf.exr", "psf.tif"])
def test_a_kernel_at_any_scale_and_off_the_middle_is_kept_as_linear_light(cli, tmp_path, name):
    path, stored = tmp_path / name, 900 * np.pad(KERNEL, ((7, 0), (0, 13), (0, 0)))
    (np.save if name.endswith("npy") else write_image)(path, stored)
    options = ("--transmission", *panel.TINT, "-o", tmp_path / "panel.npz")
    assert cli("calibrate", "panel", "--kernel", path, *options).status == 0
    profile = PanelProfile.load(tmp_path / "panel.npz")
    np.testing.assert_allclose(reframe(profile.whole_kernel(), 40, 40), TRUTH, atol=1e-6)
    np.testing.assert_allclose(profile.transmission, panel.TINT, rtol=1e-3)
    assert profile.info.transfer == "srgb"


def test_a_profile_that_cannot_follow_other_sizes_says_so(cli, tmp_path):
    np.save(tmp_path / "psf.npy", KERNEL)
    words = "calibrate", "panel", "--kernel", tmp_path / "psf.npy", "-o", tmp_path / "panel.npz"
    assert "--sensor-mode WxH" in cli(*words).out
    assert "--sensor-mode WxH" not in cli(*words, "--sensor-mode", "320x240").out
    assert PanelProfile.load(tmp_path / "panel.npz").info.sensor_mode.size == (320, 240)


def test_one_plane_serves_every_colour_and_a_labs_noise_leaves_no_negative_light():
    noisy = TRUTH[1] + np.random.default_rng(0).normal(0, 2e-5, TRUTH[1].shape)
    found = calibrate_from_kernel(noisy).profile.whole_kernel()
    assert found.min() >= 0
    np.testing.assert_allclose(reframe(found, 40, 40), [TRUTH[1]] * 3, atol=2e-4)


def test_a_clipped_kernel_is_warned_of():
    for top, count in ((1, 0), (0.005, 1)):
        warnings = calibrate_from_kernel(KERNEL.clip(0, top)).warnings
        assert sum("clipped" in warning for warning in warnings) == count


@pytest.mark.parametrize(
    ("kernel", "words"),
    [
        (TRUTH, "(H, W, 3)"),
        (KERNEL[0, :, 0], "(H, W, 3)"),
        (KERNEL.astype(complex), "intensity"),
        (np.log(KERNEL), "logarithm"),
        (KERNEL * [1, 1, 0], "black"),
        (KERNEL * np.nan, "NaN"),
        (np.fft.ifftshift(KERNEL, (0, 1)), "fftshift"),
    ],
)
def test_what_is_no_kernel_is_refused(cli, tmp_path, kernel, words):
    np.save(tmp_path / "psf.npy", kernel)
    output = tmp_path / "panel.npz"
    assert cli("calibrate", "panel", "--kernel", tmp_path / "psf.npy", "-o", output).refused(words)
    assert not output.exists()

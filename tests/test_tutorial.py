"""Follows the tutorial in a shell, as it is written. `.ci/install` covers its installs."""

import shutil
import subprocess

import numpy as np
import pytest

from docs.pictures import STEPS, follow, link_native
from tests.native.conftest import installed  # noqa: F401
from tests.native.tools import require
from underglass import RgbRestorer
from underglass.images import read_image
from underglass.metrics import psnr
from underglass_calibration.panel import PanelProfile

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    """The reader's folder before the last step, which is the only one to need a compiler."""
    folder = tmp_path_factory.mktemp("tutorial")
    (folder / "said.txt").write_text("".join(follow(step, folder) for step in STEPS[:-1]))
    return folder


def test_the_shots_give_back_the_panel_that_they_were_taken_through(clone):
    found, true = PanelProfile.load(clone / "panel.npz"), PanelProfile.load("lattice")
    np.testing.assert_allclose(found.transmission, true.transmission, rtol=0.02)
    peaks = (profile.whole_kernel().max(axis=(1, 2)) for profile in (found, true))
    np.testing.assert_allclose(*peaks, rtol=0.1)
    assert "Verdict: good" in (clone / "said.txt").read_text()


def test_the_python_app_restores_every_scene(clone):
    for name in ("0.png", "1.png", "2.png"):
        before, truth, after = (
            read_image(clone / side / name)
            for side in ("shots/scenes/LQ", "shots/scenes/HQ", "clean")
        )
        assert psnr(after, truth) > psnr(before, truth) + 3


def test_c_and_gstreamer_give_the_frames_that_python_gives(clone, installed):  # noqa: F811
    require("gstreamer-video-1.0")
    inspect = shutil.which("gst-inspect-1.0")
    if not inspect or subprocess.run([inspect, "--exists", "pngdec"]).returncode:
        pytest.skip("needs GStreamer's tools and good plugins, which .ci/native installs")
    link_native(clone, installed.prefix)
    follow(STEPS[-1], clone)
    with RgbRestorer(clone / "model.onnx") as camera, camera.sequence() as video:
        # `ug_restore` takes a still picture, and the element a video's first frame.
        for name, scene, python in (("c.ppm", "1.png", camera), ("gst.png", "2.png", video)):
            expected = python.restore(read_image(clone / "shots/scenes/LQ" / scene))
            assert np.abs(read_image(clone / "clean" / name).astype(int) - expected).max() <= 1


def test_shoot_leaves_real_shots_alone(cli, clone):
    assert cli("shoot", "-o", clone / "shots").refused("not empty")

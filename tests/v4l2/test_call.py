"""Follows "A video call" and the README exactly, up to frames on a virtual camera.

`.ci/install` and `.ci/native` cover their installs.
"""

import shlex
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from tests.calibration.live_double import LiveCamera, Person
from tests.calibration.point_rig import WEBCAM, Rig, grating
from tests.native.tools import ROOT, assert_within_a_level, graph
from tests.sdk.tiny_models import gain_model
from tests.test_docs import blocks
from tests.v4l2.guest import SIZE
from underglass import Camera, RgbRestorer
from underglass.metrics import psnr
from underglass.rgb.packing import pack
from underglass_cli.demo.call import Call

pytestmark = pytest.mark.slow

WIDTH, HEIGHT = 640, 360
PAGE, README = ROOT / "docs/call.md", ROOT / "README.md"


def lines(page, *starts):
    script = "".join(blocks(page, "sh")).replace("\\\n", "")
    return [line for line in script.splitlines() if line.startswith(starts)]


def assert_restored_frames_arrive(page, launch, gstreamer):
    """From the kernel's test camera. A tiny model serves, as `universal` is too slow there."""
    width, height = SIZE
    graph(gain_model(transfer="srgb"), *SIZE, "yuyv", smoothing=True, path="webcam.onnx")
    Path("build").mkdir()
    Path("build/install").symlink_to(gstreamer.prefix)
    export, modprobe, pipeline = lines(page, "export ", "sudo modprobe", "gst-launch")
    caps = f"video/x-raw,format=YUY2,width={width},height={height}"
    grab = f"timeout 400 gst-launch-1.0 v4l2src num-buffers=3 device=/dev/video{{}} ! {caps} ! "
    launch(f"""
        {grab.format(0)} multifilesink location=in.raw
        unset LD_LIBRARY_PATH GST_PLUGIN_PATH
        {export}
        {modprobe.removeprefix("sudo ")}
        {pipeline} &
        trap "kill $!; wait; rmmod v4l2loopback" EXIT
        until v4l2-ctl -d 10 --info | grep -q 'Video Capture'; do kill -0 $!; sleep 1; done
        {grab.format(10)} multifilesink location=out.raw
    """)
    # Each file holds the last frame. v4l2loopback may hand a buffer on in whole pages.
    captured, shown = (
        np.fromfile(name, np.uint8, 2 * width * height).reshape(height, width, 2)
        for name in ("in.raw", "out.raw")
    )
    assert_within_a_level(shown, RgbRestorer("webcam.onnx").restore(captured))


def test_a_video_call(cli, launch, gstreamer, monkeypatch, capsys):
    rig = Rig(replace(WEBCAM, quality=None), grating(1, HEIGHT, WIDTH))
    with monkeypatch.context() as hardware:
        webcam = LiveCamera(rig, rate=5).plug_in(hardware, Path())
        hardware.setattr("sys.stdin", Person(webcam, capsys))
        for line in lines(PAGE, "underglass "):
            done = cli(*shlex.split(line)[1:])
            assert done.status == 0, done.err

    scene = Call((WIDTH, HEIGHT)).lit(0)
    spectra = (np.fft.rfft2(x, axes=(0, 1)) for x in (scene, np.fft.ifftshift(rig.kernel, (0, 1))))
    flared = np.fft.irfft2(np.multiply(*spectra), axes=(0, 1))
    captured, truth = (
        pack(rig.camera.develop(light, random), Camera(0, 0, "yuyv"))
        for light, random in ((flared, np.random.default_rng(0)), (scene, None))
    )
    captured.tofile("in.raw")
    (pipeline,) = lines(PAGE, "gst-launch")
    gstreamer.launch(
        f"filesrc location=in.raw ! rawvideoparse format=yuy2 width={WIDTH} height={HEIGHT} ! "
        f"{pipeline.split('!')[1]} ! filesink location=out.raw",
        check=True,
    )
    restored = np.fromfile("out.raw", np.uint8).reshape(truth.shape)
    assert psnr(restored, truth) > psnr(captured, truth) + 3
    assert_restored_frames_arrive(PAGE, launch, gstreamer)


def test_the_readmes_virtual_camera(launch, gstreamer):
    assert_restored_frames_arrive(README, launch, gstreamer)

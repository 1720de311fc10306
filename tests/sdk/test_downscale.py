"""Large frames, of which the network sees a smaller copy."""

from dataclasses import replace

import cv2
import numpy as np
import pytest

from tests.lamp_room import SCENE
from tests.sdk.test_own_camera import lobed, panel_model
from tests.sdk.tiny_models import gain_model, remembering_model, rgb_model
from underglass import Camera, RgbRestorer
from underglass.compile.editing import array_of
from underglass.compile.panel.operands import PREFIX
from underglass.compile.panel.view import for_view
from underglass.errors import GpuUnusedWarning, ModelError, SettingError
from underglass.images import read_image
from underglass.metrics import psnr
from underglass.model_file import Model
from underglass.rgb.packing import pack
from underglass.video import restore_video
from underglass.video.reader import VideoReader
from underglass.video.writer import write_video
from underglass_calibration.panel import ProfileInfo, calibrate_from_kernel
from underglass_export import with_panel

PHOTO = read_image(SCENE)[100:230, 200:370].copy()
BLACK = np.zeros((720, 1280, 3), np.uint8)


def scale_free(model):
    """With the one array by which a model says that it takes its panel as data."""
    traits = next(x for x in panel_model().proto.graph.initializer if x.name == PREFIX + "traits")
    model.proto.graph.initializer.append(traits)
    return replace(model, info=model.info.model_copy(update={"is_scale_free": True}))


@pytest.fixture(scope="module")
def universal():
    return Model.load("universal").info


@pytest.mark.parametrize(
    ("camera", "factor"),
    [
        (Camera(1280, 720), 2),
        (Camera(3840, 2160, "nv12"), 2),
        (Camera(960, 540), 1),
        (Camera(1280, 720, still=True), 1),
        (Camera(1280, 720, dtype="float32", transfer="linear"), 1),
        (Camera(1280, 720, downscale=1), 1),
        (Camera(640, 360, downscale=3), 3),
    ],
)
def test_unless_told_only_video_in_hd_is_halved(universal, camera, factor):
    assert camera.resolved(universal).downscale_for(universal) == factor


def test_a_model_that_learnt_one_camera_keeps_its_scale():
    assert Camera(1920, 1080).downscale_for(Model.load("toled").info) == 1
    with pytest.raises(SettingError, match="at one scale only; leave out the downscale"):
        RgbRestorer(gain_model(), downscale=2).restore(PHOTO)


@pytest.mark.parametrize("factor", [0, 5, 1.5, "2", True])
def test_a_bad_factor_is_refused(factor):
    with pytest.raises(SettingError, match="a whole number from 1 to 4"):
        RgbRestorer(gain_model(), downscale=factor)


@pytest.mark.parametrize("factor", [2, 3, 4])
@pytest.mark.parametrize("gain", [1, 0.5])
def test_the_frames_own_detail_comes_back_as_the_model_treats_the_rest(factor, gain):
    model = scale_free(gain_model([gain] * 3))
    exact = RgbRestorer(model, transfer="srgb").restore(PHOTO)
    camera = RgbRestorer(model, transfer="srgb", downscale=factor)
    restored, uncertainty = camera.restore_with_uncertainty(PHOTO)
    small = cv2.resize(exact, None, fx=1 / factor, fy=1 / factor, interpolation=cv2.INTER_AREA)
    enlarged = cv2.resize(small, PHOTO.shape[1::-1], interpolation=cv2.INTER_CUBIC)
    assert psnr(restored, exact) > psnr(enlarged, exact) + 6
    assert uncertainty.shape == PHOTO.shape[:2]


def test_what_the_model_wipes_out_stays_out():
    nodes = [("Mul", "image zero", "black", {}), ("Add", "black grey", "restored", {})]
    model = scale_free(rgb_model(nodes, {"zero": np.float32(0), "grey": np.float32(0.2)}))
    assert (RgbRestorer(model, downscale=2).restore(PHOTO) == 51).all()


@pytest.mark.parametrize("factor", [2, 3])
@pytest.mark.parametrize("pixel_format", ["nv12", "yuyv", "rggb"])
def test_other_formats_come_back_too(pixel_format, factor):
    frame = pack(PHOTO, Camera(*PHOTO.shape[1::-1], pixel_format))
    model = scale_free(gain_model([1] * 3))
    assert psnr(RgbRestorer(model, pixel_format, downscale=factor).restore(frame), frame) > 33


@pytest.mark.parametrize("mode", ["64x32", ""])
@pytest.mark.parametrize(("factor", "distance"), [(2, 12), (3, 8)])
def test_the_kernel_is_made_smaller_with_the_frame(mode, factor, distance):
    info = ProfileInfo(name="mine", sensor_mode=mode, transfer="linear")
    model = with_panel(panel_model(), calibrate_from_kernel(lobed(24), info=info).profile)
    half = array_of(for_view(model, Camera(64, 32, downscale=factor)), "panel.flare")[0, 1]
    offsets = 2 * (np.arange(len(half)) - len(half) // 2)
    lobe = half.sum(axis=0) * (offsets > 3)
    assert lobe @ offsets / lobe.sum() == pytest.approx(distance, abs=0.1)


def test_a_built_file_brings_its_downscale_and_its_state(cli, tmp_path):
    scale_free(remembering_model()).save(tmp_path / "m.onnx")
    options = "--size", "40x20", "--downscale", "2", "--backend", "onnxruntime"
    assert cli("build", tmp_path / "m.onnx", *options, "-o", tmp_path / "c.onnx").status == 0
    grey = np.full((20, 40, 3), 200, np.uint8)
    with RgbRestorer(tmp_path / "c.onnx").sequence() as call:
        assert [np.unique(call.restore(grey)).tolist() for _ in range(2)] == [[100], [153]]
    with pytest.raises(ModelError, match=r"at a downscale of 2, not .* --downscale 1"):
        RgbRestorer(tmp_path / "c.onnx", downscale=1).restore(grey)


@pytest.mark.slow
def test_a_file_that_was_halved_untold_says_so_and_serves_one_who_tells_it(cli, tmp_path):
    scale_free(gain_model()).save(tmp_path / "m.onnx")
    options = "--size", "1280x720", "--backend", "onnxruntime", "-o", tmp_path / "c.onnx"
    assert cli("build", tmp_path / "m.onnx", *options).status == 0
    assert "downscale 2" in cli("models", tmp_path / "c.onnx").out
    assert not RgbRestorer(tmp_path / "c.onnx", downscale=2).restore(BLACK).any()


@pytest.mark.slow
def test_a_still_is_whole_where_a_gpu_has_no_engine_for_it(jetson):
    stripes = np.resize(np.uint8([0, 240]), BLACK.shape[:2])[..., None] * np.uint8([1, 0, 0])
    with pytest.warns(GpuUnusedWarning):
        restored = RgbRestorer(scale_free(remembering_model())).restore(stripes)
    assert (restored == stripes // 8 * 7).all()


@pytest.mark.slow
def test_a_video_file_can_wait_so_it_is_restored_at_full_size(tmp_path):
    """The model inverts the finest stripes, which it cannot see at half size."""
    stripes = np.resize(np.uint8([80, 160]), (720, 1280))[..., None].repeat(3, axis=2)
    with write_video(tmp_path / "in.mp4", 30) as writer:
        writer.write(stripes, 0)
    nodes = [("Sub", "one image", "restored", {})]
    camera = RgbRestorer(scale_free(rgb_model(nodes, {"one": np.float32(1)})), transfer="linear")
    restore_video(camera, tmp_path / "in.mp4", tmp_path / "out.mp4")
    (frame, _), *_ = VideoReader(tmp_path / "out.mp4")
    assert psnr(frame, 255 - stripes) > 30
    with camera.sequence() as call:
        assert psnr(call.restore(stripes), 255 - stripes) < 20

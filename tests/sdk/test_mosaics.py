"""Bayer mosaics as frames and in files, and the warnings for frames that are not what they seem."""

import struct
import warnings
from pathlib import Path

import numpy as np
import pytest

from benchmarks.camera import mosaic_scores, true_profile
from tests.sdk.test_pixel_formats import run
from tests.sdk.tiny_models import GAINS, LAYOUTS, gain_model, random_frame, rgb_model
from underglass import RgbRestorer, frame_view
from underglass.camera.frames import Camera
from underglass.camera.pixel_formats import MOSAICS
from underglass.compile.compiler import preprocessing
from underglass.errors import FrameError, SettingError
from underglass.images import read_image, read_picture, write_image
from underglass.transfer import to_linear, to_unit
from underglass_export.profile import profile_to_model

ROWS, COLUMNS = np.mgrid[:26, :30]
SCENE = np.dstack([0.1 + COLUMNS / 60, 0.3 + ROWS / 90, 0.6 - (ROWS + COLUMNS) / 120])


def mosaic(light, order, bit_depth=8, black_level=0):
    unit = np.empty(light.shape[:2])
    for place, letter in enumerate(order):
        sites = np.s_[place // 2 :: 2, place % 2 :: 2]
        unit[sites] = light[..., "rgb".index(letter)][sites]
    counts = black_level + unit * (2**bit_depth - 1 - black_level)
    return np.rint(counts).astype("u1" if bit_depth == 8 else "u2")


@pytest.mark.parametrize("order", MOSAICS)
@pytest.mark.parametrize(
    ("layout", "bit_depth", "black_level"),
    list(zip(LAYOUTS, (8, 10, 16), (0, 64, 4096), strict=True)),
)
def test_a_mosaic_comes_back_as_a_mosaic(order, layout, bit_depth, black_level):
    levels = {"bit_depth": bit_depth, "black_level": black_level}
    camera = RgbRestorer(gain_model(layout=layout, camera_transfer="srgb"), order, **levels)
    frame = mosaic(SCENE, order, **levels)
    clean = camera.restore(frame)
    assert clean.dtype == frame.dtype
    np.testing.assert_allclose(clean.astype(int), mosaic(SCENE * GAINS, order, **levels), atol=1)
    camera.strength = 0
    np.testing.assert_array_equal(camera.restore(frame), frame)


@pytest.mark.parametrize("order", MOSAICS)
def test_the_model_sees_the_scene_and_its_padding_keeps_its_colours(order):
    spec = Camera(30, 26, order, bit_depth=16, black_level=256)
    graph = preprocessing(gain_model(size_multiple=16), spec)
    image = run(graph, frame=mosaic(SCENE, order, 16, 256).view("u1"))[0].transpose(1, 2, 0)
    np.testing.assert_allclose(image[2:24, 2:28], SCENE[2:24, 2:28], atol=1e-4)
    np.testing.assert_allclose(image, np.pad(SCENE, [(0, 6), (0, 2), (0, 0)], "edge"), atol=0.06)


def test_behind_a_panel_a_mosaic_does_as_well_as_its_demosaicked_frame():
    direct, by_rgb = mosaic_scores(profile_to_model(true_profile()), "gbrg")
    assert direct > by_rgb - 0.3


def test_a_padded_buffer_streams_with_smoothing():
    frame = mosaic(SCENE, "grbg", 12)
    view = frame_view(np.pad(frame, [(0, 0), (0, 2)]).tobytes(), 30, 26, "grbg", 64, bit_depth=12)
    with RgbRestorer(gain_model((1, 1, 1)), "grbg", bit_depth=12) as camera:
        *_, last = camera.stream([view] * 3, smoothing=0.8)
    np.testing.assert_array_equal(last.image, frame)


def test_mistakes_are_named():
    camera = RgbRestorer(gain_model(), "rggb", bit_depth=10)
    for frame, words in (
        (np.zeros((4, 4), "u1"), "needs uint16"),
        (np.full((4, 4), 1024, "u2"), "over 10 bits"),
        (np.zeros((3, 4), "u2"), "even"),
        (np.zeros((4, 4, 3), "u2"), r"needs \(H, W\)"),
    ):
        with pytest.raises(FrameError, match=words):
            camera.restore(frame)
    with pytest.raises(FrameError, match="rggb for a Bayer mosaic"):
        RgbRestorer(gain_model()).restore(np.zeros((4, 4), "u1"))
    for name, options, words in (
        ("rgb", {"bit_depth": 10}, "describe a mosaic"),
        ("rggb", {"bit_depth": 17}, "bit depth is 17"),
        ("rggb", {"black_level": 255}, "black level is 255"),
    ):
        with pytest.raises(SettingError, match=words):
            RgbRestorer(gain_model(), name, **options)


def test_a_size_that_is_not_the_sensor_mode_is_warned_of_once():
    camera = RgbRestorer(gain_model(panel="mine", sensor_mode="8x4, binned 2x2"))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for shape in (4, 8, 3), (8, 16, 3), (8, 16, 3):
            camera.restore(random_frame(shape))
    [warning] = caught
    assert all(words in str(warning.message) for words in ("is 16x8", "at 8x4", "--view crop"))
    with pytest.raises(FrameError, match=r"is 4x8.*at 8x4.*--rotate"):
        camera.restore(random_frame((8, 4, 3)))


@pytest.fixture
def restore(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    gain_model(camera_transfer="srgb").save("gain.onnx")
    rgb_model([("Identity", "image", "restored", {})]).save("same.onnx")
    return lambda line: cli("restore", "-m", "gain.onnx", *line.split())


def test_a_picture_of_a_mosaic_is_restored_as_one_or_warned_of(restore, cli):
    write_image("in.png", mosaic(SCENE, "bggr", 10, 64))
    levels = "--pixel-format bggr --bit-depth 10 --black-level 64"
    build = f"build gain.onnx --size 30x26 --backend onnxruntime -o built.onnx {levels}"
    assert cli(*build.split()).status == 0
    for model in "gain.onnx", "built.onnx":
        assert restore(f"in.png -o out.png {levels} -m {model}").err == ""
        expected = mosaic(SCENE * GAINS, "bggr", 10, 64)
        np.testing.assert_allclose(read_picture("out.png").pixels.astype(int), expected, atol=1)
    assert restore(f"in.png -o out.jpg {levels}").refused("PNG or TIFF")
    assert "--pixel-format" in restore("in.png -o out.png").err
    for grey in (255 * SCENE[..., 0]).astype("u1"), random_frame((26, 30)):
        write_image("grey.png", grey)
        assert restore("grey.png -o out.png").err == ""


def write_dng(path, light, order):
    """The least that a DNG holds: 12 bits, black at 256, a neutral balance and no colour matrix."""
    counts = mosaic(light, order, 12, 256)
    height, width = counts.shape
    numbers = {256: width, 257: height, 258: 16, 259: 1, 262: 32803, 273: 8, 277: 1, 278: height}
    numbers |= {279: counts.nbytes, 50714: 256, 50717: 4095}
    tags = {tag: struct.pack("<HII", 4, 1, value) for tag, value in numbers.items()}
    tags[33421] = struct.pack("<HIHH", 3, 2, 2, 2)
    tags[33422] = struct.pack("<HI4B", 1, 4, *map("rgb".index, order))
    tags[50706] = struct.pack("<HI4B", 1, 4, 1, 4, 0, 0)
    tags[50728] = struct.pack("<HI4B", 1, 3, 1, 1, 1, 0)
    entries = b"".join(struct.pack("<H", tag) + tags[tag] for tag in sorted(tags))
    header = b"II*\0" + struct.pack("<I", 8 + counts.nbytes)
    Path(path).write_bytes(
        header + counts.tobytes() + struct.pack("<H", len(tags)) + entries + bytes(4)
    )


@pytest.mark.parametrize("order", MOSAICS)
def test_a_dng_is_restored_in_its_own_light_and_then_developed(restore, order):
    write_dng("behind.dng", SCENE, order)
    write_dng("bare.dng", SCENE * GAINS, order)
    assert restore("behind.dng -o restored.png").err == ""
    assert restore("bare.dng -o bare.png -m same.onnx").err == ""
    restored, bare = (
        to_linear(to_unit(read_image(f"{x}.png")), "srgb") for x in ("restored", "bare")
    )
    np.testing.assert_allclose(restored, bare, atol=0.003)
    np.testing.assert_allclose(bare[6:-6, 6:-6], (SCENE * GAINS)[6:-6, 6:-6], atol=0.02)


@pytest.mark.parametrize("levels", ["16", "16 --black-level 1", "12 --black-level 256"])
def test_a_file_for_mosaics_takes_a_dng_at_its_own_levels(restore, cli, levels):
    """The second release asked for the first of these."""
    write_dng("in.dng", SCENE, "grbg")
    build = "build gain.onnx --size 30x26 --backend onnxruntime --pixel-format grbg -o built.onnx"
    assert cli(*f"{build} --bit-depth {levels}".split()).status == 0
    for name in "gain", "built":
        assert restore(f"in.dng -o {name}.png -m {name}.onnx").err == ""
    found, expected = (to_unit(read_image(f"{name}.png")) for name in ("built", "gain"))
    np.testing.assert_allclose(found, expected, atol=0.002)


def test_a_damaged_dng_is_named(restore):
    Path("cut.dng").write_bytes(b"II*\0" + bytes(100))
    assert restore("cut.dng -o out.png").refused("cut.dng", "damaged")

"""Shots of a point, as cameras save them."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from PIL import Image, TiffImagePlugin

from tests.calibration.point_rig import LINEAR, RIG, Camera, linear, words
from underglass.errors import FileError
from underglass_calibration.panel import (
    PanelProfile,
    calibrate_from_point,
)
from underglass_calibration.panel.captures import read_shots


@pytest.mark.parametrize(
    ("camera", "options", "storage"),
    [
        (Camera(), {}, ""),
        (Camera(linear, levels=(0, 4095)), LINEAR, "12 bits in 16"),
        (Camera(linear, levels=(64, 1023)), LINEAR | {"--dark": None}, "10 bits in 16"),
        (Camera(levels=(16, 235)), {}, "video range"),
        (Camera(levels=(4096, 60160)), {"--exposures": None}, "video range"),
        (Camera(levels=(12, 255)), {}, ""),
        (Camera(clips_at=0.6), {"--exposures": None}, ""),
    ],
)
def test_any_depth_range_and_white_level_gives_the_panel(calibrate, camera, options, storage):
    outcome, profile = calibrate(replace(RIG, camera=camera), options=options)
    assert "Verdict: good" in outcome.out
    assert str(profile.info.storage) == storage
    assert RIG.error(profile) < 0.015
    np.testing.assert_allclose(profile.transmission, RIG.tint, rtol=0.02)
    if storage:
        assert profile.info.response is None, "a model learns a frame's format from the frame"


@pytest.mark.parametrize("order", ["rggb", "bggr", "grbg", "gbrg"])
def test_a_mosaics_order_and_black_level_are_found(calibrate, order):
    outcome, profile = calibrate(RIG.but(curve=linear, levels=(240, 4095), bayer=order))
    assert (outcome.err, profile.info.storage.mosaic) == ("", order)
    assert RIG.error(profile) < 0.03
    np.testing.assert_allclose(profile.transmission, RIG.tint, rtol=0.02)
    np.testing.assert_allclose(profile.black_level, 0, atol=2e-4)


def test_exposures_are_listed_beside_each_places_shots(tmp_path):
    for name in ("left/0", "left/1", "middle/0", "middle/1"):
        Camera().save(tmp_path / name, Camera().develop(RIG.kernel))
    (tmp_path / "exposures.txt").write_text("left/0.png 1\nleft/1.png 4\n")
    (tmp_path / "middle/exposures.txt").write_text("0.png 2\n1.png 8\n")
    assert read_shots(tmp_path).exposures == [1, 4, 2, 8]
    (tmp_path / "middle/exposures.txt").write_text("0.png 2\n")
    with pytest.warns(UserWarning, match="no line for middle/1.png"):
        assert read_shots(tmp_path).exposures is None
    for line, cause in (("1.jpg 8", "1.jpg, which is no shot"), ("1.png 0", "a positive one")):
        (tmp_path / "middle/exposures.txt").write_text(f"0.png 2\n{line}\n")
        with pytest.raises(FileError, match=cause):
            read_shots(tmp_path)


@pytest.mark.parametrize(("white", "told"), [(65535, None), (65535, 16), (4095, 12)])
def test_a_dim_flat_has_16_bits_unless_told(cli, tmp_path, white, told):
    camera, random = Camera(linear, levels=(0, white)), np.random.default_rng(0)
    for name in "01":
        camera.save(tmp_path / "flat" / name, camera.develop(np.full_like(RIG.kernel, 0.2), random))
    np.save(tmp_path / "psf.npy", RIG.kernel)
    options = LINEAR | {"--kernel": tmp_path / "psf.npy", "--flat": tmp_path / "flat"}
    command = ("calibrate", "panel", *words(options), "-o", tmp_path / "panel.npz")
    assert ("--bit-depth" in cli(*command, *words({"--bit-depth": told})).err) == (told is None)
    found = PanelProfile.load(tmp_path / "panel.npz").shot_noise
    np.testing.assert_allclose(found, camera.shot, rtol=0.1)
    assert cli(*command, "--bit-depth", 8).refused("raise --bit-depth")


@pytest.mark.parametrize("levels", [(0, 4000), (64, 940)])
def test_a_white_level_under_full_scale_shows_the_depth(tmp_path, levels):
    RIG.but(levels=levels).shoot(tmp_path)
    assert read_shots(tmp_path / "point").storage.bits == levels[1].bit_length()


def test_a_mosaic_that_does_not_show_its_order_must_be_told(calibrate):
    rig = replace(RIG, kernel=RIG.kernel[..., [1, 1, 1]]).but(
        curve=linear, levels=(0, 4095), bayer="grbg"
    )
    assert calibrate(rig)[0].refused("--bayer grbg or --bayer gbrg")
    profile = calibrate(rig, options={"--bayer": "grbg"})[1]
    np.testing.assert_allclose(profile.transmission, RIG.tint, rtol=0.02)


def test_a_black_level_that_was_taken_away_may_leave_less_than_nothing():
    random, point = np.random.default_rng(0), RIG.kernel.transpose(2, 0, 1) / RIG.kernel.max()
    frames = {
        str(time): np.minimum(0.2 * time * point + random.normal(-2e-4, 1e-3, point.shape), 1)
        for time in RIG.times
    }
    found = calibrate_from_point({name: np.float32(f) for name, f in frames.items()})
    assert found.verdict.grade == "good"
    assert RIG.error(found.profile) < 0.015


def test_a_camera_without_colours_is_no_mosaic(calibrate, tmp_path):
    def to_grey():
        for path in tmp_path.glob("*/*.png"):
            cv2.imwrite(str(path), cv2.imread(str(path))[..., 1])

    outcome, profile = calibrate(RIG, edit=to_grey)
    assert (outcome.err, profile.info.storage.mosaic) == ("", None)


def test_dng_files_bring_their_levels_order_and_exposures(calibrate, tmp_path):
    def to_dng():
        for path in tmp_path.glob("*/*.png"):
            tags = TiffImagePlugin.ImageFileDirectory_v2()
            time = TiffImagePlugin.IFDRational(RIG.times[int(path.stem)], 10_000)
            given = {262: (3, 32803), 33421: (3, (2, 2)), 33422: (1, b"\1\2\0\1"), 33434: (5, time)}
            given |= {50706: (1, b"\1\4\0\0"), 50714: (3, 200), 50717: (3, 3900)}
            for tag, (kind, value) in given.items():
                tags.tagtype[tag], tags[tag] = kind, value
            picture = Image.fromarray(cv2.imread(str(path), cv2.IMREAD_UNCHANGED))
            picture.save(path.with_suffix(".dng"), "TIFF", tiffinfo=tags)
            # Pillow writes its own photometric tag.
            plain, mosaic = (b"\6\1\3\0\1\0\0\0" + n.to_bytes(2, "little") for n in (1, 32803))
            path.with_suffix(".dng").write_bytes(
                path.with_suffix(".dng").read_bytes().replace(plain, mosaic, 1)
            )

    rig = RIG.but(curve=linear, levels=(200, 3900), bayer="gbrg")
    outcome, profile = calibrate(rig, edit=to_dng, options={"--exposures": None})
    assert (outcome.err, profile.info.storage.mosaic) == ("", "gbrg")
    assert RIG.error(profile) < 0.03
    assert read_shots(tmp_path / "point").exposures == pytest.approx(np.divide(RIG.times, 1e4))

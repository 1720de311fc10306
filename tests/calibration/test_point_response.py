"""A camera's tone curve, colour matrix and black level, from shots of a point."""

import re
from dataclasses import replace

import numpy as np
import pytest

from tests.calibration import point_rig as rigs
from tests.calibration.point_rig import (
    RIG,
    WEBCAM,
    Camera,
    Rig,
    bumped,
    grating,
    linear,
)
from underglass import RgbRestorer
from underglass.camera.response import USUAL_MATRIX, Response
from underglass.model_file import Model
from underglass.transfer import to_linear
from underglass_calibration.panel import (
    calibrate_from_kernel,
)
from underglass_export import with_panel
from underglass_export.profile import profile_to_model


def test_a_mosaic_takes_no_colour_matrix(calibrate):
    rig = RIG.but(curve=linear, levels=(240, 4095), bayer="rggb")
    told = {"--colour-matrix": ",".join(map(str, rigs.MIXING.ravel()))}
    assert calibrate(rig, options=told)[0].refused("leave --colour-matrix out")


@pytest.mark.parametrize(
    "camera", [Camera(rigs.s_curve), Camera(rigs.shoulder), Camera(rigs.bt709), WEBCAM]
)
def test_a_tone_curve_is_measured(calibrate, camera):
    told = {"--exposures": None} if camera.quality else {}  # Its JPEG files have EXIF.
    outcome, profile = calibrate(Rig(camera, grating(1), peak=0.1, step=4, count=8), options=told)
    assert outcome.err == ""
    assert "Colour matrix: assumed" in outcome.out
    light = np.geomspace(0.02, 0.9, 30)
    values = np.array([camera.curve(light)] * 3, np.float32)
    measured, assumed = (
        np.std(np.log(found[1] / light))
        for found in (profile.info.response.to_light(values), to_linear(values, "srgb"))
    )
    assert measured < min(0.05, assumed / 3)


def test_a_told_matrix_gives_the_sensors_kernel_and_a_model_undoes_it(calibrate):
    # A sensor's colours overlap, which is what its matrix undoes.
    sensed = (RIG.kernel @ np.linalg.inv(rigs.MIXING).T).astype(np.float32)
    rig = replace(RIG, kernel=sensed, tint=(0.6, 0.57, 0.53)).but(matrix=rigs.MIXING)
    told = {"--colour-matrix": ",".join(map(str, rigs.MIXING.ravel()))}
    plain, profile = calibrate(rig)[1], calibrate(rig, options=told)[1]
    assert rig.error(profile) < 0.4 * rig.error(plain)
    np.testing.assert_allclose(profile.transmission, rig.tint, rtol=0.02)
    info = with_panel(Model.load("universal"), profile).info
    assert (info.panel_colours, info.response) == (profile.colours, profile.info.response)
    assert calibrate(rig, options={"--colour-matrix": "1,2,3"})[0].refused("three rows")


@pytest.mark.parametrize("matrix", [None, rigs.MIXING])
@pytest.mark.parametrize("is_told", [False, True])
def test_grey_stays_grey_whatever_matrix_is_assumed(calibrate, matrix, is_told):
    rig = replace(RIG, step=4, count=8, peak=0.1).but(curve=rigs.s_curve, matrix=matrix)
    shown = rig.tint if matrix is None else matrix @ rig.tint
    told = ("--transmission", *shown) * is_told
    flats = {"--bare-flat": None} if is_told else {}
    outcome, profile = calibrate(rig, bumped([]), "--locked", *told, options=flats)
    assert "Colour matrix: assumed" in outcome.out
    said = re.search(r"Transmission: R (.*)%, G (.*)%, B (.*)%", outcome.out).groups()
    np.testing.assert_allclose(np.float32(said) / 100, shown, rtol=0.03)
    grey = np.full_like(rig.kernel, 0.3)
    with RgbRestorer(profile_to_model(profile)) as camera:
        restored = camera.restore(rig.camera.develop(grey * rig.tint))
    np.testing.assert_allclose(restored[64, 80], rig.camera.develop(grey)[64, 80], atol=3)


def test_a_response_undoes_what_it_does():
    response = Response(curve=(0, 0.1, 1), matrix=USUAL_MATRIX, black=0.1, white=0.9)
    np.testing.assert_allclose(response.to_light(np.float32([0.5] * 3)), 0.1, rtol=1e-5)
    light = np.float32([[0.3, 0.05], [0.4, 0.06], [0.25, 0.05]])
    np.testing.assert_allclose(response.to_light(response.from_light(light)), light, rtol=1e-4)
    for fields in ({"curve": (0, 0.6, 0.5, 1)}, {"black": 1}, {"matrix": [[1, 0, 0]] * 3}):
        with pytest.raises(ValueError, match="must"):
            Response(**fields)


@pytest.mark.parametrize(
    "export", [profile_to_model, lambda p: with_panel(Model.load("universal"), p)]
)
def test_a_black_level_is_subtracted_once_whoever_knows_it(export, tmp_path):
    profile = calibrate_from_kernel(grating(1, 64, 64)).profile
    export(replace(profile, black_level=np.full(3, 256 / 4095))).save(tmp_path / "model.onnx")
    frame = np.full((64, 64), 256 + 600, np.uint16)
    for black in (0, 256):
        settings = {"pixel_format": "rggb", "bit_depth": 12, "black_level": black}
        with RgbRestorer(tmp_path / "model.onnx", **settings) as restorer:
            assert np.median(restorer.restore(frame)) - black == pytest.approx(600, rel=0.06)

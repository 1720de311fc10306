import re
import shutil
from dataclasses import replace

import numpy as np
import pytest

from tests.calibration import invented_panel as panel
from underglass import RgbRestorer
from underglass.errors import CalibrationError
from underglass_calibration.panel import Pair, PanelProfile, PanelSimulator, calibrate_from_pairs
from underglass_calibration.panel.captures import PairFolder, read_pairs
from underglass_calibration.panel.fitting import scenes
from underglass_calibration.panel.fitting.alignment import PairAligner
from underglass_calibration.panel.fitting.core import core_centre
from underglass_calibration.panel.fitting.field import fit_modes, fit_shading
from underglass_calibration.panel.fitting.kernel import with_kernel
from underglass_calibration.panel.fitting.prediction import MaskedPair, predict_capture
from underglass_calibration.panel.planes import coordinates, soften
from underglass_calibration.panel.profile import ProfileInfo
from underglass_cli.pages.calibration import write_report
from underglass_export.profile import profile_to_model


def planes(picture):
    return np.ascontiguousarray(picture.transpose(2, 0, 1), np.float32)


def rms(error):
    return np.sqrt(np.mean(np.square(error, dtype=float)))


@pytest.fixture(scope="module")
def by_hand(tmp_path_factory):
    worlds = [panel.leaves(seed) for seed in range(3)]
    return panel.shoot_pairs(tmp_path_factory.mktemp("pairs"), worlds, by_hand=True)


@pytest.fixture(scope="module")
def found(by_hand):
    return calibrate_from_pairs(read_pairs(by_hand, "srgb", 8), ProfileInfo(transfer="srgb"))


@pytest.fixture(scope="module")
def fourth():
    """A scene that no fit has seen: the clean frame, its exact light, and its capture."""
    world = panel.leaves(9)
    light = panel.behind_panel(world)
    return panel.framed(world), light, panel.sensed(light, np.random.default_rng(9))


def test_three_misaligned_pairs_predict_a_fourth_capture(found, fourth):
    clean, light, captured = fourth
    predicted = PanelSimulator(found.profile, "linear", noise=False).capture(clean)
    assert rms(predicted - captured) < 1.5 * np.sqrt(panel.noise_variance(light).mean())


def test_the_exported_inverse_beats_the_best_gain_and_offset_by_5_db(found, fourth):
    clean, _, captured = fourth
    with RgbRestorer(profile_to_model(found.profile), transfer="linear") as restorer:
        restored = restorer.restore(captured.astype(np.float32))
    levelled = [
        np.polyval(np.polyfit(seen.ravel(), wanted.ravel(), 1), seen) - wanted
        for seen, wanted in zip(planes(captured), planes(clean), strict=True)
    ]
    assert 20 * np.log10(rms(levelled) / rms(restored - clean)) > 5


def test_tint_and_noise_are_recovered_and_nothing_is_invented(found):
    profile = found.profile
    np.testing.assert_allclose(profile.transmission, panel.TINT, rtol=0.08)
    variance = profile.shot_noise * 0.2 + profile.read_noise
    np.testing.assert_allclose(variance, panel.noise_variance(0.2), rtol=0.15)
    assert (profile.shading == 1).all()
    assert not len(profile.mode_weights)


def test_the_check_is_on_a_pair_kept_aside_and_only_the_misalignment_is_warned_of(found):
    assert found.check.kept_aside
    assert 0.9 < found.check.error / found.check.noise < 1.5
    assert [warning.split(":")[0] for warning in found.warnings] == ["misaligned"]


def test_the_report_gives_one_error_for_the_pair_that_it_checks(found, tmp_path):
    write_report(found, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text("utf-8")
    in_table = re.search(r"kept aside</td>\s*<td>([\d.]+)</td>", page)[1]
    assert re.findall(r"([\d.]+) times its noise", page) == [in_table]
    assert found.scores[-1].misfit == found.check.misfit


def test_true_pairs_are_judged_good_on_a_capture_kept_aside(found):
    assert [score.kept_aside for score in found.scores] == [False, False, True]
    assert (found.verdict.grade, found.verdict.gain_db) == ("good", found.scores[-1].gain_db)
    assert found.verdict.gain_db > 10
    assert found.verdict.next_command.startswith("underglass export universal --panel")


@pytest.mark.slow
def test_swapped_pairs_leave_a_report_but_no_profile_unless_forced(
    cli, by_hand, tmp_path, monkeypatch
):
    for side, other in (("LQ", "HQ"), ("HQ", "LQ")):
        shutil.copytree(by_hand / side, tmp_path / "my pairs" / other)
    monkeypatch.chdir(tmp_path)
    results = []

    def once(*arguments, **settings):
        """Both commands would make the same fit."""
        results.append(results[0] if results else calibrate_from_pairs(*arguments, **settings))
        return results[0]

    monkeypatch.setattr("underglass_calibration.panel.calibrate_from_pairs", once)
    command = ("calibrate", "panel", "--pairs", "my pairs", "--max-pairs", 1, "-o", "mine.npz")
    assert cli(*command).refused("mine.npz", "swapped", "--force", "--pairs 'my pairs'")
    assert not (tmp_path / "mine.npz").exists()
    page = (tmp_path / "mine.html").read_text("utf-8")
    assert page.index("Verdict: unusable") < page.index("swapped") < page.index("Each pair")
    assert "Verdict: unusable" in cli(*command, "--force").out
    assert PanelProfile.load("mine.npz").info.verdict.grade == "unusable"
    assert cli("calibrate", "panel", "--profile", "mine.npz", "-o", "copy.npz").refused("swapped")


@pytest.mark.slow
def test_a_scene_that_changed_is_named_and_clipping_is_not_taken_for_a_curve(tmp_path):
    worlds = [panel.leaves(seed, 128, 160) for seed in range(3)]
    for index, world in enumerate(worlds):
        world[120:140, 120 + 30 * index : 140 + 30 * index] = 2
    pairs = read_pairs(panel.shoot_pairs(tmp_path, worlds, by_hand=False), "srgb", 8)
    pairs["2.png"].clean[:, 60:110, 30:100] = pairs["0.png"].clean[:, 60:110, 30:100]
    found = calibrate_from_pairs(pairs, ProfileInfo(transfer="srgb"), fixed_rig=True)
    assert found.verdict.grade != "good"
    assert found.verdict.cause.startswith("2.png fits far worse")
    assert not any("not linear" in warning for warning in found.warnings)


@pytest.mark.slow
def test_large_frames_are_fitted_on_reduced_copies_and_crops(tmp_path, monkeypatch, fourth):
    for name, value in (("_MOST_PIXELS", 50_000), ("_REDUCED_PIXELS", 30_000), ("_CROP_SIDE", 192)):
        monkeypatch.setattr(scenes, name, value)
    panel.shoot_pairs(tmp_path, [panel.leaves(seed, 256, 352) for seed in (0, 1)], by_hand=True)
    large = scenes.scenes_of(PairFolder(tmp_path, "srgb", 8), fixed_rig=False)
    clean, light, captured = fourth
    for count in (1, 2):  # The second fit starts from the first.
        profile, fit = large.fit(count, ProfileInfo(), lambda: None)
        assert [pair.mask.shape for pair in fit.pairs] == [(192, 192)] * count
        # The profile's gain is that of the usual exposure.
        usual = np.exp(np.log([1.0, 0.8][:count]).mean(), dtype=np.float32)
        predicted = PanelSimulator(profile, "linear", noise=False).capture(usual * clean)
        assert rms(predicted - captured) < 1.5 * np.sqrt(panel.noise_variance(light).mean())


def test_training_pairs_are_moved_and_exposed_as_the_profile_expects(found, by_hand):
    pair = read_pairs(by_hand, "srgb", 8)["1.png"]
    truth = planes(panel.framed(panel.leaves(1)))
    aligned = PairAligner(found.profile)("1.png", pair)
    assert rms(pair.clean - truth) > 0.08
    assert rms((aligned.clean - truth)[:, 8:-8, 8:-8]) < 0.006
    assert rms(aligned.clean - truth) < 0.012


def test_a_training_pair_that_is_in_line_is_untouched(found, fourth):
    pair = Pair(planes(fourth[2]), planes(fourth[0]))
    assert PairAligner(found.profile)("fourth", pair) is pair


def test_training_aligns_pairs_to_a_profile_file_but_not_to_a_preset(found, by_hand, tmp_path):
    torch = pytest.importorskip("torch")
    from underglass_train.rgb.own_camera import own_camera_recipe

    def clean_batch(profile):
        data = {"panel": profile, "pairs": tmp_path, "transfer": "srgb", "sizes": [[224, 160]]}
        options = {f"data.{key}": value for key, value in data.items()}
        recipe = own_camera_recipe(options | {"network.architecture": "ucmnet-edge"}, tmp_path)
        task = recipe.create_task(recipe.starting_point()[0], torch.device("cpu"))
        return task.batch(0)["clean"][0].numpy()

    for side in ("LQ", "HQ"):
        (tmp_path / side).mkdir()
        shutil.copy(by_hand / side / "1.png", tmp_path / side)
    found.profile.save(tmp_path / "panel.npz")
    truth = planes(panel.framed(panel.leaves(1)))
    assert rms(clean_batch(tmp_path / "panel.npz") - truth) < 0.012
    as_shot = read_pairs(tmp_path, "srgb", 1)["1.png"].clean
    np.testing.assert_array_equal(clean_batch("toled"), as_shot)


def test_a_fixed_rig_keeps_its_shift_in_16_linear_bits(cli, tmp_path):
    world = panel.leaves(0)
    captured = panel.sensed(panel.behind_panel(np.roll(world, 3, 1)), np.random.default_rng(0))
    panel.save(tmp_path / "LQ/<b>é.png", captured, "linear", np.uint16)
    panel.save(tmp_path / "HQ/<b>é.png", panel.framed(world), "linear", np.uint16)
    output = tmp_path / "mine.npz"
    options = ("--fixed-rig", "--transfer", "linear", "--licence", "ours")
    outcome = cli("calibrate", "panel", "--pairs", tmp_path, "-o", output, *options)
    assert outcome.status == 0
    assert "too few" in outcome.err
    assert "used in the fit" in outcome.out
    assert "Verdict: unchecked" in outcome.out
    profile = PanelProfile.load(output)
    assert core_centre(profile.core[1]) == pytest.approx((0, 3), abs=0.1)
    expected = {"name": "mine", "transfer": "linear", "sensor_mode": "224x160", "licence": "ours"}
    assert {key: getattr(profile.info, key) for key in expected} == expected
    page = output.with_suffix(".html").read_text(encoding="utf-8")
    assert "&lt;b&gt;é.png" in page
    assert "<b>" not in page


def test_a_wrong_curve_and_clipping_are_warned_of(tmp_path):
    world = panel.leaves(0, 112, 128)
    world[130:160, 140:170] = 1.1
    panel.shoot_pairs(tmp_path, [world], by_hand=False, transfer="srgb")
    warnings = calibrate_from_pairs(read_pairs(tmp_path, "linear", 8), fixed_rig=True).warnings
    assert {"not linear", "clipped"} <= {warning.split(":")[0] for warning in warnings}


@pytest.mark.parametrize(
    ("name", "picture", "words"),
    [
        ("HQ/1.png", panel.framed(panel.leaves(7)), ("1.png", "same scene")),
        ("HQ/1.png", panel.framed(panel.leaves(1))[:100], ("1.png", "224x160", "224x100")),
        ("LQ/1.png", np.ones((160, 224, 3)), ("1.png", "blank")),
        ("LQ/extra.png", np.ones((160, 224, 3)), ("extra.png", "no partner")),
    ],
    ids=["scene", "size", "blank", "name"],
)
def test_pairs_that_do_not_match_are_named_and_refused(
    cli, by_hand, tmp_path, name, picture, words
):
    folder = shutil.copytree(by_hand, tmp_path / "pairs")
    panel.save(folder / name, picture)
    output = tmp_path / "panel.npz"
    output.write_text("an earlier profile")
    assert cli("calibrate", "panel", "--pairs", folder, "-o", output).refused(*words)
    assert output.read_text() == "an earlier profile"


def test_tiny_pairs_are_refused():
    picture = np.random.default_rng(0).random((3, 20, 30), np.float32)
    with pytest.raises(CalibrationError, match="small is 30x20"):
        calibrate_from_pairs({"small": Pair(picture, picture)})


def test_a_large_set_is_thinned_evenly(by_hand):
    assert list(read_pairs(by_hand, "srgb", 2)) == ["0.png", "2.png"]


def through(profile, change):
    """Two pairs whose captures `change` has altered, and the profile's predictions of them."""
    scenes = [planes(panel.framed(panel.leaves(seed))) for seed in range(2)]
    predicted = [predict_capture(profile, scene) for scene in scenes]
    mask = np.ones(scenes[0].shape[1:], bool)
    pairs = [MaskedPair(change(p), s, mask) for p, s in zip(predicted, scenes, strict=True)]
    return pairs, predicted


def test_shading_is_found():
    y, x = coordinates(160, 224)
    profile = with_kernel(PanelProfile(), planes(panel.point_spread()))
    pairs, predicted = through(profile, lambda light: light * np.exp(-0.1 * x * x - 0.05 * y * y))
    shading = fit_shading(profile, pairs, predicted)[1]
    assert shading[16, 16] == pytest.approx(1)
    assert (shading[16, 0], shading[0, 16]) == pytest.approx((0.91, 0.954), abs=0.015)


def test_a_blur_that_grows_across_the_frame_is_found():
    _, x = coordinates(160, 224)
    core = np.outer(*[[1, 4, 6, 4, 1]] * 2) / 256
    profile = PanelProfile(core=np.array([core] * 3))

    def smeared(light):
        return light + 0.3 * x * (np.roll(light, 1, 2) + np.roll(light, -1, 2) - 2 * light)

    pairs, predicted = through(profile, smeared)
    varied = fit_modes(profile, pairs, predicted, [soften(pair.mask, 4) for pair in pairs])
    before, after = (
        rms((predict_capture(p, pairs[0].clean) - pairs[0].captured)[:, 8:-8, 8:-8])
        for p in (replace(varied, core_modes=0 * varied.core_modes), varied)
    )
    assert after < 0.4 * before

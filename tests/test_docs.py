"""Runs the manual's commands, on small files with the names that they use."""

import re
import shlex
import shutil
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch

from tests.calibration.invented_panel import leaves, shoot_pairs
from tests.calibration.live_double import LiveCamera, Person
from tests.calibration.test_panel_point import shoot
from tests.calibration.test_tof_fit import HZ, box_scene, point_scene, raw_of, through_panel
from tests.lamp_room import grating, profile
from tests.sdk.clips import make_clip
from tests.sdk.test_tof_cameras import FakeArducam
from tests.train.authors import lfrd2_weights, ucmnet_weights
from tests.train.tof_scenes import write_scenes
from underglass import presets
from underglass.images import read_image, write_image
from underglass.model_file import Model
from underglass.sources.driver import Mode
from underglass.sources.files import open_files
from underglass.tof.calibration import TofCalibration
from underglass_calibration.panel import PanelProfile, PanelSimulator
from underglass_export import with_panel

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# What makes a command take a second or so. Of two values for one option, the later counts.
SMALLER = {
    "underglass demo": "--frames 2 --size 128x96 --port 0",
    "underglass (benchmark|build(?!.*onnxruntime))": "--size 64x48",
    "underglass train": "--no-export --set training.steps=1 --set training.quantised_share=0",
    "underglass train.*tof.toml": "--set data.crop=32 --set data.batch_size=2 "
    "--set data.validation_frames=2",
    "underglass train.*universal.toml": "--set data.panels=2",
    "underglass train(?!.*tof.toml)": "--set data.sizes=[[64,64]] --set data.pixels_per_batch=4096",
}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def commands():
    """Each command once, with the page on which it last stands."""
    pages = {
        " ".join(line.split("  #")[0].split()): page.name
        for page in PAGES
        if page.name not in ("call.md", "tutorial.md")  # Each has a test that follows it in order.
        for line in "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()
        if line.startswith("underglass ")
    }
    return [pytest.param(page, line, id=line) for line, page in pages.items()]


@pytest.fixture(scope="module")
def rgb_files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rgb")
    clean = read_image(ROOT / "docs/images/scene.jpg")[::8, ::8]
    captured = PanelSimulator(PanelProfile.load("lattice"), "srgb", seed=0).capture(clean)
    write_image(folder / "photo.png", clean)
    shoot_pairs(folder / "pairs", [leaves(seed, 96, 128) for seed in range(2)], by_hand=False)
    for name in ("capture.png", "captures/1.png"):
        write_image(folder / name, captured)
    make_clip(folder / "clip.mp4", [captured] * 3)
    profile(grating()).save(folder / "panel.npz")
    shoot(folder, "srgb", np.uint8)
    for name in ("units/first.npz", "units/second.npz", "line.npz"):
        PanelProfile.load("lattice").save(folder / name)
    for number, name in enumerate(("red", "green", "blue")):
        write_image(
            folder / "lit" / f"{name}.png", np.full_like(clean, 50) * (np.arange(3) == number)
        )
    PanelProfile.load("lattice").save(folder / "lit.npz")
    np.save(folder / "psf.npy", grating().transpose(1, 2, 0))
    write_image(folder / "cell.png", np.pad(np.full((12, 12), 255, np.uint8), 4))
    for number in range(3):
        write_image(folder / "photos" / f"{number}.png", np.roll(clean, 40 * number, axis=1))
    shutil.copytree(folder / "photos", folder / "DATA/photos")
    for name in ("rendered_faces", "rendered_body"):
        person = np.pad(np.full((40, 30), 800, np.uint16), 20, constant_values=2000)
        write_image(folder / "DATA/tof/scenes" / name / "0_depth.png", person)
    for name in ("panoramas", "DATA/hdr"):
        write_image(folder / name / "room.exr", clean / np.float32(50))
    for name in ("toled/fit", "toled/val", "poled/fit", "poled/val"):
        shutil.copytree(folder / "pairs", folder / "DATA/rgb" / name)
    for name in ("train", "val"):
        shutil.copytree(folder / "pairs", folder / "data/poled" / name)
    shutil.copytree(ROOT / "recipes", folder / "recipes")
    torch.save(ucmnet_weights(4), folder / "POLED.pth")
    # What earlier commands on the same page would have written.
    # A network whose graph ships stands in, since tracing another takes a minute.
    shutil.copyfile(
        presets.FOLDER / "universal.safetensors", folder / "poled-published.safetensors"
    )
    Model.load("toled").save(folder / "run/model.onnx")
    with_panel(Model.load("universal"), PanelProfile.load("lattice")).save(folder / "model.onnx")
    TofCalibration((37.5e6,), np.ones((1, 180, 240), np.complex64)).save(folder / "sensor.npz")
    return folder


@pytest.fixture(scope="module")
def depth_files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("depth")
    range_m, received = box_scene()
    phasors = {"open_air": through_panel(0 * point_scene()), "point": through_panel(point_scene())}
    phasors |= dict.fromkeys(("frame", "frames/1", "captures/1"), received)
    for name, phasor in phasors.items():
        (folder / name).parent.mkdir(exist_ok=True)
        np.savez(folder / name, raw=raw_of(phasor, 0.05), freq_hz=HZ, gt_range_mm=1000 * range_m)
    for name in ("depth.png", "ir.png", "pairs/LQ/1.png", "pairs/HQ/1.png"):
        write_image(folder / name, (1000 * range_m).astype(np.uint16))
    write_image(folder / "colour.png", np.kron(100 * range_m, np.ones((2, 2))).astype(np.uint8))
    crosstalk = phasors["open_air"][None].astype(np.complex64)
    TofCalibration((HZ,), crosstalk).save(folder / "sensor.npz")
    write_scenes(folder / "DATA/tof/scenes")
    shutil.copytree(ROOT / "recipes", folder / "recipes")
    for name, weights in zip(("backbone", "net"), lfrd2_weights(), strict=True):
        torch.save(weights, folder / f"{name}_parameter_x.pth")
    return folder


def plug_in(line, request, monkeypatch):
    """Doubles for the hardware that a command names."""
    if line.startswith("underglass build"):
        request.getfixturevalue("jetson")
    if line.startswith("underglass calibrate camera"):
        webcam = LiveCamera().plug_in(monkeypatch, Path())
        monkeypatch.setattr("sys.stdin", Person(webcam, request.getfixturevalue("capsys")))
    if "csi://" in line:
        camera = open_files(Path("captures"), Mode(), None)
        monkeypatch.setattr("underglass.sources.gstreamer.open_csi", lambda *_: camera)
    if "arducam://" in line:
        depths = iter(lambda: time.sleep(0.03) or 1500, None)
        monkeypatch.setitem(sys.modules, "ArducamDepthCamera", FakeArducam(depths))


@pytest.mark.parametrize(("page", "line"), commands())
@pytest.mark.slow
def test_a_command_works(page, line, request, cli, tmp_path, monkeypatch):
    files = request.getfixturevalue("depth_files" if page == "depth.md" else "rgb_files")
    monkeypatch.chdir(shutil.copytree(files, tmp_path / "work"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    plug_in(line, request, monkeypatch)
    _, *arguments = shlex.split(line.replace("~/", ""), comments=True)
    if arguments[0] == "train":
        shutil.rmtree("run", ignore_errors=True)
    more = " ".join(words for pattern, words in SMALLER.items() if re.match(pattern, line))
    done = cli(*arguments, *more.split())
    assert done.status == 0, done.err
    if "-o" in arguments:
        assert Path(arguments[arguments.index("-o") + 1]).exists()


def test_the_readmes_python_restores_a_picture(rgb_files, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(rgb_files, tmp_path / "work"))
    exec(blocks(PAGES[0], "python")[0], {})
    truth = read_image("photo.png").astype(float)
    before, after = (np.std(read_image(name) - truth) for name in ("capture.png", "clean.png"))
    assert after < before


def test_the_manuals_simulated_capture_is_restored_to_its_own_grey(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_image("photo.png", np.full((96, 128, 3), 160, np.uint8))
    lines = "".join(blocks(ROOT / "docs/sdk.md", "sh")).splitlines()
    start = next(n for n, line in enumerate(lines) if line.startswith("underglass simulate"))
    for line in lines[start : start + 3]:
        assert cli(*shlex.split(line, comments=True)[1:]).status == 0
    np.testing.assert_allclose(read_image("clean.png").mean(axis=(0, 1)), 160, atol=5)


def test_every_dependency_has_its_licence_listed():
    declared = (ROOT / "pyproject.toml").read_text().partition("dependencies = [")[2]
    names = set(
        re.findall(r'[\[ ]"([a-z][\w-]+)(?:[<>=!][^"]*)?"[],]', declared.split("\ndev =")[0])
    )
    assert {"av", "torch"} < names
    assert names <= set(re.findall("`(.+?)`", (ROOT / "docs/licences.md").read_text()))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_a_file_and_a_heading(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]

"""The demo's page for depth, in a real browser."""

import signal

import numpy as np
import pytest
from PIL import Image

from tests.sdk.cameras import PATIENCE
from tests.sdk.demo_page.screens import at_usual_widths
from tests.sdk.demos import running_demo
from tests.sdk.tiny_depth import passing_depth_model

expect = pytest.importorskip("playwright.sync_api").expect
pytestmark = [pytest.mark.usefixtures("browser"), pytest.mark.slow]


def test_generated_depth_has_a_scale_a_confidence_and_an_end(visit, tmp_path):
    passing_depth_model().save(tmp_path / "depth.onnx")
    with running_demo("--model", tmp_path / "depth.onnx") as demo:
        page = visit(demo)
        ticks = page.locator("#scale .ticks span").all_text_contents()
        near, *_, far = (float(tick.removesuffix(" m")) for tick in ticks)
        assert 0.7 < near < 1.3 < 2.5 < far < 3.3
        expect(page.locator("#trust-scale h2")).to_have_text("Confidence")
        expect(page.get_by_label("Strength")).to_be_hidden()
        before, after = map(float, page.locator("#quality b").all_text_contents())
        assert after < before  # The calibration alone does that.

        demo.process.send_signal(signal.SIGINT)
        assert demo.process.wait(PATIENCE) == 0
        expect(page.locator("#status")).to_have_text("The demo has stopped")


@pytest.fixture(scope="module")
def step_demo(tmp_path_factory):
    """Depth: 1.234 m on the left and 2.5 m on the right, under a strip that is unknown."""
    folder = tmp_path_factory.mktemp("step")
    passing_depth_model().save(folder / "depth.onnx")
    depth = np.repeat([[1234, 2500]], 24, axis=0).repeat(16, axis=1).astype(np.uint16)
    depth[:6] = 0
    np.savez(folder / "step.npz", range_mm=depth)
    with running_demo(folder / "step.npz", "--model", folder / "depth.onnx") as demo:
        yield demo


def snapshot(page):
    with page.expect_download() as saving:
        page.keyboard.press("s")
    return np.asarray(Image.open(saving.value.path()).convert("RGB"))


@at_usual_widths
def test_each_view_of_depth_has_its_own_scale_in_a_snapshot_too(visit, step_demo, screen):
    page = visit(step_demo, screen)
    ticks = page.locator("#scale .ticks span")
    expect(ticks.last).to_contain_text(" m")
    sheet = snapshot(page)
    ramp_ends = sheet[-45, [11, -12]]
    np.testing.assert_allclose(ramp_ends, sheet[400, [100, -100]], atol=25)
    page.get_by_label("View").select_option(label="Confidence")
    expect(ticks).to_have_text(["0", "0.5", "1"])
    viridis_ends = [(68, 1, 84), (253, 231, 37)]
    np.testing.assert_allclose(snapshot(page)[-45, [10, -11]], viridis_ends, atol=12)


@at_usual_widths
def test_depth_shows_the_distance_under_the_pointer(visit, step_demo, screen):
    page = visit(step_demo, screen)
    stage = page.locator("#stage")
    box = stage.bounding_box()
    for x, y, text in ((0.2, 0.7, "1.234 m"), (0.8, 0.7, "2.500 m"), (0.3, 0.05, "unknown")):
        stage.hover(position={"x": x * box["width"], "y": y * box["height"]})
        expect(page.locator("#distance")).to_have_text(f"{text} → {text}")

"""The demo's page for pictures, and its controls, in a real browser."""

import io
import re
import signal
from urllib.parse import urlsplit

import numpy as np
import pytest
from PIL import Image

from tests.sdk.cameras import wait_until
from tests.sdk.clips import flat, make_clip
from tests.sdk.demo_page.screens import DESKTOP, PHONE, USUAL_PHONE, at_both_widths, at_usual_widths
from tests.sdk.demos import running_demo
from tests.sdk.tiny_models import gain_model, rgb_model
from underglass.images import write_image

expect = pytest.importorskip("playwright.sync_api").expect
pytestmark = [pytest.mark.usefixtures("browser"), pytest.mark.slow]


MARKUP_NAME = "<img src=x onerror=alert(1)> 测试.mp4"

BEFORE, AFTER = (100, 100, 100), (150, 100, 50)


@pytest.fixture(scope="module")
def rgb_demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    gain_model(transfer="srgb").save(folder / "gain.onnx")
    clip = make_clip(folder / MARKUP_NAME, [flat(BEFORE)] * 3, [0, 100, 200])
    with running_demo(clip, "--model", folder / "gain.onnx") as demo:
        yield demo


def colours_across(page, *shares):
    """What the screen shows low in the picture, at these shares of its width."""
    shot = Image.open(io.BytesIO(page.locator("#stage").screenshot())).convert("RGB")
    return [shot.getpixel((int(share * shot.width), int(0.9 * shot.height))) for share in shares]


def labels_on_screen(page):
    """A label's pill is far darker than either picture. Before's is left, and After's right."""
    shot = np.asarray(Image.open(io.BytesIO(page.locator("#stage").screenshot())).convert("RGB"))
    pills = {"Before": shot[25, 18], "After": shot[25, -18]}
    return [name for name, pill in pills.items() if pill.max() < 70]


def wait_for_after(page, condition):
    """`condition` is JavaScript on `red`, the restored picture's reds."""
    reds = "after.getContext('2d').getImageData(0, 0, after.width, after.height).data"
    script = f"(red => {condition})({reds}.filter((_, index) => index % 4 == 0))"
    wait_until(lambda: page.evaluate(script))


def frame_number(page):
    return page.locator("body").get_attribute("data-frame")


def test_the_slider_divides_before_from_after(visit, rgb_demo):
    page = visit(rgb_demo)
    np.testing.assert_allclose(colours_across(page, 0.3, 0.7), [BEFORE, AFTER], atol=4)
    stage = page.locator("#stage")
    stage.click(position={"x": 0.2 * stage.bounding_box()["width"], "y": 60})
    np.testing.assert_allclose(colours_across(page, 0.1, 0.3), [BEFORE, AFTER], atol=4)
    page.keyboard.press("End")
    np.testing.assert_allclose(colours_across(page, 0.9), [BEFORE], atol=4)


@at_both_widths
def test_at_either_end_the_label_is_of_what_is_visible(visit, rgb_demo, screen):
    page = visit(rgb_demo, screen)
    assert labels_on_screen(page) == ["Before", "After"]
    box = page.locator("#stage").bounding_box()
    for x, label, colour in ((0, "After", AFTER), (screen[0] - 1, "Before", BEFORE)):
        page.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
        page.mouse.down()
        page.mouse.move(x, box["y"] + box["height"] / 2)
        page.mouse.up()
        assert labels_on_screen(page) == [label]
        np.testing.assert_allclose(colours_across(page, 0.3, 0.7), [colour] * 2, atol=4)


@at_both_widths
def test_a_suspended_server_is_stalled_until_it_goes_on(visit, rgb_demo, screen):
    page = visit(rgb_demo, screen)
    rgb_demo.process.send_signal(signal.SIGSTOP)
    try:
        expect(page.locator("#status")).to_have_text("Stalled")
        expect(page.locator("#status")).to_be_in_viewport()
    finally:
        rgb_demo.process.send_signal(signal.SIGCONT)
    expect(page.locator("#status")).to_have_text("Live")


@at_both_widths
def test_a_stall_shows_within_two_seconds_of_the_pages_own_clock(visit, rgb_demo, screen):
    page, unanswered = visit(rgb_demo, screen), []
    page.clock.install(time=0)
    page.clock.pause_at(3600)
    page.route("**/frame?*", lambda route: unanswered.append(route))
    wait_until(lambda: page.evaluate("true") and unanswered)
    expect(page.locator("#status")).to_have_text("Live")
    page.clock.run_for(1999)
    expect(page.locator("#status")).to_have_text("Stalled")


def test_a_restart_shows_the_new_source_at_its_size_and_nothing_of_the_old(visit, tmp_path):
    gain_model(panel="toled").save(tmp_path / "gain.onnx")
    rgb_model([("Relu", "image", "restored", {})]).save(tmp_path / "no-map.onnx")
    clip = make_clip(tmp_path / "clip.mp4", [flat(BEFORE)] * 3, [0, 100, 200])
    with running_demo(clip, "-m", tmp_path / "gain.onnx", "--simulate") as demo:
        pages = [visit(demo, screen) for screen in (DESKTOP, PHONE)]
        pages[0].get_by_label("Strength").fill("0.5")
        for page in pages:
            expect(page.locator("#quality")).to_be_visible()
            expect(page.get_by_label("Strength")).to_have_value("0.5")
            page.get_by_label("View").select_option(label="Uncertainty")
    same_port = "--port", urlsplit(demo.url).port
    with running_demo(clip, "-m", tmp_path / "no-map.onnx", "--size", "80x40", *same_port):
        for page in pages:
            expect(page.locator("#setup")).to_contain_text(re.compile("80x40.*no-map"))
            assert page.evaluate("[after.width, after.height]") == [80, 40]
            expect(page.locator("#quality")).to_be_hidden()
            expect(page.locator("#trust-scale")).to_be_hidden()
            expect(page.get_by_label("Strength")).to_have_value("1")
            assert labels_on_screen(page) == ["Before", "After"]


@at_both_widths
def test_strength_and_smoothing_reach_the_restorer_from_the_keyboard(visit, tmp_path, screen):
    gain_model().save(tmp_path / "gain.onnx")
    for number, level in enumerate((96, 104)):  # It flickers, which smoothing takes for noise.
        write_image(tmp_path / "frames" / f"{number}.png", flat(level))
    with running_demo(tmp_path / "frames", "-m", tmp_path / "gain.onnx", "--smoothing", 0) as demo:
        page = visit(demo, screen)
        wait_for_after(page, "red[0] > 154")
        for key in "[" * 10 + "=" * 20:
            page.keyboard.press(key)
        expect(page.locator("#code")).to_contain_text(re.compile(r"strength=0.5\)[^$]*smoothing=1"))
        wait_for_after(page, "Math.abs(red[0] - 125) <= 1")  # Unsmoothed, it is 120 or 130.


@at_both_widths
def test_each_view_shows_its_pictures(visit, rgb_demo, screen):
    page = visit(rgb_demo, screen)
    page.keyboard.press("ArrowLeft")
    expect(page.locator("#split")).to_have_value("45")
    views = [
        (["Before", "After"], BEFORE, AFTER),
        (["Before"], BEFORE, BEFORE),
        (["After"], AFTER, AFTER),
    ]
    for labels, *colours in views:
        page.keyboard.press("v")
        assert labels_on_screen(page) == labels
        np.testing.assert_allclose(colours_across(page, 0.48, 0.52), colours, atol=4)
        assert page.evaluate("document.documentElement.scrollWidth") == screen[0]
    page.keyboard.press("v")
    expect(page.locator(".map .tag")).to_have_text("Uncertainty")
    assert max(*colours_across(page, 0.5)[0]) < 20  # All of a flat frame is at the scale's low end.


@at_both_widths
def test_the_magnifier_enlarges_where_the_keys_or_the_pointer_put_it(visit, tmp_path, screen):
    gain_model().save(tmp_path / "gain.onnx")
    write_image(tmp_path / "edge.png", np.hstack([flat(40, 16), flat(200, 48)]))
    with running_demo(tmp_path / "edge.png", "-m", tmp_path / "gain.onnx") as demo:
        page = visit(demo, screen)
        page.get_by_label("View").select_option("before")
        np.testing.assert_allclose(np.mean(colours_across(page, 0.2, 0.45), 1), [40, 200], atol=6)
        for key in ["m", *["Shift+ArrowLeft"] * 8]:
            page.keyboard.press(key)
        np.testing.assert_allclose(np.mean(colours_across(page, 0.45, 0.55), 1), [40, 200], atol=6)
        page.locator("#stage").hover()
        np.testing.assert_allclose(colours_across(page, 0.05), 200, atol=6)


@at_both_widths
def test_a_snapshot_and_full_screen(visit, rgb_demo, screen):
    page = visit(rgb_demo, screen)
    with page.expect_download() as saving:
        page.keyboard.press("s")
    sheet = np.asarray(Image.open(saving.value.path()).convert("RGB"))
    assert sheet.shape == (36 + 48, 2 * 64, 3)
    np.testing.assert_allclose(sheet[60, [32, 96]], [BEFORE, AFTER], atol=4)
    page.keyboard.press("f")
    expect(page.locator("html:fullscreen #status")).to_be_in_viewport()
    expect(page.locator("aside")).to_be_hidden()
    page.get_by_role("button", name="Full screen").click()
    expect(page.locator("aside")).to_be_visible()


def test_the_page_shows_uncertainty_rate_and_latency_and_names_stay_text(visit, rgb_demo):
    page = visit(rgb_demo)
    expect(page.locator("#trust-scale h2")).to_have_text("Uncertainty")
    expect(page.locator("#rate")).to_have_text(re.compile(r"^(?!0\.0)\d+\.\d$"))
    expect(page.locator("#p99")).to_have_text(re.compile(r"^\d+$"))
    expect(page.locator("#quality")).to_be_hidden()
    expect(page.locator("#setup")).to_contain_text(MARKUP_NAME)
    assert page.locator("img").count() == 0


def test_pause_holds_a_frame_and_resume_goes_on(visit, rgb_demo):
    page = visit(rgb_demo)
    page.get_by_role("button", name="Pause").click()
    held = frame_number(page)
    for later in range(3):
        page.request.get(f"{rgb_demo.url}frame?after={int(held) + later}")
    assert frame_number(page) == held
    expect(page.locator("#status")).to_have_text("Paused")
    page.get_by_role("button", name="Resume").click()
    expect(page.locator("body")).not_to_have_attribute("data-frame", held)
    expect(page.locator("#status")).to_have_text("Live")


def test_the_page_fits_a_phone(visit, rgb_demo):
    page = visit(rgb_demo, PHONE)
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    stage = page.locator("#stage").bounding_box()
    assert stage["width"] > 320
    assert stage["width"] / stage["height"] == pytest.approx(64 / 48, rel=0.01)


def swipe(page, control, right, down):
    """With a finger, from the first third of a control."""
    box, screen = control.bounding_box(), page.context.new_cdp_session(page)
    x, y = box["x"] + box["width"] / 3, box["y"] + box["height"] / 2
    for step in range(11):
        point = {"x": x + right * step / 10, "y": y + down * step / 10}
        kind = "touchMove" if step else "touchStart"
        screen.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [point]})
    screen.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})


def test_a_finger_scrolls_over_a_slider_and_moves_it_only_by_a_slide_or_a_tap(visit, rgb_demo):
    page, posts = visit(rgb_demo, USUAL_PHONE, has_touch=True, is_mobile=True), []
    page.route("**/controls", lambda route: (posts.append(route.request.post_data), route.abort()))
    strength = page.get_by_label("Strength")
    swipe(page, strength, 3, -150)
    wait_until(lambda: page.evaluate("scrollY") > 50)
    assert (posts, strength.input_value()) == ([], "1")
    page.reload()
    strength.tap()
    wait_until(lambda: page.evaluate("true") and '{"strength":0.5}' in posts)
    swipe(page, strength, -80, 0)
    wait_until(lambda: page.evaluate("true") and '{"strength":0}' in posts)


@at_usual_widths
def test_moving_a_slider_ends_a_pause_so_that_the_picture_follows(visit, rgb_demo, screen):
    page = visit(rgb_demo, screen)
    for strength, red in (("0", BEFORE[0]), ("1", AFTER[0])):
        page.get_by_role("button", name="Pause").click()
        page.get_by_label("Strength").fill(strength)
        wait_for_after(page, f"Math.abs(red[0] - {red}) <= 4")
        expect(page.locator("#status")).to_have_text("Live")


@at_usual_widths
def test_a_pause_does_not_hide_a_stall(visit, rgb_demo, screen):
    page = visit(rgb_demo, screen)
    page.get_by_role("button", name="Pause").click()
    rgb_demo.process.send_signal(signal.SIGSTOP)
    try:
        expect(page.locator("#status")).to_have_text("Stalled")
    finally:
        rgb_demo.process.send_signal(signal.SIGCONT)
    expect(page.locator("#status")).to_have_text("Paused")


@at_usual_widths
def test_arrows_move_the_divider_and_a_held_key_acts_once(visit, rgb_demo, screen):
    page = visit(rgb_demo, screen)
    magnifier = page.get_by_label("Magnifier")
    magnifier.focus()
    page.keyboard.press("ArrowRight")
    assert (page.locator("#split").input_value(), magnifier.input_value()) == ("55", "1")
    for key in ("Tab", "Shift+Tab", "ArrowRight"):
        page.keyboard.press(key)
    assert (page.locator("#split").input_value(), magnifier.input_value()) == ("55", "2")
    page.evaluate("presses = 0; snapshot.addEventListener('click', () => presses++)")
    for _ in range(5):
        page.keyboard.down("s")
    assert page.evaluate("presses") == 1


def test_everything_can_be_read_and_the_score_says_what_it_compares(visit, tmp_path):
    gain_model(panel="toled").save(tmp_path / "gain.onnx")
    with running_demo("-m", tmp_path / "gain.onnx", "--size", "64x48") as demo:
        for screen in ((1280, 720), DESKTOP, USUAL_PHONE):
            page = visit(demo, screen)
            expect(page.locator("#quality")).to_contain_text("the view with no panel")
            if screen != USUAL_PHONE:
                expect(page.locator(".figures")).to_be_in_viewport(ratio=1)
            clipped = "all => all.filter(each => each.scrollWidth > each.clientWidth).length"
            assert page.locator("html, pre, .figures > div").evaluate_all(clipped) == 0


def test_on_a_network_the_page_works_at_its_printed_address(visit, tmp_path):
    gain_model().save(tmp_path / "gain.onnx")
    write_image(tmp_path / "a.png", flat(BEFORE))
    with running_demo(
        tmp_path / "a.png", "-m", tmp_path / "gain.onnx", "--host", "0.0.0.0"
    ) as demo:
        address = urlsplit(demo.url)
        demo.url = f"http://127.0.0.1:{address.port}{address.path}"
        page = visit(demo)
        page.get_by_label("Strength").fill("0")
        wait_for_after(page, f"Math.abs(red[0] - {BEFORE[0]}) <= 4")

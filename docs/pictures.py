"""Makes the pictures of the tutorial and the demo, by following the tutorial.

It needs Chromium and a finished `make native`.
"""

import io
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from playwright.sync_api import Page, sync_playwright

from underglass.images import read_image

ROOT = Path(__file__).parents[1]
IMAGES = ROOT / "docs/images"
STEPS = (ROOT / "docs/tutorial.md").read_text().split("\n## ")[1:]
SIZE = (640, 360)

_SAVED_AS = {"python": "app.py", "c": "app.c"}
_INSTALLS = re.compile(r"^(python3 -m venv|sudo apt|make native).*", re.MULTILINE)
_BAR = 32
_DEMO_FRAMES = 400
"""By then its figures no longer cover the first lap, which also pays for the simulation."""


def follow(step: str, folder: Path) -> str:
    """Does what a step says, but for its installs, and returns what it printed."""
    script = ""
    for language, block in re.findall(r"^```(\w+)\n(.*?)^```", step, re.DOTALL | re.MULTILINE):
        if language == "sh":
            script += _INSTALLS.sub("", block)
        else:
            (folder / _SAVED_AS[language]).write_text(block)
            script += "python app.py\n" * (language == "python")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    return subprocess.check_output(
        ["bash", "-euo", "pipefail", "-c", script],
        cwd=folder,
        env={**os.environ, "PATH": path},
        text=True,
    )


def link_native(folder: Path, prefix: Path) -> None:
    """In place of the tutorial's `make native`."""
    (folder / "build").mkdir()
    (folder / "build/install").symlink_to(prefix)


def save(name: str, picture: Image.Image) -> None:
    picture.convert("RGB").save(IMAGES / f"{name}.jpg", quality=80, optimize=True)


def save_row(name: str, pictures: dict[str, np.ndarray], size: tuple[int, int] = SIZE) -> None:
    """Side by side, each under its caption."""
    step = size[0] + 4
    sheet = Image.new("RGB", (len(pictures) * step - 4, _BAR + size[1]), (14, 17, 23))
    draw, font = ImageDraw.Draw(sheet), ImageFont.load_default(17)
    for place, (caption, pixels) in enumerate(pictures.items()):
        sheet.paste(Image.fromarray(pixels).resize(size), (place * step, _BAR))
        draw.text((place * step + 10, _BAR / 2), caption, "white", font, anchor="lm")
    save(name, sheet)


def save_screen(name: str, page: Page) -> None:
    save(name, Image.open(io.BytesIO(page.screenshot())))


def save_demo(name: str, page: Page, *options: str) -> None:
    command = [sys.executable, "-m", "underglass", "demo", "--port", "0", *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as demo:
        try:
            page.goto(re.search(r"http://\S+", demo.stdout.readline())[0])
            page.locator("body[data-frame]").wait_for(timeout=0)
            while int(page.locator("body").get_attribute("data-frame")) < _DEMO_FRAMES:
                page.wait_for_timeout(200)
            save_screen(name, page)
        finally:
            demo.kill()


def save_tutorial(folder: Path, page: Page) -> None:
    def row(name: str, *files: str, size: tuple[int, int] = SIZE) -> None:
        save_row(f"tutorial-{name}", {file: read_image(folder / file) for file in files}, size)

    capture = "shots/scenes/LQ/0.png"
    row("shots", "shots/point/3.png", "shots/point/5.png", capture, size=(426, 240))
    row("python", capture, "clean/0.png")
    row("native", "clean/c.ppm", "clean/gst.png")
    page.goto((folder / "panel.html").as_uri())
    save_screen("tutorial-report", page)
    page.goto((folder / "scores.html").as_uri() + "#case-0")
    save_screen("tutorial-scores", page)


def main() -> None:
    with tempfile.TemporaryDirectory() as name, sync_playwright() as driver:
        folder = Path(name)
        link_native(folder, ROOT / "build/install")
        for step in STEPS[1:]:
            print(follow(step, folder))
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1280, "height": 900})
        save_tutorial(folder, page)
        save_demo("demo-tof", page, "--model", "tof")


if __name__ == "__main__":
    main()

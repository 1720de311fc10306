"""Makes the README's moving picture, from a recording of what `make demo` shows."""

import sys
import tempfile
from itertools import islice
from pathlib import Path

from PIL import Image

from underglass import open_source
from underglass.sources.driver import USUAL_RATE
from underglass_cli import main as underglass
from underglass_cli.demo.playback import LOOP_FRAMES

PICTURE = Path(__file__).parent / "images/call.webp"
_SETTLING = 30
"""Frames that are left out, so that the loop does not start with an empty memory."""
_STEP = 2
"""Every second frame is kept, which halves the file."""


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        clip = Path(folder, "call.mp4")
        if status := underglass(
            ["demo", "--frames", str(_SETTLING + LOOP_FRAMES), "-o", str(clip)]
        ):
            sys.exit(status)
        with open_source(clip) as recording:
            kept = islice(recording, _SETTLING, None, _STEP)
            first, *rest = (Image.fromarray(frame) for frame, _ in kept)
    duration = round(1000 * _STEP / USUAL_RATE)
    first.save(PICTURE, save_all=True, append_images=rest, duration=duration, loop=0, quality=85)
    print(f"Wrote {PICTURE}")


if __name__ == "__main__":
    main()

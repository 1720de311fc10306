"""`underglass demo`."""

import sys
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from underglass import presets
from underglass.atomic import refuse_overwriting
from underglass.errors import SettingError, SourceError
from underglass.opening import open_restorer, refuse_options
from underglass.restorer import ModelSource
from underglass.rgb.restorer import RgbRestorer
from underglass.sources.opening import open_source
from underglass.tof.files import FileSettings
from underglass_cli.commands.options import Runtime, parse_size
from underglass_cli.commands.panel_options import DisplayOption, PwmRowsOption
from underglass_cli.commands.tof_options import FileOptions

UNATTENDED_FRAMES = 15
UNATTENDED_PICTURE = Path("demo-output/before-after.png")


def command(
    source: Annotated[
        str | None,
        typer.Argument(
            help="A camera (0, /dev/video0, csi://0, arducam://0, kinect://0), a GStreamer "
            "pipeline, a video, a folder or a ToF file."
        ),
    ] = None,
    model: Annotated[
        str | None,
        typer.Option("--model", "-m", help="A preset or a file; universal or tof unless told."),
    ] = None,
    simulate: Annotated[
        bool, typer.Option("--simulate", help="Put a virtual panel in front of SOURCE.")
    ] = False,
    panel: Annotated[
        str | None, typer.Option(help="The virtual panel's profile; the model's own unless told.")
    ] = None,
    host: Annotated[
        str, typer.Option(help="With 0.0.0.0, whoever has the printed address can watch.")
    ] = "127.0.0.1",
    port: Annotated[
        int | None, typer.Option(min=0, max=65535, help="8642 if it is free; 0 for any.")
    ] = None,
    frames: Annotated[int | None, typer.Option(min=1, help="Stop after this many.")] = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="Record before and after, as a video or a picture."),
    ] = None,
    size: Annotated[
        str | None,
        typer.Option(metavar="WxH", help="Asked of a camera; other pictures are scaled."),
    ] = None,
    smoothing: Annotated[
        float, typer.Option(min=0, max=1, help="How much to steady what does not move.")
    ] = 0.8,
    uncertainty: Annotated[bool, typer.Option(help="Show an RGB model's uncertainty.")] = True,
    display: DisplayOption = (0, 0, 0),
    pwm_rows: PwmRowsOption = None,
    *,
    runtime: Runtime,
    files: FileOptions,
) -> None:
    """Watch a camera or a clip being restored, in a browser.

    Alone, it shows `universal` on a generated call behind a virtual panel. With --model or --panel
    but no SOURCE, that panel goes in front of the first webcam, if there is one.
    With no SOURCE and no terminal, the demo writes a before-and-after picture and exits.
    """
    from underglass.loading import load
    from underglass_cli.commands.demo_panel import Screen, behind_virtual_panel, universal_for
    from underglass_cli.demo.playback import Footage
    from underglass_cli.demo.recording import recording
    from underglass_cli.demo.server import DemoServer
    from underglass_cli.demo.show import Show

    watched = sys.stdout.isatty() or port is not None
    serves = watched or source is not None
    if not serves:
        frames, output = frames or UNATTENDED_FRAMES, output or UNATTENDED_PICTURE
    if output is not None:
        refuse_overwriting(output, source, model, runtime.calibration, panel)
    frame_size = None if size is None else parse_size(size)
    screen = Screen(display, pwm_rows)
    simulate = simulate or panel is not None or source is None
    if pwm_rows is not None and not (simulate and screen.state):
        raise SettingError("--pwm-rows dims a virtual screen; it needs --simulate and --display")
    told = files.settings()
    opener = partial(
        open_source, size=frame_size, settings=None if told == FileSettings() else told
    )

    with ExitStack() as opened:
        camera = None if source is None else opened.enter_context(opener(source))
        is_guess = model is None
        shows_lamps = model is None and source is None and panel is None
        model = model or ("tof" if camera and camera.info.kind == "tof" else "universal")
        chosen: ModelSource = model
        if simulate and model == "universal":
            panel = panel or "lattice"
            chosen = universal_for(panel, screen, runtime)
        loaded = load(chosen, runtime.precision, runtime.backend, runtime.threads)
        if loaded.info.kind == "tof":
            refuse_options("an RGB", {"--display": screen.state is not None})
        elif simulate:
            runtime = runtime._replace(transfer=runtime.transfer or "srgb")
            if not loaded.manifest:  # A virtual camera is locked, and keeps the profile's scale.
                runtime = runtime._replace(tint=runtime.tint or "correct")
                if panel is not None and panel not in presets.profile_names():
                    runtime = runtime._replace(view=runtime.view or "crop")
            if source is None and not shows_lamps and sys.stdout.isatty():
                with suppress(SourceError):
                    camera = opened.enter_context(opener(0))
        restorer = open_restorer(loaded, **runtime._asdict())
        opened.callback(restorer.close)

        footage = None
        if camera is not None:
            camera.require(restorer.kind)
            if isinstance(restorer, RgbRestorer):
                restorer = restorer.for_frames_in(camera.info.transfer)
            loops = watched and output is None and not camera.live
            footage = Footage.of(camera, reopen=partial(opener, str(source)) if loops else None)
            if frame_size is not None:
                footage = footage.scaled(frame_size, is_captured=not simulate)
        if footage is None or simulate:
            footage = behind_virtual_panel(footage, restorer, panel, screen, frame_size)

        show = Show(restorer, model, footage, smoothing, uncertainty, screen.state)
        if serves:
            page = DemoServer(host, port, show.describe, show.adjust)
            show.audience.append(opened.enter_context(page).publish)
        if output is not None:
            show.audience.append(opened.enter_context(recording(output, footage.rate)))
        if serves:
            print(f"Restoring {footage.info.name} at {page.url} (Ctrl-C stops it)", flush=True)
        if is_guess and not simulate and restorer.kind == "rgb":
            print("No panel is known. Give --model for yours, or --simulate for a virtual one.")
        stats = show.run(frames, real_time=watched, may_drop=watched and output is None)
    print(f"{model} on {restorer.backend}: {stats}")
    if output is not None:
        print(f"Wrote before and after to {output.absolute()}")
    if show.failure is not None:
        raise show.failure

"""The options that several commands share, and their progress bar."""

import inspect
import re
from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import contextmanager
from functools import cache, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple, TypeVar

import typer

from underglass.errors import SettingError
from underglass.limits import check_frame_size
from underglass.vocabulary import BackendName, PixelFormat, Precision, Tint, Transfer, View

if TYPE_CHECKING:
    from rich.progress import Progress

Item = TypeVar("Item")

ModelOption = Annotated[
    str, typer.Option("--model", "-m", help="A preset's name, or an .onnx or .engine file.")
]
OutputOption = Annotated[Path, typer.Option("--output", "-o", help="Where to write the result.")]
# Text, since a Path forgets the slash that marks a folder.
FileOrFolderOption = Annotated[
    str, typer.Option("--output", "-o", metavar="PATH", help="The file or the folder/ to write.")
]
PrecisionOption = Annotated[
    Precision | None,
    typer.Option("--precision", help="Which of a preset's files to use; fp32 unless told."),
]
TransferOption = Annotated[
    Transfer | None,
    typer.Option("--transfer", help="The pictures' curve; the model's own unless told."),
]
TintOption = Annotated[
    Tint | None,
    typer.Option(
        help="Keep it under automatic exposure and white balance; the model's choice unless told."
    ),
]
ViewOption = Annotated[
    View | None,
    typer.Option(help="Of frames not at the calibrated size: scaled, or a crop at its scale."),
]
DownscaleOption = Annotated[
    int | None,
    typer.Option(help="The network sees frames this many times smaller: faster, but less exact."),
]
CalibrationOption = Annotated[
    Path | None,
    typer.Option("--calibration", help="A depth sensor's file from `calibrate tof`."),
]
PixelFormatOption = Annotated[
    PixelFormat | None,
    typer.Option(
        "--pixel-format", help="A frame's layout: rgb, or a built file's own, unless told."
    ),
]
SizeOption = Annotated[str, typer.Option("--size", metavar="WxH", help="The frame's size.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON in place of a table.")]


class Runtime(NamedTuple):
    """How to run a model, as `open_restorer` takes it."""

    precision: PrecisionOption = None
    transfer: TransferOption = None
    tint: TintOption = None
    view: ViewOption = None
    downscale: DownscaleOption = None
    calibration: CalibrationOption = None
    backend: Annotated[BackendName, typer.Option(help="The runtime to use.")] = "auto"
    threads: Annotated[
        int | None, typer.Option(help="CPU threads; one for each core unless told.")
    ] = None


class FrameFormat(NamedTuple):
    pixel_format: PixelFormatOption = None
    bit_depth: Annotated[int | None, typer.Option(help="Of a Bayer mosaic, from 8 to 16.")] = None
    black_level: Annotated[int | None, typer.Option(help="Of a Bayer mosaic, in counts.")] = None


def spread_groups(command: Callable[..., None]) -> Callable[..., None]:
    """The command as typer must see it: a parameter that is a NamedTuple becomes its fields."""
    groups, flat = {}, list[inspect.Parameter]()
    for name, parameter in inspect.signature(command).parameters.items():
        if hasattr(parameter.annotation, "_fields"):
            groups[name] = parameter.annotation
            flat += inspect.signature(parameter.annotation).parameters.values()
        else:
            flat.append(parameter)

    @wraps(command)
    def run(**given: Any) -> None:
        gathered = {name: group(*map(given.pop, group._fields)) for name, group in groups.items()}
        command(**given, **gathered)

    vars(run)["__signature__"] = inspect.Signature([x.replace(kind=x.KEYWORD_ONLY) for x in flat])
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in flat}
    return run


def parse_size(text: str) -> tuple[int, int]:
    """The width and height in a text such as 1920x1080."""
    sides = re.fullmatch(r"\s*(\d{1,9})\s*[xX\N{MULTIPLICATION SIGN}]\s*(\d{1,9})\s*", text)
    if sides is None:
        raise SettingError(f"the size is {text!r}; write width and height, such as 1920x1080")
    width, height = map(int, sides.groups())
    check_frame_size(width, height, "the size")
    return width, height


def progress(items: Iterable[Item], description: str, total: int | None = None) -> Iterator[Item]:
    """Yields `items`, with a bar on stderr if that is a terminal."""
    if total is None and isinstance(items, Sized):
        total = len(items)
    with progress_bar(description) as advance:
        advance(0, total)
        for done, item in enumerate(items, start=1):
            yield item
            advance(done, total)


@contextmanager
def progress_bar(description: str) -> Iterator[Callable[[int, int | None], None]]:
    """Yields a function that takes the work done and the total. Bars may nest."""
    from rich.markup import escape

    bars = _bars()
    task = bars.add_task(escape(description), total=None)
    if bars.console.is_terminal:
        bars.start()
    try:
        yield lambda done, total: bars.update(task, completed=done, total=total)
    finally:
        bars.remove_task(task)
        if bars.live.is_started and not bars.tasks:
            bars.stop()


@cache
def _bars() -> "Progress":
    from rich.console import Console
    from rich.progress import Progress

    return Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)

"""`underglass build`."""

import signal
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple

import typer

from underglass import presets
from underglass.atomic import atomic_path, refuse_overwriting
from underglass.camera.depth import GUIDED_MODELS
from underglass.camera.frames import Camera
from underglass.camera.pixel_formats import MOSAICS, frame_shape, is_yuv
from underglass.contract import RawSensor
from underglass.errors import FileError, SettingError
from underglass.vocabulary import ColourMatrix, Precision
from underglass_cli.commands.options import (
    CalibrationOption,
    DownscaleOption,
    FrameFormat,
    PrecisionOption,
    SizeOption,
    TintOption,
    TransferOption,
    ViewOption,
    parse_size,
)
from underglass_cli.commands.tof_options import (
    ExposureOption,
    FrequencyOption,
    PhaseOffsetOption,
    PhaseSignOption,
    SaturationOption,
    UnitOption,
    parse_intrinsics,
)

if TYPE_CHECKING:
    from underglass.model_file import Model

_FRAMES = "RGB frames"
_NO_LENS = "serves only to calibrate Z depth; add --calibration, or leave it out"


class _SensorOptions(NamedTuple):
    calibration: CalibrationOption = None
    frequency: FrequencyOption = None
    phase_sign: PhaseSignOption = None
    phase_offset: PhaseOffsetOption = None
    saturation: SaturationOption = None
    exposure_us: ExposureOption = None
    tof_frames: Annotated[
        Literal["phases", "depth"] | None,
        typer.Option(
            help="What the frames hold, for a file that does all of the work. C takes depth.",
            rich_help_panel="Depth",
        ),
    ] = None
    intrinsics: Annotated[
        str | None,
        typer.Option(help="Of Z depth that is to be calibrated.", rich_help_panel="Depth"),
    ] = None
    unit: UnitOption = None
    amplitude: Annotated[
        bool,
        typer.Option(
            "--amplitude",
            help="Hand C the amplitude and the saturated pixels too.",
            rich_help_panel="Depth",
        ),
    ] = False

    def given(self) -> dict[str, object]:
        return {f"--{name.replace('_', '-')}": value for name, value in self._asdict().items()}


def command(
    model: Annotated[
        str, typer.Argument(help="A preset's name, an .onnx file, or guided-x2, -x4 or -x8.")
    ],
    size: SizeOption,
    precision: PrecisionOption = None,
    transfer: TransferOption = None,
    tint: TintOption = None,
    view: ViewOption = None,
    downscale: DownscaleOption = None,
    backend: Annotated[
        Literal["tensorrt", "onnxruntime"],
        typer.Option(help="An engine for this GPU, or one self-contained graph for any CPU."),
    ] = "tensorrt",
    dtype: Annotated[
        Literal["uint8", "uint16", "int16", "float32"] | None,
        typer.Option(
            help="The samples' type: uint8 for pictures, int16 for raw phases and float32 for a "
            "camera's depth, unless told."
        ),
    ] = None,
    matrix: Annotated[
        ColourMatrix,
        typer.Option(help="Of YUV frames, unless a host says otherwise.", rich_help_panel=_FRAMES),
    ] = "bt601",
    full_range: Annotated[
        bool,
        typer.Option("--full-range", help="YUV uses all its levels.", rich_help_panel=_FRAMES),
    ] = False,
    uncertainty: Annotated[
        bool, typer.Option("--uncertainty", help="Give its map too.", rich_help_panel=_FRAMES)
    ] = False,
    smoothing: Annotated[
        bool,
        typer.Option("--smoothing", help="Hold the state that smooths a sequence."),
    ] = False,
    no_plugins: Annotated[
        bool, typer.Option("--no-plugins", help="Use standard operators only; needs no nvcc.")
    ] = False,
    onnx_only: Annotated[
        bool, typer.Option("--onnx-only", help="Write the graph for TensorRT, and stop.")
    ] = False,
    min_agreement: Annotated[
        float | None,
        typer.Option(
            min=0, help="With ONNX Runtime, in dB; 60, 44 or 34 by precision unless told."
        ),
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="Where to write a graph, or a copy of the engine."),
    ] = None,
    *,
    frames: FrameFormat,
    sensor: _SensorOptions,
) -> None:
    """Build a model for one frame size and format: a TensorRT engine, or a self-contained graph.

    Restorers find an engine by themselves. With --frequency, depth goes from raw phases to metres.
    """
    from underglass_export.camera import build_graph
    from underglass_export.tensorrt import build_engine, lower

    camera = Camera(
        *parse_size(size),
        **{name: value for name, value in frames._asdict().items() if value is not None},
        transfer=transfer,
        matrix=matrix,
        full_range=full_range,
        uncertainty=uncertainty,
        tint=tint,
        view=view or "scaled",
        downscale=downscale,
        smoothing=smoothing,
    )
    is_graph = backend == "onnxruntime"
    if is_graph:
        given = {
            "--onnx-only": onnx_only,
            "--no-plugins": no_plugins,
            "--min-agreement": min_agreement,
        }
        _refuse(given, "is for TensorRT; leave it out, or leave out --backend")
    _check_output(output, "--backend onnxruntime" if is_graph else onnx_only and "--onnx-only")
    loaded = _open(model, precision, output, camera)
    if loaded.info.kind == "rgb":
        _refuse(sensor.given(), f"is for depth, and {loaded.source} restores pictures")
        camera = _for_pictures(camera, dtype)
    elif camera != Camera(camera.width, camera.height, smoothing=smoothing):
        raise SettingError(f"{loaded.source} restores depth; leave out the options for RGB frames")
    elif sensor.tof_frames == "depth" and output and not onnx_only:
        camera = replace(_for_depth(camera, sensor, dtype), smoothing=smoothing)
    elif sensor.tof_frames or "guide" in loaded.info.inputs:
        _refuse(
            {"-o": None if onnx_only else output},
            "is not for this engine, which restorers find in the cache; for a file that takes raw "
            "phases, give --frequency in place of --tof-frames",
        )
        camera = replace(_for_restorers(loaded, camera, sensor, dtype), smoothing=smoothing)
    else:
        _refuse(
            {"--intrinsics": sensor.intrinsics, "--unit": sensor.unit}, "needs --tof-frames depth"
        )
        camera = replace(_for_sensor(camera, sensor, dtype, is_graph, output), smoothing=smoothing)
    if output and is_graph:
        build_graph(loaded, camera, output)
        print(f"wrote {output}")
        return
    if output and onnx_only:
        lowered = lower(loaded, camera, plugins=not no_plugins)
        with atomic_path(output) as partial:
            partial.write_bytes(lowered.SerializeToString())
        print(f"wrote {output}")
        return
    with stages() as announce:
        engine = build_engine(
            loaded,
            camera,
            plugins=not no_plugins,
            min_agreement=min_agreement,
            output=output,
            announce=announce,
        )
    found = engine.agreement
    print(
        f"TensorRT {engine.record.tensorrt} on {engine.record.gpu}; "
        f"plugin layers: {engine.plugin_layers}\n"
        f"agreement with ONNX Runtime is {found.mean:.1f} dB on average, {found.worst:.1f} dB at "
        f"worst ({found.worst_frame})\n"
        f"wrote {engine.path}"
    )


@contextmanager
def stages() -> Iterator[Callable[[str], None]]:
    """A callback that shows a build's stage on a terminal. Ctrl-C ends the process at once.

    Python would act on it only once the builder returned. A killed build leaves nothing trusted.
    """
    from rich.console import Console
    from rich.text import Text

    previous = signal.signal(signal.SIGINT, signal.SIG_DFL)
    console = Console(stderr=True, log_path=False)
    try:
        yield lambda stage: console.log(Text(stage)) if console.is_terminal else None
    finally:
        signal.signal(signal.SIGINT, previous)


def _refuse(options: Mapping[str, object], reason: str) -> None:
    for option, value in options.items():
        if value is not None and value is not False:
            raise SettingError(f"{option} {reason}")


def _check_output(output: Path | None, graph_option: str | bool) -> None:
    """`graph_option` is the one that asks for an ONNX file, if any does."""
    suffix = ".onnx" if graph_option else ".engine"
    if output is None and graph_option:
        raise SettingError(f"{graph_option} needs a file to write; add -o FILE.onnx")
    if output is not None and (output.suffix.lower() != suffix or output.is_dir()):
        raise FileError(f"cannot write {output}; give a file that ends with {suffix}")


def _open(model: str, precision: Precision | None, output: Path | None, camera: Camera) -> "Model":
    from underglass.compile.depth.guided import guided_model
    from underglass.model_file import Model

    if scale := {name: scale for scale, name in GUIDED_MODELS.items()}.get(model):
        _refuse({"--precision": precision != "fp32" and precision}, f"is fp32 for {model}")
        return guided_model(camera.width, camera.height, scale)
    if Path(model).suffix.lower() in (".engine", ".safetensors", ".npz"):
        raise FileError(
            f"{model} is not a model; give a preset, or a file from `underglass export`"
        )
    if output:
        refuse_overwriting(output, presets.model_path(model, precision or "fp32"))
    return Model.load(model, precision)


def _for_pictures(camera: Camera, dtype: str | None) -> Camera:
    frame_shape(camera.pixel_format, camera.width, camera.height)
    stored = camera.sample_type.name
    if dtype in (None, stored):
        return camera
    if is_yuv(camera.pixel_format) or camera.pixel_format in MOSAICS:
        raise SettingError(f"{camera.pixel_format} frames are {stored}; leave --dtype out")
    if dtype == "int16":
        raise SettingError("pictures are uint8, uint16 or float32; int16 is for raw phases")
    return replace(camera, dtype="float32")


def _for_restorers(
    model: "Model", camera: Camera, options: _SensorOptions, dtype: str | None
) -> Camera:
    """The camera whose engine `DepthRestorer` looks for first."""
    from underglass.tof.calibration import TofCalibration
    from underglass.tof.measurement import camera_of
    from underglass_export.camera.check import depth_frames

    if "guide" in model.info.inputs:
        _refuse(
            options.given() | {"--dtype": dtype, "--smoothing": camera.smoothing},
            f"is not for {model.source}",
        )
        return camera
    rest = options._replace(calibration=None, frequency=None, tof_frames=None, intrinsics=None)
    _refuse(rest.given() | {"--dtype": dtype}, "comes with each frame; leave it out")
    panel = TofCalibration.load(options.calibration) if options.calibration else None
    lens = parse_intrinsics(options.intrinsics) if options.intrinsics else None
    frames = depth_frames(camera, options.tof_frames == "depth", options.frequency, panel, lens)
    return camera_of(next(iter(frames.values())), panel)


def _for_depth(camera: Camera, options: _SensorOptions, dtype: Any) -> Camera:
    """A camera's own depth and amplitude, for a file that is opened by its name."""
    from underglass.tof.calibration import TofCalibration
    from underglass.tof.measurement import camera_of
    from underglass.tof.units import metres_per_count
    from underglass_export.camera.check import depth_frames

    phases = {"--phase-sign": options.phase_sign, "--phase-offset": options.phase_offset}
    _refuse(phases, "describes raw phases; leave it out")
    _refuse({"--intrinsics": None if options.calibration else options.intrinsics}, _NO_LENS)
    _refuse({"--exposure-us": options.exposure_us}, "comes with each frame; leave it out")
    if dtype not in (None, "uint16", "float32"):
        raise SettingError("a camera's depth is uint16 or float32; give one of those as --dtype")
    if dtype == "uint16" and options.unit is None:
        raise SettingError("uint16 depth needs a unit; give --unit, such as mm or 0.25mm")
    if len(options.frequency or ()) > 1:
        raise SettingError("depth that several frequencies gave does not wrap; omit --frequency")
    panel = TofCalibration.load(options.calibration) if options.calibration else None
    lens = parse_intrinsics(options.intrinsics) if options.intrinsics else None
    frame, *_ = depth_frames(camera, True, options.frequency, panel, lens).values()
    return replace(
        camera_of(frame, panel),
        depth_type=dtype or "float32",
        unit=metres_per_count(options.unit or "m"),
        saturation=options.saturation,
        wraps_at_hz=options.frequency[0] if options.frequency else 0,
        amplitude=options.amplitude,
    )


def _for_sensor(
    camera: Camera,
    options: _SensorOptions,
    dtype: Any,
    is_graph: bool,
    output: Path | None,
) -> Camera:
    """A sensor's raw phases; or for an engine without --frequency, the network's own inputs."""
    from underglass.tof.calibration import TofCalibration
    from underglass.tof.measurement import camera_of_sensor

    panel = TofCalibration.load(options.calibration) if options.calibration else None
    if panel:
        panel.check_size(camera.width, camera.height)
    frequencies = options.frequency or (panel.frequencies_hz if panel and is_graph else None)
    if not frequencies:
        # The SDK calibrates ahead of such an engine, which so serves every sensor of this size.
        unused = options._replace(calibration=None).given() | {
            "--dtype": dtype != "uint8" and dtype
        }
        _refuse(unused, "describes raw phases; add their --frequency")
        return camera
    if dtype == "uint8":
        raise SettingError("raw phases are int16, uint16 or float32; give one of those as --dtype")
    if output is None:
        raise SettingError("an engine for raw phases is opened by its name; add -o FILE.engine")
    sign, offset = (panel.phase_sign, panel.phase_offset_rad) if panel else (1, 0.0)
    sensor = RawSensor(
        *(camera.width, camera.height, tuple(frequencies), dtype or "int16"),
        phase_sign=sign if options.phase_sign is None else options.phase_sign,
        phase_offset_rad=offset if options.phase_offset is None else options.phase_offset,
        saturation=options.saturation,
        exposure_us=options.exposure_us,
    )
    return replace(camera_of_sensor(sensor, panel), amplitude=options.amplitude)

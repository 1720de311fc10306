"""`underglass calibrate panel`."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from underglass.atomic import refuse_overwriting
from underglass.errors import FileError, SettingError, describe_invalid
from underglass.vocabulary import Mosaic, Transfer
from underglass_cli.commands.options import OutputOption, progress_bar
from underglass_cli.commands.panel_options import (
    BinOption,
    FlipOption,
    MatrixOption,
    RotateOption,
    fraction,
    matrix_of,
    mode_change,
)
from underglass_cli.commands.panel_output import ForceOption, LockedOption, ProfileOutput

if TYPE_CHECKING:
    from underglass_calibration.panel import Calibration, Optics, PanelProfile

_SOURCES = "What to calibrate from (one of these)"
_PAIRS, _POINT, _LAYOUT = "With --pairs", "With --point", "With --layout"
_SENSOR, _NOTES = "With --point, --layout or --kernel", "Recorded in the profile"
_SENSOR_SETS = ("dark", "flat", "bare_flat")
_SENSOR_KEYS = (*_SENSOR_SETS, "bayer", "bit_depth", "transmission")
_OWNERS = {
    "pairs": ("fixed_rig", "max_pairs"),
    "point": ("exposures", "colour_matrix", *_SENSOR_KEYS),
    "layout": (
        *("layout_step_um", "focal_length_mm", "aperture_mm", "pixel_um", "wavelengths_nm"),
        *_SENSOR_KEYS,
    ),
    "kernel": _SENSOR_KEYS,
    "profile": (),
    "units": (),
}
_MAX_PAIRS = 8

Colours = tuple[float, float, float]


def _option(group: str, text: str, *names: str, **settings: Any) -> Any:
    return typer.Option(*names, help=text, rich_help_panel=group, **settings)


def command(
    context: typer.Context,
    output: OutputOption,
    pairs: Annotated[
        Path | None, _option(_SOURCES, "Captures in LQ/; the same scenes without the panel in HQ/.")
    ] = None,
    point: Annotated[
        Path | None,
        _option(_SOURCES, "Bracketed shots of a point light; a subfolder for each place."),
    ] = None,
    layout: Annotated[
        Path | None,
        _option(_SOURCES, "A drawing of one cell of the panel, white where it is open."),
    ] = None,
    kernel: Annotated[
        Path | None,
        _option(_SOURCES, "The picture of a point in linear light: .npy, EXR or TIFF."),
    ] = None,
    profile: Annotated[
        str | None,
        _option(_SOURCES, "A preset or a profile, to flip, rotate, bin or add --lit to."),
    ] = None,
    units: Annotated[
        Path | None, _option(_SOURCES, "A folder of several units' profiles, to average.")
    ] = None,
    lit: Annotated[
        Path | None,
        typer.Option(help="red.png, green.png and blue.png: a dark room, the screen lit in each."),
    ] = None,
    locked: LockedOption = False,
    force: ForceOption = False,
    transfer: Annotated[
        Transfer | None, typer.Option(help="The captures' curve; sRGB unless told.")
    ] = None,
    fixed_rig: Annotated[
        bool, _option(_PAIRS, "Camera and exposure never changed: align nothing.", "--fixed-rig")
    ] = False,
    max_pairs: Annotated[
        int | None, _option(_PAIRS, f"More are thinned evenly; {_MAX_PAIRS} unless told.", min=1)
    ] = None,
    exposures: Annotated[
        str | None,
        _option(_POINT, "In name order, such as 1,8,64; from EXIF, or measured, unless told."),
    ] = None,
    colour_matrix: MatrixOption = None,
    layout_step_um: Annotated[
        float | None, _option(_LAYOUT, "The width of one pixel of the drawing.")
    ] = None,
    focal_length_mm: Annotated[
        float | None, _option(_LAYOUT, "The real one, not the 35 mm equivalent.")
    ] = None,
    aperture_mm: Annotated[
        float | None, _option(_LAYOUT, "The focal length over the f-number.")
    ] = None,
    pixel_um: Annotated[
        float | None, _option(_LAYOUT, "The width of one pixel of the frame.")
    ] = None,
    wavelengths_nm: Annotated[
        Colours | None, _option(_LAYOUT, "610 530 470 unless told.", metavar="R G B")
    ] = None,
    dark: Annotated[Path | None, _option(_SENSOR, "Frames with the lens covered.")] = None,
    flat: Annotated[
        Path | None, _option(_SENSOR, "Frames of an even white, through the panel.")
    ] = None,
    bare_flat: Annotated[Path | None, _option(_SENSOR, "The same, without the panel.")] = None,
    bayer: Annotated[
        Mosaic | None, _option(_SENSOR, "The order of mosaics; found unless told.")
    ] = None,
    bit_depth: Annotated[
        int | None,
        _option(_SENSOR, "The bits used in 16-bit files; all, unless clipping shows fewer."),
    ] = None,
    transmission: Annotated[
        Colours | None,
        _option(
            _SENSOR,
            "The share of light that passes, 0 to 1, in the frames' colours.",
            metavar="R G B",
        ),
    ] = None,
    flip: FlipOption = None,
    rotate: RotateOption = 0,
    binning: BinOption = 1.0,
    name: Annotated[str | None, _option(_NOTES, "The output's name unless told.")] = None,
    sensor_mode: Annotated[str | None, _option(_NOTES, "The frame's size unless told.")] = None,
    source: Annotated[str | None, _option(_NOTES, "Where the captures came from.")] = None,
    licence: Annotated[str | None, _option(_NOTES, "Their terms, which models inherit.")] = None,
) -> None:
    """Measure a panel in front of a camera. Writes its profile, and a report page beside it."""
    from underglass.camera.sensor_mode import SensorMode
    from underglass_calibration import panel
    from underglass_calibration.panel.captures import PairFolder, read_shots
    from underglass_calibration.panel.measuring.judging import carried_over
    from underglass_calibration.panel.shots.storage import Storage

    _refuse_stray_options(context.params)
    target = ProfileOutput(context, output)
    refuse_overwriting(output, profile)
    with target.reporting_refusals():
        if lit is not None and not lit.is_dir():
            raise FileError(f"{lit} is not a folder; put red.png, green.png and blue.png in one")
        change, curve = mode_change(flip, rotate, binning), transfer or "srgb"
        if pairs is not None:
            target.pairs = scenes = PairFolder(pairs, curve, max_pairs or _MAX_PAIRS)
            mode = SensorMode(size=next(iter(scenes.values())).captured.shape[:0:-1])
            info = panel.ProfileInfo(
                transfer=curve, sensor_mode=mode, source=f"Pairs ({len(scenes)})"
            )
            with progress_bar("Fitting") as on_step:
                found = panel.calibrate_from_pairs(
                    scenes, info, fixed_rig=fixed_rig, on_step=on_step
                )
        elif units is not None:
            found = panel.average_profiles(_read_units(units, output))
            if transfer:
                found = replace(found, profile=found.profile.noted(transfer=transfer))
        elif profile is not None:
            stored = carried_over(panel.PanelProfile.load(profile))
            stored = stored.noted(transfer=transfer or stored.info.transfer)
            found = panel.Calibration(stored, stored.info.warnings)
        else:
            found = _from_shots(context.params, curve)
        if lit is not None:
            info = found.profile.info
            screens = read_shots(lit=lit, transfer=info.transfer, storage=info.storage or Storage())
            found = replace(found, profile=panel.with_measured_leak(found.profile, screens.lit))
        changed = change.apply(found.profile)
        mode = SensorMode.model_validate(sensor_mode or changed.info.sensor_mode)
        mode = mode.model_copy(update={"size": mode.size or changed.info.sensor_mode.size})
        told = {
            "name": name or output.stem,
            "sensor_mode": mode,
            "source": source,
            "licence": licence,
        }
        noted = changed.noted(**{key: value for key, value in told.items() if value is not None})
        found = replace(
            found, profile=noted, kernel=found.kernel if changed is found.profile else None
        )
    target.write(found, force=force, locked=locked)


def _from_shots(options: dict[str, Any], transfer: Transfer) -> "Calibration":
    """From a point, a layout or a kernel, each with any dark and flat frames."""
    import numpy as np

    from underglass_calibration import panel
    from underglass_calibration.panel.captures import read_light, read_shots
    from underglass_calibration.panel.measuring.from_kernel import read_kernel

    transmission, times = options["transmission"], options["exposures"]
    if transmission and not all(0 < share <= 1 for share in transmission):
        raise SettingError("--transmission takes three shares, each over 0 and at most 1")
    passed = np.array(transmission, np.float32) if transmission else None
    exposures = [fraction(word, "--exposures") for word in times.split(",")] if times else None
    paths = [options[key] and Path(options[key]) for key in ("point", *_SENSOR_SETS)]
    shots = read_shots(
        *paths, transfer=transfer, bayer=options["bayer"], bit_depth=options["bit_depth"]
    )
    if options["layout"]:
        drawing, info = (
            read_light(options["layout"], "linear"),
            shots.info("Computed from a pixel layout"),
        )
        return panel.calibrate_from_layout(
            drawing.mean(axis=0), _optics(options), shots.sensor, info, transmission=passed
        )
    if options["kernel"]:
        kernel, info = (
            read_kernel(options["kernel"]),
            shots.info(f"The kernel {Path(options['kernel']).name}"),
        )
        return panel.calibrate_from_kernel(kernel, shots.sensor, info, transmission=passed)
    return panel.calibrate_from_point(
        shots.point,
        shots.sensor,
        shots.info(f"Shots of a point light ({len(shots.point)})"),
        exposures=exposures or shots.exposures,
        transmission=passed,
        colour_matrix=matrix_of(options["colour_matrix"]),
    )


def _refuse_stray_options(options: dict[str, Any]) -> None:
    given = [
        key for key, value in options.items() if value is not False and value not in (None, ())
    ]
    sources = [key for key in given if key in _OWNERS]
    if len(sources) != 1:
        raise SettingError(
            "give one of --pairs, --point, --layout, --kernel, --profile and --units"
        )
    for key in given:
        owners = [owner for owner, keys in _OWNERS.items() if key in keys]
        if owners and sources[0] not in owners:
            raise SettingError(f"{_flag(key)} goes with {' or '.join(map(_flag, owners))}")


def _flag(key: str) -> str:
    return "--" + key.replace("_", "-")


def _optics(options: dict[str, Any]) -> "Optics":
    from pydantic import ValidationError

    from underglass_calibration.panel import Optics

    given = {k: options[k] for k in Optics.model_fields if options.get(k) not in (None, ())}
    required = (key for key, field in Optics.model_fields.items() if field.is_required())
    if missing := [_flag(key) for key in required if key not in given]:
        raise SettingError(f"--layout also needs {', '.join(missing)}")
    try:
        return Optics.model_validate(given)
    except ValidationError as error:
        raise SettingError(f"check the units: {describe_invalid(error)}") from error


def _read_units(folder: Path, output: Path) -> "dict[str, PanelProfile]":
    from underglass_calibration.panel import PanelProfile

    if not folder.is_dir():
        raise FileError(f"{folder} is not a folder; put the units' profiles in one")
    files = sorted(
        file
        for file in folder.iterdir()
        if file.suffix.lower() == ".npz" and not file.name.startswith(".")
    )
    for file in files:
        refuse_overwriting(output, file)
    return {file.name: PanelProfile.load(file) for file in files}

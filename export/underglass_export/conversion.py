"""From a checkpoint or an FP32 model to a model of any precision, checked against its source."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import onnx

from underglass.compile.panel.stored import with_stored_kernel
from underglass.errors import CalibrationError, ModelError, SettingError
from underglass.model_file import Model
from underglass.tof.files import FileSettings
from underglass.vocabulary import Precision, check_choice
from underglass_calibration.int8.extremes import ORDINARY
from underglass_calibration.int8.sets import (
    CalibrationData,
    bright_frames,
    built_in_frames,
    calibration_frames,
)
from underglass_export.check import Agreement, SelfCheck
from underglass_export.fp16 import to_half
from underglass_export.int8.search import to_int8
from underglass_export.progress import Progress, silently
from underglass_export.runner import Run, Runner
from underglass_export.settings import ExportSettings
from underglass_export.state import with_gain, with_leak

if TYPE_CHECKING:
    from underglass_train.checkpoint import Checkpoint


@dataclass(frozen=True)
class Report:
    """What the self-check found."""

    agreement: Agreement | None
    """None for an FP32 model that was only copied, and found finite."""
    limit: float
    unsteady: tuple[str, ...] = ()
    """Frames on which the source does not agree with itself. They need only be finite."""
    layers: Mapping[str, float] = field(default_factory=dict)
    """Agreement in dB when one layer alone is INT8, worst first."""
    kept_fp16: int = 0
    """So many of the first `layers` stay in FP16."""


def convert(
    source: "Model | Checkpoint",
    precision: Precision,
    calibration_data: CalibrationData | None = None,
    settings: ExportSettings | None = None,
) -> Model:
    """A checkpoint or an FP32 model at `precision`. Raises if the result fails the self-check."""
    return convert_with_report(source, precision, calibration_data, settings)[0]


def convert_with_report(
    source: "Model | Checkpoint",
    precision: Precision,
    calibration_data: CalibrationData | None = None,
    settings: ExportSettings | None = None,
    progress: Progress = silently,
) -> tuple[Model, Report]:
    """As `convert`, with the check's figures and the ranking of the layers."""
    check_choice("precision", precision, Precision)
    settings = settings or ExportSettings()
    if isinstance(source, Model) and source.info.precision != "fp32":
        raise ModelError(
            f"{source.source} is already {source.info.precision}; export from its FP32 model or "
            "its checkpoint"
        )
    if settings.sensor_calibration is not None and source.info.kind != "tof":
        raise SettingError("--calibration is for depth models; RGB takes --calibration-data")
    if settings.depth_files != FileSettings() and source.info.kind != "tof":
        raise SettingError("the options in the Depth group are for depth models; leave them out")
    captured = {}
    if calibration_data is not None:
        captured = calibration_frames(
            source.info,
            calibration_data,
            settings.transfer,
            settings.sensor_calibration,
            settings.depth_files,
        )
    elif precision == "int8" and source.info.kind == "rgb":
        raise CalibrationError(
            "INT8 needs frames from your camera to calibrate on; give a folder or a clip with "
            "--calibration-data"
        )

    model, original = _float_model(source)
    # A checkpoint's model has more inputs than the checkpoint describes.
    captured = {name: model.info.defaults() | frame for name, frame in captured.items()}
    limit = settings.limit(precision)
    built_in, bright = built_in_frames(model.info), {}
    if precision == "int8" and model.info.kind == "rgb":
        del built_in[ORDINARY]
        bright = bright_frames(captured)
    check = SelfCheck(original, model.info, captured, built_in, limit, bright)
    if precision == "fp32" and model is source:
        return model, Report(None, limit)
    layers: dict[str, float] = {}
    kept = 0
    if precision == "int8":
        proto, layers, kept = to_int8(model, check, settings, progress)
    else:
        proto = to_half(model.proto) if precision == "fp16" else model.proto
    agreement = check.measure(proto)
    check.enforce(agreement, precision)
    report = Report(agreement, limit, check.unsteady, layers, kept)
    return (
        model if precision == "fp32" else _described(model, proto, precision, agreement)
    ), report


def verify(exact: Model, rounded: Model, settings: ExportSettings) -> tuple[Model, Report]:
    """The self-check alone, for a model that was converted earlier."""
    precision = rounded.info.precision
    frames = built_in_frames(exact.info)
    # Behind a dim panel, even the ordinary frame is overexposed.
    bright = {ORDINARY: frames.pop(ORDINARY)}
    check = SelfCheck(
        Runner(exact.proto), exact.info, {}, frames, settings.limit(precision), bright
    )
    agreement = check.measure(rounded.proto)
    check.enforce(agreement, precision)
    report = Report(agreement, check.limit, check.unsteady)
    return _described(rounded, rounded.proto, precision, agreement), report


def _float_model(source: "Model | Checkpoint") -> tuple[Model, Run]:
    if isinstance(source, Model):
        return source, Runner(source.proto)
    from underglass_export.tracing import eager, network_to_model

    model, lit = with_gain(network_to_model(*source)), source.network.lit_panel
    if source.network.panel_kernel is not None:
        model = with_stored_kernel(model, source.network.panel_kernel)
    return model if lit is None else with_leak(model, lit), eager(source.network)


def _described(
    model: Model, proto: onnx.ModelProto, precision: Precision, agreement: Agreement
) -> Model:
    """The float model's scores were not measured on this one, so they do not carry over."""
    quality = {
        "mean_agreement_db": round(agreement.mean, 1),
        "worst_agreement_db": round(agreement.worst, 1),
    }
    info = model.info.model_copy(update={"precision": precision, "quality": quality})
    return replace(model, proto=proto, info=info)

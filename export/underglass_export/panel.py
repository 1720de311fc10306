"""Putting a measured panel into a universal model, without torch and without training."""

from dataclasses import replace

from underglass.compile.editing import with_arrays
from underglass.compile.panel.stored import with_stored_kernel
from underglass.errors import ModelError
from underglass.model_file import Model
from underglass_calibration.panel import PanelProfile
from underglass_calibration.panel.inverting.operands import PREFIX, operands_of, scalable_kernel
from underglass_export.state import with_gain, with_leak


def takes_panel(model: Model) -> bool:
    return any(tensor.name.startswith(PREFIX) for tensor in model.proto.graph.initializer)


def with_panel(model: Model, profile: PanelProfile) -> Model:
    """`universal`, or a model trained from it, in any precision, for the panel of `profile`."""
    if not takes_panel(model):
        raise ModelError(
            f"{model.source} has its panel in its weights, and takes no other; use `universal`, "
            "or a model that was trained from it"
        )
    model = with_arrays(model, {PREFIX + k: x for k, x in operands_of(profile).named().items()})
    notes = profile.info
    model = with_stored_kernel(model, scalable_kernel(profile))
    info = model.info.model_copy(
        update={
            "panel": notes.name or "unnamed",
            "panel_colours": profile.colours,
            "sensor_mode": notes.sensor_mode,
            "camera_transfer": notes.transfer,
            "response": notes.response,
            "tint": notes.tint or "correct",
            "licence": "; ".join(dict.fromkeys(filter(None, (model.info.licence, notes.licence)))),
            "quality": {},
        }
    )
    return with_leak(with_gain(replace(model, info=info)), profile)

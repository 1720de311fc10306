"""The model file: one ONNX graph that describes itself."""

import hashlib
import json
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import (
    BaseModel,
    BeforeValidator,
    Field,
    FiniteFloat,
    PlainSerializer,
    ValidationError,
    model_validator,
)

from underglass import presets
from underglass.atomic import atomic_path
from underglass.camera.response import Response
from underglass.camera.sensor_mode import SensorMode
from underglass.contract import GAIN, PHASORS, PICTURES, RANGES, Memory, Port, RawSensor
from underglass.errors import ModelError, describe_invalid, reading
from underglass.vocabulary import Kind, Precision, Tint, Transfer, check_choice

# Each function imports it when called, so that a built file runs without it.
if TYPE_CHECKING:
    import onnx

__all__ = ["Model", "ModelInfo"]

FORMAT_VERSION = 3
METADATA_KEY = "underglass"
CHECKSUM_KEY = "weights_sha256"
DESCRIPTION_PREFIX = "underglass."
MANIFEST_KEY = DESCRIPTION_PREFIX + "manifest"
OPSET = 19
IR_VERSION = 10
OPERATOR_DOMAIN = "ai.underglass"
MAX_MODEL_BYTES = 1 << 29
MAX_REPEATS = 64


_Colour = tuple[FiniteFloat, FiniteFloat, FiniteFloat]
# JSON holds a figure that is not finite as null.
_Figure = Annotated[float, BeforeValidator(lambda figure: np.nan if figure is None else figure)]


class _Versioned(BaseModel, frozen=True):
    format_version: int = FORMAT_VERSION


class ModelInfo(_Versioned, frozen=True, extra="forbid"):
    """What a model says about itself. It travels from the checkpoint to the engine."""

    kind: Kind
    architecture: str
    inputs: dict[str, Port] = Field(default_factory=dict)
    """The graph's inputs by name. Left out, they are the usual ones of its kind."""
    outputs: dict[str, Port] = Field(default_factory=dict)
    state: dict[str, Memory] = Field(default_factory=dict)
    """What it remembers between frames, by input. Neither `inputs` nor `outputs` lists these."""
    still_repeats: int = Field(default=1, ge=1, le=MAX_REPEATS)
    """A still picture starts from zeros, and runs so many times."""
    is_scale_free: bool = False
    """Whether its weights hold nothing of one camera, so that it may work on smaller frames."""
    size_multiple: int = Field(default=1, ge=1, le=256)
    """The graph takes heights and widths that are multiples of this."""
    padding: Literal["constant", "edge", "reflect"] = "edge"
    """How a frame is extended, on the right and at the bottom, to reach that size."""
    transfer: Transfer = "linear"
    """The curve of the graph's input and output."""
    camera_transfer: Transfer | None = None
    """The curve that frames are taken to have unless told, if it is not the graph's."""
    response: Response | None = None
    """That camera's measured response, which is undone and redone in place of its curve."""
    tint: Tint = "correct"
    """What is done about the panel's dimming and tint unless told."""
    precision: Precision = "fp32"
    panel: str = ""
    panel_colours: tuple[_Colour, _Colour, _Colour] | None = None
    """The matrix from a flat scene's linear RGB to its capture through that panel."""
    sensor_mode: Annotated[SensorMode, PlainSerializer(str)] = SensorMode()
    sensor: RawSensor | None = None
    """Set once a depth model is built for one sensor's raw phases."""
    training_data: str = ""
    licence: str = ""
    quality: dict[str, _Figure] = Field(default_factory=dict)
    """Measured figures, each named with its data and unit."""

    @model_validator(mode="before")
    @classmethod
    def _migrate(cls, fields: Any) -> Any:
        """Version 1 stated no contract: its kind and its architecture implied one.

        Version 2 stated no range for the gain.
        """
        if not isinstance(fields, dict):
            return fields
        depth = RANGES if fields.get("architecture") == "lfrd2" else PHASORS
        implied = depth if fields.get("kind") == "tof" else PICTURES
        fields = {**implied, **fields}
        if fields.get("format_version") not in (1, 2):
            return fields
        ports = fields["inputs"]
        gain = ports.get("gain") if isinstance(ports, dict) else None
        if isinstance(gain, dict) and gain.get("high") is None:
            fields["inputs"] = {**ports, "gain": GAIN}
        return {**fields, "format_version": FORMAT_VERSION}

    def defaults(self) -> dict[str, NDArray[np.float32]]:
        """The small inputs, as the graph takes them when a caller leaves them out."""
        ports = self.inputs.items()
        return {name: np.array(port.default, np.float32) for name, port in ports if port.default}

    def blank_state(self, height: int, width: int) -> dict[str, NDArray[np.float32]]:
        """The state at a first frame, which is padded to this size."""
        return {
            name: np.zeros(x.shape(height, width), np.float32) for name, x in self.state.items()
        }

    @classmethod
    def parse(cls, text: str, origin: object) -> "ModelInfo":
        """Reads the JSON form, naming `origin` in any error."""
        try:
            version = _Versioned.model_validate_json(text).format_version
            if version > FORMAT_VERSION:
                raise ModelError(
                    f"{origin} has format version {version}, and this release reads up to "
                    f"{FORMAT_VERSION}; upgrade underglass"
                )
            return cls.model_validate_json(text)
        except ValidationError as error:
            raise ModelError(f"{origin} has damaged metadata: {describe_invalid(error)}") from error


@dataclass(frozen=True)
class Model:
    """A graph with its description. Transformations copy `proto`; they never edit it."""

    proto: "onnx.ModelProto"
    info: ModelInfo
    source: str = "model"
    """The preset's name or the path that it came from, for messages."""

    def __post_init__(self) -> None:
        if self.description:
            return
        # An output such as the uncertainty is optional, so the description follows the graph.
        given = {value.name for value in self.proto.graph.output}
        outputs = {name: port for name, port in self.info.outputs.items() if name in given}
        object.__setattr__(self, "info", self.info.model_copy(update={"outputs": outputs}))

    @classmethod
    def load(
        cls,
        model: str | os.PathLike[str],
        precision: Precision | None = None,
        *,
        or_built: bool = False,
    ) -> "Model":
        """Opens a preset by name, or an ONNX file that `underglass export` wrote.

        With `or_built` it also opens a graph from `underglass build`, which can only be run.
        """
        if precision is not None:
            check_choice("precision", precision, Precision)
        source = os.fspath(model)
        proto = _read_proto(presets.model_path(model, precision or "fp32"))
        metadata = {entry.key: entry.value for entry in proto.metadata_props}
        if METADATA_KEY not in metadata:
            raise ModelError(
                f"{source} is cut off or is not an underglass model; make one with "
                "`underglass export`"
            )
        info = ModelInfo.parse(metadata[METADATA_KEY], source)
        _check_graph(proto, source)
        loaded = cls(proto, info, source)
        if not loaded.description:
            _check_inputs(proto.graph, info, source)
        elif not or_built:
            raise ModelError(
                f"{source} is already built for one camera; give the model that it was built from"
            )
        # Version 1 had no checksum.
        has_checksum = _Versioned.model_validate_json(metadata[METADATA_KEY]).format_version > 1
        if has_checksum and metadata.get(CHECKSUM_KEY) != weights_checksum(proto):
            raise ModelError(
                f"{source} is damaged: its weights do not match their checksum; copy it again, "
                "or make it again with `underglass export`"
            )
        if precision not in (None, info.precision):
            raise ModelError(
                f"{source} is {info.precision}, not {precision}; convert the FP32 model with "
                f"`underglass export --precision {precision}`"
            )
        return loaded

    @property
    def description(self) -> dict[str, str]:
        """What a graph from `underglass build` tells its host. Empty for any other model."""
        texts = {
            entry.key.removeprefix(DESCRIPTION_PREFIX): entry.value
            for entry in self.proto.metadata_props
            if entry.key.startswith(DESCRIPTION_PREFIX)
        }
        with suppress(KeyError, TypeError, ValueError):  # A host says what is wrong with it.
            manifest = json.loads(texts["manifest"])
            stated = {**manifest, **manifest["camera"]}
            texts |= {key: str(x) for key, x in stated.items() if isinstance(x, str | int)}
        return texts

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the file atomically, with a checksum of the weights as they now are."""
        with atomic_path(path) as partial:
            partial.write_bytes(self.to_bytes())

    def to_bytes(self) -> bytes:
        """What `save` writes."""
        import onnx

        described = onnx.ModelProto()
        described.CopyFrom(self.proto)
        metadata = {entry.key: entry.value for entry in described.metadata_props}
        metadata |= {
            METADATA_KEY: self.info.model_dump_json(),
            CHECKSUM_KEY: weights_checksum(described),
        }
        onnx.helper.set_model_props(described, metadata)
        return described.SerializeToString(deterministic=True)

    @cached_property
    def digest(self) -> str:
        """SHA-256 of what `save` writes."""
        return hashlib.sha256(self.to_bytes()).hexdigest()


def weights_checksum(proto: "onnx.ModelProto") -> str:
    weights = (weight.SerializeToString(deterministic=True) for weight in proto.graph.initializer)
    return hashlib.sha256(b"".join(weights)).hexdigest()


def _check_inputs(graph: "onnx.GraphProto", info: ModelInfo, source: str) -> None:
    taken = {value.name for value in graph.input} - {weight.name for weight in graph.initializer}
    if taken != {*info.inputs, *info.state}:
        raise ModelError(
            f"{source} is damaged: its graph takes {sorted(taken)}, but its description says "
            f"{sorted([*info.inputs, *info.state])}; make it again with `underglass export`"
        )
    if lost := {x.output for x in info.state.values()} - {value.name for value in graph.output}:
        raise ModelError(
            f"{source} is damaged: its graph does not give the state {sorted(lost)}; make it "
            "again with `underglass export`"
        )


@contextmanager
def reading_weights(path: Path) -> Iterator[None]:
    """Spans the reading of a model or a checkpoint, which is refused if it is too large."""
    with reading(f"the model {path}", ModelError):
        if path.stat().st_size > MAX_MODEL_BYTES:
            raise ModelError(f"{path} is over the {MAX_MODEL_BYTES >> 20} MiB limit for a model")
        yield


def _read_proto(path: Path) -> "onnx.ModelProto":
    import onnx
    from google.protobuf.message import DecodeError

    try:
        with reading_weights(path):
            return onnx.load_model_from_string(path.read_bytes())
    except DecodeError as error:
        raise ModelError(
            f"{path} is damaged or is not an ONNX file; make one with `underglass export`"
        ) from error


def _check_graph(proto: "onnx.ModelProto", source: str) -> None:
    import onnx

    weights = proto.graph.initializer
    if any(map(onnx.external_data_helper.uses_external_data, weights)):
        raise ModelError(f"{source} keeps weights in other files; make it with `underglass export`")
    if sum(abs(math.prod(weight.dims)) for weight in weights) > MAX_MODEL_BYTES:
        raise ModelError(
            f"{source} declares weights over the {MAX_MODEL_BYTES >> 20} MiB limit for a model"
        )
    try:
        onnx.checker.check_model(proto)
        # A name that is not UTF-8 passes the checker, and is read as bytes.
        onnx.compose.add_prefix_graph(proto.graph, "")
    except (onnx.checker.ValidationError, ValueError, TypeError) as error:
        raise ModelError(f"{source} is damaged; make it again with `underglass export`") from error

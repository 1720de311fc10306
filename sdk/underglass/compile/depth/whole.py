"""Everything from a frame's arrays to metres, written once.

Traced, it puts that work in the graph around the network. Run on arrays, it serves an engine that
holds the network alone.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from underglass.camera.depth import TofCamera, exposure_settings
from underglass.compile.camera_graph import CameraGraph
from underglass.compile.depth.cpu_forms import quicken
from underglass.compile.depth.doubts import judged
from underglass.compile.depth.exposure import doubt_at_unknown_exposure
from underglass.compile.depth.measurement import Measurement
from underglass.compile.depth.memory import GraphMemory, Memory
from underglass.compile.depth.pipelines import pipeline_for
from underglass.compile.network import add_planes, give_planes
from underglass.compile.traced import traced
from underglass.contract import Port, Unit
from underglass.model_file import Model, ModelInfo
from underglass.phase import Planes, below, ceiling
from underglass.run.manifest import Tensor

Named = Mapping[str, Planes]
RESULTS = {"depth": Port("metres", 0), "confidence": Port("ratio", 0, 1)}
_EXTRAS = {"amplitude": Port("counts", 0), "saturated": Port("ratio", 0, 1)}
_LARGEST = float(np.finfo(np.float32).max)


def to_metres(
    info: ModelInfo,
    camera: TofCamera,
    inputs: Named,
    network: Callable[[Named], Named],
    memory: Memory | None,
) -> dict[str, Planes]:
    """`inputs` are what `Measurement.read` takes, with `min_confidence` and `guided`."""
    pipeline = pipeline_for(info)
    measurement = Measurement.read(camera, inputs, memory, is_checked="log_noise" in info.outputs)
    runs = [network(planes) for planes in pipeline.inputs(measurement)]
    ranges, error, trust = pipeline.read(measurement, runs, inputs["guided"])
    chance, amplitude = judged(ranges, error, measurement)
    if camera.calibration and not measurement.is_checked:
        is_unknown = (1 - below(0, inputs["exposure"])) * (1 - measurement.certainty)
        chance = chance * (1 - is_unknown * doubt_at_unknown_exposure(ranges, measurement, camera))
    depth = measurement.as_given(ranges)
    results = keep_known(depth, chance * trust, measurement.valid, inputs["min_confidence"])
    return results | {"amplitude": amplitude, "saturated": measurement.saturated}


def keep_known(
    depth: Planes, confidence: Planes, valid: Planes, least: Planes
) -> dict[str, Planes]:
    """Depth with NaN, and confidence with 0, where the input is invalid or the result unsure."""
    known = (depth * valid > 0) & (confidence >= least)
    return {
        "depth": np.where(known, depth, np.float32(np.nan)),
        "confidence": np.where(known, confidence, np.float32(0)),
    }


def add_depth(graph: CameraGraph, model: Model, camera: TofCamera, *, as_bytes: bool) -> ModelInfo:
    """Writes the graph from a frame to its depth, and describes it as a model.

    `as_bytes` is for TensorRT, which has no 16-bit integers.
    """
    sensor, panel = camera.sensor, camera.calibration
    settings = {"min_confidence": Port("ratio", 0, 1, (pipeline_for(model.info).min_confidence,))}
    if panel:
        usual = exposure_settings(panel, sensor.exposure_us if sensor else None)
        units: dict[str, Unit] = {"exposure": "ratio", "exposure_us": "microseconds"}
        settings |= {name: Port(units[name], 0, default=(x,)) for name, x in usual.items()}
        sensor = sensor and replace(sensor, exposure_us=sensor.exposure_us or panel.exposure_us)
    inputs: dict[str, Planes] = {"guided": 0}
    if sensor:
        raw = _take(graph, "raw", sensor.dtype, sensor.shape, as_bytes)
        inputs["raw"] = raw.reshape(len(sensor.frequencies_hz), 4, sensor.height, sensor.width)
    else:
        inputs |= _take_arrays(graph, camera, as_bytes)
        settings |= _frame_settings(camera)
    inputs |= {name: graph.setting(name, port) for name, port in settings.items()}

    def network(planes: Named) -> Named:
        return add_planes(
            graph, model, camera, {k: traced(graph, x).name for k, x in planes.items()}
        )

    memory = None if camera.still else GraphMemory(graph)
    give_planes(graph, to_metres(model.info, camera, inputs, network, memory), camera)
    if graph.for_cpu:
        quicken(graph, model)
    ports = {tensor.name: Port("counts") for tensor in graph.inputs} | graph.settings
    update = {"inputs": ports, "outputs": RESULTS | _EXTRAS, "sensor": sensor}
    return model.info.model_copy(update=update)


def _frame_settings(camera: TofCamera) -> dict[str, Port]:
    """What comes with each frame that is not a sensor's raw samples."""
    settings = {"guided": Port("ratio", 0, 1, (0,))}
    if camera.phases == 1:
        settings["frequency_hz"] = Port("hertz", 0, default=(37.5e6,))
    elif not camera.phases:
        limit = min(ceiling(np.dtype(camera.depth_type), camera.saturation), _LARGEST)
        settings["unit"] = Port("metres", 0, default=(camera.unit,))
        settings["saturation"] = Port("counts", 0, default=(limit,))
        if not camera.calibration:
            settings["frequency_hz"] = Port("hertz", 0, default=(camera.wraps_at_hz,))
    return settings


def _take_arrays(graph: CameraGraph, camera: TofCamera, as_bytes: bool) -> dict[str, Planes]:
    count, plane = camera.phases, (camera.height, camera.width)
    if not count:
        names = "camera_depth", "camera_amplitude"
        return {name: _take(graph, name, camera.depth_type, plane, as_bytes) for name in names}
    tensors = [
        ("valid", "uint8", plane),
        ("clipped", "uint8", plane),
        ("phasors", "float32", (count, camera.height, 2 * camera.width)),
        ("imbalance", "float32", (count, *plane)),
    ]
    return {tensor[0]: graph.take(Tensor.of_planes(*tensor)) for tensor in tensors}


def _take(
    graph: CameraGraph, name: str, dtype: str, shape: tuple[int, ...], as_bytes: bool
) -> Planes:
    """As floats. As bytes, each sample is two, the low one first."""
    if not as_bytes or dtype == "float32":
        return graph.take(Tensor.of_planes(name, dtype, shape)).astype(np.float32)
    pairs = graph.take(Tensor.of_planes(f"{name}_bytes", "uint8", (*shape[:-1], 2 * shape[-1])))
    weighted = pairs.astype(np.float32).reshape(*shape, 2) * np.array([1, 1 << 8])
    samples: Any = weighted.sum(axis=len(shape))
    return (
        np.where(samples < 1 << 15, samples, samples - (1 << 16)) if dtype == "int16" else samples
    )

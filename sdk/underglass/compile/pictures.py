"""An RGB model between a camera's frame and its restored twin."""

import numpy as np
import onnx

from underglass.camera.frames import Camera
from underglass.camera.pixel_formats import MOSAICS
from underglass.compile.builder import FLOAT, HALF
from underglass.compile.camera_graph import CameraGraph
from underglass.compile.cells import Cells, attributes, input_layouts, output_layout
from underglass.compile.cpu_forms import CpuForms
from underglass.compile.downscale import SMALLER, downscaled
from underglass.compile.mosaic import MosaicCodec, without_own_black
from underglass.compile.network import Network
from underglass.compile.panel.view import for_view
from underglass.compile.pixels import FRAME, STRENGTH, PixelCodec
from underglass.compile.samples import Samples, samples_for
from underglass.compile.simplifying import Bounds, simplified
from underglass.compile.smoothing import smoothed_picture
from underglass.compile.static import UNFIXABLE
from underglass.compile.tint import (
    Matrix,
    in_cameras_colours,
    recoloured,
    recolouring,
    with_leak_as_seen,
)
from underglass.compile.window import windowed
from underglass.contract import PICTURES, Port, units
from underglass.errors import ModelError
from underglass.model_file import Model, ModelInfo
from underglass.run.manifest import Tensor

_INNER = "model/"
_IMAGE, _RESTORED, _LOG_UNCERTAINTY = (
    _INNER + name for name in ("image", "restored", "log_uncertainty")
)

Codec = PixelCodec | MosaicCodec


def add_pictures(graph: CameraGraph, model: Model, camera: Camera) -> None:
    """From `frame` to `clean`, in the camera's format, and on request to `uncertainty`, (H, W)."""
    _check_interface(model, camera)
    colours = recolouring(model.info, camera)
    model = with_leak_as_seen(for_view(model, camera), colours)
    model = windowed(model) if camera.whole else model
    model = without_own_black(model) if camera.black_level else model
    # FP16 holds 8 bits with room to spare.
    is_bytes = camera.dtype == "uint8" == camera.sample_type.name
    is_rounded = not graph.for_cpu and model.info.precision != "fp32"
    if is_bytes and is_rounded and camera.pixel_format not in MOSAICS:
        graph.floats = np.dtype(np.float16)
    model = downscaled(model, camera.downscale_for(model.info), graph.floats)
    graph.setting(STRENGTH, Port("ratio", 0, 1, (1,)))
    codec = _codec(graph, model.info, camera)
    network = Network(graph, model, _INNER, codec.image_shape[2:], still=camera.still)
    inner, before = network.inner, colours.before
    if {node.op_type for node in inner.node if node.domain} == {"Rfft2", "Irfft2"}:
        network.fix_shape("image", codec.image_shape)
        averages = before.min() >= 0 and np.allclose(before.sum(axis=1), 1)
        is_unit = camera.dtype == "uint8" and averages
        pictures = (_IMAGE, _INNER + SMALLER) if is_unit else ()
        _simplify(inner, model, dict.fromkeys(pictures, (0, 1)), graph.for_cpu)
    network.add(_reading_frame(graph, inner, codec, before))
    restored, cells = output_layout(inner.node, _RESTORED)
    if graph.floats == np.float16:
        restored = graph.as_floats(restored)
    clean = codec.write(in_cameras_colours(graph, restored, cells, colours), cells)
    if camera.smoothing:
        clean = smoothed_picture(graph, clean, camera)
    graph.give(Tensor.of_frame("clean", camera), clean)
    if camera.uncertainty:
        size = camera.height, camera.width
        spread = graph.op("Exp", graph.crop(_LOG_UNCERTAINTY, codec.image_shape[2:], size))
        mean = graph.reshape(graph.op("ReduceMean", spread, graph.integers([1])), *size)
        graph.give(Tensor(name="uncertainty", type="float32", shape=size), mean)


def add_preprocessing(graph: CameraGraph, info: ModelInfo, camera: Camera) -> None:
    """From `frame` to the model's padded `image`."""
    codec = _codec(graph, info, camera)
    planes = Cells.of(1)
    image = recoloured(graph, codec.read(planes), planes, recolouring(info, camera).before)
    graph.give(Tensor.of_planes("image", "float32", codec.image_shape), image)


def _codec(graph: CameraGraph, info: ModelInfo, camera: Camera) -> Codec:
    graph.take(Tensor.of_frame(FRAME, camera))
    if camera.pixel_format in MOSAICS:
        return MosaicCodec(Samples(graph, camera, info), camera, info)
    return PixelCodec(samples_for(graph, camera, info), camera, info)


def _simplify(
    inner: onnx.GraphProto, model: Model, bounds: dict[str, Bounds], for_cpu: bool
) -> None:
    sized = onnx.helper.make_model(inner, opset_imports=model.proto.opset_import)
    forms = CpuForms(sized) if for_cpu else None
    try:
        inner.CopyFrom(simplified(sized, bounds, forms))
    except UNFIXABLE as error:
        raise ModelError(
            f"{model.source} is damaged ({error}); make it again with `underglass export`"
        ) from error


def _check_interface(model: Model, camera: Camera) -> None:
    takes, gives = units(model.info.inputs), units(model.info.outputs)
    if takes != units(PICTURES["inputs"]) or gives.get("restored") != takes["image"]:
        raise ModelError(
            f"this release cannot run {model.source}, which takes {takes} and gives {gives}; "
            "upgrade underglass, or make it again with `underglass export`"
        )
    if camera.uncertainty and "log_uncertainty" not in gives:
        raise ModelError(
            f"{model.source} gives no uncertainty map; use a trained model, not a profile's inverse"
        )


def _reading_frame(
    graph: CameraGraph, inner: onnx.GraphProto, codec: Codec, colours: Matrix
) -> list[onnx.NodeProto]:
    """Reads each layout of the image straight from the frame, and gives the nodes that are left."""
    layouts, rest = input_layouts(inner, _IMAGE), []
    for name, cells in layouts.items():
        picture = recoloured(graph, codec.read(cells), cells, colours)
        if cells.is_half != (graph.floats == np.float16):
            graph.op("Cast", picture, to=HALF if cells.is_half else FLOAT, output=name)
        else:
            graph.op("Identity", picture, output=name)
    for node in inner.node:
        if node.op_type == "Shape" and node.input[0] == _IMAGE:
            sides = codec.image_shape[attributes(node).get("start") : attributes(node).get("end")]
            graph.op("Identity", graph.integers(sides), output=node.output[0])
        elif layouts.keys().isdisjoint(node.output):
            rest.append(node)
    return rest

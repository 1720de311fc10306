"""A model behind a camera that has mixed its colours, and may have undone the panel's tint."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from underglass.camera.frames import Camera
from underglass.compile.builder import GraphBuilder
from underglass.compile.camera_graph import CameraGraph
from underglass.compile.cells import Cells
from underglass.compile.editing import array_of, holds, preceded, with_arrays
from underglass.errors import ModelError
from underglass.model_file import Model, ModelInfo

Matrix = NDArray[np.float64]

LEAK = "leak.primaries"
"""The constant that holds a profile's `leak`, in a model that takes the screen's light away."""


class Recolouring(NamedTuple):
    """(3, 3) matrices for the light that goes into a model, and for what comes out."""

    before: Matrix = np.eye(3)
    after: Matrix = np.eye(3)
    look: Matrix = np.eye(3)
    """The camera's own, which comes last, once the light is clipped as its sensor clips it."""
    leak: Matrix = np.ones(3)
    """(3,): what white balance and `before` make of each colour of the screen's light."""
    exposure: float = 1
    """What automatic exposure is taken to be, as a multiple of the calibration's, unless told."""


def recolouring(info: ModelInfo, camera: Camera) -> Recolouring:
    """To keep the tint, the camera is taken to have made white white again: green by its
    exposure, and red and blue by its white balance. `camera` is resolved."""
    response = camera.response(info)
    look = np.eye(3) if response is None else np.array(response.matrix, float)
    plain = Recolouring(before=np.linalg.inv(look), look=look)
    finds_lamps = info.inputs["image"].high != 1
    if camera.tint == "correct" or (finds_lamps and not info.panel):
        return plain
    if info.panel_colours is None or info.transfer != "linear":
        raise ModelError(
            "this model does not say how its panel dims and tints, so it cannot keep the tint; "
            "make it again from a profile, with `underglass export` or `underglass train --panel`"
        )
    colours = np.array(info.panel_colours)
    passed = colours.sum(axis=1)
    dimming, kept = np.diag(passed), plain._replace(exposure=1 / passed[1])
    # A lamp is found by its clipping, which a frame that was dimmed again would hide.
    if finds_lamps:
        after = np.linalg.solve(colours, dimming @ colours)
        return kept._replace(after=after, leak=passed[1] / passed)
    return kept._replace(before=dimming @ plain.before, leak=np.full(3, passed[1]))


def with_leak_as_seen(model: Model, colours: Recolouring) -> Model:
    """A gain and an exposure that are told replace the exposure that keeping the tint assumes."""
    if not holds(model, LEAK) or (colours.exposure == 1 and (colours.leak == 1).all()):
        return model
    leak = array_of(model, LEAK) * np.tile(colours.leak, 3)[:, None, None]
    graph = GraphBuilder("exposure")
    is_untold = graph.op(
        "And", *(graph.op("Equal", name, graph.constant(1)) for name in ("gain", "exposure"))
    )
    exposure = graph.op("Where", is_untold, graph.constant([colours.exposure]), "exposure")
    model = with_arrays(model, {LEAK: leak.astype(np.float32)})
    return preceded(model, graph, {"exposure": exposure}, {})


def in_cameras_colours(graph: CameraGraph, tensor: str, cells: Cells, colours: Recolouring) -> str:
    """From a model's unclipped picture."""
    tensor = recoloured(graph, tensor, cells, colours.after)
    if np.allclose(colours.look, np.eye(3)):
        return tensor
    return recoloured(graph, graph.clip(tensor), cells, colours.look)


def recoloured(graph: CameraGraph, tensor: str, cells: Cells, matrix: Matrix) -> str:
    """Multiplies each pixel's colour by `matrix`."""
    if np.allclose(matrix, np.eye(3)):
        return tensor
    weights = np.kron(np.eye(cells.size**2), matrix)[np.ix_(cells.order, cells.order)]
    if np.allclose(weights, np.diag(scales := weights.diagonal())):
        return graph.op("Mul", tensor, graph.constant(scales[None, :, None, None]))
    if graph.for_cpu and cells.order == Cells.of(cells.size, colour_first=True).order:
        # A convolution would mix every sample of a cell, and change the layout twice.
        mixed = graph.op("MatMul", graph.constant(matrix), graph.reshape(tensor, 3, -1))
        return graph.op("Reshape", mixed, graph.op("Shape", tensor))
    return graph.op("Conv", tensor, graph.constant(weights[:, :, None, None]), kernel_shape=[1, 1])

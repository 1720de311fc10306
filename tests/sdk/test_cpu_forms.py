"""The forms that are quicker on ONNX Runtime compute what the nodes that they replace do."""

import numpy as np
import onnx.parser
import onnxruntime
import pytest

from underglass.compile.cpu_forms import CpuForms
from underglass.compile.operators import attach_bodies
from underglass.compile.simplifying import simplified

SPREAD = """
    a, b = ai.underglass.Rfft2(x)
    c, d = ai.underglass.Rfft2(y)
    e = Gather<axis = 1>(c, order)
    planes = Transpose<perm = [1, 0, 2, 3]>(d)
    picked = GatherND(planes, places)
    turned = Transpose<perm = [1, 0, 2, 3]>(picked)
    f = Neg(turned)
    ae = Mul(a, e) bf = Mul(b, f) af = Mul(a, f) be = Mul(b, e)
    real = Sub(ae, bf)
    imaginary = Add(af, be)
    z = ai.underglass.Irfft2(real, imaginary, x)
"""
PICKS = (("order", np.array([1, 0])), ("places", np.array([[1], [0]])))


def noise(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def rewritten(body, inputs, constants=()):
    """The operators that are left, the result in the quicker forms, and the result as written."""
    declared = ", ".join(f"float{list(x.shape)} {name}" for name, x in inputs.items())
    header = '<ir_version: 10, opset_import: ["" : 19]>'
    model = onnx.parser.parse_model(
        f"{header} g ({declared}) => (float[?, ?, ?, ?] out) {{ {body} out = Identity(z) }}"
    )
    model.graph.initializer.extend(onnx.numpy_helper.from_array(x, name) for name, x in constants)
    model = attach_bodies(model)
    quick = onnx.ModelProto()
    quick.CopyFrom(model)
    quick.graph.CopyFrom(simplified(model, {}, CpuForms(model)))
    sessions = (onnxruntime.InferenceSession(x.SerializeToString()) for x in (quick, model))
    found, expected = (session.run(None, inputs)[0] for session in sessions)
    return {node.op_type for node in quick.graph.node}, found, expected


@pytest.mark.parametrize("size", [(1, 1), (2, 7), (13, 1), (45, 64), (120, 210), (256, 34)])
def test_spectra_that_are_only_multiplied_need_no_order(size):
    x, y = noise(2, 1, 2, *size)
    kinds, found, _ = rewritten(SPREAD, {"x": x, "y": y}, PICKS)
    expected = np.fft.ifft2(np.fft.fft2(x) * np.fft.fft2(y[:, ::-1]).conj()).real
    assert not kinds & {"Rfft2", "Irfft2"}
    np.testing.assert_allclose(found, expected, atol=2e-6 * np.abs(expected).max())


def test_spectra_whose_bins_are_picked_keep_their_order():
    x, y = noise(2, 1, 2, 2, 6)
    body = SPREAD.replace("axis = 1", "axis = 2")
    kinds, found, expected = rewritten(body, {"x": x, "y": y}, PICKS)
    assert {"Rfft2", "Irfft2"} <= kinds
    np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize("source", ["Concat<axis = 1>(x, y)", "Relu(wide)"])
@pytest.mark.parametrize("bias_varies", [False, True])
def test_a_convolution_of_odd_channels(source, bias_varies):
    inputs = {"x": noise(1, 20, 6, 10), "y": noise(1, 5, 6, 10), "wide": noise(1, 25, 6, 10)}
    constants = {"weights": noise(32, 25, 2, 2)}
    (inputs if bias_varies else constants)["bias"] = noise(32)
    body = f"joined = {source} z = Conv<strides = [2, 2]>(joined, weights, bias)"
    _, found, expected = rewritten(body, inputs, constants.items())
    np.testing.assert_allclose(found, expected, atol=5e-5)


@pytest.mark.parametrize("bias", ["", ", bias"])
def test_a_transposed_convolution(bias):
    constants = {"weights": noise(6, 16, 2, 2), "bias": noise(16)}
    body = f"z = ConvTranspose<strides = [2, 2], dilations = [1, 1]>(x, weights{bias})"
    _, found, expected = rewritten(body, {"x": noise(1, 6, 3, 5)}, constants.items())
    np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize(("side", "width"), [(2, 64), (2, 10), (4, 24)])
def test_the_means_of_squares(side, width):
    body = f"z = AveragePool<kernel_shape = [{side}, {side}], strides = [{side}, {side}]>(x)"
    kinds, found, expected = rewritten(body, {"x": noise(2, 3, 8, width)})
    assert "AveragePool" not in kinds
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_sampling_within_and_beyond_the_border():
    body = 'z = GridSample<mode = "bilinear", padding_mode = "border", align_corners = 0>(x, grid)'
    kinds, found, expected = rewritten(body, {"x": noise(2, 3, 7, 9), "grid": noise(2, 5, 11, 2)})
    assert "GridSample" not in kinds
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_the_most_of_the_channels():
    inputs, axes = {"x": noise(2, 3, 4, 5)}, [("axes", np.array([1]))]
    kinds, found, expected = rewritten("z = ReduceMax(x, axes)", inputs, axes)
    assert "ReduceMax" not in kinds
    np.testing.assert_array_equal(found, expected)

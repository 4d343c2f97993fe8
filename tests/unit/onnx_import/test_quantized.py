"""Quantize and dequantize pairs become integer ops that differ from onnxruntime's floats by rounding at most."""

import numpy as np
import pytest

from npu.compiler.frontends.onnx import import_onnx
from npu.dialects import ir, nn
from support.onnx_graphs import Net, op_names, reference, run_nn


class Quantized(Net):
    def activation(self, name, shape, scale=0.02, zero=120, dtype=np.uint8):
        limits = np.iinfo(dtype)
        x = self.input(name, self.rng.integers(limits.min, limits.max, shape, dtype, endpoint=True))
        return self.op("DequantizeLinear", x, scale, dtype(zero))

    def weights(self, shape, axis):
        scales = self.rng.uniform(0.001, 0.003, shape[axis]).astype(np.float32)
        return self.op("DequantizeLinear", self.rng.integers(-127, 128, shape, np.int8), scales, axis=axis)

    def ops(self, x, scale=0.05, zero=100, dtype=np.uint8):
        """Quantize `x`, check it, and give the ops that compute it."""
        y = self.op("QuantizeLinear", x, scale, dtype(zero))
        self.module = import_onnx(self.model(y))
        actual, expected = run_nn(self.module, self.sample)[y], reference(self.model(y), self.sample)[y]
        errors = np.abs(actual.astype(int) - expected)
        assert actual.dtype == expected.dtype and len(np.unique(expected)) > 3
        assert errors.max() <= 1 and errors.mean() < 0.05
        return op_names(self.module)


@pytest.mark.parametrize(("dtype", "zero"), [(np.uint8, 120), (np.int8, -5)])
def test_convolution_with_bias_and_clip(dtype, zero):
    net = Quantized()
    x = net.activation("x", (1, 4, 8, 8), zero=zero, dtype=dtype)
    y = net.op("Conv", x, net.weights((6, 4, 3, 3), 0), net.random(6), pads=[1] * 4, name="layer")
    assert net.ops(net.op("Clip", y, 0.0, 2.0), zero=20, dtype=dtype) == ["conv", "requantize", "maximum", "minimum"]
    (conv,) = [op for op in ir.entry(net.module).body.block.ops if isinstance(nn.operator_of(op), nn.Conv)]
    assert [str(spec.dtype) for spec in conv.operand_specs] == [np.dtype(dtype).name, "int8", "int32"]
    assert (conv.operator.zero_points, ir.node_name(conv.location)) == ((zero, 0), "layer")


def test_a_relu_that_saturation_performs_is_dropped():
    net = Quantized()
    y = net.op("Conv", net.activation("x", (1, 4, 20)), net.weights((6, 4, 3), 0))
    assert net.ops(net.op("Relu", y), zero=0) == ["reshape", "conv", "requantize", "reshape"]


@pytest.mark.parametrize(("size", "stride"), [(2, 2), (3, 2), (3, 1)])
def test_transposed_convolution(size, stride):
    net = Quantized()
    x, filters = net.activation("x", (1, 4, 5, 5)), net.weights((4, 6, size, size), 1)
    ops = net.ops(net.op("ConvTranspose", x, filters, net.random(6), strides=[stride] * 2))
    assert "conv" in ops and "dequantize" not in ops


def test_gemm_with_transposed_weights():
    net = Quantized()
    y = net.op("Gemm", net.activation("x", (9, 16)), net.weights((12, 16), 0), net.random(12), transB=1)
    assert net.ops(y) == ["matmul", "requantize"]


def test_matmul_of_activations_with_a_bias_after_it():
    net = Quantized()
    y = net.op("MatMul", net.activation("a", (2, 9, 4)), net.activation("b", (2, 4, 8), zero=130))
    assert net.ops(net.op("Add", y, net.random(8))) == ["matmul", "requantize"]


def test_a_bias_that_fills_32_bits_does_not_overflow():
    net = Quantized()
    scales = np.array([2e-3, 5e-8], np.float32)
    weights = net.op("DequantizeLinear", np.full((64, 2), [3, 127], np.int8), scales, axis=1)
    bias = net.op("DequantizeLinear", np.array([0, 2**31 - 1000], np.int32), scales * np.float32(0.02), axis=0)
    assert net.ops(net.op("Gemm", net.activation("x", (50, 64)), weights, bias), scale=0.02) == ["matmul", "requantize"]


def test_scales_along_the_sum_stay_in_floats():
    net = Quantized()
    y = net.op("MatMul", net.activation("x", (9, 16)), net.weights((16, 16), 0))
    assert net.ops(y) == ["dequantize", "matmul", "quantize"]


def test_other_operators_stay_in_floats():
    net = Quantized()
    assert net.ops(net.op("Tanh", net.activation("x", (64,)))) == ["dequantize", "tanh", "quantize"]


def test_a_round_trip_cancels_and_other_parameters_requantize():
    same, other = Quantized(), Quantized()
    assert same.ops(same.activation("x", (64,)), scale=0.02, zero=120) == []
    assert other.ops(other.activation("x", (64,))) == ["cast", "sub", "requantize"]


def test_rearrangements_run_on_the_integers():
    net = Quantized()
    x = net.op("Concat", net.activation("a", (1, 2, 6, 6)), net.activation("b", (1, 3, 6, 6)), axis=1)
    x = net.op("MaxPool", net.op("Pad", net.op("Relu", x), [0, 0, 2, 2] * 2), kernel_shape=[2, 2])
    y = net.op("Flatten", net.op("Transpose", x))
    assert net.ops(y, scale=0.02, zero=120) == ["concat", "maximum", "pad", "pool", "transpose", "reshape"]


@pytest.mark.parametrize("op_type", ["Add", "Sub", "Mul"])
def test_elementwise_arithmetic(op_type):
    net = Quantized()
    y = net.op(op_type, net.activation("a", (8, 64), 0.031, 0), net.activation("b", (64,), 0.0173, 255))
    ops = net.ops(y, scale=0.11, zero=128)
    assert ops[-1] == "requantize" and "dequantize" not in ops


@pytest.mark.parametrize(
    ("op_type", "attributes"),
    [
        ("GlobalAveragePool", {}),
        ("AveragePool", {"kernel_shape": [3, 3]}),
        ("AveragePool", {"kernel_shape": [3, 3], "pads": [1] * 4, "count_include_pad": 1}),
        ("AveragePool", {"kernel_shape": [3, 3], "pads": [1] * 4}),
    ],
)
def test_averages(op_type, attributes):
    net = Quantized()
    ops = net.ops(net.op(op_type, net.activation("x", (1, 32, 5, 5)), **attributes), scale=0.0131)
    assert ops[-1] == "requantize" and "dequantize" not in ops

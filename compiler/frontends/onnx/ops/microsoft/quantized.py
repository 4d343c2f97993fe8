"""Quantized operators. Each is spelt as dequantize, float work, quantize, which becomes integer work where it can."""

from functools import partial
from typing import Literal

from npu.compiler.frontends.onnx.ops import activations, normalization, pooling, shapes
from npu.compiler.frontends.onnx.ops.microsoft.fused import plus
from npu.compiler.frontends.onnx.ops.products import gemm
from npu.compiler.frontends.onnx.ops.quantization import (
    dequantize_linear,
    dynamic_quantize_linear,
    integer_matmul,
    quantize_linear,
)
from npu.compiler.frontends.onnx.ops.sliding import AutoPad
from npu.compiler.frontends.onnx.table import converts
from npu.compiler.frontends.onnx.tensor import Tensor, apply, cast, scaled
from npu.dialects import nn
from npu.dialects.tensors import Shape


@converts("com.microsoft.MatMulIntegerToFloat")
def integer_matmul_to_float(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    a_zero: Tensor | None = None,
    b_zero: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    return plus(cast(integer_matmul(a, b, a_zero, b_zero), a_scale.dtype) * (a_scale * b_scale), bias)


@converts("com.microsoft.DynamicQuantizeMatMul")
def dynamic_matmul(
    a: Tensor, b: Tensor, b_scale: Tensor, b_zero: Tensor | None = None, bias: Tensor | None = None
) -> Tensor:
    codes, a_scale, a_zero = dynamic_quantize_linear(a)
    return integer_matmul_to_float(codes, b, a_scale, b_scale, a_zero, b_zero, bias)


@converts("com.microsoft.QGemm")
def quantized_gemm(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    c: Tensor | None = None,
    scale: Tensor | None = None,
    zero: Tensor | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    b_scale = scaled(b_scale, alpha)
    left, right = dequantize_linear(a, a_scale, a_zero), dequantize_linear(b, b_scale, b_zero, axis=0 if transB else 1)
    y = gemm(left, right, cast(c, a_scale.dtype) * (a_scale * b_scale) if c else None, transA=transA, transB=transB)
    return quantize_linear(y, scale, zero) if scale else y


def _binary(
    operator: nn.Operator,
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor | None,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor | None,
    scale: Tensor,
    zero: Tensor | None = None,
) -> Tensor:
    y = apply(operator, dequantize_linear(a, a_scale, a_zero), dequantize_linear(b, b_scale, b_zero))
    return quantize_linear(y, scale, zero or a.like(0))


converts("com.microsoft.QLinearAdd")(partial(_binary, nn.Add()))
converts("com.microsoft.QLinearMul")(partial(_binary, nn.Mul()))


@converts("com.microsoft.QLinearSigmoid")
def sigmoid(x: Tensor, x_scale: Tensor, x_zero: Tensor | None, scale: Tensor, zero: Tensor | None = None) -> Tensor:
    return quantize_linear(apply(nn.Sigmoid(), dequantize_linear(x, x_scale, x_zero)), scale, zero or x.like(0))


@converts("com.microsoft.QLinearLeakyRelu")
def leaky_relu(
    x: Tensor, x_scale: Tensor, x_zero: Tensor | None, scale: Tensor, zero: Tensor | None = None, *, alpha: float = 0.01
) -> Tensor:
    y = activations.leaky_relu(dequantize_linear(x, x_scale, x_zero), alpha=alpha)
    return quantize_linear(y, scale, zero or x.like(0))


@converts("com.microsoft.QLinearSoftmax")
def softmax(
    x: Tensor, x_scale: Tensor, x_zero: Tensor | None, scale: Tensor, zero: Tensor, *, axis: int = -1, opset: int
) -> Tensor:
    y = normalization.softmax(dequantize_linear(x, x_scale, x_zero), axis=axis, opset=opset)
    return quantize_linear(y, scale, zero)


@converts("com.microsoft.QLinearGlobalAveragePool")
def global_average_pool(
    x: Tensor, x_scale: Tensor, x_zero: Tensor, scale: Tensor, zero: Tensor, *, channels_last: Literal[0] = 0
) -> Tensor:
    return quantize_linear(pooling.global_average_pool(dequantize_linear(x, x_scale, x_zero)), scale, zero)


@converts("com.microsoft.QLinearAveragePool")
def average_pool(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor | None,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    kernel_shape: Shape,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    channels_last: Literal[0] = 0,
    count_include_pad: int = 0,
    pads: Shape = (),
    strides: Shape = (),
) -> Tensor:
    y = pooling.average_pool(
        dequantize_linear(x, x_scale, x_zero),
        kernel_shape=kernel_shape,
        auto_pad=auto_pad,
        ceil_mode=ceil_mode,
        count_include_pad=count_include_pad,
        pads=pads,
        strides=strides,
    )
    return quantize_linear(y, scale, zero or x.like(0))


@converts("com.microsoft.QLinearConcat")
def concat(scale: Tensor, zero: Tensor, *triples: Tensor, axis: int) -> Tensor:
    parts = [dequantize_linear(*triples[first : first + 3]) for first in range(0, len(triples), 3)]
    return quantize_linear(shapes.concat(*parts, axis=axis), scale, zero)

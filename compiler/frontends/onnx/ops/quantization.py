"""QuantizeLinear and DequantizeLinear, and the operators that have them built in."""

from typing import Literal

import numpy as np

from npu.compiler.frontends.onnx import views, weights
from npu.compiler.frontends.onnx.elements import dtype_of
from npu.compiler.frontends.onnx.integers import quantize
from npu.compiler.frontends.onnx.ops.convolution import conv
from npu.compiler.frontends.onnx.ops.indexing import gather
from npu.compiler.frontends.onnx.ops.products import matmul
from npu.compiler.frontends.onnx.ops.reductions import reduced, total
from npu.compiler.frontends.onnx.ops.sliding import AutoPad
from npu.compiler.frontends.onnx.table import converts
from npu.compiler.frontends.onnx.tensor import Tensor, apply, cast, compare, constant, maximum, minimum, select
from npu.dialects import nn
from npu.dialects.errors import NpuError
from npu.dialects.tensors import F32, I32, Shape

_U8, _I16 = np.dtype(np.uint8), np.dtype(np.int16)


def _spread(parameter: Tensor, x: Tensor, axis: int, block_size: int) -> Tensor:
    """A scale or zero point, for the tensor, an axis or blocks along an axis, shaped to broadcast against `x`."""
    if parameter.spec.size == 1:
        return views.reshape(parameter, ())
    axis = x.axis(axis)
    if block_size:
        return views.sliced(views.repeat(parameter, axis, block_size), {axis: range(x.shape[axis])})
    return views.along(parameter, axis, x.rank)


@converts("QuantizeLinear", "com.microsoft.QuantizeLinear")
def quantize_linear(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
    keep_qdq: bool = False,
) -> Tensor:
    zero_point = zero_point or constant(0, dtype_of(output_dtype) if output_dtype else _U8)
    dtype = dtype_of(precision) if precision else scale.dtype
    operands = cast(x, dtype), *(_spread(p, x, axis, block_size) for p in (cast(scale, dtype), zero_point))
    return apply(nn.Quantize(), *operands) if keep_qdq else quantize(*operands)


@converts("DequantizeLinear", "com.microsoft.DequantizeLinear")
def dequantize_linear(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    keep_qdq: bool = False,
) -> Tensor:
    zero_point = zero_point or x.like(0)
    if keep_qdq and block_size and scale.spec.size > 1:
        raise NpuError("weights that are quantized in blocks cannot be written back")
    if x.has_four_bits and not keep_qdq:
        codes, zero_point = (weights.unsigned(y, signed=x.dtype != _U8) for y in (x, zero_point))
        x = weights.repacked(codes)
    else:
        x = weights.packed(x)
    if block_size and scale.spec.size > 1:
        y = weights.dequantize_blocks(x, scale, zero_point, x.axis(axis), block_size)
    else:
        y = apply(nn.Dequantize(), x, *(_spread(p, x, axis, 0) for p in (scale, zero_point)))
        if keep_qdq:
            y.constant = None
    return cast(y, dtype_of(output_dtype)) if output_dtype else y


def _byte_codes(stored: Tensor, zero_points: Tensor | None, bits: int, axis: int, blocks: int) -> tuple[Tensor, Tensor]:
    """Codes and zero points from bytes, in which 4-bit numbers are pairs along `axis`. By default they are centred."""

    def codes(x: Tensor) -> Tensor:
        return weights.nibbles(x, axis) if bits == 4 else weights.packed(x)

    if zero_points is None:
        return codes(stored), constant(1 << (bits - 1), _U8)
    return codes(stored), weights.folded(views.sliced(codes(zero_points), {axis: range(blocks)}))


@converts("com.microsoft.MatMulNBits")
def matmul_n_bits(
    a: Tensor,
    b: Tensor,
    scales: Tensor,
    zero_points: Tensor | None = None,
    groups: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: Literal[4, 8] = 4,
    accuracy_level: int = 0,
) -> Tensor:
    """`b`, the scales and the zero points have a row for each column of the result."""
    if groups or (zero_points and zero_points.dtype != _U8):
        raise NpuError("group indices and float zero points are not supported; quantize without reordering")

    def columns(x: Tensor) -> Tensor:
        return views.transpose(views.reshape(x, (N, x.spec.size // N)), (1, 0))

    scale = columns(scales)
    codes, zero_point = _byte_codes(columns(b), zero_points and columns(zero_points), bits, 0, scale.shape[0])
    matrix = weights.dequantize_blocks(codes, scale, zero_point, 0, block_size)
    y = matmul(a, views.sliced(matrix, {0: range(K)}))
    return y + bias if bias else y


@converts("com.microsoft.GatherBlockQuantized")
def gather_block_quantized(
    table: Tensor,
    indices: Tensor,
    scales: Tensor,
    zero_points: Tensor | None = None,
    *,
    bits: Literal[4, 8] = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Tensor:
    """A table of bytes has its blocks along the last axis."""
    if table.has_four_bits:
        floats = dequantize_linear(table, scales, zero_points, axis=quantize_axis, block_size=block_size)
    else:
        codes, zero_point = _byte_codes(table, zero_points, bits, table.rank - 1, scales.shape[-1])
        floats = weights.dequantize_blocks(codes, scales, zero_point, table.rank - 1, block_size)
    return gather(floats, indices, axis=gather_axis)


@converts("QLinearMatMul")
def quantized_matmul(
    a: Tensor, a_scale: Tensor, a_zero: Tensor, b: Tensor, b_scale: Tensor, b_zero: Tensor, scale: Tensor, zero: Tensor
) -> Tensor:
    left = dequantize_linear(a, cast(a_scale, F32), a_zero, axis=-2)
    right = dequantize_linear(b, cast(b_scale, F32), b_zero, axis=-1)
    return quantize_linear(matmul(left, right), cast(scale, F32), zero)


@converts("QLinearConv")
def quantized_conv(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    w: Tensor,
    w_scale: Tensor,
    w_zero: Tensor,
    scale: Tensor,
    zero: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Shape = (),
    group: int = 1,
    kernel_shape: Shape = (),
    pads: Shape = (),
    strides: Shape = (),
) -> Tensor:
    image, filters = dequantize_linear(x, x_scale, x_zero), dequantize_linear(w, w_scale, w_zero, axis=0)
    bias = dequantize_linear(bias, x_scale * w_scale, axis=0) if bias else None
    y = conv(image, filters, bias, auto_pad=auto_pad, dilations=dilations, group=group, pads=pads, strides=strides)
    return quantize_linear(y, scale, zero)


@converts("MatMulInteger")
def integer_matmul(a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None) -> Tensor:
    """Zero points may be computed at run time, so they come off the product: the operands stay narrow."""
    if min(a.rank, b.rank) < 2:
        raise NpuError(f"the operands must be matrices, not {a.spec} and {b.spec}")
    y, row_sums = matmul(a, b), total(a, (a.rank - 1,))
    if a_zero and not _is_zero(a_zero):
        offset = cast(_spread(a_zero, a, -2, 0) if a_zero.rank < 2 else a_zero, I32)
        y, row_sums = y - offset * total(b, (b.rank - 2,)), row_sums - offset * a.shape[-1]
    return y - row_sums * cast(b_zero, I32) if b_zero and not _is_zero(b_zero) else y


@converts("ConvInteger")
def integer_conv(
    x: Tensor,
    w: Tensor,
    x_zero: Tensor | None = None,
    w_zero: Tensor | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Shape = (),
    group: int = 1,
    kernel_shape: Shape = (),
    pads: Shape = (),
    strides: Shape = (),
) -> Tensor:
    """Padding stands for the zero point, which may be computed at run time, so here it comes off the operands."""
    image, filters = (
        cast(y, _I16) - cast(_spread(zero, y, 0, 0), _I16) if zero and not _is_zero(zero) else y
        for y, zero in ((x, x_zero), (w, w_zero))
    )
    return conv(image, filters, auto_pad=auto_pad, dilations=dilations, group=group, pads=pads, strides=strides)


@converts("DynamicQuantizeLinear")
def dynamic_quantize_linear(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The codes, scale and zero point that spread the range of `x`, with 0 in it, over a byte."""
    axes, levels = tuple(range(x.rank)), np.iinfo(_U8).max
    lowest = minimum(views.reshape(reduced("min", x, axes), ()), 0)
    highest = maximum(views.reshape(reduced("max", x, axes), ()), 0)
    scale = select(compare(highest, "gt", lowest), (highest - lowest) / levels, 1)
    zero_point = apply(nn.Quantize(), -lowest, scale, constant(0, _U8))
    return apply(nn.Quantize(), x, scale, zero_point), scale, zero_point


def _is_zero(x: Tensor) -> bool:
    return x.known and not x.array().any()

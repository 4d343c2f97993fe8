"""Turns float arithmetic between dequantization and quantization into integer arithmetic.

A quantized model spells each integer operator as dequantize, float operator, quantize. On reaching the quantize,
this looks back for such a pattern. The float operator is then left with no user, so it never becomes an op.
"""

from dataclasses import replace
from math import prod
from typing import NamedTuple

import numpy as np

from npu.compiler.frontends.onnx import views
from npu.compiler.frontends.onnx.tensor import Tensor, apply, cast, constant, credit, scaled
from npu.dialects import nn
from npu.dialects.index import reshape_groups
from npu.dialects.tensors import F32, F64, I32, I64, Array

_FRACTION_BITS = 22
"""Of the multipliers in a sum: the most for which two 8-bit terms cannot overflow 32 bits."""
_I32_MAX = np.iinfo(I32).max
_MOST_WIDE_SUM = 1 << 53
"""Sums that need more than 32 bits are kept to what fp64, in which they are evaluated, holds exactly."""
_BYTE_RANGE = 255
_MAX_LOOK_BACK = 16
"""How many rearrangements and clamps may lie between the arithmetic and the quantize."""
_REARRANGEMENTS = (nn.Reshape, nn.Transpose, nn.Slice, nn.Broadcast, nn.Repeat, nn.Concat)


class Affine(NamedTuple):
    """The real tensor `(integers - zero) * scale`. The scale is a scalar, or broadcasts against the integers."""

    integers: Tensor
    scale: Array
    zero: int = 0

    def centred(self) -> Tensor:
        values = self.integers if self.integers.dtype == I64 else cast(self.integers, I32)
        return values - self.zero if self.zero else values


def quantize(x: Tensor, scale: Tensor, zero_point: Tensor) -> Tensor:
    """`nn.quantize`, or integer ops that give the same but for rounding."""
    fusable = not x.known and all(p.constant and not p.rank for p in (scale, zero_point)) and _positive(scale.array())
    fused = _quantized(x, scale, zero_point, _MAX_LOOK_BACK) if fusable else None
    return fused or apply(nn.Quantize(), x, scale, zero_point)


def _positive(scale: Array) -> bool:
    return bool((np.isfinite(scale) & (scale > 0)).all())


def _quantized(x: Tensor, scale: Tensor, zero_point: Tensor, reach: int) -> Tensor | None:
    """Quantization keeps order, so it commutes with whatever only picks among elements."""

    def level(value: Tensor) -> Tensor:
        return apply(nn.Quantize(), value, scale, zero_point)

    if x.known:
        return level(x)
    if (real := _dequantized(x) or _arithmetic(x)) is not None:
        return credit(_requantize(real, scale.array().astype(F64), zero_point), x.node)
    operator, picked = x.operator, x.operands
    kept: tuple[Tensor, ...] = ()
    match operator:
        case nn.Relu():
            operator, picked = nn.Maximum(), (*picked, x.like(0))
        case nn.Pad(fill=fill):
            operator = replace(operator, fill=float(level(x.like(fill)).array()))
        case nn.Gather():
            picked, kept = picked[:1], picked[1:]
        case nn.Maximum() | nn.Minimum() | nn.Pool(combine="max" | "min") | nn.Reduce(combine="max" | "min"):
            pass
        case _ if not isinstance(operator, _REARRANGEMENTS):
            return None
    parts = [part for y in picked if reach and (part := _quantized(y, scale, zero_point, reach - 1))]
    if operator is None or len(parts) < len(picked):
        return None
    return parts[0] if _clamps_nothing(operator, parts) else credit(apply(operator, *parts, *kept), x.node)


def _clamps_nothing(operator: nn.Operator, operands: list[Tensor]) -> bool:
    """Whether this is a bound that saturation already enforces, as a Relu is under the lowest zero point."""
    bound = operands[-1]
    if not isinstance(operator, nn.Maximum | nn.Minimum) or bound.rank or not bound.known:
        return False
    limits = np.iinfo(bound.dtype)
    return bool(bound.array() == (limits.min if isinstance(operator, nn.Maximum) else limits.max))


def _requantize(real: Affine, scale: Array, zero_point: Tensor) -> Tensor:
    if real.integers.dtype == zero_point.dtype and real.zero == zero_point.array() and (real.scale == scale).all():
        return real.integers
    return apply(nn.Requantize(), real.centred(), constant(real.scale / scale, F32), zero_point)


def _dequantized(x: Tensor, reach: int = _MAX_LOOK_BACK) -> Affine | None:
    """The 8- or 16-bit integers behind `x`, seen through the views that converters add."""
    if isinstance(x.operator, nn.Dequantize):
        integers, scale, zero_point = x.operands
        if integers.dtype.itemsize > 2 or not (scale.known and zero_point.known and _positive(scale.array())):
            return None
        scales, zeros = scale.array().astype(F64), np.unique(zero_point.array())
        scales = np.array(scales.flat[0]) if (scales == scales.flat[0]).all() else scales
        return Affine(integers, scales, int(zeros[0])) if zeros.size == 1 else None
    operator = x.operator
    if not (reach and isinstance(operator, nn.Reshape | nn.Transpose | nn.Slice | nn.Pad | nn.Gather)):
        return None
    # Only in weights is it worth following what picks or pads: a transposed convolution rearranges its filters so.
    if not (x.known or isinstance(operator, nn.Reshape | nn.Transpose)):
        return None
    source = _dequantized(x.operands[0], reach - 1)
    if source is None or (moved := _moved_scale(source.scale, x)) is None:
        return None
    if isinstance(operator, nn.Pad):
        if operator.fill:
            return None
        operator = replace(operator, fill=float(source.zero))
    return Affine(credit(apply(operator, source.integers, *x.operands[1:]), x.node), moved, source.zero)


def _moved_scale(scale: Array, view: Tensor) -> Array | None:
    """The scale after a view. None if the view picks or pads along an axis on which the scale varies."""
    if not scale.ndim:
        return scale
    before = view.operands[0].shape
    scale = scale.reshape((1,) * (len(before) - scale.ndim) + scale.shape)
    match view.operator:
        case nn.Transpose(permutation=permutation):
            return scale.transpose(permutation)
        case nn.Gather(axis=axis):
            picked = (1,) * view.operands[1].rank
            return scale.reshape(views.replaced(scale.shape, axis, *picked)) if scale.shape[axis] == 1 else None
        case nn.Reshape():
            spread, after = list(scale.shape), [1] * view.rank
            for old, new in reshape_groups(before, view.shape):
                if any(scale.shape[axis] > 1 for axis in old):
                    spread[old[0] : old[-1] + 1] = before[old[0] : old[-1] + 1]
                    after[new[0] : new[-1] + 1] = view.shape[new[0] : new[-1] + 1]
            return np.broadcast_to(scale, spread).reshape(after)
        case nn.Pad(pads=pads) if min(pads) < 0:
            return None
    return scale if all(n == 1 or n == size for n, size in zip(scale.shape, view.shape, strict=True)) else None


def _bytes(x: Tensor) -> Affine | None:
    """Elementwise arithmetic and averages are limited to 8-bit operands, whose results fit 32 bits."""
    real = _dequantized(x)
    return real if real and real.integers.dtype.itemsize == 1 else None


def _arithmetic(x: Tensor) -> Affine | None:
    """`x` as wide integers, if it is arithmetic on dequantized tensors."""
    match x.operator:
        case nn.Contraction():
            return _contraction(x, *x.operands[2:])
        case nn.Add() if isinstance(x.operands[0].operator, nn.MatMul) and len(x.operands[0].operands) == 2:
            return _contraction(*x.operands) if x.operands[0].shape == x.shape else None
        case nn.Mul() if x.operands[1].known and isinstance(x.operands[0].operator, nn.Pool):
            # An average pool's correction for the windows that overhang the image.
            real, factors = _arithmetic(x.operands[0]), x.operands[1].array().astype(F64)
            return real._replace(scale=real.scale * factors) if real and x.shape == real.integers.shape else None
        case nn.Add() | nn.Sub() | nn.Mul():
            return _binary(x.operator, *x.operands)
        case nn.Pool(combine="sum") | nn.Reduce(combine="sum"):
            return _average(x.operator, x.operands[0])
    return None


def _contraction(x: Tensor, bias: Tensor | None = None) -> Affine | None:
    assert isinstance(x.operator, nn.Contraction)
    a, b = map(_dequantized, x.operands[:2])
    if a is None or b is None or a.scale.ndim or (bias and not bias.known):
        return None
    # A scale may vary only over the result's channels: one that varies along the sum cannot be taken out of it.
    channel, result_shape = (0, (-1, 1, 1)) if isinstance(x.operator, nn.Conv) else (b.integers.rank - 1, (-1,))
    varying = [axis for axis, n in enumerate(b.scale.shape, b.integers.rank - b.scale.ndim) if n > 1]
    if varying not in ([], [channel]):
        return None
    reach = x.operator.macs(a.integers.spec, b.integers.spec) // x.spec.size * _largest(a) * _largest(b)
    is_narrow = a.integers.dtype.itemsize == b.integers.dtype.itemsize == 1 and reach <= _I32_MAX * 3 // 4
    dtype, room = (I32, _I32_MAX - reach) if is_narrow else (I64, _MOST_WIDE_SUM - reach)
    scale = a.scale * (b.scale.reshape(result_shape) if varying else b.scale)
    start = bias.array().astype(F64) / scale if bias else np.zeros(())
    if room <= 0 or not np.isfinite(start).all():
        return None
    weights = b.integers
    if np.abs(start).max() >= room:
        # Quantizers give a channel of almost zero weights a scale so fine that its bias fills 32 bits. The bias then
        # dwarfs the products, so coarser weights hardly matter, and they leave room for the sum.
        by_channel = np.broadcast_to(start, x.shape).swapaxes(-len(result_shape), -1)
        first = by_channel[(0,) * (x.rank - 1)]
        if (by_channel != first).any():
            return None
        divisors = np.abs(first) // room + 1
        factors = views.along(constant(1 / divisors, F32), channel, weights.rank)
        weights = apply(nn.Requantize(), b.centred(), factors, weights.like(b.zero))
        scale, start = scale * divisors.reshape(result_shape), start / divisors.reshape(result_shape)
    operator = replace(x.operator, zero_points=(a.zero, b.zero), to=None if is_narrow else dtype)
    total = apply(operator, a.integers, weights, *([constant(np.rint(start), dtype)] if bias else []))
    return Affine(credit(total, x.node), scale)


def _largest(real: Affine) -> int:
    limits = np.iinfo(real.integers.dtype)
    return max(real.zero - limits.min, limits.max - real.zero)


def _binary(operator: nn.Operator, left: Tensor, right: Tensor) -> Affine | None:
    a, b = _bytes(left), _bytes(right)
    if a and isinstance(operator, nn.Mul):
        return Affine(a.centred() * b.centred(), a.scale * b.scale) if b else None
    if a is None or b is None or a.scale.ndim or b.scale.ndim:
        return None
    unit = np.maximum(a.scale, b.scale) / (1 << _FRACTION_BITS)
    return Affine(apply(operator, *(scaled(y.centred(), round(float(y.scale / unit))) for y in (a, b))), unit)


def _average(operator: nn.Pool | nn.Reduce, x: Tensor) -> Affine | None:
    real = _bytes(x)
    terms = prod(operator.window if isinstance(operator, nn.Pool) else (x.shape[axis] for axis in operator.axes))
    if real is None or real.scale.ndim or terms * _BYTE_RANGE > _I32_MAX:
        return None
    total, scale = replace(operator, scale=1.0), real.scale * operator.scale
    if real.zero and isinstance(operator, nn.Pool) and any(operator.pads):
        return Affine(apply(total, real.centred()), scale)
    return Affine(apply(total, real.integers), scale, real.zero * terms)

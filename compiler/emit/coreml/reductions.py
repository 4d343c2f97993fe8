"""Products, convolutions, pools and reductions in MIL."""

from dataclasses import replace
from functools import reduce
from math import isclose, prod

import numpy as np

from npu.compiler.emit.coreml.movement import around, resized
from npu.compiler.emit.coreml.writer import Value, Writer, spells
from npu.compiler.mil.builder import MAX_RANK, Argument
from npu.compiler.mil.schema import INT32, Var
from npu.dialects import nn
from npu.dialects.nn.reductions import COMBINING_OPERATORS, Aggregate, identity
from npu.dialects.tensors import BOOL, F32, Shape, Spec, is_float, padded, with_entry

_REDUCERS = {"sum": "reduce_sum", "max": "reduce_max", "min": "reduce_min", "product": "reduce_prod"}
_MOST_LINEAR_RANK = 3


def _is_bias(operator: nn.Reduction, y: Spec, operands: tuple[Value, ...]) -> bool:
    """Whether the starting value is a constant for each channel, of an op that has a parameter for it."""
    axis, start = 1 if isinstance(operator, nn.Conv) else y.rank - 1, operands[-1]
    takes_one = isinstance(operator, nn.Conv) or (isinstance(operator, nn.MatMul) and _is_matrix(operands[1]))
    return takes_one and bool(start.known) and padded(start.shape, y.rank)[axis] == start.spec.size == y.shape[axis]


def _is_matrix(weight: Value) -> bool:
    return not isinstance(weight.source, Var) and weight.spec.size == prod(weight.shape[-2:])


@spells(nn.MatMul, nn.Conv, nn.Reduce, nn.Pool)
def _from_a_start(w: Writer, operator: nn.Reduction, y: Spec, *operands: Value) -> Value | None:
    if len(operands) == operator.inputs or (is_float(y.dtype) and _is_bias(operator, y, operands)):
        return None
    total = w(replace(operator, to=y.dtype), *operands[:-1])
    combine = operator.combine if isinstance(operator, Aggregate) else "sum"
    return w(COMBINING_OPERATORS[combine], total, w(nn.Cast(y.dtype), operands[-1]))


@spells(nn.MatMul, nn.Conv, nn.Pool)
def _of_integers(w: Writer, operator: nn.Contraction | nn.Pool, y: Spec, *operands: Value) -> Value | None:
    """In fp32, which is exact up to 2^24. Constant bytes stay bytes."""
    if is_float(y.dtype):
        return None
    with w.widened():
        if isinstance(operator, nn.Pool):
            return w(nn.Cast(y.dtype), w(replace(operator, to=None), w(nn.Cast(F32), *operands)))
        pairs = zip(operands, operator.zero_points, strict=True)
        floats = [w(nn.Dequantize(), x, w.number(1, F32), w.number(zero, x.spec.dtype)) for x, zero in pairs]
        return w(nn.Cast(y.dtype), w(replace(operator, to=None, zero_points=(0, 0)), *floats))


@spells(nn.MatMul)
def _linear(w: Writer, operator: nn.MatMul, y: Spec, x: Value, weight: Value, *bias: Value) -> Value | None:
    if not _is_matrix(weight):
        return None
    depth, count = weight.shape[-2:]
    rows = x if x.spec.rank <= _MOST_LINEAR_RANK else w.reshape(x, (x.spec.size // depth, depth))
    matrix = w(nn.Transpose((1, 0)), w.reshape(weight, (depth, count)))
    if isinstance(matrix.source, Var):  # blocks that no longer lie along its axes
        product = w(nn.MatMul(), rows, w.reshape(Value(weight.spec, w.var(weight)), (depth, count)))
        return reduce(lambda a, b: w(nn.Add(), a, w.reshape(b, (count,))), bias, product)
    start = w.reshape(bias[0], (count,)) if bias else w.constant(np.zeros(count, y.dtype))
    result = Spec((*rows.shape[:-1], count), y.dtype)
    return w.op("linear", result, x=w.var(rows), weight=w.var(matrix), bias=w.var(start))


@spells(nn.MatMul)
def _matmul(w: Writer, operator: nn.MatMul, y: Spec, a: Value, b: Value) -> Value:
    if y.rank > MAX_RANK:
        batch = y.shape[:-2]
        a, b = (w.reshape(w(nn.Broadcast(batch + x.shape[-2:]), x), (prod(batch), *x.shape[-2:])) for x in (a, b))
        return w(operator, a, b)
    return w.op("matmul", y, x=w.var(a), y=w.var(b), transpose_x=False, transpose_y=False)


def _padded(w: Writer, x: Value, pads: Shape, fill: float) -> Value:
    others, half = (0,) * (x.spec.rank - len(pads) // 2), len(pads) // 2
    return w(nn.Pad(others + pads[:half] + others + pads[half:], fill), x)


def _padding(pads: Shape) -> dict[str, Argument]:
    pairs = zip(pads, pads[len(pads) // 2 :], strict=False)
    return {"pad_type": "custom" if any(pads) else "valid", "pad": tuple(n for ends in pairs for n in ends)}


@spells(nn.Conv)
def _with_dilated_filters(
    w: Writer, operator: nn.Conv, y: Spec, x: Value, filters: Value, *bias: Value
) -> Value | None:
    """MIL dilates only constant filters. Others get zeros between their taps."""
    if not isinstance(filters.source, Var) or max(operator.dilations) == 1:
        return None
    for axis, dilation in enumerate(operator.dilations, 2):
        shape = filters.shape
        taps = w.reshape(filters, (prod(shape[: axis + 1]), 1, prod(shape[axis + 1 :])))
        spread = w(nn.Pad((0, 0, 0, 0, dilation - 1, 0), 0), taps)
        spread = w.reshape(spread, with_entry(shape, axis, shape[axis] * dilation))
        filters = w(nn.Slice((0,) * len(shape), with_entry(shape, axis, (shape[axis] - 1) * dilation + 1)), spread)
    return w(replace(operator, dilations=(1,) * len(operator.dilations)), x, filters, *bias)


@spells(nn.Conv)
def _conv(w: Writer, operator: nn.Conv, y: Spec, x: Value, filters: Value, *bias: Value) -> Value:
    pads = operator.pads
    if min(pads) < 0:
        x, pads = _padded(w, x, pads, 0), (0,) * len(pads)
    given = {"x": w.var(x), "weight": w.var(filters)}
    given.update(("bias", w.var(w.reshape(b, y.shape[1:2]))) for b in bias)
    geometry = {"strides": operator.strides, "dilations": operator.dilations, **_padding(pads)}
    return w.op("conv", y, **given, **geometry, groups=operator.groups)


def _scaled(w: Writer, x: Value, factor: float) -> Value:
    return x if isclose(factor, 1, rel_tol=1e-6) else w(nn.Mul(), x, w.number(factor, x.spec.dtype))


@spells(nn.Reduce)
def _reduce(w: Writer, operator: nn.Reduce, y: Spec, x: Value) -> Value:
    """A scaled sum is a mean, scaled, so that it cannot overflow."""
    count, is_mean = x.spec.size // y.size, operator.scale != 1
    if y.rank > MAX_RANK or not operator.axes:
        for axis in operator.axes:
            step = nn.Reduce(operator.combine, (1,), scale=1 / x.shape[axis] if is_mean else 1, to=x.spec.dtype)
            x = resized(w, w(step, around(w, x, axis)), x, axis)
    else:
        kind, element = "reduce_mean" if is_mean else _REDUCERS[operator.combine], INT32 if y.dtype == BOOL else None
        x = w.op(kind, y, element, x=w.var(x, element), axes=operator.axes, keep_dims=True)
    return _scaled(w, x, operator.scale * count) if is_mean else x


@spells(nn.Pool)
def _native_pool(w: Writer, operator: nn.Pool, y: Spec, x: Value) -> Value | None:
    window, pads = operator.window, operator.pads
    if operator.combine not in ("max", "sum") or not 1 <= len(window) <= 3 or max(operator.dilations) > 1:
        return None
    if not all(0 <= pad < size for pad, size in zip(pads, window * 2, strict=True)):
        x, pads = _padded(w, x, pads, identity(operator.combine, y.dtype)), (0,) * len(pads)
    first = y.rank - len(window)
    leading = y.shape[:2] if first == 2 else (1, prod(y.shape[:first]))
    image, result = w.var(w.reshape(x, leading + x.shape[first:])), Spec(leading + y.shape[first:], y.dtype)
    geometry = {"kernel_sizes": window, "strides": operator.strides, "ceil_mode": False, **_padding(pads)}
    if operator.combine == "max":
        return w.op("max_pool", result, x=image, **geometry)
    mean = w.op("avg_pool", result, x=image, exclude_padding_from_average=False, **geometry)
    return _scaled(w, mean, operator.scale * prod(window))


@spells(nn.Pool)
def _pool(w: Writer, operator: nn.Pool, y: Spec, x: Value) -> Value:
    """Shifted slices, combined along one axis after another."""
    x = _padded(w, _scaled(w, x, operator.scale), operator.pads, identity(operator.combine, y.dtype))
    geometry = zip(operator.window, operator.strides, operator.dilations, strict=True)
    for axis, (size, stride, dilation) in enumerate(geometry, y.rank - len(operator.window)):
        sizes, steps = with_entry(x.shape, axis, y.shape[axis]), with_entry((1,) * y.rank, axis, stride)
        taps = [w(nn.Slice(with_entry((0,) * y.rank, axis, tap * dilation), sizes, steps), x) for tap in range(size)]
        x = reduce(lambda a, b: w(COMBINING_OPERATORS[operator.combine], a, b), taps)
    return x


@spells(nn.Cumsum)
def _cumsum(w: Writer, operator: nn.Cumsum, y: Spec, x: Value) -> Value:
    rows = around(w, x, operator.axis)
    return w.op("cumsum", rows.spec, x=w.var(rows), axis=1, exclusive=False, reverse=False)


@spells(nn.TopK)
def _top_k(w: Writer, operator: nn.TopK, y: Spec, x: Value) -> Value:
    rows = around(w, x, operator.axis)
    order = w.op("argsort", Spec(rows.shape, y.dtype), x=w.var(rows), axis=1, ascending=not operator.largest)
    return w(nn.Slice((0, 0, 0), with_entry(rows.shape, 1, operator.k)), order)

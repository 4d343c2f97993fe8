"""Elementwise operators, norms and quantization in MIL."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from math import prod

import numpy as np

from npu.compiler.emit.coreml.quantized import Quantized
from npu.compiler.emit.coreml.writer import Value, Writer, spells
from npu.compiler.mil.builder import MAX_RANK, Argument
from npu.compiler.mil.schema import INT32, Element, element_of
from npu.dialects import nn
from npu.dialects.tensors import BOOL, F32, I32, Shape, Spec, is_float, is_integer, padded

_RENAMED = {"div": "real_div", "and": "logical_and", "or": "logical_or", "not": "logical_not"}
"""Every other primitive has MIL's name."""
_WRAPPING = (nn.Abs, nn.Add, nn.Cumsum, nn.Mul, nn.Neg, nn.Pow, nn.Reduction, nn.Sub)
_PREDICATES = {
    "eq": "equal",
    "ne": "not_equal",
    "lt": "less",
    "le": "less_equal",
    "gt": "greater",
    "ge": "greater_equal",
}


def merged_axes(shapes: Sequence[Shape]) -> list[Shape]:
    """Shapes that broadcast together, with each run of axes on which the same ones repeat made one axis."""
    rank = max(map(len, shapes))
    columns = [column for column in zip(*(padded(shape, rank) for shape in shapes), strict=True) if max(column) > 1]
    runs = [list(run) for _, run in groupby(columns, lambda column: [size > 1 for size in column])]
    return [tuple(prod(column[place] for column in run) for run in runs) for place in range(len(shapes))]


def _applied(w: Writer, kind: str, y: Spec, element: Element | None = None, /, **operands: Value) -> Value:
    """`element` is the type to compute in, if not the usual one. Booleans that choose stay as they are."""
    if y.rank > MAX_RANK:
        whole, *shapes = merged_axes([y.shape, *(x.shape for x in operands.values())])
        if len(whole) > MAX_RANK:
            operands = {key: w(nn.Broadcast(y.shape), x) for key, x in operands.items()}
            whole, shapes = (y.size,), [(y.size,)] * len(operands)
        operands = {key: w.reshape(x, shape) for (key, x), shape in zip(operands.items(), shapes, strict=True)}
        y = y._replace(shape=whole)
    arguments: dict[str, Argument] = {key: w.var(x, None if key == "cond" else element) for key, x in operands.items()}
    if kind == "log":
        arguments["epsilon"] = np.array(0, w.floats.dtype)
    return w.op(kind, y, None if y.dtype == BOOL else element, **arguments)


def wrapped(w: Writer, operator: nn.Operator, y: Value, first: Spec) -> Value:
    """Narrow integers are held in int32, so a result that can leave their range is brought back into it."""
    dtype, narrows = y.spec.dtype, isinstance(operator, nn.Cast) and not is_float(first.dtype)
    can_wrap = not np.can_cast(first.dtype, dtype) if narrows else isinstance(operator, _WRAPPING)
    if y.known or not (can_wrap and is_integer(dtype) and dtype.itemsize < I32.itemsize):
        return y
    x, period = w(nn.Cast(I32), y), w.number(1 << 8 * dtype.itemsize, I32)
    above_least = w(nn.Sub(), x, w.number(np.iinfo(dtype).min, I32))
    laps = replace(_applied(w, "floor_div", x.spec, x=above_least, y=period), spec=x.spec)
    return w(nn.Cast(dtype), w(nn.Sub(), x, w(nn.Mul(), laps, period)))


@spells(nn.Cast)
def _cast(w: Writer, operator: nn.Cast, y: Spec, x: Value) -> Value:
    if w.element(x.spec.dtype) == w.element(y.dtype):
        return x
    x = w.reshape(x, (y.size,)) if y.rank > MAX_RANK else x
    return Value(y, w.cast(w.var(x), w.element(y.dtype)))


@spells(nn.Compare)
def _compare(w: Writer, operator: nn.Compare, y: Spec, a: Value, b: Value) -> Value:
    return _applied(w, _PREDICATES[operator.predicate], y, INT32 if a.spec.dtype == BOOL else None, x=a, y=b)


@spells(nn.Select)
def _select(w: Writer, operator: nn.Select, y: Spec, condition: Value, a: Value, b: Value) -> Value:
    """MIL takes the result's shape from the choices alone."""
    if np.broadcast_shapes(a.shape, b.shape) != y.shape:
        a = w(nn.Broadcast(y.shape), a)
    return _applied(w, "select", y, cond=condition, a=a, b=b)


@spells(nn.Neg)
def _negative(w: Writer, operator: nn.Operator, y: Spec, x: Value) -> Value:
    return w(nn.Mul(), x, w.number(-1, y.dtype)) if is_float(y.dtype) else w(nn.Sub(), w.number(0, y.dtype), x)


@spells(nn.Relu)
def _integer_relu(w: Writer, operator: nn.Operator, y: Spec, x: Value) -> Value | None:
    return None if is_float(y.dtype) else w(nn.Maximum(), x, w.number(0, y.dtype))


@spells(nn.Div)
def _integer_quotient(w: Writer, operator: nn.Operator, y: Spec, a: Value, b: Value) -> Value | None:
    """MIL's rounds down, and ours toward zero."""
    if is_float(y.dtype):
        return None
    if y.dtype.kind == "u":
        return _applied(w, "floor_div", y, x=a, y=b)
    size = replace(_applied(w, "floor_div", y, x=w(nn.Abs(), a), y=w(nn.Abs(), b)), spec=y)
    return w(nn.Mul(), size, w(nn.Mul(), w(nn.Sign(), a), w(nn.Sign(), b)))


def _linear_parameters(w: Writer, x: Value, scale: Value, zero_point: Value) -> dict[str, Argument] | None:
    """For MIL's `quantize` and `dequantize`, which take bytes, and constants that vary along one axis at most."""
    shape = padded(np.broadcast_shapes(scale.shape, zero_point.shape), x.spec.rank)
    axes = [axis for axis, size in enumerate(shape) if size > 1]
    fits = zero_point.spec.dtype.itemsize == 1 and len(axes) <= 1 and 0 < len(shape) == x.spec.rank <= MAX_RANK
    if not (fits and scale.known and zero_point.known and np.broadcast_shapes(shape, x.shape) == x.shape):
        return None
    scale, zero_point = (
        w.reshape(w(nn.Broadcast(shape), p), (*(shape[i] for i in axes),)) for p in (scale, zero_point)
    )
    given: dict[str, Argument] = {"scale": w.var(scale), "zero_point": w.var(zero_point, _own(zero_point))}
    return given | {"axis": axes[0]} if axes else given


def _own(x: Value) -> Element:
    return element_of(x.spec.dtype)


@spells(nn.Dequantize)
def _dequantize(w: Writer, operator: nn.Dequantize, y: Spec, x: Value, scale: Value, zero_point: Value) -> Value:
    if x.known and scale.known and zero_point.known:
        if x.spec.dtype.itemsize == 1 and x.shape == y.shape and y.rank:
            return Value(y, Quantized.of(x.known, scale.known, zero_point.known))
        return w.constant(nn.derive(operator, x.known, scale.known, zero_point.known))
    if parameters := _linear_parameters(w, x, scale, zero_point):
        return w.op("dequantize", y, input=w.var(x, _own(x)), **parameters)
    with w.widened(x.spec.dtype.itemsize > 1):
        return w(nn.Mul(), w(nn.Sub(), w(nn.Cast(y.dtype), x), w(nn.Cast(y.dtype), zero_point)), scale)


def _rounded(w: Writer, scaled: Value, zero_point: Value) -> Value:
    limits, dtype = np.iinfo(zero_point.spec.dtype), scaled.spec.dtype
    level = w(nn.Add(), w(nn.Round(), scaled), w(nn.Cast(dtype), zero_point))
    level = w(nn.Minimum(), w(nn.Maximum(), level, w.number(limits.min, dtype)), w.number(limits.max, dtype))
    return w(nn.Cast(zero_point.spec.dtype), level)


@spells(nn.Quantize)
def _quantize(w: Writer, operator: nn.Quantize, y: Spec, x: Value, scale: Value, zero_point: Value) -> Value:
    if parameters := _linear_parameters(w, x, scale, zero_point):
        return w.op("quantize", y, _own(zero_point), input=w.var(x), output_dtype=y.dtype.name, **parameters)
    with w.widened():
        return _rounded(w, w(nn.Div(), w(nn.Cast(F32), x), w(nn.Cast(F32), scale)), zero_point)


@spells(nn.Requantize)
def _requantize(w: Writer, operator: nn.Requantize, y: Spec, x: Value, multiplier: Value, zero_point: Value) -> Value:
    with w.widened():
        return _rounded(w, w(nn.Mul(), w(nn.Cast(F32), x), multiplier), zero_point)


@spells(nn.Elementwise)
def _plain(w: Writer, operator: nn.Elementwise, y: Spec, *operands: Value) -> Value | None:
    if not operator.primitive:
        return None
    return _applied(w, _RENAMED.get(operator.name, operator.name), y, **dict(zip("xy", operands, strict=False)))


@spells(nn.Gelu)
def _gelu(w: Writer, operator: nn.Gelu, y: Spec, x: Value) -> Value:
    x = w.reshape(x, (y.size,)) if y.rank > MAX_RANK else x
    return w.op("gelu", x.spec, x=w.var(x), mode="TANH_APPROXIMATION" if operator.approximate else "EXACT")


@spells(nn.Softmax)
def _softmax(w: Writer, operator: nn.Softmax, y: Spec, x: Value) -> Value | None:
    if len(operator.axes) != 1 or y.rank > MAX_RANK:
        return None
    return w.op("softmax", y, x=w.var(x), axis=operator.axes[0])


@spells(nn.LayerNorm)
def _layer_norm(w: Writer, operator: nn.LayerNorm, y: Spec, x: Value) -> Value | None:
    if not operator.axes or y.rank > MAX_RANK:
        return None
    return w.op("layer_norm", y, x=w.var(x), axes=operator.axes, epsilon=w.var(w.number(operator.epsilon, F32)))

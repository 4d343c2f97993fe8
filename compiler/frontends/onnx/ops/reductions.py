"""Reductions over whole axes, and running sums."""

from collections.abc import Callable
from functools import partial
from math import prod
from typing import TypeAlias

import numpy as np

from npu.compiler.frontends.onnx import views
from npu.compiler.frontends.onnx.table import converts
from npu.compiler.frontends.onnx.tensor import Ints, Tensor, apply, cast, compare, constant, ints, select, widened
from npu.dialects import nn
from npu.dialects.nn.reductions import identity
from npu.dialects.tensors import F64, I32, I64, Shape, is_float

Reducer: TypeAlias = Callable[[Tensor, Shape], Tensor]
"""Reduces some axes to size 1."""


def reduced(combine: str, x: Tensor, axes: Shape) -> Tensor:
    if x.empty:
        shape = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
        return views.broadcast(x.like(identity(combine, x.dtype)), shape)
    return apply(nn.Reduce(combine, axes), x) if axes else x


total = partial(reduced, "sum")


def mean(x: Tensor, axes: Shape) -> Tensor:
    count = prod(x.shape[axis] for axis in axes)
    if not is_float(x.dtype):
        return total(x, axes) / count
    return apply(nn.Reduce("sum", axes, scale=1 / count), x) if axes else x


def _floats(x: Tensor) -> Tensor:
    return widened(x) if is_float(x.dtype) else cast(x, F64)


def sum_of_squares(x: Tensor, axes: Shape) -> Tensor:
    return total(x * x, axes)


def l1_norm(x: Tensor, axes: Shape) -> Tensor:
    return total(apply(nn.Abs(), x), axes)


def l2_norm(x: Tensor, axes: Shape) -> Tensor:
    return apply(nn.Sqrt(), sum_of_squares(_floats(x), axes))


def _log_sum(x: Tensor, axes: Shape) -> Tensor:
    return apply(nn.Log(), total(_floats(x), axes))


def _log_sum_exp(x: Tensor, axes: Shape) -> Tensor:
    x = _floats(x)
    peak = reduced("max", x, axes)
    shift = select(compare(apply(nn.Abs(), peak), "lt", np.inf), peak, 0)
    return _log_sum(apply(nn.Exp(), x - shift), axes) + shift


def _reduce(
    how: Reducer, x: Tensor, axes: Ints | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
) -> Tensor:
    chosen = tuple(sorted({x.axis(axis) for axis in ints(axes or (), "the axes")}))
    if not chosen and not noop_with_empty_axes:
        chosen = tuple(range(x.rank))
    result = cast(how(x, chosen), x.dtype)
    return result if keepdims else views.drop_axes(result, chosen)


_REDUCERS: dict[str, Reducer] = {
    "ReduceSum": total,
    "ReduceMean": mean,
    "ReduceMax": partial(reduced, "max"),
    "ReduceMin": partial(reduced, "min"),
    "ReduceProd": partial(reduced, "product"),
    "ReduceSumSquare": sum_of_squares,
    "ReduceL1": l1_norm,
    "ReduceL2": l2_norm,
    "ReduceLogSum": _log_sum,
    "ReduceLogSumExp": _log_sum_exp,
}
for _op_type, _how in _REDUCERS.items():
    converts(_op_type)(partial(_reduce, _how))


def positions(x: Tensor, axis: int) -> Tensor:
    """The index along `axis`, shaped to broadcast against `x`."""
    return views.along(constant(np.arange(x.shape[axis]), I32), axis, x.rank)


def arg_extreme(combine: str, x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Tensor:
    """The least, or the greatest, of the positions that hold the extreme value. A NaN counts as extreme."""
    axis = x.axis(axis)
    hit = compare(x, "eq", reduced(combine, x, (axis,)))
    if is_float(x.dtype):
        hit = apply(nn.Or(), hit, compare(x, "ne", x))
    pick, loser = ("max", 0) if select_last_index else ("min", x.shape[axis] - 1)
    index = cast(reduced(pick, select(hit, positions(x, axis), loser), (axis,)), I64)
    return index if keepdims else views.drop_axes(index, (axis,))


converts("ArgMax")(partial(arg_extreme, "max"))
converts("ArgMin")(partial(arg_extreme, "min"))


def _scan(
    operator: nn.Operator, neutral: int, x: Tensor, axis: Tensor, *, exclusive: int = 0, reverse: int = 0
) -> Tensor:
    """Each step takes in a partial result from twice as far away, so there are log2(length) of them."""
    along = x.axis(*ints(axis, "the axis"))

    def shifted(y: Tensor, distance: int) -> Tensor:
        distance = -distance if reverse else distance
        return views.pad_axis(y, along, distance, -distance, neutral)

    result = widened(shifted(x, 1) if exclusive else x)
    for step in range((x.shape[along] - 1).bit_length()):
        result = apply(operator, result, shifted(result, 1 << step))
    return cast(result, x.dtype)


converts("CumSum")(partial(_scan, nn.Add(), 0))
converts("CumProd")(partial(_scan, nn.Mul(), 1))

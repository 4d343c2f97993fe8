"""Gathers and masks."""

from math import prod

import numpy as np

from npu.compiler.frontends.onnx import views, weights
from npu.compiler.frontends.onnx.ops.constants import diagonals
from npu.compiler.frontends.onnx.ops.reductions import positions
from npu.compiler.frontends.onnx.table import converts
from npu.compiler.frontends.onnx.tensor import Tensor, apply, cast, checked_axis, compare, constant, ints, select
from npu.dialects import nn
from npu.dialects.tensors import I64, Shape, Spec


@converts("Gather")
def gather(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    if indices.known:
        return views.take(x, indices.array(), x.axis(axis))
    rows = weights.table_rows(x, indices) if x.axis(axis) == 0 else None
    return rows or apply(nn.Gather(x.axis(axis)), x, indices)


@converts("GatherElements")
def gather_elements(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    """With `axis` outermost, a flat index is negative or out of range exactly when the original one is."""
    axis = x.axis(axis)
    others = [i for i in range(x.rank) if i != axis]
    x = views.sliced(x, {i: range(indices.shape[i]) for i in others})
    if x.spec.size == x.shape[axis]:
        return gather(views.reshape(x, (x.spec.size,)), indices)
    if isinstance(indices.operator, nn.Broadcast) and indices.operands[0].spec.size == indices.shape[axis]:
        picks = indices.operands[0]
        if picks.rank >= x.rank - axis and picks.shape[axis - x.rank] == picks.spec.size:  # the same for every row
            return gather(x, views.reshape(picks, (picks.spec.size,)), axis=axis)
    rest = views.replaced(x.shape, axis, 1)
    flat = cast(indices, I64) * prod(rest) + np.arange(prod(rest)).reshape(rest)
    return gather(views.reshape(views.transpose(x, (axis, *others)), (x.spec.size,)), flat)


def from_start(indices: Tensor, size: int) -> Tensor:
    """Indices that may count from the end of an axis, counted from its start."""
    return select(compare(indices, "lt", 0), indices + size, indices)


def flat_rows(indices: Tensor, sizes: Shape, batch: Shape = ()) -> Tensor:
    """Row numbers in a table whose leading axes, `batch` and then `sizes`, are flattened."""
    flat = constant(np.arange(prod(batch)).reshape(batch + (1,) * (indices.rank - 1 - len(batch))), I64)
    for column, size in enumerate(sizes):
        index = from_start(views.take(cast(indices, I64), np.array(column), indices.rank - 1), size)
        # An index outside its own axis must not land in a neighbour's row, so it is sent past the table's end.
        inside = apply(nn.And(), compare(index, "ge", 0), compare(index, "lt", size))
        flat = flat * size + select(inside, index, prod(batch + sizes))
    return flat


@converts("GatherND")
def gather_nd(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    depth = batch_dims + indices.shape[-1]
    table = views.reshape(x, (prod(x.shape[:depth]), *x.shape[depth:]))
    if depth == 1:
        return gather(table, views.reshape(indices, indices.shape[:-1]))
    return gather(table, flat_rows(indices, x.shape[batch_dims:depth], x.shape[:batch_dims]))


@converts("ReverseSequence")
def reverse_sequence(x: Tensor, lengths: Tensor, *, batch_axis: int = 1, time_axis: int = 0) -> Tensor:
    times, ends = cast(positions(x, time_axis), I64), views.along(cast(lengths, I64), batch_axis, x.rank)
    sources = select(compare(times, "lt", ends), ends - times - 1, times)
    return gather_elements(x, views.broadcast(sources, x.shape), axis=time_axis)


@converts("Trilu")
def trilu(x: Tensor, k: Tensor | None = None, *, upper: int = 1) -> Tensor:
    offset = views.reshape(cast(k, I64), ()) if k else 0
    return select(compare(diagonals(*x.shape[-2:]), "ge" if upper else "le", offset), x, 0)


@converts("OneHot")
def one_hot(indices: Tensor, depth: Tensor, values: Tensor, *, axis: int = -1) -> Tensor:
    axis, classes = checked_axis(axis, indices.rank + 1), int(depth.array("the depth").item())
    index = views.reshape(cast(indices, I64), (*indices.shape[:axis], 1, *indices.shape[axis:]))
    index = from_start(index, classes)
    off, on = (views.take(values, np.array(i), 0) for i in range(2))
    return select(compare(index, "eq", views.along(constant(np.arange(classes), I64), axis, index.rank)), on, off)


@converts("Compress")
def compress(x: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor:
    kept = np.flatnonzero(condition.data())
    return views.take(views.reshape(x, (x.spec.size,)), kept, 0) if axis is None else views.take(x, kept, x.axis(axis))


@converts("TopK")
def top_k(x: Tensor, k: Tensor | int, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> list[Tensor]:
    axis, (count,) = x.axis(axis), ints(k, "k") if isinstance(k, Tensor) else (k,)
    if count == 0:
        return [Tensor(Spec(views.replaced(x.shape, axis, 0), dtype)) for dtype in (x.dtype, I64)]
    indices = apply(nn.TopK(axis, count, bool(largest)), x)
    return [gather_elements(x, indices, axis=axis), cast(indices, I64)]

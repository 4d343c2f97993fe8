"""Operators that rearrange elements, in MIL. Above its highest rank they work on one axis at a time."""

from math import prod

from npu.compiler.emit.coreml.quantized import Quantized
from npu.compiler.emit.coreml.writer import Value, Writer, spells
from npu.compiler.mil.builder import MAX_RANK
from npu.compiler.mil.schema import FP32, INT32, Element, Var, element_of
from npu.dialects import nn
from npu.dialects.tensors import BOOL, I32, Shape, Spec, is_float, padded, with_entry


def around(w: Writer, x: Value, axis: int) -> Value:
    """With three axes, of which `axis` is the middle one."""
    return w.reshape(x, (prod(x.shape[:axis]), x.shape[axis], prod(x.shape[axis + 1 :])))


def resized(w: Writer, middle: Value, x: Value, axis: int) -> Value:
    """What was made of `around(x)`, with the axes of `x` again."""
    return w.reshape(middle, with_entry(x.shape, axis, middle.shape[1]))


def _held(w: Writer, x: Value) -> Element:
    """The type that a value is in already, for the ops that take every type."""
    if isinstance(x.source, Var):
        return x.source.element
    is_bytes = x.spec.dtype.itemsize == 1 and not isinstance(x.source, Quantized)
    return element_of(x.spec.dtype) if is_bytes else w.element(x.spec.dtype)


@spells(nn.Reshape)
def _reshape(w: Writer, operator: nn.Reshape, y: Spec, x: Value) -> Value:
    return Value(y, w.var(x)) if isinstance(x.source, Quantized) else x


@spells(nn.Transpose)
def _transpose(w: Writer, operator: nn.Transpose, y: Spec, x: Value) -> Value:
    order = [axis for axis in operator.permutation if x.shape[axis] > 1]
    if order == sorted(order):
        return w.reshape(x, y.shape)
    if y.rank <= MAX_RANK:
        return w.op("transpose", y, _held(w, x), x=w.var(x, _held(w, x)), perm=operator.permutation)
    if len(order) <= MAX_RANK:
        now = sorted(order)
        return w(nn.Transpose(tuple(map(now.index, order))), w.reshape(x, tuple(x.shape[axis] for axis in now)))
    sizes, now = x.shape, sorted(order)
    for done, axis in enumerate(order):
        at = now.index(axis)
        groups = now[:done], now[done:at], [axis], now[at + 1 :]
        x = w(nn.Transpose((0, 2, 1, 3)), w.reshape(x, tuple(prod(sizes[i] for i in group) for group in groups)))
        now.insert(done, now.pop(at))
    return x


@spells(nn.Slice)
def _slice(w: Writer, operator: nn.Slice, y: Spec, x: Value) -> Value:
    ranges = {axis: taken for axis, taken in enumerate(operator.ranges()) if len(taken) < x.shape[axis]}
    if ranges and y.rank <= MAX_RANK:
        return Value(y, w.build.slice(w.var(x, _held(w, x)), ranges))
    for axis, taken in ranges.items():
        rows = around(w, x, axis)
        cut = nn.Slice((0, taken.start, 0), with_entry(rows.shape, 1, len(taken)), (1, taken.step, 1))
        x = resized(w, w(cut, rows), x, axis)
    return x


@spells(nn.Broadcast)
def _broadcast(w: Writer, operator: nn.Broadcast, y: Spec, x: Value) -> Value:
    x = w.reshape(x, padded(x.shape, y.rank))
    factors = tuple(after // before for before, after in zip(x.shape, y.shape, strict=True))
    if x.shape == y.shape or y.rank > MAX_RANK:
        return w(nn.Repeat(factors), x)
    return w.op("tile", y, x=w.var(x), reps=factors)


@spells(nn.Repeat)
def _repeat(w: Writer, operator: nn.Repeat, y: Spec, x: Value) -> Value:
    if y.rank == 4 and operator.factors[:2] == (1, 1) and is_float(y.dtype):
        height, width = operator.factors[2:]
        return w.op("upsample_nearest_neighbor", y, x=w.var(x), scale_factor_height=height, scale_factor_width=width)
    for axis, factor in enumerate(operator.factors):
        if factor > 1:
            outer, inner = prod(x.shape[: axis + 1]), prod(x.shape[axis + 1 :])
            copies = w(nn.Broadcast((outer, factor, inner)), w.reshape(x, (outer, 1, inner)))
            x = w.reshape(copies, with_entry(x.shape, axis, x.shape[axis] * factor))
    return x


@spells(nn.Concat)
def _concat(w: Writer, operator: nn.Concat, y: Spec, *parts: Value) -> Value:
    if y.rank > MAX_RANK:
        return w(nn.Concat(1), *(around(w, x, operator.axis) for x in parts))
    return w.op("concat", y, values=[w.var(x) for x in parts], axis=operator.axis, interleave=False)


@spells(nn.Pad)
def _pad(w: Writer, operator: nn.Pad, y: Spec, x: Value) -> Value:
    """MIL pads only floats, and does not crop."""
    grown = [(max(0, operator.pads[axis]), max(0, operator.pads[y.rank + axis])) for axis in range(y.rank)]
    if is_float(y.dtype) and y.rank <= MAX_RANK and any(map(any, grown)):
        shape = tuple(size + sum(ends) for size, ends in zip(x.shape, grown, strict=True))
        fill, pads = w.var(w.number(operator.fill, FP32.dtype)), tuple(n for ends in grown for n in ends)
        x = w.op("pad", Spec(shape, y.dtype), x=w.var(x), pad=pads, mode="constant", constant_val=fill)
    else:
        for axis, ends in enumerate(grown):
            fill_value = w.number(operator.fill, y.dtype)
            before, after = ([w(nn.Broadcast(with_entry(x.shape, axis, n)), fill_value)] if n else [] for n in ends)
            x = w(nn.Concat(axis), *before, x, *after) if any(ends) else x
    return w(nn.Slice(tuple(max(0, -pad) for pad in operator.pads[: y.rank]), y.shape), x)


@spells(nn.Gather)
def _gather(w: Writer, operator: nn.Gather, y: Spec, table: Value, indices: Value) -> Value:
    """MIL's indices may not count from the end."""
    axis, rows = operator.axis, table.shape[operator.axis]
    if max(y.rank, table.spec.rank) > MAX_RANK:
        return w(nn.Gather(1), around(w, table, axis), w.reshape(indices, (indices.spec.size,)))
    indices = w(nn.Cast(I32), w.reshape(indices, indices.shape or (1,)))
    is_negative = w(nn.Compare("lt"), indices, w.number(0, I32))
    indices = w(nn.Select(), is_negative, w(nn.Add(), indices, w.number(rows, I32)), indices)
    shape: Shape = (*table.shape[:axis], *indices.shape, *table.shape[axis + 1 :])
    element = INT32 if y.dtype == BOOL else _held(w, table)
    given = {"x": w.var(table, element), "indices": w.var(indices)}
    return w.op("gather", Spec(shape, y.dtype), element, **given, axis=axis, batch_dims=0, validate_indices=False)

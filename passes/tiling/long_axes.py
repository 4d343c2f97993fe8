"""Gathers and top-k need all of one axis at once. Where that is too long for the chip, they work on parts of it."""

from collections.abc import Iterator
from itertools import pairwise
from math import prod

import numpy as np

from npu.dialects import nn
from npu.dialects.nn.operator import V
from npu.dialects.tensors import I32, I64, with_entry

MOST_PARTS = 1024


def can_split(operator: nn.Gather | nn.TopK, length: int, count: int) -> bool:
    """A top-k gains only if each part has more than k elements."""
    return 1 < count <= MOST_PARTS and length // count >= (2 * operator.k if isinstance(operator, nn.TopK) else 1)


def split(emit: nn.Emitter[V], operator: nn.Gather | nn.TopK, count: int, *operands: V) -> V:
    if isinstance(operator, nn.TopK):
        return _top_k(emit, operator, count, *operands)
    return _gather(emit, operator, count, *operands)


def _parts(emit: nn.Emitter[V], x: V, axis: int, count: int) -> Iterator[tuple[int, int, V]]:
    shape = emit.spec(x).shape
    for start, stop in pairwise(shape[axis] * at // count for at in range(count + 1)):
        corner = with_entry((0,) * len(shape), axis, start)
        yield start, stop, emit(nn.Slice(corner, with_entry(shape, axis, stop - start)), x)


def _gather(emit: nn.Emitter[V], operator: nn.Gather, count: int, table: V, indices: V) -> V:
    """Each part answers the indices that fall in it. One outside the table stays outside the first part."""
    shape, axis = emit.spec(table).shape, operator.axis

    def number(value: int) -> V:
        return emit.constant(np.array(value, I64))

    def below(x: V, bound: int) -> V:
        return emit(nn.Compare("lt"), x, number(bound))

    def within(x: V, start: int, stop: int) -> V:
        return emit(nn.And(), emit(nn.Compare("ge"), x, number(start)), below(x, stop))

    given = indices if emit.spec(indices).dtype == I64 else emit(nn.Cast(I64), indices)
    rows = emit(nn.Select(), below(given, 0), emit(nn.Add(), given, number(shape[axis])), given)
    result = None
    for start, stop, part in _parts(emit, table, axis, count):
        inside = within(rows, start, stop)
        other = number(0) if start else emit(nn.Select(), within(rows, 0, shape[axis]), number(0), given)
        found = emit(operator, part, emit(nn.Select(), inside, emit(nn.Sub(), rows, number(start)), other))
        if trailing := (1,) * (len(shape) - axis - 1):
            inside = emit(nn.Reshape(emit.spec(inside).shape + trailing), inside)
        result = found if result is None else emit(nn.Select(), inside, found, result)
    assert result is not None
    return result


def _top_k(emit: nn.Emitter[V], operator: nn.TopK, count: int, x: V) -> V:
    """The best of each part's best. They are joined in order, so ties still go to the earlier."""
    axis, values, places = operator.axis, [], []
    for start, _, part in _parts(emit, x, axis, count):
        best = emit(operator, part)
        values.append(_take_along(emit, part, best, axis))
        places.append(emit(nn.Add(), best, emit.constant(np.array(start, I32))))
    return _take_along(emit, emit(nn.Concat(axis), *places), emit(operator, emit(nn.Concat(axis), *values)), axis)


def _take_along(emit: nn.Emitter[V], x: V, indices: V, axis: int) -> V:
    shape = emit.spec(x).shape
    outer, inner = prod(shape[:axis]), prod(shape[axis + 1 :])
    firsts = np.add.outer(np.arange(outer) * shape[axis] * inner, np.arange(inner)).reshape(with_entry(shape, axis, 1))
    steps = emit(nn.Mul(), emit(nn.Cast(I64), indices), emit.constant(np.array(inner, I64)))
    return emit(nn.Gather(), emit(nn.Reshape((prod(shape),)), x), emit(nn.Add(), steps, emit.constant(firsts)))

"""Gathers, scatters and masks."""

from math import prod
from typing import Literal, TypeAlias

import numpy as np

from npu.compiler.frontends.onnx import views
from npu.compiler.frontends.onnx.ops.constants import diagonals
from npu.compiler.frontends.onnx.ops.reductions import fold, positions, total
from npu.compiler.frontends.onnx.table import converts
from npu.compiler.frontends.onnx.tensor import Tensor, apply, cast, checked_axis, compare, constant, ints, select
from npu.dialects import nn
from npu.dialects.errors import NpuError
from npu.dialects.nn.movement import checked_indices
from npu.dialects.nn.windows import flat_pads
from npu.dialects.tensors import I32, I64, Array, extents, slices

Reduction: TypeAlias = Literal["none", "add", "mul", "max", "min"]
_COMBINERS = {"add": nn.Add(), "mul": nn.Mul(), "max": nn.Maximum(), "min": nn.Minimum()}
_MAX_SORTED = 4096
_MAX_COLLISIONS = 64
"""A scatter takes one round of ops for each update that lands on the same element."""


@converts("Gather")
def gather(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    if indices.known:
        return views.take(x, indices.array(), x.axis(axis))
    return apply(nn.Gather(x.axis(axis)), x, indices)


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


@converts("GatherND")
def gather_nd(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    depth = batch_dims + indices.shape[-1]
    rows = prod(x.shape[:depth])
    table = views.reshape(x, (rows, *x.shape[depth:]))
    columns = [views.take(cast(indices, I64), np.array(i), indices.rank - 1) for i in range(indices.shape[-1])]
    if depth == 1:
        return gather(table, columns[0])
    batch = x.shape[:batch_dims]
    flat = constant(np.arange(prod(batch)).reshape(batch + (1,) * (indices.rank - 1 - batch_dims)), I64)
    for column, size in zip(columns, x.shape[batch_dims:depth], strict=True):
        index = select(compare(column, "lt", 0), column + size, column)
        # An index outside its own axis must not land in a neighbour's row, so it is sent past the table's end.
        inside = apply(nn.And(), compare(index, "ge", 0), compare(index, "lt", size))
        flat = flat * size + select(inside, index, rows)
    return gather(table, flat)


@converts("ScatterND")
def scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, *, reduction: Reduction = "none") -> Tensor:
    coordinates = indices.array("the indices").reshape(-1, indices.shape[-1])
    return _scatter(x, list(coordinates.T), updates, reduction)


@converts("ScatterElements", "Scatter")
def scatter_elements(
    x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: Reduction = "none"
) -> Tensor:
    if not indices.known:
        return _scatter_by_data(x, indices, updates, x.axis(axis), reduction)
    coordinates = list(np.indices(indices.shape))
    coordinates[x.axis(axis)] = indices.array("the indices")
    return _scatter(x, [along.reshape(-1) for along in coordinates], updates, reduction)


def _scatter_by_data(x: Tensor, indices: Tensor, updates: Tensor, axis: int, reduction: Reduction) -> Tensor:
    """One select for each update of a row, which suits the few that routing makes."""
    count = indices.shape[axis]
    if count > _MAX_COLLISIONS or indices.shape != views.replaced(x.shape, axis, count):
        raise NpuError(
            f"indices that are not known at compile time must have the data's shape, but for at most "
            f"{_MAX_COLLISIONS} on the axis, and these are {indices.spec} for {x.spec}"
        )
    indices = select(compare(indices, "lt", 0), indices + x.shape[axis], indices)
    places = cast(positions(x, axis), indices.dtype)
    for turn in range(count):
        index, update = (views.sliced(y, {axis: range(turn, turn + 1)}) for y in (indices, updates))
        changed = update if reduction == "none" else apply(_COMBINERS[reduction], x, update)
        x = select(compare(index, "eq", places), changed, x)
    return x


def _scatter(x: Tensor, coordinates: list[Array], updates: Tensor, reduction: Reduction) -> Tensor:
    """Update `i` goes to the place in the leading axes of `x` that entry `i` of each of the coordinates gives."""
    grid, item = x.shape[: len(coordinates)], x.shape[len(coordinates) :]
    targets = np.ravel_multi_index([checked_indices(*pair) for pair in zip(coordinates, grid, strict=True)], grid)
    if reduction != "none" and (most := np.bincount(targets).max(initial=0)) > _MAX_COLLISIONS:
        raise NpuError(f"{most} updates land on one element, which is more than the limit of {_MAX_COLLISIONS}")
    updates = views.reshape(updates, (len(targets), *item))
    pending = np.arange(len(targets))
    while pending.size:
        sources = np.full(prod(grid), -1)
        np.maximum.at(sources, targets[pending], pending)
        placed = _placed(updates, sources.reshape(grid))
        changed = placed if reduction == "none" else apply(_COMBINERS[reduction], x, placed)
        hit = (sources >= 0).reshape(grid + (1,) * len(item))
        x = changed if hit.all() else select(constant(hit), changed, x)
        pending = pending[:0] if reduction == "none" else np.setdiff1d(pending, sources)
    return x


def _placed(updates: Tensor, sources: Array) -> Tensor:
    """The updates where `sources` names them. An assignment to a slice needs only padding, which tiles freely."""
    item = updates.shape[1:]
    box = tuple((int(hits.min()), int(hits.max()) + 1) for hits in np.nonzero(sources >= 0))
    if not np.array_equal(sources[slices(box)].reshape(-1), np.arange(updates.shape[0])):
        return views.take(updates, sources, 0)
    margins = [(lo, size - hi) for (lo, hi), size in zip(box, sources.shape, strict=True)] + [(0, 0)] * len(item)
    return views.pad(views.reshape(updates, extents(box) + item), flat_pads(margins))


@converts("Trilu")
def trilu(x: Tensor, k: Tensor | None = None, *, upper: int = 1) -> Tensor:
    (offset,) = ints(k, "the diagonal") if k else (0,)
    return select(compare(diagonals(*x.shape[-2:]), "ge" if upper else "le", offset), x, 0)


@converts("OneHot")
def one_hot(indices: Tensor, depth: Tensor, values: Tensor, *, axis: int = -1) -> Tensor:
    axis, classes = checked_axis(axis, indices.rank + 1), int(depth.array("the depth").item())
    index = views.reshape(cast(indices, I64), (*indices.shape[:axis], 1, *indices.shape[axis:]))
    index = select(compare(index, "lt", 0), index + classes, index)
    off, on = (views.take(values, np.array(i), 0) for i in range(2))
    return select(compare(index, "eq", views.along(constant(np.arange(classes), I64), axis, index.rank)), on, off)


@converts("Compress")
def compress(x: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor:
    kept = np.flatnonzero(condition.array("the condition, which sets the result's size,"))
    return views.take(views.reshape(x, (x.spec.size,)), kept, 0) if axis is None else views.take(x, kept, x.axis(axis))


@converts("TopK")
def top_k(x: Tensor, k: Tensor | int, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> list[Tensor]:
    """An element's rank is the number that beat it, so this takes the square of the axis's length in comparisons."""
    axis, (count,) = x.axis(axis), ints(k, "k") if isinstance(k, Tensor) else (k,)
    length = x.shape[axis]
    if not 0 <= count <= length <= _MAX_SORTED:
        raise NpuError(f"cannot pick {count} of {length} elements; the axis may have at most {_MAX_SORTED}")
    own, rival = (views.reshape(x, views.replaced(x.shape, axis, *sizes)) for sizes in ((length, 1), (1, length)))
    place, rival_place = positions(own, axis), positions(rival, axis + 1)
    better = compare(rival, "gt" if largest else "lt", own)
    beats = select(compare(rival, "eq", own), compare(rival_place, "lt", place), better)
    wanted = views.along(constant(np.arange(count), I32), axis + 1, own.rank)
    chosen = compare(total(cast(beats, I32), (axis + 1,)), "eq", wanted)
    indices = views.drop_axes(fold("max", select(chosen, place, 0), (axis,)), (axis,))
    return [gather_elements(x, indices, axis=axis), cast(indices, I64)]

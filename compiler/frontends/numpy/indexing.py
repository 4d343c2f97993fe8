"""Reading and writing parts of an array: slices, arrays of indices, masks and sorting."""

from collections.abc import Sequence
from functools import partial
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from npu.compiler.frontends.numpy.patches import Patches
from npu.compiler.frontends.numpy.tracer import FUNCTIONS, Ranking, Tracer, is_basic
from npu.dialects import nn
from npu.dialects.errors import NpuError
from npu.dialects.nn.graph import Tensor, walk
from npu.dialects.nn.movement import checked_indices
from npu.dialects.tensors import BOOL, F32, F64, I32, I64, Shape, is_float, is_integer, padded, with_entry

_MOST_UPDATES = 64
"""Where `update_rows` cannot say it, each update at a position that is data takes a select over the whole array."""
_MOST_LANES = 8
_COUNTING = nn.Add, nn.Sub, nn.Mul, nn.Maximum, nn.Minimum, nn.Reduce, nn.Cumsum, nn.Reshape, nn.Transpose, nn.Slice


class _Selection(NamedTuple):
    """A subscript, as a range of each axis and then arrays of indices for some of the axes."""

    ranges: list[range]
    arrays: dict[int, Any]
    shape: Shape
    """Of the result."""
    place: int = 0
    """How many of the other axes come before those that the arrays give."""


def _as_array(x: Tracer, key: Any) -> list[Any]:
    """An index that is not basic, as arrays of integers."""
    if isinstance(key, slice):
        length = _length(key)
        if key.start.ndim:
            raise NpuError("NumPy takes only single numbers as the ends of a slice; write `at[0] : at[0] + 4`")
        return _as_array(x, key.start + np.arange(length, dtype=I32))
    if not isinstance(key, Tracer):
        key = np.asarray(key)
        return list(key.nonzero()) if key.dtype == BOOL else [key]
    if key.dtype == BOOL:
        raise NpuError("the size of what a mask picks is not known when compiling; use np.where")
    if is_integer(key.dtype):
        return [key]
    if (count := _recounted(key)) is not None:
        return [count]
    names = [x.tape.names[y] for y in walk([key.value]) if y in x.tape.names and is_float(y.spec.dtype)]
    advice = f"add --dtype {names[0]}=int32" if len(names) == 1 else "work them out from integers, without division"
    raise NpuError(f"indices must be integers, not {key.dtype}; {advice}")


def _recounted(x: Tracer) -> Tracer | None:
    """We count booleans in floats, and NumPy in integers. This is such a count again, in integers."""
    counts: dict[Tensor, Tracer] = {}
    for y in walk([x.value]):
        operands = [counts[each] for each in y.operands if each in counts]
        is_unscaled = not isinstance(y.operator, nn.Reduce) or y.operator.scale == 1
        if not is_float(y.spec.dtype):
            counts[y] = Tracer(x.tape, y).astype(I64)
        elif y.constant and (number := y.constant.splat()) is not None and float(number).is_integer():
            counts[y] = x.constant(np.broadcast_to(number, y.spec.shape), I64)
        elif isinstance(y.operator, nn.Cast) and operands:
            counts[y] = operands[0]
        elif isinstance(y.operator, _COUNTING) and len(operands) == len(y.operands) and is_unscaled:
            counts[y] = operands[0].then(y.operator, *operands[1:])
    return counts.get(x.value)


def _length(key: slice) -> int:
    def same(a: Tensor, b: Tensor) -> bool:
        alike = a.operator == b.operator and a.constant == b.constant and (a.operator or a.constant)
        return a is b or bool(alike and all(map(same, a.operands, b.operands)))

    is_traced = isinstance(key.start, Tracer) and isinstance(key.stop, Tracer) and key.step in (None, 1)
    if is_traced and key.stop.value.operator == nn.Add():
        start, count = key.stop.value.operands
        if count.constant and same(start, key.start.value):
            return int(count.constant.array().item())
    raise NpuError("the length of a slice must be known when compiling; write `at : at + 4`, or mask with np.where")


def _select(x: Tracer, subscript: Any) -> _Selection:
    given = subscript if isinstance(subscript, tuple) else (subscript,)
    keys = [each for key in given for each in ([key] if is_basic(key) else _as_array(x, key))]
    stand_ins = (np.broadcast_to(0, key.shape) if isinstance(key, Tracer) else key for key in keys)
    shape = np.broadcast_to(False, x.shape)[tuple(stand_ins)].shape
    if 0 in shape:
        raise NpuError("a slice must hold at least one element")
    advanced = [i for i, key in enumerate(keys) if not (key is None or key is ... or isinstance(key, slice))]
    is_adjacent = advanced and advanced[-1] - advanced[0] == len(advanced) - 1
    keys = [key for key in keys if key is not None]
    gap = next((i for i, key in enumerate(keys) if key is ...), len(keys))
    keys[gap : gap + 1] = [slice(None)] * (x.ndim - len(keys) + (gap < len(keys)))
    arrays = {axis: key for axis, key in enumerate(keys) if not is_basic(key)}
    picks = [range(size)[key if is_basic(key) else slice(None)] for key, size in zip(keys, x.shape, strict=True)]
    ranges = [range(pick, pick + 1) if isinstance(pick, int) else pick for pick in picks]
    ranges = [range(x[0], x[0] + 1) if len(x) == 1 else x for x in ranges]
    return _Selection(ranges, arrays, shape, min(arrays) if arrays and is_adjacent else 0)


def _restricted(x: Tracer, ranges: Sequence[range]) -> list[int]:
    return [axis for axis, taken in enumerate(ranges) if taken != range(x.shape[axis])]


def _sliced(x: Tracer, ranges: Sequence[range]) -> Tracer:
    """Never `x` itself, nor counted among its views."""
    axes = _restricted(x, ranges)
    if x.patches and len(axes) == 1 and x.patches.is_separate(axes[0], ranges[axes[0]]):
        return Tracer(x.tape, x.patches.read(x.tape.builder(), ranges[axes[0]]))
    if x.ranking and x.ranking.axis in axes:
        axis = x.ranking.axis
        ends = _ranked(x.ranking, ranges[axis])
        return _sliced(ends, [*ranges[:axis], range(ends.shape[axis]), *ranges[axis + 1 :]]) if axes[1:] else ends
    part, forwards = x.copy(), [taken if taken.step > 0 else taken[::-1] for taken in ranges]
    if _restricted(x, forwards):
        starts, sizes, steps = zip(*((x.start, len(x), x.step) for x in forwards), strict=True)
        part = part.then(nn.Slice(starts, sizes, steps if max(steps) > 1 else ()))
    for axis in (axis for axis in axes if ranges[axis].step < 0):
        part = part.then(nn.Gather(axis), x.constant(np.arange(part.shape[axis])[::-1], I32))
    return part


def _getitem(x: Tracer, subscript: Any) -> Tracer:
    ranges, arrays, shape, place = _select(x, subscript)
    part = _sliced(x, ranges)
    if arrays:
        return _gathered(part, arrays, place).reshape(shape).copy()  # type: ignore[no-any-return]
    if part.shape == shape:
        return part
    # What was assigned comes back as it was given, which is how a loop is seen to read its last result.
    base = Tracer(x.tape, part.value.operands[0]) if isinstance(part.value.operator, nn.Reshape) else part
    return base.reshape(shape)


def _gathered(x: Tracer, arrays: dict[int, Any], place: int) -> Any:
    """With several arrays, a gather from the flattened axes. Those of the traced arrays go first."""
    axes = sorted(arrays, key=lambda axis: not isinstance(arrays[axis], Tracer))
    if len(axes) == 1 and place == axes[0]:
        return x.then(nn.Gather(place), _indices(x, arrays[place]))
    traced, known = ([i for i in axes if isinstance(arrays[i], Tracer) == kind] for kind in (True, False))
    flat: Any = arrays[traced[0]].astype(I64) if traced else 0
    for axis in traced[1:]:
        flat = flat * x.shape[axis] + _from_start(arrays[axis], x.shape[axis]).astype(I64)
    if known:
        sizes = [x.shape[axis] for axis in known]
        rows = np.ravel_multi_index([checked_indices(arrays[axis], x.shape[axis]) for axis in known], sizes)
        flat = flat * prod(sizes) + rows
    table = np.moveaxis(x, axes, range(len(axes)))  # type: ignore[type-var]
    table = table.reshape(-1, *table.shape[len(axes) :])
    picked, rank = table.then(nn.Gather(0), _indices(x, flat)), len(flat.shape)
    return np.moveaxis(picked, range(rank), range(place, place + rank)) if place else picked  # type: ignore[type-var]


def _indices(x: Tracer, array: Any) -> Tracer:
    return array if isinstance(array, Tracer) else x.constant(array, I32)


def _from_start(indices: Any, size: int) -> Any:
    wide = indices.astype(I32) if indices.dtype.itemsize < I32.itemsize else indices
    return np.where(wide < 0, wide + size, wide)


def _setitem(x: Tracer, subscript: Any, given: Any) -> Any:
    """The array's new value, or None if the part has joined its patches."""
    value = given.astype(x.dtype) if isinstance(given, Tracer) else x.constant(given, x.dtype)
    keys = subscript if isinstance(subscript, tuple) else (subscript,)
    if masks := [i for i, key in enumerate(keys) if isinstance(key, Tracer) and key.dtype == BOOL]:
        if value.size > 1 or masks[0] + 1 < len(keys) or any(key not in (..., slice(None)) for key in keys[:-1]):
            raise NpuError("only one number can be assigned through a mask that is computed; use np.where")
        mask = keys[-1]
        after = 0 if ... in keys[:-1] else x.ndim - masks[0] - mask.ndim
        return np.where(mask.reshape(mask.shape + (1,) * after), value.reshape(()), x)
    ranges, arrays, shape, place = _select(x, subscript)
    if np.broadcast_shapes(value.shape, shape) != padded(shape, max(value.ndim, len(shape))):
        raise NpuError(f"{value.value.spec} cannot be assigned to a part of shape {list(shape)}")
    if arrays and value.size == 1 and not any(isinstance(array, Tracer) for array in arrays.values()):
        (hit := np.zeros(x.shape, BOOL))[subscript] = True
        return np.where(hit, value.reshape(()), x)
    value = value.reshape(padded(value.shape, len(shape))[-len(shape) :] if shape else ())
    value = value if value.shape == shape else value.then(nn.Broadcast(shape))
    if arrays:
        value = _scattered(_sliced(x, ranges), arrays, place, value)
    return _assigned(x, ranges, value.reshape([len(taken) for taken in ranges]))


def _assigned(x: Tracer, ranges: Sequence[range], value: Any) -> Any:
    if not (axes := _restricted(x, ranges)):
        return value
    axis = x.patches.axis if x.patches and x.patches.axis in axes else axes[0]
    span, whole = ranges[axis], list(map(range, x.shape))
    if axes[1:]:
        slab = _sliced(x, [*whole[:axis], span, *whole[axis + 1 :]])
        inner = _assigned(slab, [*ranges[:axis], range(len(span)), *ranges[axis + 1 :]], value)
        value = slab if inner is None else inner
    if 1 < span.step <= _MOST_LANES and len(span) * span.step == x.shape[axis]:
        return _interleaved(x, axis, span, value)
    if span.step != 1:
        hit, sources = np.zeros(x.shape[axis], BOOL), np.zeros(x.shape[axis], I32)
        hit[span], sources[span] = True, np.arange(len(span))
        return np.where(hit.reshape(-1, *[1] * (x.ndim - axis - 1)), _take(value, sources, axis), x)
    patches = x.patches if x.patches and x.patches.is_separate(axis, span) else Patches(x.value, axis)
    patches.write(span, value.value)
    x.patches = patches
    return None


def _interleaved(x: Tracer, axis: int, span: range, value: Tracer) -> Any:
    """`x[0::2] = a` and then `x[1::2] = b` make one stack of two lanes, in which nothing of the old `x` is left."""
    lane = (*value.shape[: axis + 1], 1, *value.shape[axis + 1 :])
    stack = x.value.operands[0] if isinstance(x.value.operator, nn.Reshape) else x.value
    if stack.operator == nn.Concat(axis + 1) and [y.spec.shape for y in stack.operands] == [lane] * span.step:
        lanes = [Tracer(x.tape, y) for y in stack.operands]
    else:
        whole = list(map(range, x.shape))
        spans = (whole[axis][start :: span.step] for start in range(span.step))
        lanes = [_sliced(x, [*whole[:axis], each, *whole[axis + 1 :]]).reshape(lane) for each in spans]
    lanes[span.start] = value.reshape(lane)
    return lanes[0].then(nn.Concat(axis + 1), *lanes[1:]).reshape(x.shape)


def _scattered(x: Tracer, arrays: dict[int, Any], place: int, value: Tracer) -> Any:
    """Where one array gives positions, the others may number the rows, as in `x[np.arange(n), positions]`."""
    shape = np.broadcast_shapes(*(array.shape for array in arrays.values()))
    numbered: dict[int, int] = {}
    for axis, array in arrays.items():
        counts = not isinstance(array, Tracer) and np.array_equal(array.ravel(), np.arange(x.shape[axis]))
        if counts and x.shape[axis] in array.shape:
            numbered[axis] = padded(array.shape, len(shape)).index(x.shape[axis])
    is_open = [axis for axis in arrays if axis not in numbered] or [numbered.popitem()[0]]
    rows = [along for axis, along in numbered.items() if x.shape[axis] > 1]
    if len(is_open) > 1 or rows != sorted(set(rows)):
        return _scattered_flat(x, arrays, place, value)
    (axis,), axes = is_open, sorted(arrays)
    others = [other for other in range(x.ndim) if other not in arrays]
    # Beside the axes that the arrays give, the value has those of `others`, in order.
    sizes = [x.shape[other] for other in others]
    updates: Any = value.reshape(*sizes[:place], *shape, *sizes[place:])
    are_many = prod(shape) > _MOST_UPDATES * prod(shape[i] for i in rows)
    if are_many or _is_cache(x.value):
        owners = {along: owner for owner, along in numbered.items() if x.shape[owner] > 1}
        given = [owners.get(along, axis) for along in range(len(shape))]
        if (
            whole := _updated(x, axis, arrays[axis], given, updates, [*others[:place], *given, *others[place:]])
        ) is not None:
            return whole
    if are_many:
        raise NpuError(f"this assignment can be traced with up to {_MOST_UPDATES} positions a row; use np.where")
    updates = np.moveaxis(updates, range(place, place + len(shape)), range(len(shape)))
    positions = _from_start(_indices(x, arrays[axis]), x.shape[axis]).reshape(padded(arrays[axis].shape, len(shape)))
    places, result = np.arange(x.shape[axis]).reshape(-1, *[1] * (x.ndim - axis - 1)), x
    for point in np.ndindex(*(1 if along in rows else size for along, size in enumerate(shape))):
        one = tuple(slice(None) if along in rows else at for along, at in enumerate(point))
        position = positions[one]
        by_row = dict(zip((i for i in numbered if x.shape[i] > 1), position.shape, strict=True))
        update = updates[one].reshape(*(x.shape[i] if i in numbered else 1 for i in axes), *sizes)
        hit = position.reshape([by_row.get(i, 1) for i in range(x.ndim)]) == places
        result = np.where(hit, np.moveaxis(update, range(len(axes)), axes), result)  # type: ignore[assignment]
    return result


def _scattered_flat(x: Tracer, arrays: dict[int, Any], place: int, value: Tracer) -> Any:
    """The axes of the arrays become one, as the blocks of a paged cache and the places within them do."""
    axes, flat = sorted(arrays), 0
    for axis in axes:
        flat = flat * x.shape[axis] + _from_start(arrays[axis], x.shape[axis]).astype(I64)
    others = [axis for axis in range(x.ndim) if axis not in arrays]
    order = [*others[:place], *axes, *others[place:]]
    moved = x if order == sorted(order) else x.transpose(order)
    joined = moved.reshape(*moved.shape[:place], -1, *moved.shape[place + len(axes) :])
    result = _scattered(joined, {place: flat}, place, value).reshape(moved.shape)
    return result if moved is x else result.transpose(np.argsort(order).tolist())


def _is_cache(x: Tensor) -> bool:
    """An argument or a part of one, perhaps already updated. What is computed gets selects, which fuse with it."""
    while isinstance(x.operator, nn.Slice | nn.Reshape):
        x = x.operands[0]
    if isinstance(x.operator, nn.Concat):
        return any(map(_is_cache, x.operands))
    return (x.operator is None and x.constant is None) or isinstance(x.operator, nn.UpdateRows)


def _updated(x: Tracer, axis: int, at: Any, at_axes: list[int], value: Any, value_axes: list[int]) -> Tracer | None:
    """One `update_rows`, if all sequences share the positions, or those on the first axis each have their own rows.

    The lists say to which axis of `x` each axis of the positions, and of the value, belongs.
    """
    shape = padded(at.shape, len(at_axes))
    varying = {owner for owner, size in zip(at_axes, shape, strict=True) if size > 1} - {axis}
    count = prod(size for owner, size in zip(at_axes, shape, strict=True) if owner == axis)
    if varying - {0} or (varying and axis == x.ndim - 1) or count > x.shape[axis]:
        return None

    def in_order(array: Any, owners: list[int]) -> Any:
        order = np.argsort(owners, kind="stable").tolist()
        return array if order == sorted(order) else array.transpose(order)

    rows = in_order(at.reshape(shape), at_axes).reshape(-1, count)
    is_traced, length = isinstance(rows, Tracer), x.shape[axis]
    rows = _from_start(rows, length) if is_traced else x.constant(checked_indices(rows, length), I32)
    return x.then(nn.UpdateRows(axis), in_order(value, value_axes).reshape(with_entry(x.shape, axis, count)), rows)


def _along(x: Tracer, indices: Any, axis: int) -> tuple[Any, ...]:
    """The subscript that picks `indices` along one axis."""
    axis = normalize_axis_index(axis, x.ndim)
    if indices.ndim != x.ndim:
        raise NpuError(f"the indices must have {x.ndim} axes, as the array has, not {indices.ndim}")
    grid = np.ix_(*map(np.arange, x.shape))
    return (*grid[:axis], indices, *grid[axis + 1 :])


def _take(x: Tracer, indices: Any, axis: int | None = None) -> Tracer:
    if axis is None:
        x, axis = x.reshape(-1), 0
    return _getitem(x, (*[slice(None)] * normalize_axis_index(axis, x.ndim), indices))


def _take_along_axis(x: Any, indices: Any, axis: int = -1) -> Tracer:
    x = x if isinstance(x, Tracer) else indices.constant(x, F32 if x.dtype == F64 else x.dtype)
    return _getitem(x, _along(x, indices, axis))


def _put_along_axis(x: Any, indices: Any, values: Any, axis: int) -> None:
    x[_along(x, indices, axis)] = values


def _ranked(ranking: Ranking, places: range) -> Tracer:
    """Some places of a sorted axis, counted from whichever end is nearer."""
    source, axis, descending, gives_values = ranking
    length = source.shape[axis]
    mirrored = range(length - 1 - places.start, length - 1 - places.stop, -places.step)
    if (max(mirrored), -mirrored.step) < (max(places), -places.step):
        places, descending = mirrored, not descending
    indices = source.then(nn.TopK(axis, max(places) + 1, descending))
    ranges = [places if other == axis else range(size) for other, size in enumerate(indices.shape)]
    indices = _sliced(indices, ranges).astype(I64)
    result = _take_along_axis(source, indices, axis) if gives_values else indices
    result.ranking = ranking._replace(descending=descending) if places == range(length) else None
    return result


def _sort(
    gives_values: bool, x: Tracer, axis: int = -1, kind: str | None = None, *, stable: bool | None = None
) -> Tracer:
    axis = normalize_axis_index(axis, x.ndim)
    return _ranked(Ranking(x.copy(), axis, False, gives_values), range(x.shape[axis]))


def _arg_extreme(largest: bool, x: Tracer, axis: int | None = None, *, keepdims: bool = False) -> Tracer:
    if axis is None:
        return _arg_extreme(largest, x.reshape(-1), 0).reshape((1,) * x.ndim * keepdims)
    axis = normalize_axis_index(axis, x.ndim)
    index = x.astype(I32 if x.dtype == BOOL else x.dtype).then(nn.TopK(axis, 1, largest)).astype(I64)
    return index if keepdims else index.reshape(x.shape[:axis] + x.shape[axis + 1 :])


def _partition(*_: Any, **__: Any) -> None:
    raise NpuError("a partition leaves the order open, so no kernel could be checked against it; slice np.argsort")


def _pad(x: Tracer, pad_width: Any, mode: str = "constant", constant_values: float = 0) -> Tracer:
    widths = np.broadcast_to(pad_width, (x.ndim, 2))
    if mode == "constant" and np.ndim(constant_values) == 0:
        return x.then(nn.Pad(tuple(widths.T.ravel().tolist()), float(constant_values)))
    if mode not in ("edge", "reflect", "symmetric", "wrap"):
        raise NpuError("np.pad can be traced with one constant, or in the modes edge, reflect, symmetric and wrap")
    for axis in np.flatnonzero(widths.any(1)).tolist():
        x = _take(x, np.pad(np.arange(x.shape[axis]), widths[axis], mode), axis)  # type: ignore[call-overload]
    return x.copy()


def _flip(x: Tracer, axis: Any = None) -> Tracer:
    axes = range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim)
    return x[tuple(slice(None, None, -1 if each in axes else 1) for each in range(x.ndim))]


FUNCTIONS.update(
    getitem=_getitem,
    setitem=_setitem,
    take=_take,
    take_along_axis=_take_along_axis,
    put_along_axis=_put_along_axis,
    sort=partial(_sort, True),
    argsort=partial(_sort, False),
    argmax=partial(_arg_extreme, True),
    argmin=partial(_arg_extreme, False),
    partition=_partition,
    argpartition=_partition,
    pad=_pad,
    flip=_flip,
    roll=lambda x, shift, axis: _take(x, np.roll(np.arange(x.shape[axis]), shift), axis),
)

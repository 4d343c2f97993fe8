"""The ops of `tensor` whose offsets may be operands, and `linalg`'s packing into tiles."""

from collections.abc import Sequence
from math import prod

import numpy as np
from xdsl.dialects.builtin import DYNAMIC_INDEX
from xdsl.ir import Operation, SSAValue

from npu.dialects import nn
from npu.dialects.ir import op_name
from npu.dialects.syntax import require
from npu.dialects.tensors import I64, Shape, Spec, with_entry
from npu.passes.upstream.axes import reshaped, spread
from npu.passes.upstream.reading import elements, known, numbers, spec_like

Operands = Sequence[SSAValue]
Offset = int | SSAValue


def _mixed(op: Operation, operands: Operands, *names: str) -> list[list[Offset]]:
    """Lists of numbers, in which each dynamic entry is the next operand, or its value if that is known."""
    lists, rest = [numbers(op, f"static_{name}") for name in names], iter(operands)
    require(
        sum(each.count(DYNAMIC_INDEX) for each in lists) == len(operands), "needs an operand for each dynamic entry"
    )

    def dynamic(value: SSAValue) -> Offset:
        return value if (number := known(value)) is None else int(number.item())

    return [[dynamic(next(rest)) if entry == DYNAMIC_INDEX else entry for entry in each] for each in lists]


def _static(entries: Sequence[Offset]) -> Shape:
    fixed = tuple(entry for entry in entries if isinstance(entry, int))
    require(len(fixed) == len(entries), "has sizes or strides that are not static")
    return fixed


def _box(op: Operation, operands: Operands, whole: Spec) -> tuple[list[Offset], Shape, Shape]:
    starts, sizes, strides = _mixed(op, operands, "offsets", "sizes", "strides")
    nn.infer(nn.Slice(tuple(x if isinstance(x, int) else 0 for x in starts), _static(sizes), _static(strides)), whole)
    return starts, _static(sizes), _static(strides)


def _number(emit: nn.Builder, value: Offset | Sequence[int]) -> SSAValue:
    return value if isinstance(value, SSAValue) else emit.constant(np.array(value, I64))


def extract_slice(emit: nn.Builder, op: Operation, operands: Operands) -> SSAValue:
    require(operands, "needs an operand")
    x = operands[0]
    starts, sizes, strides = _box(op, operands[1:], emit.spec(x))
    for axis, start in enumerate(starts):
        if isinstance(start, SSAValue):
            places = emit(nn.Add(), start, _number(emit, range(0, sizes[axis] * strides[axis], strides[axis])))
            x, starts[axis], strides = emit(nn.Gather(axis), x, places), 0, with_entry(strides, axis, 1)
    return reshaped(emit, emit(nn.Slice(_static(starts), sizes, strides), x), spec_like(op.results[0].type).shape)


def insert_slice(emit: nn.Builder, op: Operation, operands: Operands) -> SSAValue:
    require(len(operands) >= 2, "needs a part and a target")
    target = operands[1]
    starts, sizes, strides = _box(op, operands[2:], emit.spec(target))
    part, shape = reshaped(emit, operands[0], sizes), emit.spec(target).shape
    if all(isinstance(start, int) for start in starts):
        if set(strides) <= {1}:
            return _joined(emit, part, target, _static(starts))
        if (fill := known(target, uniform=True)) is not None:
            return _dilated(emit, part, shape, _static(starts), strides, float(fill))
    inside = emit.constant(np.array(True))
    for axis, (start, size, stride) in enumerate(zip(starts, sizes, strides, strict=True)):
        if size < shape[axis]:
            distance = emit(nn.Sub(), _number(emit, range(shape[axis])), _number(emit, start))
            place = emit(nn.Maximum(), emit(nn.Div(), distance, _number(emit, stride)), _number(emit, 0))
            place = emit(nn.Minimum(), place, _number(emit, size - 1))
            hit = emit(nn.Compare("eq"), emit(nn.Mul(), place, _number(emit, stride)), distance)
            inside = emit(nn.And(), inside, reshaped(emit, hit, with_entry((1,) * len(shape), axis, shape[axis])))
            part = emit(nn.Gather(axis), part, place) if size > 1 else part
    return spread(emit, emit(nn.Select(), inside, part, target), shape)


def _joined(emit: nn.Builder, part: SSAValue, target: SSAValue, starts: Shape) -> SSAValue:
    """From the last axis to the first, the part is joined with what lies on either side of it."""
    sizes, shape = emit.spec(part).shape, emit.spec(target).shape
    for axis in reversed(range(len(shape))):

        def beside(lo: int, hi: int, axis: int = axis) -> list[SSAValue]:
            corner = (*starts[:axis], lo, *(0 for _ in shape[axis + 1 :]))
            return [emit(nn.Slice(corner, (*sizes[:axis], hi - lo, *shape[axis + 1 :])), target)] if lo < hi else []

        if sizes[axis] < shape[axis]:
            end = starts[axis] + sizes[axis]
            part = emit(nn.Concat(axis), *beside(0, starts[axis]), part, *beside(end, shape[axis]))
    return part


def _dilated(emit: nn.Builder, part: SSAValue, shape: Shape, starts: Shape, strides: Shape, fill: float) -> SSAValue:
    """Each element is followed by the rest of its stride, as a transposed convolution needs."""
    for axis, stride in enumerate(strides):
        if stride > 1:
            sizes = emit.spec(part).shape
            rows = reshaped(emit, part, (prod(sizes[: axis + 1]), 1, prod(sizes[axis + 1 :])))
            wide = emit(nn.Pad((0, 0, 0, 0, stride - 1, 0), fill), rows)
            part = reshaped(emit, wide, with_entry(sizes, axis, sizes[axis] * stride))
    after = (whole - start - size for whole, start, size in zip(shape, starts, emit.spec(part).shape, strict=True))
    return emit(nn.Pad((*starts, *after), fill), part)


def pad(emit: nn.Builder, op: Operation, operands: Operands) -> SSAValue:
    yielded = [x.owner for region in op.regions for last in list(region.ops)[-1:] for x in last.operands]
    fills = [x for x in yielded if isinstance(x, Operation) and op_name(x) == "arith.constant"]
    require(len(fills) == 1 and operands, "is supported only with a constant value")
    fill = elements(fills[0].get_attr_or_prop("value"), Spec((), spec_like(op.results[0].type).dtype))
    low, high = _mixed(op, operands[1:], "low", "high")
    return emit(nn.Pad(_static(low + high), float(fill)), operands[0])


def _tiling(op: Operation, rank: int) -> tuple[Shape, Shape]:
    """The tile's size on each axis, and the order that takes `outer, inner, outer, inner, ...` to the packed one."""
    axes, tiles = numbers(op, "inner_dims_pos"), numbers(op, "static_inner_tiles")
    outer = numbers(op, "outer_dims_perm", ()) or tuple(range(rank))
    require(sorted(outer) == list(range(rank)), f"needs a permutation of {rank} axes in 'outer_dims_perm'")
    require(
        len(set(axes)) == len(axes) == len(tiles) and set(axes) <= set(outer), "needs a tile for each axis it names"
    )
    require(min(tiles, default=1) > 0, "has tiles that are not static")
    sizes = dict(zip(axes, tiles, strict=True))
    inner = (*axes, *(axis for axis in range(rank) if axis not in sizes))
    return tuple(sizes.get(axis, 1) for axis in range(rank)), (*(2 * x for x in outer), *(2 * x + 1 for x in inner))


def _in_tiles(shape: Shape, tiles: Shape) -> tuple[Shape, Shape]:
    """A shape in whole tiles, with each axis split in two and not."""
    counts = [-(-size // tile) for size, tile in zip(shape, tiles, strict=True)]
    pairs = list(zip(counts, tiles, strict=True))
    return tuple(size for pair in pairs for size in pair), tuple(map(prod, pairs))


def pack(emit: nn.Builder, op: Operation, operands: Operands) -> SSAValue:
    require(len(operands) in (2, 3), "has tiles that are not static")
    x, shape = operands[0], emit.spec(operands[0]).shape
    tiles, order = _tiling(op, len(shape))
    split, whole = _in_tiles(shape, tiles)
    if whole != shape:
        fill = known(operands[2]) if operands[2:] else None
        require(fill is not None, "needs a constant padding value")
        assert fill is not None
        x = emit(nn.Pad((*(0 for _ in shape), *(a - b for a, b in zip(whole, shape, strict=True))), float(fill)), x)
    return reshaped(emit, emit(nn.Transpose(order), reshaped(emit, x, split)), emit.spec(operands[1]).shape)


def unpack(emit: nn.Builder, op: Operation, operands: Operands) -> SSAValue:
    require(len(operands) == 2, "has tiles that are not static")
    shape = emit.spec(operands[1]).shape
    tiles, order = _tiling(op, len(shape))
    split, whole = _in_tiles(shape, tiles)
    packed = reshaped(emit, operands[0], tuple(split[axis] for axis in order))
    x = reshaped(emit, emit(nn.Transpose(tuple(map(order.index, range(len(order))))), packed), whole)
    return emit(nn.Slice((0,) * len(shape), shape), x)

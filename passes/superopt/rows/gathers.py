"""`nn.gather` as `take_rows`, unless a product with one-hot rows is clearly faster, and safe."""

from math import prod

import numpy as np
from xdsl.ir import SSAValue

from npu.dialects import nn
from npu.dialects.nn.movement import checked_indices
from npu.dialects.nn.simplify.matching import producer, read, shape_of
from npu.dialects.nn.simplify.parts import slice_of
from npu.dialects.nugraph import TakeRows
from npu.dialects.target.trainium import TrainiumChip
from npu.dialects.tensors import Shape, is_float, padded, spec_of, without_units
from npu.passes.superopt.positions import from_start
from npu.passes.superopt.rows.costs import CLEARLY, RowCosts
from npu.passes.superopt.rows.numbers import GATHER, Rows, view_of, widened, without_casts
from npu.passes.superopt.storage import dense_base, reshaped


def gather_rows(chip: TrainiumChip, op: nn.ComputeOp, axis: int, build: nn.Builder) -> SSAValue | None:
    (table, at), (spec, indices) = op.operands, op.operand_specs
    rows, costs = _rows(chip, table, axis, indices.shape), RowCosts(chip, spec)
    if not rows.suit(chip, GATHER):
        return None
    others = spec.size // spec.shape[axis]
    direct, after_copy = costs.transfer(rows.size, rows.width), costs.copy() + costs.transfer(indices.size, others)
    if (part := producer(table, nn.Slice)) and (wider := _before_slice(chip, op, axis, part, direct, build)):
        return wider
    if CLEARLY * costs.product(indices.size, spec.shape[axis]) < min(direct, after_copy) and _is_finite(table):
        return None
    if direct <= after_copy or rows.width == others:
        return _take(op, build, view_of(table).buffer, rows, at)
    # With the axis first, each position has one long row.
    order = (axis, *(other for other in range(spec.rank) if other != axis))
    moved = build(nn.Cast(spec.dtype), build(nn.Transpose(order), table) if axis else table)
    picked = build(nn.Gather(0), moved, reshaped(build, at, (indices.size,)))
    picked = build(nn.Transpose(tuple(map(order.index, range(spec.rank)))), picked) if axis else picked
    return reshaped(build, picked, op.spec.shape)


def gather_own_rows(
    chip: TrainiumChip, op: nn.ComputeOp, at: SSAValue, own: Shape, build: nn.Builder
) -> SSAValue | None:
    """The table's first axis flattens the one that `at` runs along, and axes of shape `own`, which `at` has too."""
    length, *rest = op.operand_specs[0].shape
    if (view := view_of(dense_base(op.operands[0])).reshaped((length // prod(own), *own, *rest))) is None:
        return None
    rows = Rows.of(chip, view, 0, padded(shape_of(at), 1 + len(own)))
    return _take(op, build, view.buffer, rows, at) if rows.suit(chip, GATHER) else None


def _rows(chip: TrainiumChip, table: SSAValue, axis: int, indices: Shape) -> Rows:
    shape, view = shape_of(table), view_of(table)
    spread = view.reshaped((*shape[: axis + 1], *[1] * len(indices), *shape[axis + 1 :]))
    assert spread is not None
    return Rows.of(chip, spread, axis, padded(indices, axis + 1 + len(indices)))


def _before_slice(
    chip: TrainiumChip, op: nn.ComputeOp, axis: int, part: nn.ComputeOp, to_beat: float, build: nn.Builder
) -> SSAValue | None:
    """Some columns of a table make short rows, so it can be faster to take whole ones and to slice those."""
    assert isinstance(part.operator, nn.Slice)
    ranges, whole, indices = part.operator.ranges(), part.operand_specs[0].shape, op.operand_specs[1].shape
    if part.spec.shape[axis + 1 :] == whole[axis + 1 :]:
        return None
    outer, width = op.spec.shape[: axis + len(indices)], prod(whole[axis + 1 :])
    costs = RowCosts(chip, op.spec)
    if costs.transfer(prod(outer), width) + costs.copy() >= to_beat:
        return None
    table = build(slice_of([*ranges[: axis + 1], *map(range, whole[axis + 1 :])]), part.operands[0])
    return build(slice_of([*map(range, outer), *ranges[axis + 1 :]]), build(nn.Gather(axis), table, op.operands[1]))


def _is_finite(table: SSAValue) -> bool:
    """A product multiplies the rows that it leaves out by 0, which makes NaN of an infinity."""
    known = read(nn.constant_value(view_of(table).buffer))
    return not is_float(spec_of(table.type).dtype) or (known is not None and bool(np.isfinite(known).all()))


def _take(op: nn.ComputeOp, build: nn.Builder, table: SSAValue, rows: Rows, at: SSAValue) -> SSAValue:
    if known := nn.constant_value(at):
        numbers = rows.known(build, checked_indices(known.array(), rows.length))
    elif rows.are_positions:
        numbers = reshaped(build, without_casts(at), (rows.size,))
    else:
        at = widened(build, at, without_units(rows.positions))
        numbers = rows.computed(build, from_start(build, at, rows.length))
    return reshaped(build, build(TakeRows(rows.width), table, numbers), op.spec.shape)

"""`nn.update_slice`, `nn.update_rows` and assignments to slices of an argument, as `put_rows`."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from xdsl.ir import Block, Operation, SSAValue

from npu.dialects import nn
from npu.dialects.index import StridedView
from npu.dialects.ir import terminator
from npu.dialects.nn.simplify.matching import producer, scalar, shape_of
from npu.dialects.nn.simplify.parts import slice_of
from npu.dialects.nugraph import PutRows, Spill
from npu.dialects.target.trainium import TrainiumChip
from npu.dialects.tensors import F32, Array, spec_of, with_entry
from npu.passes.graph.rewrite import remove_dead_ops, rewrite
from npu.passes.superopt.boxes import reads, whole
from npu.passes.superopt.positions import in_f32
from npu.passes.superopt.rows.costs import CLEARLY, RowCosts
from npu.passes.superopt.rows.in_place import Caches, reads_of
from npu.passes.superopt.rows.numbers import SCATTER, Rows, View, sliced, view_of, widened, without_casts
from npu.passes.superopt.storage import dense_base, reshaped


class _Write(NamedTuple):
    rows: Rows
    new: SSAValue
    update: nn.ComputeOp | None = None
    """The op that gives the positions, unless the rows are fixed."""


def lower_updates(chip: TrainiumChip, block: Block, caches: Caches) -> None:
    """The updates that remain are left to their definition, which selects between old and new."""
    if any(map(_update_of, (result for op in block.ops for result in op.results))):
        rewrite(block, _unmoved)
        rewrite(block, _unjoined)
    for cache, index in caches.items():
        if index is not None:
            _put_parts(chip, cache, terminator(block).operands[index])
    rewrite(block, partial(_put_update, chip))


def _update_of(value: SSAValue) -> nn.ComputeOp | None:
    return producer(value, nn.UpdateSlice) or producer(value, nn.UpdateRows)


def _unmoved(op: nn.ComputeOp, build: nn.Builder) -> SSAValue | None:
    """Views that leave each element where it is, as those around a rolled loop, would hide what is updated."""
    if isinstance(op.operator, nn.Transpose) and (view := view_of(op.result)).size == spec_of(view.buffer.type).size:
        return reshaped(build, view.buffer, view.shape) if view == StridedView.of(view.buffer, view.shape) else None
    return None


def _unjoined(op: nn.ComputeOp, build: nn.Builder) -> SSAValue | None:
    """So would a slice of an earlier assignment's result, as when values follow keys into one array."""
    value: SSAValue = op.result
    box, is_joined = whole(value), False
    while (
        op.operator_class is nn.Slice and (view := producer(value, nn.Slice, nn.Concat)) and (read := reads(view, box))
    ):
        ((value, box),), is_joined = read, is_joined or view.operator_class is nn.Concat
    return None if not is_joined else value if box == whole(value) else build(slice_of(box), value)


def _put_update(chip: TrainiumChip, op: nn.ComputeOp, build: nn.Builder) -> SSAValue | None:
    """For one new entry in each of many short rows, a select is faster."""
    if _update_of(op.result) is None:
        return None
    write, costs = _write_of(chip, op, StridedView.of(op.operands[0], op.spec.shape)), RowCosts(chip, op.spec)
    is_slower = CLEARLY * costs.copy() < costs.transfer(write.rows.size, write.rows.width)
    if not write.rows.suit(chip, SCATTER) or (write.rows.positions[-1] == 1 and is_slower):
        return None
    return _put(build, op.operands[0], write)


def _put_parts(chip: TrainiumChip, cache: SSAValue, result: SSAValue) -> None:
    """An assignment to a slice is a concatenation of the new part with slices that stay where they are."""
    if (op := producer(result, nn.Concat)) is None or result.type != cache.type:
        return
    writes, costs = list(_writes(chip, result, view_of(cache))), RowCosts(chip, op.spec)
    # What is computed goes to HBM and back before it is put in its place.
    is_small = 2 * sum(spec_of(x.new.type).size for x in writes) <= op.spec.size
    is_fast = sum(costs.transfer(x.rows.size, x.rows.width) for x in writes) <= CLEARLY * costs.copy(len(writes))
    if not (writes and is_small and is_fast and all(x.rows.suit(chip, SCATTER) for x in writes)):
        return
    build, updated = nn.Builder.before(op), cache
    # A part may come from elsewhere in the cache, so it is taken before anything is written.
    taken = [build(nn.Cast(op.spec.dtype), x.new) if view_of(x.new).buffer is cache else x.new for x in writes]
    for write, new in zip(writes, taken, strict=True):
        updated = _put(build, updated, write._replace(new=new))
    result.replace_all_uses_with(updated)
    for part, box in _parts(op):
        if _update_of(base := dense_base(part)):
            _read_back(base, reshaped(build, build(box, updated), shape_of(base)), cache)
    remove_dead_ops(build.block)


def _parts(op: nn.ComputeOp) -> Iterator[tuple[SSAValue, nn.Slice]]:
    assert isinstance(op.operator, nn.Concat)
    for part, start in zip(op.operands, op.operator.starts(*op.operand_specs), strict=True):
        yield part, nn.Slice(with_entry((0,) * op.spec.rank, op.operator.axis, start), shape_of(part))


def _read_back(part: SSAValue, stored: SSAValue, cache: SSAValue) -> None:
    """The readers of an updated part, such as one layer's keys, wait for the write instead of updating a copy.

    They cannot if the write needs what they compute, or if they read the old cache too.
    """
    first, last, waiting = part.owner, stored.owner, list[Operation]()
    assert isinstance(first, Operation) and isinstance(last, Operation) and last.parent is not None
    late, ops = {part}, list(last.parent.ops)
    for op in ops[ops.index(first) : ops.index(last) + 1]:
        if late.intersection(op.operands):
            waiting.append(op)
            late.update(op.results)
    if stored in late or any(use.operation in waiting for use in reads_of(cache)):
        return
    part.replace_all_uses_with(stored)
    for op in reversed(waiting):
        last.parent.insert_op_after(last.parent.detach_op(op), last)


def _writes(chip: TrainiumChip, value: SSAValue, place: View) -> Iterator[_Write]:
    """What makes a part of a tensor hold this value."""
    if op := producer(value, nn.Concat):
        for part, box in _parts(op):
            yield from _writes(chip, part, sliced(place, box))
    elif (op := _update_of(dense_base(value))) and (own := place.reshaped(op.spec.shape)):
        yield from _writes(chip, op.operands[0], own)
        yield _write_of(chip, op, own)
    elif view_of(value) != place:
        yield _Write(Rows.of(chip, place), value)


def _write_of(chip: TrainiumChip, op: nn.ComputeOp, place: View) -> _Write:
    assert isinstance(op.operator, nn.UpdateSlice | nn.UpdateRows)
    axis, (_, new, at) = op.operator.axis, op.operand_specs
    positions = with_entry((at.shape[0] if at.rank else 1, *[1] * axis), axis, new.shape[axis])
    return _Write(Rows.of(chip, place, axis, positions), op.operands[1], op)


def _put(build: nn.Builder, old: SSAValue, write: _Write) -> SSAValue:
    rows = write.rows
    numbers = _numbers(build, rows, write.update.operands[2]) if write.update else rows.known(build, np.array(0))
    matrix, entries = (
        reshaped(build, old, (rows.total, rows.width)),
        reshaped(build, write.new, (rows.size, rows.width)),
    )
    return reshaped(build, build(PutRows(), matrix, entries, numbers), shape_of(old))


def _numbers(build: nn.Builder, rows: Rows, given: SSAValue) -> SSAValue:
    """From the positions of `update_rows`, or the start of `update_slice`. Of two for one place, the later stays."""
    count, is_start = rows.positions[-1], not shape_of(given)
    if known := nn.constant_value(given):
        positions = known.array().astype(np.int64) + np.arange(count) * is_start
        return rows.known(build, _last_of_each(positions.reshape(-1, count)))
    if count == 1 and rows.are_positions:
        return reshaped(build, without_casts(given), (1,))
    at = widened(build, given, shape_of(given) or (1, 1))
    if count == 1 or _are_distinct(given, rows.length):
        return rows.computed(build, at)
    entries, batch = in_f32(build, np.arange(count)), shape_of(at)[0]
    if is_start:
        return rows.computed(build, build(nn.Add(), at, entries))
    if isinstance(without_casts(given).owner, Operation):
        at = build(Spill(), at)  # No nest can hold what it computes both as a row and as a column.
    same = build(nn.Compare("eq"), reshaped(build, at, (batch, count, 1)), reshaped(build, at, (batch, 1, count)))
    last = build(nn.Reduce("max", (2,)), build(nn.Mul(), build(nn.Cast(F32), same), entries))
    return rows.computed(build, at, build(nn.Compare("eq"), reshaped(build, last, (batch, count)), entries))


def _last_of_each(positions: Array) -> Array:
    """A position that comes again in its sequence becomes -1."""
    kept = np.full_like(positions, -1)
    for given, row in zip(positions, kept, strict=True):
        values, from_end = np.unique(given[::-1], return_index=True)
        row[len(row) - 1 - from_end] = values
    return kept


def _are_distinct(positions: SSAValue, length: int) -> bool:
    """Whether each sequence's are one start plus constants that differ, perhaps with the negative ones lifted."""
    spec, value = spec_of(positions.type), without_casts(positions)
    if (select := producer(value, nn.Select)) and (lifted := producer(select.operands[1], nn.Add)):
        if lifted.operands[0] is not select.operands[2] or scalar(lifted.operands[1]) != length:
            return False
        value = without_casts(select.operands[2])
    if (total := producer(value, nn.Add)) is None or not spec.rank:
        return False
    start, steps = sorted(total.operands, key=lambda x: nn.constant_value(x) is not None)
    if (known := nn.constant_value(steps)) is None or shape_of(start)[-1:] not in ((), (1,)):
        return False
    offsets = known.array().astype(np.int64)
    is_one_each = offsets.shape[-1:] == spec.shape[-1:] == (offsets.size,)
    return is_one_each and len(np.unique(offsets)) == offsets.size and int(np.ptp(offsets)) < length

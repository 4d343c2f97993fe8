"""Gathers, top-k and padding as slices, as transfers of rows, or else as comparisons with positions."""

from math import prod

import numpy as np
from xdsl.ir import SSAValue

from npu.dialects import nn
from npu.dialects.nn.movement import checked_indices
from npu.dialects.nn.simplify.matching import producer, scalar
from npu.dialects.nugraph import Narrow
from npu.dialects.target.trainium import TrainiumChip
from npu.dialects.tensors import F32, Shape, is_float, padded, with_entry
from npu.passes.superopt.positions import from_start, in_f32, positions
from npu.passes.superopt.rows.gathers import gather_own_rows, gather_rows
from npu.passes.superopt.storage import dense_base, reshaped
from npu.passes.superopt.top_k import expand_top_k

_MOST_RUNS = 8


def expand_indexing(chip: TrainiumChip, op: nn.ComputeOp, build: nn.Builder) -> SSAValue | None:
    match op.operator:
        case nn.Gather(axis=axis):
            simpler = _known_runs(op, axis, build) or _along_axis(chip, op, axis, build)
            return simpler or gather_rows(chip, op, axis, build) or _by_product(op, axis, build)
        case nn.TopK():
            return expand_top_k(chip, op.operator, op.operands[0], build)
        case nn.Pad():
            return _pad(op.operator, op.operands[0], build)
    return None


def _one_hot(build: nn.Builder, indices: SSAValue, shape: Shape, length: int) -> SSAValue:
    """Booleans of `shape` and one more axis. A negative index counts from the end."""
    index = from_start(build, build(nn.Cast(F32), reshaped(build, indices, (*shape, 1))), length)
    return build(nn.Compare("eq"), positions(build, length), index)


def _known_runs(op: nn.ComputeOp, axis: int, build: nn.Builder) -> SSAValue | None:
    """Constant indices that form a few runs are slices, and those that repeat each entry are a broadcast."""
    table, indices = op.operands
    if (known := nn.constant_value(indices)) is None:
        return None
    shape = op.operand_specs[0].shape
    picks = checked_indices(known.array(), shape[axis]).ravel()
    times, before, after = len(picks) // shape[axis], shape[: axis + 1], shape[axis + 1 :]
    if times > 1 and np.array_equal(picks, np.arange(shape[axis]).repeat(times)):
        spread = build(nn.Broadcast((*before, times, *after)), reshaped(build, table, (*before, 1, *after)))
        return reshaped(build, spread, op.spec.shape)
    runs = np.split(picks, np.flatnonzero(np.diff(picks) != 1) + 1)
    if len(runs) > _MOST_RUNS:
        return None
    parts = [_sliced(build, table, axis, int(run[0]), len(run)) for run in runs]
    return reshaped(build, build(nn.Concat(axis), *parts) if parts[1:] else parts[0], op.spec.shape)


def _sliced(build: nn.Builder, x: SSAValue, axis: int, start: int, size: int) -> SSAValue:
    shape = build.spec(x).shape
    return build(nn.Slice(with_entry((0,) * len(shape), axis, start), with_entry(shape, axis, size)), x)


def _along_axis(chip: TrainiumChip, op: nn.ComputeOp, axis: int, build: nn.Builder) -> SSAValue | None:
    """`take_along_axis` is a gather from a flat table at `index * rows + row`. Each row need only search itself."""
    table, shape = op.operand_specs[0], op.spec.shape
    total = producer(op.operands[1], nn.Add)
    scaled, rows = (
        (producer(total.operands[0], nn.Mul), nn.constant_value(total.operands[1])) if total else (None, None)
    )
    if axis or scaled is None or rows is None or scalar(scaled.operands[1]) != (count := rows.spec.size):
        return None
    if table.shape[0] % count or not np.array_equal(rows.array().ravel(), np.arange(count)):
        return None
    length, indices = table.size // count, scaled.operands[0]
    if table.rank > 1:
        return gather_own_rows(chip, op, indices, padded(rows.spec.shape, op.operand_specs[1].rank), build)
    x = reshaped(build, dense_base(op.operands[0]), (length, *padded(rows.spec.shape, len(shape))))
    x = build(nn.Transpose((*range(1, len(shape) + 1), 0)), x)
    hit = _one_hot(build, indices, padded(build.spec(indices).shape, len(shape)), length)
    picked = build(nn.Select(), hit, build.cast(x, F32), in_f32(build, 0))
    return reshaped(build, _exactly(build, build(nn.Reduce("sum", (len(shape),)), picked), op), shape)


def _by_product(op: nn.ComputeOp, axis: int, build: nn.Builder) -> SSAValue:
    """A product with one-hot rows."""
    table, indices = op.operand_specs
    before, length, after = table.shape[:axis], table.shape[axis], prod(table.shape[axis + 1 :])
    dtype = table.dtype if is_float(table.dtype) else F32
    one_hot = build(nn.Cast(dtype), _one_hot(build, op.operands[1], (indices.size,), length))
    if after > 1:
        picked = build(
            nn.MatMul(), one_hot, build.cast(reshaped(build, op.operands[0], (*before, length, after)), dtype)
        )
    else:
        rows = build(nn.Transpose((1, 0)), reshaped(build, op.operands[0], (prod(before), length)))
        picked = build(nn.Transpose((1, 0)), build(nn.MatMul(), one_hot, build.cast(rows, dtype)))
    return reshaped(build, _exactly(build, picked, op), op.spec.shape)


def _exactly(build: nn.Builder, x: SSAValue, op: nn.ComputeOp) -> SSAValue:
    """Back in the type that the op's elements came in, which rounds nothing."""
    return x if build.spec(x).dtype == op.spec.dtype else build(Narrow(op.spec.dtype), x)


def _pad(pad: nn.Pad, x: SSAValue, build: nn.Builder) -> SSAValue:
    rank, dtype = build.spec(x).rank, build.spec(x).dtype
    for axis, (before, after) in enumerate(zip(pad.pads[:rank], pad.pads[rank:], strict=True)):
        shape = build.spec(x).shape
        start, stop = max(0, -before), shape[axis] + min(0, after)
        kept = (
            [x if stop - start == shape[axis] else _sliced(build, x, axis, start, stop - start)] if start < stop else []
        )
        margins = (before, after) if kept else (shape[axis] + before + after, 0)
        low, high = (
            [build.constant(np.broadcast_to(np.array(pad.fill, dtype), with_entry(shape, axis, n)))] if n > 0 else []
            for n in margins
        )
        x = build(nn.Concat(axis), *low, *kept, *high) if len(low + kept + high) > 1 else (low + kept)[0]
    return x

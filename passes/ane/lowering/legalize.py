"""Rewrites a function until the engine has a rule for each op that is not the host's."""

from functools import partial

import numpy as np
from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue

from npu.dialects import nn
from npu.dialects.nn.sample import drop_sample
from npu.dialects.tensors import I64, is_float, with_entry
from npu.passes.ane.lowering.caches import written_in_place
from npu.passes.ane.lowering.host import HostSplit, divide
from npu.passes.ane.lowering.nan_tests import ask_the_scores
from npu.passes.ane.lowering.rules import has_task
from npu.passes.graph.decompose import decompose_ops
from npu.passes.graph.rewrite import rewrite

_MOST_SELECTS = 64


def legalize(function: FuncOp, in_place: bool = True) -> HostSplit:
    """A second run changes nothing, unless it no longer allows caches to be written in place."""
    block = function.body.block
    kept = written_in_place(function) if in_place else {}
    rewrite(block, partial(_copied_update, kept=kept))
    rewrite(block, _entry_by_entry)
    decompose_ops(block, lambda op: op in kept or has_task(op))
    rewrite(block, ask_the_scores)
    rewrite(block, _folded)
    drop_sample(function)
    return divide(function, kept)


def _folded(op: nn.ComputeOp, build: nn.Builder) -> SSAValue | None:
    """The graph passes leave a constant small and repeat it. Here that would be an input, sent with every call."""
    constants = [constant for x in op.operands if (constant := nn.constant_value(x)) is not None]
    return build.constant(nn.derive(op.operator, *constants)) if len(constants) == len(op.operands) else None


def _entry_by_entry(op: nn.ComputeOp, build: nn.Builder) -> SSAValue | None:
    """One new entry is a select, where several would be looked up."""
    if not isinstance(op.operator, nn.UpdateRows) or not 1 < op.operand_specs[2].shape[1] <= _MOST_SELECTS:
        return None

    def entry(x: SSAValue, axis: int, at: int) -> SSAValue:
        shape = build.spec(x).shape
        return build.folded(nn.Slice(with_entry((0,) * len(shape), axis, at), with_entry(shape, axis, 1)), x)

    x, update, rows = op.operands
    for at in range(op.operand_specs[2].shape[1]):
        x = build(op.operator, x, entry(update, op.operator.axis, at), entry(rows, 1, at))
    return x


def _copied_update(op: nn.ComputeOp, build: nn.Builder, kept: dict[nn.ComputeOp, SSAValue]) -> SSAValue | None:
    """The engine looks nothing up, so several new entries reach their places by a product with zeros and ones."""
    if not isinstance(op.operator, nn.UpdateSlice) or op in kept or not is_float(op.spec.dtype) or op.spec.rank < 2:
        return None
    (x, update, start), axis, shape = op.operands, op.operator.axis, op.spec.shape
    count = op.operand_specs[1].shape[axis]
    if count == 1:
        return None
    offsets = np.subtract.outer(np.arange(shape[axis]), np.arange(count))
    hits = build(nn.Compare("eq"), build.constant(offsets), build(nn.Cast(I64), start))
    order = list(range(len(shape)))
    order[axis], order[-2] = order[-2], order[axis]
    swap, ones = nn.Transpose(tuple(order)), build(nn.Cast(op.spec.dtype), hits)
    placed = build(swap, build(nn.MatMul(), ones, build(swap, update)))
    rows = build(nn.Reduce("max", (1,)), build(nn.Cast(I64), hits))
    is_old = build(nn.Compare("eq"), rows, build.constant(np.zeros((), I64)))
    stays = build(nn.Reshape(with_entry((1,) * len(shape), axis, shape[axis])), is_old)
    return build(nn.Add(), build(nn.Mul(), x, build(nn.Cast(op.spec.dtype), stays)), placed)

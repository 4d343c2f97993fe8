"""Tests for NaN, on an engine that has none."""

import numpy as np
from xdsl.ir import SSAValue

from npu.dialects import nn
from npu.dialects.nn.graph import Tensor
from npu.dialects.nn.simplify.matching import broadcast, match, producer, scalar


def is_nan_test(op: nn.ComputeOp | Tensor) -> bool:
    return isinstance(op.operator, nn.Compare) and op.operands[0] is op.operands[1]


def ask_the_scores(op: nn.ComputeOp, build: nn.Builder) -> SSAValue | None:
    """A row of a softmax is NaN when its largest score is infinite, as when a mask hides all of it."""
    if isinstance(op.operator, nn.Select):
        return _guard_as_factor(op, build)
    softmax = match(op.operands[0], nn.Softmax) if is_nan_test(op) else None
    if softmax is None or op.operator not in (nn.Compare("ne"), nn.Compare("eq")):
        return None
    operator, (scores,) = softmax
    peak = build(nn.Abs(), build(nn.Reduce(combine="max", axes=operator.axes), scores))
    infinity = build.constant(np.array(np.inf, op.operand_specs[0].dtype))
    is_nan = build(nn.Compare("eq"), peak, infinity)
    return broadcast(build, is_nan if op.operator == nn.Compare("ne") else build(nn.Not(), is_nan), op.spec.shape)


def _guard_as_factor(op: nn.ComputeOp, build: nn.Builder) -> SSAValue | None:
    """Zeroing whole rows of a softmax takes one product, where a selection takes several passes over it."""
    condition, replacement, weights = op.operands
    rows = producer(condition, nn.Broadcast)
    if not rows or scalar(replacement) != 0 or not producer(weights, nn.Softmax) or weights.type != op.result.type:
        return None
    return build(nn.Mul(), weights, build(nn.Cast(op.spec.dtype), build(nn.Not(), rows.operands[0])))

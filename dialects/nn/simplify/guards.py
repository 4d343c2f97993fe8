"""Removes idle guards around a softmax.

Exporters put `where(isnan(p), 0, p)` after it in case a mask hides a whole row.
That guard is idle when every row keeps a finite score. The one assumption is that matrix products are finite:
a model that overflows there gives NaN where it gave the guard's zeros.
"""

import numpy as np
from xdsl.ir import SSAValue

from npu.dialects import nn
from npu.dialects.nn.simplify.matching import match, moderate_limit, producer, read, scalar
from npu.dialects.nn.simplify.rules import simplifies
from npu.dialects.tensors import F64, Array, padded

_MAX_DEPTH = 4


@simplifies(nn.Softmax)
def drop_own_shift(operator: nn.Softmax, op: nn.ComputeOp, build: nn.Builder) -> SSAValue | None:
    """A softmax itself subtracts the largest score."""
    if not (shift := producer(op.operands[0], nn.Sub)):
        return None
    scores, peak = shift.operands
    is_own = match(peak, nn.Reduce) == (nn.Reduce(combine="max", axes=operator.axes), (scores,))
    return build(operator, scores) if is_own else None


@simplifies(nn.Select)
def drop_idle_nan_guard(operator: nn.Select, op: nn.ComputeOp, build: nn.Builder) -> SSAValue | None:
    condition, _, weights = op.operands
    softmax = match(weights, nn.Softmax)
    if not softmax or not is_nan_test(condition, weights) or weights.type != op.result.type:
        return None
    finite = _finite_entries(softmax[1][0], _MAX_DEPTH)
    if finite is None:
        return None
    return weights if finite.reshape(padded(finite.shape, op.spec.rank)).any(softmax[0].axes).all() else None


def is_nan_test(condition: SSAValue, x: SSAValue) -> bool:
    if negation := producer(condition, nn.Not):
        return match(negation.operands[0], nn.Compare) == (nn.Compare("eq"), (x, x))
    return match(condition, nn.Compare) == (nn.Compare("ne"), (x, x))


def is_finite(scores: SSAValue) -> bool:
    finite = _finite_entries(scores, _MAX_DEPTH)
    return finite is not None and bool(finite.all())


def _finite_entries(scores: SSAValue, depth: int) -> Array | None:
    """Which scores are sure to be finite, if none of the rest can be NaN or +inf. The answer broadcasts."""
    if (mask := read(nn.constant_value(scores))) is not None:
        # The lowest float counts as hidden, since adding a score to it can overflow.
        numbers, limit = mask.astype(F64), moderate_limit(mask.dtype)
        return np.asarray(numbers > -limit) if (numbers < limit).all() else None
    if producer(scores, nn.Contraction):
        return _finite_start(scores, depth)
    op = producer(scores, nn.Add, nn.Select, nn.Mul, nn.Div)
    if op is None or depth == 0:
        return None
    if isinstance(op.operator, nn.Mul | nn.Div):
        factor = scalar(op.operands[1]) or 0
        shrinks = 0 < factor <= 1 if isinstance(op.operator, nn.Mul) else 1 <= factor < np.inf
        return _finite_entries(op.operands[0], depth - 1) if shrinks else None
    a, b = (_finite_entries(operand, depth - 1) for operand in op.operands[-2:])
    if a is None or b is None:
        return None
    choice = read(nn.constant_value(op.operands[0])) if isinstance(op.operator, nn.Select) else None
    return np.asarray(a & b if choice is None else np.where(choice, a, b))


def _finite_start(product: SSAValue, depth: int) -> Array | None:
    """A product is as finite as its third operand, which may be the mask."""
    assert isinstance(product.owner, nn.ComputeOp)
    for start in product.owner.operands[2:]:
        return _finite_entries(start, depth - 1) if depth else None
    return np.array(True)

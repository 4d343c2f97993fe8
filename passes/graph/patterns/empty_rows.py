"""Moves the guard for a query that sees no key from attention's weights to its result.

Exporters zero the weights of such a query. The planner cannot stream a softmax that has a guard before its product.
"""

import numpy as np
from xdsl.ir import SSAValue

from npu.dialects import nn
from npu.dialects.nn.simplify.guards import is_finite, is_nan_test
from npu.dialects.nn.simplify.matching import float_format, producer, scalar, shape_of
from npu.dialects.tensors import F16
from npu.passes.graph.patterns.attention import Attention


def defer_guards(sites: list[Attention]) -> None:
    empty_rows: dict[SSAValue, SSAValue] = {}
    """By mask, which all layers share."""
    for site in sites:
        guard = site.steps[-1]
        if guard.operator_class is not nn.Select or scalar(guard.operands[1]) != 0 or len(site.mix.operands) > 2:
            continue
        condition, _, weights = guard.operands
        softmax = producer(weights, nn.Softmax)
        if softmax is None or softmax not in site.steps or weights.type != guard.result.type:
            continue
        if shape_of(condition)[-1:] == (1,):
            _guard_result(site, condition)
        elif is_nan_test(condition, weights) and (mask := _mask_of(softmax)):
            hidden = scalar(mask.operands[2])
            if hidden == -np.inf:
                if mask.result not in empty_rows:
                    empty_rows[mask.result] = _empty_rows(mask)
                _guard_result(site, empty_rows[mask.result])
            elif hidden == float_format(mask.spec.dtype).min and mask.spec.dtype != F16:
                _guard_result(site, None)  # Only a score below -1e31 would overflow beside it.


def _mask_of(softmax: nn.ComputeOp) -> nn.ComputeOp | None:
    """The `where(visible, 0, hidden)` that is added to finite scores just before the softmax."""
    total = producer(softmax.operands[0], nn.Add)
    for scores, term in (total.operands, total.operands[::-1]) if total else ():
        mask = producer(term, nn.Select)
        if mask and mask.spec.rank and scalar(mask.operands[1]) == 0 and is_finite(scores):
            return mask
    return None


def _empty_rows(mask: nn.ComputeOp) -> SSAValue:
    assert mask.parent is not None
    build = nn.Builder(mask.parent, mask.location, mask.next_op)
    peak = build(nn.Reduce(combine="max", axes=(mask.spec.rank - 1,)), mask.result)
    return build(nn.Compare("eq"), peak, build.constant(np.array(-np.inf, mask.spec.dtype)))


def _guard_result(site: Attention, empty: SSAValue | None) -> None:
    _, zero, weights = site.steps[-1].operands
    while site.steps[-1].result is not weights:
        site.steps.pop()
    site.mix.operands[0] = weights
    if empty is not None:
        assert site.mix.parent is not None
        build, readers = nn.Builder(site.mix.parent, site.mix.location, site.mix.next_op), list(site.mix.result.uses)
        guarded = build(nn.Select(), empty, zero, site.mix.result)
        for use in readers:
            use.operation.operands[use.index] = guarded

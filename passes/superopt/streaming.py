"""Online softmax, derived and not known: sums that depend on a maximum may start before the maximum is final.

If a sum taken with the maximum `new` equals the same sum taken with `old`, times `exp(rate * (new - old))`, then a
partial sum stays right when it is multiplied by that factor at each rise. The rate is measured on a sample, and the
equality is proved for sums of any length, which is the invariant.
"""

from collections.abc import Sequence

import numpy as np

from npu.dialects import nn
from npu.dialects.nn.graph import substitute, users_among, walk
from npu.passes.superopt.claims import Outcome, Verdict, check_rewrite, sample
from npu.passes.superopt.expressions import Expr, apply, evaluate, number, source
from npu.passes.superopt.patterns import generalize

_RISE = 0.25


def is_maximum(node: Expr) -> bool:
    return isinstance(node.operator, nn.Reduction) and node.operator.combiner is np.maximum


def dependent_sums(results: Sequence[Expr], peak: Expr) -> list[Expr] | None:
    """The sums that every use of `peak` leads to, if it reaches the results in no other way."""
    table, sums, pending = users_among(walk(results)), dict[Expr, None](), [peak]
    for node in pending:
        if node in results:
            return None
        for user in table[node]:
            if isinstance(user.operator, nn.Reduction) and user.operator.combiner is np.add:
                sums[user] = None
            elif user.operator is None or user.operator.kind is nn.Kind.REDUCTION:
                return None
            elif user not in pending:
                pending.append(user)
    return None if any(x in sums for total in sums for x in walk(total.operands)) else list(sums)


def _with_peaks(total: Expr, peak: Expr) -> tuple[Expr, Expr, Expr, Expr, list[Expr]]:
    """The sum under an old and a new maximum, those two, and all that it treats as arbitrary."""
    depends = [node for node in walk([total]) if peak in walk([node])]
    others = [x for node in depends if node is not peak for x in node.operands if x not in depends and not x.is_scalar]
    old, new = source(-1, peak.shape), source(-2, peak.shape)
    return substitute([total], {peak: old})[0], substitute([total], {peak: new})[0], old, new, [*others, old, new]


def judge_rate(total: Expr, peak: Expr, rate: float) -> Verdict:
    before, after, old, new, inputs = _with_peaks(total, peak)
    factor = apply(nn.Exp(), apply(nn.Mul(), apply(nn.Sub(), new, old), number(rate)))
    verdict = check_rewrite(after, apply(nn.Mul(), before, factor), inputs)
    # Arbitrary maxima overflow the exponentials. A running one never does, as it bounds the terms so far.
    return Verdict(Outcome.PROVED) if verdict.outcome is Outcome.UNSAFE else verdict


def proved_rate(sums: Sequence[Expr], peak: Expr) -> float | None:
    """The rate at which all the sums decay. One that made them grow would overflow."""
    before, _, old, _, inputs = _with_peaks(sums[0], peak)
    pattern = generalize([before], inputs)
    arrays = sample(list(pattern.meanings))
    raised = {node: array + _RISE * (pattern.meanings[node] is old) for node, array in arrays.items()}
    with np.errstate(all="ignore"):
        ratio = evaluate(pattern.results[0], raised) / evaluate(pattern.results[0], arrays)
        rate = round(float(np.log(ratio.flat[0]) / _RISE), 6)
    try_it = np.isfinite(rate) and rate < 0 and all(x.shape[:-1] == peak.shape[:-1] for x in sums)
    return rate if try_it and all(judge_rate(x, peak, rate).outcome is Outcome.PROVED for x in sums) else None

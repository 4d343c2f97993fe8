"""Shares out what the planner says a set of casts saves."""

from collections.abc import Sequence
from math import isfinite

from npu.passes.graph.precision.retype import Change
from npu.passes.graph.precision.traffic import Estimate


def saved_bytes(changes: Sequence[Change], before: Estimate, after: Estimate) -> list[int]:
    """Weights share what is no longer loaded, and the others the rest, each by how much smaller it became."""
    total = before.total - after.total
    if not isfinite(total):
        return [change.shrinkage for change in changes]
    shrinkage = {False: 0, True: 0}
    for change in changes:
        shrinkage[change.tensor == "weight"] += change.shrinkage
    by_weights = min(total, max(0, before.weights - after.weights)) if shrinkage[False] else total
    pools = {True: by_weights, False: total - by_weights if shrinkage[True] else total}
    rates = {kind: pool / (shrinkage[kind] or 1) for kind, pool in pools.items()}
    return [round(change.shrinkage * rates[change.tensor == "weight"]) for change in changes]

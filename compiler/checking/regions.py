"""Where a model's cycles and spills come from. Qualcomm's compiler gives only totals, so heads of it are compiled.

A region costs what it adds to the head before it, and the regions sum to the whole. Compiled alone, a region would pay
for reading its inputs from DRAM and for their layout, which is often more than its own work.
"""

from itertools import accumulate, pairwise
from typing import NamedTuple

from npu.compiler.editing.analysis import analyse
from npu.compiler.editing.document import label
from npu.compiler.editing.stretches import Stretches
from npu.compiler.vendor.judge import Judge
from npu.compiler.vendor.qnn_runner import QnnResult, QnnStats
from npu.compiler.vendor.verdict import Verdict, limit_beside

_MOST_HEADS, _HEADS_A_ROUND = 16, 4
_SMALL_SHARE = 0.1
"""A region with less of the cycles, and of the spills, is not split."""
_MOVERS = ("DepthToSpace", "Flatten", "Reshape", "SpaceToDepth", "Squeeze", "Transpose", "Unsqueeze")
"""The compiler folds these into an output's layout, so their cost shows only together with their reader."""


class Region(NamedTuple):
    nodes: list[str]
    cycles: int | None
    spill_bytes: int


class Cost(NamedTuple):
    cycles: int
    spill_bytes: int


def regions(judge: Judge, verdict: Verdict) -> list[Region]:
    """Of a model that compiles, costliest first."""
    on_target, stretches = verdict.on_target, Stretches(analyse(verdict.document))
    assert isinstance(on_target, QnnStats)
    whole = _cost(verdict.simulated, on_target) or Cost(0, on_target.spill_bytes)
    socs = (whole.cycles and judge.stand_in, whole.spill_bytes and judge.chip.name)
    untried = {at: size for at, size in stretches.cuts(stretches.whole).items() if not _ends_in_a_move(stretches, at)}
    heads, budget = {0: Cost(0, 0), len(stretches.steps): whole}, _MOST_HEADS
    while cuts := next_cuts(differences(heads), whole, untried)[: min(budget, _HEADS_A_ROUND)]:
        documents = [stretches.document(range(at)) for at in cuts]
        limit_s = limit_beside(on_target)
        runs = [[judge.start(x, soc, on_target.mode, limit_s) if soc else None for soc in socs] for x in documents]
        for at, pair in zip(cuts, runs, strict=True):
            judge.progress("compiling stretches", _MOST_HEADS - budget, _MOST_HEADS)
            if cost := _cost(*(run.result() if run else None for run in pair)):
                heads[at] = cost
            del untried[at]
            budget -= 1
    costliest = sorted(differences(heads).items(), key=lambda item: item[1], reverse=True)
    return [
        Region([label(x) for x in stretches.nodes(steps)], cost.cycles if whole.cycles else None, cost.spill_bytes)
        for steps, cost in costliest
    ]


def _ends_in_a_move(stretches: Stretches, cut: int) -> bool:
    return stretches.steps[cut - 1][0].op_type in _MOVERS


def _cost(simulated: QnnResult | None, on_target: QnnResult | None) -> Cost | None:
    """None if a run failed. What was not asked for counts as nothing."""
    if not isinstance(simulated, QnnStats | None) or not isinstance(on_target, QnnStats | None):
        return None
    cycles = simulated.cycles.expected if simulated and simulated.cycles else 0
    return Cost(cycles, on_target.spill_bytes if on_target else 0)


def differences(heads: dict[int, Cost]) -> dict[range, Cost]:
    """A head also pays to write out what crosses its cut. One that costs more than a longer one is no guide."""
    ends = sorted(heads, reverse=True)
    least = list(accumulate((heads[at] for at in ends), lambda x, y: Cost(*map(min, x, y))))
    kept = [(at, cost) for at, cost in zip(ends, least, strict=True) if heads[at].cycles == cost.cycles]
    return {
        range(start, stop): Cost(after.cycles - before.cycles, after.spill_bytes - before.spill_bytes)
        for (start, before), (stop, after) in pairwise(reversed(kept))
    }


def next_cuts(costs: dict[range, Cost], whole: Cost, untried: dict[int, int]) -> list[int]:
    """One for each large region, the largest first: in its middle half if possible, where the fewest bytes cross."""
    shares = {
        steps: max(part / total if total else 0 for part, total in zip(cost, whole, strict=True))
        for steps, cost in costs.items()
    }
    cuts = []
    for steps in sorted(shares, key=lambda steps: -shares[steps]):
        offsets = {at: abs(at - (steps.start + steps.stop) / 2) for at in steps[1:] if at in untried}
        if offsets and shares[steps] > _SMALL_SHARE:
            cuts.append(
                min((max(offset, len(steps) / 4), untried[at], offset, at) for at, offset in offsets.items())[-1]
            )
    return cuts

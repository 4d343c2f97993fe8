"""Chooses the fusion groups and tile sizes that another compiler should spill least with."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from npu.dialects.target import Chip
from npu.passes.retile.estimate import Estimator
from npu.passes.retile.memory import MemoryModel
from npu.passes.retile.steps import steps_of
from npu.passes.retile.strategy import Strategy
from npu.passes.solvers.orders import depth_first
from npu.passes.tiling.bounds import Tiling
from npu.passes.tiling.candidates import Floats
from npu.passes.tiling.liveness import Liveness
from npu.passes.tiling.partition import Group
from npu.passes.tiling.recompute import remat_candidates, rematerialized
from npu.passes.tiling.tensors import TiledGraph

_LONGEST_GROUP = 20
_MOST_REMATS = 4
_BYTES_PER_STEP = 16_384
"""Each op added costs the other compiler time, and the chip a dispatch, so it has to save this much."""
_BYTES_PER_MAC = np.array([*np.geomspace(1e-5, 1, 16), 1e9])
"""Recomputation has one cap for the whole graph, so a plan is made under each of these Lagrange multipliers."""


class RetilePlan(NamedTuple):
    graph: TiledGraph
    groups: list[Group]
    traffic: float
    """Estimated bytes beyond the compulsory ones."""
    score: float


class _Prefix(NamedTuple):
    """Under each multiplier: the best way to run all steps up to some point, by its last group."""

    lagrangians: Floats
    costs: Floats
    """Traffic, steps added and MACs recomputed."""
    starts: list[int]
    tilings: list[Tiling]


def _extensions(
    line: Liveness, last: int, memory: MemoryModel, before: list[_Prefix], allowance: float
) -> Iterator[_Prefix]:
    estimator = Estimator(line, last, memory)
    while True:
        start = estimator.start
        steps = (estimator.counts - 1) * (last + 2 - start)
        costs = np.stack([estimator.traffic(), steps, estimator.recomputed()], 1)
        lagrangians = costs[:, 0] + _BYTES_PER_STEP * costs[:, 1] + _BYTES_PER_MAC[:, None] * costs[:, 2]
        # Steps that are not cut are groups of one. A lone step is never cut: the other compiler does that itself.
        lagrangians[:, (estimator.counts > 1) == (start == last)] = np.inf
        lagrangians[:, costs[:, 2] > allowance] = np.inf
        best = lagrangians.argmin(1)
        tilings = [estimator.tilings[index] for index in best]
        yield _Prefix(
            before[start].lagrangians + lagrangians.min(1),
            before[start].costs + costs[best],
            [start] * len(best),
            tilings,
        )
        has_traffic = before[last].costs[0, 0] > before[max(0, last - _LONGEST_GROUP)].costs[0, 0] or costs[0, 0] > 0
        if not has_traffic or len(costs) == 1 or last + 1 - start == _LONGEST_GROUP or not estimator.grow():
            return


def _partition(graph: TiledGraph, line: Liveness, memory: MemoryModel, allowance: float) -> RetilePlan:
    """Dynamic programming over where each group ends."""
    best = [_Prefix(np.zeros_like(_BYTES_PER_MAC), np.zeros((len(_BYTES_PER_MAC), 3)), [], [])]
    for last in range(len(line.nodes)):
        prefixes = list(_extensions(line, last, memory, best, allowance))
        winners = [prefixes[index] for index in np.argmin([prefix.lagrangians for prefix in prefixes], 0)]
        rows = ([field[multiplier] for field in winner] for multiplier, winner in enumerate(winners))
        lagrangians, costs, starts, tilings = map(list, zip(*rows, strict=True))
        best.append(_Prefix(np.array(lagrangians), np.array(costs), starts, tilings))
    traffic, steps, recomputed = best[-1].costs.T
    totals = np.where(recomputed <= allowance, traffic + _BYTES_PER_STEP * steps, np.inf)
    multiplier, groups, stop = int(totals.argmin()), [], len(line.nodes)
    while stop:
        start = best[stop].starts[multiplier]
        groups.append(Group(line.nodes[start:stop], best[stop].tilings[multiplier]))
        stop = start
    return RetilePlan(graph, groups[::-1], float(traffic[multiplier]), float(totals[multiplier]))


def _in_order(graph: TiledGraph) -> tuple[TiledGraph, Liveness]:
    """Short branches come just before their use, where a group can take them in: a rematerialized tensor is one."""
    graph, nodes = steps_of(graph)
    line = Liveness(nodes, graph.outputs)
    return graph, line.reordered(depth_first(line.operands, line.sizes))


def uncut_traffic(graph: TiledGraph, chip: Chip) -> float:
    graph, line = _in_order(graph)
    memory = MemoryModel(graph, chip, Strategy())
    return sum(float(Estimator(line, at, memory).traffic()[0]) for at in range(len(line.nodes)))


def plan_tiles(graph: TiledGraph, chip: Chip, strategy: Strategy, allowance: float) -> RetilePlan:
    """`allowance` is the most MACs to recompute, in halos and in rematerialized tensors."""
    graph, line = _in_order(graph)
    plans = [_partition(graph, line, MemoryModel(graph, chip, strategy), allowance)]
    for _ in range(_MOST_REMATS if strategy.compute_twice and plans[0].traffic else 0):
        if not (found := remat_candidates(line, chip.capacity_bytes, allowance)):
            break
        allowance -= sum(node.macs for node in found[0].chain)
        graph, line = _in_order(rematerialized(graph, found[0]))
        plans.append(_partition(graph, line, MemoryModel(graph, chip, strategy), allowance))
    return min(plans, key=lambda plan: plan.score)

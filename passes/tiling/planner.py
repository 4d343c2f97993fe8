"""From a graph to its groups and their tilings."""

from dataclasses import dataclass

from npu.dialects.target import Chip
from npu.passes.tiling.graph import Graph
from npu.passes.tiling.layouts import lay_out
from npu.passes.tiling.legalize import break_up, stream_attention
from npu.passes.tiling.partition import NoFitError, Partitioner, Plan
from npu.passes.tiling.recompute import repeated, repeats
from npu.passes.tiling.timeline import Timeline, order_for_cuts

_REPEATS_TRIED = (0, 3, 12)
"""By effort: how many times the graph is planned again with some tensor computed twice."""


@dataclass
class Outcome:
    graph: Graph
    line: Timeline
    plan: Plan


def _plan(graph: Graph, chip: Chip, partitioner: Partitioner, most_recomputed: float) -> Outcome:
    while True:
        graph, nodes = lay_out(graph, chip)
        line = order_for_cuts(Timeline(nodes, graph.outputs), chip.capacity_bytes)
        try:
            return Outcome(graph, line, partitioner.plan(line, most_recomputed))
        except NoFitError as error:
            graph = break_up(graph, error.nodes, chip.capacity_bytes)


def plan_graph(graph: Graph, chip: Chip, partitioner: Partitioner, max_recompute: float) -> Outcome:
    """The graph that comes back is the one planned: it may have copies, decompositions and repeated producers."""
    graph = stream_attention(graph, chip.capacity_bytes)
    allowance = max_recompute * sum(t.operator.macs(*t.operand_specs) for t in graph.computed if t.operator)
    best, rejected = _plan(graph, chip, partitioner, allowance), 0
    for _ in range(_REPEATS_TRIED[partitioner.effort]):
        options = repeats(best.line, chip.capacity_bytes, allowance)[rejected:] if best.plan.cost.traffic else []
        if not options:
            break
        repeat = options[0]
        trial = _plan(repeated(best.graph, repeat), chip, partitioner, allowance - repeat.macs)
        # The cost model takes every first load for compulsory, those of the repeated chain too.
        if trial.plan.price + repeat.loads < best.plan.price and trial.plan.cost.recomputed <= allowance - repeat.macs:
            best, allowance = trial, allowance - repeat.macs
        else:
            rejected += 1
    return best

"""`tile-groups`: turns whole tensors into tiles that fit on the chip."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from npu.dialects import facts
from npu.dialects.ir import functions
from npu.dialects.limits import MAX_STEPS
from npu.dialects.nn.caches import caches_of
from npu.dialects.nn.graph import clear_body, read_graph
from npu.dialects.target import chip_of
from npu.passes.analysis.compulsory import settle_compulsory
from npu.passes.hexagon.tiling.annotations import is_annotated, read_groups
from npu.passes.hexagon.tiling.kernels import Kernels
from npu.passes.hexagon.tiling.layouts import lay_out
from npu.passes.hexagon.tiling.planner import plan_graph
from npu.passes.hexagon.tiling.readout import split_readouts
from npu.passes.hexagon.tiling.search import Partitioner
from npu.passes.hexagon.tiling.statistics import statistics
from npu.passes.hexagon.tiling.unroll import Unroller
from npu.passes.hexagon.tiling.vector_products import record_vector_products
from npu.passes.tiling.bounds import GroupBounds
from npu.passes.tiling.partition import Group
from npu.passes.tiling.tensors import TiledTensor, extended_in_place


@dataclass(frozen=True)
class TileGroups(ModulePass):
    """Unroll each fusion group into tiles, depth first. Without groups from min-cut-spill, tile each op alone."""

    name = "tile-groups"
    takes, gives = "nn", "tile"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        chip = chip_of(op)
        kernels = Kernels(op)
        for function in functions(op):
            graph = read_graph(function, TiledTensor)
            if is_annotated(graph):
                graph, nodes = lay_out(graph, chip)
                groups = read_groups(nodes, graph)
            else:
                outcome = plan_graph(graph, chip, Partitioner(chip.capacity_bytes, effort=0), max_recompute=0)
                graph, groups = outcome.graph, outcome.plan.groups
            _require_few_steps(groups)
            record_vector_products(op, (node for group in groups for node in group.nodes), chip)
            group_bounds = [GroupBounds.of(*group) for group in groups]
            caches = extended_in_place(graph, caches_of(function))
            unroller = Unroller(graph, clear_body(function), kernels, chip.capacity_bytes)
            unroller.run(groups, group_bounds, caches)
            for key, value in statistics(graph, group_bounds, caches, unroller.loaded_elements()).items():
                facts.record(op, key, settle_compulsory(op, value) if key == "compulsory_bytes" else value)
        split_readouts(op)


def _require_few_steps(groups: list[Group]) -> None:
    steps = [len(nodes) * tiling.count(nodes[-1].domain) for nodes, tiling in groups]
    if sum(steps) > MAX_STEPS:
        worst = groups[steps.index(max(steps))].nodes[-1].output
        raise worst.error(
            f"the program would take {sum(steps)} steps, {max(steps)} of them here, and the limit is {MAX_STEPS}; "
            "raise --vtcm or use smaller shapes"
        )

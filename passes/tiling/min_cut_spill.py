"""`min-cut-spill`: decides which ops run together, tile by tile, and so which tensors may have to spill."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from npu.dialects import facts
from npu.dialects.errors import NpuError
from npu.dialects.ir import functions
from npu.dialects.target import chip_of
from npu.passes.tiling.annotations import annotate
from npu.passes.tiling.graph import read_graph, write_graph
from npu.passes.tiling.partition import Partitioner
from npu.passes.tiling.planner import plan_graph


def check_planning_options(pass_name: str, effort: int, max_recompute: float) -> None:
    if effort not in (0, 1, 2):
        raise NpuError(f"{pass_name}: effort must be 0, 1 or 2, not {effort}")
    if not max_recompute >= 0:
        raise NpuError(f"{pass_name}: max-recompute must be at least 0, not {max_recompute}")


_OVER_THE_CAP = "only tiles smaller than a crouton fit, and their padding exceeds --max-recompute; raise --vtcm"


@dataclass(frozen=True)
class MinCutSpill(ModulePass):
    """Cut the graph into groups, weighing bytes that cross against weights reloaded and work repeated."""

    name = "min-cut-spill"

    max_recompute: float = 0.25
    """The most repeated work, as a fraction of the model's MACs."""
    effort: int = 1

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        check_planning_options(self.name, self.effort, self.max_recompute)
        chip = chip_of(op)
        partitioner = Partitioner(chip.capacity_bytes, self.effort)
        for function in functions(op):
            outcome = plan_graph(read_graph(function), chip, partitioner, self.max_recompute)
            if outcome.plan.cost.recomputed > outcome.allowance:
                facts.extend(op, "warnings", [_OVER_THE_CAP])
            write_graph(annotate(outcome.graph, outcome.plan.groups), function)

"""`min-cut-spill`: decides which ops run together, tile by tile, and so which tensors may have to spill."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from npu.dialects.errors import NpuError
from npu.dialects.ir import functions
from npu.dialects.target import chip_of
from npu.passes.tiling.annotations import annotate
from npu.passes.tiling.graph import read_graph, write_graph
from npu.passes.tiling.partition import Partitioner
from npu.passes.tiling.planner import plan_graph


@dataclass(frozen=True)
class MinCutSpill(ModulePass):
    """Cut the graph into groups, weighing bytes that cross against weights reloaded and work repeated."""

    name = "min-cut-spill"

    max_recompute: float = 0.25
    """The most repeated work, as a fraction of the model's MACs."""
    effort: int = 1

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if self.effort not in (0, 1, 2):
            raise NpuError(f"{self.name}: effort must be 0, 1 or 2, not {self.effort}")
        if not self.max_recompute >= 0:
            raise NpuError(f"{self.name}: max-recompute must be at least 0, not {self.max_recompute}")
        chip = chip_of(op)
        partitioner = Partitioner(chip.capacity_bytes, self.effort)
        for function in functions(op):
            outcome = plan_graph(read_graph(function), chip, partitioner, self.max_recompute)
            write_graph(annotate(outcome.graph, outcome.plan.groups), function)

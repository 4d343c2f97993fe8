"""`ane-place`: each intermediate buffer gets a home in L2 or in scratch, and each step its windows in L2."""

from dataclasses import dataclass, replace

from xdsl.context import Context
from xdsl.dialects.builtin import IntegerAttr, ModuleOp, i64
from xdsl.passes import ModulePass

from npu.dialects.ane import ProgramOp
from npu.dialects.ane.steps import HomeAttr, WorkAttr
from npu.dialects.ir import OpError, functions
from npu.dialects.target import NeuralEngine, target_of
from npu.passes.ane.lowering.limits import fits
from npu.passes.ane.placement import place_buffers
from npu.passes.ane.statistics import record_placement
from npu.passes.ane.steps_ir import read_steps
from npu.passes.options import check_effort


@dataclass(frozen=True)
class AnePlace(ModulePass):
    """Keep what fits of the intermediate buffers in L2, and give the others addresses in scratch."""

    name = "ane-place"
    takes = "ane"
    effort: int = 1
    """For the planner: 0 uses heuristics only, and 2 searches longest."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        check_effort(self.name, self.effort)
        programs = [each for each in op.walk() if isinstance(each, ProgramOp) and not each.is_placed]
        # The facts that stay are the last one's.
        order: dict[object, int] = {function: at for at, function in enumerate(functions(op))}
        for program in sorted(programs, key=lambda each: order.get(each.parent_op(), -1)):
            capacity, (steps, buffers) = target_of(op, NeuralEngine).capacity_bytes, read_steps(program)
            for step_op, step in steps.items():
                if not fits(step, capacity):
                    raise OpError(step_op, f"this step does not pass through {capacity} bytes of L2; cut it in parts")
            placement = place_buffers(list(steps.values()), capacity, self.effort)
            for buffer, home in placement.homes.items():
                buffers[buffer].place = HomeAttr(home)
            for step_op, start in zip(steps, placement.windows, strict=True):
                step_op.arithmetic = WorkAttr(replace(step_op.work, windows=start))
            program.properties["scratch"] = IntegerAttr(placement.scratch_bytes, i64)
            record_placement(op, list(steps.values()), placement)

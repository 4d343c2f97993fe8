"""`schedule-priority-bfs`: orders tile ops for a small peak, and says whether that peak fits."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, SSAValue
from xdsl.passes import ModulePass

from npu.dialects import facts, tile
from npu.dialects.ir import functions, terminator
from npu.dialects.target import chip_of
from npu.passes.analysis.aliases import homes, housed
from npu.passes.solvers.orders import priority_bfs
from npu.passes.solvers.placement.plan import Buffer, Problem, Step, StepTooLargeError
from npu.passes.solvers.residency.gaps import heuristic_cost, peak


@dataclass(frozen=True)
class SchedulePriorityBfs(ModulePass):
    """Run ready ops by depth-first position, unless the order given is as good. The verdict is SMALL or LARGE."""

    name = "schedule-priority-bfs"
    takes = "tile"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        capacity, kernels = chip_of(op).capacity_bytes, tile.kernels(op)
        peaks = [_Schedule(function.body.block, kernels, capacity).improve() for function in functions(op)]
        highest = max(peaks, default=0)
        facts.record(op, "schedule", {"verdict": "SMALL" if highest <= capacity else "LARGE", "peak_bytes": highest})


class _Schedule:
    def __init__(self, block: Block, kernels: dict[str, tile.KernelOp], capacity: int) -> None:
        self.block, self.capacity = block, capacity
        self.ops = [op for op in block.ops if isinstance(op, tile.STEPS)]
        self.buffers: list[Buffer] = []
        home = {value: view.value for value, view in homes(block).items()}
        numbers = {
            root: self._buffer(tile.tile_of(root).nbytes, isinstance(root.owner, tile.LoadOp))
            for root in dict.fromkeys(home.values())
        }
        self.number = {value: numbers[root] for value, root in home.items()}
        self.steps = [self._steps(op, kernels) for op in self.ops]

    def _buffer(self, nbytes: int, clean: bool = False) -> int:
        self.buffers.append(Buffer(nbytes, clean))
        return len(self.buffers) - 1

    def _steps(self, op: tile.ViewOp, kernels: dict[str, tile.KernelOp]) -> list[Step]:
        """A load waits for its first reader, and a join is one step for each part that it copies."""
        if isinstance(op, tile.LoadOp):
            return []
        writes = tuple(self.number[result] for result in op.results)
        if isinstance(op, tile.JoinOp):
            return [Step((self.number[x],), writes) for at, x in enumerate(op.operands) if at not in housed(op)]
        if isinstance(op, tile.ApplyOp) and (scratch := kernels[op.kernel].scratch):
            writes += (self._buffer(scratch),)
        return [Step(tuple(self.number[x] for x in op.operands if x in self.number), writes)]

    def _problem(self, order: list[int]) -> Problem:
        return Problem(self.buffers, [step for at in order for step in self.steps[at]], self.capacity)

    def improve(self) -> int:
        """Reorder the block if that helps, and return its peak."""
        position: dict[SSAValue, int] = {result: at for at, op in enumerate(self.ops) for result in op.results}
        operands = [[position[x] for x in op.operands if x in position] for op in self.ops]
        order = priority_bfs(operands, [sum(tile.tile_of(x).footprint for x in op.results) for op in self.ops])
        given, found = self._problem(list(range(len(order)))), self._problem(order)
        given_peak, found_peak = peak(given), peak(found)
        # The tiler chose its order for traffic, which a lower peak does not always mean less of.
        if found_peak >= given_peak or (found_peak > self.capacity and _moves_more(found, given)):
            return given_peak
        for at in order:
            self.block.insert_op_before(self.block.detach_op(self.ops[at]), terminator(self.block))
        return found_peak


def _moves_more(one: Problem, other: Problem) -> bool:
    try:
        return heuristic_cost(one) > heuristic_cost(other)
    except StepTooLargeError:
        return True  # No order helps; placement names the step.

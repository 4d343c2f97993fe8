"""Decides where every buffer is at every step: on which core, at which address, or in DRAM."""

from dataclasses import dataclass
from pathlib import Path

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from npu.dialects import facts, vtcm
from npu.dialects.errors import NpuError
from npu.dialects.ir import OpError, functions
from npu.dialects.target import Chip, chip_of
from npu.dialects.tile import kernels
from npu.passes.memory.buffer_program import BufferProgram
from npu.passes.options import check_effort
from npu.passes.solvers.highs import Model
from npu.passes.solvers.placement.exact import ExactModel, ExactModelError
from npu.passes.solvers.placement.plan import DEFAULT_BALANCE, PlacementPlan, Problem, StepTooLargeError
from npu.passes.solvers.placement.planner import place
from npu.passes.solvers.residency.gaps import GapAnalysis
from npu.passes.solvers.residency.milp import residency_model


@dataclass(frozen=True)
class MilpPlace(ModulePass):
    """Give buffers cores and addresses, with the fewest bytes spilled, filled, reloaded and sent."""

    name = "milp-place"
    takes = "vtcm"

    effort: int = 1
    """0 uses heuristics only, 1 adds the linear relaxation and short searches, 2 searches longer."""
    exact: bool = False
    """Solve cores, residency and addresses as one model. For small programs only."""
    addresses: bool = True
    """If false, offsets are left to pack-vtcm."""
    balance: float = DEFAULT_BALANCE
    """How far above an even share of the work a core may go: 0.1 is a tenth."""
    dump_mps: str | None = None
    """A file to write the model to, in MPS format."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        self._check_options()
        chip = chip_of(op)
        for function in functions(op):
            self._place(op, BufferProgram(function), chip)

    def _place(self, op: ModuleOp, program: BufferProgram, chip: Chip) -> None:
        _check_unplaced(program)
        problem = program.problem(kernels(op), chip.capacity_bytes, chip.cores, self.balance)
        try:
            plan = self._solve_exactly(problem) if self.exact else self._solve_in_two_steps(problem)
        except StepTooLargeError as error:
            step = program.steps[error.step]
            raise OpError(
                step,
                f"'{step.name}' needs {error.needed} bytes of VTCM at once, but {chip.capacity_bytes} are available; "
                "tile it for this budget with tile-groups, or raise the budget",
            ) from None
        except ExactModelError as error:
            raise OpError(op, f"{error}; leave out exact=true to plan residency and addresses in turn") from None
        program.follow(plan)
        facts.record(op, "placement", _summary(plan))

    def _check_options(self) -> None:
        check_effort(self.name, self.effort)
        if not 0 <= self.balance < float("inf"):
            raise NpuError(f"{self.name}: balance must be a share of 0 or more, such as 0.1, not {self.balance}")
        if self.exact and not self.addresses:
            raise NpuError(f"{self.name}: the exact model always chooses addresses; leave out addresses=false")

    def _solve_exactly(self, problem: Problem) -> PlacementPlan:
        exact = ExactModel(problem)
        if self.dump_mps is not None:
            _write(exact.model, self.dump_mps)
        return exact.solve()

    def _solve_in_two_steps(self, problem: Problem) -> PlacementPlan:
        plan = place(problem, self.effort, self.addresses)
        if self.dump_mps is not None:
            _write(residency_model(GapAnalysis(problem, plan.cores)), self.dump_mps)
        return plan


def _check_unplaced(program: BufferProgram) -> None:
    for op in (*program.allocs, *program.steps):
        if isinstance(op, vtcm.SendOp) or (isinstance(op, vtcm.AllocOp) and (op.core or op.runs())):
            raise OpError(op, "milp-place chooses all cores and addresses itself; to keep given ones, use pack-vtcm")


def _write(model: Model, path: str) -> None:
    text = model.mps()
    try:
        Path(path).write_text(text, encoding="ascii")
    except OSError as error:
        raise NpuError(f"cannot write the MPS file: {error.strerror}", path) from None


def _summary(plan: PlacementPlan) -> dict[str, int | float]:
    traffic = {f"{kind}_bytes": amount for kind, amount in plan.traffic._asdict().items()}
    return {"objective": plan.objective, "bound": plan.bound, "gap": plan.gap, "moves": len(plan.moves), **traffic}

"""The last word on a placed program. It trusts no solver and no lowering, and shares no code with them."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from npu.dialects.ir import functions
from npu.dialects.target import chip_of
from npu.dialects.tile import kernels
from npu.dialects.verify import verify
from npu.passes.hexagon.checks.addresses import check_cores, check_overlap
from npu.passes.hexagon.checks.contents import check_aliasing, check_contents
from npu.passes.hexagon.checks.descriptors import check_descriptors
from npu.passes.hexagon.checks.engines import check_cuts, check_kernels
from npu.passes.hexagon.checks.hazards import check_hazards
from npu.passes.hexagon.checks.program import Program


@dataclass(frozen=True)
class VerifyProgram(ModulePass):
    """Check addresses, contents, waits, descriptors and the chip's rules in placed vtcm or hexagon IR."""

    name = "verify-program"
    takes, needs = ("vtcm", "hexagon"), "milp-place"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        verify(op)
        chip, symbols = chip_of(op), kernels(op)
        for function in functions(op):
            program = Program(function, chip)
            # Causes come before effects: a moved buffer is reported as an overlap, not as the hazards that follow.
            check_cores(program)
            check_overlap(program)
            check_aliasing(program)
            check_contents(program)
            check_kernels(program, symbols)
            check_cuts(program)
            check_descriptors(program)
            check_hazards(program)

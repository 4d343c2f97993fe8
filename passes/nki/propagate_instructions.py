"""`propagate-instructions`: the second round of propagation, in which the things that move are instructions."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp

from npu.dialects import nki
from npu.dialects.target import target_of
from npu.dialects.target.trainium import TrainiumChip
from npu.passes.nki.search.sketches import is_conditional, is_legal
from npu.passes.superopt.expressions import Expr
from npu.passes.superopt.propagate_operators import PropagateOperators, propagate


@dataclass(frozen=True)
class PropagateInstructions(PropagateOperators):
    """Add the variants that proved moves of instructions lead to, where the operands still suit the chip."""

    name = "propagate-instructions"
    takes, needs = "nugraph", "synthesize-isa"

    explore: int = 24
    keep: int = 2
    only_cheaper: bool = True

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        chip = target_of(op, TrainiumChip)
        propagate(op, self, is_conditional, _is_movable, lambda node: is_legal(node, chip))


def _is_movable(node: Expr) -> bool:
    return isinstance(node.operator, nki.Instruction) and not isinstance(node.operator, nki.Transfer)

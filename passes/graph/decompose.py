"""The first step of a back end that reads IR: what it has no rule for becomes the ops that define it."""

from collections.abc import Callable

from xdsl.ir import Block, SSAValue

from npu.dialects import nn
from npu.passes.graph.rewrite import rewrite


class FoldingBuilder(nn.Builder):
    """The part of a definition that reads only constants gives a constant, as `canonicalize` would have made it."""

    def __call__(self, operator: nn.Operator, *operands: SSAValue) -> SSAValue:
        constants = [constant for x in operands if (constant := nn.constant_value(x)) is not None]
        if len(constants) == len(operands):
            return self.constant(nn.derive(operator, *constants))
        return super().__call__(operator, *operands)


def decompose_ops(
    block: Block, has_rule: Callable[[nn.ComputeOp], bool], builder: type[FoldingBuilder] = FoldingBuilder
) -> None:
    """Primitives stay, with or without a rule, for the back end to refuse. New ops keep the name of the user's node."""

    def decomposed(op: nn.ComputeOp, _: nn.Builder) -> SSAValue | None:
        if op.operator.primitive or has_rule(op):
            return None
        return op.operator.decompose(builder.before(op), *op.operands)

    rewrite(block, decomposed)

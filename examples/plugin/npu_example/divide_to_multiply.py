"""`divide-to-multiply`: a multiplication is cheaper than a division, and `fold-affine` can fold it into weights."""

from dataclasses import dataclass

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass

from npu.dialects import nn
from npu.dialects.ir import OpError, functions
from npu.dialects.tensors import is_float
from npu.passes.graph.rewrite import rewrite


@dataclass(frozen=True)
class DivideToMultiply(ModulePass):
    """Multiply by the reciprocal of each constant divisor."""

    name = "divide-to-multiply"
    takes = "nn"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in functions(op):
            rewrite(function.body.block, _as_product)


def _as_product(op: nn.ComputeOp, emit: nn.Builder) -> SSAValue | None:
    if not isinstance(op.operator, nn.Div) or not is_float(op.spec.dtype):
        return None
    dividend, divisor = op.operands[0], nn.constant_value(op.operands[1])
    if divisor is None:
        return None
    if divisor.splat() == 0:
        raise OpError(op, "this divides by zero; check the model's constants")
    one = nn.constant_of(np.ones((), op.spec.dtype))
    return emit(nn.Mul(), dividend, emit.constant(nn.derive(nn.Div(), one, divisor)))

"""Leaves one mask next to the softmax, however the steps of masking are ordered."""

import numpy as np
from xdsl.ir import SSAValue

from npu.dialects import nn
from npu.dialects.nn.simplify.matching import producer, scalar
from npu.dialects.nugraph import Mask
from npu.dialects.tensors import F32
from npu.passes.superopt.intervals import HIDING
from npu.passes.superopt.ramps import affine_form


def fold_masks(op: nn.ComputeOp, build: nn.Builder) -> SSAValue | None:
    if isinstance(op.operator, Mask):
        return _without_inner(op, build)
    for position in (0, 1) if op.operator == nn.Mul() else (0,) if op.operator == nn.Div() else ():
        mask, factor = producer(op.operands[position], Mask), scalar(op.operands[1 - position])
        if mask and factor and mask.result.has_one_use() and mask.spec == op.spec:
            return _scaled_first(op, mask, op.operands[1 - position], factor, build)
    return None


def _without_inner(op: nn.ComputeOp, build: nn.Builder) -> SSAValue | None:
    """As in `s * m - 1e9 * (1 - m)`, where the second hides just what the first has filled."""
    ramp, x, fill = op.operands
    if (inner := producer(x, Mask)) is None or inner.operand_specs[0] != op.operand_specs[0]:
        return None
    ours, theirs = (
        constant and affine_form(constant) for constant in map(nn.constant_value, (ramp, inner.operands[0]))
    )
    return build(Mask(), ramp, inner.operands[1], fill) if ours and ours == theirs else None


def _scaled_first(
    op: nn.ComputeOp, mask: nn.ComputeOp, by: SSAValue, factor: float, build: nn.Builder
) -> SSAValue | None:
    """The scale can then move on into the product, as long as the scaled fill still hides."""
    ramp, x, fill = mask.operands
    with np.errstate(all="ignore"):
        scaled = nn.evaluate(op.operator, np.array(scalar(fill), F32), np.array(factor, F32))
    return build(Mask(), ramp, build(op.operator, x, by), build.constant(scaled)) if scaled <= -HIDING else None

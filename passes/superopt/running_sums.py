"""Finds a running sum that is written in doubling steps, as ONNX's `CumSum` is imported.

Those steps suit a chip that tiles them. Trainium has a scan instruction, and no padding.
"""

from xdsl.ir import SSAValue

from npu.dialects import nn
from npu.dialects.nn.simplify.matching import match
from npu.dialects.tensors import with_entry


def raise_running_sum(op: nn.ComputeOp, build: nn.Builder) -> SSAValue | None:
    """The steps shift by 1, 2, 4 and so on, until one more would shift everything out."""
    for axis, length in enumerate(op.spec.shape):
        if length > 1 and (terms := _terms(op.result, axis, (length - 1).bit_length())):
            return build(nn.Cumsum(axis), terms)
    return None


def _terms(total: SSAValue, axis: int, steps: int) -> SSAValue | None:
    """What the first of these steps reads, if each adds a value to itself shifted along the axis."""
    for step in reversed(range(steps)):
        if not (addition := match(total, nn.Add)) or not (shift := match(addition[1][1], nn.Pad)):
            return None
        pad, (total,) = shift
        zeros = (0,) * (len(pad.pads) // 2)
        pads = with_entry(zeros, axis, 1 << step) + with_entry(zeros, axis, -(1 << step))
        if total is not addition[1][0] or pad.pads != pads or pad.fill:
            return None
    return total

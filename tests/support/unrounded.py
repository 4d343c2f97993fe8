"""A quantised graph as the Neural Engine is documented to compute it: in floats that saturate but are never rounded.

Beside the quantised graph itself, rounding would hide faults as large as a wrong zero point.
"""

from dataclasses import replace

import numpy as np
from xdsl.dialects.func import ReturnOp
from xdsl.ir import Block

from npu.dialects import nn
from npu.dialects.ir import entry, input_names, new_module, node_location, output_names
from npu.dialects.tensors import F32


def unrounded(module):
    """A new module, with the same fp32 inputs and outputs, in which each integer is a float."""
    function = entry(module)
    old = function.body.block
    build = nn.Builder(Block(arg_types=old.arg_types), node_location("unrounded"))
    values = dict(zip(old.args, build.block.args, strict=True))
    for op in old.ops:
        operands = [values[x] for x in op.operands]
        if isinstance(op, ReturnOp):
            build.block.add_op(ReturnOp(*operands))
        elif isinstance(op, nn.ComputeOp):
            values[op.result] = _in_floats(build, op, *operands)
        else:
            values[op.result] = build.constant(nn.constant_value(op.result).array().astype(F32))
    return new_module(build.block, input_names(function), output_names(function))


def _in_floats(build, op, x, *others):
    def number(value):
        return build.constant(np.array(value, F32))

    match op.operator:
        case nn.Quantize() | nn.Requantize():
            (factor, zero), limits = others, np.iinfo(op.spec.dtype)
            scaled = build(nn.Div() if op.operator == nn.Quantize() else nn.Mul(), x, factor)
            raised = build(nn.Maximum(), build(nn.Add(), scaled, zero), number(limits.min))
            return build(nn.Minimum(), raised, number(limits.max))
        case nn.Dequantize():
            scale, zero = others
            return build(nn.Mul(), build(nn.Sub(), x, zero), scale)
        case nn.Conv(zero_points=(zero, 0)):
            return build(replace(op.operator, zero_points=(0, 0)), build(nn.Sub(), x, number(zero)), *others)
    return build(op.operator, x, *others)

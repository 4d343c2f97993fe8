"""Prepares a function for cutting: afterwards every view can be read straight from a tensor in HBM."""

import numpy as np
from xdsl.ir import Block, Operation, SSAValue

from npu.dialects import nn
from npu.dialects.ir import OpError
from npu.dialects.tensors import F32, padded, spec_of, without_units

_EXACT_IN_F32 = 1 << 24


def is_relabelling(op: Operation | Block) -> bool:
    """Whether an op only permutes axes or moves those of size 1."""
    if not isinstance(op, nn.ComputeOp):
        return False
    same_axes = without_units(op.spec.shape) == without_units(op.operand_specs[0].shape)
    return isinstance(op.operator, nn.Transpose) or (isinstance(op.operator, nn.Reshape) and same_axes)


def is_addressing(op: Operation | Block) -> bool:
    """Whether an op only says where elements are, so that it costs nothing."""
    return isinstance(op, nn.ComputeOp) and isinstance(op.operator, nn.Transpose | nn.Reshape | nn.Slice | nn.Concat)


def dense_base(value: SSAValue) -> SSAValue:
    """What a value is a reshape of."""
    while isinstance(value.owner, nn.ComputeOp) and isinstance(value.owner.operator, nn.Reshape):
        value = value.owner.operands[0]
    return value


def prepare(block: Block) -> None:
    for op in list(block.ops):
        operator = nn.operator_of(op)
        if isinstance(operator, nn.Gather | nn.Broadcast):
            assert isinstance(op, nn.ComputeOp)
            op.result.replace_all_uses_with((_gather if isinstance(operator, nn.Gather) else _broadcast)(op))
            block.erase_op(op)
    for op in list(block.ops):
        operator = nn.operator_of(op)
        for position, operand in enumerate(op.operands):
            base = dense_base(operand)
            is_strided = isinstance(nn.operator_of(base), nn.Transpose | nn.Slice)
            if op is block.last_op:
                taken = base in map(dense_base, op.operands[:position])
                needs_copy = is_strided or taken or not isinstance(base.owner, nn.ComputeOp)
            else:
                is_reshape = isinstance(operator, nn.Reshape) and not is_relabelling(op)
                needs_copy = isinstance(operator, nn.Concat) or (is_reshape and is_strided)
            if needs_copy:
                op.operands[position] = nn.Builder.before(op)(nn.Cast(spec_of(operand.type).dtype), operand)


def _broadcast(op: nn.ComputeOp) -> SSAValue:
    build, (x,) = nn.Builder.before(op), op.operand_specs
    kept = padded(x.shape, op.spec.rank)
    grown = [size if size != old else 1 for size, old in zip(op.spec.shape, kept, strict=True)]
    return build(nn.Mul(), op.operands[0], build.constant(np.ones(grown, x.dtype)))


def _gather(op: nn.ComputeOp) -> SSAValue:
    """Rows of a table as a product with one-hot rows, which needs no instruction that takes addresses as data."""
    build, (table, indices) = nn.Builder.before(op), op.operand_specs
    rows = table.shape[0]
    if op.operator != nn.Gather(0) or table.rank != 2 or rows > _EXACT_IN_F32:
        raise OpError(op, f"only rows of a matrix can be gathered on Trainium, not parts of {table}")

    def constant(value: object) -> SSAValue:
        return build.constant(np.asarray(value, F32))

    index = build(nn.Cast(F32), build(nn.Reshape((*(indices.shape or (1,)), 1)), op.operands[1]))
    is_negative = build(nn.Minimum(), build(nn.Relu(), build(nn.Neg(), index)), constant(1))
    index = build(nn.Add(), index, build(nn.Mul(), is_negative, constant(rows)))
    distance = build(nn.Abs(), build(nn.Sub(), constant(np.arange(rows)), index))
    one_hot = build(nn.Relu(), build(nn.Sub(), constant(1), distance))
    picked = build(nn.MatMul(), one_hot, build(nn.Cast(F32), op.operands[0]))
    return build(nn.Reshape(op.spec.shape), build(nn.Cast(table.dtype), picked))

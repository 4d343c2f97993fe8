"""Prepares a function for cutting: afterwards every view can be read straight from a tensor in HBM."""

import numpy as np
from xdsl.ir import Block, Operation, SSAValue

from npu.dialects import nn
from npu.dialects.nn.simplify.matching import producer
from npu.dialects.nugraph import Standalone
from npu.dialects.target.trainium import TrainiumChip
from npu.dialects.tensors import BOOL, Shape, padded, spec_of, without_units

MOST_PRODUCTS, MOST_NODES = 3, 64
"""Of one nuGraph, since search grows quickly with its size."""


def tiles(rows: int) -> int:
    return -(-rows // TrainiumChip.partitions)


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


def is_strided(value: SSAValue) -> bool:
    """Whether it is, or is a reshape of, a view that skips or reorders elements."""
    return isinstance(nn.operator_of(dense_base(value)), nn.Transpose | nn.Slice)


def reshaped(build: nn.Builder, x: SSAValue, shape: Shape) -> SSAValue:
    base = dense_base(x)
    return base if build.spec(base).shape == shape else build.folded(nn.Reshape(shape), base)


def expand_repeat(op: nn.ComputeOp, build: nn.Builder) -> SSAValue | None:
    """A broadcast along new axes, which are then merged with the old."""
    if not isinstance(op.operator, nn.Repeat):
        return None
    pairs = list(zip(op.operand_specs[0].shape, op.operator.factors, strict=True))
    apart = tuple(n for size, factor in pairs for n in ((size, 1) if factor > 1 else (size,)))
    spread = tuple(n for size, factor in pairs for n in ((size, factor) if factor > 1 else (size,)))
    return reshaped(build, build(nn.Broadcast(spread), reshaped(build, op.operands[0], apart)), op.spec.shape)


def prepare(block: Block) -> None:
    for op in list(block.ops):
        if isinstance(op, nn.ComputeOp) and isinstance(op.operator, nn.Broadcast):
            op.result.replace_all_uses_with(_broadcast(op))
            block.erase_op(op)
    for op in list(block.ops):
        operator = nn.operator_of(op)
        for position, operand in enumerate(op.operands):
            base = dense_base(operand)
            if op is block.last_op:
                taken = base in map(dense_base, op.operands[:position])
                needs_copy = is_strided(operand) or taken or not isinstance(base.owner, nn.ComputeOp)
            else:
                is_reshape = isinstance(operator, nn.Reshape) and not is_relabelling(op)
                needs_copy = is_reshape and is_strided(operand)
            if isinstance(operator, nn.Concat):
                op.operands[position] = _part(op, operand)
            elif needs_copy:
                op.operands[position] = copied(op, operand)


def copied(reader: Operation, value: SSAValue) -> SSAValue:
    return nn.Builder.before(reader)(nn.Cast(spec_of(value.type).dtype), value)


def _part(concat: Operation, value: SSAValue) -> SSAValue:
    """A value to store in a concatenation. One that nothing else reads goes there from the nest that makes it."""
    made = value
    while made.has_one_use() and is_relabelling(made.owner) and (view := producer(made, nn.Reshape)):
        made = view.operands[0]
    if not (made.has_one_use() and isinstance(op := made.owner, nn.ComputeOp)) or producer(made, Standalone):
        return copied(concat, value)
    if is_addressing(op):
        return value if made is value and op.operator_class is nn.Concat else copied(concat, value)
    if made is value:
        return value
    # A cast that rounds ends its nuGraph, so it must come last.
    source, build = op.operands[0] if op.operator_class is nn.Cast else made, nn.Builder.before(op.next_op or concat)
    return build(nn.Cast(op.spec.dtype), build(nn.Reshape(spec_of(value.type).shape), source))


def _broadcast(op: nn.ComputeOp) -> SSAValue:
    build, (x,) = nn.Builder.before(op), op.operand_specs
    kept = padded(x.shape, op.spec.rank)
    grown = [size if size != old else 1 for size, old in zip(op.spec.shape, kept, strict=True)]
    return build(nn.And() if x.dtype == BOOL else nn.Mul(), op.operands[0], build.constant(np.ones(grown, x.dtype)))

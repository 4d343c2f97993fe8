"""Constant folding, which is the first canonicalization pattern of every operator."""

from xdsl.ir import SSAValue

from npu.dialects.nn.builder import Builder
from npu.dialects.nn.data import INLINE_BYTES, Constant, Literal, derive
from npu.dialects.nn.movement import Repeat
from npu.dialects.nn.operator import Kind, Operator, evaluate
from npu.dialects.nn.ops import ComputeOp, constant_value
from npu.dialects.tensors import BOOL, Spec, is_integer

_MAX_GROWTH = 2
"""How many times larger than its sources a folded constant may be. Every byte of it has to cross from DRAM."""


def fold(operator: Operator, op: ComputeOp, build: Builder) -> SSAValue | None:
    constant = _folded(op)
    return None if constant is None else build.constant(constant)


def _folded(op: ComputeOp) -> Constant | None:
    operands = []
    for operand in op.operands:
        if (constant := constant_value(operand)) is None:
            return None
        operands.append(constant)
    splats = [splat for operand in operands if (splat := operand.splat()) is not None]
    if len(splats) == len(operands) and op.operator.kind is Kind.MAP:
        return Literal(op.spec, evaluate(op.operator, *splats))
    # Quantized weights are meant to grow only on the chip, and repeating costs nothing there.
    largest = max((operand.spec for operand in operands), key=lambda spec: spec.size)
    is_quantized = is_integer(largest.dtype) and largest.dtype.itemsize == 1
    growth = 1 if is_quantized or op.operator_class is Repeat else _MAX_GROWTH
    budget = growth * sum(_source_bytes(operand, op.spec) for operand in operands)
    return derive(op.operator, *operands) if op.spec.nbytes <= max(budget, INLINE_BYTES) else None


def _source_bytes(operand: Constant, result: Spec) -> int:
    """A mask of booleans counts as wide as the result, which spares every user of it a select."""
    count = operand.spec.size if operand.splat() is None else 1
    return count * (result if operand.spec.dtype == BOOL else operand.spec).dtype.itemsize

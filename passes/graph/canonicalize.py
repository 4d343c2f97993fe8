"""Folds constants and applies the simplifications that each operator brings."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass

from npu.dialects import nn
from npu.dialects.ir import functions
from npu.dialects.nn.data import INLINE_BYTES
from npu.dialects.nn.simplify import rules_of
from npu.dialects.tensors import BOOL, Spec, is_integer
from npu.passes.graph.rewrite import rewrite

_MAX_GROWTH = 2
"""How many times larger than its sources a folded constant may be. Every byte of it has to cross from DRAM."""


@dataclass(frozen=True)
class Canonicalize(ModulePass):
    """Fold constants, apply each operator's own simplifications and remove dead ops."""

    name = "canonicalize"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in functions(op):
            rewrite(function.body.block, _simplify)


def _simplify(op: nn.ComputeOp, build: nn.Builder) -> SSAValue | None:
    if (constant := _fold(op)) is not None:
        return build.constant(constant)
    operator = op.operator
    for rule in rules_of(op.operator_class):
        if (value := rule(operator, op, build)) is not None:
            return value
    return None


def _fold(op: nn.ComputeOp) -> nn.Constant | None:
    operands = []
    for operand in op.operands:
        if (constant := nn.constant_value(operand)) is None:
            return None
        operands.append(constant)
    splats = [splat for operand in operands if (splat := operand.splat()) is not None]
    if len(splats) == len(operands) and op.operator.kind is nn.Kind.MAP:
        return nn.Literal(op.spec, nn.evaluate(op.operator, *splats))
    # Quantized weights are meant to grow only on the chip, and repeating costs nothing there.
    largest = max((operand.spec for operand in operands), key=lambda spec: spec.size)
    is_quantized = is_integer(largest.dtype) and largest.dtype.itemsize == 1
    growth = 1 if is_quantized or op.operator_class is nn.Repeat else _MAX_GROWTH
    budget = growth * sum(_source_bytes(operand, op.spec) for operand in operands)
    return nn.derive(op.operator, *operands) if op.spec.nbytes <= max(budget, INLINE_BYTES) else None


def _source_bytes(operand: nn.Constant, result: Spec) -> int:
    """A mask of booleans counts as wide as the result, which spares every user of it a select."""
    count = operand.spec.size if operand.splat() is None else 1
    return count * (result if operand.spec.dtype == BOOL else operand.spec).dtype.itemsize

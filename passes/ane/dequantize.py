"""`dequantize`: quantised arithmetic becomes float arithmetic, because no int8 encoding is known for the engine.

Each integer tensor is replaced by a float one that stands for it, saturated as before but no longer rounded.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, SSAValue
from xdsl.passes import ModulePass

from npu.dialects import facts, nn
from npu.dialects.ir import functions
from npu.dialects.nn.reductions import Aggregate
from npu.dialects.tensors import F32, Array, is_float, is_integer, spec_of
from npu.passes.graph.rewrite import rewrite

_LEVELS = 256
"""The floats that stand for 8-bit integers are divided by this, so that sums of them stay far from overflow."""


@dataclass(frozen=True)
class Dequantize(ModulePass):
    """Compute quantised models in floats, without rounding the activations."""

    name = "dequantize"
    takes = "nn"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        blocks = [function.body.block for function in functions(op)]
        if sum(_Rewriter(block).run() for block in blocks):
            note = "no int8 encoding is known for the Neural Engine, so the quantised ops run in fp16, without rounding"
            facts.extend(op, "notes", [note])


def _folded(op: nn.ComputeOp, builder: nn.Builder) -> SSAValue | None:
    """`canonicalize` keeps weights in their narrow type, but the engine can load only floats."""
    constants = [constant for operand in op.operands if (constant := nn.constant_value(operand))]
    if len(constants) < len(op.operands) or not isinstance(op.operator, nn.Elementwise | nn.Reshape | nn.Transpose):
        return None
    return builder.constant(nn.derive(op.operator, *constants))


class _Real(NamedTuple):
    """The integer tensor is about `value * scale`. Fixed-point factors go into the scale, as fp16 cannot hold them."""

    value: SSAValue
    scale: float


class _Rewriter:
    def __init__(self, block: Block) -> None:
        self.block = block
        self.reals: dict[SSAValue, _Real] = {}
        self.build = nn.Builder(block)

    def run(self) -> bool:
        for op in list(self.block.ops):
            self.build = nn.Builder.before(op)
            if isinstance(op, nn.ComputeOp) and self._starts_or_continues(op) and (real := self._lower(op)):
                if is_float(op.spec.dtype):
                    op.result.replace_all_uses_with(self.build.cast(self._times(*real), op.spec.dtype))
                else:
                    self.reals[op.result] = real
                continue
            for index, operand in enumerate(op.operands):
                if operand in self.reals:
                    rounded = self.build(nn.Round(), self._times(*self.reals[operand]))
                    op.operands[index] = self.build.cast(rounded, spec_of(operand.type).dtype)
        has_weights = any(isinstance(nn.operator_of(op), nn.Dequantize) for op in self.block.ops)
        if self.reals or has_weights:
            rewrite(self.block, _folded)
        return bool(self.reals) or has_weights

    def _starts_or_continues(self, op: nn.ComputeOp) -> bool:
        is_integer_product = isinstance(op.operator, nn.Contraction) and is_integer(op.spec.dtype)
        return is_integer_product or isinstance(op.operator, nn.Quantize) or any(x in self.reals for x in op.operands)

    def _lower(self, op: nn.ComputeOp) -> _Real | None:
        operator, (first, *others) = op.operator, op.operands
        match operator:
            case nn.Quantize():
                return self._saturated(self.build(nn.Div(), self._at(first, 1), self._at(others[0], 1 / _LEVELS)), op)
            case nn.Requantize():
                value, scale = self._real(first)
                return self._saturated(self.build(nn.Mul(), value, self._at(others[0], _LEVELS / scale)), op)
            case nn.Dequantize():
                value, scale = self._real(first)
                centred = self.build(nn.Sub(), value, self._at(others[1], scale))
                return _Real(self.build(nn.Mul(), centred, self._at(others[0], 1 / scale)), 1.0)
            case nn.Contraction():
                return self._product(op, operator)
            case nn.Cast() if is_float(operator.to) or np.can_cast(op.operand_specs[0].dtype, operator.to):
                return self._real(first)
            case nn.Mul():
                return self._multiplied(*sorted(op.operands, key=lambda x: x not in self.reals))
            case Aggregate(combine="sum") if not others:
                terms = max(1, op.operand_specs[0].size // op.spec.size)
                value, scale = self._real(first)
                return _Real(self.build(replace(operator, to=None, scale=1 / terms), value), scale * terms)
            case nn.Pad():
                value, scale = self._real(first)
                return _Real(self.build(replace(operator, fill=operator.fill / scale), value), scale)
            case nn.Add() | nn.Sub() | nn.Maximum() | nn.Minimum() | nn.Relu() | Aggregate(combine="max" | "min"):
                return self._linear(op)
        return self._linear(op) if operator.kind is nn.Kind.VIEW else None

    def _linear(self, op: nn.ComputeOp) -> _Real:
        scale = max(self.reals[x].scale for x in op.operands if x in self.reals)
        return _Real(self.build(op.operator, *(self._at(x, scale) for x in op.operands)), scale)

    def _multiplied(self, a: SSAValue, b: SSAValue) -> _Real:
        (value, scale), constant = self._real(a), nn.constant_value(b)
        if constant is not None and (factor := constant.splat()) is not None and factor > 0 and constant.spec.rank == 0:
            return _Real(value, scale * float(factor))
        other = self._real(b)
        return _Real(self.build(nn.Mul(), value, other.value), scale * other.scale)

    def _product(self, op: nn.ComputeOp, operator: nn.Contraction) -> _Real:
        operands, scale = [], 1.0
        for operand, zero in zip(op.operands, operator.zero_points, strict=False):
            # 16-bit factors are brought as close to 1 as 8-bit ones, or their sums would overflow.
            is_byte = spec_of(operand.type).dtype.itemsize == 1
            value, its_scale = self._real(operand) if is_byte else (self._at(operand, _LEVELS**2), _LEVELS**2)
            operands.append(self._apply(nn.Sub(), value, np.array(zero / its_scale, F32)) if zero else value)
            scale *= its_scale
        operands += [self._at(start, scale) for start in op.operands[2:]]
        return _Real(self.build(replace(operator, zero_points=(0, 0), to=None), *operands), scale)

    def _saturated(self, value: SSAValue, op: nn.ComputeOp) -> _Real:
        limits = np.iinfo(op.spec.dtype)
        value = self.build(nn.Add(), value, self._at(op.operands[2], _LEVELS))
        value = self._apply(nn.Maximum(), value, np.array(limits.min / _LEVELS, F32))
        return _Real(self._apply(nn.Minimum(), value, np.array(limits.max / _LEVELS, F32)), _LEVELS)

    def _real(self, value: SSAValue) -> _Real:
        return self.reals.get(value) or _Real(self._at(value, _LEVELS), _LEVELS)

    def _at(self, value: SSAValue, scale: float) -> SSAValue:
        """The floats that stand for a tensor at this scale."""
        real = self.reals.get(value) or _Real(self.build.cast(value, F32), 1.0)
        return self._times(real.value, real.scale / scale)

    def _times(self, value: SSAValue, factor: float) -> SSAValue:
        return value if factor == 1 else self._apply(nn.Mul(), value, np.array(factor, F32))

    def _apply(self, operator: nn.Operator, value: SSAValue, number: Array) -> SSAValue:
        return self.build(operator, value, self.build.constant(number))

"""`rescale-norms`: compute lengths, and what is divided by them, from rows that are scaled to about 1.

In fp16 a square overflows from 256 on and vanishes below 2e-4, though the length fits. Each row is therefore multiplied
by a factor near the inverse of its largest magnitude, and the arithmetic that follows is done at that scale, however
it is spelt. In a normalization the factor cancels; any other result is scaled back.
"""

from dataclasses import dataclass
from functools import reduce

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, SSAValue
from xdsl.passes import ModulePass

from npu.dialects import nn
from npu.dialects.ir import functions
from npu.dialects.nn.simplify.matching import reshaped
from npu.dialects.tensors import DType, Shape, padded
from npu.passes.ane.homogeneity import Degrees, Homogeneity, RowSize, is_sum, measured, number
from npu.passes.graph.precision.ranges import F16_MIN_NORMAL
from npu.passes.graph.rewrite import remove_dead_ops

_MOST_GUARD = 16.0
"""The factor is kept small enough that an epsilon, as a length, is at most this once it is scaled."""
_ALIKE = (nn.Add, nn.Maximum, nn.Select)


@dataclass(frozen=True)
class RescaleNorms(ModulePass):
    """Scale each row to about 1 before its length is taken, so that its squares neither overflow nor vanish in fp16."""

    name = "rescale-norms"
    takes = "nn"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in functions(op):
            block = function.body.block
            sums = [each.operator for each in _compute_ops(block) if measured(each)]
            for axes in dict.fromkeys(each.axes for each in sums if isinstance(each, nn.Reduce)):
                _Rescaler(_compute_ops(block), axes).run()
                remove_dead_ops(block)


def _compute_ops(block: Block) -> list[nn.ComputeOp]:
    return [op for op in block.ops if isinstance(op, nn.ComputeOp)]


class _Rescaler:
    def __init__(self, ops: list[nn.ComputeOp], axes: Shape) -> None:
        self.axes, self.degrees = axes, Homogeneity(ops, axes)
        self.ops, self.replaced = _chosen(ops, self.degrees)
        self.floors = dict.fromkeys(self.degrees.roots, F16_MIN_NORMAL)
        for op in self.ops:
            if op.operator_class is not nn.Select and (guard := max(self._guard(op, x) for x in op.operands)):
                for size in self.degrees.results[op.result]:
                    self.floors[size.tensor] = max(self.floors[size.tensor], guard / _MOST_GUARD)
        self.factors: dict[SSAValue, SSAValue] = {}
        self.rows: dict[SSAValue, SSAValue] = {}
        self.scaled: dict[SSAValue, SSAValue] = {}

    def run(self) -> None:
        restored = {}
        for op in self.ops:
            build, degrees = nn.Builder.before(op), self.degrees.results[op.result]
            self.scaled[op.result] = build(op.operator, *(self._operand(build, op, x) for x in op.operands))
            if op.result in self.replaced:
                restored[op.result] = self._restored(build, self.scaled[op.result], degrees)
        for old, new in restored.items():
            old.replace_all_uses_with(new)

    def _guard(self, op: nn.ComputeOp, operand: SSAValue) -> float:
        """A number that is added to a statistic, or stands in for it, as a length; 0 for any other operand."""
        degree = sum(self.degrees.results[op.result].values())
        is_term = isinstance(op.operator, _ALIKE) and operand in op.operands[-2:] and not self.degrees.of(operand)
        return float((number(operand) or 0) ** (1 / degree)) if is_term and degree > 0 else 0

    def _operand(self, build: nn.Builder, op: nn.ComputeOp, x: SSAValue) -> SSAValue:
        if x in self.degrees.roots:
            if x not in self.rows:
                self.rows[x] = build(nn.Mul(), x, self._factor(build, self.degrees.roots[x], build.spec(x).dtype))
            return self.rows[x]
        if guard := self._guard(op, x):
            length, terms = build.constant(np.array(guard, op.spec.dtype)), []
            for size, degree in self.degrees.results[op.result].items():
                terms += [build(nn.Mul(), self._factor(build, size, op.spec.dtype), length)] * degree
            return reshaped(build, reduce(lambda a, b: build(nn.Mul(), a, b), terms), op.spec.shape)
        return self.scaled[x] if self.degrees.of(x) else x

    def _factor(self, build: nn.Builder, size: RowSize, dtype: DType) -> SSAValue:
        """It need not be exact, since the same one is taken out again. The engine has a table for this root."""
        x, spec = size.tensor, build.spec(size.tensor)
        if x not in self.factors:
            peak = build(nn.Reduce("max", self.axes), build(nn.Abs(), x))
            peak = build(nn.Add(), peak, build.constant(np.array(self.floors[x], spec.dtype)))
            root = build(nn.Pow(), peak, build.constant(np.array(-0.5, spec.dtype)))
            self.factors[x] = build(nn.Mul(), root, root)
        shape = padded(size.shape, spec.rank) if size == self.degrees.roots[x] else size.shape
        return build.cast(reshaped(build, self.factors[x], shape), dtype)

    def _restored(self, build: nn.Builder, value: SSAValue, degrees: Degrees) -> SSAValue:
        spec = build.spec(value)
        for size, degree in degrees.items():
            factor = reshaped(build, self._factor(build, size, spec.dtype), padded(size.shape, spec.rank))
            for _ in range(abs(degree)):
                value = build(nn.Div() if degree > 0 else nn.Mul(), value, factor)
        return value


def _chosen(ops: list[nn.ComputeOp], degrees: Homogeneity) -> tuple[list[nn.ComputeOp], set[SSAValue]]:
    """The ops to repeat at scale, and the results that they replace: those from a sum's root or quotient onwards."""
    ops = [op for op in ops if op.result in degrees.results]
    sources = {op: [x for x in op.operands if degrees.of(x) and x not in degrees.roots] for op in ops}
    summed, replaced = set[SSAValue](), set[SSAValue]()
    for op in ops:
        if is_sum(op) or summed.intersection(sources[op]):
            summed.add(op.result)
        if summed.intersection([_shrunk(op)], sources[op]) or replaced.intersection(sources[op]):
            replaced.add(op.result)
    needed = set(replaced)
    for op in reversed(ops):
        if op.result in needed:
            needed.update(sources[op])
    return [op for op in ops if op.result in needed], replaced


def _shrunk(op: nn.ComputeOp) -> SSAValue | None:
    """The operand whose root is taken or which is divided by, so that the result may fit where it does not."""
    if op.operator_class is nn.Div:
        return op.operands[1]
    is_root = op.operator_class is nn.Sqrt or (op.operator_class is nn.Pow and (number(op.operands[1]) or 1) < 1)
    return op.operands[0] if is_root else None

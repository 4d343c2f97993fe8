"""Comparisons and selects inside an operator's body, as the real arithmetic that a nuGraph holds."""

from dataclasses import dataclass, field

import numpy as np
from xdsl.ir import SSAValue

from npu.dialects import nn
from npu.dialects.errors import NpuError
from npu.dialects.nn.data import Constant
from npu.dialects.tensors import BOOL, F32, Array
from npu.passes.graph.decompose import FoldingBuilder

_CONNECTIVES: dict[nn.Operator, nn.Operator] = {nn.And(): nn.Minimum(), nn.Or(): nn.Maximum()}
_PARTIAL: dict[type[nn.Operator], int] = {nn.Log: 0, nn.Div: 1, nn.Pow: 0}
"""The operand at which each of these can leave its domain, and at which 1 is always safe."""


def _splat(value: SSAValue) -> Array | None:
    constant = nn.constant_value(value)
    return None if constant is None else constant.splat()


@dataclass
class ArithmeticBuilder(FoldingBuilder):
    """Truth values are f32 zeros and ones."""

    built: set[SSAValue] = field(default_factory=set)

    def __call__(self, operator: nn.Operator, *operands: SSAValue) -> SSAValue:
        match operator:
            case nn.Compare():
                return self._compare(operator.predicate, *operands)
            case nn.Select():
                condition, a, b = operands
                opposite = self(nn.Not(), condition)
                return self._select(condition, self._guarded(a, condition, {}), self._guarded(b, opposite, {}))
        if operator == nn.Not():
            return self(nn.Sub(), self._number(1), *operands)
        self.built.add(value := super().__call__(_CONNECTIVES.get(operator, operator), *operands))
        return value

    def constant(self, value: Array | Constant) -> SSAValue:
        return super().constant(value.astype(F32) if isinstance(value, np.ndarray) and value.dtype == BOOL else value)

    def _number(self, value: float) -> SSAValue:
        return self.constant(np.array(value, F32))

    def _compare(self, predicate: str, a: SSAValue, b: SSAValue) -> SSAValue:
        if (a is b and predicate in ("eq", "ne")) or not all(np.isfinite(_splat(x) or 0) for x in (a, b)):
            raise NpuError("a test for NaN or infinity is not supported on Trainium, whose proofs are over the reals")
        if opposite := {"eq": "ne", "le": "gt", "ge": "lt"}.get(predicate):
            return self(nn.Not(), self._compare(opposite, a, b))
        sign = self(nn.Sign(), self(nn.Sub(), *((b, a) if predicate == "lt" else (a, b))))
        return self(nn.Abs() if predicate == "ne" else nn.Relu(), sign)

    def _select(self, condition: SSAValue, a: SSAValue, b: SSAValue) -> SSAValue:
        """By minimum and maximum, since a product with zero would turn an overflow that is not chosen into NaN."""
        side = self(nn.Sign(), self(nn.Sub(), condition, self._number(0.5)))
        gates = (self(nn.Mul(), side, self._number(bound)) for bound in (np.inf, -np.inf))
        return self(nn.Maximum(), *(self(nn.Minimum(), x, gate) for x, gate in zip((a, b), gates, strict=True)))

    def _guarded(self, value: SSAValue, chosen: SSAValue, known: dict[SSAValue, SSAValue]) -> SSAValue:
        """The same where it is `chosen`. Elsewhere its logarithms and divisions work on 1, and so give no NaN."""
        op, constant = value.owner, nn.constant_value(value)
        if value in self.built and constant is not None and np.isnan(array := constant.array()).any():
            return self.constant(np.where(np.isnan(array), 0, array))
        if value not in self.built or not isinstance(op, nn.ComputeOp) or op.operator.kind is not nn.Kind.MAP:
            return value
        if value not in known:
            operands = [self._guarded(x, chosen, known) for x in op.operands]
            at = _PARTIAL.get(type(op.operator))
            if at is not None and not _splat(operands[at]):
                operands[at] = self._select(chosen, operands[at], self._number(1))
            known[value] = value if operands == list(op.operands) else self(op.operator, *operands)
        return known[value]

"""Finds the values that are a function of one tensor, element by element, so that one table can compute each."""

from typing import NamedTuple

import numpy as np

from npu.dialects import nn
from npu.dialects.nn.graph import Tensor
from npu.dialects.tensors import BOOL, F16, F64, Array
from npu.passes.ane.lowering.tables import LEAST_NORMAL, NEAR_ZERO, POINTS

_MAX_OPS = 32
_BENT_AT_ZERO = (nn.Gelu, nn.Tanh, nn.Sigmoid, nn.Erf, nn.Exp)
_CURVED = (*_BENT_AT_ZERO, nn.Log)


class Function(NamedTuple):
    argument: Tensor
    ops: tuple[Tensor, ...]
    """In an order in which they can run. The last gives the value."""

    @property
    def is_curved(self) -> bool:
        """Whether its ops would need tables anyway. Any other is more exact op by op than with fitted knots."""
        return any(isinstance(op.operator, _CURVED) for op in self.ops)

    def values(self) -> tuple[Array, float]:
        """At `POINTS`, in fp64; and how large they get while the operand of a curve is near zero.

        Knots must follow the curve there, however the argument has been scaled or shifted on its way to it.
        """
        known = {self.argument: POINTS}
        for op in self.ops:
            assert op.operator is not None
            operands = [known[x] if x in known else _number(op, x) for x in op.operands]
            with np.errstate(all="ignore"):
                result = np.asarray(op.operator.compute(*operands))
            known[op] = result.astype(BOOL if op.spec.dtype == BOOL else F64)
        y = known[self.ops[-1]].astype(F64)
        bends = [
            np.abs(known[op.operands[0]]) <= NEAR_ZERO for op in self.ops if isinstance(op.operator, _BENT_AT_ZERO)
        ]
        return y, min((float(np.abs(y[bend]).max()) for bend in bends if bend.any()), default=np.inf)


def _number(op: Tensor, constant: Tensor) -> Array:
    """A threshold is rounded as the tensor has been, or 0.3 would not equal 0.3."""
    array = splat_of(constant)
    assert array is not None
    if array.dtype == BOOL:
        return array
    is_threshold = isinstance(op.operator, nn.Compare) and LEAST_NORMAL <= abs(float(array)) <= POINTS[-1]
    return (array.astype(F16) if is_threshold else array).astype(F64)


def _compares_with_infinity(op: Tensor) -> bool:
    numbers = (splat_of(x) for x in op.operands)
    return isinstance(op.operator, nn.Compare) and any(x is not None and np.isinf(x) for x in numbers)


def splat_of(value: Tensor) -> Array | None:
    return value.constant.splat() if value.constant else None


def alone(op: Tensor) -> Function | None:
    """The op as a function of its one operand that varies."""
    return extend(op, {})


def extend(op: Tensor, functions: dict[Tensor, Function]) -> Function | None:
    """The op's result as a function of as early a tensor as possible, given that of each earlier value."""
    assert op.operator is not None
    variables = [x for x in op.operands if splat_of(x) is None]
    if op.operator.kind is not nn.Kind.MAP or any(x.spec.shape != op.spec.shape for x in variables):
        return None
    if _compares_with_infinity(op):  # A table is made from finite arguments only.
        return None
    if any(x.spec.dtype == BOOL and x not in functions for x in variables):
        return None
    parts = [functions.get(x, Function(x, ())) for x in variables]
    if len({part.argument for part in parts}) != 1 or parts[0].argument.constant:
        return alone(op) if functions else None
    ops = tuple(dict.fromkeys([*(earlier for part in parts for earlier in part.ops), op]))
    return Function(parts[0].argument, ops) if len(ops) <= _MAX_OPS else alone(op)

"""Readies comparisons and selects for a nuGraph, whose numbers are finite and whose functions have domains."""

import numpy as np
from xdsl.ir import Block, SSAValue

from npu.dialects import nn
from npu.dialects.nn.simplify.matching import float_format, scalar
from npu.dialects.tensors import BOOL, F32, F64, is_float

LARGEST = 3.4e38
"""What an infinite constant becomes."""
_MIRRORED = {"eq": "eq", "ne": "ne", "lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}
_WITH_INFINITY = {"eq": "ge", "ne": "lt", "lt": "lt", "ge": "ge"}
"""`x ? inf` as `x ? LARGEST`, which holds both of an infinity and of what stands for one."""


def plain_comparison(op: nn.ComputeOp, build: nn.Builder) -> SSAValue | None:
    """A cast to booleans is a comparison with zero, and an infinity is whatever reaches `LARGEST`."""
    x, dtype = op.operands[0], op.operand_specs[0].dtype
    if op.operator == nn.Cast(BOOL) and dtype != BOOL:
        return build(nn.Compare("ne"), x, build.constant(np.zeros((), dtype)))
    if not isinstance(op.operator, nn.Compare):
        return None
    for (x, other), predicate in zip((op.operands, op.operands[::-1]), _both_ways(op.operator.predicate), strict=True):
        if (bound := scalar(other)) is not None and np.isinf(bound) and build.spec(x).shape == op.spec.shape:
            x = build.cast(x if bound > 0 else build(nn.Neg(), x), F32)
            predicate = predicate if bound > 0 else _MIRRORED[predicate]
            if predicate not in _WITH_INFINITY:
                return build(nn.Compare("eq" if predicate == "le" else "lt"), x, x)
            return build(nn.Compare(_WITH_INFINITY[predicate]), x, build.constant(np.array(LARGEST, F32)))
    return None


def finite_masks(op: nn.ComputeOp, build: nn.Builder) -> SSAValue | None:
    """A transpose is a product with ones and zeros, so one infinity in a tile would fill its column with NaN."""

    def finite(x: SSAValue) -> SSAValue:
        constant = nn.constant_value(x)
        if not constant or constant.splat() is not None or not is_float(dtype := constant.spec.dtype):
            return x
        if not np.isinf(array := constant.array()).any():
            return x
        limit = min(LARGEST, float(float_format(dtype).max))
        return build.constant(np.where(np.isinf(array), np.copysign(limit, array.astype(F64)), array).astype(dtype))

    if not isinstance(op.operator, nn.Add | nn.Sub | nn.Select | nn.Maximum | nn.Minimum | nn.Contraction):
        return None
    factors = 2 * isinstance(op.operator, nn.Contraction)
    operands = [*op.operands[:factors], *map(finite, op.operands[factors:])]
    return None if operands == list(op.operands) else build(op.operator, *operands)


def _both_ways(predicate: str) -> tuple[str, str]:
    return predicate, _MIRRORED[predicate]


def guard_logarithms(block: Block) -> None:
    """Where a select does not choose a logarithm, that is taken of 1, so that it stays within its domain."""
    for op in [op for op in block.ops if isinstance(nn.operator_of(op), nn.Select)]:
        for side in (1, 2):
            op.operands[side] = _Guard(nn.Builder.before(op), op.operands[0], side == 1)(op.operands[side])


class _Guard:
    _MOST_DEPTH = 16

    def __init__(self, build: nn.Builder, condition: SSAValue, when: bool) -> None:
        self.build, self.condition, self.when = build, condition, when
        self.known: dict[SSAValue, SSAValue] = {}

    def __call__(self, value: SSAValue, depth: int = 0) -> SSAValue:
        op, build = value.owner, self.build
        if not isinstance(op, nn.ComputeOp) or op.operator.kind is not nn.Kind.MAP or depth > self._MOST_DEPTH:
            return value
        if value not in self.known:
            operands = [self(x, depth + 1) for x in op.operands]
            if op.operator == nn.Log():
                choices = operands[0], build.constant(np.ones((), op.spec.dtype))
                operands = [build(nn.Select(), self.condition, *(choices if self.when else choices[::-1]))]
            self.known[value] = value if operands == list(op.operands) else build(op.operator, *operands)
        return self.known[value]

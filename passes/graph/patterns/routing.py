"""The routing of a mixture of experts: which experts are chosen, and which gates are zero for the others."""

from math import prod
from typing import NamedTuple

import numpy as np
from xdsl.ir import Block, SSAValue

from npu.dialects import nn
from npu.dialects.nn.simplify.matching import match, producer, read, scalar, shape_of
from npu.dialects.tensors import F64, Array, is_integer

_UNKNOWN = np.nan
_MASKED = -1e9
"""A softmax gives a score this low a weight of exactly zero."""
_MOST_STEPS = 160
"""Between a choice and a gate. A scatter takes two for each expert chosen."""
_VIEWS = (nn.Reshape, nn.Transpose, nn.Slice, nn.Broadcast)


class Choice(NamedTuple):
    indices: SSAValue
    """The chosen experts of every token."""
    experts: int


def as_choice(op: nn.ComputeOp) -> Choice | None:
    """A top-k, or an arg-max, which the importer spells as the extreme of the positions that pass a test."""
    if isinstance(op.operator, nn.TopK):
        return Choice(op.result, op.operand_specs[0].shape[op.operator.axis])
    if not isinstance(op.operator, nn.Reduce) or op.operator.combine not in ("max", "min") or len(op.operands) > 1:
        return None
    if not is_integer(op.spec.dtype) or not (select := producer(op.operands[0], nn.Select)):
        return None
    positions, otherwise = read(nn.constant_value(select.operands[1])), scalar(select.operands[2])
    if positions is None or otherwise is None or not np.array_equal(positions.ravel(), np.arange(positions.size)):
        return None
    return Choice(op.result, positions.size) if 0 <= otherwise < positions.size > 1 else None


def choice_behind(value: SSAValue) -> Choice | None:
    """The choice that every element of `value` is one of the indices of."""
    while isinstance(op := value.owner, nn.ComputeOp) and is_integer(op.spec.dtype):
        if isinstance(op.operator, _VIEWS) or (isinstance(op.operator, nn.Cast) and op.spec.dtype.itemsize > 1):
            value = op.operands[0]
        elif isinstance(op.operator, nn.Select) and _is_negative(op.operands[0], op.operands[2]):
            value = op.operands[2]  # Indices that count from the end are wrapped, but a choice has none.
        else:
            return as_choice(op)
    return None


def _is_negative(condition: SSAValue, value: SSAValue) -> bool:
    test = match(condition, nn.Compare)
    return test is not None and test[0].predicate == "lt" and test[1][0] is value and scalar(test[1][1]) == 0


class Gates:
    """Evaluates tensors as far as they are known when all that is given is that one expert was not chosen."""

    def __init__(self, choice: Choice) -> None:
        self.choice = choice
        self._known: dict[tuple[SSAValue, int], Array] = {}

    def owners(self, gate: SSAValue) -> Array | None:
        """For each element, an expert without which it is zero; None if some element has no such expert."""
        owners = np.full(shape_of(gate), -1)
        for expert in range(self.choice.experts):
            owners[self._without(gate, expert, _MOST_STEPS) == 0] = expert
            if owners.min() >= 0:
                return owners
        return None

    def _without(self, value: SSAValue, expert: int, reach: int) -> Array:
        if (value, expert) not in self._known:
            found = self._evaluate(value, expert, reach) if reach else None
            self._known[value, expert] = np.broadcast_to(_UNKNOWN if found is None else found, shape_of(value))
        return self._known[value, expert]

    def _evaluate(self, value: SSAValue, expert: int, reach: int) -> Array | None:
        if not isinstance(op := value.owner, nn.ComputeOp):
            return None if (array := read(nn.constant_value(value))) is None else array.astype(F64)
        operator = op.operator
        if operator == nn.Compare("eq"):
            others = [b for a, b in (op.operands, op.operands[::-1]) if choice_behind(a) == self.choice]
            return np.where(self._without(others[0], expert, reach - 1) == expert, 0, _UNKNOWN) if others else None
        if not _keeps_zeros(op):
            return None
        x, *rest = (self._without(operand, expert, reach - 1) for operand in op.operands)
        with np.errstate(invalid="ignore"):
            match operator:
                case nn.Cast():
                    return np.where((x == 0) | (x == -np.inf) & (op.spec.dtype.kind == "f"), x, _UNKNOWN)
                case nn.Mul() | nn.And():
                    return np.where((x == 0) | (rest[0] == 0), 0, _UNKNOWN)
                case nn.Div() | nn.Compare():
                    return np.where(x == 0, 0, _UNKNOWN)
                case nn.Add() | nn.Or():
                    return np.where((x == 0) & (rest[0] == 0), 0, _UNKNOWN)
                case nn.Select():
                    return np.where((x == 0) | (rest[0] == rest[1]), rest[1], _UNKNOWN)
                case nn.Softmax(axes=axes):
                    # A masked score vanishes only beside one that is not masked, so every expert must take part.
                    masked = x <= _MASKED
                    spans_experts = prod(x.shape[axis] for axis in axes) >= self.choice.experts
                    return np.where(masked & ~masked.all(axes, keepdims=True) & spans_experts, 0, _UNKNOWN)
                case nn.Reduce(axes=axes):
                    return np.where((x == 0).all(axes, keepdims=True), 0, _UNKNOWN)
        return nn.evaluate(operator, x, *rest)


def _keeps_zeros(op: nn.ComputeOp) -> bool:
    if isinstance(op.operator, nn.Reduce):
        return len(op.operands) == 1
    if isinstance(op.operator, nn.Compare):
        return op.operator.predicate in ("gt", "ne") and scalar(op.operands[1]) == 0
    return isinstance(
        op.operator, (*_VIEWS, nn.Concat, nn.Cast, nn.Mul, nn.Div, nn.Add, nn.And, nn.Or, nn.Select, nn.Softmax)
    )


def gates_in(block: Block) -> dict[SSAValue, Gates]:
    """The values that may be zero because of a choice: those that tests of its indices lead to."""
    found: dict[SSAValue, Gates] = {}
    evaluators: dict[Choice, Gates] = {}
    for op in block.ops:
        if not isinstance(op, nn.ComputeOp):
            continue
        if op.operator == nn.Compare("eq"):
            if choice := next(filter(None, map(choice_behind, op.operands)), None):
                found[op.result] = evaluators.setdefault(choice, Gates(choice))
        elif (sources := [found[x] for x in op.operands if x in found]) and _keeps_zeros(op):
            # A sum with anything else, such as the residual stream, is never zero.
            is_diluted = op.operator_class is nn.Add and len(sources) < len(op.operands)
            if not is_diluted:
                found[op.result] = sources[0]
    return found

"""Finds the values that scale with a power of a row's size: if `x` is doubled, `sum(x * x)` grows by 2 ** 2."""

from collections.abc import Sequence
from itertools import dropwhile
from math import inf, prod
from typing import NamedTuple, TypeAlias

from xdsl.ir import SSAValue

from npu.dialects import nn
from npu.dialects.nn.simplify.matching import producer, shape_of, uniform
from npu.dialects.tensors import Shape, is_float, padded
from npu.passes.graph.precision.ranges import constant_peak

_MOST_GAIN = 16.0
"""A larger constant factor could make a scaled value overflow where the true one does not."""
_MOST_EPSILON = 0.05
"""A length that is added to more than this may as well be at its true scale, where it fits."""
_MOST_STAND_IN = 2.0
"""What replaces a length of zero must still fit fp16 when it is divided by the least normal number."""
_LINEAR = (nn.Neg, nn.Abs, nn.Relu, nn.Broadcast, nn.Cast)


class RowSize(NamedTuple):
    """The size of each row of `tensor`, as broadcast from `shape`, which has no leading ones."""

    tensor: SSAValue
    shape: Shape


Degrees: TypeAlias = dict[RowSize, int]
"""The power of each size with which a value scales. It is empty where the sizes have cancelled."""


def measured(op: nn.ComputeOp) -> SSAValue | None:
    """The tensor whose squares or magnitudes the op adds up."""
    if not is_sum(op) or not (term := producer(op.operands[0], nn.Mul, nn.Pow, nn.Abs)):
        return None
    x, other = term.operands[0], term.operands[-1]
    counts = number(other) == 2 if term.operator_class is nn.Pow else other is x
    return x if counts and x.type == term.result.type else None


def is_sum(op: nn.ComputeOp) -> bool:
    return isinstance(op.operator, nn.Reduce) and op.operator.combine == "sum" and is_float(op.spec.dtype)


def number(value: SSAValue) -> float | None:
    return None if (element := uniform(value)) is None else float(element)


def _trimmed(shape: Shape) -> Shape:
    return tuple(dropwhile(lambda size: size == 1, shape))


class Homogeneity:
    """For the tensors whose lengths are taken over `axes`."""

    def __init__(self, ops: Sequence[nn.ComputeOp], axes: Shape) -> None:
        sums = [op for op in ops if isinstance(op.operator, nn.Reduce) and op.operator.axes == axes]
        self.roots = {x: RowSize(x, _trimmed(op.spec.shape)) for op in sums if (x := measured(op))}
        self.results: dict[SSAValue, Degrees] = {}
        """For each op that gives a scaled result when its operands are scaled, in their order."""
        for op in ops:
            if any(map(self.of, op.operands)) and (degrees := self._derive(op)) is not None:
                self.results[op.result] = degrees

    def of(self, value: SSAValue) -> Degrees:
        """As its users see it. A tensor whose own length is taken starts afresh."""
        return {self.roots[value]: 1} if value in self.roots else self.results.get(value, {})

    def _derive(self, op: nn.ComputeOp) -> Degrees | None:
        operator, first, last = op.operator, self.of(op.operands[0]), op.operands[-1]
        if isinstance(operator, nn.Compare):
            return {} if number(last) == 0 or first == self.of(last) else None
        if not is_float(op.spec.dtype):
            return None
        match operator:
            case nn.Mul() | nn.Div():
                return self._product(op.operands[0], last, 1 if isinstance(operator, nn.Mul) else -1)
            case nn.Sqrt() | nn.Pow():
                return _power(first, 0.5 if isinstance(operator, nn.Sqrt) else number(last))
            case nn.Add() | nn.Sub() | nn.Maximum() | nn.Minimum() | nn.Select():
                return self._alike(op)
            case nn.Reduce(combine="sum" | "max" | "min") if len(op.operands) == 1:
                shapes = [padded(size.shape, op.spec.rank) for size in first]
                return first if all(shape[axis] == 1 for shape in shapes for axis in operator.axes) else None
            case nn.Reshape() if all(size.shape == _trimmed(shape_of(last)) for size in first):
                return {size._replace(shape=_trimmed(op.spec.shape)): degree for size, degree in first.items()}
        return first if isinstance(operator, _LINEAR) else None

    def _product(self, a: SSAValue, b: SSAValue, sign: int) -> Degrees | None:
        for x, power in ((a, 1), (b, sign)):
            constant = nn.constant_value(x)
            gain = inf if constant is None else constant_peak(constant) if power > 0 else 1 / (number(x) or 1 / 2**32)
            if not self.of(x) and not abs(gain) <= _MOST_GAIN:
                return None
        left, right = self.of(a), self.of(b)
        degrees = {size: left.get(size, 0) + sign * right.get(size, 0) for size in (*left, *right)}
        return {size: degree for size, degree in degrees.items() if degree}

    def _alike(self, op: nn.ComputeOp) -> Degrees | None:
        """Terms must scale alike. A number that guards a statistic against zero is scaled to match."""
        a, b = sorted(op.operands[-2:], key=lambda x: not self.of(x))
        degrees, guard = self.of(a), number(b)
        if degrees == self.of(b):
            return degrees
        if guard is None or any(n < 0 or prod(size.shape) != op.spec.size for size, n in degrees.items()):
            return None
        is_length = sum(degrees.values()) == 1
        if op.operator_class is nn.Select:
            return degrees if is_length and 0 <= guard <= _MOST_STAND_IN else None
        is_floor = op.operator_class in (nn.Add, nn.Maximum) and 0 <= guard < (_MOST_EPSILON if is_length else inf)
        return degrees if is_floor else None


def _power(degrees: Degrees, exponent: float | None) -> Degrees | None:
    if not exponent or any(degree * exponent % 1 for degree in degrees.values()):
        return None
    return {size: int(degree * exponent) for size, degree in degrees.items()}

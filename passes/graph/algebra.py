"""Reads scalar arithmetic in a graph as products and polynomials, so that its spelling does not matter."""

from math import isclose
from typing import NamedTuple

import numpy as np
from numpy.polynomial import polynomial as poly
from xdsl.ir import SSAValue

from npu.dialects import nn
from npu.dialects.nn.simplify.matching import holds_all, producer, scalar, shape_of
from npu.dialects.tensors import Array, Shape, is_float, spec_of

_MAX_DEPTH = 6
"""No composite is spelled with deeper arithmetic, and the bound keeps matching linear."""
_MAX_DEGREE = 3
_F32_ROUNDING = 2**-23


class Factor(NamedTuple):
    """`value ** exponent`. It is broadcast from `shape`, which differs from the value's own after a reshape."""

    value: SSAValue
    exponent: float
    shape: Shape


class Product(NamedTuple):
    coefficient: float
    factors: list[Factor]


def _unwidened(value: SSAValue) -> SSAValue:
    cast = producer(value, nn.Cast)
    return cast.operands[0] if cast and holds_all(cast.spec.dtype, cast.operand_specs[0].dtype) else value


def same(a: SSAValue, b: SSAValue, depth: int = _MAX_DEPTH) -> bool:
    """Whether two values hold the same numbers because they are computed alike."""
    a, b = _unwidened(a), _unwidened(b)
    if a is b:
        return True
    first, second = a.owner, b.owner
    if not (depth and isinstance(first, nn.ComputeOp) and isinstance(second, nn.ComputeOp)):
        numbers = [x for value in (a, b) if is_float(spec_of(value.type).dtype) and (x := scalar(value)) is not None]
        if len(numbers) == 2:  # torch-mlir takes a norm's mean twice, with its count rounded from two types.
            return isclose(*numbers, rel_tol=_F32_ROUNDING)
        return nn.constant_value(a) is not None and nn.constant_value(a) == nn.constant_value(b)
    if first.operator != second.operator or len(first.operands) != len(second.operands):
        return False
    if a.type != b.type and not (is_float(first.spec.dtype) and is_float(second.spec.dtype)):
        return False  # Integers wrap and truncate, so the same op on widened ones gives other numbers.
    return all(same(x, y, depth - 1) for x, y in zip(first.operands, second.operands, strict=True))


def product_of(value: SSAValue, full_size: int) -> Product:
    """A value as a product, opened up as far as its parts have no other users.

    A value of fewer than `full_size` elements is a statistic, whose reshapes and float casts are looked through.
    """
    coefficient = 1.0
    factors: list[Factor] = []

    def visit(part: SSAValue, exponent: float, shape: Shape | None, depth: int) -> None:
        nonlocal coefficient
        if (number := scalar(part)) is not None:
            with np.errstate(all="ignore"):
                coefficient *= float(np.float64(number) ** exponent)
            return
        opens = depth < _MAX_DEPTH and (depth == 0 or part.has_one_use())
        if opens and (inner := _powers(part, exponent, full_size)):
            outer = shape_of(part) if shape is None and producer(part, nn.Reshape) else shape
            for operand, power in inner:
                visit(operand, power, outer, depth + 1)
        else:
            factors.append(Factor(part, exponent, shape_of(part) if shape is None else shape))

    visit(value, 1, None, 0)
    return Product(coefficient, factors)


def _powers(value: SSAValue, exponent: float, full_size: int) -> list[tuple[SSAValue, float]]:
    """`value ** exponent` as powers of the operands of its op, or nothing."""
    op = value.owner
    if not isinstance(op, nn.ComputeOp):
        return []
    cls, first = op.operator_class, op.operands[0]
    if cls in (nn.Reshape, nn.Cast):
        return [(first, exponent)] if op.spec.size < full_size and is_float(spec_of(first.type).dtype) else []
    if exponent % 1:  # the root of a product is not the product of the roots
        return []
    if cls in (nn.Mul, nn.Div):
        return [(first, exponent), (op.operands[1], exponent if cls is nn.Mul else -exponent)]
    power = 0.5 if cls is nn.Sqrt else scalar(op.operands[1]) if cls is nn.Pow else None
    return [] if power is None else [(first, exponent * power)]


def polynomial_in(x: SSAValue, value: SSAValue, depth: int = _MAX_DEPTH) -> Array | None:
    """The coefficients of `value` as a polynomial in `x`, lowest power first."""
    if same(value, x):
        return np.array([0.0, 1.0])
    if (number := scalar(value)) is not None:
        return np.array([number]) if np.isfinite(number) else None
    op = producer(value, nn.Add, nn.Mul, nn.Div, nn.Pow)
    if op is None or depth == 0:
        return None
    a, b = (polynomial_in(x, operand, depth - 1) for operand in op.operands)
    if a is None or b is None:
        return None
    with np.errstate(all="ignore"):
        if op.operator_class in (nn.Add, nn.Mul):
            return poly.polyadd(a, b) if op.operator_class is nn.Add else poly.polymul(a, b)
        if len(b) > 1:
            return None
        if op.operator_class is nn.Div:
            return np.asarray(a / b)
        return poly.polypow(a, int(b[0])) if b[0] in range(_MAX_DEGREE + 1) else None

"""Multiplications and additions by constants, and lazy arithmetic on those constants."""

from typing import NamedTuple

import numpy as np
from xdsl.ir import SSAValue

from npu.dialects import nn
from npu.dialects.nn.data import INLINE_BYTES
from npu.dialects.nn.simplify.matching import moderate_limit, producer, read, shape_of
from npu.dialects.tensors import F64, DType, Shape, is_float, wide


class ScaleOrShift(NamedTuple):
    """`op` is `x * constant` or `x + constant`. The constant has the wide type, so that it is rounded only once."""

    op: nn.ComputeOp
    x: SSAValue
    constant: nn.Constant


def scaling(value: SSAValue) -> ScaleOrShift | None:
    """`value` as a product with a moderate constant."""
    return _step(producer(value, nn.Mul, nn.Div), scales=True)


def shifting(value: SSAValue) -> ScaleOrShift | None:
    """`value` as a sum with a moderate constant."""
    return _step(producer(value, nn.Add, nn.Sub), scales=False)


def _step(op: nn.ComputeOp | None, scales: bool) -> ScaleOrShift | None:
    if op is None or not is_float(op.spec.dtype):
        return None
    x, other = op.operands
    inverse = op.operator_class in (nn.Div, nn.Sub)
    if not inverse and nn.constant_value(other) is None:
        x, other = other, x
    constant = nn.constant_value(other)
    if constant is None or shape_of(x) != op.spec.shape or not may_replace(other):
        return None
    constant = cast(constant, wide(op.spec.dtype))
    if inverse:
        neutral = nn.constant_of(np.array(scales, constant.spec.dtype))
        constant = nn.derive(op.operator, neutral, constant)
    return ScaleOrShift(op, x, constant) if is_moderate(constant, op.spec.dtype, scales) else None


def may_replace(value: SSAValue) -> bool:
    """Whether a constant can be swapped for a changed copy without storing it twice.

    Vectors are exempt: they are biases and gains, which are tiny beside the weights they go with.
    """
    constant = nn.constant_value(value)
    if constant is None:
        return False
    spec = constant.spec
    return value.has_one_use() or spec.nbytes <= INLINE_BYTES or spec.size in spec.shape or constant.splat() is not None


def is_moderate(constant: nn.Constant, dtype: DType, scales: bool) -> bool:
    """Whether a constant uses at most half of the exponent range, so that moving it makes nothing overflow or vanish.

    That rules out masks, whose huge values must not be mixed with ordinary ones.
    """
    array = read(constant)
    if array is None:
        return False
    largest, limit = float(np.abs(array).max().astype(F64)), moderate_limit(dtype)
    return (1 / limit if scales else 0) <= largest <= limit


def cast(constant: nn.Constant, dtype: DType) -> nn.Constant:
    return constant if constant.spec.dtype == dtype else nn.derive(nn.Cast(dtype), constant)


def reshape(constant: nn.Constant, shape: Shape) -> nn.Constant:
    return constant if constant.spec.shape == shape else nn.derive(nn.Reshape(shape), constant)


def combine(operator: nn.Operator, constant: nn.Constant, other: nn.Constant) -> nn.Constant:
    """`operator(constant, other)` computed in the type of `other`, and given in the type of `constant`."""
    return cast(nn.derive(operator, cast(constant, other.spec.dtype), other), constant.spec.dtype)

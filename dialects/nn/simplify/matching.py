"""Questions that rewrites ask about values."""

import math
from typing import Any, TypeVar

import ml_dtypes
import numpy as np
from xdsl.ir import SSAValue

from npu.dialects.errors import NpuError
from npu.dialects.nn.builder import Builder
from npu.dialects.nn.data import Constant, raw_bytes
from npu.dialects.nn.elementwise import Add, And, Compare, Maximum, Minimum, Mul, Or
from npu.dialects.nn.movement import Broadcast, Reshape
from npu.dialects.nn.operator import Operator
from npu.dialects.nn.ops import ComputeOp, constant_value
from npu.dialects.tensors import BOOL, Array, DType, Shape, is_float, spec_of

OperatorT = TypeVar("OperatorT", bound=Operator)

COMMUTATIVE = frozenset([Add(), Mul(), Maximum(), Minimum(), And(), Or(), Compare("eq"), Compare("ne")])
_MAX_READ_BYTES = 16 << 20
"""Masks and per-channel constants are read to decide a rewrite; anything larger is not worth the time."""


def shape_of(value: SSAValue) -> Shape:
    return spec_of(value.type).shape


def producer(value: SSAValue, *classes: type) -> ComputeOp | None:
    """The op that defines a value, if its operator is of one of the classes."""
    op = value.owner
    return op if isinstance(op, ComputeOp) and issubclass(op.operator_class, classes) else None


def match(value: SSAValue, cls: type[OperatorT]) -> tuple[OperatorT, tuple[SSAValue, ...]] | None:
    """The operator and the operands that define a value, if the operator is a `cls`."""
    op = value.owner
    if isinstance(op, ComputeOp) and isinstance(operator := op.operator, cls):
        return operator, tuple(op.operands)
    return None


def read(constant: Constant | None) -> Array | None:
    """A constant's elements, unless it is very large or its weights file is not at hand."""
    if constant is None or constant.spec.nbytes > _MAX_READ_BYTES:
        return None
    try:
        return constant.array()
    except NpuError:
        return None


def uniform(value: SSAValue) -> Array | None:
    """The one element, bit for bit, that fills a constant."""
    constant = constant_value(value)
    if constant is None:
        return None
    if (splat := constant.splat()) is not None:
        return splat
    array = read(constant)
    if array is None or array.flat[0].tobytes() != array.flat[-1].tobytes():
        return None
    bits = raw_bytes(array).view(f"u{array.itemsize}")
    return np.asarray(array.flat[0]) if (bits == bits[0]).all() else None


def scalar(value: SSAValue) -> float | None:
    """The number that a constant of one element holds."""
    constant = constant_value(value)
    element = uniform(value) if constant is not None and constant.spec.size == 1 else None
    return None if element is None else float(element)


def float_format(dtype: DType) -> "np.finfo[Any]":
    """NumPy's `finfo`, which also knows bf16."""
    return ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]


def moderate_limit(dtype: DType) -> float:
    """The magnitude up to which two floats can be added or multiplied without overflow."""
    return math.sqrt(float(float_format(dtype).max))


def holds_all(target: DType, source: DType) -> bool:
    """Whether a cast from `source` to `target` keeps every value."""
    if source in (target, BOOL) or target == BOOL:
        return source in (target, BOOL)
    if not is_float(target):
        return not is_float(source) and np.can_cast(source, target)
    room = float_format(target)
    if not is_float(source):
        return int(np.iinfo(source).max) <= 2 << int(room.nmant)
    needed = float_format(source)
    return bool(needed.nmant <= room.nmant and needed.maxexp <= room.maxexp)


def reshaped(build: Builder, value: SSAValue, shape: Shape) -> SSAValue:
    return value if shape_of(value) == shape else build(Reshape(shape), value)


def broadcast(build: Builder, value: SSAValue, shape: Shape) -> SSAValue:
    return value if shape_of(value) == shape else build(Broadcast(shape), value)

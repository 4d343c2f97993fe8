"""Operators whose results are known at compile time."""

import math

import numpy as np

from npu.compiler.frontends.onnx.elements import dtype_of
from npu.compiler.frontends.onnx.model import LazyArray
from npu.compiler.frontends.onnx.table import converts
from npu.compiler.frontends.onnx.tensor import Tensor, cast, compare, constant, ints
from npu.compiler.frontends.onnx.views import broadcast, reshape
from npu.dialects.errors import NpuError
from npu.dialects.tensors import F32, I64, Shape, is_float, wide

_MAX_RANGE = 1 << 27
"""A range is built in memory at once, so a mistaken limit must not be able to exhaust it."""


@converts("Constant")
def literal(
    *,
    value: LazyArray | None = None,
    value_int: int | None = None,
    value_ints: Shape | None = None,
    value_float: float | None = None,
    value_floats: tuple[float, ...] | None = None,
) -> Tensor:
    if value is not None:
        return constant(value())
    for given, dtype in ((value_int, I64), (value_ints, I64), (value_float, F32), (value_floats, F32)):
        if given is not None:
            return constant(given, dtype)
    raise NpuError("the node is malformed: it has no value")


@converts("ConstantOfShape")
def constant_of_shape(shape: Tensor, *, value: LazyArray | None = None) -> Tensor:
    return broadcast(constant(value().reshape(())) if value else constant(0, F32), ints(shape, "the shape"))


@converts("Shape")
def shape_of(x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    return constant(x.shape[start:end], I64)


@converts("Size")
def size_of(x: Tensor) -> Tensor:
    return constant(x.spec.size, I64)


@converts("Range")
def arange(start: Tensor, limit: Tensor, delta: Tensor, *, stash_type: int = 1) -> Tensor:
    first, stop, step = (x.array("the range").item() for x in (start, limit, delta))
    count = max(0, math.ceil((stop - first) / step))
    if count > _MAX_RANGE:
        raise NpuError(f"a range of {count} elements is longer than the limit of {_MAX_RANGE}")
    steps = np.arange(count, dtype=wide(start.dtype) if is_float(start.dtype) else I64)
    return constant(first + steps * step, start.dtype)


def diagonals(rows: int, columns: int) -> Tensor:
    """For each element of a matrix, how far above the main diagonal it lies."""
    return constant(np.arange(columns), I64) - reshape(constant(np.arange(rows), I64), (rows, 1))


@converts("EyeLike")
def eye_like(x: Tensor, *, dtype: int | None = None, k: int = 0) -> Tensor:
    return cast(compare(diagonals(*x.shape), "eq", k), x.dtype if dtype is None else dtype_of(dtype))


@converts("NonZero")
def non_zero(x: Tensor) -> Tensor:
    return constant(np.array(np.nonzero(np.atleast_1d(x.data()))), I64)

"""Recognizes the constants that need no storage, since each element follows from its indices."""

from typing import NamedTuple

import numpy as np

from npu.dialects import nn
from npu.dialects.tensors import F32, Shape, is_integer

EXACT_IN_F32 = 1 << 24
"""fp32 holds every integer up to this."""


class AffineForm(NamedTuple):
    """The element at `point` is `first + sum(point[axis] * steps[axis])`."""

    first: float
    steps: Shape


def affine_form(constant: nn.Constant) -> AffineForm | None:
    """For integers that are affine in their indices, and for one finite number of any type."""
    shape = constant.spec.shape
    if (splat := constant.splat()) is not None:
        return AffineForm(number, (0,) * len(shape)) if np.isfinite(number := float(splat.astype(F32))) else None
    if not is_integer(constant.spec.dtype):
        return None
    # A sum of a row and a column is not worked out, since it can be far larger than both.
    is_sum = isinstance(constant, nn.Recipe) and constant.operator == nn.Add()
    if isinstance(constant, nn.Recipe) and is_sum and all(parts := list(map(affine_form, constant.operands))):
        steps = [np.array((0,) * (len(shape) - len(part.steps)) + part.steps) for part in parts if part]
        return AffineForm(sum(part.first for part in parts if part), tuple(np.sum(steps, 0).tolist()))
    array = constant.array().astype(np.int64)
    differences = [np.diff(array, axis=axis) for axis in range(array.ndim)]
    if np.abs(array).max() > EXACT_IN_F32 or any(x.size and x.min() != x.max() for x in differences):
        return None
    return AffineForm(float(array.flat[0]), tuple(int(x.flat[0]) if x.size else 0 for x in differences))

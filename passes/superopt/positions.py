"""Positions along an axis, which Trainium counts in fp32."""

import numpy as np
from xdsl.ir import SSAValue

from npu.dialects import nn
from npu.dialects.errors import NpuError
from npu.dialects.tensors import F32, I32, Array
from npu.passes.superopt.ramps import EXACT_IN_F32


def in_f32(build: nn.Builder, numbers: float | Array) -> SSAValue:
    """An array is of integers, and stays so, so that `iota` can make it."""
    return build.cast(build.constant(np.array(numbers, I32 if np.ndim(numbers) else F32)), F32)


def positions(build: nn.Builder, length: int) -> SSAValue:
    if length > EXACT_IN_F32:
        raise NpuError(f"Trainium counts positions in fp32, up to {EXACT_IN_F32}, but this axis has {length}; split it")
    return in_f32(build, np.arange(length))


def from_start(build: nn.Builder, at: SSAValue, length: int) -> SSAValue:
    """A negative position counts from the end."""
    is_negative = build(nn.Cast(F32), build(nn.Compare("lt"), at, in_f32(build, 0)))
    return build(nn.Add(), at, build(nn.Mul(), is_negative, in_f32(build, length)))

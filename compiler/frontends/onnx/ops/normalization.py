"""Softmax and the norms. Gains and biases are ops of their own, which later passes can fold into weights."""

from math import prod
from typing import Literal

from npu.compiler.frontends.onnx import views
from npu.compiler.frontends.onnx.elements import dtype_of
from npu.compiler.frontends.onnx.ops import reductions
from npu.compiler.frontends.onnx.ops.arithmetic import log1p
from npu.compiler.frontends.onnx.table import converts
from npu.compiler.frontends.onnx.tensor import Tensor, apply, cast, compare, select, widened
from npu.dialects import nn
from npu.dialects.tensors import F16, Shape, wide

_SINGLE_AXIS_OPSET = 13
"""Before this, softmax and its kin work on all the axes from `axis` on."""
_LONGEST_F16_ROW = 65504


def _axes_from(x: Tensor, axis: int) -> Shape:
    return tuple(range(x.axis(axis), x.rank))


def _softmax_axes(x: Tensor, axis: int | None, opset: int) -> Shape:
    if opset < _SINGLE_AXIS_OPSET:
        return _axes_from(x, min(1, x.rank - 1) if axis is None else axis)
    return (x.axis(-1 if axis is None else axis),)


def _per_channel(x: Tensor, gain: Tensor, bias: Tensor) -> Tensor:
    return x * views.along(cast(gain, x.dtype), 1, x.rank) + views.along(cast(bias, x.dtype), 1, x.rank)


@converts("Softmax")
def softmax(x: Tensor, *, axis: int | None = None, opset: int) -> Tensor:
    """In fp16 it rounds where the standard's definition does, unless a row is so long that its sum could overflow."""
    axes = _softmax_axes(x, axis, opset)
    stepwise = x.dtype == F16 and prod(x.shape[i] for i in axes) <= _LONGEST_F16_ROW
    return apply(nn.Softmax(axes, stepwise), x)


@converts("LogSoftmax")
def log_softmax(x: Tensor, *, axis: int | None = None, opset: int) -> Tensor:
    axes = _softmax_axes(x, axis, opset)
    shifted = widened(x) - widened(reductions.reduced("max", x, axes))
    # A peak's own term is 1, beside which the others would be rounded away.
    others = reductions.total(select(compare(shifted, "ne", 0), apply(nn.Exp(), shifted), 0), axes)
    peaks = reductions.total(cast(compare(shifted, "eq", 0), shifted.dtype), axes)
    return cast(shifted - log1p(others + (peaks - 1)), x.dtype)


@converts("Hardmax")
def hardmax(x: Tensor, *, axis: int | None = None, opset: int) -> Tensor:
    axes = _softmax_axes(x, axis, opset)
    first = axes[0]
    rows = views.reshape(x, (*x.shape[:first], prod(x.shape[i] for i in axes), *x.shape[axes[-1] + 1 :]))
    positions = reductions.positions(rows, first)
    winner = cast(reductions.arg_extreme("max", rows, axis=first), positions.dtype)
    return views.reshape(cast(compare(winner, "eq", positions), x.dtype), x.shape)


@converts("LayerNormalization")
def layer_norm(
    x: Tensor,
    gain: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    outputs: int,
) -> list[Tensor]:
    axes = _axes_from(x, axis)
    y = apply(nn.LayerNorm(axes, epsilon), x) * gain
    results = [y + bias if bias else y]
    if outputs > 1:
        stashed = cast(x, dtype_of(stash_type))
        mean = reductions.mean(stashed, axes)
        centred = stashed - mean
        results += [mean, mean.like(1) / apply(nn.Sqrt(), reductions.mean(centred * centred, axes) + epsilon)]
    return results


@converts("RMSNormalization")
def rms_norm(x: Tensor, gain: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1) -> Tensor:
    return cast(apply(nn.RmsNorm(_axes_from(x, axis), epsilon), x), gain.dtype) * gain


@converts("InstanceNormalization")
def instance_norm(x: Tensor, gain: Tensor, bias: Tensor, *, epsilon: float = 1e-5) -> Tensor:
    return _per_channel(apply(nn.LayerNorm(_axes_from(x, 2), epsilon), x), gain, bias)


@converts("GroupNormalization")
def group_norm(
    x: Tensor, gain: Tensor, bias: Tensor, *, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    """Opset 18 has a gain and a bias for each group; later opsets have them for each channel."""
    channels = x.shape[1]
    groups = views.reshape(x, views.replaced(x.shape, 1, num_groups, channels // num_groups))
    y = views.reshape(apply(nn.LayerNorm(_axes_from(groups, 2), epsilon), groups), x.shape)
    return _per_channel(y, *(views.repeat(v, 0, channels // v.shape[0]) for v in (gain, bias)))


@converts("BatchNormalization")
def batch_norm(
    x: Tensor,
    gain: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: Literal[1] = 1,
    training_mode: Literal[0] = 0,
) -> Tensor:
    gain, bias, mean, variance = (cast(v, wide(x.dtype)) for v in (gain, bias, mean, variance))
    factor = gain / apply(nn.Sqrt(), variance + epsilon)
    return _per_channel(x, factor, bias - mean * factor)


@converts("LpNormalization")
def lp_norm(x: Tensor, *, axis: int = -1, p: Literal[1, 2] = 2) -> Tensor:
    norm = cast((reductions.l1_norm if p == 1 else reductions.l2_norm)(x, (x.axis(axis),)), x.dtype)
    return x / select(compare(norm, "ne", 0), norm, 1)


@converts("LRN")
def local_response_norm(x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0) -> Tensor:
    ones, zeros = (1,) * (x.rank - 1), (0,) * (x.rank - 2)
    pads = ((size - 1) // 2, *zeros, size // 2, *zeros)
    y = widened(x)
    energy = apply(nn.Pool("sum", (size, *ones[1:]), ones, ones, pads, scale=alpha / size), y * y)
    return cast(y * apply(nn.Pow(), energy + bias, y.like(-beta)), x.dtype)

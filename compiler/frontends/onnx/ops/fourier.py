"""Fourier transforms, as products with a constant matrix. The last axis holds real and imaginary parts."""

import numpy as np

from npu.compiler.frontends.onnx import views
from npu.compiler.frontends.onnx.ops.convolution import conv
from npu.compiler.frontends.onnx.ops.products import matmul
from npu.compiler.frontends.onnx.table import converts
from npu.compiler.frontends.onnx.tensor import Tensor, ints
from npu.dialects.errors import NpuError
from npu.dialects.tensors import Array

_AXIS_INPUT_OPSET = 20
_MAX_LENGTH = 4096


def _basis(length: int, inputs: int, parts: int, outputs: int, sign: int = -1) -> Array:
    """What each part of each input gives to each part of each output: inputs x parts x outputs x 2."""
    if not 0 < length <= _MAX_LENGTH:
        raise NpuError(f"a transform of {length} points is outside the limit of {_MAX_LENGTH}")
    angles = sign * 2 * np.pi / length * (np.outer(np.arange(inputs), np.arange(outputs)) % length)
    cos, sin = np.cos(angles), np.sin(angles)
    return np.stack([np.stack([cos, sin], -1), np.stack([-sin, cos], -1)][:parts], 1)


@converts("DFT")
def dft(
    x: Tensor,
    length: Tensor | None = None,
    axis: Tensor | int | None = None,
    *,
    inverse: int = 0,
    onesided: int = 0,
    opset: int,
) -> Tensor:
    """The inverse of a one-sided spectrum is real, and there each bin but the ends stands for its mirror image too."""
    if axis is None:
        axis = 1 if opset < _AXIS_INPUT_OPSET else -2
    along = x.axis(*ints(axis, "the axis")) if isinstance(axis, Tensor) else x.axis(axis)
    given, parts, to_real = x.shape[along], x.shape[-1], inverse and onesided
    (points,) = ints(length, "the length") if length else (2 * (given - 1) if to_real else given,)
    bins = points // 2 + 1 if onesided else points
    used = min(given, bins if inverse else points)
    basis = _basis(points, used, parts, points, 1) / points if inverse else _basis(points, used, parts, bins)
    if to_real:
        basis = basis[..., :1] * np.where(2 * np.arange(used) % points, 2, 1).reshape(-1, 1, 1, 1)
    order = [*(i for i in range(x.rank - 1) if i != along), along, x.rank - 1]
    rows = views.transpose(views.sliced(x, {along: range(used)}), order)
    y = matmul(views.reshape(rows, (*rows.shape[:-2], used * parts)), x.like(basis.reshape(used * parts, -1)))
    return views.transpose(views.reshape(y, rows.shape[:-2] + basis.shape[2:]), np.argsort(order).tolist())


@converts("STFT")
def stft(
    signal: Tensor, step: Tensor, window: Tensor | None = None, length: Tensor | None = None, *, onesided: int = 1
) -> Tensor:
    """A strided convolution, with a filter for each part of each bin."""
    (points,) = ints(length, "the frame length") if length else window.shape if window else signal.shape[1:2]
    batch, samples, *rest = signal.shape
    parts, bins = rest[0] if rest else 1, points // 2 + 1 if onesided else points
    filters = signal.like(_basis(points, points, parts, bins).reshape(points, parts, -1).T)
    channels = views.transpose(views.reshape(signal, (batch, samples, parts)), (0, 2, 1))
    y = conv(channels, filters * window if window else filters, strides=ints(step, "the frame step"))
    return views.reshape(views.transpose(y, (0, 2, 1)), (batch, y.shape[2], bins, 2))

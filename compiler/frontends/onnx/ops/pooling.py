"""Pooling over windows and over whole images."""

from functools import reduce
from math import prod

import numpy as np

from npu.compiler.frontends.onnx import views
from npu.compiler.frontends.onnx.ops import reductions
from npu.compiler.frontends.onnx.ops.sliding import AutoPad, auto_padded, explicit_window
from npu.compiler.frontends.onnx.table import converts
from npu.compiler.frontends.onnx.tensor import Tensor, apply, compare, constant, select
from npu.dialects import nn
from npu.dialects.errors import NpuError
from npu.dialects.nn.windows import Window
from npu.dialects.tensors import I64, Array, Shape


def _rounded_up(window: Window, image: Shape) -> Window:
    """`ceil_mode` as more padding at the end. A last window that would start in the padding is not taken."""
    rank, ends = len(image), []
    for i, (size, stride, span) in enumerate(zip(image, window.strides, window.spans, strict=True)):
        before, after = window.pads[i], window.pads[rank + i]
        last = -(-(size + before + after - span) // stride) * stride
        if last >= size + before:
            last -= stride
        ends.append(max(0, last + span - size - before))
    return window._replace(pads=(*window.pads[:rank], *ends))


def _applied(window: Window, image: Shape, ceil_mode: int) -> Window:
    return (_rounded_up(window, image) if ceil_mode else window).trimmed(image)


def _term_counts(window: Window, image: Shape, counted_pads: Shape) -> Array:
    """How many elements each position of the window averages."""
    rank, counts = len(image), []
    for i, positions in enumerate(window.positions(image)):
        starts = np.arange(positions)[:, None] * window.strides[i] - window.pads[i]
        taps = starts + np.arange(window.size[i]) * window.dilations[i]
        counts.append(((taps >= -counted_pads[i]) & (taps < image[i] + counted_pads[rank + i])).sum(axis=1))
    return np.asarray(reduce(np.multiply.outer, counts))


@converts("MaxPool")
def max_pool(
    x: Tensor,
    *,
    kernel_shape: Shape,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    dilations: Shape = (),
    pads: Shape = (),
    storage_order: int = 0,
    strides: Shape = (),
    outputs: int,
) -> list[Tensor]:
    window = auto_padded(explicit_window(kernel_shape, strides, dilations, pads), x.shape[2:], auto_pad)
    window = _applied(window, x.shape[2:], ceil_mode)
    peaks = apply(nn.Pool("max", *window), x)
    return [peaks, _places_of(peaks, x, window, column_major=bool(storage_order))] if outputs > 1 else [peaks]


def _places_of(peaks: Tensor, x: Tensor, window: Window, column_major: bool) -> Tensor:
    """The flat index in `x` of the first element of each window that equals its peak."""
    image, rank = x.shape[2:], x.rank - 2
    numbers = window.slide(np.arange(prod(image)).reshape(image, order="F" if column_major else "C"), -1)
    padded = views.pad(x, (0, 0, *window.pads[:rank], 0, 0, *window.pads[rank:]))
    found = constant(numbers.reshape(*peaks.shape[2:], -1).max(-1), I64)
    for tap in reversed(list(np.ndindex(window.size))):
        steps = zip(tap, window.dilations, window.strides, peaks.shape[2:], strict=True)
        ranges = {axis: range(k * gap, k * gap + n * step, step) for axis, (k, gap, step, n) in enumerate(steps, 2)}
        number = constant(numbers[(..., *tap)], I64)
        hit = apply(nn.And(), compare(views.sliced(padded, ranges), "eq", peaks), compare(number, "ge", 0))
        found = select(hit, number, found)
    return found + np.arange(prod(x.shape[:2])).reshape(*x.shape[:2], *(1,) * rank) * prod(image)


@converts("AveragePool")
def average_pool(
    x: Tensor,
    *,
    kernel_shape: Shape,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Shape = (),
    pads: Shape = (),
    strides: Shape = (),
) -> Tensor:
    image = x.shape[2:]
    given = auto_padded(explicit_window(kernel_shape, strides, dilations, pads), image, auto_pad)
    window = _applied(given, image, ceil_mode)
    counted = _rounded_up(given, image) if ceil_mode else given
    counts = _term_counts(counted, image, given.pads if count_include_pad else (0,) * len(given.pads))
    most = max(1, int(counts.max()))
    # A window that covers the whole image is a global pool, which is how PyTorch and onnxruntime take it.
    overhangs = counts.min() < prod(given.size) and any(span < n for span, n in zip(given.spans, image, strict=True))
    if count_include_pad and not pads and auto_pad in ("NOTSET", "") and overhangs:
        raise NpuError(
            "without `pads`, the standard's reference counts what the last window overhangs and onnxruntime does not; "
            "give pads of 0 to leave it out"
        )
    if window.size == image and not any(window.pads) and counts.size == 1 and most == prod(image):
        return global_average_pool(x)
    y = apply(nn.Pool("sum", *window, scale=1 / most), x)
    return y if counts.min() == most else y * (most / np.maximum(counts, 1))


@converts("LpPool")
def lp_pool(
    x: Tensor,
    *,
    kernel_shape: Shape,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    dilations: Shape = (),
    p: int = 2,
    pads: Shape = (),
    strides: Shape = (),
) -> Tensor:
    window = auto_padded(explicit_window(kernel_shape, strides, dilations, pads), x.shape[2:], auto_pad)
    powers = apply(nn.Pow(), apply(nn.Abs(), x), x.like(p))
    sums = apply(nn.Pool("sum", *_applied(window, x.shape[2:], ceil_mode)), powers)
    return apply(nn.Pow(), sums, x.like(1 / p))


@converts("GlobalAveragePool")
def global_average_pool(x: Tensor) -> Tensor:
    return reductions.mean(x, tuple(range(2, x.rank)))


@converts("GlobalLpPool")
def global_lp_pool(x: Tensor, *, p: int = 2) -> Tensor:
    return lp_pool(x, kernel_shape=x.shape[2:], p=p)


@converts("GlobalMaxPool")
def global_max_pool(x: Tensor) -> Tensor:
    return reductions.reduced("max", x, tuple(range(2, x.rank)))

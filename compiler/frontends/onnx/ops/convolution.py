"""Convolutions of every rank, plain and transposed, in terms of the two-dimensional one."""

from math import prod

import numpy as np

from npu.compiler.frontends.onnx import views
from npu.compiler.frontends.onnx.ops.sliding import AutoPad, auto_padded, explicit_window, halves
from npu.compiler.frontends.onnx.table import converts
from npu.compiler.frontends.onnx.tensor import Tensor, apply, ints
from npu.dialects import nn
from npu.dialects.errors import NpuError
from npu.dialects.nn.windows import Window, flat_pads
from npu.dialects.tensors import Shape


@converts("Conv")
def conv(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Shape = (),
    group: int = 1,
    kernel_shape: Shape = (),
    pads: Shape = (),
    strides: Shape = (),
) -> Tensor:
    window = auto_padded(explicit_window(w.shape[2:], strides, dilations, pads), x.shape[2:], auto_pad)
    return _convolve(x, w, bias, window, group)


def _convolve(x: Tensor, w: Tensor, bias: Tensor | None, window: Window, groups: int) -> Tensor:
    start = views.along(bias, 1, 4) if bias else None
    match x.rank:
        case 3:
            row, filters = (views.reshape(v, (*v.shape[:2], 1, v.shape[2])) for v in (x, w))
            pads = (0, window.pads[0], 0, window.pads[1])
            flat = Window((1, *window.size), (1, *window.strides), (1, *window.dilations), pads)
            return views.drop_axes(_planar(row, filters, start, flat, groups), (2,))
        case 4:
            return _planar(x, w, start, window, groups)
        case 5:
            return _volumetric(x, w, start, window, groups)
    raise NpuError(f"the input must have 1 to 3 spatial axes, but is {x.spec}")


def _planar(x: Tensor, w: Tensor, start: Tensor | None, window: Window, groups: int) -> Tensor:
    return apply(nn.Conv(window.strides, window.dilations, window.pads, groups), x, w, *filter(None, [start]))


def _volumetric(x: Tensor, w: Tensor, start: Tensor | None, window: Window, groups: int) -> Tensor:
    """Depth joins the batch, and each plane of the filters adds one convolution to the sum of those before it."""
    depth, stride = window.positions(x.shape[2:])[0], window.strides[0]
    plane = Window(window.size[1:], window.strides[1:], window.dilations[1:], window.pads[1:3] + window.pads[4:])
    frames = views.transpose(views.pad_axis(x, 2, window.pads[0], window.pads[3]), (0, 2, 1, 3, 4))
    for tap in range(window.size[0]):
        first = tap * window.dilations[0]
        images = views.sliced(frames, {1: range(first, first + depth * stride, stride)})
        images = views.reshape(images, (x.shape[0] * depth, *images.shape[2:]))
        start = _planar(images, views.take(w, np.array(tap), 2), start, plane, groups)
    assert start is not None
    return views.transpose(views.reshape(start, (x.shape[0], depth, *start.shape[1:])), (0, 2, 1, 3, 4))


@converts("ConvTranspose")
def conv_transpose(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Shape = (),
    group: int = 1,
    kernel_shape: Shape = (),
    output_padding: Shape = (),
    output_shape: Shape = (),
    pads: Shape = (),
    strides: Shape = (),
) -> Tensor:
    """A plain convolution gives each phase of the stride as channels, which are then interleaved.

    That does none of the multiplications by zero that spreading the input out would.
    """
    window, image = explicit_window(w.shape[2:], strides, dilations, pads), x.shape[2:]
    rank, strides = len(image), window.strides
    extra = output_padding or (0,) * rank
    full = [(n - 1) * s + span + more for n, s, span, more in zip(image, strides, window.spans, extra, strict=True)]
    crops = window.pads
    if output_shape or auto_pad.startswith("SAME"):
        wanted = output_shape[-rank:] or [n * s for n, s in zip(image, strides, strict=True)]
        excess = [have - want for have, want in zip(full, wanted, strict=True)]
        crops = halves([max(0, n) for n in excess], larger_last=auto_pad == "SAME_UPPER")
        crops = crops[:rank] + tuple(n - before for n, before in zip(excess, crops, strict=False))

    filters = _phase_filters(w, window, group)
    margins, kept = [], {}
    for i, stride in enumerate(strides):
        start, stop = crops[i], full[i] - crops[rank + i]
        first, last = start // stride, -(-stop // stride)
        margins.append((filters.shape[2 + i] - 1 - first, last - image[i]))
        kept[2 + i] = range(start - first * stride, stop - first * stride)
    bias = views.repeat(bias, 0, filters.shape[0] // bias.shape[0]) if bias else None
    phases = _convolve(x, filters, bias, explicit_window(filters.shape[2:], (), (), flat_pads(margins)), group)
    return views.sliced(_interleave(phases, strides), kept)


@converts("Col2Im")
def col2im(
    columns: Tensor, image: Tensor, block: Tensor, *, dilations: Shape = (), pads: Shape = (), strides: Shape = ()
) -> Tensor:
    """A transposed convolution of each channel alone, whose filters each put one element of a block in its place."""
    window = explicit_window(ints(block, "the block"), strides, dilations, pads)
    sizes, taps = ints(image, "the image's shape"), prod(window.size)
    channels = columns.shape[1] // taps
    filters = columns.like(np.tile(np.eye(taps), (channels, 1)).reshape(-1, 1, *window.size))
    blocks = views.reshape(columns, (*columns.shape[:2], *window.positions(sizes)))
    y = conv_transpose(blocks, filters, dilations=dilations, group=channels, strides=strides)
    margins = [(-window.pads[i], size + window.pads[i] - y.shape[2 + i]) for i, size in enumerate(sizes)]
    return views.pad(y, flat_pads([(0, 0), (0, 0), *margins]))


def _phase_filters(w: Tensor, window: Window, groups: int) -> Tensor:
    """Filters with an output channel for each of the original's and each phase, from `inputs x outputs x taps`."""
    rank, (inputs, outputs) = len(window.size), w.shape[:2]
    for i in reversed(range(rank)):
        axis, stride, dilation = 2 + i, window.strides[i], window.dilations[i]
        taps = -(-window.spans[i] // stride)
        # The offset that each phase and tap stands for; where the filter has nothing, the zero appended to it.
        offsets = np.arange(stride)[:, None] + stride * np.arange(taps)[::-1]
        present = (offsets % dilation == 0) & (offsets < window.spans[i])
        w = views.take(views.pad_axis(w, axis, 0, 1), np.where(present, offsets // dilation, window.size[i]), axis)
    w = views.reshape(w, (groups, inputs // groups, outputs, *w.shape[2:]))
    w = views.transpose(w, (0, 2, *range(3, w.rank, 2), 1, *range(4, w.rank, 2)))
    return views.reshape(w, (prod(w.shape[: 2 + rank]), *w.shape[2 + rank :]))


def _interleave(phases: Tensor, strides: Shape) -> Tensor:
    rank, image = len(strides), phases.shape[2:]
    leading = phases.shape[0], phases.shape[1] // prod(strides)
    if max(strides) == 1:
        return phases
    split = views.reshape(phases, (*leading, *strides, *image))
    woven = views.transpose(split, (0, 1, *(axis for i in range(rank) for axis in (2 + rank + i, 2 + i))))
    return views.reshape(woven, (*leading, *(n * s for n, s in zip(image, strides, strict=True))))

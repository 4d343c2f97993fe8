"""The geometry of sliding windows, shared by convolution, pooling and im2col."""

from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np

from npu.dialects.nn.operator import require_length
from npu.dialects.nn.space import Access
from npu.dialects.syntax import require
from npu.dialects.tensors import Array, Shape

_MOST_PADDING = 2
"""Padding is built only while it at most doubles the larger of the data and what the windows read."""


def flat_pads(margins: Sequence[tuple[int, int]]) -> Shape:
    """Pads in ONNX's order: the start of every axis, then the end of every axis."""
    return (*(before for before, _ in margins), *(after for _, after in margins))


def pad(x: Array, pads: Shape, fill: float) -> Array:
    """Pad the last axes of `x`; a negative pad crops."""
    if not any(pads):
        return x
    count = len(pads) // 2
    sizes = x.shape[x.ndim - count :]
    padded = [size + before + after for size, before, after in zip(sizes, pads[:count], pads[count:], strict=True)]
    result = np.full((*x.shape[: x.ndim - count], *padded), fill, x.dtype)
    source = [slice(None)] * (x.ndim - count)
    target = source.copy()
    for size, before, total in zip(sizes, pads[:count], padded, strict=True):
        start = max(0, -before)
        stop = max(start, min(size, total - before))
        source.append(slice(start, stop))
        target.append(slice(start + before, stop + before))
    result[tuple(target)] = x[tuple(source)]
    return result


class Window(NamedTuple):
    """A window that slides over the last axes of a tensor."""

    size: Shape
    strides: Shape
    dilations: Shape
    pads: Shape

    @property
    def spans(self) -> Shape:
        return tuple((size - 1) * dilation + 1 for size, dilation in zip(self.size, self.dilations, strict=True))

    def positions(self, shape: Shape) -> Shape:
        """How many places the window takes along each axis of `shape`."""
        rank = len(shape)
        require_length("the window", self.size, rank, least=1)
        require_length("strides", self.strides, rank, least=1)
        require_length("dilations", self.dilations, rank, least=1)
        require_length("pads", self.pads, 2 * rank)
        counts = tuple(
            (shape[axis] + self.pads[axis] + self.pads[rank + axis] - span) // self.strides[axis] + 1
            for axis, span in enumerate(self.spans)
        )
        require(
            min(counts, default=1) >= 1,
            lambda: f"a window that spans {list(self.spans)} does not fit {list(shape)} with pads {list(self.pads)}",
        )
        return counts

    def trimmed(self, shape: Shape) -> "Window":
        """Without the taps at either end that read padding at every position. At least one tap stays."""
        rank, sizes, margins = len(shape), [], []
        for axis, count in enumerate(self.positions(shape)):
            before, after, gap = self.pads[axis], self.pads[rank + axis], self.dilations[axis]
            last = min(self.size[axis] - 1, max(0, (shape[axis] - 1 + before) // gap))
            first = min(last, max(0, -(((count - 1) * self.strides[axis] - before) // gap)))
            sizes.append(last - first + 1)
            margins.append((before - first * gap, after - (self.size[axis] - 1 - last) * gap))
        return self._replace(size=tuple(sizes), pads=flat_pads(margins))

    def accesses(self, first_axis: int, first_inner: int) -> tuple[Access, ...]:
        return tuple(
            Access(first_axis + i, self.strides[i], -self.pads[i], first_inner + i, self.dilations[i])
            for i in range(len(self.size))
        )

    def slide(self, x: Array, fill: float) -> Array:
        """A view with the window's positions in place of the last axes, followed by the window's own axes."""
        axes = tuple(range(x.ndim - len(self.size), x.ndim))
        image = x.shape[x.ndim - len(axes) :]
        padded = prod(size + self.pads[i] + self.pads[len(axes) + i] for i, size in enumerate(image))
        if padded > _MOST_PADDING * max(prod(image), prod(self.positions(image)) * prod(self.size)):
            return self._gathered(x, image, fill)
        view = np.lib.stride_tricks.sliding_window_view(pad(x, self.pads, fill), self.spans, axes)
        steps = (1,) * axes[0] + self.strides + self.dilations if axes else ()
        return np.asarray(view[tuple(slice(None, None, step) for step in steps)])

    def _gathered(self, x: Array, image: Shape, fill: float) -> Array:
        """What `slide` gives, as a copy in which one element at the end of each axis stands for all its padding."""
        rank, indices = len(image), []
        for axis, count in enumerate(self.positions(image)):
            starts = np.arange(count) * self.strides[axis] - self.pads[axis]
            taps = np.add.outer(starts, np.arange(self.size[axis]) * self.dilations[axis])
            others = [i for i in range(2 * rank) if i % rank != axis]
            indices.append(np.expand_dims(np.where((taps >= 0) & (taps < image[axis]), taps, -1), others))
        index: tuple[Any, ...] = (..., *indices)
        return np.asarray(pad(x, (0,) * rank + (1,) * rank, fill)[index])

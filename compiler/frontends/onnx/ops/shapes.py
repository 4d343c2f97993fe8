"""Operators that rearrange elements in a regular way."""

from math import prod
from typing import Literal

import numpy as np

from npu.compiler.frontends.onnx import views
from npu.compiler.frontends.onnx.table import converts
from npu.compiler.frontends.onnx.tensor import Ints, Tensor, checked_axis, constant, ints
from npu.dialects.errors import NpuError
from npu.dialects.nn.operator import broadcast_shapes
from npu.dialects.tensors import Shape


@converts("Reshape")
def reshape(x: Tensor, shape: Tensor, *, allowzero: int = 0) -> Tensor:
    sizes = [x.shape[i] if n == 0 and not allowzero else n for i, n in enumerate(ints(shape, "the shape"))]
    if sizes.count(-1) == 1 and 0 not in sizes and x.spec.size % prod(sizes) == 0:
        sizes[sizes.index(-1)] = x.spec.size // -prod(sizes)
    return views.reshape(x, sizes)


@converts("Flatten")
def flatten(x: Tensor, *, axis: int = 1) -> Tensor:
    return views.reshape(x, (prod(x.shape[:axis]), prod(x.shape[axis:])))


@converts("Squeeze")
def squeeze(x: Tensor, axes: Ints | None = None) -> Tensor:
    units = [axis for axis, size in enumerate(x.shape) if size == 1]
    return views.drop_axes(x, units if axes is None else [x.axis(axis) for axis in ints(axes, "the axes")])


@converts("Unsqueeze")
def unsqueeze(x: Tensor, axes: Ints) -> Tensor:
    added, shape = ints(axes, "the axes"), list(x.shape)
    for axis in sorted(checked_axis(axis, x.rank + len(added)) for axis in added):
        shape.insert(axis, 1)
    return views.reshape(x, shape)


@converts("Transpose")
def transpose(x: Tensor, *, perm: Shape | None = None) -> Tensor:
    return views.transpose(x, range(x.rank)[::-1] if perm is None else perm)


@converts("Expand")
def expand(x: Tensor, shape: Tensor) -> Tensor:
    return views.broadcast(x, broadcast_shapes(x.shape, ints(shape, "the shape")))


@converts("Tile")
def tile(x: Tensor, repeats: Tensor) -> Tensor:
    pairs = list(zip(ints(repeats, "the repeats"), x.shape, strict=True))
    result = tuple(count * size for count, size in pairs)
    if all(1 in pair for pair in pairs):
        return views.broadcast(x, result)
    spaced = views.reshape(x, [n for size in x.shape for n in (1, size)])
    return views.reshape(views.broadcast(spaced, tuple(n for pair in pairs for n in pair)), result)


@converts("Concat")
def concat(first: Tensor, *rest: Tensor, axis: int) -> Tensor:
    # PyTorch lets a tensor of shape [0] join one of any rank.
    parts = [x for x in (first, *rest) if x.shape != (0,)] or [first]
    return views.concat(parts, parts[0].axis(axis))


@converts("Split")
def split(
    x: Tensor, split: Ints | None = None, *, axis: int = 0, num_outputs: int | None = None, outputs: int
) -> list[Tensor]:
    axis, count = x.axis(axis), num_outputs or outputs
    length = x.shape[axis]
    sizes = ints(split, "the sizes") if split else ()
    if sizes and (sum(sizes) != length or min(sizes) < 0):
        raise NpuError(f"sizes {list(sizes)} do not add up to axis {axis} of {x.spec}")
    return views.split(x, sizes or [-(-length // count)] * count, axis)


@converts("Slice")
def slice_axes(x: Tensor, starts: Ints, ends: Ints, axes: Ints | None = None, steps: Tensor | None = None) -> Tensor:
    firsts, stops = ints(starts, "the starts"), ints(ends, "the ends")
    chosen = map(x.axis, ints(axes, "the axes")) if axes else range(len(firsts))
    strides = ints(steps, "the steps") if steps else (1,) * len(firsts)
    # Python clamps as ONNX does, except for a backward slice that starts before the first element.
    ranges = {
        axis: range(x.shape[axis])[max(first, -x.shape[axis]) : stop : step]
        for axis, first, stop, step in zip(chosen, firsts, stops, strides, strict=True)
    }
    return views.sliced(x, ranges)


@converts("Pad")
def pad(
    x: Tensor,
    pads: Ints,
    value: Tensor | float | None = None,
    axes: Tensor | None = None,
    *,
    mode: Literal["constant", "edge", "reflect", "wrap"] = "constant",
) -> Tensor:
    amounts = ints(pads, "the pads")
    chosen = [x.axis(axis) for axis in ints(axes, "the axes")] if axes else list(range(x.rank))
    margins = dict(zip(chosen, zip(amounts[: len(chosen)], amounts[len(chosen) :], strict=True), strict=True))
    fill = value if isinstance(value, Tensor) and not value.empty else x.like(value if isinstance(value, float) else 0)
    if mode == "constant" and fill.known:
        flat = tuple(margins.get(axis, (0, 0))[side] for side in (0, 1) for axis in range(x.rank))
        return views.pad(x, flat, float(fill.array().item()))
    for axis, (before, after) in margins.items():
        if mode == "constant":
            left, right = (views.broadcast(fill, views.replaced(x.shape, axis, max(0, n))) for n in (before, after))
            x = _cropped(views.concat([left, x, right], axis), axis, before, after)
        else:
            x = extend(_cropped(x, axis, before, after), axis, max(0, before), max(0, after), mode)
    return x


def _cropped(x: Tensor, axis: int, before: int, after: int) -> Tensor:
    return views.sliced(x, {axis: range(max(0, -before), x.shape[axis] - max(0, -after))})


def extend(x: Tensor, axis: int, before: int, after: int, mode: Literal["edge", "reflect", "wrap"]) -> Tensor:
    """Pad one axis with the tensor's own elements. Only the margins are gathered, so the rest can be tiled."""
    rows = np.pad(np.arange(x.shape[axis]), (before, after), mode)

    def margin(indices: Shape) -> Tensor:
        source = range(min(indices, default=0), max(indices, default=0) + 1)
        return views.take(views.sliced(x, {axis: source}), np.array(indices) - source.start, axis)

    return views.concat([margin(tuple(rows[:before])), x, margin(tuple(rows[len(rows) - after :]))], axis)


@converts("DepthToSpace")
def depth_to_space(x: Tensor, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Tensor:
    n, channels, height, width = x.shape
    depth = channels // blocksize**2
    if mode == "DCR":
        blocks = views.transpose(views.reshape(x, (n, blocksize, blocksize, depth, height, width)), (0, 3, 4, 1, 5, 2))
    else:
        blocks = views.transpose(views.reshape(x, (n, depth, blocksize, blocksize, height, width)), (0, 1, 4, 2, 5, 3))
    return views.reshape(blocks, (n, depth, height * blocksize, width * blocksize))


@converts("SpaceToDepth")
def space_to_depth(x: Tensor, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Tensor:
    n, channels, height, width = x.shape
    rows, columns = height // blocksize, width // blocksize
    blocks = views.reshape(x, (n, channels, rows, blocksize, columns, blocksize))
    blocks = views.transpose(blocks, (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4))
    return views.reshape(blocks, (n, channels * blocksize**2, rows, columns))


@converts("Dropout")
def dropout(
    x: Tensor, ratio: Tensor | float | None = None, training_mode: Tensor | None = None, *, seed: int = 0
) -> list[Tensor]:
    if training_mode and training_mode.array("the training mode").any():
        raise NpuError("training mode is not supported; export the model after `model.eval()`")
    return [x, views.broadcast(constant(True), x.shape)]

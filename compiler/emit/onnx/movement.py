"""Operators that rearrange elements, in ONNX."""

from collections.abc import Iterator
from math import prod

import numpy as np

from npu.compiler.emit.onnx.writer import Call, Called, Speller, spells
from npu.dialects import nn
from npu.dialects.nn.graph import Tensor
from npu.dialects.nn.shuffles import as_depth_to_space, as_space_to_depth
from npu.dialects.nn.windows import Window
from npu.dialects.tensors import F16, F32, I32, I64, Shape, Spec, is_float, wide


@spells(nn.Reshape)
def _pixel_shuffle(spell: Speller, operator: nn.Reshape, y: Tensor) -> Tensor | None:
    """Pixel shuffles and transposed convolutions otherwise end in a transpose of rank 6, which NPUs do not take."""
    if y.spec.dtype not in (F16, F32):
        return None
    if shuffle := as_depth_to_space(y):
        return spell.onnx("DepthToSpace", y.spec, shuffle.source, blocksize=shuffle.block, mode=shuffle.mode)
    if shuffle := as_space_to_depth(y):
        return spell.onnx("SpaceToDepth", y.spec, shuffle.source, blocksize=shuffle.block)
    return None


@spells(nn.Reshape)
def _reshape(spell: Speller, operator: nn.Reshape, y: Tensor) -> Tensor:
    (x,) = y.operands
    if x.spec == y.spec:
        return x
    return (
        spell.onnx("Reshape", y.spec, x, spell.ints(y.spec.shape)) if y.spec.rank else spell.onnx("Squeeze", y.spec, x)
    )


@spells(nn.Transpose)
def _transpose(spell: Speller, operator: nn.Transpose, y: Tensor) -> Tensor:
    return spell.onnx("Transpose", y.spec, *y.operands, perm=operator.permutation) if y.spec.rank else y.operands[0]


@spells(nn.Slice)
def _slice(spell: Speller, operator: nn.Slice, y: Tensor) -> Tensor:
    (x,) = y.operands
    cuts = [
        (r.start, r[-1] + 1, axis, r.step) for axis, r in enumerate(operator.ranges()) if len(r) < x.spec.shape[axis]
    ]
    return spell.onnx("Slice", y.spec, x, *map(spell.ints, zip(*cuts, strict=True))) if cuts else x


@spells(nn.Broadcast)
def _broadcast(spell: Speller, operator: nn.Broadcast, y: Tensor) -> Tensor:
    (x,) = y.operands
    return x if x.spec == y.spec else spell.onnx("Expand", y.spec, x, spell.ints(operator.shape))


@spells(nn.Concat)
def _concat(spell: Speller, operator: nn.Concat, y: Tensor) -> Tensor:
    return spell.onnx("Concat", y.spec, *y.operands, axis=operator.axis) if len(y.operands) > 1 else y.operands[0]


@spells(nn.Gather)
def _gather(spell: Speller, operator: nn.Gather, y: Tensor) -> Tensor:
    table, indices = y.operands
    indices = indices if indices.spec.dtype == I32 else spell.cast(indices, I64)
    return spell.onnx("Gather", y.spec, table, indices, axis=operator.axis)


def padded(spell: Speller, x: Tensor, pads: Shape, fill: float) -> Tensor:
    """`x` with its last axes padded, or cropped where a pad is negative."""
    others = (0,) * (x.spec.rank - len(pads) // 2)
    before, after = pads[: len(pads) // 2], pads[len(pads) // 2 :]
    return spell(nn.Pad(others + before + others + after, fill), x) if any(pads) else x


@spells(nn.Pad)
def _pad(spell: Speller, operator: nn.Pad, y: Tensor) -> Tensor:
    """Not every runtime crops with Pad, so a slice does that."""
    (x,), rank = y.operands, y.spec.rank
    grown = [max(pad, 0) for pad in operator.pads]
    if any(grown):
        shape = tuple(size + grown[axis] + grown[rank + axis] for axis, size in enumerate(x.spec.shape))
        fill = spell.number(operator.fill, x.spec.dtype)
        x = spell.onnx("Pad", Spec(shape, x.spec.dtype), x, spell.ints(grown), fill)
    return spell(nn.Slice(tuple(max(-pad, 0) for pad in operator.pads[:rank]), y.spec.shape), x)


@spells(nn.Repeat)
def _upsample(spell: Speller, operator: nn.Repeat, y: Tensor) -> Tensor | None:
    if y.spec.rank != 4 or operator.factors[:2] != (1, 1) or y.spec.dtype not in (F16, F32):
        return None
    return spell.onnx(
        "Resize", y.spec, *y.operands, None, spell.constant(np.array(operator.factors, F32)), mode="nearest"
    )


@spells(nn.Repeat)
def _repeat(spell: Speller, operator: nn.Repeat, y: Tensor) -> Tensor:
    """One axis at a time and at rank 3, since NPUs take only low ranks."""
    (x,) = y.operands
    for axis, factor in enumerate(operator.factors):
        if factor > 1:
            shape = x.spec.shape
            outer, inner = prod(shape[: axis + 1]), prod(shape[axis + 1 :])
            copies = spell(nn.Concat(1), *[spell.reshape(x, (outer, 1, inner))] * factor)
            x = spell.reshape(copies, (*shape[:axis], shape[axis] * factor, *shape[axis + 1 :]))
    return x


def taps(spell: Speller, x: Tensor, window: Window, fill: float) -> Iterator[Tensor]:
    """For each element of a window, what it reads at all of the window's positions."""
    first = x.spec.rank - len(window.size)
    sizes = x.spec.shape[:first] + window.positions(x.spec.shape[first:])
    x = padded(spell, x, window.pads, fill)
    for tap in np.ndindex(window.size):
        starts = tuple(index * dilation for index, dilation in zip(tap, window.dilations, strict=True))
        yield spell(nn.Slice((0,) * first + starts, sizes, (1,) * first + window.strides), x)


@spells(nn.Im2col)
def _im2col(spell: Speller, operator: nn.Im2col, y: Tensor) -> Tensor:
    (x,) = y.operands
    row = (*x.spec.shape[:2], 1, y.spec.shape[-1])
    rows = [spell.reshape(tap, row) for tap in taps(spell, x, operator.geometry, operator.fill)]
    return spell.reshape(spell(nn.Concat(2), *rows), y.spec.shape)


@spells(nn.TopK)
def _top_k(spell: Speller, operator: nn.TopK, y: Tensor) -> Tensor:
    (x,) = y.operands
    x = spell.cast(x, wide(x.spec.dtype) if is_float(x.spec.dtype) else I64)
    call = Call(
        "TopK", (x, spell.ints([operator.k])), {"axis": operator.axis, "largest": int(operator.largest)}, (1, 2)
    )
    return spell.cast(Called(Spec(y.spec.shape, I64), y.location, call=call), I32)

"""Rearrangements of a `Tensor`. Each leaves out the op that would change nothing, and copes with empty tensors."""

from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise
from math import prod

import numpy as np

from npu.compiler.frontends.onnx.tensor import Tensor, apply, constant
from npu.dialects import nn
from npu.dialects.nn.movement import checked_indices
from npu.dialects.tensors import I32, Array, Shape, Spec


def replaced(shape: Shape, axis: int, *sizes: int) -> Shape:
    """`shape` with `sizes` in the place of one axis."""
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def reshape(x: Tensor, shape: Sequence[int]) -> Tensor:
    if x.empty and not prod(shape):
        return Tensor(Spec(tuple(shape), x.dtype))
    if isinstance(x.operator, nn.Reshape) and tuple(shape) != x.shape:
        x = x.operands[0]
    return x if tuple(shape) == x.shape else apply(nn.Reshape(tuple(shape)), x)


def along(vector: Tensor, axis: int, rank: int) -> Tensor:
    """A vector shaped to broadcast along one axis of a tensor of `rank`."""
    return reshape(vector, (vector.spec.size, *(1,) * (rank - axis - 1)))


def drop_axes(x: Tensor, axes: Sequence[int]) -> Tensor:
    return reshape(x, [size for axis, size in enumerate(x.shape) if axis not in axes])


def transpose(x: Tensor, permutation: Sequence[int]) -> Tensor:
    return x if list(permutation) == list(range(x.rank)) else apply(nn.Transpose(tuple(permutation)), x)


def flipped(x: Tensor) -> Tensor:
    """With the last two axes swapped. A vector stays as it is."""
    return transpose(x, (*range(x.rank - 2), x.rank - 1, x.rank - 2)) if x.rank > 1 else x


def broadcast(x: Tensor, shape: Shape) -> Tensor:
    if 0 in shape:
        return Tensor(Spec(shape, x.dtype))
    return x if shape == x.shape else apply(nn.Broadcast(shape), x)


def concat(parts: Sequence[Tensor], axis: int) -> Tensor:
    kept = [part for part in parts if part.shape[axis]] or parts[:1]
    return kept[0] if len(kept) == 1 else apply(nn.Concat(axis), *kept)


def stack(parts: Sequence[Tensor], axis: int) -> Tensor:
    return concat([reshape(x, (*x.shape[:axis], 1, *x.shape[axis:])) for x in parts], axis)


def split(x: Tensor, sizes: Sequence[int], axis: int) -> list[Tensor]:
    """Consecutive parts along an axis; those that reach past its end are cut short."""
    return [sliced(x, {axis: range(x.shape[axis])[lo:hi]}) for lo, hi in pairwise(accumulate(sizes, initial=0))]


def pad(x: Tensor, pads: Shape, fill: float = 0.0) -> Tensor:
    shape = tuple(size + pads[axis] + pads[x.rank + axis] for axis, size in enumerate(x.shape))
    if x.empty or 0 in shape:
        return broadcast(x.like(fill), shape)
    return apply(nn.Pad(pads, fill), x) if any(pads) else x


def pad_axis(x: Tensor, axis: int, before: int, after: int, fill: float = 0.0) -> Tensor:
    zeros = (0,) * x.rank
    return pad(x, replaced(zeros, axis, before) + replaced(zeros, axis, after), fill)


def sliced(x: Tensor, ranges: Mapping[int, range]) -> Tensor:
    """The elements at `ranges[axis]` on some axes. A backward range becomes a gather."""
    taken = [ranges.get(axis, range(size)) for axis, size in enumerate(x.shape)]
    sizes = tuple(map(len, taken))
    if 0 in sizes:
        return Tensor(Spec(sizes, x.dtype))
    if sizes != x.shape:
        starts = tuple(min(r[0], r[-1]) for r in taken)
        steps = tuple(abs(r.step) if len(r) > 1 else 1 for r in taken)
        x = apply(nn.Slice(starts, sizes, steps if max(steps) > 1 else ()), x)
    for axis, r in enumerate(taken):
        if r[0] > r[-1]:
            x = apply(nn.Gather(axis), x, constant(np.arange(len(r))[::-1], I32))
    return x


def take(x: Tensor, indices: Array, axis: int) -> Tensor:
    """A gather at known indices: a slice or a repeat where one will do, as those can be tiled along `axis`."""
    shape = replaced(x.shape, axis, *indices.shape)
    if 0 in shape:
        return Tensor(Spec(shape, x.dtype))
    rows = checked_indices(indices, x.shape[axis])
    flat = rows.reshape(-1)
    steps = np.diff(flat)
    if not steps.size or (steps[0] > 0 and (steps == steps[0]).all()):
        step = int(steps[0]) if steps.size else 1
        return reshape(sliced(x, {axis: range(int(flat[0]), int(flat[-1]) + 1, step)}), shape)
    factor = flat.size // x.shape[axis]
    if factor and np.array_equal(flat, np.arange(x.shape[axis]).repeat(factor)):
        return reshape(repeat(x, axis, factor), shape)
    return apply(nn.Gather(axis), x, constant(rows, I32 if x.shape[axis] <= np.iinfo(I32).max else None))


def repeat(x: Tensor, axis: int, factor: int) -> Tensor:
    factors = (1,) * x.rank
    if isinstance(x.operator, nn.Repeat):
        factors, x = x.operator.factors, x.operands[0]
    factors = replaced(factors, axis, factors[axis] * factor)
    return apply(nn.Repeat(factors), x) if max(factors) > 1 else x

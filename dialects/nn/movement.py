"""Operators that rearrange elements."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from math import lcm, prod

import numpy as np

from npu.dialects.errors import NpuError
from npu.dialects.index import reshape_groups
from npu.dialects.nn import windows
from npu.dialects.nn.operator import (
    Kind,
    Operator,
    broadcast_shapes,
    register,
    require_axes,
    require_length,
    same_dtype,
)
from npu.dialects.nn.space import Access, Cut, Space, any_index, broadcast_map
from npu.dialects.syntax import require
from npu.dialects.tensors import Array, Shape, Spec, is_integer


@dataclass(frozen=True)
class View(Operator):
    kind = Kind.VIEW


@register
@dataclass(frozen=True)
class Reshape(View):
    """The same elements in row-major order, in another shape."""

    name = "reshape"
    shape: Shape

    def infer(self, *operands: Spec) -> Spec:
        (x,) = operands
        require(
            prod(self.shape) == x.size and min(self.shape, default=1) >= 1,
            lambda: f"{x} has {x.size} elements, which do not make shape {list(self.shape)}",
        )
        return Spec(self.shape, x.dtype)

    def space(self, *operands: Spec) -> Space:
        """Each run of axes can be cut along its first axis, wherever a cut is straight in both shapes."""
        before = operands[0].shape
        granules, accesses = list(self.shape), [any_index(size) for size in before]
        for old, new in reshape_groups(before, self.shape):
            old_row, new_row = prod(before[axis] for axis in old[1:]), prod(self.shape[axis] for axis in new[1:])
            common = lcm(old_row, new_row)
            granules[new[0]] = common // new_row
            accesses[old[0]] = Access(new[0], stride=common // old_row, divisor=common // new_row)
        return Space(self.shape, tuple(granules), (tuple(accesses),))

    def compute(self, *operands: Array) -> Array:
        return operands[0].reshape(self.shape)

    def restrict(self, shape: Shape, cuts: Sequence[Cut]) -> Operator:
        return Reshape(shape)


@register
@dataclass(frozen=True)
class Transpose(View):
    """Axis `i` of the result is axis `permutation[i]` of the operand."""

    name = "transpose"
    permutation: Shape

    def infer(self, *operands: Spec) -> Spec:
        (x,) = operands
        require(
            sorted(self.permutation) == list(range(x.rank)),
            lambda: f"{list(self.permutation)} is not a permutation of the axes of {x}",
        )
        return Spec(tuple(x.shape[axis] for axis in self.permutation), x.dtype)

    def space(self, *operands: Spec) -> Space:
        accesses = [Access(self.permutation.index(axis)) for axis in range(operands[0].rank)]
        return Space.parallel(self.infer(*operands).shape, [accesses])

    def compute(self, *operands: Array) -> Array:
        return operands[0].transpose(self.permutation)


@register
@dataclass(frozen=True)
class Slice(View):
    """`sizes` elements of each axis from `starts` on, `steps` apart (1 if none are given)."""

    name = "slice"
    starts: Shape
    sizes: Shape
    steps: Shape = ()

    def ranges(self) -> list[range]:
        steps = self.steps or (1,) * len(self.starts)
        return [range(lo, lo + n * step, step) for lo, n, step in zip(self.starts, self.sizes, steps, strict=True)]

    def infer(self, *operands: Spec) -> Spec:
        (x,) = operands
        require_length("starts", self.starts, x.rank, least=0)
        require_length("sizes", self.sizes, x.rank, least=1)
        if self.steps:
            require_length("steps", self.steps, x.rank, least=1)
        for axis, taken in enumerate(self.ranges()):
            require(taken[-1] < x.shape[axis], f"index {taken[-1]} on axis {axis} is outside {x}")
        return Spec(self.sizes, x.dtype)

    def space(self, *operands: Spec) -> Space:
        accesses = [Access(axis, taken.step, taken.start) for axis, taken in enumerate(self.ranges())]
        return Space.parallel(self.sizes, [accesses])

    def compute(self, *operands: Array) -> Array:
        return operands[0][tuple(slice(taken.start, taken.stop, taken.step) for taken in self.ranges())]

    def restrict(self, shape: Shape, cuts: Sequence[Cut]) -> Operator:
        return Slice(tuple(-before for before, _ in cuts[0].margins), shape, self.steps)


@register
@dataclass(frozen=True)
class Broadcast(View):
    """Repeats the operand to fill `shape`, by NumPy's rules."""

    name = "broadcast"
    shape: Shape

    def infer(self, *operands: Spec) -> Spec:
        (x,) = operands
        require(
            min(self.shape, default=1) >= 1 and broadcast_shapes(x.shape, self.shape) == self.shape,
            lambda: f"{x} does not broadcast to {list(self.shape)}",
        )
        return Spec(self.shape, x.dtype)

    def space(self, *operands: Spec) -> Space:
        return Space.parallel(self.shape, [broadcast_map(operands[0].shape, self.shape)])

    def compute(self, *operands: Array) -> Array:
        return np.broadcast_to(operands[0], self.shape)

    def restrict(self, shape: Shape, cuts: Sequence[Cut]) -> Operator:
        return Broadcast(shape)


@register
@dataclass(frozen=True)
class Pad(View):
    """`pads` has the start of every axis, then the end of every axis. A negative pad crops."""

    name = "pad"
    pads: Shape
    fill: float = 0.0

    def infer(self, *operands: Spec) -> Spec:
        (x,) = operands
        ones = (1,) * x.rank
        require_fill(self.fill, x)
        return Spec(windows.Window(ones, ones, ones, self.pads).positions(x.shape), x.dtype)

    def space(self, *operands: Spec) -> Space:
        accesses = [Access(axis, offset=-self.pads[axis]) for axis in range(operands[0].rank)]
        return Space.parallel(self.infer(*operands).shape, [accesses])

    def compute(self, *operands: Array) -> Array:
        return windows.pad(operands[0], self.pads, self.fill)

    def restrict(self, shape: Shape, cuts: Sequence[Cut]) -> Operator:
        return replace(self, pads=windows.flat_pads(cuts[0].margins))


def require_fill(fill: float, x: Spec) -> None:
    if is_integer(x.dtype):
        require(np.iinfo(x.dtype).min <= fill <= np.iinfo(x.dtype).max, f"{x} cannot hold the fill value {fill}")


@register
@dataclass(frozen=True)
class Repeat(View):
    """Each element repeated `factors[axis]` times along each axis: nearest-neighbour upsampling."""

    name = "repeat"
    factors: Shape

    def infer(self, *operands: Spec) -> Spec:
        (x,) = operands
        require_length("factors", self.factors, x.rank, least=1)
        return Spec(tuple(size * factor for size, factor in zip(x.shape, self.factors, strict=True)), x.dtype)

    def space(self, *operands: Spec) -> Space:
        accesses = tuple(Access(axis, divisor=factor) for axis, factor in enumerate(self.factors))
        return Space(self.infer(*operands).shape, self.factors, (accesses,))

    def compute(self, *operands: Array) -> Array:
        (x,) = operands
        for axis, factor in reversed(list(enumerate(self.factors))):
            x = x.repeat(factor, axis) if factor > 1 else x
        return x


@register
@dataclass(frozen=True)
class Concat(View):
    """Joins the operands along `axis`."""

    name = "concat"
    arity = range(1, 1 << 16)
    axis: int

    def infer(self, *operands: Spec) -> Spec:
        first = operands[0]
        require_axes([self.axis], first)
        before, after = first.shape[: self.axis], first.shape[self.axis + 1 :]
        for x in operands:
            require(
                x.rank == first.rank and (x.shape[: self.axis], x.shape[self.axis + 1 :]) == (before, after),
                f"{first} and {x} may differ only on axis {self.axis}",
            )
        return Spec((*before, sum(x.shape[self.axis] for x in operands), *after), same_dtype(*operands))

    def starts(self, *operands: Spec) -> list[int]:
        return list(accumulate((x.shape[self.axis] for x in operands[:-1]), initial=0))

    def space(self, *operands: Spec) -> Space:
        """At each point, exactly one operand is read in range."""
        shape = self.infer(*operands).shape
        maps = [
            [Access(axis, offset=-start if axis == self.axis else 0) for axis in range(len(shape))]
            for start in self.starts(*operands)
        ]
        return Space.parallel(shape, maps)

    def compute(self, *operands: Array) -> Array:
        return np.concatenate(operands, self.axis)


@register
@dataclass(frozen=True)
class Gather(Operator):
    """`numpy.take(table, indices, axis)`; a negative index counts from the end."""

    name = "gather"
    operand_names = ("table", "indices")
    kind = Kind.REDUCTION
    arity = (2,)
    axis: int = 0

    def infer(self, *operands: Spec) -> Spec:
        table, indices = operands
        require_axes([self.axis], table)
        require(is_integer(indices.dtype), lambda: f"indices must be integers, not {indices}")
        return Spec((*table.shape[: self.axis], *indices.shape, *table.shape[self.axis + 1 :]), table.dtype)

    def space(self, *operands: Spec) -> Space:
        table, indices = operands
        rows = [Access(axis if axis < self.axis else axis + indices.rank - 1) for axis in range(table.rank)]
        rows[self.axis] = any_index(table.shape[self.axis])
        picks = [Access(self.axis + axis) for axis in range(indices.rank)]
        return Space.parallel(self.infer(*operands).shape, [rows, picks])

    def compute(self, *operands: Array) -> Array:
        table, indices = operands
        return np.asarray(np.take(table, checked_indices(indices, table.shape[self.axis]), self.axis))


class OutsideTable(NpuError):
    def __init__(self, index: int, table: str) -> None:
        super().__init__(f"index {index} is outside {table}; check the model's integer inputs")
        self.index = index


def checked_indices(indices: Array, rows: int) -> Array:
    """Row numbers from 0 to `rows`, for indices that may count from the end."""
    signed = indices.astype(np.int64)
    outside = signed[(signed < -rows) | (signed >= rows)]
    if outside.size:
        raise OutsideTable(int(outside[0]), f"a table of {rows} rows")
    return signed % rows


@register
@dataclass(frozen=True)
class Im2col(Operator):
    """The patches of an NCHW image as columns: N x groups x (C/groups * window) x positions."""

    name = "im2col"
    kind = Kind.REDUCTION
    window: Shape
    strides: Shape = (1, 1)
    dilations: Shape = (1, 1)
    pads: Shape = (0, 0, 0, 0)
    groups: int = 1
    fill: float = 0.0

    @property
    def geometry(self) -> windows.Window:
        return windows.Window(self.window, self.strides, self.dilations, self.pads)

    def infer(self, *operands: Spec) -> Spec:
        (x,) = operands
        require(x.rank == 4, lambda: f"takes an NCHW image, not {x}")
        require(self.groups >= 1 and x.shape[1] % self.groups == 0, f"{self.groups} groups do not divide {x}")
        require_fill(self.fill, x)
        positions = prod(self.geometry.positions(x.shape[2:]))
        return Spec((x.shape[0], self.groups, x.shape[1] // self.groups * prod(self.window), positions), x.dtype)

    def space(self, *operands: Spec) -> Space:
        (x,) = operands
        shape = self.infer(x).shape
        accesses = (Access(0), *map(any_index, x.shape[1:]))
        return Space(shape, (1, *shape[1:]), (accesses,))

    def compute(self, *operands: Array) -> Array:
        (x,) = operands
        patches = self.geometry.slide(x, self.fill).transpose(0, 1, 4, 5, 2, 3)
        return patches.reshape(x.shape[0], self.groups, -1, patches.shape[-2] * patches.shape[-1])

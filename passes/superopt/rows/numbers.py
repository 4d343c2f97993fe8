"""From positions along one axis of a tensor to the numbers of rows in HBM.

A stored tensor is read as a matrix whose rows are runs of adjacent elements. An entry's row is then
`first + position * step`, where `first` is a constant that depends on the entry's place on the other axes.
"""

from math import gcd, prod
from typing import NamedTuple, TypeAlias

import numpy as np
from xdsl.ir import SSAValue

from npu.dialects import nn
from npu.dialects.index import StridedView
from npu.dialects.nn.simplify.matching import producer, shape_of
from npu.dialects.nugraph import Narrow
from npu.dialects.target.trainium import TrainiumChip
from npu.dialects.tensors import F32, I32, Array, Shape, is_integer, spec_of, with_entry
from npu.passes.superopt.positions import in_f32
from npu.passes.superopt.ramps import EXACT_IN_F32
from npu.passes.superopt.refusals import is_exact
from npu.passes.superopt.rows.costs import RowCosts
from npu.passes.superopt.storage import dense_base, reshaped

GATHER, SCATTER = "dma_gather", "dma_scatter"
"""The names of the two instructions in a chip's file."""
View: TypeAlias = StridedView[SSAValue]


def view_of(value: SSAValue) -> View:
    """Where its elements lie, in the nearest value that is stored."""
    found = None
    if isinstance(op := value.owner, nn.ComputeOp):
        match op.operator:
            case nn.Transpose(permutation=order):
                found = view_of(op.operands[0]).transposed(order)
            case nn.Reshape(shape=shape):
                found = view_of(op.operands[0]).reshaped(shape)
            case nn.Slice() as part:
                found = sliced(view_of(op.operands[0]), part)
    return found or StridedView.of(value, shape_of(value))


def sliced(view: View, part: nn.Slice) -> View:
    for axis, taken in enumerate(part.ranges()):
        view = view.sliced(axis, taken)
    return view


class Rows(NamedTuple):
    """The entries of a view at some positions along one axis, as rows of the tensor that it lies in."""

    width: int
    total: int
    """How many such rows the tensor has."""
    first: Array
    """The rows at position 0. It has the axes of the positions, and a last one for all those after."""
    step: int
    length: int
    """Of the axis."""
    positions: Shape

    @staticmethod
    def of(chip: TrainiumChip, view: View, axis: int | None = None, positions: Shape = ()) -> "Rows":
        """The positions have a size for each leading axis of the view. Without any, the rows are all of it."""
        spec, split, run = spec_of(view.buffer.type), len(view.shape), 1
        while split > len(positions) and (view.shape[split - 1] == 1 or view.strides[split - 1] == run):
            split, run = split - 1, run * view.shape[split - 1]
        shape = view.shape if axis is None else with_entry(view.shape, axis, 1)
        outer, width = shape[: len(positions)], gcd(run, spec.size, view.offset, *view.strides[:split])
        count = prod(np.broadcast_shapes(outer, positions)) * prod(shape[len(positions) :]) // width
        width //= RowCosts(chip, spec).pieces(count, width)
        places = np.ix_(*map(np.arange, shape[:split]), np.arange(0, run, width))
        starts = sum(place * stride for place, stride in zip(places, (*view.strides[:split], 1), strict=True))
        first = np.reshape((view.offset + starts) // width, (*outer, -1))
        step, length = (0, 1) if axis is None else (view.strides[axis] // width, view.shape[axis])
        return Rows(width, spec.size // width, first, step, length, positions)

    @property
    def shape(self) -> Shape:
        return np.broadcast_shapes(self.first.shape, (*self.positions, 1))

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def are_positions(self) -> bool:
        """Whether the positions are the rows' numbers as they stand."""
        return self.length == self.total

    def suit(self, chip: TrainiumChip, instruction: str) -> bool:
        """Their numbers are worked out in fp32."""
        return {instruction, "memset"} <= set(chip.instructions) and self.total <= EXACT_IN_F32

    def known(self, build: nn.Builder, positions: Array) -> SSAValue:
        """A position outside the axis gets a row outside the matrix."""
        at = positions.reshape(*self.positions, 1)
        numbers = np.where((at >= 0) & (at < self.length), self.first + at * self.step, self.total)
        return build.constant(numbers.ravel().astype(I32))

    def computed(self, build: nn.Builder, at: SSAValue, is_wanted: SSAValue | None = None) -> SSAValue:
        """The same for positions in fp32. One that is not wanted gets a row outside too."""
        bounds = (("ge", 0), ("lt", self.length))
        inside = build(nn.And(), *(build(nn.Compare(test), at, in_f32(build, bound)) for test, bound in bounds))
        inside = inside if is_wanted is None else build(nn.And(), inside, is_wanted)
        offsets = at if self.step == 1 else build(nn.Mul(), at, in_f32(build, self.step))
        numbers = build(nn.Select(), inside, offsets, in_f32(build, self.total))
        if self.first.size > 1 or self.first.any():
            kept = [axis for axis, size in enumerate(self.shape) if size > 1]
            own, first = (tuple(each[axis] for axis in kept) for each in ((*self.positions, 1), self.first.shape))
            numbers = build(nn.Add(), reshaped(build, numbers, own), in_f32(build, self.first.reshape(first)))
        return reshaped(build, build(Narrow(I32), numbers), (self.size,))


def without_casts(positions: SSAValue) -> SSAValue:
    """The same integers in the same order, in any shape."""
    if (cast := producer(base := dense_base(positions), nn.Cast)) is None:
        return base
    given = cast.operand_specs[0].dtype
    return without_casts(cast.operands[0]) if is_integer(given) and is_exact(given, cast.spec.dtype) else base


def widened(build: nn.Builder, positions: SSAValue, shape: Shape) -> SSAValue:
    return build.cast(reshaped(build, without_casts(positions), shape), F32)

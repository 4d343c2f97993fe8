"""Tensors as the engine can address them.

One axis, the lane, is contiguous. Every other step is a multiple of 64 bytes and otherwise free, so most slices,
transposes and reshapes only change a view. A view without a lane spends a whole line on each element.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from math import prod
from typing import Self

from npu.dialects.ane.image import DRAM_ALIGNMENT, ELEMENT_BYTES
from npu.dialects.index import StridedView
from npu.dialects.sizes import round_up
from npu.dialects.tensors import Shape

LINE = DRAM_ALIGNMENT // ELEMENT_BYTES
"""A lane can be cut only at multiples of this many elements."""


class Role(Enum):
    INTERMEDIATE = auto()
    INPUT = auto()
    OUTPUT = auto()
    CONSTANT = auto()


def pitch(width: int) -> int:
    return round_up(width * ELEMENT_BYTES, DRAM_ALIGNMENT)


@dataclass(eq=False)
class PitchedBuffer:
    rows: int
    width: int
    role: Role = Role.INTERMEDIATE
    home: "tuple[PitchedBuffer, int] | None" = field(default=None, repr=False)
    """The buffer that this one has become a part of, and at what offset."""

    @property
    def nbytes(self) -> int:
        return self.rows * pitch(self.width)

    def located(self, offset: int = 0) -> "tuple[PitchedBuffer, int]":
        """The outermost buffer that holds this one, and where `offset` is in it."""
        return self.home[0].located(self.home[1] + offset) if self.home else (self, offset)


class PitchedView(StridedView[PitchedBuffer]):
    """Offset and strides are in bytes."""

    @property
    def lane(self) -> int | None:
        return self.strides.index(ELEMENT_BYTES) if ELEMENT_BYTES in self.strides else None

    @property
    def is_whole(self) -> bool:
        return self.size == self.buffer.rows * self.buffer.width

    def can_slice(self, axis: int, taken: range) -> bool:
        return axis != self.lane or (taken.start % LINE == 0 and (taken.step == 1 or len(taken) == 1))

    def sliced(self, axis: int, taken: range) -> Self:
        assert self.can_slice(axis, taken)
        return super().sliced(axis, taken)

    def reshaped(self, shape: Shape) -> Self | None:
        """None also if a stride would not be whole lines."""
        view = super().reshaped(shape)
        return view if view and all(x % DRAM_ALIGNMENT == 0 or x == ELEMENT_BYTES for x in view.strides) else None


def allocate(
    shape: Shape, lane: int | None, role: Role = Role.INTERMEDIATE, order: Sequence[int] | None = None
) -> PitchedView:
    """A new buffer. The other axes lie in it in `order`, outermost first; by default in their own."""
    width = 1 if lane is None else shape[lane]
    strides, stride = [ELEMENT_BYTES] * len(shape), pitch(width)
    for axis in reversed(range(len(shape)) if order is None else order):
        if axis != lane:
            strides[axis], stride = stride, stride * shape[axis]
    return PitchedView.of(PitchedBuffer(prod(shape) // width, width, role), shape, strides)


def widest(shape: Shape, axes: Sequence[int]) -> int | None:
    """The one of `axes` that makes the best lane, if any has more than one element."""
    return max((axis for axis in reversed(axes) if shape[axis] > 1), key=lambda axis: shape[axis], default=None)

"""Tensors as the engine can address them.

One axis, the lane, is contiguous. Every other step is a multiple of 64 bytes and otherwise free, so most slices,
transposes and reshapes only change a view. A view without a lane spends a whole line on each element.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import pairwise
from math import prod
from typing import NamedTuple

from npu.dialects.ane.image import DRAM_ALIGNMENT, ELEMENT_BYTES
from npu.dialects.nn.movement import reshape_groups
from npu.dialects.sizes import round_up
from npu.dialects.tensors import Shape, with_entry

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
class Buffer:
    rows: int
    width: int
    role: Role = Role.INTERMEDIATE
    home: "tuple[Buffer, int] | None" = field(default=None, repr=False)
    """The buffer that this one has become a part of, and at what offset."""

    @property
    def nbytes(self) -> int:
        return self.rows * pitch(self.width)

    def located(self, offset: int = 0) -> "tuple[Buffer, int]":
        """The outermost buffer that holds this one, and where `offset` is in it."""
        return self.home[0].located(self.home[1] + offset) if self.home else (self, offset)


class View(NamedTuple):
    """Strides are in bytes, and 0 on an axis of size 1."""

    buffer: Buffer
    offset: int
    shape: Shape
    strides: Shape

    @property
    def lane(self) -> int | None:
        return self.strides.index(ELEMENT_BYTES) if ELEMENT_BYTES in self.strides else None

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def is_whole(self) -> bool:
        return self.size == self.buffer.rows * self.buffer.width

    def transposed(self, order: Sequence[int]) -> "View":
        return self._replace(shape=tuple(self.shape[i] for i in order), strides=tuple(self.strides[i] for i in order))

    def can_slice(self, axis: int, taken: range) -> bool:
        return axis != self.lane or (taken.start % LINE == 0 and (taken.step == 1 or len(taken) == 1))

    def sliced(self, axis: int, taken: range) -> "View":
        assert self.can_slice(axis, taken)
        stride = self.strides[axis] * taken.step if len(taken) > 1 else 0
        offset = self.offset + taken.start * self.strides[axis]
        return View(
            self.buffer, offset, with_entry(self.shape, axis, len(taken)), with_entry(self.strides, axis, stride)
        )

    def reshaped(self, shape: Shape) -> "View | None":
        """None if the elements would have to move."""
        strides = [0] * len(shape)
        for old, new in reshape_groups(self.shape, shape):
            if any(self.strides[a] != self.strides[b] * self.shape[b] for a, b in pairwise(old)):
                return None
            stride = self.strides[old[-1]]
            for axis in reversed(new):
                strides[axis], stride = stride, stride * shape[axis]
        if any(stride % DRAM_ALIGNMENT and stride != ELEMENT_BYTES for stride in strides):
            return None
        return self._replace(shape=shape, strides=tuple(strides))


def allocate(
    shape: Shape, lane: int | None, role: Role = Role.INTERMEDIATE, order: Sequence[int] | None = None
) -> View:
    """A new buffer. The other axes lie in it in `order`, outermost first; by default in their own."""
    width = 1 if lane is None else shape[lane]
    strides, stride = [ELEMENT_BYTES] * len(shape), pitch(width)
    for axis in reversed(range(len(shape)) if order is None else order):
        if axis != lane:
            strides[axis], stride = stride, stride * shape[axis]
    used = tuple(stride if size > 1 else 0 for size, stride in zip(shape, strides, strict=True))
    return View(Buffer(prod(shape) // width, width, role), 0, shape, used)


def widest(shape: Shape, axes: Sequence[int]) -> int | None:
    """The one of `axes` that makes the best lane, if any has more than one element."""
    return max((axis for axis in reversed(axes) if shape[axis] > 1), key=lambda axis: shape[axis], default=None)

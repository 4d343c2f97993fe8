"""Iteration spaces and access maps: which elements of its operands each element of a result reads."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from npu.dialects.tensors import Shape


class Access(NamedTuple):
    """The index along one operand axis at point `p` of the iteration space:

        p[axis] // divisor * stride + p[inner] * dilation + offset

    A missing axis counts as 0, which is how broadcasting reads. An index outside the operand reads padding.
    """

    axis: int | None
    stride: int = 1
    offset: int = 0
    inner: int | None = None
    dilation: int = 1
    divisor: int = 1


BROADCAST = Access(None)


def any_index(size: int) -> Access:
    """An axis whose index is not affine in the point (it is data, say), so that all of it is needed."""
    return Access(None, stride=size)


@dataclass(frozen=True)
class Space:
    """The points that an op visits. The result's axes come first; the op reduces over the rest.

    A part of the space can be computed on its own when its bounds on each axis are multiples of that axis's
    granule. A parallel axis or a reduction has granule 1; a window, or an axis needed whole, has its extent.
    """

    extents: Shape
    granules: Shape
    maps: tuple[tuple[Access, ...], ...]

    @staticmethod
    def parallel(extents: Shape, maps: Sequence[Sequence[Access]]) -> "Space":
        return Space(extents, (1,) * len(extents), tuple(map(tuple, maps)))


def broadcast_map(shape: Shape, result: Shape) -> tuple[Access, ...]:
    """How NumPy's broadcasting reads an operand of `shape`."""
    first = len(result) - len(shape)
    return tuple(Access(axis) if size == result[axis] else BROADCAST for axis, size in enumerate(shape, first))


class Cut(NamedTuple):
    """How one tile of an op meets one operand.

    `margins` has, for each axis, how far the indices read overhang the operand's tile at each end: positive
    where the op reads padding, negative where the tile holds elements that the op skips.
    """

    shape: Shape
    margins: tuple[tuple[int, int], ...]

"""Where in HBM the tensors of a nuGraph lie, once the views around it are folded into addresses."""

from collections.abc import Mapping
from typing import NamedTuple

from npu.dialects.nki.program import Buffer, Index, Span, View, number
from npu.dialects.nki.tiles import HBM
from npu.dialects.tensors import DType, Shape, without_units
from npu.passes.nki.codegen.nests import Axes, Axis


class Walk(NamedTuple):
    """How an axis of a tensor runs through its storage."""

    dimension: int
    size: int
    step: int = 1


class Window(NamedTuple):
    """A part of a dense array. Axes of size 1 are left out of everything."""

    name: str
    shape: Shape
    dtype: DType
    corner: Shape
    walks: tuple[Walk, ...]

    @staticmethod
    def whole(name: str, shape: Shape, dtype: DType) -> "Window":
        shape = without_units(shape)
        return Window(name, shape, dtype, (0,) * len(shape), tuple(Walk(*pair) for pair in enumerate(shape)))

    def _by_position(self, shape: Shape) -> dict[int, Walk]:
        return dict(zip((axis for axis, size in enumerate(shape) if size > 1), self.walks, strict=True))

    def transposed(self, shape: Shape, permutation: Shape) -> "Window":
        walks = self._by_position(shape)
        return self._replace(walks=tuple(walks[axis] for axis in permutation if axis in walks))

    def sliced(self, shape: Shape, ranges: list[range]) -> "Window":
        corner, walks = list(self.corner), []
        for axis, walk in self._by_position(shape).items():
            corner[walk.dimension] += ranges[axis].start * walk.step
            if len(ranges[axis]) > 1:
                walks.append(Walk(walk.dimension, len(ranges[axis]), walk.step * ranges[axis].step))
        return self._replace(corner=tuple(corner), walks=tuple(walks))

    def _by_axis(self, axes: Axes) -> dict[Axis, Walk]:
        return dict(zip((axis for axis in axes if axis is not None), self.walks, strict=True))

    def runs_along(self, axes: Axes, first: Axis | None, second: Axis | None) -> bool:
        """Whether a plain copy puts `first` on partitions and `second` along them."""
        walks = self._by_axis(axes)
        return first not in walks or second not in walks or walks[first].dimension < walks[second].dimension

    def view(self, axes: Axes, spans: Mapping[Axis | None, Span], first: Axis | None, second: Axis | None) -> View:
        """The tile with these two axes. Where the tensor lacks one, it gets a new axis of size 1."""
        walks = self._by_axis(axes)
        indices: list[Index | Span] = [number(start) for start in self.corner]
        for axis, walk in walks.items():
            start = spans[axis].start.times(walk.step).plus(number(self.corner[walk.dimension]))
            indices[walk.dimension] = Span(start, spans[axis].size, walk.step) if axis in (first, second) else start
        before, after = (int(axis not in walks) for axis in (first, second))
        unit = [Span(number(0), number(1))]
        buffer = Buffer(self.name, HBM, (1,) * before + self.shape + (1,) * after, self.dtype)
        return View(buffer, tuple(unit * before + indices + unit * after))

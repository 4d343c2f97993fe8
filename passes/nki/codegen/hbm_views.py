"""Where in HBM the tensors of a nuGraph lie, once the transposes and slices around it have become strides."""

from collections.abc import Mapping
from typing import Any

from npu.dialects.index import Index, StridedView
from npu.dialects.nki.program import BufferSlice, KernelBuffer, Ramp, Span
from npu.dialects.nki.tiles import HBM
from npu.dialects.target.trainium import TrainiumChip
from npu.dialects.tensors import DType, Shape, without_units
from npu.passes.nki.codegen.nests import Axes, Axis

_UNIT = Span(Index(0), Index(1))
_NOWHERE = "nowhere"


class HbmView(StridedView[KernelBuffer]):
    """Offset and strides are in elements. The buffer has no axis of size 1, and each axis of the view runs along one
    of the buffer's, because NKI addresses a tensor by slices."""

    @staticmethod
    def whole(name: str, shape: Shape, dtype: DType) -> "HbmView":
        return HbmView.of(KernelBuffer(name, HBM, without_units(shape), dtype), shape)

    @staticmethod
    def generated(first: Any, shape: Shape, steps: Shape, dtype: DType) -> "HbmView":
        """A constant that is stored nowhere: what would be an element's address is its value."""
        return HbmView(KernelBuffer("iota" if any(steps) else "filled", _NOWHERE, (), dtype), first, shape, steps)

    @property
    def is_generated(self) -> bool:
        return self.buffer.memory == _NOWHERE

    def strides_by_axis(self, axes: Axes) -> dict[Axis, int]:
        strides = (stride for stride, size in zip(self.strides, self.shape, strict=True) if size > 1)
        return dict(zip(filter(None, axes), strides, strict=True))

    def ramp(self, axes: Axes, spans: Mapping[Axis | None, Span], first: Axis | None, second: Axis | None) -> Ramp:
        """The tile of a generated constant that has these two axes."""
        steps = self.strides_by_axis(axes)
        offset = sum((spans[axis].start * step for axis, step in steps.items()), Index(int(self.offset)))
        return Ramp(offset, *(steps.get(axis, 0) if axis else 0 for axis in (first, second)))

    def runs_along(self, axes: Axes, first: Axis | None, second: Axis | None) -> bool:
        """Whether a plain copy puts `first` on partitions and `second` along them."""
        strides = {} if self.is_generated else self.strides_by_axis(axes)
        return first not in strides or second not in strides or strides[first] > strides[second]

    def has_whole_rows(self, axes: Axes, rows: Axis | None, column: Axis | None) -> bool:
        """Whether these two are all of the buffer's last two axes."""
        strides = {} if self.is_generated else self.strides_by_axis(axes)
        if rows is None or column is None or (strides.get(rows), strides.get(column)) != (column.extent, 1):
            return False
        return self.buffer.shape[-2:] == (rows.extent, column.extent)

    def tile(
        self, axes: Axes, spans: Mapping[Axis | None, Span], first: Axis | None, second: Axis | None
    ) -> BufferSlice:
        """The tile with these two axes. Where the tensor lacks one, it gets a new axis of size 1."""
        strides, shape, pitches = self.strides_by_axis(axes), self.buffer.shape, self.buffer.strides
        corner = [self.offset // pitch % size for pitch, size in zip(pitches, shape, strict=True)]
        indices: list[Index | Span] = [Index(start) for start in corner]
        for axis, stride in strides.items():
            dimension = sum(pitch > stride for pitch in pitches)
            step = stride // pitches[dimension]
            start = spans[axis].start * step + corner[dimension]
            indices[dimension] = Span(start, spans[axis].size, step) if axis in (first, second) else start
        before, after = (int(axis not in strides) for axis in (first, second))
        buffer = self.buffer._replace(shape=(1,) * before + shape + (1,) * after)
        return BufferSlice(buffer, (*[_UNIT] * before, *indices, *[_UNIT] * after))


def interleaved(tile: BufferSlice) -> BufferSlice:
    """Whole rows of a buffer, as fewer and longer ones that just fill the partitions."""
    (*shape, height, width), count = tile.buffer.shape, tile.rows.size.constant // TrainiumChip.partitions
    spans = Span(tile.rows.start // count, tile.rows.size // count), Span(Index(), Index(count * width))
    buffer = tile.buffer._replace(shape=(*shape, height // count, count * width))
    return BufferSlice(buffer, (*tile.indices[:-2], *spans))


def side_by_side(tile: BufferSlice, count: Index) -> BufferSlice:
    """A tile of whole rows of a buffer, each of which goes on into the rows that follow it there."""
    (*shape, height, width), (*leading, first, _) = tile.buffer.shape, tile.indices
    assert isinstance(first, Index)
    buffer = tile.buffer._replace(shape=(*shape, height * width))
    return BufferSlice(buffer, (*leading, Span(first * width, count * width)))

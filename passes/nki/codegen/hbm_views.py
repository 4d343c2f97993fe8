"""Where in HBM the tensors of a nuGraph lie, once the transposes and slices around it have become strides."""

from collections.abc import Mapping

from npu.dialects.index import Index, StridedView
from npu.dialects.nki.program import BufferSlice, KernelBuffer, Span
from npu.dialects.nki.tiles import HBM
from npu.dialects.tensors import DType, Shape, without_units
from npu.passes.nki.codegen.nests import Axes, Axis

_UNIT = Span(Index(0), Index(1))


class HbmView(StridedView[KernelBuffer]):
    """Offset and strides are in elements. The buffer has no axis of size 1, and each axis of the view runs along one
    of the buffer's, because NKI addresses a tensor by slices."""

    @staticmethod
    def whole(name: str, shape: Shape, dtype: DType) -> "HbmView":
        return HbmView.of(KernelBuffer(name, HBM, without_units(shape), dtype), shape)

    def _strides_by_axis(self, axes: Axes) -> dict[Axis, int]:
        return dict(zip(filter(None, axes), filter(None, self.strides), strict=True))

    def runs_along(self, axes: Axes, first: Axis | None, second: Axis | None) -> bool:
        """Whether a plain copy puts `first` on partitions and `second` along them."""
        strides = self._strides_by_axis(axes)
        return first not in strides or second not in strides or strides[first] > strides[second]

    def tile(
        self, axes: Axes, spans: Mapping[Axis | None, Span], first: Axis | None, second: Axis | None
    ) -> BufferSlice:
        """The tile with these two axes. Where the tensor lacks one, it gets a new axis of size 1."""
        strides, shape, pitches = self._strides_by_axis(axes), self.buffer.shape, self.buffer.strides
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

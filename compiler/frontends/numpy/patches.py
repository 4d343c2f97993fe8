"""Assignments to slices along one axis, kept apart until the whole array is read, so that each costs the same."""

from itertools import pairwise

from npu.dialects import nn
from npu.dialects.nn.graph import Tensor, TensorBuilder
from npu.dialects.tensors import with_entry


class Patches:
    def __init__(self, base: Tensor, axis: int) -> None:
        self.base, self.axis = base, axis
        self.parts: dict[range, Tensor] = {}
        self._written: set[int] = set()

    def is_separate(self, axis: int, span: range) -> bool:
        """Whether the slice is just one of the parts, or meets none."""
        return axis == self.axis and span.step == 1 and (span in self.parts or self._written.isdisjoint(span))

    def write(self, span: range, part: Tensor) -> None:
        self.parts[span] = part
        self._written.update(span)

    def read(self, emit: TensorBuilder[Tensor], span: range) -> Tensor:
        if span in self.parts:
            return self.parts[span]
        shape = self.base.spec.shape
        starts = with_entry((0,) * len(shape), self.axis, span.start)
        return emit(nn.Slice(starts, with_entry(shape, self.axis, len(span))), self.base)

    def whole(self, emit: TensorBuilder[Tensor]) -> Tensor:
        edges = sorted(
            {0, self.base.spec.shape[self.axis], *(x for span in self.parts for x in (span.start, span.stop))}
        )
        return emit(nn.Concat(self.axis), *(self.read(emit, range(*pair)) for pair in pairwise(edges)))

"""Operators that order the elements along one axis."""

from dataclasses import dataclass

import numpy as np

from npu.dialects.nn.operator import Kind, Operator, register, require_axes, widen
from npu.dialects.nn.space import Access, Space, any_index
from npu.dialects.syntax import require
from npu.dialects.tensors import BOOL, I32, Array, Spec, with_entry


@register
@dataclass(frozen=True)
class TopK(Operator):
    """The indices of the `k` largest or smallest along `axis`, best first. The earlier wins a tie; NaN is largest."""

    name = "top_k"
    kind = Kind.REDUCTION
    axis: int
    k: int
    largest: bool = True

    def infer(self, *operands: Spec) -> Spec:
        (x,) = operands
        require(x.dtype != BOOL, lambda: f"takes numbers, not {x}")
        require_axes([self.axis], x)
        length = x.shape[self.axis]
        require(1 <= self.k <= length <= np.iinfo(I32).max, lambda: f"cannot pick {self.k} of {length} elements")
        return Spec(with_entry(x.shape, self.axis, self.k), I32)

    def space(self, *operands: Spec) -> Space:
        (x,) = operands
        accesses = tuple(any_index(size) if axis == self.axis else Access(axis) for axis, size in enumerate(x.shape))
        return Space(self.infer(x).shape, with_entry((1,) * x.rank, self.axis, self.k), (accesses,))

    def compute(self, *operands: Array) -> Array:
        x = np.moveaxis(widen(operands[0]), self.axis, -1)
        if self.largest:  # Reversed twice, a stable sort descends and keeps its ties in order.
            order = x.shape[-1] - 1 - np.argsort(x[..., ::-1], kind="stable")[..., ::-1]
        else:
            order = np.argsort(x, kind="stable")
        return np.asarray(np.moveaxis(order[..., : self.k], -1, self.axis))

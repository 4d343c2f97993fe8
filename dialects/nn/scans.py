"""Operators that carry a state along one axis, and give it at every step."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from npu.dialects.nn.operator import Kind, Operator, broadcast_shapes, register, require_axes, widen
from npu.dialects.nn.space import Space, broadcast_map
from npu.dialects.syntax import require
from npu.dialects.tensors import BOOL, Array, Spec


@dataclass(frozen=True)
class Scan(Operator):
    """Element `k` along `axis` is `step(element k - 1, operands at k)`. The state starts as zero."""

    kind = Kind.REDUCTION
    axis: int

    @abstractmethod
    def step(self, state: Any, *elements: Any) -> Any: ...

    def infer(self, *operands: Spec) -> Spec:
        result = Spec(broadcast_shapes(*(operand.shape for operand in operands)), operands[0].dtype)
        require(result.dtype != BOOL, lambda: f"takes numbers, not {result}")
        require_axes([self.axis], result)
        return result

    def space(self, *operands: Spec) -> Space:
        shape = self.infer(*operands).shape
        granules = tuple(size if axis == self.axis else 1 for axis, size in enumerate(shape))
        return Space(shape, granules, tuple(broadcast_map(operand.shape, shape) for operand in operands))

    def compute(self, *operands: Array) -> Array:
        return self.resume(0, *map(widen, operands))

    def resume(self, state: Any, *operands: Array) -> Array:
        """The scan, started from `state`."""
        states = []
        for elements in zip(*(np.moveaxis(x, self.axis, 0) for x in np.broadcast_arrays(*operands)), strict=True):
            states.append(state := self.step(state, *elements))
        return np.stack(states, self.axis)


@register
@dataclass(frozen=True)
class Cumsum(Scan):
    """The running sum along `axis`, each element's own value included."""

    name = "cumsum"

    def step(self, state: Any, *elements: Any) -> Any:
        return state + elements[0]

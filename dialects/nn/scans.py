"""Operators that carry a state along one axis, and give it at every step."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar

import numpy as np

from npu.dialects.nn.elementwise import Add, Mul, cast
from npu.dialects.nn.movement import Broadcast, Pad
from npu.dialects.nn.operator import (
    Emitter,
    Kind,
    Operator,
    broadcast_shapes,
    register,
    require_axes,
    same_dtype,
    widen,
)
from npu.dialects.nn.space import Space, broadcast_map
from npu.dialects.syntax import require
from npu.dialects.tensors import BOOL, Array, Spec, padded, wide, with_entry

V = TypeVar("V")


@dataclass(frozen=True)
class Scan(Operator):
    """Element `k` along `axis` is `step(element k - 1, operands at k)`. The state starts as zero.

    If `inputs` is set, one more operand, of size 1 along the axis, may give the state to start from.
    """

    kind = Kind.REDUCTION
    inputs: ClassVar[int | None] = None
    axis: int

    @abstractmethod
    def step(self, state: Any, *elements: Any) -> Any: ...

    def infer(self, *operands: Spec) -> Spec:
        result = Spec(broadcast_shapes(*(operand.shape for operand in operands)), operands[0].dtype)
        require(result.dtype != BOOL, lambda: f"takes numbers, not {result}")
        require_axes([self.axis], result)
        for start in operands[self.inputs or len(operands) :]:
            require(padded(start.shape, result.rank)[self.axis] == 1, f"cannot start from {start} on axis {self.axis}")
        return result

    def space(self, *operands: Spec) -> Space:
        shape = self.infer(*operands).shape
        granules = tuple(size if axis == self.axis else 1 for axis, size in enumerate(shape))
        return Space(shape, granules, tuple(broadcast_map(operand.shape, shape) for operand in operands))

    def compute(self, *operands: Array) -> Array:
        arrays, count = np.broadcast_arrays(*map(widen, operands)), self.inputs or len(operands)
        return self.resume(arrays[count].take(0, self.axis) if arrays[count:] else 0, *arrays[:count])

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


@register
@dataclass(frozen=True)
class Recurrence(Scan):
    """`state = a * state + b` along `axis`, from zero or from a third operand."""

    name = "recurrence"
    arity = (2, 3)
    inputs = 2

    def step(self, state: Any, *elements: Any) -> Any:
        return elements[0] * state + elements[1]

    def infer(self, *operands: Spec) -> Spec:
        same_dtype(*operands)
        return super().infer(*operands)

    def decompose(self, emit: Emitter[V], *operands: V) -> V:
        """By doubling: after each round, `a` and `b` stand for twice as many steps."""
        shape, dtype = self.infer(*map(emit.spec, operands))
        a, b, *start = (cast(emit, x, wide(dtype)) for x in operands)
        a, b = (emit(Broadcast(shape), x) for x in (a, b))

        def padded_by(x: V, before: int, after: int) -> V:
            zeros = (0,) * len(shape)
            return emit(Pad(with_entry(zeros, self.axis, before) + with_entry(zeros, self.axis, after)), x)

        rest = shape[self.axis] - 1
        for state in start:
            b = emit(Add(), b, padded_by(emit(Mul(), padded_by(a, 0, -rest), state), 0, rest))
        for shift in (1 << power for power in range(rest.bit_length())):
            b = emit(Add(), b, emit(Mul(), a, padded_by(b, shift, -shift)))
            a = emit(Mul(), a, padded_by(a, shift, -shift))
        return cast(emit, b, dtype)

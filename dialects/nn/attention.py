"""Softmax followed by a matrix product, in a form whose keys can arrive in pieces."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from npu.dialects.nn.elementwise import Add, Compare, Div, Exp, Maximum, Mul, Select, Sub, cast
from npu.dialects.nn.movement import Broadcast, Concat, Pad, Slice
from npu.dialects.nn.operator import Emitter, register, same_dtype, widen
from npu.dialects.nn.reductions import MatMul, Reduce, Resumable
from npu.dialects.nn.space import Access, Space, any_index
from npu.dialects.syntax import require
from npu.dialects.tensors import Array, DType, Spec, is_float, wide

V = TypeVar("V")
_PART_UNIT = 256
"""A part's total weight is counted in this unit, so that fp16 holds that of 2^24 keys."""


@register
@dataclass(frozen=True)
class OnlineSoftmax(Resumable):
    """The running state of `softmax(scores) @ values`, one row a query, two columns wider than the values.

    With `m` the largest score so far, a row holds `sum(exp(s - m) * v)`, then `sum(exp(s - m))`, then `m`.
    The first divided by the second is the answer. A third operand is the state after earlier keys.

    With `to` the scores' own narrow type, the result is a part for `merge`, in a form that cannot overflow: the answer
    for these keys alone, then `sum(exp(s - m)) / 256`, then `m`.
    """

    name = "online_softmax"
    operand_names = ("scores", "values", "init")
    arity = (2, 3)
    inputs = 2

    def partial_dtype(self, *operands: Spec) -> DType:
        return wide(operands[0].dtype)

    def infer(self, *operands: Spec) -> Spec:
        scores, values = operands[:2]
        require(is_float(same_dtype(scores, values)), lambda: f"takes floats, not {scores}")
        *rows, columns = MatMul().infer(scores, values).shape
        state = Spec((*rows, columns + 2), self.partial_dtype(scores))
        if self._gives_part(scores.dtype) and len(operands) == 2:
            return Spec(state.shape, scores.dtype)
        require(self.to is None or self.to == state.dtype, lambda: f"the state must stay {state}")
        require(all(earlier == state for earlier in operands[2:]), lambda: f"the earlier state must be {state}")
        return state

    def _gives_part(self, scores: DType) -> bool:
        return self.to is not None and self.to == scores != wide(scores)

    def space(self, *operands: Spec) -> Space:
        shape = self.infer(*operands).shape
        product = MatMul().space(*operands[:2])
        scores, values = product.maps
        maps = scores, (*values[:-1], any_index(operands[1].shape[-1])), tuple(map(Access, range(len(shape))))
        granules = (*(1,) * (len(shape) - 1), shape[-1], 1)
        return Space((*shape, product.extents[-1]), granules, maps[: len(operands)])

    def macs(self, *operands: Spec) -> int:
        return MatMul().macs(*operands[:2])

    def decompose(self, emit: Emitter[V], *operands: V) -> V:
        scores, values, *earlier = operands
        (shape, narrow), depth = emit.spec(scores), emit.spec(values).shape[-1]
        dtype = wide(narrow)
        scores = cast(emit, scores, dtype)
        peak = emit(Reduce("max", (len(shape) - 1,)), scores)
        peak, shift = _peak_and_shift(emit, peak, earlier)
        weights = cast(emit, emit(Exp(), emit(Sub(), scores, shift)), narrow)
        with_ones = emit(Pad((*[0] * (2 * emit.spec(values).rank - 1), 1), 1.0), values)
        sums = emit(MatMul(to=dtype), weights, with_ones)
        if self._gives_part(narrow):
            total = _columns(emit, sums, depth, 1)
            # A total is at least 1, the weight of the largest score, unless every key is masked out.
            divisor = emit(Maximum(), total, emit.constant(np.array(1, dtype)))
            share = emit(Mul(), total, emit.constant(np.array(1 / _PART_UNIT, dtype)))
            sums = emit(Concat(emit.spec(sums).rank - 1), emit(Div(), _columns(emit, sums, 0, depth), divisor), share)
            return cast(emit, _state(emit, sums, peak, shift, ()), narrow)
        return _state(emit, sums, peak, shift, earlier)

    @staticmethod
    def merge(emit: Emitter[V], part: V, *earlier: V) -> V:
        """The state after the keys of a part, and those of an earlier state."""
        shape, narrow = emit.spec(part)
        depth, dtype = shape[-1] - 2, wide(narrow)
        mean, share, own_peak = (
            cast(emit, _columns(emit, part, *span), dtype) for span in ((0, depth), (depth, 1), (depth + 1, 1))
        )
        peak, shift = _peak_and_shift(emit, own_peak, earlier)
        total = emit(Mul(), share, emit.constant(np.array(_PART_UNIT, dtype)))
        total = emit(Mul(), total, emit(Exp(), emit(Sub(), own_peak, shift)))
        return _state(emit, emit(Concat(len(shape) - 1), emit(Mul(), mean, total), total), peak, shift, earlier)

    def compute(self, *operands: Array) -> Array:
        scores, values = map(widen, operands[:2])
        peak = scores.max(-1, keepdims=True)
        for earlier in operands[2:]:
            peak = np.maximum(peak, earlier[..., -1:])
        shift = np.where(np.isneginf(peak), 0, peak)  # every key so far is masked out
        weights = np.exp(scores - shift)
        # The matrix unit multiplies the weights in the scores' own type.
        weights = widen(weights.astype(operands[0].dtype))
        sums = weights @ np.concatenate([values, np.ones_like(values[..., :1])], -1)
        if self._gives_part(operands[0].dtype):
            sums[..., :-1] /= np.maximum(sums[..., -1:], 1)
            sums[..., -1] /= _PART_UNIT
        for earlier in operands[2:]:
            sums += earlier[..., :-1] * np.exp(earlier[..., -1:] - shift)
        return np.concatenate([sums, np.broadcast_to(peak, (*sums.shape[:-1], 1))], -1)


def _columns(emit: Emitter[V], state: V, start: int, count: int) -> V:
    *rows, columns = emit.spec(state).shape
    return emit(Slice((*[0] * len(rows), start % columns), (*rows, count)), state)


def _peak_and_shift(emit: Emitter[V], peak: V, earlier: Sequence[V]) -> tuple[V, V]:
    """The largest score so far, and what to take off the scores: the same, or 0 while every key is masked out."""
    for state in earlier:
        peak = emit(Maximum(), peak, _columns(emit, state, -1, 1))
    dtype = emit.spec(peak).dtype
    masked = emit(Compare("eq"), peak, emit.constant(np.array(-np.inf, dtype)))
    return peak, emit(Select(), masked, emit.constant(np.array(0, dtype)), peak)


def _state(emit: Emitter[V], sums: V, peak: V, shift: V, earlier: Sequence[V]) -> V:
    *rows, count = emit.spec(sums).shape
    for state in earlier:
        decay = emit(Exp(), emit(Sub(), _columns(emit, state, -1, 1), shift))
        sums = emit(Add(), sums, emit(Mul(), _columns(emit, state, 0, count), decay))
    return emit(Concat(len(rows)), sums, emit(Broadcast((*rows, 1)), peak))

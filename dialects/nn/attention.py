"""Softmax followed by a matrix product, in a form whose keys can arrive in pieces."""

from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from npu.dialects.nn.elementwise import Add, Compare, Exp, Maximum, Mul, Select, Sub, cast
from npu.dialects.nn.movement import Broadcast, Concat, Pad, Slice
from npu.dialects.nn.operator import Emitter, register, same_dtype, widen
from npu.dialects.nn.reductions import MatMul, Reduce, Resumable
from npu.dialects.nn.space import Access, Space, any_index
from npu.dialects.syntax import require
from npu.dialects.tensors import Array, DType, Spec, is_float, wide

V = TypeVar("V")


@register
@dataclass(frozen=True)
class OnlineSoftmax(Resumable):
    """The running state of `softmax(scores) @ values`, one row a query, two columns wider than the values.

    With `m` the largest score so far, a row holds `sum(exp(s - m) * v)`, then `sum(exp(s - m))`, then `m`.
    The first divided by the second is the answer. A third operand is the state after earlier keys.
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
        require(self.to in (None, state.dtype), lambda: f"the state must stay {state}")
        require(all(earlier == state for earlier in operands[2:]), lambda: f"the earlier state must be {state}")
        return state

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

        def columns(state: V, start: int, count: int) -> V:
            *rows, _ = emit.spec(state).shape
            return emit(Slice((*[0] * len(rows), start), (*rows, count)), state)

        scores = cast(emit, scores, dtype)
        peak = emit(Reduce("max", (len(shape) - 1,)), scores)
        earlier_peaks = [columns(state, depth + 1, 1) for state in earlier]
        for earlier_peak in earlier_peaks:
            peak = emit(Maximum(), peak, earlier_peak)
        masked = emit(Compare("eq"), peak, emit.constant(np.array(-np.inf, dtype)))
        shift = emit(Select(), masked, emit.constant(np.array(0, dtype)), peak)
        weights = cast(emit, emit(Exp(), emit(Sub(), scores, shift)), narrow)
        with_ones = emit(Pad((*[0] * (2 * emit.spec(values).rank - 1), 1), 1.0), values)
        sums = emit(MatMul(to=dtype), weights, with_ones)
        for state, earlier_peak in zip(earlier, earlier_peaks, strict=True):
            decay = emit(Exp(), emit(Sub(), earlier_peak, shift))
            sums = emit(Add(), sums, emit(Mul(), columns(state, 0, depth + 1), decay))
        *rows, _ = emit.spec(sums).shape
        return emit(Concat(len(rows)), sums, emit(Broadcast((*rows, 1)), peak))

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
        for earlier in operands[2:]:
            sums += earlier[..., :-1] * np.exp(earlier[..., -1:] - shift)
        return np.concatenate([sums, np.broadcast_to(peak, (*sums.shape[:-1], 1))], -1)

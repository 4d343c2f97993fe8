"""LSTM, GRU and RNN, unrolled over time."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from npu.compiler.frontends.onnx import views
from npu.compiler.frontends.onnx.table import converts
from npu.compiler.frontends.onnx.tensor import Tensor, apply
from npu.dialects import nn
from npu.dialects.errors import NpuError

Direction: TypeAlias = Literal["forward", "reverse", "bidirectional"]
_MAX_STEPS = 1024
_ACTIVATIONS = {"Tanh": nn.Tanh(), "Relu": nn.Relu(), "Sigmoid": nn.Sigmoid()}

_sigmoid, _tanh = partial(apply, nn.Sigmoid()), partial(apply, nn.Tanh())


class _Recurrence(NamedTuple):
    """One direction's weights for the hidden state, with a row for each unit of each gate."""

    direction: int
    weights: Tensor
    bias: Tensor | None

    def __call__(self, hidden: Tensor, gates: range) -> Tensor:
        size = hidden.shape[1]
        rows = {0: range(gates.start * size, gates.stop * size)}
        bias = [views.sliced(self.bias, rows)] if self.bias else []
        return apply(nn.MatMul(), hidden, views.transpose(views.sliced(self.weights, rows), (1, 0)), *bias)


Cell: TypeAlias = Callable[[Tensor, _Recurrence, list[Tensor]], list[Tensor]]
"""The next states, the hidden one first, from one step's projected input and the states before."""


def _at(x: Tensor, index: int) -> Tensor:
    return views.take(x, np.array(index), 0)


def _parts(x: Tensor, count: int) -> list[Tensor]:
    size = x.shape[-1] // count
    return [views.sliced(x, {x.rank - 1: range(i * size, (i + 1) * size)}) for i in range(count)]


def _stack(parts: Sequence[Tensor], axis: int) -> Tensor:
    return views.concat([views.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:])) for x in parts], axis)


def _unroll(
    cell: Cell,
    x: Tensor,
    weights: tuple[Tensor, Tensor, Tensor | None],
    lengths: Tensor | None,
    initial: list[Tensor | None],
    direction: Direction,
) -> list[Tensor]:
    """Every step's hidden state, then each final state. The input's share of all steps is one matrix product."""
    (steps, batch, _), (w, r, b) = x.shape, weights
    if steps > _MAX_STEPS:
        raise NpuError(f"{steps} time steps are more than the {_MAX_STEPS} that can be unrolled")
    if lengths and (lengths.array("the sequence lengths") != steps).any():
        raise NpuError("sequences of differing lengths are not supported")
    histories, finals = [], []
    for i, backward in enumerate([False, True] if direction == "bidirectional" else [direction == "reverse"]):
        biases = _parts(_at(b, i), 2) if b else []
        projected = apply(nn.MatMul(), x, views.transpose(_at(w, i), (1, 0)), *biases[:1])
        recurrence = _Recurrence(i, _at(r, i), biases[1] if biases else None)
        states = [_at(given, i) if given else views.broadcast(x.like(0), (batch, r.shape[2])) for given in initial]
        history = {}
        for step in range(steps)[:: -1 if backward else 1]:
            states = cell(_at(projected, step), recurrence, states)
            history[step] = states[0]
        histories.append(_stack([history[step] for step in range(steps)], 0))
        finals.append(states)
    return [_stack(histories, 1), *(_stack(states, 0) for states in zip(*finals, strict=True))]


@converts("LSTM")
def lstm(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    lengths: Tensor | None = None,
    initial_hidden: Tensor | None = None,
    initial_cell: Tensor | None = None,
    peepholes: Tensor | None = None,
    *,
    direction: Direction = "forward",
    hidden_size: int = 0,
    input_forget: Literal[0] = 0,
    layout: Literal[0] = 0,
) -> list[Tensor]:
    def cell(projected: Tensor, recurrence: _Recurrence, states: list[Tensor]) -> list[Tensor]:
        admit, show, keep, candidate = _parts(projected + recurrence(states[0], range(4)), 4)
        memory = _sigmoid(keep) * states[1] + _sigmoid(admit) * _tanh(candidate)
        return [_sigmoid(show) * _tanh(memory), memory]

    if peepholes:
        raise NpuError("peepholes are not supported")
    return _unroll(cell, x, (w, r, b), lengths, [initial_hidden, initial_cell], direction)


@converts("GRU")
def gru(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    lengths: Tensor | None = None,
    initial_hidden: Tensor | None = None,
    *,
    direction: Direction = "forward",
    hidden_size: int = 0,
    layout: Literal[0] = 0,
    linear_before_reset: int = 0,
) -> list[Tensor]:
    def cell(projected: Tensor, recurrence: _Recurrence, states: list[Tensor]) -> list[Tensor]:
        (hidden,), (*gates, candidate), last = states, _parts(projected, 3), range(2, 3)
        keep, reset = (_sigmoid(a + b) for a, b in zip(gates, _parts(recurrence(hidden, range(2)), 2), strict=True))
        recalled = reset * recurrence(hidden, last) if linear_before_reset else recurrence(reset * hidden, last)
        fresh = _tanh(candidate + recalled)
        return [fresh + keep * (hidden - fresh)]

    return _unroll(cell, x, (w, r, b), lengths, [initial_hidden], direction)


@converts("RNN")
def rnn(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    lengths: Tensor | None = None,
    initial_hidden: Tensor | None = None,
    *,
    activations: tuple[str, ...] = ("Tanh", "Tanh"),
    direction: Direction = "forward",
    hidden_size: int = 0,
    layout: Literal[0] = 0,
) -> list[Tensor]:
    def cell(projected: Tensor, recurrence: _Recurrence, states: list[Tensor]) -> list[Tensor]:
        return [apply(_ACTIVATIONS[activations[recurrence.direction]], projected + recurrence(states[0], range(1)))]

    if not set(activations) <= set(_ACTIVATIONS):
        raise NpuError(f"activations {list(activations)} are not supported, only {', '.join(_ACTIVATIONS)}")
    return _unroll(cell, x, (w, r, b), lengths, [initial_hidden], direction)

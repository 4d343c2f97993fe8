"""Rolls up Python's loops, which tracing has unrolled.

Steps that do the same to successive slices become one op over a new leading axis. Where each step also reads the one
before, linearly, they become a scan. Every step is compared, and a loop that differs anywhere stays as it was.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import product
from typing import NamedTuple, TypeAlias

import numpy as np

from npu.dialects import nn
from npu.dialects.nn.elementwise import cast
from npu.dialects.nn.graph import Tensor, TensorBuilder, walk
from npu.dialects.tensors import F32, I32, Array, DType, Shape, is_float, padded, with_entry

_FEWEST_JOINED, _FEWEST_CHAINED = 4, 64
"""How many steps make a loop: if all their results are joined, and if only some are used."""
_MOST_PEELED = 2
"""The first steps may differ, as when Python itself multiplies a state of 0."""
_MOST_OPS_IN_STEP = 32

Steps: TypeAlias = tuple[Tensor, ...]
"""What one expression of the loop's body gave in each round."""


class _Irregular(Exception):
    pass


class _Affine(NamedTuple):
    """`gain * state + term`, where None stands for a gain of 1 and a term of 0."""

    gain: Tensor | None = None
    term: Tensor | None = None


def roll_loops(results: Sequence[Tensor]) -> None:
    """The tensors that end a loop are changed in place."""
    roller, seen, pending = _Roller(walk(results)), set[Tensor](), list(results)
    while pending:
        if (tensor := pending.pop()) not in seen:
            seen.add(tensor)
            if rolled := roller.joined(tensor) or roller.link_of_chain(tensor):
                tensor.operator, tensor.operands = rolled.operator, rolled.operands
            pending += tensor.operands


def _attempt() -> suppress:
    """Read in the wrong direction, the last steps of a long chain lead back through all the others."""
    return suppress(_Irregular, RecursionError)


def _require(condition: object) -> None:
    if not condition:
        raise _Irregular


def _reshaped(x: Tensor, shape: Shape) -> Tensor:
    """A constant stays one, as an exponent must."""
    if x.spec.shape == shape:
        return x
    emit = TensorBuilder.at(x)
    return emit.constant(nn.derive(nn.Reshape(shape), x.constant)) if x.constant else emit(nn.Reshape(shape), x)


def _at_rank(x: Tensor, rank: int) -> Tensor:
    """Stacked steps, each of which is given this rank."""
    return _reshaped(x, (x.spec.shape[0], *padded(x.spec.shape[1:], rank)))


def _broadcast(x: Tensor, shape: Shape) -> Tensor:
    return x if x.spec.shape == shape else TensorBuilder.at(x)(nn.Broadcast(shape), x)


def _picked(x: Tensor, picks: Array) -> Tensor:
    """Those of the stacked steps, in that order."""
    if np.array_equal(picks, np.arange(x.spec.shape[0])):
        return x
    emit = TensorBuilder.at(x)
    return emit(nn.Gather(0), x, emit.constant(picks.astype(I32)))


class _Roller:
    def __init__(self, tensors: Sequence[Tensor]) -> None:
        self.order = {tensor: place for place, tensor in enumerate(tensors)}
        self.known: dict[Steps, Tensor] = {}
        self.chained: set[Tensor] = set()
        self.rounds: dict[Tensor, tuple[Tensor, int]] = {}
        """The scan that holds each state of a chain, and its place there."""

    def joined(self, tensor: Tensor) -> Tensor | None:
        if not isinstance(tensor.operator, nn.Concat) or tensor not in self.order:
            return None
        axis, emit = tensor.operator.axis, TensorBuilder.at(tensor)
        for direction, peeled in product((1, -1), range(min(_MOST_PEELED, len(tensor.operands) - _FEWEST_JOINED) + 1)):
            operands = tensor.operands[::direction]
            with _attempt():
                steps = operands[peeled:]
                shape = steps[0].spec.shape
                _require(shape[axis] == 1)
                rest = shape[:axis] + shape[axis + 1 :]
                whole = _reshaped(_broadcast(self.stacked(steps), (len(steps), *shape)), (len(steps), *rest))
                whole = _picked(whole, np.arange(len(steps))[::direction])
                whole = emit(nn.Transpose((*range(1, axis + 1), 0, *range(axis + 1, len(shape)))), whole)
                return emit(tensor.operator, *(*operands[:peeled], whole)[::direction]) if peeled else whole
        return None

    def link_of_chain(self, tensor: Tensor) -> Tensor | None:
        """Every state that is used comes from the same scan."""
        self._roll_chain(tensor)
        if tensor not in self.rounds:
            return None
        (states, turn), shape, emit = self.rounds[tensor], tensor.spec.shape, TensorBuilder.at(tensor)
        return emit(nn.Reshape(shape), emit(nn.Slice((turn, *[0] * len(shape)), (1, *shape)), states))

    def _roll_chain(self, last: Tensor) -> None:
        chain, step = list[Tensor](), last if last in self.order else None
        while step is not None and step not in self.chained:
            self.chained.add(step)
            chain.append(step)
            step = _round_before(step)
        for peeled in range(min(_MOST_PEELED, len(chain) - _FEWEST_CHAINED) + 1):
            with _attempt():
                steps = tuple(chain[::-1][peeled:])
                states = self.stacked(steps)
                self.rounds |= {x: (states, turn) for turn, x in enumerate(steps)}
                return

    def stacked(self, steps: Steps) -> Tensor:
        """The steps along a new leading axis, whose size is 1 if they are all the same."""
        if steps not in self.known:
            self.known[steps] = self._stack(steps)
        return self.known[steps]

    def _stack(self, steps: Steps) -> Tensor:
        last, emit = steps[-1], TensorBuilder.at(steps[-1])
        _require(all(x.spec == last.spec and x in self.order for x in steps))
        if all(x is last or (x.constant and x.constant == last.constant) for x in steps):
            return _reshaped(last, (1, *last.spec.shape))
        if all(x.constant for x in steps):
            return emit.constant(np.stack([x.constant.array() for x in steps if x.constant]))
        if isinstance(last.operator, nn.Slice) and last.operator != steps[0].operator:
            return _successive_slices(steps)
        if last in (from_state := self._made_from(steps[-2], last)):
            # A few long steps are likely every so many states of a longer chain, which is shorter to roll itself.
            _require(len(from_state) <= max(_MOST_OPS_IN_STEP, len(steps)))
            return _Recurrence(self, steps, from_state).scan()
        operands = [self.stacked(column) for column in _columns(steps)]
        if isinstance(last.operator, nn.UpdateRows):
            return _updated_together(last.operator, len(steps), *operands)
        rank = max(x.spec.rank for x in (last, *last.operands))
        if isinstance(last.operator, nn.Elementwise | nn.MatMul | nn.Broadcast):
            operands = [_at_rank(x, rank) for x in operands]
        return emit(_with_leading_axis(last.operator, operands[0].spec.shape[0]), *operands)

    def _made_from(self, state: Tensor, result: Tensor) -> set[Tensor]:
        """The state, and what lies on the ways from it to the result."""
        newer, pending = set[Tensor](), [result]
        while pending:
            if (x := pending.pop()) not in newer and self.order.get(x, -1) > self.order[state]:
                newer.add(x)
                pending += x.operands
        found = {state}
        for x in sorted(newer, key=self.order.__getitem__):
            if found.intersection(x.operands):
                found.add(x)
        return found


def _round_before(tensor: Tensor) -> Tensor | None:
    """The nearest result of the same op of the same line, among the elementwise ops that this one is made from."""
    nearby = list(tensor.operands) if isinstance(tensor.operator, nn.Elementwise) else []
    for x in nearby:
        is_alike = x.location is tensor.location and (x.operator, x.spec) == (tensor.operator, tensor.spec)
        if is_alike and [type(y.operator) for y in x.operands] == [type(y.operator) for y in tensor.operands]:
            return x
        if isinstance(x.operator, nn.Elementwise) and len(nearby) < _MOST_OPS_IN_STEP:
            nearby += x.operands
    return None


def _columns(steps: Steps) -> list[Steps]:
    """The steps of each operand."""
    last = steps[-1]
    _require(last.operator and all((x.operator, len(x.operands)) == (last.operator, len(last.operands)) for x in steps))
    return list(zip(*(x.operands for x in steps), strict=True))


def _with_leading_axis(operator: nn.Operator | None, size: int) -> nn.Operator:
    match operator:
        case nn.Elementwise() | nn.MatMul():
            return operator
        case nn.Reshape() | nn.Broadcast():
            return replace(operator, shape=(size, *operator.shape))
        case nn.Transpose():
            return nn.Transpose((0, *(axis + 1 for axis in operator.permutation)))
        case nn.Reduce():
            return replace(operator, axes=tuple(axis + 1 for axis in operator.axes))
        case nn.Slice():
            return nn.Slice((0, *operator.starts), (size, *operator.sizes), operator.steps and (1, *operator.steps))
    raise _Irregular


def _updated_together(update: nn.UpdateRows, count: int, old: Tensor, new: Tensor, rows: Tensor) -> Tensor:
    """Each step becomes a sequence, with the same rows as the others or with its own."""
    _require(rows.spec.shape[1] == 1)
    old, new = (_broadcast(x, (count, *x.spec.shape[1:])) for x in (old, new))
    return TensorBuilder.at(old)(nn.UpdateRows(update.axis + 1), old, new, _reshaped(rows, rows.spec.shape[::2]))


def _successive_slices(steps: Steps) -> Tensor:
    """They may run backwards, or each be taken several times, as by the heads that share keys."""
    slices = [x.operator for x in steps if isinstance(x.operator, nn.Slice)]
    _require(len(slices) == len(steps))
    first, source = slices[0], steps[-1].operands[0]
    axis = int(np.argmax(np.abs(np.subtract(slices[-1].starts, first.starts))))
    for x, step in zip(slices, steps, strict=True):
        expected = nn.Slice(with_entry(first.starts, axis, x.starts[axis]), first.sizes, first.steps)
        _require(x == expected and step.operands[0] is source)
    starts, picks = np.unique([x.starts[axis] for x in slices], return_inverse=True)
    forwards = np.arange(len(starts)).repeat(len(steps) // len(starts))
    _require(first.sizes[axis] == 1 and len(set(np.diff(starts))) == 1)
    _require(np.array_equal(picks, forwards) or np.array_equal(picks, forwards[::-1]))
    emit, sizes = TensorBuilder.at(steps[-1]), with_entry(first.sizes, axis, len(starts))
    if sizes != source.spec.shape:
        corner = with_entry(first.starts, axis, int(starts[0]))
        strides = with_entry(first.steps or (1,) * len(sizes), axis, int(starts[1] - starts[0]))
        source = emit(nn.Slice(corner, sizes, strides if max(strides) > 1 else ()), source)
    others = [other for other in range(len(sizes)) if other != axis]
    return _reshaped(_picked(emit(nn.Transpose((axis, *others)), source), picks), (len(steps), *first.sizes))


class _Recurrence:
    """Reads each step as an affine function of the step before."""

    def __init__(self, roller: _Roller, states: Steps, from_state: set[Tensor]) -> None:
        self.roller, self.states, self.from_state = roller, states, from_state
        self.spec, self.emit = states[-1].spec, TensorBuilder.at(states[-1])
        _require(all(is_float(x.spec.dtype) for x in from_state))
        self.dtype: DType = self.spec.dtype if len({x.spec.dtype for x in from_state}) == 1 else F32
        self.starts: list[Tensor] = []

    def scan(self) -> Tensor:
        gain, term = self._affine(self.states)
        start, emit = self.starts[0], self.emit
        _require(all(x is start or (x.constant and x.constant == start.constant) for x in self.starts))
        operands = [gain or self._number(1), term or self._number(0)]
        if all(x.spec.shape[0] == 1 for x in operands):
            operands[1] = _broadcast(operands[1], (len(self.states), *operands[1].spec.shape[1:]))
        if start.constant is None or start.constant.array().any():
            operands.append(cast(emit, _reshaped(start, padded(start.spec.shape, self.spec.rank + 1)), self.dtype))
        is_sum = gain is None and len(operands) == 2
        states = emit(nn.Cumsum(0), operands[1]) if is_sum else emit(nn.Recurrence(0), *operands)
        return _broadcast(cast(emit, states, self.spec.dtype), (len(self.states), *self.spec.shape))

    def _number(self, value: float) -> Tensor:
        return self.emit.constant(np.full((1,) * (self.spec.rank + 1), value, self.dtype))

    def _affine(self, steps: Steps) -> _Affine:
        if steps[-1] is self.states[-2]:
            _require(steps[1:] == self.states[:-1])
            self.starts.append(steps[0])
            return _Affine()
        emit, operator = self.emit, steps[-1].operator
        operands = [self._affine(x) if x[-1] in self.from_state else self._given(x) for x in _columns(steps)]
        match operator, operands:
            case nn.Cast(), [_Affine() as x]:
                return x
            case _, [_Affine() as x] if operator == nn.Neg():
                return self._negated(x)
            case _, [a, b] if operator in (nn.Add(), nn.Sub()):
                if operator == nn.Sub():
                    b = self._negated(b) if isinstance(b, _Affine) else emit(nn.Neg(), b)
                gains = [x.gain for x in (a, b) if isinstance(x, _Affine)]
                terms = [y for x in (a, b) if (y := x.term if isinstance(x, _Affine) else x)]
                gain = emit(nn.Add(), *(x or self._number(1) for x in gains)) if gains[1:] else gains[0]
                return _Affine(gain, emit(nn.Add(), *terms) if terms[1:] else next(iter(terms), None))
            case (_, [_Affine() as x, Tensor() as y]) | (_, [Tensor() as y, _Affine() as x]) if operator == nn.Mul():
                return self._scaled(x, y)
            case _, [_Affine() as x, Tensor() as y] if operator == nn.Div():
                return self._scaled(x, emit(nn.Div(), self._number(1), y))
        raise _Irregular

    def _given(self, steps: Steps) -> Tensor:
        return cast(self.emit, _at_rank(self.roller.stacked(steps), self.spec.rank), self.dtype)

    def _negated(self, x: _Affine) -> _Affine:
        return self._scaled(x, self._number(-1))

    def _scaled(self, x: _Affine, factor: Tensor) -> _Affine:
        gain, term = (y and self.emit(nn.Mul(), y, factor) for y in x)
        return _Affine(gain or factor, term)

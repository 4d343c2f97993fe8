"""Reductions that carry the best value so far and its position: an argmax or an argmin.

Each framework spells the step in its own way. But a step that only compares and selects depends only on the order of
its operands, so running it on every order shows what it does.
"""

from collections.abc import Mapping, Sequence
from itertools import product
from typing import NamedTuple, cast

import numpy as np
from xdsl.ir import Block, Operation, SSAValue

from npu.dialects import nn
from npu.dialects.ir import op_name, terminator
from npu.dialects.nn.operator import Evaluator
from npu.dialects.tensors import Array, Shape, is_float
from npu.passes.upstream.axes import spread
from npu.passes.upstream.reading import known, spec_like
from npu.passes.upstream.scalars import convert_scalar

_STEPS = {f"arith.{x}" for x in "cmpf cmpi select andi ori maximumf minimumf maxsi minsi".split()}  # noqa: SIM905


class Search(NamedTuple):
    term: SSAValue
    position: SSAValue
    combine: str
    tie: str
    """How the positions of equal terms are combined."""
    best: int
    """Which of the two totals is the value."""


def search_of(body: Block, totals: Sequence[SSAValue]) -> Search | None:
    yielded = list(terminator(body).operands)
    steps = [op for op in body.ops if op_name(op) in _STEPS]
    made = {*totals, *(op.results[0] for op in steps)}
    given = list(dict.fromkeys(x for op in steps for x in op.operands if x not in made))
    if len(totals) != 2 or len(given) != 2 or not made.issuperset(yielded):
        return None
    for best, (term, position), combine, tie in product((0, 1), (given, given[::-1]), ("max", "min"), ("min", "max")):
        search = Search(term, position, combine, tie, best)
        if (term.type, position.type) == (totals[best].type, totals[1 - best].type) and _does(
            search, steps, totals, yielded
        ):
            return search
    return None


def _does(search: Search, steps: Sequence[Operation], totals: Sequence[SSAValue], yielded: list[SSAValue]) -> bool:
    """A loop's own index only grows. Positions from an operand may come in any order."""
    is_index = isinstance(search.position.owner, Operation)
    cases = np.array(list(product((0, 1, 2), (1,), (2,) if is_index else (0, 2), (1,))))
    inputs = search.term, totals[search.best], search.position, totals[1 - search.best]
    values = {value: column.astype(spec_like(value.type).dtype) for value, column in zip(inputs, cases.T, strict=True)}
    for op in steps:
        values[op.results[0]] = _evaluated(op, values)
    term, best, position, old = cases.T
    extreme, tied = (getattr(np, f"{word}imum") for word in (search.combine, search.tie))
    expected = np.where(term == best, tied(position, old), np.where(extreme(term, best) == term, position, old))
    actual = values[yielded[search.best]], values[yielded[1 - search.best]]
    return np.array_equal(actual[0], extreme(term, best)) and np.array_equal(actual[1], expected)


def _evaluated(op: Operation, values: Mapping[SSAValue, Array]) -> Array:
    operands = [cast(SSAValue, values[x]) for x in op.operands]
    return cast(Array, convert_scalar(cast(nn.Builder, Evaluator()), op, operands))


def searched(
    emit: nn.Builder,
    search: Search,
    values: Mapping[SSAValue, SSAValue],
    starts: Sequence[SSAValue],
    shape: Shape,
    axes: Shape,
) -> list[SSAValue] | None:
    """The two totals, unless the search starts from a value that could win. A NaN counts as extreme."""
    term, position = spread(emit, values[search.term], shape), values[search.position]
    dtype, counter = emit.spec(term).dtype, emit.spec(position).dtype
    limits = np.finfo(dtype) if dtype.kind == "f" else np.finfo(np.float16) if is_float(dtype) else np.iinfo(dtype)
    start = known(starts[search.best], uniform=True)
    if start is None or (start > limits.min if search.combine == "max" else start < limits.max):
        return None
    best = emit(nn.Reduce(search.combine, axes, to=None if is_float(dtype) else dtype), term)
    hit = emit(nn.Compare("eq"), term, best)
    if is_float(dtype):
        hit = emit(nn.Or(), hit, emit(nn.Compare("ne"), term, term))
    loser = emit(nn.Reduce("max" if search.tie == "min" else "min", axes, to=counter), position)
    place = emit(nn.Reduce(search.tie, axes, to=counter), emit(nn.Select(), hit, position, loser))
    return [place, best] if search.best else [best, place]

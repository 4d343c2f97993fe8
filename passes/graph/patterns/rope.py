"""Rotary embeddings. Exporters slice and join the pairs in many ways, so the matcher follows element numbers."""

from functools import lru_cache
from itertools import permutations
from typing import NamedTuple

import numpy as np
from xdsl.ir import Block, SSAValue

from npu.dialects import nn
from npu.dialects.nn.operator import Evaluator
from npu.dialects.nn.simplify.matching import producer, reshaped, shape_of
from npu.dialects.tensors import I32, Array, Shape, is_float
from npu.passes.graph.rewrite import rewrite

_VIEWS = (nn.Reshape, nn.Transpose, nn.Slice)
_MOST_STEPS = 8


class _Shuffle(NamedTuple):
    """How a value is made from one source, of `shape`, by moving and negating elements."""

    shape: Shape
    operator: nn.Operator | None = None
    operands: tuple["_Shuffle", ...] = ()

    def numbers(self) -> Array:
        """Which element of the source each one is, counting from 1, and with its sign."""
        if self.operator is None:
            return np.arange(1, np.prod(self.shape) + 1, dtype=I32).reshape(self.shape)
        return nn.evaluate(self.operator, *(operand.numbers() for operand in self.operands))


def raise_ropes(block: Block) -> int:
    rewrite(block, lambda op, build: _whole(op, build) or _by_halves(op, build))
    return sum(isinstance(nn.operator_of(op), nn.Rope) for op in block.ops)


def _source(value: SSAValue) -> SSAValue:
    while view := producer(value, *_VIEWS):
        value = view.operands[0]
    return value


def _shuffle(value: SSAValue, source: SSAValue, reach: int = _MOST_STEPS) -> _Shuffle | None:
    if value is source:
        return _Shuffle(shape_of(source))
    if not reach or not (op := producer(value, *_VIEWS, nn.Neg, nn.Concat)):
        return None
    operands = tuple(found for x in op.operands if (found := _shuffle(x, source, reach - 1)))
    return _Shuffle(shape_of(source), op.operator, operands) if len(operands) == len(op.operands) else None


@lru_cache(maxsize=64)
def _rope_between(x: _Shuffle, turned: _Shuffle) -> nn.Rope | None:
    before, after = x.numbers(), turned.numbers()
    if before.shape != after.shape or not before.ndim or before.shape[-1] % 2:
        return None
    ropes = nn.Rope(), nn.Rope(interleaved=True)
    return next((rope for rope in ropes if np.array_equal(rope.turned(Evaluator(), before), after)), None)


def _factors(value: SSAValue) -> list[tuple[SSAValue, ...]]:
    """Both orders of the factors of a product that nothing else reads."""
    product = producer(value, nn.Mul) if value.has_one_use() else None
    return list(permutations(product.operands)) if product and is_float(product.spec.dtype) else []


def _whole(op: nn.ComputeOp, build: nn.Builder) -> SSAValue | None:
    """`x * cos + turned(x) * sin`."""
    for plain, other in permutations(op.operands) if op.operator_class is nn.Add else ():
        for x, cos in _factors(plain):
            for turned, sin in _factors(other):
                if x.type != op.result.type or not producer(_source(turned), nn.Concat):
                    continue
                before, after = (_shuffle(value, _source(x)) for value in (x, turned))
                if before and after and (rope := _rope_between(before, after)):
                    return build(rope, x, cos, sin)
    return None


def _by_halves(op: nn.ComputeOp, build: nn.Builder) -> SSAValue | None:
    """Two rotated halves at the start of a concatenation. Any further parts are what is left unrotated."""
    if op.operator != nn.Concat(op.spec.rank - 1) or len(op.operands) < 2:
        return None
    first, second, *rest = op.operands
    rotated = _rotation(first, second, build) if first.type == second.type else None
    return build(op.operator, rotated, *rest) if rotated and rest else rotated


def _rotation(first: SSAValue, second: SSAValue, build: nn.Builder) -> SSAValue | None:
    """`a * cos - b * sin` joined to `b * cos + a * sin`, where `a` and `b` are parts of one tensor."""
    difference, total = producer(_unreshaped(first), nn.Sub), producer(_unreshaped(second), nn.Add)
    if not difference or not total or difference.spec != total.spec:
        return None
    part, half = shape_of(first), difference.spec.shape
    interleaved = part != half
    if interleaved and (part[-1] != 1 or not half):
        return None
    terms = [_factors(term) for term in total.operands]
    for a, cos in _factors(difference.operands[0]):
        for b, sin in _factors(difference.operands[1]):
            crossed = any((b, cos) in one and (a, sin) in other for one, other in permutations(terms))
            paired = _source(a) is _source(b) and a is not b and shape_of(a) == shape_of(b) == half
            if crossed and paired and shape_of(cos)[-1:] == shape_of(sin)[-1:] == half[-1:]:
                x, cos, sin = (_joined(build, *pair, interleaved) for pair in ((a, b), (cos, cos), (sin, sin)))
                return reshaped(build, build(nn.Rope(interleaved), x, cos, sin), (*part[:-1], 2 * part[-1]))
    return None


def _unreshaped(value: SSAValue) -> SSAValue:
    return view.operands[0] if (view := producer(value, nn.Reshape)) else value


def _joined(build: nn.Builder, a: SSAValue, b: SSAValue, interleaved: bool) -> SSAValue:
    *rows, half = shape_of(a)
    if not interleaved:
        return build(nn.Concat(len(rows)), a, b)
    columns = [build(nn.Reshape((*rows, half, 1)), x) for x in (a, b)]
    return build(nn.Reshape((*rows, 2 * half)), build(nn.Concat(len(rows) + 1), *columns))

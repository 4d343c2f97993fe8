"""Attention: `softmax(queries @ keys) @ values`, with any elementwise scaling, capping and masking in between.

A sink is a further score in each row, which joins the softmax and whose weight is then dropped.
"""

from collections.abc import Callable
from math import prod
from typing import NamedTuple

from xdsl.ir import Block, SSAValue

from npu.dialects import nn
from npu.dialects.nn.simplify.matching import broadcast, producer, reshaped, scalar, shape_of
from npu.dialects.tensors import Shape, padded, with_entry

_MOST_STEPS = 8
"""Between a product and the softmax."""
_HEADS = -3
_MANY_QUERIES = 32
"""So many fill a product's rows by themselves."""


class Attention(NamedTuple):
    scores: nn.ComputeOp
    steps: list[nn.ComputeOp]
    """The ops that lead from the scores to the weights, in order. One is the softmax."""
    mix: nn.ComputeOp


def find_attention(block: Block) -> list[Attention]:
    sites = []
    for op in block.ops:
        if isinstance(op, nn.ComputeOp) and _multiplies_activations(op):
            weights = _path(op.operands[0], _is_softmax, _MOST_STEPS)
            scores = weights and _path(weights[0].operands[0], _multiplies_activations, _MOST_STEPS)
            if weights and scores and scores[0].spec.shape[-1] == op.operand_specs[0].shape[-1]:
                sites.append(Attention(scores[0], scores[1:] + weights, op))
    return sites


def _multiplies_activations(op: nn.ComputeOp) -> bool:
    """Queries may be learned constants, but a constant second factor makes a product a linear layer."""
    return op.operator_class is nn.MatMul and nn.constant_value(op.operands[1]) is None


def _is_softmax(op: nn.ComputeOp) -> bool:
    return isinstance(op.operator, nn.Softmax) and op.operator.axes == (op.spec.rank - 1,)


def _path(value: SSAValue, is_start: Callable[[nn.ComputeOp], bool], reach: int) -> list[nn.ComputeOp] | None:
    """Ops that lead to `value` from one that `is_start`, keeping every element in its row."""
    if not isinstance(op := value.owner, nn.ComputeOp):
        return None
    if is_start(op):
        return [op]
    for operand in op.operands if reach else ():
        if _keeps_rows(op, shape_of(operand)) and (path := _path(operand, is_start, reach - 1)):
            return [*path, op]
    return None


def _keeps_rows(op: nn.ComputeOp, before: Shape) -> bool:
    after = op.spec.shape
    if isinstance(op.operator, nn.Concat | nn.Slice):
        is_in_order = not isinstance(op.operator, nn.Slice) or all(x.step == 1 for x in op.operator.ranges())
        return is_in_order and before[:-1] == after[:-1] and abs(before[-1] - after[-1]) == 1
    alike = prod(before) == prod(after) and before[-2:] == after[-2:]
    return alike and isinstance(op.operator, nn.Elementwise | nn.Reshape)


def share_keys(site: Attention) -> None:
    """Give grouped queries their keys and values unrepeated."""
    keys, values = _unrepeated(site.scores), _unrepeated(site.mix)
    one_group = keys and values and shape_of(keys[1])[_HEADS] == shape_of(values[1])[_HEADS] == 1
    if keys and values and one_group and site.mix.spec.shape[-2] >= _MANY_QUERIES:
        # A product broadcasts a single head, and then the mask need not be repeated.
        site.scores.operands[1], site.mix.operands[1] = keys[1], values[1]
        return
    if keys:
        _Grouped(keys[0], site.scores).replace(site.scores, keys[1])
    if values:
        grouped = _Grouped(values[0], site.mix)
        # The planner streams a softmax only if it feeds its product directly, so the steps take the new shape too.
        reshapes = [at for at, step in enumerate(site.steps) if step.operator_class is nn.Reshape]
        for step in site.steps[max(reshapes, default=-1) + 1 :]:
            grouped.replace(step)
        grouped.replace(site.mix, values[1])


class _Grouped:
    """Makes the heads of a group rows of one product: first each head's first query, then their second, and so on."""

    def __init__(self, size: int, product: nn.ComputeOp) -> None:
        self.size, self.queries = size, product.spec.shape[-2]

    def _as_rows(self, build: nn.Builder, value: SSAValue) -> SSAValue:
        *batch, heads, rows, columns = padded(shape_of(value), -_HEADS)
        if heads == rows == 1:
            return value
        if heads == 1:
            return build(nn.Repeat((*[1] * (len(shape_of(value)) - 2), self.size, 1)), value)
        groups = (*batch, heads // self.size)
        split = _reshaped(build, value, (*groups, self.size, rows, columns))
        full = broadcast(build, _swapped(build, split), (*groups, self.queries, self.size, columns))
        return _reshaped(build, full, (*groups, self.queries * self.size, columns))

    def replace(self, op: nn.ComputeOp, shared: SSAValue | None = None) -> None:
        """`shared` is the second factor of a product, with one head for each group."""
        build = nn.Builder.before(op)
        operands = [shared if shared and at == 1 else self._as_rows(build, x) for at, x in enumerate(op.operands)]
        operator = op.operator
        if isinstance(operator, nn.Slice):
            operator = nn.Slice(operator.starts, (*shape_of(operands[0])[:-1], operator.sizes[-1]))
        result = build(operator, *operands)
        *groups, _, columns = shape_of(result)
        split = build(nn.Reshape((*groups, self.queries, self.size, columns)), result)
        op.result.replace_all_uses_with(build(nn.Reshape(op.spec.shape), _swapped(build, split)))


def _swapped(build: nn.Builder, value: SSAValue) -> SSAValue:
    """Exchange the axes of heads and queries. Doing so twice gives the value back."""
    *outer, heads, queries, columns = range(len(shape_of(value)))
    swap = nn.Transpose((*outer, queries, heads, columns))
    earlier = producer(value, nn.Transpose)
    return earlier.operands[0] if earlier and earlier.operator == swap else build(swap, value)


def _reshaped(build: nn.Builder, value: SSAValue, shape: Shape) -> SSAValue:
    while reshape := producer(value, nn.Reshape):
        value = reshape.operands[0]
    return reshaped(build, value, shape)


def _unrepeated(product: nn.ComputeOp) -> tuple[int, SSAValue] | None:
    """How many heads in a row have the same second factor, and that factor with each of them once."""
    factor, rank = product.operands[1], product.operand_specs[1].rank
    heads = padded(product.operand_specs[0].shape, -_HEADS)[_HEADS]
    if rank < -_HEADS or heads == 1:
        return None
    return (heads, factor) if shape_of(factor)[_HEADS] == 1 else _once_each(factor, rank + _HEADS, _MOST_STEPS)


def _once_each(value: SSAValue, axis: int, reach: int) -> tuple[int, SSAValue] | None:
    if not isinstance(op := value.owner, nn.ComputeOp) or not reach:
        return None
    operator, shape, source = op.operator, op.spec.shape, op.operands[0]
    if isinstance(operator, nn.Repeat):
        return (operator.factors[axis], source) if 1 < operator.factors[axis] == prod(operator.factors) else None
    if isinstance(operator, nn.Broadcast):
        is_copied = padded(shape_of(source), len(shape))[axis] < shape[axis]
        return (
            (shape[axis], broadcast(nn.Builder.before(op), source, with_entry(shape, axis, 1))) if is_copied else None
        )
    position = 0
    if isinstance(operator, nn.Transpose):
        axes = [operator.permutation[axis]]
    elif isinstance(operator, nn.Reshape):
        before, inner = shape_of(source), prod(shape[axis + 1 :])
        axes = [at for at, size in enumerate(before) if size > 1 and prod(before[at + 1 :]) == inner]
    else:
        variables = [at for at, x in enumerate(op.operands) if scalar(x) is None]
        scales = isinstance(operator, nn.Elementwise) and len(variables) == 1
        position = variables[0] if scales else 0
        axes = [axis] if scales and shape_of(op.operands[position]) == shape else []
    found = _once_each(op.operands[position], axes[0], reach - 1) if axes else None
    if found is None or shape[axis] % found[0]:
        return None
    size, once = found
    build, operands = nn.Builder.before(op), list(op.operands)
    if isinstance(operator, nn.Reshape):
        return size, _reshaped(build, once, (*shape[:axis], shape[axis] // size, *shape[axis + 1 :]))
    operands[position] = once
    return size, build(operator, *operands)

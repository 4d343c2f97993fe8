"""Simplifications of convolutions, matrix products and reductions, and of the reshapes around them."""

from dataclasses import replace
from math import prod

from xdsl.ir import SSAValue

from npu.dialects import nn
from npu.dialects.nn.operator import broadcast_shapes
from npu.dialects.nn.reductions import identity
from npu.dialects.nn.simplify.matching import match, producer, reshaped, shape_of, uniform
from npu.dialects.nn.simplify.rules import simplifies
from npu.dialects.tensors import Shape, padded, spec_of

_MAX_FLATTENED_OPS = 8


@simplifies(nn.Conv)
def absorb_pad(operator: nn.Conv, op: nn.ComputeOp, build: nn.Builder) -> SSAValue | None:
    if not (found := match(op.operands[0], nn.Pad)):
        return None
    pad, (x,) = found
    spatial, others = pad.pads[2:4] + pad.pads[6:], pad.pads[:2] + pad.pads[4:6]
    if pad.fill != operator.zero_points[0] or any(others) or min(spatial + operator.pads) < 0:
        return None
    pads = tuple(own + extra for own, extra in zip(operator.pads, spatial, strict=True))
    return build(replace(operator, pads=pads), x, *op.operands[1:])


@simplifies(nn.Contraction)
def drop_zero_bias(operator: nn.Contraction, op: nn.ComputeOp, build: nn.Builder) -> SSAValue | None:
    element = uniform(op.operands[2]) if len(op.operands) == 3 else None
    return None if element is None or element != 0 else build(operator, *op.operands[:2])


@simplifies(nn.Pool)
def absorb_neutral_pad(operator: nn.Pool, op: nn.ComputeOp, build: nn.Builder) -> SSAValue | None:
    if not (found := match(op.operands[0], nn.Pad)):
        return None
    (pad, (x,)), rank, first = found, op.spec.rank, op.spec.rank - len(operator.window)
    spatial, others = pad.pads[first:rank] + pad.pads[rank + first :], pad.pads[:first] + pad.pads[rank : rank + first]
    if pad.fill != identity(operator.combine, spec_of(x.type).dtype) or any(others + operator.pads):
        return None
    is_within = all(0 <= count < size for count, size in zip(spatial, operator.window * 2, strict=True))
    return build(replace(operator, pads=spatial), x, *op.operands[1:]) if is_within else None


@simplifies(nn.Reduce, nn.Pool)
def drop_neutral_start(operator: nn.Reduce | nn.Pool, op: nn.ComputeOp, build: nn.Builder) -> SSAValue | None:
    element = uniform(op.operands[1]) if op.operands[1:] else None
    is_neutral = element is not None and element == identity(operator.combine, op.spec.dtype)
    return build(operator, op.operands[0]) if is_neutral else None


@simplifies(nn.Reduce)
def drop_reduction_of_one(operator: nn.Reduce, op: nn.ComputeOp, build: nn.Builder) -> SSAValue | None:
    return op.operands[0] if op.operand_specs == (op.spec,) and operator.scale == 1 else None


@simplifies(nn.MatMul)
def absorb_batch_broadcast(operator: nn.MatMul, op: nn.ComputeOp, build: nn.Builder) -> SSAValue | None:
    for side in (0, 1):
        if inner := producer(op.operands[side], nn.Broadcast):
            small, other = shape_of(inner.operands[0]), shape_of(op.operands[1 - side])
            if small[-2:] == inner.spec.shape[-2:] and broadcast_shapes(small[:-2], other[:-2]) == op.spec.shape[:-2]:
                return build(operator, *op.operands[:side], inner.operands[0], *op.operands[side + 1 :])
    return None


@simplifies(nn.MatMul)
def softmax_to_the_left(operator: nn.MatMul, op: nn.ComputeOp, build: nn.Builder) -> SSAValue | None:
    """JAX mixes attention's values as `(v.T @ weights.T).T`. A softmax is streamed only as a first factor."""
    turn, rank = producer(op.operands[1], nn.Transpose), op.spec.rank
    swap = nn.Transpose((*range(rank - 2), rank - 1, rank - 2))
    if not turn or turn.operator != swap or len(op.operands) > 2 or op.operand_specs[0].rank != rank:
        return None
    source = weights = turn.operands[0]
    while view := producer(source, nn.Reshape, nn.Cast):
        source = view.operands[0]
    if not producer(source, nn.Softmax) or any(operator.zero_points):
        return None
    return build(swap, build(operator, weights, build(swap, op.operands[0])))


@simplifies(nn.Reshape)
def merge_across_scaling(operator: nn.Reshape, op: nn.ComputeOp, build: nn.Builder) -> SSAValue | None:
    """A product with a number, between two reshapes."""
    step = producer(op.operands[0], nn.Mul, nn.Div)
    if not step or not step.result.has_one_use() or shape_of(step.operands[1]):
        return None
    if not (inner := producer(step.operands[0], nn.Reshape)):
        return None
    build = replace(build, location=step.location)
    return build(step.operator, reshaped(build, inner.operands[0], operator.shape), step.operands[1])


@simplifies(nn.Reshape)
def unflatten_batch(operator: nn.Reshape, op: nn.ComputeOp, build: nn.Builder) -> SSAValue | None:
    """A product of two operands whose batch axes were merged for it, and are split again after it."""
    product = producer(op.operands[0], nn.MatMul)
    if product is None or len(product.operands) > 2 or not product.result.has_one_use():
        return None
    batch, flat = operator.shape[:-2], product.spec.shape
    if operator.shape[-2:] != flat[-2:] or any(spec.shape[:-2] != flat[:-2] for spec in product.operand_specs):
        return None
    if not all(producer(operand, nn.Reshape) for operand in product.operands):
        return None
    build = replace(build, location=product.location)
    return build(product.operator, *[reshaped(build, x, batch + shape_of(x)[-2:]) for x in product.operands])


@simplifies(nn.Reshape)
def unflatten_rows(operator: nn.Reshape, op: nn.ComputeOp, build: nn.Builder) -> SSAValue | None:
    """Work done row by row between a reshape and its inverse is done on the original shape."""
    steps: list[nn.ComputeOp] = []
    value = op.operands[0]
    while len(steps) < _MAX_FLATTENED_OPS and value.has_one_use() and (step := _row_by_row(value)):
        steps.insert(0, step)
        value = step.operands[0]
    flatten = producer(value, nn.Reshape)
    if flatten is None or not steps:
        return None
    value = flatten.operands[0]
    if not _restores(shape_of(value), flatten.spec.shape, operator.shape, steps):
        return None
    for step in steps:
        value = replace(build, location=step.location)(step.operator, value, *step.operands[1:])
    return reshaped(build, value, operator.shape)


def _row_by_row(value: SSAValue) -> nn.ComputeOp | None:
    """The op that defines `value`, if it treats all rows of its first operand alike."""
    op = producer(value, nn.MatMul, nn.Elementwise, nn.Gelu)
    if op is None:
        return None
    x, *others = op.operand_specs
    if isinstance(op.operator, nn.MatMul):
        if others.pop(0).rank != 2:
            return None
    elif x.shape != op.spec.shape:
        return None
    return op if all(other.rank <= 2 and prod(other.shape[:-1]) == 1 for other in others) else None


def _restores(source: Shape, flat: Shape, result: Shape, steps: list[nn.ComputeOp]) -> bool:
    """Whether the steps can run on `source`, and give `result` but for a split of the last axis."""
    others = [spec for step in steps for spec in step.operand_specs[1:]]
    if any(spec.rank > len(source) for spec in others):
        return False
    if source == result and all(spec.size == 1 for spec in others) and all(_is_map(step) for step in steps):
        return True
    rows = source[:-1]
    return source[-1:] == flat[-1:] and len(source) > len(flat) and padded(result, len(source))[: len(rows)] == rows


def _is_map(op: nn.ComputeOp) -> bool:
    return op.operator.kind is nn.Kind.MAP

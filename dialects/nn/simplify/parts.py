"""Simplifications of the operators that take parts of tensors, join them or repeat them."""

from collections.abc import Sequence
from math import prod

import numpy as np
from xdsl.ir import SSAValue

from npu.dialects import nn
from npu.dialects.index import reshape_groups
from npu.dialects.nn.simplify.matching import match, producer, read, reshaped, shape_of
from npu.dialects.nn.simplify.rules import simplifies
from npu.dialects.tensors import I64, padded, spec_of


def slice_of(ranges: Sequence[range]) -> nn.Slice:
    steps = tuple(taken.step if len(taken) > 1 else 1 for taken in ranges)
    starts, sizes = tuple(taken.start for taken in ranges), tuple(map(len, ranges))
    return nn.Slice(starts, sizes, steps if max(steps, default=1) > 1 else ())


@simplifies(nn.Slice, nn.Repeat, nn.Broadcast, nn.Concat)
def drop_whole_view(operator: nn.Operator, op: nn.ComputeOp, build: nn.Builder) -> SSAValue | None:
    """These operators keep the order of elements, so they do nothing unless they change their number."""
    x = op.operands[0]
    return reshaped(build, x, op.spec.shape) if spec_of(x.type).size == op.spec.size else None


@simplifies(nn.Slice, nn.Repeat, nn.Broadcast, nn.Reshape, nn.Transpose)
def view_of_splat(operator: nn.Operator, op: nn.ComputeOp, build: nn.Builder) -> SSAValue | None:
    constant = nn.constant_value(op.operands[0])
    element = None if constant is None else constant.splat()
    return None if element is None else build.constant(nn.Literal(op.spec, element))


@simplifies(nn.Pad)
def pad_without_padding(operator: nn.Pad, op: nn.ComputeOp, build: nn.Builder) -> SSAValue | None:
    if max(operator.pads, default=0) > 0:
        return None
    return build(nn.Slice(tuple(-pad for pad in operator.pads[: op.spec.rank]), op.spec.shape), op.operands[0])


@simplifies(nn.Slice)
def slice_of_slice(operator: nn.Slice, op: nn.ComputeOp, build: nn.Builder) -> SSAValue | None:
    if not (found := match(op.operands[0], nn.Slice)):
        return None
    inner, (x,) = found
    pairs = zip(inner.ranges(), operator.ranges(), strict=True)
    return build(slice_of([first[then.start : then.stop : then.step] for first, then in pairs]), x)


@simplifies(nn.Slice)
def slice_of_concat(operator: nn.Slice, op: nn.ComputeOp, build: nn.Builder) -> SSAValue | None:
    """Slice the parts instead, if only one is needed or if the concatenation can then do with fewer."""
    if not (found := match(op.operands[0], nn.Concat)):
        return None
    concat, parts = found
    axis, ranges = concat.axis, operator.ranges()
    taken, pieces = ranges[axis], []
    for part, start in zip(parts, concat.starts(*map(build.spec, parts)), strict=True):
        first = taken.start - start if taken.start >= start else (taken.start - start) % taken.step
        if inside := range(first, min(taken.stop - start, shape_of(part)[axis]), taken.step):
            pieces.append((slice_of([*ranges[:axis], inside, *ranges[axis + 1 :]]), part))
    if len(pieces) > 1 and (len(pieces) == len(parts) or not op.operands[0].has_one_use()):
        return None
    return build(concat, *[build(piece, part) for piece, part in pieces])


@simplifies(nn.Concat)
def flatten_concats(operator: nn.Concat, op: nn.ComputeOp, build: nn.Builder) -> SSAValue | None:
    """The outermost of a nest takes in all the others at once, which keeps a long nest linear."""
    user = op.result.get_user_of_unique_use()
    if user is not None and nn.operator_of(user) == operator:
        return None
    parts, pending = [], list(op.operands)[::-1]
    while pending:
        part = pending.pop()
        inner = producer(part, nn.Concat)
        if inner and inner.operator == operator and part.has_one_use():
            pending += list(inner.operands)[::-1]
        else:
            parts.append(part)
    return build(operator, *parts) if len(op.operands) < len(parts) <= operator.arity[-1] else None


@simplifies(nn.Broadcast)
def broadcast_once(operator: nn.Broadcast, op: nn.ComputeOp, build: nn.Builder) -> SSAValue | None:
    inner = producer(op.operands[0], nn.Broadcast)
    return build(operator, inner.operands[0]) if inner else None


@simplifies(nn.Reshape)
def merged_broadcast_is_repeat(operator: nn.Reshape, op: nn.ComputeOp, build: nn.Builder) -> SSAValue | None:
    """Unsqueeze, expand and merge is how exporters repeat the heads of grouped attention, or upsample."""
    inner = producer(op.operands[0], nn.Broadcast)
    if inner is None or not inner.result.has_one_use():
        return None
    (x,) = inner.operands
    expanded = inner.spec.shape
    source = padded(shape_of(x), len(expanded))
    factors = [1] * len(operator.shape)
    for old, new in reshape_groups(expanded, operator.shape):
        copied = [axis for axis in old if source[axis] == 1]
        if copied and (len(new) > 1 or copied != old[-len(copied) :]):
            return None
        factors[new[0]] = prod(expanded[axis] for axis in copied)
    small = tuple(size // factor for size, factor in zip(operator.shape, factors, strict=True))
    only_broadcasts = all(1 in pair for pair in zip(small, factors, strict=True))
    grow = nn.Broadcast(operator.shape) if only_broadcasts else nn.Repeat(tuple(factors))
    return build(grow, reshaped(build, x, small))


@simplifies(nn.Gather)
def regular_gather_is_slice(operator: nn.Gather, op: nn.ComputeOp, build: nn.Builder) -> SSAValue | None:
    table, indices = op.operands
    if (picks := read(nn.constant_value(indices))) is None:
        return None
    ranges = [range(size) for size in shape_of(table)]
    count = len(ranges[operator.axis])
    rows = picks.astype(I64).reshape(-1)
    rows = np.where(rows < 0, rows + count, rows)
    step = int(rows[1] - rows[0]) if rows.size > 1 else 1
    if step < 1 or rows[0] < 0 or rows[-1] >= count or (np.diff(rows) != step).any():
        return None
    ranges[operator.axis] = range(int(rows[0]), int(rows[-1]) + 1, step)
    return reshaped(build, build(slice_of(ranges), table), op.spec.shape)

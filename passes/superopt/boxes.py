"""Which part of each operand a part of a result reads, and where concatenations divide a tensor."""

from collections.abc import Mapping
from itertools import pairwise
from typing import NamedTuple, TypeAlias

from xdsl.ir import SSAValue

from npu.dialects import nn
from npu.dialects.index import reshape_groups
from npu.dialects.nn.simplify.matching import shape_of
from npu.dialects.tensors import Shape

Box: TypeAlias = tuple[range, ...]
"""Some positions of each axis of a tensor."""
Read: TypeAlias = tuple[SSAValue, Box]
MOST_PIECES = 8
"""Each piece repeats the source of the work on it."""


def whole(value: SSAValue) -> Box:
    return tuple(map(range, shape_of(value)))


def sizes(box: Box) -> Shape:
    return tuple(map(len, box))


def overlap(first: Box, second: Box) -> bool:
    def meet(a: range, b: range) -> bool:
        start = max(a.start, b.start)
        return any(i in a and i in b for i in range(start, min(a.stop, b.stop, start + a.step * b.step)))

    return all(map(meet, first, second))


def _along(box: Box, axis: int, taken: range) -> Box:
    return (*box[:axis], taken, *box[axis + 1 :])


def is_pointwise(op: nn.ComputeOp) -> bool:
    return isinstance(op.operator, nn.Elementwise | nn.Gelu)


def reads(op: nn.ComputeOp, box: Box) -> list[Read] | None:
    """What the same operator needs to give just this box. Of a slice or a concatenation, that is the box itself."""
    x = op.operands[0]
    match op.operator:
        case nn.Slice() as operator:
            return [(x, tuple(a[b.start : b.stop : b.step] for a, b in zip(operator.ranges(), box, strict=True)))]
        case nn.Concat(axis=axis) as operator:
            taken = box[axis]
            for part, start in zip(op.operands, operator.starts(*op.operand_specs), strict=True):
                if start <= taken[0] and taken[-1] < start + shape_of(part)[axis]:
                    return [(part, _along(box, axis, range(taken.start - start, taken.stop - start, taken.step)))]
            return None
        case nn.Transpose(permutation=order):
            return [(x, tuple(box[order.index(axis)] for axis in range(len(box))))]
        case nn.Reshape():
            before = _before_reshape(box, shape_of(x), op.spec.shape)
            return None if before is None else [(x, before)]
        case nn.MatMul() if box[:-1] == whole(op.result)[:-1]:
            weights, *bias = op.operands[1:]
            return [(x, whole(x)), (weights, (*whole(weights)[:-1], box[-1])), *(_broadcast(y, box) for y in bias)]
    is_aligned = is_pointwise(op) or op.operator_class is nn.Broadcast
    return [_broadcast(operand, box) for operand in op.operands] if is_aligned else None


def _broadcast(operand: SSAValue, box: Box) -> Read:
    shape = shape_of(operand)
    pairs = zip(shape, box[len(box) - len(shape) :], strict=True)
    return operand, tuple(taken if size > 1 else range(1) for size, taken in pairs)


def _before_reshape(box: Box, before: Shape, after: Shape) -> Box | None:
    """Where two axes are one, the box must keep to one position of the inner: a lane, as in `x[..., 1::2]`."""
    found = list(map(range, before))
    for old, new in reshape_groups(before, after):
        taken, last = box[new[0]], box[new[-1]]
        if len(old) == len(new) == 1:
            found[old[0]] = taken
        elif (len(old), len(new)) == (1, 2) and len(last) == 1:
            lanes = after[new[1]]
            found[old[0]] = range(last.start, before[old[0]], lanes)[taken.start : taken.stop : taken.step]
        elif (len(old), len(new)) == (2, 1) and taken.step % (lanes := before[old[1]]) == 0:
            (start, lane), step = divmod(taken.start, lanes), taken.step // lanes
            found[old[0]], found[old[1]] = range(start, start + len(taken) * step, step), range(lane, lane + 1)
        else:
            return None
    return tuple(found)


class Seams(NamedTuple):
    """A tensor's pieces along one axis: the runs between `cuts`, or else `lanes` that are interleaved."""

    axis: int
    cuts: frozenset[int] = frozenset()
    lanes: int = 1

    def boxes(self, value: SSAValue) -> list[Box]:
        size = shape_of(value)[self.axis]
        runs = pairwise([0, *sorted(self.cuts), size])
        parts = [range(start + lane, stop, self.lanes) for start, stop in runs for lane in range(self.lanes)]
        return [_along(whole(value), self.axis, part) for part in parts]


def seams_of(op: nn.ComputeOp, known: Mapping[SSAValue, Seams]) -> Seams | None:
    """The seams that a result inherits from its operands, unless they disagree or are too many."""
    given = [(known[x], x) for x in op.operands if x in known]
    if isinstance(op.operator, nn.Concat):
        axis, starts = op.operator.axis, op.operator.starts(*op.operand_specs)
        inner = [known[x].cuts if x in known and known[x].axis == axis else () for x in op.operands]
        cuts = {start + cut for start, within in zip(starts, inner, strict=True) for cut in (0, *within)}
        found = Seams(axis, frozenset(cuts - {0}))
    elif given and is_pointwise(op):
        aligned = [seams._replace(axis=seams.axis + op.spec.rank - len(shape_of(x))) for seams, x in given]
        if len({(seams.axis, seams.lanes) for seams in aligned}) > 1:
            return None
        found = aligned[0]._replace(cuts=frozenset().union(*(seams.cuts for seams in aligned)))
    elif not given or (viewed := _through_view(op, given[0][0])) is None:
        return None
    else:
        found = viewed
    return found if 1 < found.lanes + len(found.cuts) <= MOST_PIECES else None


def _through_view(op: nn.ComputeOp, seams: Seams) -> Seams | None:
    before = op.operand_specs[0].shape
    match op.operator:
        case nn.Transpose(permutation=order):
            return seams._replace(axis=order.index(seams.axis))
        case nn.Slice() as operator:
            taken = operator.ranges()[seams.axis]
            cuts = {len(range(taken.start, cut, taken.step)) for cut in seams.cuts if taken[0] < cut <= taken[-1]}
            return seams if len(taken) == before[seams.axis] else Seams(seams.axis, frozenset(cuts))
        case nn.Reshape():
            old, new = next(group for group in reshape_groups(before, op.spec.shape) if seams.axis in group[0])
            is_stack = old[1:] == [seams.axis] and len(seams.cuts) + 1 == before[seams.axis]
            if len(new) == 1 and (is_stack or len(old) == 1):
                return Seams(new[0], lanes=before[seams.axis]) if is_stack else seams._replace(axis=new[0])
    return None

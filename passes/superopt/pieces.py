"""Computes tensors piece by piece, so that neither a concatenation nor a slice sends them through HBM.

A *region* is a connected set of elementwise ops and views, with the products that feed it. The seams of its
concatenations are carried forwards, so that pieces are joined last. The boxes that slices take are carried backwards,
so that arguments are sliced first. A tensor whose boxes overlap stays whole, so nothing is computed twice. The new
region is built beside the old, and replaces it if `rough_ns` is lower.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from itertools import combinations, starmap
from math import prod

from xdsl.dialects.func import ReturnOp
from xdsl.ir import Block, SSAValue

from npu.dialects import nn
from npu.dialects.nn.simplify.matching import producer, shape_of, uniform
from npu.dialects.nn.simplify.parts import slice_of
from npu.dialects.target.trainium import TrainiumChip
from npu.dialects.tensors import Spec
from npu.passes.graph.rewrite import remove_dead_ops
from npu.passes.superopt.boxes import (
    MOST_PIECES,
    Box,
    Read,
    Seams,
    is_pointwise,
    overlap,
    reads,
    seams_of,
    sizes,
    whole,
)
from npu.passes.superopt.patterns import UnionFind
from npu.passes.superopt.rough_time import rough_ns
from npu.passes.superopt.storage import dense_base, is_addressing, reshaped

_LEAST_GAIN_NS = 500
"""The times are too rough to settle a near tie."""


def split_into_pieces(chip: TrainiumChip, block: Block) -> None:
    remove_dead_ops(block)
    for region in _regions(block):
        for value, replacement in _fastest(chip, region).items():
            value.replace_all_uses_with(replacement)
    remove_dead_ops(block)


def _fastest(chip: TrainiumChip, region: list[nn.ComputeOp]) -> dict[SSAValue, SSAValue]:
    """The region's results: as they are, in pieces after whole products, or in pieces throughout."""
    inner = [op for op in region if op.operator_class is not nn.MatMul]
    members, old = set(inner), {op.result for op in region}
    readers = {op.result: {use.operation for use in op.result.uses} - members for op in region}
    read = [value for value, ops in readers.items() if any(op.results for op in ops)]
    returned = [value for value, ops in readers.items() if any(isinstance(op, ReturnOp) for op in ops)]
    results: list[SSAValue] = [*read, *returned]
    # A join here would end the nuGraph, and spill the pieces that later work goes on with.
    midway = {x for op in inner if is_pointwise(op) for x in op.operands if x in read and not is_addressing(x.owner)}
    options = [(rough_ns(chip, old, read, returned) - _LEAST_GAIN_NS, dict[SSAValue, SSAValue]())]
    for ops in [inner, region] if inner != region else [inner]:
        built = _Pieces(ops, results, midway).built
        new = {value: built.get((value, whole(value)), value) for value in results}
        pieces = {piece for (value, _), piece in built.items() if value in old and not is_addressing(value.owner)}
        computed = old | set(map(dense_base, pieces))
        options.append((rough_ns(chip, computed, (new[x] for x in read), (new[x] for x in returned)), new))
    return min(options, key=lambda option: option[0])[1]


def _regions(block: Block) -> list[list[nn.ComputeOp]]:
    """Those with a concatenation or a slice. Views of arguments and constants belong to none, and so join none."""
    members: dict[SSAValue, nn.ComputeOp] = {}
    stored: set[SSAValue] = set()
    joined = UnionFind()
    for op in block.ops:
        if not isinstance(op, nn.ComputeOp):
            stored.update(op.results)
        elif _is_view(op) and (op.operands[0] in stored or op.operands[0].owner is block):
            stored.add(op.result)
        elif op.operator_class is nn.MatMul:
            members[op.result] = op
        elif is_pointwise(op) or is_addressing(op) or op.operator_class is nn.Broadcast:
            members[op.result] = op
            for operand in op.operands:
                if operand in members:
                    joined.union(operand, op.result)
    regions: dict[object, list[nn.ComputeOp]] = {}
    for value, op in members.items():
        regions.setdefault(joined.find(value), []).append(op)
    return [ops for ops in regions.values() if any(op.operator_class in (nn.Concat, nn.Slice) for op in ops)]


def _is_view(op: nn.ComputeOp) -> bool:
    return is_addressing(op) and op.operator_class is not nn.Concat


class _Pieces:
    """Builds each piece of an op just before that op, which keeps the order that the function is cut in."""

    def __init__(
        self, region: Sequence[nn.ComputeOp], results: Sequence[SSAValue], seamless: Collection[SSAValue]
    ) -> None:
        self.seams: dict[SSAValue, Seams] = {}
        for op in region:
            if op.result not in seamless and (seams := seams_of(op, self.seams)):
                self.seams[op.result] = seams
        self.built: dict[Read, SSAValue] = {}
        self.wanted: dict[SSAValue, dict[Box, None]] = defaultdict(dict, {x: {whole(x): None} for x in results})
        plans = [(op, self._plan(op)) for op in reversed(region)]
        for op, boxes in reversed(plans):
            build, value = nn.Builder.before(op), op.result
            for box in boxes:
                self.built[value, box] = self._compute(op, box, build)
            if whole(value) in self.wanted[value] and whole(value) not in boxes:
                joined = self.built[value, whole(value)] = self._join(value, build)
                joined.name_hint = value.name_hint

    def _plan(self, op: nn.ComputeOp) -> list[Box]:
        """The boxes of a result to compute. Any other that is wanted is a slice of the whole.

        The largest goes first, so that if it must wait for a trip through HBM, the margins do not make one too.
        """
        value, wanted = op.result, self.wanted[op.result]
        is_joined = value in self.seams and op.operator_class not in (nn.Transpose, nn.Reshape)
        parts = self.seams[value].boxes(value) if is_joined else [whole(value)]
        boxes = list(dict.fromkeys(box for each in wanted for box in (parts if each == whole(value) else [each])))
        is_cheap = _is_free(op) or (len(boxes) <= MOST_PIECES and not any(starmap(overlap, combinations(boxes, 2))))
        if not is_cheap or any(box != whole(value) and reads(op, box) is None for box in boxes):
            boxes, wanted[whole(value)] = parts, None
        for box in boxes:
            for operand, part in _reads(op, box):
                self.wanted[operand][part] = None
        return sorted(boxes, key=lambda box: -prod(sizes(box)))

    def _compute(self, op: nn.ComputeOp, box: Box, build: nn.Builder) -> SSAValue:
        operands = [self._piece(*read, build) for read in _reads(op, box)]
        if box == whole(op.result) and operands == list(op.operands):
            return op.result
        match op.operator:
            case nn.Slice() | nn.Concat() if len(operands) == 1:
                return operands[0]
            case nn.Broadcast() if build.spec(operands[0]).size < prod(sizes(box)):
                return build(nn.Broadcast(sizes(box)), *operands)
            case nn.Reshape() | nn.Broadcast():
                return reshaped(build, operands[0], sizes(box))
        if is_pointwise(op) and len(box) > 2 and len(box[-1]) == 1 < op.spec.shape[-1] <= MOST_PIECES:
            # One lane of a stack: the axis before it becomes the columns.
            operands = [reshaped(build, x, shape_of(x)[:-1]) for x in operands]
        result = build(op.operator, *operands)
        result.name_hint = op.result.name_hint
        return result if shape_of(result) == sizes(box) else reshaped(build, result, sizes(box))

    def _piece(self, value: SSAValue, box: Box, build: nn.Builder) -> SSAValue:
        if (value, box) not in self.built:
            self.built[value, box] = self._sliced(value, box, build)
        return self.built[value, box]

    def _sliced(self, value: SSAValue, box: Box, build: nn.Builder) -> SSAValue:
        """Views of what lies outside the region are composed, so that equal pieces are one value, and load once."""
        source = self.built.get((value, whole(value)), value)
        view = producer(source, nn.Slice, nn.Transpose, nn.Reshape)
        if view and reads(view, box):
            return self._compute(view, box, build)
        if box == whole(value):
            return source
        if (element := uniform(source)) is not None:
            return build.constant(nn.Literal(Spec(sizes(box), element.dtype), element))
        return build.folded(slice_of(box), source)

    def _join(self, value: SSAValue, build: nn.Builder) -> SSAValue:
        seams = self.seams[value]
        pieces, after = [self.built[value, box] for box in seams.boxes(value)], seams.axis + 1
        if seams.lanes == 1:
            return build(nn.Concat(seams.axis), *pieces)
        lane = (*shape_of(pieces[0])[:after], 1, *shape_of(value)[after:])
        return reshaped(build, build(nn.Concat(after), *(reshaped(build, x, lane) for x in pieces)), shape_of(value))


def _reads(op: nn.ComputeOp, box: Box) -> list[Read]:
    return reads(op, box) or [(operand, whole(operand)) for operand in op.operands]


def _is_free(op: nn.ComputeOp) -> bool:
    """Whether it takes no instruction, so that its boxes may overlap. A load widens on the way."""
    is_widening = op.operator_class is nn.Cast and op.spec.dtype.itemsize > op.operand_specs[0].dtype.itemsize
    return is_addressing(op) or is_widening or op.operator_class is nn.Broadcast

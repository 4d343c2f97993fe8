"""Finds attention masks: hugely negative constants whose only effect is to give a softmax's weight of zero.

They are the one kind of constant that may be replaced by a smaller one, because no row that sees anything changes.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from xdsl.ir import Operation, SSAValue

from npu.dialects import nn
from npu.dialects.tensors import BOOL, is_integer
from npu.passes.graph.precision.flow import Operand, Ops, holds_floats, is_view
from npu.passes.graph.precision.ranges import F16_MAX, elements

MASK_LEVEL = -16384.0
"""Three such masks and a score still add up to a finite fp16 number, so a row that is all masked stays finite."""
_MOST_STACKED = 3
_SCORE_LIMIT = -MASK_LEVEL / 4
"""Scores within this are so far above a masked one that its weight is exactly zero."""
_WEAKEST_MASK = -0.9 * F16_MAX


@dataclass
class Masks:
    constants: dict[Operand, nn.Constant] = field(default_factory=dict)
    """The finite constant to use at each place where a mask enters."""
    values: set[SSAValue] = field(default_factory=set)
    """The masked tensors, whose range on the sample no longer holds."""


def find_masks(ops: Ops, constant_peaks: Mapping[SSAValue, float], sampled: Mapping[SSAValue, float]) -> Masks:
    levels = {value for value, peak in constant_peaks.items() if peak >= -_WEAKEST_MASK and _is_level(value)}
    if not levels:
        return Masks()
    indicators = {value for value in _indicators(ops) if sampled.get(value, 1) <= 1}
    stacked: dict[SSAValue, int] = dict.fromkeys(levels, 1)
    for op in ops:
        if counts := [stacked[x] for x in op.operands if x in stacked and not isinstance(op.operator, nn.Softmax)]:
            stacked[op.result] = sum(counts) if isinstance(op.operator, nn.Add) else max(counts)
    peaks = {**constant_peaks, **sampled}

    def keeps_masking(op: Operation) -> bool:
        if not isinstance(op, nn.ComputeOp):
            return False
        if isinstance(op.operator, nn.Softmax):
            return True
        scores_are_small = all(peaks.get(x, 0) <= _SCORE_LIMIT for x in op.operands if x not in stacked)
        return scores_are_small and stacked[op.result] <= _MOST_STACKED and _carries(op, stacked, indicators)

    # Masks that meet must shrink together or not at all, or one would come to outweigh the other.
    masks = Masks()
    for region in _regions(ops, stacked):
        readers = [use.operation for op in region for use in op.result.uses]
        if all(map(keeps_masking, [*region, *readers])):
            masks.values.update(op.result for op in region)
            entries = [(op, i) for op in region for i, x in enumerate(op.operands) if x in levels]
            masks.constants |= {(op, i): _finite(op.operands[i]) for op, i in entries}
    return masks


def _regions(ops: Ops, stacked: Mapping[SSAValue, int]) -> list[list[nn.ComputeOp]]:
    """The ops with masked results, split into connected sets."""
    unseen = {op: None for op in ops if op.result in stacked}
    regions = []
    while unseen:
        region = [unseen.popitem()[0]]
        for op in region:
            for neighbour in [*(x.owner for x in op.operands), *(use.operation for use in op.result.uses)]:
                if isinstance(neighbour, nn.ComputeOp) and neighbour in unseen:
                    del unseen[neighbour]
                    region.append(neighbour)
        regions.append(region)
    return regions


def _is_level(value: SSAValue) -> bool:
    """Whether a constant holds one hugely negative number, and otherwise only -inf and small ones."""
    constant = nn.constant_value(value)
    assert constant is not None
    array = elements(constant)
    large = np.unique(array[(np.abs(array) > _SCORE_LIMIT) & ~np.isneginf(array)])
    return large.size == 1 and bool(large[0] <= _WEAKEST_MASK)


def _finite(value: SSAValue) -> nn.Constant:
    constant = nn.constant_value(value)
    assert constant is not None
    level = np.array(MASK_LEVEL, constant.spec.dtype)
    if constant.splat() is not None:
        return nn.Literal(constant.spec, level)
    return nn.derive(nn.Maximum(), constant, nn.constant_of(level))


def _carries(op: nn.ComputeOp, stacked: Mapping[SSAValue, int], indicators: set[SSAValue]) -> bool:
    """Whether masked elements of the operands come out hugely negative, or else not at all."""
    if isinstance(op.operator, nn.Mul):
        return any(x in indicators and x not in stacked for x in op.operands)
    if isinstance(op.operator, nn.Sub):
        return op.operands[1] not in stacked
    return is_view(op) or isinstance(op.operator, (nn.Add, nn.Select, nn.Maximum, nn.Minimum, nn.Gather))


def _indicators(ops: Ops) -> set[SSAValue]:
    """Floats that stand for yes or no: converted from integers or booleans, or one minus such a value."""
    found: set[SSAValue] = set()
    for op in ops:
        first, last = op.operands[0], op.operands[-1]
        source = op.operand_specs[0].dtype
        converted = isinstance(op.operator, nn.Cast) and (source == BOOL or is_integer(source))
        inverted = isinstance(op.operator, nn.Sub) and _is_one(first) and last in found
        combined = (is_view(op) or isinstance(op.operator, nn.Mul)) and found.issuperset(op.operands)
        if holds_floats(op.result) and (converted or inverted or combined):
            found.add(op.result)
    return found


def _is_one(value: SSAValue) -> bool:
    constant = nn.constant_value(value)
    return constant is not None and bool(constant.splat() == 1)

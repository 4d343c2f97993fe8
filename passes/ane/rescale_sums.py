"""`rescale-sums`: keep sums within the cores' accumulator, and report what fp16 itself cannot hold.

The accumulator overflows at 2^15 and drops what is below 2^-16. Scaling an operand by a power of two, and the result
back, is exact. Without a sample, a tensor is taken to be no larger than 1.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass

from npu.dialects import facts, nn
from npu.dialects.ir import functions, input_names, place_of
from npu.dialects.nn.operator import widen
from npu.dialects.nn.sample import sample_of
from npu.dialects.tensors import is_float
from npu.passes.graph.precision.flow import holds_floats
from npu.passes.graph.precision.masks import find_masks
from npu.passes.graph.precision.ranges import F16_MAX, constant_peak, sampled_peaks
from npu.passes.graph.rewrite import remove_dead_ops

ACCUMULATOR_LIMIT = 2.0**15
_SAMPLE_MARGIN = 2.0
"""One sample does not show the largest value that a tensor can take."""
_TINY_WEIGHT = 2.0**-10
_TINY_SUM = 2.0**-6
"""Below this the accumulator's steps are coarser than those of fp16."""
_MAX_SHIFT = 14


@dataclass(frozen=True)
class RescaleSums(ModulePass):
    """Scale sums that could pass 2^15 by a power of two, make masks finite, and warn of other fp16 overflow."""

    name = "rescale-sums"
    takes = "nn"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in functions(op):
            ops = [each for each in function.body.ops if isinstance(each, nn.ComputeOp)]
            sampled = _shrink_masks(function, ops, sampled_peaks(function))
            facts.extend(op, "warnings", _overflows(function, ops, sampled))
            if sample_of(function) is None:
                facts.extend(op, "notes", ["overflow was checked only against constants; give a sample with --inputs"])
            for product in ops:
                if isinstance(product.operator, nn.Contraction) and is_float(product.spec.dtype):
                    facts.extend(op, "notes", _rescale(product, sampled))
            remove_dead_ops(function.body.block)


def _shrink_masks(function: FuncOp, ops: list[nn.ComputeOp], sampled: dict[SSAValue, float]) -> dict[SSAValue, float]:
    """Gives the peaks that still hold afterwards."""
    constants = [op for op in function.body.ops if isinstance(op, nn.ConstantOp) and holds_floats(op.result)]
    masks = find_masks(ops, {op.result: constant_peak(op.value) for op in constants}, sampled)
    for (op, index), constant in masks.constants.items():
        op.operands[index] = nn.Builder.before(op).constant(constant)
    return {value: peak for value, peak in sampled.items() if value not in masks.values}


def _overflows(function: FuncOp, ops: list[nn.ComputeOp], sampled: Mapping[SSAValue, float]) -> list[str]:
    """For the first value of each stretch that is too large."""
    large = {value for value, peak in sampled.items() if peak > F16_MAX}
    inputs = zip(input_names(function), function.args, strict=True)
    places: list[tuple[str, SSAValue]] = [(f"input {name!r}", x) for name, x in inputs if x in large]
    places += [(place_of(op), op.result) for op in ops if op.result in large and large.isdisjoint(op.operands)]
    return [
        f"{place} reaches {sampled[value]:.3g} on the sample, which may be infinite in fp16; rescale it in the model"
        for place, value in places
    ]


def _rescale(op: nn.ComputeOp, sampled: dict[SSAValue, float]) -> list[str]:
    index = 0 if nn.constant_value(op.operands[0]) and not nn.constant_value(op.operands[1]) else 1
    weights = nn.constant_value(op.operands[index])

    def peak(value: SSAValue) -> float:
        constant = nn.constant_value(value)
        return constant_peak(constant) if constant else _SAMPLE_MARGIN * sampled[value] if value in sampled else 1.0

    terms = op.operator.macs(*op.operand_specs) // op.spec.size
    largest, other, start = peak(op.operands[index]), peak(op.operands[1 - index]), sum(map(peak, op.operands[2:]))
    bound = terms * largest * other + start
    if weights is not None and bound >= ACCUMULATOR_LIMIT:
        axes = (1, 2, 3) if isinstance(op.operator, nn.Conv) else -1 - index
        bound = float(np.abs(widen(weights.array())).sum(axes).max()) * other + start
    if not 0 < bound < math.inf:
        return []
    shift = math.floor(math.log2(bound / ACCUMULATOR_LIMIT)) + 1
    if shift > 0:
        why = f"its sums can reach {bound:.3g}, and the accumulator overflows at 32768"
    elif largest and (why := _why_too_small(largest if weights is not None else None, sampled.get(op.result))):
        shift = min(max(shift + 4, math.ceil(math.log2(largest))), 0)
    else:
        return []
    shift = max(-_MAX_SHIFT, min(shift, _MAX_SHIFT + 1))
    if not shift:
        return []
    _apply(op, index, 2.0**shift, sampled)
    return [f"{place_of(op)} is computed at 2^{-shift} times its scale: {why}"]


def _why_too_small(largest_weight: float | None, largest_sum: float | None) -> str:
    if largest_weight and largest_weight < _TINY_WEIGHT:
        return f"its weights are at most {largest_weight:.3g}"
    if largest_sum and largest_sum < _TINY_SUM:
        return f"its sums are at most {largest_sum:.3g} on the sample"
    return ""


def _apply(op: nn.ComputeOp, index: int, factor: float, sampled: dict[SSAValue, float]) -> None:
    builder = nn.Builder.before(op)

    def times(value: SSAValue, number: float) -> SSAValue:
        scale = nn.constant_of(np.array(number, builder.spec(value).dtype))
        constant = nn.constant_value(value)
        if constant is None:
            return builder(nn.Mul(), value, builder.constant(scale))
        return builder.constant(nn.derive(nn.Mul(), constant, scale))

    operands = [x if i == 1 - index else times(x, 1 / factor) for i, x in enumerate(op.operands)]
    result = times(builder(op.operator, *operands), factor)
    if op.result in sampled:
        sampled[result] = sampled[op.result]
    op.result.replace_all_uses_with(result)

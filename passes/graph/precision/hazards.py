"""The values that fp16 would spoil. Each function finds one kind; its result is for membership tests only."""

from collections.abc import Mapping
from math import prod

from xdsl.ir import SSAValue

from npu.dialects import nn
from npu.dialects.nn.reductions import Aggregate
from npu.dialects.tensors import is_integer, spec_of
from npu.passes.graph.precision.flow import (
    Operand,
    Ops,
    downstream,
    holds_floats,
    is_constant,
    is_local,
    is_view,
    upstream,
    variables,
)
from npu.passes.graph.precision.ranges import F16_MAX, F16_MIN_NORMAL, elements, has_subnormal

_LONG_SUM_TERMS = 256
"""From here on, a sum of ordinary activations (up to 256 each) can overflow."""
_MEAN_GAIN = 1.001
"""A mean is no larger than its terms, up to the rounding of its scale."""


def statistics(ops: Ops) -> set[SSAValue]:
    """Squares, exponentials and sums on their way to a sum, root, logarithm or divisor, and their reciprocals."""
    sources = [op.result for op in ops if _grows(op) or _gain(op) > _MEAN_GAIN]
    grown = downstream(ops, sources, lambda op: is_local(op) and not _is_ratio(op) and not _is_bounded(op))
    sinks = [x for op in ops for x in _statistic_operands(op)]
    found = grown & upstream(ops, sinks, lambda op: is_local(op) and not _grows(op) and not _is_ratio(op))
    found |= {op.result for op in ops if _gain(op) >= _LONG_SUM_TERMS}
    # The terms of any but a primitive may be squares or exponentials themselves.
    found |= {op.result for op in ops if isinstance(op.operator, nn.Reduction) and not op.operator.primitive}
    return downstream(ops, found, lambda op: is_view(op) or _is_reciprocal(op))


def whole_numbers(ops: Ops) -> set[SSAValue]:
    """Floats computed from integers alone, or on their way to becoming integers. fp16 counts only to 2048."""
    casts = [op for op in ops if isinstance(op.operator, nn.Cast)]
    sources = [op.result for op in casts if _is_long_integer(op.operands[0]) and holds_floats(op.result)]
    sinks = [x for op in casts if _is_long_integer(op.result) for x in variables(op)]

    def stays_exact(op: nn.ComputeOp) -> bool:
        outer_product = isinstance(op.operator, nn.MatMul) and op.operand_specs[0].shape[-1] == 1
        return (is_local(op) or outer_product) and not _is_bounded(op)

    counted = downstream(ops, sources, lambda op: True, all) & upstream(ops, sinks, lambda op: True)
    return downstream(ops, sources, stays_exact, all) | upstream(ops, sinks, is_local) | counted


def quantized(ops: Ops) -> set[SSAValue]:
    """Floats between a dequantize and a quantize, or next to either: a second rounding would move their codes.

    Where a scale is computed at run time, any rounding before it would move them all.
    """
    sources = [op.result for op in ops if isinstance(op.operator, nn.Dequantize)]
    sinks = [x for op in ops if isinstance(op.operator, nn.Quantize) for x in variables(op)]
    between = downstream(ops, sources, lambda op: True) & upstream(ops, sinks, lambda op: True)
    scales = [op.operands[1] for op in ops if isinstance(op.operator, nn.Quantize) and not is_constant(op.operands[1])]
    return between | upstream(ops, sinks, is_local) | upstream(ops, scales, lambda op: True)


def misfit(operand: Operand, peak: float) -> bool:
    """Whether a constant operand with this peak is too large for fp16, or too small in a way that matters."""
    op, index = operand
    constant = nn.constant_value(op.operands[index])
    assert constant is not None
    if peak > F16_MAX:
        return True
    # A few tiny weights among ordinary ones change nothing; a tiny divisor, threshold or floor does.
    if isinstance(op.operator, (nn.Div, nn.Pow, nn.Compare, nn.Maximum, nn.Minimum)) or _feeds_statistic(op):
        return has_subnormal(constant)
    return 0 < peak < F16_MIN_NORMAL


def out_of_range(ops: Ops, misfits: Mapping[Operand, float], sampled: Mapping[SSAValue, float]) -> set[SSAValue]:
    """Values that inherit the size of a constant that fp16 cannot hold, until the sample shows that they do not."""
    scaled, guarded = [], []
    for (op, index), peak in misfits.items():
        if not holds_floats(op.result) or _only_bounds(op, index):
            continue
        if peak > F16_MAX or _scales(op, index):
            scaled.append(op.result)
        elif _feeds_statistic(op):
            guarded.append(op.result)
    scaled += [op.result for op in ops if F16_MAX < abs(getattr(op.operator, "fill", 0)) < float("inf")]
    inherited = downstream(ops, scaled, lambda op: not _is_bounded(op) and op.result not in sampled)
    roots = downstream(ops, guarded, lambda op: is_view(op) or isinstance(op.operator, nn.Sqrt) or _is_reciprocal(op))
    return {value for value in inherited | roots if holds_floats(value)}


def _is_bounded(op: nn.ComputeOp) -> bool:
    """Whether the result is of modest size whatever the op is given."""
    return isinstance(op.operator, (nn.Normalization, nn.Sigmoid, nn.Tanh, nn.Erf, nn.Sin, nn.Cos, nn.Sign, nn.Log))


def _exponents(op: nn.ComputeOp) -> tuple[float, float] | None:
    """The least and greatest exponent of a power whose exponent is constant."""
    if not isinstance(op.operator, nn.Pow) or (exponent := nn.constant_value(op.operands[1])) is None:
        return None
    return float(elements(exponent).min()), float(elements(exponent).max())


def _grows(op: nn.ComputeOp) -> bool:
    square = isinstance(op.operator, nn.Mul) and op.operands[0] is op.operands[1]
    power = (exponents := _exponents(op)) is not None and exponents[1] > 1
    return holds_floats(op.result) and (square or power or isinstance(op.operator, nn.Exp))


def _is_sum(op: nn.ComputeOp) -> bool:
    return isinstance(op.operator, Aggregate) and op.operator.combine in ("sum", "product") and holds_floats(op.result)


def _gain(op: nn.ComputeOp) -> float:
    """How many times larger than its terms a sum can be; 0 for any other op."""
    if not isinstance(op.operator, Aggregate) or not _is_sum(op):
        return 0
    terms = prod(nn.space_of(op.operator, *op.operand_specs).extents) // op.spec.size
    return terms * abs(op.operator.scale)


def _is_ratio(op: nn.ComputeOp) -> bool:
    """One tensor divided by another, which is where a normalization ends."""
    return isinstance(op.operator, nn.Div) and not any(map(is_constant, op.operands))


def _is_reciprocal(op: nn.ComputeOp) -> bool:
    negative_power = (exponents := _exponents(op)) is not None and exponents[0] < 0
    return negative_power or (isinstance(op.operator, nn.Div) and is_constant(op.operands[0]))


def _statistic_operands(op: nn.ComputeOp) -> list[SSAValue]:
    if isinstance(op.operator, nn.Div):
        return [op.operands[1]]
    root = isinstance(op.operator, (nn.Sqrt, nn.Log, nn.Pow)) and not _grows(op)
    return [op.operands[0]] if root or _is_sum(op) else []


def _feeds_statistic(op: nn.ComputeOp) -> bool:
    """Whether the op is elementwise, and its result is next divided by, or has its root or logarithm taken."""
    values: list[SSAValue] = [op.result] if op.operator.kind is nn.Kind.MAP else []
    for value in values:
        for reader in (use.operation for use in value.uses if isinstance(use.operation, nn.ComputeOp)):
            if is_view(reader) and len(reader.operands) == 1:
                values.append(reader.result)
            elif value in _statistic_operands(reader) and not _is_sum(reader):
                return True
    return False


def _scales(op: nn.ComputeOp, index: int) -> bool:
    factor = isinstance(op.operator, nn.Contraction) and index < op.operator.inputs
    return factor or isinstance(op.operator, (nn.Mul, nn.Div, nn.Gather))


def _only_bounds(op: nn.ComputeOp, index: int) -> bool:
    """Whether the constant is the far end of a clip, which leaves the result as small as the other operand."""
    constant = nn.constant_value(op.operands[index])
    if constant is None or not isinstance(op.operator, (nn.Minimum, nn.Maximum)):
        return False
    array = elements(constant)
    return bool(array.min() >= 1 if isinstance(op.operator, nn.Minimum) else array.max() <= -1)


def _is_long_integer(value: SSAValue) -> bool:
    dtype = spec_of(value.type).dtype
    return is_integer(dtype) and dtype.itemsize > 1


def ranked(ops: Ops) -> set[SSAValue]:
    """The scores of a top-k, back to where they were last mixed. Rounding makes ties of them, and so other indices."""

    def passes(op: nn.ComputeOp) -> bool:
        return is_view(op) or (len(variables(op)) == 1 and not isinstance(op.operator, nn.Contraction))

    return upstream(ops, (x for op in ops if isinstance(op.operator, nn.TopK) for x in variables(op)), passes)

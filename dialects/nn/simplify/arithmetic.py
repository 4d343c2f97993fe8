"""Simplifications of elementwise operators."""

import math

from xdsl.ir import SSAValue

from npu.dialects import nn
from npu.dialects.nn.simplify.matching import COMMUTATIVE, broadcast, holds_all, match, producer, shape_of, uniform
from npu.dialects.nn.simplify.rules import simplifies
from npu.dialects.tensors import is_float, spec_of

_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}
_NEUTRAL: dict[type[nn.Operator], float] = {
    nn.Mul: 1,
    nn.Div: 1,
    nn.Pow: 1,
    nn.And: True,
    nn.Or: False,
    nn.Maximum: -math.inf,
    nn.Minimum: math.inf,
}
_BLIND_TO_ZERO_SIGN = (nn.Abs, nn.Compare, nn.Cos, nn.Exp, nn.Log, nn.Quantize, nn.Sigmoid, nn.Softmax, nn.Contraction)
_MAX_USES_FOLLOWED = 64


@simplifies(nn.Elementwise)
def constant_to_the_right(operator: nn.Elementwise, op: nn.ComputeOp, build: nn.Builder) -> SSAValue | None:
    if len(op.operands) != 2:
        return None
    left, right = op.operands
    if nn.constant_value(left) is None or nn.constant_value(right) is not None:
        return None
    if operator in COMMUTATIVE:
        return build(operator, right, left)
    return build(nn.Compare(_MIRRORED[operator.predicate]), right, left) if isinstance(operator, nn.Compare) else None


@simplifies(nn.Elementwise)
def absorb_broadcasts(operator: nn.Elementwise, op: nn.ComputeOp, build: nn.Builder) -> SSAValue | None:
    """Read through broadcasts and shrink uniform constants; if the result shrinks too, broadcast it afterwards."""

    def smallest(value: SSAValue) -> SSAValue:
        if source := producer(value, nn.Broadcast):
            return source.operands[0]
        element = uniform(value) if shape_of(value) else None
        return value if element is None else build.constant(element)

    operands = [smallest(operand) for operand in op.operands]
    return None if operands == list(op.operands) else broadcast(build, build(operator, *operands), op.spec.shape)


@simplifies(*_NEUTRAL)
def drop_neutral_operand(operator: nn.Elementwise, op: nn.ComputeOp, build: nn.Builder) -> SSAValue | None:
    x, other = op.operands
    element = uniform(other)
    if element is None or float(element) != _NEUTRAL[type(operator)]:
        return None
    return broadcast(build, x, op.spec.shape)


@simplifies(nn.Add, nn.Sub)
def drop_zero(operator: nn.Elementwise, op: nn.ComputeOp, build: nn.Builder) -> SSAValue | None:
    """`x + 0.0` turns -0.0 into 0.0, so it stays where a division could tell the two apart."""
    x, other = op.operands
    element = uniform(other)
    if element is None or element != 0:
        return None
    adds_positive_zero = (math.copysign(1, float(element)) > 0) == isinstance(operator, nn.Add)
    if is_float(op.spec.dtype) and adds_positive_zero and _zero_sign_may_matter(op.result):
        return None
    return broadcast(build, x, op.spec.shape)


def _zero_sign_may_matter(value: SSAValue) -> bool:
    """Whether a zero in `value` may become a divisor or the base of a power with its sign intact."""
    pending, seen, followed = [value], {value}, 0
    while pending:
        for use in pending.pop().uses:
            followed += 1
            operator = nn.operator_of(use.operation)
            if followed > _MAX_USES_FOLLOWED or (type(operator), use.index) in ((nn.Div, 1), (nn.Pow, 0)):
                return True
            if operator and not isinstance(operator, _BLIND_TO_ZERO_SIGN) and use.operation.results[0] not in seen:
                seen.add(use.operation.results[0])
                pending.append(use.operation.results[0])
    return False


@simplifies(nn.Pow)
def square(operator: nn.Elementwise, op: nn.ComputeOp, build: nn.Builder) -> SSAValue | None:
    x, exponent = op.operands
    element = uniform(exponent)
    return None if element is None or element != 2 else broadcast(build, build(nn.Mul(), x, x), op.spec.shape)


@simplifies(nn.Maximum)
def maximum_with_zero(operator: nn.Elementwise, op: nn.ComputeOp, build: nn.Builder) -> SSAValue | None:
    x, floor = op.operands
    element = uniform(floor)
    return None if element is None or element != 0 else broadcast(build, build(nn.Relu(), x), op.spec.shape)


@simplifies(nn.Neg, nn.Not)
def cancel_pair(operator: nn.Elementwise, op: nn.ComputeOp, build: nn.Builder) -> SSAValue | None:
    inner = producer(op.operands[0], type(operator))
    return inner.operands[0] if inner else None


@simplifies(nn.Relu, nn.Abs, nn.Floor, nn.Ceil, nn.Round, nn.Sign)
def apply_once(operator: nn.Elementwise, op: nn.ComputeOp, build: nn.Builder) -> SSAValue | None:
    return op.operands[0] if producer(op.operands[0], type(operator)) else None


@simplifies(nn.Select)
def decide_select(operator: nn.Select, op: nn.ComputeOp, build: nn.Builder) -> SSAValue | None:
    condition, if_true, if_false = op.operands
    if if_true is if_false:
        return broadcast(build, if_true, op.spec.shape)
    if (known := uniform(condition)) is not None:
        return broadcast(build, if_true if known else if_false, op.spec.shape)
    negation = producer(condition, nn.Not)
    return build(operator, negation.operands[0], if_false, if_true) if negation else None


@simplifies(nn.Cast)
def skip_exact_cast(operator: nn.Cast, op: nn.ComputeOp, build: nn.Builder) -> SSAValue | None:
    """Drop a cast to the same type, or an earlier cast that loses nothing."""
    (x,) = op.operands
    middle = spec_of(x.type).dtype
    if middle == operator.to:
        return x
    if not (inner := match(x, nn.Cast)):
        return None
    (source,) = inner[1]
    first = spec_of(source.type).dtype
    # An integer that is out of range wraps, which the same number as a float does not.
    same_overflow = is_float(first) == is_float(middle) or is_float(operator.to) or holds_all(operator.to, first)
    return build(operator, source) if holds_all(middle, first) and same_overflow else None

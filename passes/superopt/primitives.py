"""`nn` ops in the few forms that a nuGraph holds: real-valued, of one rank, and reducing only their last axis."""

from functools import reduce

from xdsl.utils.exceptions import VerifyException

from npu.dialects import nn, nugraph
from npu.dialects.nn.reductions import COMBINING_OPERATORS
from npu.dialects.tensors import F32, Array, Shape, Spec
from npu.passes.superopt.expressions import Expr, apply, number
from npu.passes.superopt.semantics import has_formula

SMALLEST_ROOT = 2.0**-87
"""Hardware square roots give garbage near 0, so an argument that may be smaller is raised to this."""
_MOST_POWER = 8
_CONNECTIVES: dict[nn.Operator, nn.Operator] = {nn.And(): nn.Mul(), nn.Or(): nn.Maximum()}


def rearranged(x: Expr, shape: Shape) -> Expr:
    """A reshape that only moves axes of size 1, as the transpose that it is."""
    units, others = ([axis for axis, size in enumerate(x.shape) if (size == 1) == unit] for unit in (True, False))
    return apply(nn.Transpose(tuple((units if size == 1 else others).pop(0) for size in shape)), x)


class Primitives:
    """An `Emitter` of nodes, for operators whose axes are counted among the last `rank` ones."""

    def __init__(self, rank: int) -> None:
        self.rank = rank

    def constant(self, value: Array) -> Expr:
        return number(value.item())

    def spec(self, value: Expr) -> Spec:
        return Spec(value.shape[len(value.shape) - self.rank :], F32)

    def __call__(self, operator: nn.Operator, *operands: Expr) -> Expr:
        """Raises `VerifyException` for an operator that has no such form."""
        x = operands[0]
        lead = len(x.shape) - self.rank
        match operator:
            case nn.Composite():
                return operator.decompose(self, *operands)
            case nn.Cast() | nugraph.Narrow() | nugraph.Spill():
                return x
            case nn.Compare():
                return apply(nugraph.Compare(operator.predicate), *operands)
            case nn.Select():
                return apply(nugraph.Select(), *operands)
            case nn.Dequantize():
                return apply(nn.Mul(), x if operands[2].value == 0 else apply(nn.Sub(), x, operands[2]), operands[1])
            case nn.Transpose():
                return apply(nn.Transpose((*range(lead), *(lead + axis for axis in operator.permutation))), x)
            case nn.Reduce():
                reduction = nn.Reduce(operator.combine, (len(x.shape) - 1,))
                total = reduce(
                    lambda x, axis: _along(reduction, lead + axis, x) if x.shape[lead + axis] > 1 else x,
                    reversed(operator.axes),
                    x,
                )
                total = total if operator.scale == 1 else apply(nn.Mul(), total, number(operator.scale))
                return reduce(lambda a, b: apply(COMBINING_OPERATORS[operator.combine], a, b), operands[1:], total)
            case nn.Cumsum():
                return (
                    _along(nn.Cumsum(len(x.shape) - 1), lead + operator.axis, x)
                    if x.shape[lead + operator.axis] > 1
                    else x
                )
            case nn.Recurrence():
                return _along(nn.Recurrence(len(x.shape) - 1), lead + operator.axis, *operands)
            case nn.MatMul():
                total = apply(nn.MatMul() if x.shape[-1] > 1 else nn.Mul(), *operands[:2])
                return reduce(lambda a, b: apply(nn.Add(), a, b), operands[2:], total)
        return _elementwise(operator, *operands)


def _along(reduction: nn.Operator, axis: int, *operands: Expr) -> Expr:
    order = list(range(len(operands[0].shape)))
    order[axis], order[-1] = order[-1], order[axis]
    swap = nn.Transpose(tuple(order))
    return apply(swap, apply(reduction, *(apply(swap, x) for x in operands)))


def _elementwise(operator: nn.Operator, *operands: Expr) -> Expr:
    x, constant = operands[0], operands[-1].value
    if operator in _CONNECTIVES:
        return apply(_CONNECTIVES[operator], *operands)
    if operator == nn.Not():
        return apply(nn.Sub(), number(1), x)
    if operator == nn.Pow() and constant is not None:
        return _power(x, constant)
    if operator == nn.Div() and constant:
        return apply(nn.Mul(), x, number(1 / constant))
    if operator == nn.Sqrt() and _least(x) < SMALLEST_ROOT:
        return apply(operator, apply(nn.Maximum(), x, number(SMALLEST_ROOT)))
    node = apply(operator, *operands)
    if not (isinstance(operator, nn.Elementwise) and operator.primitive and has_formula(node)):
        raise VerifyException("is not supported")
    return node


def _power(x: Expr, exponent: float) -> Expr:
    if exponent < 0:
        return apply(nn.Div(), number(1), _power(x, -exponent))
    if exponent == 0.5:
        return _elementwise(nn.Sqrt(), x)
    if exponent not in range(1, _MOST_POWER + 1):
        raise VerifyException(f"takes only the exponents 0.5 and 1 to {_MOST_POWER}, or their negatives")
    return reduce(lambda a, b: apply(nn.Mul(), a, b), [x] * int(exponent))


def _least(node: Expr) -> float:
    """A lower bound that tells a mean of squares plus epsilon from values that may be 0."""
    if node.value is not None:
        return node.value
    if node.operator == nn.Mul() and node.operands[0] is node.operands[1]:
        return 0
    if node.operator == nn.Add():
        return sum(map(_least, node.operands))
    keeps_sign = node.operator == nn.Mul() or isinstance(node.operator, nn.Reduce | nn.Transpose)
    return 0 if keeps_sign and min(map(_least, node.operands)) >= 0 else float("-inf")

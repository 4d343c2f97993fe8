"""How each `nn` operator is built from the engine's primitives. Truth values are fp16 zeros and ones."""

from collections.abc import Callable
from typing import Any

import numpy as np

from npu.dialects import nn
from npu.dialects.errors import NpuError
from npu.dialects.nn.graph import read_op
from npu.dialects.nn.movement import checked_indices
from npu.dialects.tensors import F32, Array
from npu.passes.ane.lowering import contractions, functions, movement, planar, products, scalar
from npu.passes.ane.lowering.chain import Chain
from npu.passes.ane.lowering.movement import Operand
from npu.passes.ane.lowering.steps import Combiner
from npu.passes.ane.lowering.tables import POINTS, activation_for, as_line
from npu.passes.ane.lowering.views import PitchedView

Rule = Callable[..., PitchedView]
"""Takes the chain, the operator and the operands."""

_COMBINERS: dict[str, Combiner] = {"sum": "add", "max": "max", "min": "min"}


def _tensor(chain: Chain, x: Operand) -> PitchedView:
    return x if isinstance(x, PitchedView) else chain.constant(x, x.ndim - 1 if x.ndim else None)


def _constant(x: Operand, what: str) -> Array:
    if isinstance(x, PitchedView):
        raise NpuError(f"the Neural Engine needs {what} to be constant")
    return x


def _combining(how: Combiner) -> Rule:
    return lambda chain, _, a, b: planar.combine(chain, how, a, b)


def _on_tensor(build: Callable[[Chain, Any, PitchedView], PitchedView]) -> Rule:
    return lambda chain, operator, x: build(chain, operator, _tensor(chain, x))


def _divide(chain: Chain, _: nn.Operator, a: Operand, b: Operand) -> PitchedView:
    if not isinstance(b, PitchedView):
        with np.errstate(divide="ignore"):
            return planar.combine(chain, "mul", a, np.asarray(1 / b.astype(F32)))
    return functions.quotient(chain, a, b)


def _power(chain: Chain, _: nn.Operator, x: Operand, exponent: Operand) -> PitchedView:
    exponents = np.unique(_constant(exponent, "an exponent"))
    if len(exponents) > 1 or not np.isfinite(exponents[0]):
        raise NpuError("the Neural Engine needs one finite exponent for the whole tensor")
    result = functions.power(chain, _tensor(chain, x), float(exponents[0]))
    return movement.broadcast(chain, result, np.broadcast_shapes(x.shape, exponent.shape))


def _compare(chain: Chain, operator: nn.Compare, a: Operand, b: Operand) -> PitchedView:
    return functions.stepped(chain, planar.combine(chain, "sub", a, b), operator.body(POINTS, np.zeros(())))


def _select(chain: Chain, _: nn.Operator, condition: Operand, a: Operand, b: Operand) -> PitchedView:
    """On this engine zero times infinity is zero, so the operand that is not chosen leaves no trace."""
    opposite = planar.affine(chain, condition, -1.0, 1.0) if isinstance(condition, PitchedView) else ~condition
    chosen, other = planar.combine(chain, "mul", condition, a), planar.combine(chain, "mul", opposite, b)
    return planar.combine(chain, "add", chosen, other)


def _started(chain: Chain, how: Combiner, x: PitchedView, start: tuple[Operand, ...]) -> PitchedView:
    return planar.combine(chain, how, x, start[0]) if start else x


def _as_bias(start: tuple[Operand, ...], axis: int, size: int) -> tuple[Array | None, tuple[Operand, ...]]:
    """A constant that varies only along `axis`, counted from the end, goes into the task. Gives what is left, too."""
    if not start or isinstance(start[0], PitchedView):
        return None, start
    shape = (1,) * -axis + start[0].shape
    if start[0].size != shape[axis]:
        return None, start
    return np.broadcast_to(start[0].ravel(), size), ()


def _conv(chain: Chain, operator: nn.Conv, x: Operand, weights: Operand, *start: Operand) -> PitchedView:
    image, window = _tensor(chain, x), operator.geometry(weights.shape)
    if isinstance(weights, PitchedView):
        result = contractions.convolve_tensors(chain, image, weights, window, operator.groups)
    else:
        bias, start = _as_bias(start, -3, len(weights))
        result = contractions.convolve(chain, image, weights, bias, window, operator.groups)
    return _started(chain, "add", result, start)


def _matmul(chain: Chain, _: nn.Operator, a: Operand, b: Operand, *start: Operand) -> PitchedView:
    rank = max(len(a.shape), len(b.shape))
    for x, weights, axis in ((a, b, -1), (b, a, -2)):
        if (
            isinstance(x, PitchedView)
            and not isinstance(weights, PitchedView)
            and weights.size == np.prod(weights.shape[-2:])
        ):
            matrix = weights.reshape(weights.shape[-2:])
            matrix = matrix.T if axis == -1 else matrix
            bias, start = _as_bias(start, axis, len(matrix))
            ranked = _tensor(chain, movement.with_rank(x, rank))
            return _started(chain, "add", contractions.project(chain, ranked, rank + axis, matrix, bias), start)
    return _started(chain, "add", products.multiply(chain, a, b), start)


def _combiner(combine: str) -> Combiner:
    if combine not in _COMBINERS:
        raise NpuError(f"the Neural Engine has no way to take a {combine} along an axis")
    return _COMBINERS[combine]


def _reduce(chain: Chain, operator: nn.Reduce, x: Operand, *start: Operand) -> PitchedView:
    how = _combiner(operator.combine)
    return _started(chain, how, planar.reduce_axes(chain, how, _tensor(chain, x), operator.axes, operator.scale), start)


def _pool(chain: Chain, operator: nn.Pool, x: Operand, *start: Operand) -> PitchedView:
    how = _combiner(operator.combine)
    return _started(chain, how, planar.pool(chain, how, _tensor(chain, x), operator.geometry, operator.scale), start)


def _slice(chain: Chain, operator: nn.Slice, x: PitchedView) -> PitchedView:
    for axis, taken in sorted(enumerate(operator.ranges()), key=lambda entry: entry[0] == x.lane):
        x = movement.take(chain, x, axis, taken)
    return x


def _pad(chain: Chain, operator: nn.Pad, x: PitchedView) -> PitchedView:
    rank = len(x.shape)
    for axis in sorted(range(rank), key=lambda axis: axis == x.lane):
        x = movement.pad(chain, x, axis, operator.pads[axis], operator.pads[rank + axis], operator.fill)
    return x


def _concat(chain: Chain, operator: nn.Concat, first: Operand, *others: Operand) -> PitchedView:
    varies = any(isinstance(part, PitchedView) for part in others)
    return movement.concat(chain, [first if varies else _tensor(chain, first), *others], operator.axis)


def _gather(chain: Chain, operator: nn.Gather, x: Operand, indices: Operand) -> PitchedView:
    rows = checked_indices(_constant(indices, "the indices into a computed tensor"), x.shape[operator.axis])
    return movement.gather(chain, _tensor(chain, x), rows, operator.axis)


RULES: dict[type[nn.Operator], Rule] = {
    nn.Add: _combining("add"),
    nn.Sub: _combining("sub"),
    nn.Mul: _combining("mul"),
    nn.Maximum: _combining("max"),
    nn.Minimum: _combining("min"),
    nn.And: _combining("min"),
    nn.Or: _combining("max"),
    nn.Div: _divide,
    nn.Pow: _power,
    nn.Compare: _compare,
    nn.Select: _select,
    nn.Not: _on_tensor(lambda chain, _, x: planar.affine(chain, x, -1.0, 1.0)),
    nn.Cast: _on_tensor(lambda chain, _, x: x),
    nn.Log: _on_tensor(lambda chain, _, x: functions.logarithm(chain, x)),
    nn.Softmax: _on_tensor(lambda chain, op, x: functions.softmax(chain, x, op.axes)),
    nn.LayerNorm: _on_tensor(lambda chain, op, x: functions.normalize(chain, x, op.axes, op.epsilon, centred=True)),
    nn.RmsNorm: _on_tensor(lambda chain, op, x: functions.normalize(chain, x, op.axes, op.epsilon, centred=False)),
    nn.Conv: _conv,
    nn.MatMul: _matmul,
    nn.Reduce: _reduce,
    nn.Pool: _pool,
    nn.Reshape: _on_tensor(lambda chain, op, x: movement.reshape(chain, x, op.shape)),
    nn.Transpose: _on_tensor(lambda _, op, x: x.transposed(op.permutation)),
    nn.Broadcast: _on_tensor(lambda chain, op, x: movement.broadcast(chain, x, op.shape)),
    nn.Repeat: _on_tensor(lambda chain, op, x: movement.repeat_all(chain, x, op.factors)),
    nn.Slice: _on_tensor(_slice),
    nn.Pad: _on_tensor(_pad),
    nn.Concat: _concat,
    nn.Gather: _gather,
}


def has_task(op: nn.ComputeOp) -> bool:
    """Whether the op has a rule, or its values show it to be a straight line or to fit a table."""
    if type(op.operator) in RULES:
        return True
    if (function := scalar.alone(read_op(op))) is None:
        return False
    values, size = function.values()
    return bool(as_line(values) or activation_for(values, function.is_curved, size))

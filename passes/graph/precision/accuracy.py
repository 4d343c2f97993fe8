"""What a change of types did to the outputs, measured on the sample."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue

from npu.dialects import nn
from npu.dialects.ir import output_names
from npu.dialects.nn.sample import outputs_of, sample_of
from npu.dialects.tensors import F64, Array, is_float
from npu.passes.graph.precision.ranges import F16_MAX

MAX_ERROR = 0.01
"""What is accepted without a warning, unless the user says otherwise: 40 dB."""
TOTAL_LOSS = 1.0
"""The error of an output that is as wrong as it is large, and so also of one that is no longer finite."""
_EXCERPT = 1 << 16


class Loss(NamedTuple):
    """The relative error of an op's worst operand, and of its result."""

    op: nn.ComputeOp
    before: float
    after: float


def worst_error(function: FuncOp) -> tuple[str, float] | None:
    """The output furthest from what `calibrate` recorded, and its error; None without a record that can be measured."""
    sample, expected = sample_of(function), outputs_of(function)
    if sample is None or expected is None or not is_measurable(sample, expected):
        return None
    errors = map(relative_error, nn.run_block(function.body.block, sample), expected)
    return max(zip(output_names(function), errors, strict=True), key=lambda pair: pair[1])


def is_measurable(sample: Sequence[Array], expected: Sequence[Array] | None) -> bool:
    """Whether the floats of the sample, and those of the outputs if they are known, have any finite element."""
    return not (has_nothing_finite(sample) or has_nothing_finite(expected or ()))


def has_nothing_finite(arrays: Sequence[Array]) -> bool:
    floats = [array for array in arrays if is_float(array.dtype) and array.size]
    return bool(floats) and not any(np.isfinite(array).any() for array in floats)


def relative_error(actual: Array, expected: Array) -> float:
    """The RMS of the difference over the RMS of `expected`, where that is finite."""
    finite = np.isfinite(expected)
    actual, expected = actual[finite].astype(F64), expected[finite].astype(F64)
    if not np.isfinite(actual).all():
        return TOTAL_LOSS
    noise, signal = float(np.linalg.norm(actual - expected)), float(np.linalg.norm(expected))
    return noise / signal if signal else TOTAL_LOSS * bool(noise)


def steepest_loss(before: FuncOp, after: FuncOp, output: str) -> Loss | None:
    """Where the output's error grows most, on the way to it through each op's worst operand."""
    errors = _errors(before, after)
    returned = before.body.block.last_op
    assert returned is not None
    value = returned.operands[output_names(before).index(output)]
    level, losses = errors.get(value, 0.0), []
    while isinstance(op := value.owner, nn.ComputeOp):
        # Of an error above that of the steps after it, only so much gets through.
        level = min(level, errors[value])
        value = max(op.operands, key=lambda operand: errors.get(operand, 0.0))
        losses.append(Loss(op, min(level, errors.get(value, 0.0)), level))
    return max(losses, key=lambda loss: loss.after - loss.before, default=None)


def _errors(before: FuncOp, after: FuncOp) -> dict[SSAValue, float]:
    """For each result in `before`. Retyping adds and drops casts, and leaves the other ops in their order."""
    errors: dict[SSAValue, float] = {}
    rounded = (array for op, array in _excerpts(after) if not isinstance(op.operator, nn.Cast))
    for op, exact in _excerpts(before):
        if isinstance(op.operator, nn.Cast):
            errors[op.result] = errors.get(op.operands[0], 0.0)
        else:
            # What fp16 cannot hold is either still wide, or a mask that was made smaller on purpose.
            usual = np.abs(exact) <= F16_MAX
            errors[op.result] = relative_error(next(rounded)[usual], exact[usual])
    return errors


def _excerpts(function: FuncOp) -> list[tuple[nn.ComputeOp, Array]]:
    """The same few elements of each result, so that two runs need not be held in memory."""
    excerpts = []

    def observe(op: nn.ComputeOp, array: Array) -> None:
        places = np.random.default_rng(0).integers(array.size, size=_EXCERPT) if array.size > _EXCERPT else slice(None)
        excerpts.append((op, array.flat[places].astype(F64)))

    nn.run_block(function.body.block, sample_of(function) or [], observe)
    return excerpts

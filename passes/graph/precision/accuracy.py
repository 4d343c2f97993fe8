"""What a change of types did to the outputs, measured on the sample."""

import numpy as np
from xdsl.dialects.func import FuncOp

from npu.dialects import nn
from npu.dialects.ir import output_names
from npu.dialects.nn.sample import outputs_of, sample_of
from npu.dialects.tensors import F64, Array

TOTAL_LOSS = 1.0
"""The error of an output that is as wrong as it is large, and so also of one that is no longer finite."""


def worst_error(function: FuncOp) -> tuple[str, float] | None:
    """The output furthest from what `calibrate` recorded, and its error; None without such a record."""
    sample, expected = sample_of(function), outputs_of(function)
    if sample is None or expected is None:
        return None
    errors = map(relative_error, nn.run_block(function.body.block, sample), expected)
    return max(zip(output_names(function), errors, strict=True), key=lambda pair: pair[1])


def relative_error(actual: Array, expected: Array) -> float:
    """The RMS of the difference over the RMS of `expected`, where that is finite."""
    finite = np.isfinite(expected)
    actual, expected = actual[finite].astype(F64), expected[finite].astype(F64)
    if not np.isfinite(actual).all():
        return TOTAL_LOSS
    noise, signal = float(np.linalg.norm(actual - expected)), float(np.linalg.norm(expected))
    return noise / signal if signal else TOTAL_LOSS * bool(noise)

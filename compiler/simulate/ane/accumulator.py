"""The cores' accumulator: signed Q16.16, which sticks at infinity once a partial sum leaves its range.

This model is a hypothesis that fits the published probes. It is not known to be exact to the bit.
"""

import numpy as np

from npu.dialects.tensors import F64, Array

LIMIT = 2.0**15
_STEPS_PER_UNIT = 2.0**16


def _to_fixed(x: Array) -> Array:
    return np.asarray(np.rint(x * _STEPS_PER_UNIT) / _STEPS_PER_UNIT)


def sum_products(weights: Array, inputs: Array, bias: Array) -> Array:
    """`bias + weights @ inputs` for G x O x K, G x K x P and G x O, by BLAS wherever no partial sum can overflow.

    BLAS rounds only the total to Q16.16, so it can differ from `sum_one_by_one` by 2^-17 for each product.
    """
    weights, inputs, bias = weights.astype(F64), inputs.astype(F64), bias.astype(F64)
    with np.errstate(invalid="ignore"):
        total = _to_fixed(weights @ inputs + bias[..., None])
        # Each rounded product can be half a step larger than the exact one.
        room = LIMIT - np.abs(bias) - weights.shape[-1] / _STEPS_PER_UNIT
        if (np.abs(weights).sum(-1) * np.maximum(inputs.max(), -inputs.min()) < room).all():
            return total
        doubtful = ~(np.abs(weights) @ np.abs(inputs) < room[..., None]).all((0, 1))
    if doubtful.any():
        total[..., doubtful] = sum_one_by_one(weights, inputs[..., doubtful], bias)
    return total


def sum_one_by_one(weights: Array, inputs: Array, bias: Array) -> Array:
    """The same sums, with each product rounded to Q16.16 and added in the order of the weights."""
    weights, inputs = weights.astype(F64), inputs.astype(F64)
    total = _saturate(np.repeat(_to_fixed(bias.astype(F64))[..., None], inputs.shape[-1], -1))
    with np.errstate(invalid="ignore"):
        for k in range(weights.shape[-1]):
            product = _to_fixed(weights[:, :, k, None] * inputs[:, None, k])
            product[np.isnan(product)] = 0  # zero times infinity
            total = np.where(np.isinf(total), total, _saturate(total + product))
    return total


def _saturate(total: Array) -> Array:
    return np.where(total >= LIMIT, np.inf, np.where(total < -LIMIT, -np.inf, total))

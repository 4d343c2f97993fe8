"""Functions that no one task computes, built so that no value on the way overflows when the result does not."""

from collections.abc import Sequence
from math import prod, sqrt

import numpy as np

from npu.dialects.tensors import Array
from npu.passes.ane.lowering.chain import Chain, to_f16
from npu.passes.ane.lowering.movement import Operand
from npu.passes.ane.lowering.planar import affine, combine, reduce_and_finish, reduce_axes
from npu.passes.ane.lowering.steps import Planar
from npu.passes.ane.lowering.tables import LEAST_NORMAL, POINTS, RSQRT, SQRT, activation_for, exponential
from npu.passes.ane.lowering.views import PitchedView, widest

_LOG_ROOTS = 5
_LOG_REFINEMENTS = 2
_GAINS = (1.0, 2.0, 4.0, 8.0, 16.0, 32.0)
_LEAST_SUBNORMAL = 2.0**-24
_LEAST_EPSILON = 128 * _LEAST_SUBNORMAL


def stepped(chain: Chain, x: PitchedView, values: Array) -> PitchedView:
    """A function that is straight on each side of zero, given by its values at `POINTS`."""
    activation = activation_for(values, approximate=False)
    assert activation is not None
    return chain.activate(x, activation)


def magnitude(chain: Chain, x: PitchedView) -> PitchedView:
    return combine(chain, "max", x, affine(chain, x, -1.0))


def _square(chain: Chain, x: PitchedView) -> PitchedView:
    return combine(chain, "mul", x, x)


def positive_reciprocal(chain: Chain, x: PitchedView) -> PitchedView:
    """The inverse square root, squared, and refined by one step of Newton's method."""
    guess = _square(chain, chain.activate(x, RSQRT))
    return combine(chain, "mul", guess, affine(chain, combine(chain, "mul", x, guess), -1.0, 2.0))


def quotient(chain: Chain, dividend: Operand, x: PitchedView) -> PitchedView:
    """The reciprocal of a small number overflows, so its two square roots multiply the dividend in turn."""
    sign = stepped(chain, x, np.where(POINTS < 0, -1.0, 1.0))
    size = combine(chain, "mul", x, sign)
    root = chain.activate(size, RSQRT)
    correction = affine(chain, combine(chain, "mul", combine(chain, "mul", size, root), root), -1.0, 2.0)
    other_root = combine(chain, "mul", combine(chain, "mul", root, correction), sign)
    return combine(chain, "mul", combine(chain, "mul", dividend, root), other_root)


def logarithm(chain: Chain, x: PitchedView) -> PitchedView:
    """No table spans its range. For r = x^(1/32), log x is near 16 (r - 1/r), and Newton's method does the rest."""
    root = x
    for _ in range(_LOG_ROOTS - 1):
        root = chain.activate(root, SQRT)
    difference = combine(chain, "add", chain.activate(root, SQRT), affine(chain, chain.activate(root, RSQRT), -1.0))
    log = affine(chain, difference, 2.0 ** (_LOG_ROOTS - 1))
    for _ in range(_LOG_REFINEMENTS):
        half = chain.activate(log, exponential(-0.5))
        ratio = combine(chain, "mul", combine(chain, "mul", x, half), half)
        log = combine(chain, "add", log, affine(chain, ratio, bias=-1.0))
    return log


def power(chain: Chain, x: PitchedView, exponent: float) -> PitchedView:
    if exponent != int(exponent):
        return chain.activate(affine(chain, logarithm(chain, x), exponent), exponential())
    if exponent < 0:
        return power(chain, quotient(chain, np.ones(()), x), -exponent)
    if exponent <= 1:
        return x if exponent else affine(chain, x, 0.0, 1.0)
    even = _square(chain, power(chain, x, exponent // 2))
    return combine(chain, "mul", even, x) if exponent % 2 else even


def _along(chain: Chain, x: PitchedView, axes: Sequence[int]) -> PitchedView:
    """With the lane among the axes, so that neither the statistics nor their use has to move it."""
    return x if x.lane is None or x.lane in axes else chain.with_lane(x, widest(x.shape, axes))


def softmax(chain: Chain, x: PitchedView, axes: Sequence[int]) -> PitchedView:
    x = _along(chain, x, axes)
    weights = chain.activate(combine(chain, "sub", x, reduce_axes(chain, "max", x, axes)), exponential())
    # A sum of n weights can reach n, so a long one is scaled to keep its reciprocal a normal number.
    share = min(1.0, 1 / (LEAST_NORMAL * prod(x.shape[axis] for axis in axes)))
    inverse = reduce_and_finish(chain, Planar(final=share, finish="reciprocal"), weights, axes)
    inverse = inverse or positive_reciprocal(chain, reduce_axes(chain, "add", weights, axes, share))
    return combine(chain, "mul", weights, inverse, share)


def normalize(chain: Chain, x: PitchedView, axes: Sequence[int], epsilon: float, centred: bool) -> PitchedView:
    """As in Apple's layer norm, one task squares, sums and takes the inverse root, and stores no square."""
    x, share = _along(chain, x, axes), 1 / prod(x.shape[axis] for axis in axes)
    if centred:
        x = combine(chain, "sub", x, reduce_axes(chain, "add", x, axes, share))
    # Epsilon has to be an fp16 number, so the variance is taken at a scale at which it is one.
    gain = next((gain for gain in _GAINS if epsilon * gain**2 >= _LEAST_EPSILON), _GAINS[-1])
    guard = max(epsilon * gain**2, _LEAST_SUBNORMAL)
    variance = Planar("square", final=share * gain**2 / 4, epsilon=float(to_f16(guard)), finish="rsqrt")
    if inverse := reduce_and_finish(chain, variance, x, axes):
        return combine(chain, "mul", x, inverse, gain)
    return _normalize_in_stages(chain, x, axes, epsilon, share)


def _normalize_in_stages(
    chain: Chain, x: PitchedView, axes: Sequence[int], epsilon: float, share: float
) -> PitchedView:
    """Squares overflow from 256 on. Each row is first divided by about its largest magnitude, which cancels."""
    peak = affine(chain, reduce_axes(chain, "max", magnitude(chain, x), axes), bias=max(sqrt(epsilon), LEAST_NORMAL))
    factor = _square(chain, chain.activate(peak, RSQRT))
    x = combine(chain, "mul", x, factor)
    floor = _square(chain, affine(chain, factor, sqrt(epsilon)))
    variance = combine(chain, "add", reduce_axes(chain, "add", _square(chain, x), axes, share), floor)
    return combine(chain, "mul", x, chain.activate(variance, RSQRT))

"""Elementwise arithmetic, comparisons, logic and casts."""

from functools import partial, reduce

import numpy as np

from npu.compiler.frontends.onnx.elements import dtype_of
from npu.compiler.frontends.onnx.table import converts
from npu.compiler.frontends.onnx.tensor import Tensor, apply, cast, compare, minimum, select, widened
from npu.dialects import nn
from npu.dialects.tensors import F32, F64, is_float

_SAME_NAME = (
    *(nn.Add, nn.Sub, nn.Mul, nn.Div, nn.Neg, nn.Abs, nn.Sign, nn.Exp, nn.Log, nn.Sqrt, nn.Sin, nn.Cos, nn.Erf),
    *(nn.Floor, nn.Ceil, nn.Round, nn.And, nn.Or, nn.Not, nn.Relu, nn.Sigmoid, nn.Tanh),
)
_PREDICATES = {"Equal": "eq", "Xor": "ne", "Less": "lt", "LessOrEqual": "le", "Greater": "gt", "GreaterOrEqual": "ge"}
_ATAN_TERMS = {F32: 5, F64: 11}


def _chain(operator: nn.Operator, first: Tensor, *rest: Tensor) -> Tensor:
    return reduce(partial(apply, operator), rest, first)


for _operator in _SAME_NAME:
    converts(_operator.__name__)(partial(apply, _operator()))
for _op_type, _predicate in _PREDICATES.items():
    converts(_op_type)(partial(apply, nn.Compare(_predicate)))
for _op_type, _operator in {"Sum": nn.Add, "Max": nn.Maximum, "Min": nn.Minimum}.items():
    converts(_op_type)(partial(_chain, _operator()))


@converts("Identity")
def identity(x: Tensor) -> Tensor:
    return x


@converts("Where")
def where(condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return select(condition, a, b)


@converts("Mean")
def mean(*terms: Tensor) -> Tensor:
    return _chain(nn.Add(), *terms) / len(terms)


@converts("Reciprocal")
def reciprocal(x: Tensor) -> Tensor:
    return x.like(1) / x


@converts("Pow")
def power(x: Tensor, exponent: Tensor) -> Tensor:
    common = x.dtype if is_float(x.dtype) or not is_float(exponent.dtype) else F64
    return cast(apply(nn.Pow(), cast(x, common), cast(exponent, common)), x.dtype)


@converts("Mod")
def modulo(a: Tensor, b: Tensor, *, fmod: int = 0) -> Tensor:
    """The result has the sign of `a` with `fmod`, else that of `b`."""
    rest = cast(_float_remainder(widened(a), widened(b)), a.dtype) if is_float(a.dtype) else a - a / b * b
    if fmod:
        return rest
    opposed = compare(compare(rest, "lt", 0), "ne", compare(b, "lt", 0))
    return select(apply(nn.And(), opposed, compare(rest, "ne", 0)), rest + b, rest)


def _float_remainder(a: Tensor, b: Tensor) -> Tensor:
    whole = apply(nn.Sign(), a / b) * apply(nn.Floor(), apply(nn.Abs(), a / b))
    return select(compare(whole, "eq", 0), a, a - whole * b)


@converts("Expm1")
def expm1(x: Tensor) -> Tensor:
    """Near zero, where `exp(x) - 1` cancels, by way of tanh."""
    y = widened(x)
    half = apply(nn.Tanh(), y * 0.5)
    near = compare(apply(nn.Abs(), y), "lt", 1)
    return cast(select(near, half * 2 / (y.like(1) - half), apply(nn.Exp(), y) - 1), x.dtype)


@converts("Log1p")
def log1p(x: Tensor) -> Tensor:
    """The logarithm of the rounded sum, corrected to first order for what the rounding lost."""
    y = widened(x)
    rounded = y + 1
    lost = (y - (rounded - 1)) / rounded
    return cast(apply(nn.Log(), rounded) + select(is_nan(lost), y.like(0), lost), x.dtype)


@converts("Sinh")
def sinh(x: Tensor) -> Tensor:
    return cast((expm1(widened(x)) - expm1(-widened(x))) * 0.5, x.dtype)


@converts("Cosh")
def cosh(x: Tensor) -> Tensor:
    return cast((apply(nn.Exp(), widened(x)) + apply(nn.Exp(), -widened(x))) * 0.5, x.dtype)


@converts("Tan")
def tan(x: Tensor) -> Tensor:
    return apply(nn.Sin(), x) / apply(nn.Cos(), x)


@converts("Atan")
def atan(x: Tensor) -> Tensor:
    """Past 1 by way of the reciprocal. Halving the angle twice then leaves a tangent whose series is short."""
    size = apply(nn.Abs(), widened(x))
    tangent = minimum(size, reciprocal(size))
    for _ in range(2):
        tangent /= apply(nn.Sqrt(), tangent * tangent + 1) + 1
    square, series = tangent * tangent, tangent.like(0)
    for n in reversed(range(_ATAN_TERMS[size.dtype])):
        series = series * square + (-1) ** n / (2 * n + 1)
    angle = tangent * series * 4
    return cast(select(compare(size, "gt", 1), -angle + np.pi / 2, angle), x.dtype) * apply(nn.Sign(), x)


@converts("Asin")
def asin(x: Tensor) -> Tensor:
    y = widened(x)
    return cast(atan(y / apply(nn.Sqrt(), (-y + 1) * (y + 1))), x.dtype)


@converts("Acos")
def acos(x: Tensor) -> Tensor:
    y = widened(x)
    return cast(atan(apply(nn.Sqrt(), (-y + 1) / (y + 1))) * 2, x.dtype)


@converts("Asinh")
def asinh(x: Tensor) -> Tensor:
    """In a form that neither cancels near zero nor squares a large number."""
    size = apply(nn.Abs(), widened(x))
    inverse = reciprocal(size)
    excess = size / (inverse + apply(nn.Sqrt(), inverse * inverse + 1))
    return cast(log1p(size + excess), x.dtype) * apply(nn.Sign(), x)


@converts("Acosh")
def acosh(x: Tensor) -> Tensor:
    y = widened(x)
    return cast(log1p(y - 1 + apply(nn.Sqrt(), y - 1) * apply(nn.Sqrt(), y + 1)), x.dtype)


@converts("Atanh")
def atanh(x: Tensor) -> Tensor:
    return cast((log1p(widened(x)) - log1p(-widened(x))) * 0.5, x.dtype)


@converts("IsNaN")
def is_nan(x: Tensor) -> Tensor:
    return compare(x, "ne", x)


@converts("IsInf")
def is_inf(x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    if detect_negative and detect_positive:
        return compare(apply(nn.Abs(), x), "eq", np.inf)
    if detect_negative or detect_positive:
        return compare(x, "eq", np.inf if detect_positive else -np.inf)
    return compare(x, "gt", np.inf)


@converts("Cast")
def cast_to(x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "up") -> Tensor:
    """`saturate` and `round_mode` concern only 8-bit floats."""
    return cast(x, dtype_of(to))


@converts("CastLike")
def cast_like(x: Tensor, target: Tensor, *, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return cast(x, target.dtype)

"""Operators that work element by element, with NumPy's broadcasting.

Each has a scalar `body`, written with NumPy's functions so that it runs on whole arrays too. Narrow floats are
computed in fp32 and rounded once. The body of any but a primitive is also its decomposition.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar

import numpy as np

from npu.dialects.nn.operator import (
    Emitter,
    Kind,
    Operator,
    body_arity,
    broadcast_shapes,
    infer,
    register,
    same_dtype,
    widen,
)
from npu.dialects.nn.space import Space, broadcast_map
from npu.dialects.nn.tracing import Symbol, trace_body
from npu.dialects.syntax import require
from npu.dialects.tensors import BOOL, F32, F64, Array, DType, Spec, is_float, is_integer

V = TypeVar("V")


@dataclass(frozen=True)
class Elementwise(Operator):
    kind = Kind.MAP
    body: ClassVar[Callable[..., Any]]
    accepts: ClassVar[str] = "numbers"

    def __init_subclass__(cls) -> None:
        if "arity" not in vars(cls) and (count := body_arity(cls)):
            cls.arity = (count,)

    def result_dtype(self, *operands: Spec) -> DType:
        dtype = same_dtype(*operands)
        fits = {"floats": is_float(dtype), "numbers": dtype != BOOL, "booleans": dtype == BOOL, "anything": True}
        require(fits[self.accepts], lambda: f"takes {self.accepts}, not {operands[0]}")
        return dtype

    def infer(self, *operands: Spec) -> Spec:
        return Spec(broadcast_shapes(*(operand.shape for operand in operands)), self.result_dtype(*operands))

    def space(self, *operands: Spec) -> Space:
        shape = self.infer(*operands).shape
        return Space.parallel(shape, [broadcast_map(operand.shape, shape) for operand in operands])

    def compute(self, *operands: Array) -> Array:
        return np.asarray(self.body(*map(widen, operands)))

    def decompose(self, emit: Emitter[V], *operands: V) -> V | None:
        if self.primitive:
            return None
        return trace_body(self, self.body, emit, operands, infer(self, *map(emit.spec, operands)))


def _plain(
    name: str, doc: str, body: Callable[..., Any], arity: int = 1, accepts: str = "numbers"
) -> type[Elementwise]:
    """A primitive without parameters."""
    members = {"name": name, "__doc__": doc, "body": staticmethod(body), "arity": (arity,), "accepts": accepts}
    return register(type(name.title(), (Elementwise,), {**members, "primitive": True}))


def _divide(a: Array, b: Array) -> Any:
    return a / b if is_float(a.dtype) else (a - np.fmod(a, b)) // b


def _power(a: Array, b: Array) -> Any:
    return np.power(a, b) if is_float(a.dtype) else np.where(b < 0, np.float_power(a, b).astype(a.dtype), a ** abs(b))


_EXACT_ERF = np.frompyfunc(math.erf, 1, 1)
_ERF_SERIES = [2 / math.sqrt(math.pi) * (-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in reversed(range(5))]
_ERF_TAIL = [1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592, 0.0]


def _horner(coefficients: list[float], x: Array) -> Array:
    total = x * coefficients[0] + coefficients[1]
    for coefficient in coefficients[2:]:
        total *= x
        total += coefficient
    return total


def _erf(x: Array | Symbol[Any]) -> Any:
    """NumPy has no erf. In fp32: the Taylor series near 0, else Abramowitz and Stegun's 7.1.26."""
    if isinstance(x, Symbol):
        return x.trace.apply("erf", x.dtype, x)
    if x.dtype == F64:
        return np.positive(_EXACT_ERF(x), dtype=F64, casting="unsafe")
    size, square = np.abs(x), x * x
    tail = 1 - _horner(_ERF_TAIL, 1 / (1 + 0.3275911 * size)) * np.exp(-square)
    return np.where(size < 0.4, x * _horner(_ERF_SERIES, square), np.copysign(tail, x))


Add = _plain("add", "`a + b`.", np.add, 2)
Sub = _plain("sub", "`a - b`.", np.subtract, 2)
Mul = _plain("mul", "`a * b`.", np.multiply, 2)
Div = _plain("div", "`a / b`. Integers round toward zero, as in C and ONNX.", _divide, 2)
Pow = _plain("pow", "`a ** b`.", _power, 2)
Maximum = _plain("maximum", "The larger of two, or NaN if either is.", np.maximum, 2)
Minimum = _plain("minimum", "The smaller of two, or NaN if either is.", np.minimum, 2)
Neg = _plain("neg", "`-x`.", np.negative)
Abs = _plain("abs", "The magnitude.", np.abs)
Sign = _plain("sign", "-1, 0 or 1.", np.sign)
Relu = _plain("relu", "`maximum(x, 0)`.", lambda x: np.maximum(x, 0))
Exp = _plain("exp", "`e ** x`.", np.exp, accepts="floats")
Log = _plain("log", "The natural logarithm.", np.log, accepts="floats")
Sqrt = _plain("sqrt", "The square root.", np.sqrt, accepts="floats")
Sin = _plain("sin", "The sine of radians.", np.sin, accepts="floats")
Cos = _plain("cos", "The cosine of radians.", np.cos, accepts="floats")
Tanh = _plain("tanh", "The hyperbolic tangent.", np.tanh, accepts="floats")
Erf = _plain("erf", "The error function.", _erf, accepts="floats")
Sigmoid = _plain("sigmoid", "`1 / (1 + exp(-x))`.", lambda x: 1 / (1 + np.exp(-x)), accepts="floats")
Floor = _plain("floor", "Rounds down.", np.floor, accepts="floats")
Ceil = _plain("ceil", "Rounds up.", np.ceil, accepts="floats")
Round = _plain("round", "Rounds to the nearest integer, and a half to the even one.", np.rint, accepts="floats")
And = _plain("and", "Whether both are true.", np.logical_and, 2, "booleans")
Or = _plain("or", "Whether either is true.", np.logical_or, 2, "booleans")
Not = _plain("not", "Whether it is false.", np.logical_not, accepts="booleans")

_PREDICATES = {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}


@register
@dataclass(frozen=True)
class Compare(Elementwise):
    """Booleans, by the `predicate` `eq`, `ne`, `lt`, `le`, `gt` or `ge`."""

    name = "compare"
    primitive = True
    arity = (2,)
    accepts = "anything"
    predicate: str

    def result_dtype(self, *operands: Spec) -> DType:
        require(self.predicate in _PREDICATES, f"predicate must be one of {', '.join(_PREDICATES)}")
        same_dtype(*operands)
        return BOOL

    def body(self, a: Array, b: Array) -> Any:
        return _PREDICATES[self.predicate](a, b)


@register
@dataclass(frozen=True)
class Select(Elementwise):
    """The second operand where the first is true, else the third."""

    name = "select"
    operand_names = ("condition", "on_true", "on_false")
    primitive = True
    arity = (3,)
    body = staticmethod(np.where)

    def result_dtype(self, *operands: Spec) -> DType:
        require(operands[0].dtype == BOOL, lambda: f"the condition must be boolean, not {operands[0]}")
        return same_dtype(*operands[1:])


@register
@dataclass(frozen=True)
class Cast(Elementwise):
    """Floats round to the nearest float and toward zero to an integer; what is too large becomes infinite."""

    name = "cast"
    primitive = True
    to: DType

    def result_dtype(self, *operands: Spec) -> DType:
        return self.to

    def body(self, x: Array) -> Array:
        return x


def cast(emit: Emitter[V], value: V, to: DType) -> V:
    """The value itself, if it has that type already."""
    return value if emit.spec(value).dtype == to else emit(Cast(to), value)


def _saturate(x: Array, dtype: DType) -> Array:
    limits = np.iinfo(dtype)
    return np.asarray(np.clip(x if dtype.itemsize < 4 else x.astype(F64), limits.min, limits.max))


@register
@dataclass(frozen=True)
class Quantize(Elementwise):
    """`saturate(round(x / scale) + zero_point)`, in the type of the zero point."""

    name = "quantize"
    operand_names = ("input", "scale", "zero_point")
    primitive = True
    arity = (3,)

    def result_dtype(self, *operands: Spec) -> DType:
        x, scale, zero_point = operands
        require(is_float(same_dtype(x, scale)) and is_integer(zero_point.dtype), "takes two floats and an integer")
        return zero_point.dtype

    def body(self, x: Array, scale: Array, zero_point: Array) -> Array:
        return _saturate(np.rint(x / scale) + zero_point, zero_point.dtype)


@register
@dataclass(frozen=True)
class Dequantize(Elementwise):
    """`(x - zero_point) * scale` for operands `x, scale, zero_point`, in the type of the scale."""

    name = "dequantize"
    operand_names = ("input", "scale", "zero_point")
    primitive = True
    arity = (3,)

    def result_dtype(self, *operands: Spec) -> DType:
        x, scale, zero_point = operands
        require(
            is_integer(same_dtype(x, zero_point)) and is_float(scale.dtype), "takes an integer, a float, an integer"
        )
        return scale.dtype

    def body(self, x: Array, scale: Array, zero_point: Array) -> Any:
        return (x.astype(scale.dtype) - zero_point.astype(scale.dtype)) * scale


@register
@dataclass(frozen=True)
class Requantize(Elementwise):
    """`saturate(round(x * multiplier) + zero_point)`: an integer sum brought back to a narrow integer type."""

    name = "requantize"
    operand_names = ("input", "multiplier", "zero_point")
    primitive = True
    arity = (3,)

    def result_dtype(self, *operands: Spec) -> DType:
        x, multiplier, zero_point = operands
        require(
            is_integer(x.dtype) and multiplier.dtype == F32 and is_integer(zero_point.dtype),
            "takes an integer, an f32 multiplier and an integer",
        )
        return zero_point.dtype

    def body(self, x: Array, multiplier: Array, zero_point: Array) -> Array:
        return _saturate(np.rint(x.astype(F32) * multiplier) + zero_point, zero_point.dtype)

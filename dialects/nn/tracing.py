"""Turns an operator's `body` into primitive operators, by running it on symbols that NumPy's functions dispatch on.

Types follow NumPy's promotion, except that a Python number never makes a float computation f64 or integer.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NoReturn, TypeVar

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.lib.mixins import NDArrayOperatorsMixin
from xdsl.utils.exceptions import VerifyException

from npu.dialects.errors import NpuError
from npu.dialects.nn.operator import OPERATORS, Emitter, Operator
from npu.dialects.tensors import BOOL, F32, F64, DType, Shape, Spec, is_float, is_integer, wide

V = TypeVar("V")

_SAME_NAME = "add maximum minimum sign exp log sqrt sin cos tanh erf floor ceil"
_PRIMITIVES = {
    **{name: name for name in _SAME_NAME.split()},
    "subtract": "sub",
    "multiply": "mul",
    "divide": "div",
    "power": "pow",
    "negative": "neg",
    "absolute": "abs",
    "fabs": "abs",
    "rint": "round",
    "expit": "sigmoid",
}
"""The operator for each ufunc. They go by name, since they are themselves made of the classes that trace."""
_LOGICAL = {"logical_and": "and", "logical_or": "or", "logical_not": "not"}
_ON_BOOLEANS = {"bitwise_and": "and", "bitwise_or": "or", "invert": "not", "multiply": "and", "add": "or"}
_PREDICATES = {"equal": "eq", "not_equal": "ne", "less": "lt", "less_equal": "le", "greater": "gt"}
_PREDICATES |= {"greater_equal": "ge"}

_FLOAT_DEFINITIONS: dict[str, Callable[..., Any]] = {
    "reciprocal": lambda x: 1 / x,
    "exp2": lambda x: np.exp(x * math.log(2)),
    "expm1": lambda x: np.exp(x) - 1,
    "log2": lambda x: np.log(x) * (1 / math.log(2)),
    "log10": lambda x: np.log(x) * (1 / math.log(10)),
    "log1p": lambda x: np.log(1 + x),
    "logaddexp": lambda a, b: np.maximum(a, b) + np.log(1 + np.exp(-abs(a - b))),
    "sinh": lambda x: (np.exp(x) - np.exp(-x)) * 0.5,
    "cosh": lambda x: (np.exp(x) + np.exp(-x)) * 0.5,
    "tan": lambda x: np.sin(x) / np.cos(x),
    "hypot": lambda a, b: np.sqrt(a * a + b * b),
    "copysign": lambda a, b: np.where(b < 0, -abs(a), abs(a)),
    "heaviside": lambda x, at_zero: np.where(x == 0, at_zero, x > 0),
    "trunc": lambda x: np.sign(x) * np.floor(abs(x)),
    "isnan": lambda x: x != x,
}
"""These are equal over the reals. They lack the care that NumPy takes near zero and near overflow."""
_INTEGER_DEFINITIONS: dict[str, Callable[..., Any]] = {
    "fmod": lambda a, b: a - a.trace.apply("div", a.dtype, a, b) * b,
    "floor_divide": lambda a, b: a.trace.apply("div", a.dtype, a, b) - (np.sign(np.fmod(a, b)) * np.sign(b) < 0),
    "remainder": lambda a, b: a - a // b * b,
}
_DEFINITIONS: dict[str, Callable[..., Any]] = {
    "positive": lambda x: x,
    "square": lambda x: x * x,
    "logical_xor": lambda a, b: a.astype(BOOL) != b.astype(BOOL),
}


class Symbol(NDArrayOperatorsMixin, Generic[V]):
    """Stands for an array in a body. It knows its own type, so an emitter is free to hold booleans as numbers."""

    def __init__(self, trace: "_Trace[V]", value: V, dtype: DType) -> None:
        self.trace, self.value, self.dtype = trace, value, dtype

    def astype(self, dtype: Any) -> "Symbol[V]":
        return self.trace.converted(self, np.dtype(dtype))

    def clip(self: Any, min: Any = None, max: Any = None) -> Any:
        raised = self if min is None else np.maximum(self, min)
        return raised if max is None else np.minimum(raised, max)

    def sum(self, axis: Any = None, *, keepdims: bool = False) -> Any:
        return self.trace.reduce("sum", self, axis, keepdims)

    def prod(self, axis: Any = None, *, keepdims: bool = False) -> Any:
        return self.trace.reduce("product", self, axis, keepdims)

    def max(self, axis: Any = None, *, keepdims: bool = False) -> Any:
        return self.trace.reduce("max", self, axis, keepdims)

    def min(self, axis: Any = None, *, keepdims: bool = False) -> Any:
        return self.trace.reduce("min", self, axis, keepdims)

    def mean(self, axis: Any = None, *, keepdims: bool = False) -> Any:
        return self.trace.reduce("sum", self, axis, keepdims, is_mean=True)

    def __bool__(self) -> NoReturn:
        raise TypeError("it branches on an element; use numpy.where")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        """An `out` is taken to be that of `total += x`, which rebinds its name to the symbol that is returned."""
        if method != "__call__" or options.keys() - {"out"}:
            raise TypeError(f"only a plain call of numpy.{ufunc.__name__} can be traced")
        return self.trace.call(ufunc, inputs)

    def __array_function__(self, function: Callable[..., Any], types: Any, arguments: Any, options: Any) -> Any:
        match function.__name__, arguments:
            case "where", (condition, first, second):
                return self.trace.select(condition, first, second)
            case "round" | "around", (x,) if not options:
                return np.rint(x)
            case "zeros_like" | "ones_like" | "full_like", (x, *rest):
                return function(np.empty((), x.dtype), *rest, **options)[()]
            case "clip" | "sum" | "prod" | "max" | "min" | "mean" as name, (Symbol() as x, *rest):
                return getattr(x, name)(*rest, **{key.removeprefix("a_"): value for key, value in options.items()})
        raise TypeError(f"no primitive gives numpy.{function.__name__}")


@dataclass
class _Trace(Generic[V]):
    emit: Emitter[V]
    result: Spec
    axes: Shape

    def apply(self, name: str, dtype: DType, *operands: Symbol[V], **parameters: Any) -> Symbol[V]:
        return Symbol(self, self.emit(OPERATORS[name](**parameters), *(x.value for x in operands)), dtype)

    def converted(self, x: Any, dtype: DType) -> Symbol[V]:
        if not isinstance(x, Symbol):
            if np.ndim(x):
                raise TypeError("it holds an array, which no tile could be matched with; make that an operand")
            return Symbol(self, self.emit.constant(np.array(x, dtype)), dtype)
        if x.dtype == dtype:
            return x
        if dtype == BOOL:
            return self.apply("compare", BOOL, x, self.converted(0, x.dtype), predicate="ne")
        return self.apply("cast", dtype, x, to=dtype)

    def working_type(self, promoted: DType, inputs: Sequence[Any]) -> DType:
        given = [x.dtype for x in inputs if isinstance(x, Symbol)]
        if promoted == BOOL or any(dtype == F64 or (is_integer(dtype) and dtype.itemsize > 2) for dtype in given):
            return promoted
        stays_integer = is_integer(promoted) and any(map(is_integer, (*given, self.result.dtype)))
        return promoted if stays_integer else F64 if self.result.dtype == F64 else F32

    def promoted(self, inputs: Sequence[Any]) -> DType:
        return self.working_type(np.result_type(*(x.dtype if isinstance(x, Symbol) else x for x in inputs)), inputs)

    def call(self, ufunc: np.ufunc, inputs: Sequence[Any]) -> Any:
        name, dtype = ufunc.__name__, self.promoted(inputs)
        if name in _LOGICAL or (dtype == BOOL and name in _ON_BOOLEANS):
            return self.apply((_LOGICAL | _ON_BOOLEANS)[name], BOOL, *(self.converted(x, BOOL) for x in inputs))
        if name == "power" and is_float(dtype) and not isinstance(inputs[0], Symbol) and inputs[0] > 0:
            return np.exp(inputs[1] * math.log(inputs[0]))
        if not is_float(dtype):  # A quotient or an exponential of integers is a float.
            dtype = self.working_type(ufunc.resolve_dtypes((*[dtype] * ufunc.nin, *[None] * ufunc.nout))[0], inputs)
        operands = [self.converted(x, dtype) for x in inputs]
        if name in _PRIMITIVES:
            return self.apply(_PRIMITIVES[name], dtype, *operands)
        if name in _PREDICATES or (name == "bitwise_xor" and dtype == BOOL):
            return self.apply("compare", BOOL, *operands, predicate=_PREDICATES.get(name, "ne"))
        if definition := (_DEFINITIONS | (_FLOAT_DEFINITIONS if is_float(dtype) else _INTEGER_DEFINITIONS)).get(name):
            return definition(*operands)
        raise TypeError(f"no primitive gives numpy.{name} of {dtype}")

    def select(self, condition: Any, *choices: Any) -> Any:
        if not isinstance(condition, Symbol):
            return choices[0] if condition else choices[1]
        dtype = self.promoted(choices)
        return self.apply(
            "select", dtype, self.converted(condition, BOOL), *(self.converted(x, dtype) for x in choices)
        )

    def reduce(self, combine: str, x: Symbol[V], axis: Any, keepdims: bool, is_mean: bool = False) -> Symbol[V]:
        """Tiles are whole along the operator's own axes only."""
        shape = self.emit.spec(x.value).shape
        axes = range(len(shape)) if axis is None else normalize_axis_tuple(axis, len(shape))
        if not keepdims or tuple(sorted(axes)) != self.axes:
            raise TypeError("only a Normalization can reduce, with axis=self.axes and keepdims=True")
        scale = 1 / math.prod(shape[axis] for axis in self.axes) if is_mean else 1.0
        x = x if is_float(x.dtype) else self.converted(x, wide(self.result.dtype))
        return self.apply("reduce", x.dtype, x, combine=combine, axes=self.axes, scale=scale)


def trace_body(
    operator: Operator,
    body: Callable[..., Any],
    emit: Emitter[V],
    operands: Sequence[V],
    result: Spec,
    axes: Shape = (),
) -> V:
    """The operator's body on widened operands, as a tensor of the spec `result`. It may reduce over `axes`."""
    trace = _Trace(emit, result, axes)
    given = [Symbol(trace, x, emit.spec(x).dtype) for x in operands]
    symbols = [x.astype(wide(x.dtype)) for x in given]
    try:
        # A body may have wrapped its result in an array, so do that in every case and take it out again.
        y = trace.converted(np.asarray(body(*symbols)).item(), result.dtype)
    except (TypeError, AttributeError, ValueError, OverflowError, VerifyException) as error:
        raise NpuError(f"the body of 'nn.{operator.name}' cannot be decomposed: {error}") from None
    is_whole = emit.spec(y.value).shape == result.shape
    return (y if is_whole else trace.apply("broadcast", y.dtype, y, shape=result.shape)).value

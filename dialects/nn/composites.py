"""Named operators that are defined by their decomposition into primitives.

The decompositions compute in a wide type. They derive each statistic afresh from the operand, so that a tensor
too large for the chip can be swept once for each without a wide copy of it ever being stored.
"""

import math
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np

from npu.dialects.nn.elementwise import Add, Div, Erf, Exp, Mul, Sqrt, Sub, Tanh, cast
from npu.dialects.nn.operator import Emitter, Evaluator, Kind, Operator, register, require_axes
from npu.dialects.nn.reductions import Reduce
from npu.dialects.nn.space import Access, Space
from npu.dialects.nn.tracing import trace_body
from npu.dialects.syntax import require
from npu.dialects.tensors import Array, Shape, Spec, is_float, wide

V = TypeVar("V")

GELU_ERF_GAIN, GELU_TANH_GAIN, GELU_CUBIC = math.sqrt(0.5), math.sqrt(2 / math.pi), 0.044715
"""GELU's curve is `erf(ERF_GAIN * x)`, or approximately `tanh(TANH_GAIN * (x + CUBIC * x^3))`."""


class _Wide(Generic[V]):
    """What every decomposition needs: the operand widened, wide scalars, and the rounding at the end."""

    def __init__(self, emit: Emitter[V], operand: V) -> None:
        self.emit, self.operand = emit, operand
        self.narrow = emit.spec(operand).dtype

    def x(self) -> V:
        return cast(self.emit, self.operand, wide(self.narrow))

    def scalar(self, number: float) -> V:
        return self.emit.constant(np.array(number, wide(self.narrow)))

    def mean(self, value: V, axes: Shape) -> V:
        count = math.prod(self.emit.spec(value).shape[axis] for axis in axes)
        return self.emit(Reduce("sum", axes, scale=1 / count), value)

    def root_mean_square(self, value: V, axes: Shape, epsilon: float) -> V:
        square = self.mean(self.emit(Mul(), value, value), axes)
        return self.emit(Sqrt(), self.emit(Add(), square, self.scalar(epsilon)))

    def result(self, value: V) -> V:
        return cast(self.emit, value, self.narrow)


@dataclass(frozen=True)
class Composite(Operator):
    """A function of float tensors that keeps the shape of the first. Unless a subclass says so, there is only one."""

    @property
    def whole_axes(self) -> Shape:
        return ()

    @abstractmethod
    def decompose(self, emit: Emitter[V], *operands: V) -> V: ...

    def infer(self, *operands: Spec) -> Spec:
        (x,) = operands
        require(is_float(x.dtype), lambda: f"takes floats, not {x}")
        require_axes(self.whole_axes, x)
        return x

    def space(self, *operands: Spec) -> Space:
        shape = operands[0].shape
        granules = tuple(size if axis in self.whole_axes else 1 for axis, size in enumerate(shape))
        return Space(shape, granules, (tuple(map(Access, range(len(shape)))),))

    def compute(self, *operands: Array) -> Array:
        return self.decompose(Evaluator(), *operands)


@dataclass(frozen=True)
class Normalization(Composite):
    """Uses statistics over `axes`. A subclass gives `decompose`, or a `body` in NumPy that reduces over them."""

    body: ClassVar[Callable[..., Any]]
    kind = Kind.REDUCTION
    axes: Shape

    @property
    def whole_axes(self) -> Shape:
        return self.axes

    def decompose(self, emit: Emitter[V], *operands: V) -> V:
        return trace_body(self, self.body, emit, operands, emit.spec(operands[0]), self.axes)


@register
@dataclass(frozen=True)
class Softmax(Normalization):
    """`exp(x) / sum(exp(x))` over `axes`, with the maximum taken off first."""

    name = "softmax"
    stepwise: bool = False
    """Whether each step is rounded to the operand's type, as ONNX defines it, and not only the result."""

    def decompose(self, emit: Emitter[V], *operands: V) -> V:
        if self.stepwise:
            powers = emit(Exp(), emit(Sub(), *operands, emit(Reduce("max", self.axes), *operands)))
            return emit(Div(), powers, emit(Reduce("sum", self.axes), powers))
        w = _Wide(emit, *operands)
        peak = emit(Reduce("max", self.axes), w.x())
        total = emit(Reduce("sum", self.axes), emit(Exp(), emit(Sub(), w.x(), peak)))
        return w.result(emit(Div(), emit(Exp(), emit(Sub(), w.x(), peak)), total))


@register
@dataclass(frozen=True)
class LayerNorm(Normalization):
    """Mean 0 and variance 1 over `axes`; any gain and bias are separate ops. It is also instance and group norm."""

    name = "layer_norm"
    epsilon: float = 1e-5

    def decompose(self, emit: Emitter[V], *operands: V) -> V:
        w = _Wide(emit, *operands)
        mean = w.mean(w.x(), self.axes)
        deviation = w.root_mean_square(emit(Sub(), w.x(), mean), self.axes, self.epsilon)
        return w.result(emit(Div(), emit(Sub(), w.x(), mean), deviation))


@register
@dataclass(frozen=True)
class RmsNorm(Normalization):
    """`x / sqrt(mean(x * x) + epsilon)` over `axes`; any gain is a separate op."""

    name = "rms_norm"
    epsilon: float = 1e-5

    def decompose(self, emit: Emitter[V], *operands: V) -> V:
        w = _Wide(emit, *operands)
        size = w.root_mean_square(w.x(), self.axes, self.epsilon)
        return w.result(emit(Div(), w.x(), size))


@register
@dataclass(frozen=True)
class Gelu(Composite):
    """`x * (1 + erf(x / sqrt(2))) / 2`, or if `approximate` the usual form with tanh."""

    name = "gelu"
    kind = Kind.MAP
    approximate: bool = False

    def decompose(self, emit: Emitter[V], *operands: V) -> V:
        w = _Wide(emit, *operands)
        x = w.x()
        if self.approximate:
            cubic = emit(Mul(), emit(Mul(), emit(Mul(), x, x), x), w.scalar(GELU_CUBIC))
            curve = emit(Tanh(), emit(Mul(), emit(Add(), x, cubic), w.scalar(GELU_TANH_GAIN)))
        else:
            curve = emit(Erf(), emit(Mul(), x, w.scalar(GELU_ERF_GAIN)))
        return w.result(emit(Mul(), emit(Mul(), x, w.scalar(0.5)), emit(Add(), curve, w.scalar(1))))

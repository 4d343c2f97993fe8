"""Turns `nn` operators into MIL ops, and holds the table of rules that spell each.

MIL computes in fp16, fp32, int32 and bool, on ranks up to 5. A value keeps the spec that `nn` gives it, and is cast
or reshaped only when an op reads it, so that reshapes and casts between floats cost nothing by themselves.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias, TypeVar

import numpy as np

from npu.compiler.emit.coreml.quantized import Quantized
from npu.compiler.mil.blobs import Data
from npu.compiler.mil.builder import MAX_RANK, Argument, OpBuilder
from npu.compiler.mil.schema import BOOL, FP16, FP32, INT32, Element, Var
from npu.dialects import nn
from npu.dialects.errors import NpuError
from npu.dialects.tensors import F16, Array, DType, Shape, Spec, is_float, is_integer
from npu.passes.graph.precision.ranges import F16_MAX, finite_range


@dataclass(eq=False)
class Value:
    """`source` has the elements, in any shape and type. `forms` are the ones that ops have asked for."""

    spec: Spec
    source: Var | nn.Constant | Quantized
    forms: dict[tuple[Shape, Element], Var] = field(default_factory=dict)

    @property
    def shape(self) -> Shape:
        return self.spec.shape

    @property
    def known(self) -> nn.Constant | None:
        return self.source if isinstance(self.source, nn.Constant) else None


Rule: TypeAlias = Callable[..., Value | None]
"""Takes the writer, an operator, its result's spec and its operands. None leaves them to the next rule."""
RuleT = TypeVar("RuleT", bound=Rule)
_RULES: dict[type, list[Rule]] = {}


def spells(*operators: type) -> Callable[[RuleT], RuleT]:
    """Rules are tried from the operator's own class up to its bases. An operator that none takes is decomposed."""

    def register(rule: RuleT) -> RuleT:
        for operator in operators:
            _RULES.setdefault(operator, []).append(rule)
        return rule

    return register


class Writer:
    """An `Emitter` of values. `floats` is the type in which it computes with floats."""

    def __init__(self, build: OpBuilder) -> None:
        self.build, self.floats = build, FP16
        self.saturated: dict[str, float] = {}
        """The largest constant beyond fp16, by the name of the op that reads it."""

    def __call__(self, operator: nn.Operator, *operands: Value) -> Value:
        result = nn.infer(operator, *(x.spec for x in operands))
        constants = [x.known for x in operands if x.known]
        if len(constants) == len(operands) and not isinstance(operator, nn.Dequantize):
            return self.constant(nn.derive(operator, *constants))
        if isinstance(first := operands[0].source, Quantized) and (moved := first.after(operator)):
            return Value(result, moved)
        for rule in (rule for base in type(operator).__mro__ for rule in _RULES.get(base, ())):
            if (value := rule(self, operator, result, *operands)) is not None:
                return replace(value, spec=result)
        if (value := operator.decompose(self, *operands)) is None:
            raise NpuError(f"'nn.{operator.name}' of {result} has no form in Core ML; do this part outside the model")
        return value

    def constant(self, value: Array | nn.Constant) -> Value:
        constant = value if isinstance(value, nn.Constant) else nn.constant_of(value)
        return Value(constant.spec, constant)

    def spec(self, value: Value) -> Spec:
        return value.spec

    @contextmanager
    def widened(self, is_needed: bool = True) -> Iterator[None]:
        """Within this, floats are fp32."""
        before, self.floats = self.floats, FP32 if is_needed else self.floats
        yield
        self.floats = before

    def number(self, value: float, dtype: DType) -> Value:
        return self.constant(np.array(value, dtype))

    def reshape(self, x: Value, shape: Shape) -> Value:
        return x if x.shape == shape else self(nn.Reshape(shape), x)

    def element(self, dtype: DType) -> Element:
        return self.floats if is_float(dtype) else INT32 if is_integer(dtype) else BOOL

    def op(self, kind: str, result: Spec, element: Element | None = None, /, **arguments: Argument) -> Value:
        return Value(result, self.build(kind, result.shape or (1,), element or self.element(result.dtype), **arguments))

    def var(self, x: Value, element: Element | None = None) -> Var:
        """A computed scalar has one axis."""
        shape, element = x.shape if x.known else x.shape or (1,), element or self.element(x.spec.dtype)
        if len(shape) > MAX_RANK:
            raise NpuError(f"this needs {x.spec} whole, but Core ML has ranks up to {MAX_RANK}; merge some of its axes")
        if (shape, element) not in x.forms:
            x.forms[shape, element] = self._form(x, shape, element)
        return x.forms[shape, element]

    def _form(self, x: Value, shape: Shape, element: Element) -> Var:
        if isinstance(x.source, nn.Constant):
            return self.build.const(self.data(x.source, element))
        if isinstance(x.source, Quantized):
            weight = x.source.emit(self.build, self.data(x.source.scale, self.floats))
            return self._form(Value(x.spec, weight), shape, element)
        var = x.source
        if var.shape != shape:
            var = self.build("reshape", shape, var.element, x=var, shape=shape)
        return var if var.element == element else self.cast(var, element)

    def cast(self, var: Var, element: Element) -> Var:
        return self.build("cast", var.shape, element, x=var, dtype=element.dtype.name.replace("float", "fp"))

    def data(self, constant: nn.Constant, element: Element) -> Data:
        """Numbers that the type cannot hold saturate. A lone one, which may be an epsilon, never rounds to 0."""
        load, dtype = constant.array, constant.spec.dtype
        if element == INT32 and not np.can_cast(dtype, INT32.dtype):
            load = _clipped(constant, np.iinfo(INT32.dtype).max)
        elif element == FP16 and is_float(dtype) and dtype != F16:
            low, high = finite_range(constant.array())
            if (peak := max(-low, high)) > F16_MAX:
                self.saturated[self.build.stem] = peak
                load = _clipped(constant, F16_MAX)
            elif low == high and 0 < peak < (least := float(np.finfo(F16).smallest_subnormal)):
                load = np.full(constant.spec.shape, np.copysign(least, low), F16).view
        return Data(element, constant.spec.shape, load)


def _clipped(constant: nn.Constant, limit: float) -> Callable[[], Any]:
    def load() -> Array:
        array = constant.array()
        return np.where(np.isfinite(array), array.astype(float).clip(-limit, limit), array)

    return load

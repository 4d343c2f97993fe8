"""What an `nn` op means, apart from any IR: a frozen value with a shape rule, an iteration space and an evaluation."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, fields
from enum import Enum, auto
from functools import lru_cache
from typing import Any, ClassVar, TypeVar

import numpy as np
from xdsl.utils.exceptions import VerifyException

from npu.dialects.nn.space import Cut, Space
from npu.dialects.syntax import require
from npu.dialects.tensors import Array, DType, Shape, Spec, wide, within_limits

OPERATORS: dict[str, type["Operator"]] = {}
OTHER_OPERATORS: dict[str, type["Operator"]] = {}
"""The operators of other dialects, by their full names."""
OperatorT = TypeVar("OperatorT", bound=type["Operator"])


class Kind(Enum):
    MAP = auto()
    """Each result element is a function of one element of each operand."""
    VIEW = auto()
    """Elements are rearranged, never computed."""
    FOLD = auto()
    """A result element depends on many operand elements."""


@dataclass(frozen=True)
class Operator(ABC):
    """The fields of a subclass are the op's parameters: ints, floats, bools, words, int tuples or element types."""

    dialect: ClassVar[str] = "nn"
    name: ClassVar[str]
    kind: ClassVar[Kind]
    arity: ClassVar[Sequence[int]] = (1,)

    @abstractmethod
    def infer(self, *operands: Spec) -> Spec:
        """The result's spec. Raises `VerifyException` for operands or parameters that make no sense."""

    @abstractmethod
    def space(self, *operands: Spec) -> Space: ...

    @abstractmethod
    def compute(self, *operands: Array) -> Array:
        """The whole result, quickly. It may be of a wider type than `infer` says; `evaluate` rounds it."""

    def restrict(self, shape: Shape, cuts: Sequence[Cut]) -> "Operator":
        """The operator that computes a tile of `shape` from tiles of its operands."""
        return self

    def macs(self, *operands: Spec) -> int:
        """Multiply-accumulates, which only matrix products and convolutions count."""
        return 0


def full_name(operator: Operator | type[Operator]) -> str:
    return operator.name if operator.dialect == "nn" else f"{operator.dialect}.{operator.name}"


def register(cls: OperatorT) -> OperatorT:
    """Make an operator an op of its dialect."""
    (OPERATORS if cls.dialect == "nn" else OTHER_OPERATORS)[full_name(cls)] = cls
    if any(field.type in (float, DType | None) for field in fields(cls)):
        cls.__eq__, cls.__hash__ = _same_parameters, lambda self: hash(_parameters(self))  # type: ignore[method-assign,assignment]
    return cls


def _parameters(operator: Operator) -> tuple[object, ...]:
    """In a form that compares exactly. To `==`, 0.0 is -0.0, NaN is not itself, and the type float64 is None."""
    pairs = ((field.type, getattr(operator, field.name)) for field in fields(operator))
    return tuple(float(x).hex() if kind is float else () if x is None else (x,) for kind, x in pairs)


def _same_parameters(operator: Operator, other: object) -> bool:
    return type(other) is type(operator) and _parameters(operator) == _parameters(other)


@lru_cache(maxsize=1 << 15)
def infer(operator: Operator, *operands: Spec) -> Spec:
    if len(operands) not in operator.arity:
        counts = " or ".join(map(str, operator.arity[:2])) + (" or more" if len(operator.arity) > 2 else "")
        raise VerifyException(f"takes {counts} operands, not {len(operands)}")
    return within_limits(operator.infer(*operands))


@lru_cache(maxsize=1 << 13)
def space_of(operator: Operator, *operands: Spec) -> Space:
    return operator.space(*operands)


def array_spec(array: Array) -> Spec:
    return Spec(array.shape, array.dtype)


def evaluate(operator: Operator, *operands: Array) -> Array:
    """Run an operator with IEEE results (infinities, NaNs) in place of warnings."""
    result = infer(operator, *map(array_spec, operands))
    with np.errstate(all="ignore"):
        return np.asarray(operator.compute(*operands)).astype(result.dtype, copy=False)


def widen(array: Array) -> Array:
    return array.astype(wide(array.dtype), copy=False)


def broadcast_shapes(*shapes: Shape) -> Shape:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise VerifyException(f"shapes {' and '.join(str(list(s)) for s in shapes)} do not broadcast") from None


def same_dtype(*operands: Spec) -> DType:
    dtype = operands[0].dtype
    require(
        all(operand.dtype == dtype for operand in operands),
        lambda: f"operands must have one element type, but are {' and '.join(map(str, operands))}",
    )
    return dtype


def require_axes(axes: Sequence[int], operand: Spec) -> None:
    require(
        list(axes) == sorted(set(axes)) and all(0 <= axis < operand.rank for axis in axes),
        lambda: f"axes {list(axes)} must be increasing and lie within the rank of {operand}",
    )


def require_length(name: str, values: Sequence[Any], length: int, least: int | None = None) -> None:
    require(len(values) == length, lambda: f"{name} must have {length} entries, not {len(values)}")
    if least is not None:
        require(min(values, default=least) >= least, lambda: f"{name} must be at least {least}, not {list(values)}")

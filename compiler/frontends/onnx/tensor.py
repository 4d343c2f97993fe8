"""The values that converters compute with: a plain graph of `nn` operators, in which constants fold as it grows.

IR is built once from the finished graph, so shape arithmetic and whatever else no output needs never become ops.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from typing import TypeAlias

import numpy as np

from npu.compiler.frontends.onnx.elements import INT4, UINT4
from npu.dialects import nn
from npu.dialects.errors import NpuError
from npu.dialects.tensors import I64, Array, DType, Shape, Spec, is_integer, wide

Operand: TypeAlias = "Tensor | Array | float"
"""A number or an array takes the element type of the tensor that it meets."""

SIZED_BY_DATA = "the size of the result depends on the data, but every shape must be fixed at compile time"
_serials = count()
_BYTE_TYPES = {INT4: np.int8, UINT4: np.uint8}


class NotConstant(NpuError):
    """A value that decides a shape or a branch is computed from `inputs` of the model."""

    def __init__(self, message: str, inputs: Sequence[str]) -> None:
        super().__init__(message)
        self.inputs = inputs


@dataclass(eq=False, repr=False)
class Tensor:
    """An input, a constant, or an operator's result. One without elements has only a spec: the IR cannot hold it."""

    spec: Spec
    operator: nn.Operator | None = None
    operands: tuple["Tensor", ...] = ()
    constant: nn.Constant | None = None
    node: str | None = None
    """The name of the model's node that this came from."""
    port: str | None = None
    """The name of the model's input that this is."""
    is_packed: bool = False
    """Whether this constant is a quantized weight as stored, which a product should load in place of its floats."""
    is_unpacked: bool = False
    """Whether these are 4-bit numbers, computed from bytes that hold two each."""
    has_four_bits: bool = False
    """Whether the model's type is int4 or uint4, which is held here in bytes."""
    serial: int = field(default_factory=lambda: next(_serials))

    @property
    def shape(self) -> Shape:
        return self.spec.shape

    @property
    def dtype(self) -> DType:
        return self.spec.dtype

    @property
    def rank(self) -> int:
        return len(self.spec.shape)

    @property
    def empty(self) -> bool:
        return 0 in self.spec.shape

    @property
    def known(self) -> bool:
        return self.constant is not None or self.empty

    def array(self, role: str = "an input") -> Array:
        if self.constant is not None:
            return self.constant.array()
        if self.empty:
            return np.empty(self.shape, self.dtype)
        behind = [self, *(operand for x in computed([self]) for operand in x.operands)]
        inputs = sorted({x.port for x in behind if x.port is not None})
        sources = ", ".join(map(repr, inputs))
        raise NotConstant(f"{role} must be known at compile time, not computed from the values of {sources}", inputs)

    def data(self) -> Array:
        """The values, for an operator whose result's size depends on them."""
        if not self.known:
            raise NpuError(SIZED_BY_DATA)
        return self.array()

    def axis(self, axis: int) -> int:
        return checked_axis(axis, self.rank)

    def like(self, other: Operand) -> "Tensor":
        return other if isinstance(other, Tensor) else constant(other, self.dtype)

    def __add__(self, other: Operand) -> "Tensor":
        return apply(nn.Add(), self, self.like(other))

    def __sub__(self, other: Operand) -> "Tensor":
        return apply(nn.Sub(), self, self.like(other))

    def __mul__(self, other: Operand) -> "Tensor":
        return apply(nn.Mul(), self, self.like(other))

    def __truediv__(self, other: Operand) -> "Tensor":
        return apply(nn.Div(), self, self.like(other))

    def __neg__(self) -> "Tensor":
        return apply(nn.Neg(), self)


Ints: TypeAlias = Tensor | Shape
"""Newer opsets take as inputs many lists that older ones take as attributes."""


def constant(value: Array | float | Sequence[float], dtype: DType | None = None) -> Tensor:
    with np.errstate(over="ignore"):
        array = np.asarray(value, dtype)
    if array.dtype in _BYTE_TYPES:
        return replace(constant(array.astype(_BYTE_TYPES[array.dtype])), has_four_bits=True)
    return Tensor(Spec(array.shape, array.dtype), constant=nn.constant_of(array) if array.size else None)


def apply(operator: nn.Operator, *operands: Tensor) -> Tensor:
    spec = nn.infer(operator, *[x.spec for x in operands])
    if 0 in spec.shape:
        return Tensor(spec)
    if any(x.empty for x in operands):
        raise NpuError("computing values from a tensor that has no elements is not supported")
    constants = [x.constant for x in operands if x.constant is not None]
    folded = nn.derive(operator, *constants) if len(constants) == len(operands) else None
    return Tensor(spec, operator, operands, folded)


def credit(result: Tensor, node: str | None) -> Tensor:
    """Put down to `node` everything behind `result` that no other node has claimed."""
    stack = [result]
    while stack and node is not None:
        if (tensor := stack.pop()).node is None:
            tensor.node = node
            stack += tensor.operands
    return result


def computed(results: Sequence[Tensor]) -> list[Tensor]:
    """The tensors that must be computed at run time to give `results`, in the order they were made."""
    found: set[Tensor] = set()
    stack = list(results)
    while stack:
        tensor = stack.pop()
        if tensor not in found and tensor.operator is not None and tensor.constant is None:
            found.add(tensor)
            stack += tensor.operands
    return sorted(found, key=lambda tensor: tensor.serial)


def checked_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise NpuError(f"axis {axis} is outside a tensor of rank {rank}")
    return axis % rank


def ints(value: Ints, role: str) -> Shape:
    if not isinstance(value, Tensor):
        return value
    if not is_integer(value.dtype):
        raise NpuError(f"{role} must be integers, not {value.spec}")
    return tuple(value.array(role).astype(I64).reshape(-1).tolist())


def cast(x: Tensor, dtype: DType) -> Tensor:
    return x if x.dtype == dtype else apply(nn.Cast(dtype), x)


def widened(x: Tensor) -> Tensor:
    """Narrow floats as fp32, for work of several steps that they would overflow or round away."""
    return cast(x, wide(x.dtype))


def compare(a: Tensor, predicate: str, b: Operand) -> Tensor:
    return apply(nn.Compare(predicate), a, a.like(b))


def select(condition: Tensor, a: Tensor, b: Operand) -> Tensor:
    return apply(nn.Select(), condition, a, a.like(b))


def maximum(a: Tensor, b: Operand) -> Tensor:
    return apply(nn.Maximum(), a, a.like(b))


def minimum(a: Tensor, b: Operand) -> Tensor:
    return apply(nn.Minimum(), a, a.like(b))


def scaled(x: Tensor, factor: float) -> Tensor:
    return x if factor == 1 else x * factor

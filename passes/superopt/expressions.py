"""A nuGraph as a plain graph. Equal expressions are one node, so variants share whatever they have in common."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple
from weakref import WeakValueDictionary

import numpy as np

from npu.dialects import nn
from npu.dialects.nn.graph import Tensor, substitute, walk
from npu.dialects.nn.operator import full_name
from npu.dialects.nn.parameters import format_parameters
from npu.dialects.tensors import F32, Array, Shape, Spec


@dataclass(eq=False, kw_only=True)
class Expr(Tensor):
    """A hash-consed tensor of reals, which must never change. Make one with `apply`, `source` or `number`."""

    shape: Shape = field(init=False)
    index: int | None = None
    """Which input it is."""
    value: float | None = None

    def __post_init__(self) -> None:
        self.shape = self.spec.shape

    @classmethod
    def read(cls, op: nn.ComputeOp | nn.ConstantOp, operands: Sequence["Expr"]) -> "Expr":
        return number(op.value.array().item()) if isinstance(op, nn.ConstantOp) else apply(op.operator, *operands)

    @property
    def is_scalar(self) -> bool:
        """Whether it is known when compiling. An input without axes stands for any positive number."""
        return not self.shape

    def with_operands(self, operands: Iterable["Expr"]) -> "Expr":
        new = tuple(operands)
        return self if self.operator is None or new == self.operands else apply(self.operator, *new)


class Variant(NamedTuple):
    results: tuple[Expr, ...]
    steps: tuple[str, ...] = ()

    def rewritten(self, changes: Mapping[Expr, Expr], *steps: str) -> "Variant":
        return Variant(substitute(self.results, changes), self.steps + steps)


_NODES: WeakValueDictionary[object, Expr] = WeakValueDictionary()


@lru_cache(maxsize=1 << 12)
def source(index: int, shape: Shape) -> Expr:
    return _NODES.setdefault((index, shape), Expr(Spec(shape, F32), index=index))


@lru_cache(maxsize=1 << 10)
def number(value: float) -> Expr:
    with np.errstate(over="ignore"):
        rounded = float(np.float32(value)) + 0.0
    constant = nn.constant_of(np.array(rounded, F32))
    return _NODES.setdefault(repr(rounded), Expr(constant.spec, constant=constant, value=rounded))


def apply(operator: nn.Operator, *operands: Expr) -> Expr:
    """Numbers fold and transposes merge. Raises `VerifyException` if the shapes do not fit."""
    if (known := _NODES.get((operator, operands))) is not None:
        return known
    if all(operand.value is not None for operand in operands):
        return number(nn.evaluate(operator, *(np.array(operand.value) for operand in operands)).item())
    if isinstance(operator, nn.Transpose):
        (x,) = operands
        if isinstance(x.operator, nn.Transpose):
            return apply(nn.Transpose(tuple(x.operator.permutation[i] for i in operator.permutation)), *x.operands)
        if x.is_scalar or all(i == j or x.shape[i] == x.shape[j] == 1 for i, j in enumerate(operator.permutation)):
            return x
    shape = nn.infer(operator, *(operand.spec for operand in operands)).shape
    return _NODES.setdefault((operator, operands), Expr(Spec(shape, F32), None, operator, operands))


def transform(results: Sequence[Expr], change: Callable[[Expr], Expr]) -> tuple[Expr, ...]:
    """Apply `change` to every node, after its operands have been changed."""
    new: dict[Expr, Expr] = {}
    for node in walk(results):
        new[node] = change(node.with_operands(new[operand] for operand in node.operands))
    return tuple(new[result] for result in results)


def evaluate(result: Expr, inputs: Mapping[Expr, Array]) -> Array:
    """Run the operators' own NumPy code, in the inputs' type."""
    arrays = dict(inputs)
    dtype = next(iter(arrays.values())).dtype
    for node in walk([result], inputs):
        if node.value is not None:
            arrays[node] = np.array(node.value, dtype)
        elif node.operator is not None and node not in inputs:
            arrays[node] = nn.evaluate(node.operator, *(arrays[operand] for operand in node.operands))
    return arrays[result]


def describe(results: Sequence[Expr]) -> str:
    """A text that only equal graphs share."""
    place = {node: index for index, node in enumerate(walk(results))}

    def line(node: Expr) -> str:
        if node.operator is None:
            return f"{node.value}" if node.index is None else f"x{node.index}{list(node.shape)}"
        return f"{full_name(node.operator)}{format_parameters(node.operator)}{[place[x] for x in node.operands]}"

    return f"{'; '.join(map(line, place))} -> {[place[result] for result in results]}"

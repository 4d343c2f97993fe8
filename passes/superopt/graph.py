"""A nuGraph as plain values. Equal expressions are one node, so variants share whatever they have in common."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple
from weakref import WeakValueDictionary

import numpy as np

from npu.dialects import nn
from npu.dialects.nn.operator import full_name
from npu.dialects.nn.parameters import format_parameters
from npu.dialects.tensors import F32, Array, Shape, Spec


@dataclass(frozen=True, eq=False)
class Node:
    """An operator on other nodes, an input or a number. Make one with `apply`, `source` or `number`."""

    operator: nn.Operator | None
    operands: tuple["Node", ...]
    shape: Shape
    index: int | None = None
    value: float | None = None

    @property
    def is_scalar(self) -> bool:
        """Whether it is known when compiling. An input without axes stands for any positive number."""
        return not self.shape

    @cached_property
    def space(self) -> nn.space.Space:
        assert self.operator is not None
        return nn.space_of(self.operator, *(Spec(operand.shape, F32) for operand in self.operands))

    def with_operands(self, operands: Iterable["Node"]) -> "Node":
        new = tuple(operands)
        return self if self.operator is None or new == self.operands else apply(self.operator, *new)


class Variant(NamedTuple):
    results: tuple[Node, ...]
    steps: tuple[str, ...] = ()

    def rewritten(self, changes: Mapping[Node, Node], *steps: str) -> "Variant":
        return Variant(substitute(self.results, changes), self.steps + steps)


_NODES: WeakValueDictionary[object, Node] = WeakValueDictionary()


@lru_cache(maxsize=1 << 12)
def source(index: int, shape: Shape) -> Node:
    return _NODES.setdefault((index, shape), Node(None, (), shape, index))


@lru_cache(maxsize=1 << 10)
def number(value: float) -> Node:
    with np.errstate(over="ignore"):
        rounded = float(np.float32(value)) + 0.0
    return _NODES.setdefault(repr(rounded), Node(None, (), (), value=rounded))


def apply(operator: nn.Operator, *operands: Node) -> Node:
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
    shape = nn.infer(operator, *(Spec(operand.shape, F32) for operand in operands)).shape
    return _NODES.setdefault((operator, operands), Node(operator, operands, shape))


def walk(results: Iterable[Node], stop: Collection[Node] = ()) -> list[Node]:
    """The nodes that the results need, each after its operands, looking no further than `stop`."""
    order: dict[Node, None] = {}

    def visit(node: Node) -> None:
        if node not in stop:
            for operand in node.operands:
                if operand not in order:
                    visit(operand)
        order[node] = None

    for result in results:
        visit(result)
    return list(order)


def users(results: Iterable[Node]) -> dict[Node, list[Node]]:
    nodes = walk(results)
    table: dict[Node, list[Node]] = {node: [] for node in nodes}
    for node in nodes:
        for operand in dict.fromkeys(node.operands):
            table[operand].append(node)
    return table


def substitute(results: Sequence[Node], changes: Mapping[Node, Node]) -> tuple[Node, ...]:
    new = dict(changes)
    for node in walk(results, changes):
        if node not in new:
            new[node] = node.with_operands(new[operand] for operand in node.operands)
    return tuple(new[result] for result in results)


def transform(results: Sequence[Node], change: Callable[[Node], Node]) -> tuple[Node, ...]:
    """Apply `change` to every node, after its operands have been changed."""
    new: dict[Node, Node] = {}
    for node in walk(results):
        new[node] = change(node.with_operands(new[operand] for operand in node.operands))
    return tuple(new[result] for result in results)


def evaluate(result: Node, inputs: Mapping[Node, Array]) -> Array:
    """Run the operators' own NumPy code, in the inputs' type."""
    arrays = dict(inputs)
    dtype = next(iter(arrays.values())).dtype
    for node in walk([result], inputs):
        if node.value is not None:
            arrays[node] = np.array(node.value, dtype)
        elif node.operator is not None and node not in inputs:
            arrays[node] = nn.evaluate(node.operator, *(arrays[operand] for operand in node.operands))
    return arrays[result]


def describe(results: Sequence[Node]) -> str:
    """A text that only equal graphs share."""
    place = {node: index for index, node in enumerate(walk(results))}

    def line(node: Node) -> str:
        if node.operator is None:
            return f"{node.value}" if node.index is None else f"x{node.index}{list(node.shape)}"
        return f"{full_name(node.operator)}{format_parameters(node.operator)}{[place[x] for x in node.operands]}"

    return f"{'; '.join(map(line, place))} -> {[place[result] for result in results]}"

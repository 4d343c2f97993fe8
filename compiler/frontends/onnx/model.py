"""An ONNX model as plain values."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from npu.dialects.errors import NpuError
from npu.dialects.tensors import Array

LazyArray: TypeAlias = Callable[[], Array]
Opsets: TypeAlias = Mapping[str, int]
"""The version of each domain; the standard operators' domain is the empty string."""


class Reference(NamedTuple):
    """An attribute in a function's body that stands for an attribute of the calling node."""

    name: str


class Input(NamedTuple):
    """`element` is None for what is not a tensor, and `shape` for an unknown rank. A size may be a symbol or None."""

    name: str
    element: int | None
    shape: tuple[int | str | None, ...] | None


@dataclass(frozen=True, eq=False)
class OnnxNode:
    """An input or output that is left out has the empty name."""

    name: str
    domain: str
    op_type: str
    overload: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: Mapping[str, object]

    @property
    def kind(self) -> str:
        return f"{self.domain}.{self.op_type}" if self.domain else self.op_type

    def reads(self) -> Iterator[str]:
        """The node's inputs, and the values that its subgraphs take from outside."""
        yield from filter(None, self.inputs)
        for attribute in self.attributes.values():
            if isinstance(attribute, Graph):
                yield from attribute.captures()


@dataclass(frozen=True, eq=False)
class Graph:
    inputs: tuple[Input, ...]
    outputs: tuple[str, ...]
    initializers: Mapping[str, LazyArray]
    nodes: tuple[OnnxNode, ...]

    def captures(self) -> list[str]:
        own = {*self.initializers, *(port.name for port in self.inputs), *self._producers()}
        read = [*(name for node in self.nodes for name in node.reads()), *self.outputs]
        return [name for name in read if name not in own]

    def _producers(self) -> dict[str, OnnxNode]:
        producers: dict[str, OnnxNode] = {}
        for node in self.nodes:
            for name in filter(None, node.outputs):
                if (first := producers.setdefault(name, node)) is not node:
                    raise NpuError(f"nodes {first.name!r} and {node.name!r} both give {name!r}; export the model again")
        return producers

    def live_nodes(self) -> list[OnnxNode]:
        """The nodes that the outputs need: in the file's order, except that producers come first."""
        producers = self._producers()

        def after_producers(roots: list[OnnxNode]) -> list[OnnxNode]:
            done: dict[OnnxNode, None] = {}
            open_nodes: set[OnnxNode] = set()
            stack = roots[::-1]
            while stack:
                node = stack[-1]
                waiting = [producers[x] for x in node.reads() if x in producers and producers[x] not in done]
                if not waiting:
                    done[stack.pop()] = None
                elif node in open_nodes:
                    raise NpuError(f"node {node.name!r} depends on its own result; export the model again")
                else:
                    open_nodes.add(node)
                    stack += waiting[::-1]
            return list(done)

        live = set(after_producers([producers[name] for name in self.outputs if name in producers]))
        return after_producers([node for node in self.nodes if node in live])


class Function(NamedTuple):
    body: Graph
    defaults: Mapping[str, object]
    opsets: Opsets


class Model(NamedTuple):
    """`functions` are keyed by domain, name and overload."""

    graph: Graph
    opsets: Opsets
    functions: Mapping[tuple[str, str, str], Function]
    weight_bytes: Callable[[], int]
    """Of the tensors that have been decoded so far."""

"""A form offers other ways to compute some tensors. It changes nothing, so a search can try any of its offers."""

from abc import abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from heapq import heappop, heappush
from typing import TypeAlias

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from npu.dialects.ir import functions
from npu.dialects.nn.graph import Graph, Tensor, read_graph, substitute, walk, write_graph

Patch: TypeAlias = dict[Tensor, Tensor]
"""For some tensors of a graph, equal ones that are built on the tensors before them. Any set of patches is right."""


class Uses:
    """A graph, and who reads each of its tensors."""

    def __init__(self, graph: Graph[Tensor]) -> None:
        self.graph, self.users, self.outputs = graph, graph.users(), set(graph.outputs)
        self.order = {tensor: at for at, tensor in enumerate(graph.computed)}
        self._weights: set[Tensor] = set()
        for tensor in graph.computed:
            if all(map(self.is_weight, tensor.operands)):
                self._weights.add(tensor)

    def is_weight(self, tensor: Tensor) -> bool:
        """Whether it is a constant, or computed from constants alone."""
        return tensor.constant is not None or tensor in self._weights

    def only_user(self, tensor: Tensor) -> Tensor | None:
        users = set(self.users.get(tensor, ()))
        return users.pop() if len(users) == 1 and tensor not in self.outputs else None

    def is_within(self, tensor: Tensor, region: Collection[Tensor]) -> bool:
        """Whether nothing but the region reads it."""
        return tensor not in self.outputs and all(user in region for user in self.users[tensor])

    def private(self, roots: Iterable[Tensor], admits: Callable[[Tensor], bool]) -> set[Tensor]:
        """The roots, and the admitted tensors before them that serve nothing else."""
        region, pending = set(roots), list[int]()

        def visit(tensor: Tensor) -> None:
            for operand in tensor.operands:
                if operand in self.order:
                    heappush(pending, -self.order[operand])

        for root in region:
            visit(root)
        while pending:
            tensor = self.graph.computed[-heappop(pending)]
            if tensor not in region and admits(tensor) and self.is_within(tensor, region):
                region.add(tensor)
                visit(tensor)
        return region

    def replaced_by(self, patch: Patch) -> set[Tensor]:
        """The tensors that are no longer computed once a patch is applied."""
        kept = set(walk(patch.values(), self.order))
        return self.private(patch, lambda tensor: tensor not in kept)


@dataclass(frozen=True)
class Form(ModulePass):
    takes = "nn"

    @abstractmethod
    def patches(self, uses: Uses) -> Iterator[Patch]:
        """One for each site."""

    def is_harmless(self, patch: Patch, uses: Uses) -> bool:
        """Whether sites like this one have never been seen to lose time, so that it can be applied unjudged."""
        return False

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in functions(op):
            graph = read_graph(function, Tensor)
            write_graph(applied(graph, self.patches(Uses(graph))), function)


@dataclass(frozen=True)
class LocalForm(Form):
    """A form whose sites are found by looking around one tensor. Of two that overlap, the earlier is offered."""

    @abstractmethod
    def match(self, tensor: Tensor, uses: Uses) -> Patch | None: ...

    def patches(self, uses: Uses) -> Iterator[Patch]:
        taken: set[Tensor] = set()
        for tensor in uses.graph.computed:
            patch = None if tensor in taken or uses.is_weight(tensor) else self.match(tensor, uses)
            if patch and taken.isdisjoint(region := uses.replaced_by(patch)):
                taken |= region
                yield patch


def applied(graph: Graph[Tensor], patches: Iterable[Patch]) -> Graph[Tensor]:
    changes = {old: new for patch in patches for old, new in patch.items()}
    new: Patch = {}
    for tensor in graph.computed:
        rebuilt = walk([changes.get(tensor, tensor)], new)
        new |= zip(rebuilt, substitute(rebuilt, {x: new[x] for x in rebuilt if x in new}), strict=True)
        new[tensor] = new[changes.get(tensor, tensor)]
    return Graph(graph.inputs, [new.get(x, x) for x in graph.outputs], []).sorted(new.values())

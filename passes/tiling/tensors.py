"""What the planner adds to the plain graph: a layout for each tensor, and the copies that change one."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self, TypeAlias

from xdsl.dialects.builtin import LocationAttr

from npu.dialects import nn
from npu.dialects.nn.graph import Graph, Tensor, TensorBuilder
from npu.dialects.tile import FLAT, Layout, Tile


@dataclass(eq=False)
class TiledTensor(Tensor):
    layout: Layout = FLAT

    @property
    def in_dram(self) -> bool:
        return self.operator is None

    @property
    def is_copy(self) -> bool:
        return isinstance(self.operator, nn.Concat) and len(self.operands) == 1

    @property
    def tile(self) -> Tile:
        """The tensor as one tile."""
        return Tile(self.spec, self.layout)

    def use(self) -> Self:
        """Each use of a constant has a tensor of its own, so that it can have a layout of its own."""
        return replace(self) if self.constant else self


TiledGraph: TypeAlias = Graph[TiledTensor]


def copy_of(tensor: TiledTensor, location: LocationAttr | None) -> TiledTensor:
    """A concatenation of one tensor is a copy: no kernel reaches across it, and it may change the layout."""
    return TensorBuilder(TiledTensor, location)(nn.Concat(0) if tensor.spec.rank else nn.Reshape(()), tensor)


def extended_in_place(graph: TiledGraph, marks: Mapping[int, int]) -> dict[int, int]:
    """Of pairs of an output's number and an input's, those where the input is used only to begin the output."""
    uses = Counter([*graph.outputs, *(operand for tensor in graph.computed for operand in tensor.operands)])
    found: dict[int, int] = {}
    for result, argument in marks.items():
        joined, past = graph.outputs[result], graph.inputs[argument]
        while joined.is_copy:
            (joined,) = joined.operands
        begins = isinstance(joined.operator, nn.Concat) and joined.operands[0] is past
        if begins and uses[past] == 1 and argument not in found.values():
            found[result] = argument
    return found

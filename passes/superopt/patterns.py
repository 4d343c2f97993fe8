"""Parts of a graph made independent of their sizes and constants, so that what is learnt about one serves all."""

from collections.abc import Hashable, Sequence
from itertools import count
from typing import NamedTuple

from npu.dialects import nn
from npu.dialects.nn.composites import GELU_CUBIC, GELU_ERF_GAIN, GELU_TANH_GAIN
from npu.dialects.nn.graph import substitute, walk
from npu.passes.superopt.expressions import Expr, apply, number, source

_LITERALS = [number(x) for x in (0, 1, 0.5, GELU_ERF_GAIN, GELU_TANH_GAIN, GELU_CUBIC)]
"""The numbers that identities and the definitions of functions depend on. Of any other, only the sign matters."""


class UnionFind:
    """Disjoint sets of hashable items."""

    def __init__(self) -> None:
        self._parent: dict[Hashable, Hashable] = {}

    def find(self, item: Hashable) -> Hashable:
        while item in self._parent:
            item = self._parent[item]
        return item

    def union(self, first: Hashable, second: Hashable) -> None:
        if (a := self.find(first)) != (b := self.find(second)):
            self._parent[b] = a

    def copy(self) -> "UnionFind":
        other = UnionFind()
        other._parent = dict(self._parent)
        return other


def axis_classes(results: Sequence[Expr]) -> UnionFind:
    """The axes, each a node and a position, that must have one size for the results to be comparable."""
    classes = UnionFind()
    for node in walk(results):
        for operand, accesses in zip(node.operands, node.space.maps if node.operands else (), strict=True):
            for position, access in enumerate(accesses):
                if operand.shape[position] > 1:
                    classes.union((node, access.axis), (operand, position))
    for result in results:
        for position in range(len(result.shape)):
            classes.union((results[0], position), (result, position))
    return classes


class Pattern(NamedTuple):
    """Its sizes are small, and differ wherever they may, so that a mistake about axes shows in a test."""

    results: tuple[Expr, ...]
    meanings: dict[Expr, Expr]
    """What each of its inputs stands for."""

    def instantiate(self, node: Expr) -> Expr:
        return substitute([node], self.meanings)[0]


def generalize(results: Sequence[Expr], inputs: Sequence[Expr] = ()) -> Pattern:
    """The pattern of results that have one shape, as functions of `inputs` and of the graph's own leaves."""
    leaves = [node for node in walk(results, inputs) if node in inputs or not node.operands]
    tensors = {leaf: source(i, leaf.shape) for i, leaf in enumerate(x for x in leaves if x.value is None)}
    cut = substitute(results, tensors)
    classes, sizes, fresh = axis_classes(cut), dict[Hashable, int](), count(2)
    changes, meanings = dict[Expr, Expr](), dict[Expr, Expr]()
    for leaf, stand_in in tensors.items():
        axes = [classes.find((stand_in, position)) if size > 1 else None for position, size in enumerate(leaf.shape)]
        sizes |= {axis: next(fresh) for axis in dict.fromkeys(axes) if axis is not None and axis not in sizes}
        changes[stand_in] = source(len(meanings), tuple(sizes.get(axis, 1) for axis in axes))
        meanings[changes[stand_in]] = leaf
    symbols: dict[Expr, Expr] = {}
    for leaf in leaves:
        if leaf.value is not None and (magnitude := number(abs(leaf.value))) not in _LITERALS:
            symbol = symbols.setdefault(magnitude, source(len(meanings), ()))
            meanings[symbol] = magnitude
            changes[leaf] = symbol if leaf.value > 0 else apply(nn.Neg(), symbol)
    return Pattern(substitute(cut, changes), meanings)

"""Bounds inference for a fusion group: the tiles of its last node, and the box that each needs of every producer."""

from dataclasses import dataclass
from itertools import product
from math import prod

import numpy as np

from npu.dialects.tensors import Shape
from npu.passes.tiling.nodes import FusedNode
from npu.passes.tiling.regions import Boxes, Flags, Trace, fresh_part, trace
from npu.passes.tiling.tensors import TiledTensor


@dataclass(frozen=True)
class Tiling:
    """Loops over the domain of a group's last node, outermost first. Those over a reduction are the innermost."""

    axes: Shape = ()
    sizes: Shape = ()
    keep: bool = False
    """Whether halos along the innermost loop are kept, not recomputed."""
    tight: bool = False
    """Whether the group's inputs are not expected to stay on the chip beside it."""

    def count(self, domain: Shape) -> int:
        return prod(-(-domain[axis] // size) for axis, size in zip(self.axes, self.sizes, strict=True))

    def tiles(self, domain: Shape) -> Boxes:
        starts = np.array(list(product(*(range(0, domain[a], n) for a, n in zip(self.axes, self.sizes, strict=True)))))
        tiles = Boxes.whole(domain, len(starts))
        if self.axes:
            tiles.lo[:, self.axes] = starts
            tiles.hi[:, self.axes] = np.minimum(starts + self.sizes, tiles.hi[:, self.axes])
        return tiles


class GroupBounds:
    """Grows backward from the last node. A tensor's needs are final once all its readers have been added."""

    def __init__(self, last: FusedNode, tiles: Boxes, reuses: Flags, keeps: Flags) -> None:
        self.last, self.tiles, self.reuses, self.keeps = last, tiles, reuses, keeps
        self.traces = {last: trace(last, tiles)}
        self.needs: dict[TiledTensor, Boxes] = {last.output: self.traces[last].boxes[last.output]}
        self._note(last, self.traces[last])

    @staticmethod
    def of(nodes: list[FusedNode], tiling: Tiling) -> "GroupBounds":
        tiles = tiling.tiles(nodes[-1].domain)
        keeps = tiles.lo[:, tiling.axes[-1]] > 0 if tiling.keep and tiling.axes else ~tiles.used
        bounds = GroupBounds(nodes[-1], tiles, tiles.used, keeps)
        for node in reversed(nodes[:-1]):
            bounds.add(node)
        return bounds

    def add(self, node: FusedNode) -> None:
        output = node.output
        self.needs[output] = self.needs[output].covering(node.granules, output.spec.shape)
        self.traces[node] = trace(node, self.fresh(output))
        self._note(node, self.traces[node])

    def fresh(self, tensor: TiledTensor) -> Boxes:
        return fresh_part(self.needs[tensor], self.reuses, self.keeps)

    def covers(self, tensor: TiledTensor) -> bool:
        """Whether the first tile needs every element of a tensor. The first tile must be the whole domain."""
        needs = self.needs[tensor]
        return bool(needs.used[0]) and tuple(needs.hi[0] - needs.lo[0]) == tensor.spec.shape

    def _note(self, node: FusedNode, its_trace: Trace) -> None:
        for tensor in node.resident:
            self.needs[tensor] = its_trace.boxes[tensor].bounding(self.needs.get(tensor))

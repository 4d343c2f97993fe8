"""Tiles that hold parts of tensors, and the copies that cut and join them."""

from dataclasses import replace
from itertools import pairwise, product
from math import prod
from typing import NamedTuple

import numpy as np
from xdsl.ir import Block, SSAValue

from npu.dialects import tile
from npu.dialects.tensors import Box, Spec, contains, extents, intersect, relative, subtract
from npu.dialects.tile import FLAT, Layout, Tile, View
from npu.passes.tiling.regions import Boxes, Flags
from npu.passes.tiling.tensors import TiledTensor

_LEAST_CELL_BYTES = 256
"""On average. Each cell takes a whole crouton and several steps, so smaller cells cost more than they save."""
_FEW_PARTS = 8
"""Up to this many, a plain loop finds overlaps faster than NumPy does."""


class Piece(NamedTuple):
    """A tile that holds `box` of some tensor."""

    value: SSAValue
    box: Box

    def view(self, box: Box) -> View:
        return View(self.value, relative(box, self.box))


def tile_type(tensor: TiledTensor, box: Box, layout: Layout | None = None) -> tile.TileType:
    return tile.TileType(Tile(Spec(extents(box), tensor.spec.dtype), layout or tensor.layout))


def join(
    block: Block, tensor: TiledTensor, parts: list[tuple[View, Box]], box: Box, layout: Layout | None = None
) -> Piece:
    """A tile of `box`, from views of its disjoint parts."""
    op = tile.JoinOp.of(
        [view for view, _ in parts],
        result=tile_type(tensor, box, layout),
        location=tensor.location,
        into=tuple(relative(place, box) for _, place in parts) if len(parts) > 1 else None,
    )
    block.add_op(op)
    return Piece(op.result, box)


def copy(block: Block, tensor: TiledTensor, piece: Piece, box: Box, layout: Layout | None = None) -> Piece:
    return join(block, tensor, [(piece.view(box), box)], box, layout)


def with_halo(block: Block, tensor: TiledTensor, halo: Piece, fresh: Piece, new: Box, box: Box) -> Piece:
    """Put a halo before a fresh tile. The croutons line up with the fresh one, so that it can be made in place."""
    layout, (kept,) = tensor.layout, subtract(box, new)
    blocks = layout.block(tensor.spec.dtype.itemsize)
    origin = tuple(
        (box[role[0]][0] - new[role[0]][0]) % n if len(role) == 1 else 0
        for role, n in zip(layout.roles, blocks, strict=True)
    )
    parts = [(halo.view(kept), kept), (fresh.view(new), new)]
    return join(block, tensor, parts, box, replace(layout, origin=origin if any(origin) else ()))


def _overlapping(boxes: Boxes, box: Box) -> Flags:
    lo, hi = np.array(box, np.int64).reshape(-1, 2).T
    return np.asarray(boxes.used & ((boxes.lo < hi) & (boxes.hi > lo)).all(1))


class PieceMap:
    """A tensor that outlives its group: disjoint boxes, each with the tile that holds it."""

    def __init__(self, block: Block, tensor: TiledTensor, tight_reads: list[Boxes]) -> None:
        """`tight_reads` are the boxes read by groups that will have no room for more than they read."""
        self.block, self.tensor, self.tight_reads = block, tensor, tight_reads
        self.parts: list[tuple[Piece, Box]] = []
        self._bounds = Boxes.whole(tensor.spec.shape, 0)

    def _near(self, box: Box) -> list[tuple[Piece, Box]]:
        if len(self.parts) <= _FEW_PARTS:
            return [(piece, owned) for piece, owned in self.parts if intersect(owned, box) is not None]
        if (known := len(self._bounds.used)) < len(self.parts):
            corners = np.array([owned for _, owned in self.parts[known:]], np.int64)
            lo, hi = (np.concatenate([old, corners[..., side]]) for side, old in enumerate(self._bounds[:2]))
            self._bounds = Boxes(lo, hi, np.ones(len(lo), np.bool_))
        return [self.parts[at] for at in np.flatnonzero(_overlapping(self._bounds, box))]

    def add(self, piece: Piece) -> list[Box]:
        """Take from a new tile what no earlier one holds, and return those boxes."""
        new = [piece.box]
        for _, owned in self._near(piece.box):
            new = [rest for box in new for rest in subtract(box, owned)]
        for box in new:
            cells = self._cells(box)
            if len(cells) == 1:
                self.parts.append((piece, box))
            else:
                self.parts += [(copy(self.block, self.tensor, piece, cell, FLAT), cell) for cell in cells]
        return new

    def _cells(self, box: Box) -> list[Box]:
        """A tile spills and fills whole, so one that several tight tiles read is cut into what each of them reads."""
        lines = [set(bounds) for bounds in box]
        for reads in self.tight_reads:
            near = _overlapping(reads, box)
            for axis, (lo, hi) in enumerate(box):
                lines[axis].update(x for side in reads[:2] for x in side[near, axis].tolist() if lo < x < hi)
        count = prod(len(axis_lines) - 1 for axis_lines in lines)
        if prod(extents(box)) * self.tensor.spec.dtype.itemsize < count * _LEAST_CELL_BYTES:
            return [box]
        return list(product(*(pairwise(sorted(axis_lines)) for axis_lines in lines)))

    def read(self, box: Box) -> Piece:
        """A tile in the tensor's layout that holds at least `box`."""
        near = self._near(box)
        for piece, _ in near:
            if contains(piece.box, box) and tile.tile_of(piece.value).layout == self.tensor.layout:
                return piece
        places = [(piece, intersect(owned, box) or ()) for piece, owned in near]
        joined = join(self.block, self.tensor, [(piece.view(place), place) for piece, place in places], box)
        if extents(box) == self.tensor.spec.shape and not self.tight_reads:
            self.parts, self._bounds = [(joined, box)], Boxes.whole(self.tensor.spec.shape, 0)
        return joined

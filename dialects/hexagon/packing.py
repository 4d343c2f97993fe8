"""Weights laid out as croutons ahead of time, so that loading a tile is one plain transfer."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from math import prod

import numpy as np
from xdsl.utils.exceptions import VerifyException

from npu.dialects.nn import Kind, Operator
from npu.dialects.nn.data_syntax import RECIPE_OPERATORS
from npu.dialects.nn.space import Space, any_index
from npu.dialects.syntax import require
from npu.dialects.tensors import Array, Box, DType, Shape, Spec, extents, slices, whole
from npu.dialects.tile import CROUTON_BYTES, Layout, Tile
from npu.dialects.tile.views import verify_box


def packed_spec(nbytes: int, dtype: DType) -> Spec:
    return Spec((nbytes // CROUTON_BYTES, CROUTON_BYTES // dtype.itemsize), dtype)


@dataclass(frozen=True)
class Pack(Operator):
    """The croutons of some tiles of a constant, one crouton to a row, with zeros as padding.

    `boxes` is the start and stop of each axis of each tile. `layouts` is one layout for all tiles or one for each,
    written as its number of roles and then, for each role, its origin, its number of axes and those axes.
    """

    name = "hexagon.pack"
    kind = Kind.REDUCTION
    boxes: Shape
    layouts: Shape

    @staticmethod
    def of(tiles: Sequence[tuple[Box, Layout]]) -> "Pack":
        layouts = [layout for _, layout in tiles]
        boxes = [end for box, _ in tiles for ends in box for end in ends]
        if boxes and len(set(layouts)) == 1:  # the tiles of a scalar can be counted only by their layouts
            del layouts[1:]
        return Pack(tuple(boxes), tuple([number for layout in layouts for number in _encode(layout)]))

    def tiles(self, source: Spec) -> list[tuple[Box, Tile]]:
        layouts, rank = list(_decode(self.layouts)), source.rank
        count = len(self.boxes) // (2 * rank) if rank else len(layouts)
        require(count and len(self.boxes) == 2 * rank * count, f"boxes must hold {2 * rank} numbers for each tile")
        require(len(layouts) in (1, count), f"layouts holds {len(layouts)} layouts for {count} tile(s)")
        ranges = list(zip(self.boxes[::2], self.boxes[1::2], strict=True))
        boxes = [tuple(ranges[index * rank : (index + 1) * rank]) for index in range(count)]
        return [
            (box, Tile(Spec(extents(box), source.dtype), layouts[index % len(layouts)]))
            for index, box in enumerate(boxes)
        ]

    def infer(self, *operands: Spec) -> Spec:
        (source,) = operands
        tiles = self.tiles(source)
        for box, _ in tiles:
            verify_box(box, whole(source.shape))
        for tile in dict.fromkeys(tile for _, tile in tiles):
            tile.verify()
        return packed_spec(sum(tile.nbytes for _, tile in tiles), source.dtype)

    def space(self, *operands: Spec) -> Space:
        shape = self.infer(*operands).shape
        return Space(shape, shape, (tuple(map(any_index, operands[0].shape)),))

    def compute(self, *operands: Array) -> Array:
        (source,) = operands
        tiles = self.tiles(Spec(source.shape, source.dtype))
        bits = source.view(f"u{source.itemsize}")
        packed = np.empty(sum(tile.nbytes for _, tile in tiles) // source.itemsize, bits.dtype)
        start = 0
        for box, tile in tiles:
            stop = start + tile.nbytes // source.itemsize
            _write_croutons(_by_role(np.asarray(bits[slices(box)]), tile), tile, packed[start:stop])
            start = stop
        return packed.view(source.dtype).reshape(-1, CROUTON_BYTES // source.itemsize)


RECIPE_OPERATORS[Pack.name] = Pack


def _encode(layout: Layout) -> Iterator[int]:
    yield len(layout.roles)
    for origin, role in zip(layout.offsets, layout.roles, strict=True):
        yield from (origin, len(role), *role)


def _decode(numbers: Shape) -> Iterator[Layout]:
    stream = iter(numbers)

    def take(count: int) -> Shape:
        taken = tuple(islice(stream, max(0, min(count, len(numbers)))))
        require(len(taken) == count, "layouts ends in the middle of a layout")
        return taken

    for count in stream:
        if count not in (2, 3):
            raise VerifyException(f"a crouton layout has 2 or 3 roles, not {count}")
        origins, roles = [], []
        for _ in range(count):
            origin, axes = take(2)
            origins.append(origin)
            roles.append(take(axes))
        yield Layout(tuple(roles), tuple(origins) if any(origins) else ())


def _by_role(elements: Array, tile: Tile) -> Array:
    """The tile with one axis for all the outer ones, then one for each role, padded to whole croutons."""
    layout = tile.layout
    groups = layout.outer_axes(elements.ndim), *layout.roles
    sizes = [prod([elements.shape[axis] for axis in group]) for group in groups]
    merged = elements.transpose([axis for group in groups for axis in group]).reshape(sizes)
    padded = [count * size for count, size in zip(layout.grid(tile.spec), layout.block(elements.itemsize), strict=True)]
    if padded == sizes[1:]:
        return merged
    result = np.zeros((sizes[0], *padded), elements.dtype)
    result[tuple([slice(at, at + size) for at, size in zip((0, *layout.offsets), sizes, strict=True)])] = merged
    return result


def _write_croutons(padded: Array, tile: Tile, out: Array) -> None:
    grid, block = tile.layout.grid(tile.spec), list(tile.layout.block(padded.itemsize))
    if padded.itemsize == 2:
        # 16-bit croutons interleave neighbours in `w` (or rows), so a pair moves as one 32-bit word.
        padded, out = _pairs(padded), out.view(np.uint32)
        block[-2] //= 2
    split = padded.reshape(-1, *[size for sizes in zip(grid, block, strict=True) for size in sizes])
    ordered = split.transpose(0, *range(1, split.ndim, 2), *range(2, split.ndim, 2))
    out.reshape(ordered.shape)[...] = ordered


def _pairs(halves: Array) -> Array:
    """Neighbours along the last axis but one, joined into little-endian words."""
    if halves.strides[-2] == halves.itemsize:
        return halves.swapaxes(-1, -2).view(np.uint32).swapaxes(-1, -2)
    words = halves[..., 1::2, :].astype(np.uint32)
    words <<= 16
    words |= halves[..., ::2, :]
    return words

"""The tile sizes and loop orders worth trying for a fusion group, and what each does to a tensor.

Tracing every tiling would be slow. Instead each loop is traced alone, as a probe; the loops of a tiling move
along different axes, so its statistics are minima and products of those of its probes.
"""

from collections.abc import Iterator
from copy import copy
from functools import lru_cache
from itertools import combinations, permutations, product
from math import lcm, prod
from typing import NamedTuple

import numpy as np

from npu.dialects.sizes import round_up
from npu.dialects.tensors import Shape
from npu.dialects.tile import CROUTON_BYTES, Tile
from npu.dialects.tile.layout import CROUTON_DEPTH, CROUTON_HEIGHT
from npu.passes.tiling.bounds import Tiling
from npu.passes.tiling.nodes import FusedNode, Unit
from npu.passes.tiling.regions import Boxes, Flags, Floats, Ints


class SearchLimits(NamedTuple):
    """Limits on the search space of tilings."""

    tiles: int
    """The most tiles along one loop."""
    total: int
    """The most tiles in all."""
    loops: int
    """The most loops over the result; a reduction may add its own."""
    growth: float
    """The ratio between one count of tiles and the next."""
    aligned: bool = True
    """Whether tiles are whole croutons. Smaller ones waste work, but need less of their other operands."""


class Probe(NamedTuple):
    axis: int
    size: int
    tiles: int
    keep: bool


class TileStats(NamedTuple):
    """What a tensor costs under each candidate."""

    footprint: Floats
    """Of its largest tile."""
    halo: Floats
    """The bytes carried from one tile to the next."""
    passes: Floats
    """How many times over it is loaded or computed."""
    padded_passes: Floats
    """The same, counting the padding of its croutons."""
    parts: Floats
    """How many steps make it."""
    crosscuts: Floats
    """How many of those lie side by side, off the axis that `_grain` prefers to cut."""
    invariant: Flags
    """Whether its tile is invariant in the innermost loop."""


def _tile_sizes(extent: int, unit: int, limits: SearchLimits) -> Iterator[int]:
    count, previous = 2, extent
    while previous > unit and count <= limits.tiles:
        size = -(-extent // count)
        # Where the result is flat, sizes still suit the croutons of whatever comes before it.
        likely = CROUTON_DEPTH if size > 2 * CROUTON_DEPTH else CROUTON_HEIGHT if size > CROUTON_HEIGHT else 1
        size = round_up(size, unit if unit >= CROUTON_HEIGHT else lcm(unit, likely))
        if size < previous:
            yield (previous := size)
        count = max(count + 1, min(round(count * limits.growth), limits.tiles))


def units(node: FusedNode) -> Shape:
    """The smallest useful tile on each axis of a node's domain."""
    output = node.output
    steps = output.layout.alignment(output.spec)
    if node.unit is Unit.MATRIX and node.reduction:
        # The reduction runs down the rows of the second factor.
        steps += (CROUTON_BYTES // CROUTON_DEPTH // node.reduction.operands[1].spec.dtype.itemsize,)
    return tuple(map(lcm, node.granules, steps + (1,) * len(node.domain)))


class Candidates:
    def __init__(self, domain: Shape, rank: int, its_units: Shape, limits: SearchLimits) -> None:
        self.probes = [Probe(0, 0, 1, False)]
        by_axis: dict[int, list[int]] = {}
        for axis, (extent, unit) in enumerate(zip(domain, its_units, strict=True)):
            for size in _tile_sizes(extent, unit, limits):
                by_axis.setdefault(axis, []).append(len(self.probes))
                self.probes += [Probe(axis, size, -(-extent // size), keep) for keep in (False, True)]
        self._trace_probes(domain)
        rows = [row for row in self._nests(by_axis, rank, limits) if self._count(row) <= limits.total]
        rows += [(*row[:-1], row[-1] + 1) for row in rows if row]
        depth = max(1, *map(len, rows))
        self.loops = np.array([(0,) * (depth - len(row)) + row for row in rows]).T
        """For each loop, outermost first, the probe of each candidate. Probe 0 is no loop at all."""
        self.counts = self._tile_counts[self.loops].prod(0).astype(float)
        self.splits_reduction = np.array([bool(row) and self.probes[row[-1]].axis >= rank for row in rows])

    def _count(self, row: tuple[int, ...]) -> int:
        return prod(self.probes[probe].tiles for probe in row)

    @staticmethod
    def _nests(by_axis: dict[int, list[int]], rank: int, limits: SearchLimits) -> Iterator[tuple[int, ...]]:
        parallel, reduced = [a for a in by_axis if a < rank], [a for a in by_axis if a >= rank]
        for outer_count, inner_count in product(range(limits.loops + 1), range(limits.loops)):
            # Deep nests are a last resort, for which one order of loops is enough.
            arrange = permutations if outer_count <= 2 else combinations
            for outer, inner in product(arrange(parallel, outer_count), combinations(reduced, inner_count)):
                yield from product(*(by_axis[axis] for axis in outer + inner))

    def _trace_probes(self, domain: Shape) -> None:
        self._tile_counts = np.array([probe.tiles for probe in self.probes])
        self._starts = np.cumsum(self._tile_counts) - self._tile_counts
        self.tiles = Boxes.whole(domain, int(self._tile_counts.sum()))
        self.keeps = np.zeros_like(self.tiles.used)
        for probe, start in list(zip(self.probes, self._starts.tolist(), strict=True))[1:]:
            corners = np.arange(probe.tiles) * probe.size
            self.tiles.lo[start : start + probe.tiles, probe.axis] = corners
            self.tiles.hi[start : start + probe.tiles, probe.axis] = np.minimum(
                corners + probe.size, domain[probe.axis]
            )
            self.keeps[start + 1 : start + probe.tiles] = probe.keep

    def subset(self, kept: Ints) -> "Candidates":
        fewer = copy(self)
        fewer.loops, fewer.counts = self.loops[:, kept], self.counts[kept]
        fewer.splits_reduction = self.splits_reduction[kept]
        return fewer

    def tiling(self, index: int, tight: bool) -> Tiling:
        probes = [self.probes[probe] for probe in self.loops[:, index] if probe]
        return Tiling(tuple(p.axis for p in probes), tuple(p.size for p in probes), any(p.keep for p in probes), tight)

    def stats(self, tile: Tile, needs: Boxes, fresh: Boxes) -> TileStats:
        """Combine the probes. `tile` is the type of the whole tensor."""
        starts, loops = self._starts, self.loops
        steps = np.array(tile.layout.alignment(tile.spec), np.int64)
        new = (fresh.hi - fresh.lo) * fresh.used[:, None]
        kept = (fresh.lo - needs.lo) * fresh.used[:, None]
        padded = -(-new // steps) * steps
        extents = np.maximum.reduceat(padded + -(-kept // steps) * steps, starts)
        whole = np.maximum(extents[0], 1)
        nested = extents[loops]
        # A halo's own padding can make a tile larger than the whole tensor.
        largest = nested.min(0) + np.maximum(nested.max(0) - whole, 0)
        share = (np.maximum.reduceat(kept, starts) / np.maximum(extents, 1)).max(1, initial=0)[loops[-1]]
        halo = _granular(share * largest.prod(1) * tile.spec.dtype.itemsize)
        volumes = np.stack([new.prod(1) * fresh.used, padded.prod(1) * fresh.used, fresh.used], 1)
        totals = np.add.reduceat(volumes, starts) / np.maximum(volumes[0], 1)
        varies = (np.minimum.reduceat(needs.hi - needs.lo, starts) < needs.hi[0] - needs.lo[0]).any(1)
        varies |= ~np.logical_and.reduceat(needs.used, starts)
        # A tile is reused through the loops inside the innermost one that moves it.
        repeats = np.logical_or.accumulate(varies[loops][::-1])[::-1]
        passes, padded_passes, parts = np.where(repeats[..., None], totals[loops], 1).prod(0).T
        crosscuts = np.delete(np.ceil(whole / np.maximum(largest, 1)), _grain(tile), 1).prod(1)
        reused = np.logical_or.reduceat(needs.used & ~fresh.used, starts)[loops[-1]]
        invariant = (~repeats[-1] | reused & (largest >= whole).all(1)) & (self.counts > 1)
        return TileStats(_footprints(tile, largest), halo, passes, padded_passes, parts, crosscuts, invariant)


def _grain(tile: Tile) -> list[int]:
    """The axis along which a tensor is best cut between groups, so that writer and reader cut it alike.

    An image is cut into columns, since croutons are narrower than they are high, and a matrix into rows.
    """
    roles, shape = tile.layout.roles, tile.spec.shape
    if roles:
        return list(roles[-2][:1])
    return [max(range(len(shape)), key=lambda axis: (shape[axis], axis))] if shape else []


def _granular(nbytes: Floats) -> Floats:
    return np.ceil(nbytes / CROUTON_BYTES) * CROUTON_BYTES


def _footprints(tile: Tile, extents: Ints) -> Floats:
    """`Tile.footprint` for many shapes."""
    layout, itemsize = tile.layout, tile.spec.dtype.itemsize
    elements = extents[:, layout.outer_axes(tile.spec.rank)].prod(1, dtype=float)
    for role, block in zip(layout.roles, layout.block(itemsize), strict=True):
        elements *= -(-extents[:, role].prod(1) // block) * block
    return _granular(elements * itemsize)


@lru_cache(maxsize=256)
def candidates(domain: Shape, rank: int, its_units: Shape, limits: SearchLimits) -> Candidates:
    return Candidates(domain, rank, its_units, limits)

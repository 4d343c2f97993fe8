"""Corners for boxes with known lifetimes in a three-dimensional space, such that no two live boxes overlap."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import or_

from npu.passes.solvers.packing.backtracking import Budget, Outcome, Search, Subsearch
from npu.passes.solvers.packing.decomposition import Space, place
from npu.passes.solvers.packing.lifetimes import Item, duration, peak

__all__ = ["DEFAULT_BUDGET", "BoxPacking", "Cuboid", "Outcome", "pack_boxes"]

Triple = tuple[int, int, int]

DEFAULT_BUDGET = 200_000
"""Search nodes. One places one box."""

MAX_CELLS = 2**20
"""A set of cells takes a bit for each. A scratchpad has a few thousand."""


@dataclass(frozen=True)
class Cuboid:
    """A box of `extent` cells, live from `lower` up to but not including `upper`. It is never rotated."""

    lower: int
    upper: int
    extent: Triple

    def __post_init__(self) -> None:
        if self.upper < self.lower or min(self.extent) < 0:
            raise ValueError(f"{self} has a negative lifetime or extent")


@dataclass(frozen=True)
class BoxPacking:
    outcome: Outcome
    corners: tuple[Triple, ...] | None
    """The lowest (d0, d1, d2) of each box, when the outcome is `FOUND`."""


def pack_boxes(boxes: Sequence[Cuboid], space: Triple, budget: int = DEFAULT_BUDGET) -> BoxPacking:
    """Place `boxes` within `space`. `budget` is in search nodes; with 0, only the greedy orders are tried.

    A box that is empty or never live takes no room, and is given the origin.
    """
    if min(space) < 1 or math.prod(space) > MAX_CELLS:
        raise ValueError(f"the space {space} must have between 1 and {MAX_CELLS} cells")
    real = [index for index, box in enumerate(boxes) if all(box.extent) and box.lower < box.upper]
    items = [(boxes[index].lower, boxes[index].upper, boxes[index].extent) for index in real]
    if _plainly_too_big(items, space):
        return BoxPacking(Outcome.IMPOSSIBLE, None)
    grid = _Grid(space)
    outcome, cells = place(items, grid, Budget(budget))
    if outcome is not Outcome.FOUND:
        return BoxPacking(outcome, None)
    cell_of = dict(zip(real, cells, strict=True))
    return BoxPacking(outcome, tuple(grid.coordinates(cell_of.get(index, 0)) for index in range(len(boxes))))


def _plainly_too_big(items: Sequence[Item[Triple]], space: Triple) -> bool:
    if any(length > room for _, _, extent in items for length, room in zip(extent, space, strict=True)):
        return True
    return peak((lower, upper, math.prod(extent)) for lower, upper, extent in items) > math.prod(space)


class _Grid(Space[Triple]):
    """Sets of cells as the bits of an integer, in row-major order, so that moving a box is a shift."""

    def __init__(self, space: Triple) -> None:
        self._space = space
        self._strides = (space[1] * space[2], space[2], 1)
        self._cells: dict[tuple[int, ...], int] = {}

    def coordinates(self, cell: int) -> Triple:
        d0, rest = divmod(cell, self._strides[0])
        return d0, *divmod(rest, self._strides[1])

    def cells(self, extent: tuple[int, ...]) -> int:
        """The cells of a box at the origin."""
        if extent not in self._cells:
            cells = 1
            for shift in self._sweep(extent):
                cells |= cells << shift
            self._cells[extent] = cells
        return self._cells[extent]

    def corners(self, extent: Triple, taken: int) -> Iterator[int]:
        """Every cell at which a box can start: first those from which it cannot slide towards the origin."""
        for shift in self._sweep(extent):
            taken |= taken >> shift
        within = self.cells(tuple(room - length + 1 for room, length in zip(self._space, extent, strict=True)))
        free = within & ~taken
        loose = free & reduce(or_, (free << stride for stride in self._strides))
        for cells in (free ^ loose, loose):
            while cells:
                first = cells & -cells
                yield first.bit_length() - 1
                cells ^= first

    def _sweep(self, extent: tuple[int, ...]) -> Iterator[int]:
        """Shifts that smear one cell over a whole box, doubling its length each time."""
        for length, stride in zip(extent, self._strides, strict=True):
            covered = 1
            while covered < length:
                step = min(covered, length - covered)
                yield step * stride
                covered += step

    def greedy(self, items: Sequence[Item[Triple]]) -> dict[int, int]:
        largest_first = [(-math.prod(extent), lower - upper) for lower, upper, extent in items]
        placed = self._first_fit(items, largest_first)
        if len(placed) == len(items):
            return placed
        return self._first_fit(items, [(length, volume) for volume, length in largest_first])

    def _first_fit(self, items: Sequence[Item[Triple]], keys: list[tuple[int, int]]) -> dict[int, int]:
        taken = _Timeline(duration(items))
        placed = {}
        for box in sorted(range(len(items)), key=keys.__getitem__):
            lower, upper, extent = items[box]
            corner = next(self.corners(extent, taken.during(lower, upper)), None)
            if corner is not None:
                placed[box] = corner
                taken.toggle(lower, upper, self.cells(extent) << corner)
        return placed

    def search(self, items: Sequence[Item[Triple]], pinned: dict[int, int]) -> "_BoxSearch":
        return _BoxSearch(items, pinned, self)


class _Timeline:
    """A set of bits for each moment."""

    def __init__(self, moments: int) -> None:
        self._at = [0] * moments

    def during(self, lower: int, upper: int) -> int:
        return reduce(or_, self._at[lower:upper])

    def toggle(self, lower: int, upper: int, bits: int) -> None:
        self._at[lower:upper] = [others ^ bits for others in self._at[lower:upper]]


class _BoxSearch(Search[int]):
    """Tries every corner for each box in turn. A conflict is the set of boxes, as bits, that were in the way."""

    # A box has hundreds of corners, so a better order is worth more than persistence.
    failures_per_restart = 3
    nodes_per_item = 40

    def __init__(self, items: Sequence[Item[Triple]], pinned: dict[int, int], grid: _Grid) -> None:
        super().__init__(len(items))
        self._items, self._pinned, self._grid = items, pinned, grid
        self._failures = [0] * len(items)

    def _begin(self, attempt: int) -> Subsearch[int]:
        """Longest lifetime first; later attempts also weigh volume, and bring forward the boxes that found no room."""
        rank = {
            box: (lower - upper) * math.prod(extent) ** (attempt % 2) * (1 + failures) * noise
            for box, ((lower, upper, extent), failures, noise) in enumerate(
                zip(self._items, self._failures, self._noise(attempt), strict=True)
            )
            if box not in self._pinned
        }
        self._taken = _Timeline(duration(self._items))
        self._placed = _Timeline(duration(self._items))
        for box, corner in self._pinned.items():
            self._toggle(box, corner)
        return self._step(sorted(rank, key=rank.__getitem__), 0)

    def _step(self, order: list[int], depth: int) -> Subsearch[int]:
        if depth == len(order):
            return None
        box = order[depth]
        lower, upper, extent = self._items[box]
        reason = self._placed.during(lower, upper)
        stuck = True
        for corner in self._grid.corners(extent, self._taken.during(lower, upper)):
            stuck = False
            self._toggle(box, corner)
            conflict = yield self._step(order, depth + 1)
            if conflict is None:
                return None
            self._toggle(box, corner)
            if not conflict >> box & 1:
                return conflict  # Moving this box cannot help.
            reason |= conflict ^ 1 << box
        if stuck:
            self._failures[box] += 1
            self._count_failure()
        return reason

    def _toggle(self, box: int, corner: int) -> None:
        """Put a box down, or take it up again."""
        lower, upper, extent = self._items[box]
        self.positions[box] = corner
        self._taken.toggle(lower, upper, self._grid.cells(extent) << corner)
        self._placed.toggle(lower, upper, 1 << box)

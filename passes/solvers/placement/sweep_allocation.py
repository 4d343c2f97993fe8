"""Addresses for any residency that fits by bytes: go through time, and move buffers on chip when no hole will do.

Everything here is in granules.
"""

import heapq
from bisect import bisect_left, insort
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

from npu.passes.solvers.packing.blocks import Block

# Ways of clearing a range that are tried, cheapest first, before neighbours are slid together instead.
MAX_CLEARINGS = 12


class Relocation(NamedTuple):
    """At `time`, before new blocks arrive, `block` goes to `offset`."""

    time: int
    block: int
    offset: int


@dataclass(slots=True, eq=False)
class _Allocation:
    block: int
    size: int
    lower: int
    upper: int
    offset: int = 0

    @property
    def end(self) -> int:
        return self.offset + self.size


class _Opening(NamedTuple):
    """Allocations to put at new offsets, in a safe order, and the granules of data that this copies."""

    cost: int
    shifts: list[tuple[_Allocation, int]]


def sweep(blocks: Sequence[Block], capacity: int) -> tuple[list[int], list[Relocation]]:
    """The first offset of each block, and the moves in order. Live blocks must never total over `capacity`."""
    memory = _Memory(len(blocks), capacity)
    allocations = [
        _Allocation(index, block.size, block.lower, block.upper) for index, block in enumerate(blocks) if block.size
    ]
    allocations.sort(key=lambda allocation: (allocation.lower, -allocation.size))
    for time, arriving in groupby(allocations, attrgetter("lower")):
        memory.advance(time)
        for allocation in arriving:
            memory.allocate(allocation)
    return memory.first_offsets, memory.relocations


class _Memory:
    def __init__(self, blocks: int, capacity: int) -> None:
        self.capacity = capacity
        self.time = 0
        self.allocations: list[_Allocation] = []  # by offset
        self.free = [(capacity, 0)]  # the length and start of each hole, empty or not, in order
        self.departures: list[tuple[int, int, _Allocation]] = []  # a heap, by time
        self.first_offsets = [0] * blocks
        self.relocations: list[Relocation] = []

    def advance(self, time: int) -> None:
        self.time = time
        while self.departures and self.departures[0][0] <= time:
            *_, allocation = heapq.heappop(self.departures)
            index = self._count_below(allocation.offset)
            old = [self._hole(index), self._hole(index + 1)]
            del self.allocations[index]
            self._replace_holes(old, [self._hole(index)])

    def allocate(self, allocation: _Allocation) -> None:
        offset = self._best_fit(allocation)
        if offset is None:
            self._open_hole(allocation.size)
            offset = self._best_fit(allocation)
            assert offset is not None
        self._settle(allocation, offset)
        index = self._count_below(offset)
        old = self._hole(index)
        self.allocations.insert(index, allocation)
        self._replace_holes([old], [self._hole(index), self._hole(index + 1)])
        heapq.heappush(self.departures, (allocation.upper, allocation.block, allocation))

    def _count_below(self, offset: int) -> int:
        return bisect_left(self.allocations, offset, key=attrgetter("offset"))

    def _hole(self, index: int) -> tuple[int, int]:
        """The length and start of the space below allocation `index`, or above the last."""
        start = self.allocations[index - 1].end if index else 0
        end = self.allocations[index].offset if index < len(self.allocations) else self.capacity
        return end - start, start

    def _replace_holes(self, old: list[tuple[int, int]], new: list[tuple[int, int]]) -> None:
        for hole in old:
            del self.free[bisect_left(self.free, hole)]
        for hole in new:
            insort(self.free, hole)

    def _settle(self, allocation: _Allocation, offset: int) -> None:
        allocation.offset = offset
        if allocation.lower == self.time:
            self.first_offsets[allocation.block] = offset
        else:
            self.relocations.append(Relocation(self.time, allocation.block, offset))

    def _cost_of_moving(self, allocations: Iterable[_Allocation]) -> int:
        """An allocation that arrives now holds nothing yet."""
        return sum(allocation.size for allocation in allocations if allocation.lower < self.time)

    def _holes(self) -> list[tuple[int, int]]:
        """The start and end of the space below each allocation and above the last, empty or not."""
        starts = [0, *(allocation.offset + allocation.size for allocation in self.allocations)]
        ends = [*(allocation.offset for allocation in self.allocations), self.capacity]
        return list(zip(starts, ends, strict=True))

    def _best_fit(self, allocation: _Allocation) -> int | None:
        """The tightest hole, on the side whose neighbour stays longer: the rest then joins the next hole to open."""
        if self.free[-1][0] < allocation.size:
            return None
        length, start = self.free[bisect_left(self.free, (allocation.size, 0))]
        index = self._count_below(start)
        if index == 0 or (
            index < len(self.allocations) and self.allocations[index - 1].upper >= self.allocations[index].upper
        ):
            return start
        return start + length - allocation.size

    def _open_hole(self, size: int) -> None:
        holes = self._holes()
        opening = self._slide(size, holes)
        opening = self._clear(size, holes, opening.cost) or opening
        for allocation, offset in opening.shifts:
            self._settle(allocation, offset)
        self.allocations.sort(key=attrgetter("offset"))
        self.free = sorted((end - start, start) for start, end in self._holes())

    def _slide(self, size: int, holes: list[tuple[int, int]]) -> _Opening:
        """Join a run of holes by sliding the allocations between them down. This is always possible."""
        runs: list[tuple[int, int, int]] = []
        low = free = cost = 0
        for high, (start, end) in enumerate(holes):
            free += end - start
            while free >= size:
                runs.append((cost, low, high))
                free -= holes[low][1] - holes[low][0]
                cost -= self._cost_of_moving(self.allocations[low : low + 1])
                low += 1
            cost += self._cost_of_moving(self.allocations[high : high + 1])
        cost, low, high = min(runs)
        shifts, offset = [], holes[low][0]
        for allocation in self.allocations[low:high]:
            if allocation.offset != offset:
                shifts.append((allocation, offset))
            offset += allocation.size
        return _Opening(cost, shifts)

    def _clear(self, size: int, holes: list[tuple[int, int]], ceiling: int) -> _Opening | None:
        """Join a run of holes by moving what lies between them to other holes, if that costs less than `ceiling`."""
        for cost, low, high in sorted(self._runs_spanning(size, holes))[:MAX_CLEARINGS]:
            if cost >= ceiling:
                break
            elsewhere = [(end - start, start) for start, end in holes[:low] + holes[high + 1 :] if end > start]
            shifts = _relocate(self.allocations[low:high], elsewhere)
            if shifts is not None:
                return _Opening(cost, shifts)
        return None

    def _runs_spanning(self, size: int, holes: list[tuple[int, int]]) -> Iterator[tuple[int, int, int]]:
        """The cost, first hole and last hole of the shortest run from each hole that spans `size`."""
        high = 0
        for low, (start, _) in enumerate(holes):
            if start + size > self.capacity:
                return
            while holes[high][1] < start + size:
                high += 1
            yield self._cost_of_moving(self.allocations[low:high]), low, high


def _relocate(allocations: list[_Allocation], holes: list[tuple[int, int]]) -> list[tuple[_Allocation, int]] | None:
    """Best fit, largest first, into holes given as length and start."""
    shifts = []
    for allocation in sorted(allocations, key=lambda allocation: -allocation.size):
        hole = min((hole for hole in holes if hole[0] >= allocation.size), default=None)
        if hole is None:
            return None
        length, start = hole
        holes[holes.index(hole)] = (length - allocation.size, start + allocation.size)
        shifts.append((allocation, start))
    return shifts

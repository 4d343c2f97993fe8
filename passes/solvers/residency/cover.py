"""Residency as a covering problem: evict gaps so that every moment over capacity gets the room it lacks.

A gap is the time between two uses of a buffer. Evicting it frees the buffer's room in a range of rows and costs one
fetch. The first gap evicted from a version of an intermediate also pays for storing that version.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]

CLEAN = -1  # in place of a version: DRAM has the data already


@dataclass(frozen=True)
class Cover:
    """`excess` has one entry for each row, in granules. The other arrays have one for each gap."""

    excess: Ints
    start: Ints  # the first row that the gap covers
    stop: Ints  # the row after its last
    size: Ints  # granules
    fetch: Ints  # bytes
    version: Ints
    store: Ints  # bytes, paid once for all gaps of the version; 0 when clean

    def __len__(self) -> int:
        return len(self.start)

    def key(self) -> bytes:
        """Equal for equal problems."""
        arrays = (
            np.array([len(self)]),
            self.excess,
            self.start,
            self.stop,
            self.size,
            self.fetch,
            self.version,
            self.store,
        )
        return b"".join(array.tobytes() for array in arrays)

    def cost(self, evicted: Mask) -> int:
        _, first_of_version = np.unique(self.version[evicted], return_index=True)
        return int(self.fetch[evicted].sum() + self.store[evicted][first_of_version].sum())

    def shortfall(self, evicted: Mask) -> Ints:
        """The room that each row still lacks; negative where there is some to spare."""
        return self.excess - load(self.start[evicted], self.stop[evicted], self.size[evicted], len(self.excess))

    def simple_bound(self) -> int:
        """A lower bound without a solver: the worst row alone, or all rows added into one, met at the lowest prices."""
        worst_row = ((self.fetch + self.store) * self.excess.max() // self.size).min()
        cost, area = self.fetch + self.store // self.sharers(), self.size * (self.stop - self.start)
        order = np.argsort(cost / area, kind="stable")
        all_rows = np.interp(self.excess.sum(), np.cumsum([0, *area[order]]), np.cumsum([0, *cost[order]]))
        return int(max(worst_row, all_rows))

    def sharers(self) -> Ints:
        """For each gap, the number of gaps of its version."""
        return np.bincount(self.version - CLEAN)[self.version - CLEAN]

    def restrict(self, free: Mask, evicted: Mask) -> tuple[Self, Ints]:
        """The problem left when the gaps outside `free` are fixed as in `evicted`, and the indices of its gaps.

        Only rows that lack room and are not implied by a neighbour remain, and only gaps that cover one of them.
        """
        fixed = evicted & ~free
        excess = self.shortfall(fixed)
        free = free & (self.start < self.stop) & (self.size > 0)
        rows = _maximal_rows(excess, self.start[free], self.stop[free])
        start, stop = np.searchsorted(rows, self.start), np.searchsorted(rows, self.stop)
        gaps = np.flatnonzero(free & (start < stop))
        version = np.where(np.isin(self.version[gaps], self.version[fixed]), CLEAN, self.version[gaps])
        return self._of(gaps, excess[rows], start[gaps], stop[gaps], version), gaps

    def components(self) -> Iterator[tuple[Self, Ints]]:
        """The parts that share no row and no version, each with the indices of its gaps."""
        # A version ties together all rows from its first gap to its last.
        version_stop = np.zeros(self.version.max(initial=CLEAN) + 2, np.int64)
        np.maximum.at(version_stop, self.version, self.stop)
        reach = np.where(self.version == CLEAN, self.stop, version_stop[self.version])
        order = np.argsort(self.start, kind="stable")
        breaks = np.flatnonzero(np.maximum.accumulate(reach[order])[:-1] <= self.start[order][1:]) + 1
        for gaps in np.split(order, breaks) if len(self) else ():
            start, stop = self.start[gaps], self.stop[gaps]
            low, high = start.min(), stop.max()
            yield self._of(gaps, self.excess[low:high], start - low, stop - low, self.version[gaps]), gaps

    def _of(self, gaps: Ints, excess: Ints, start: Ints, stop: Ints, version: Ints) -> Self:
        dirty = version != CLEAN
        renumbered = np.full(len(gaps), CLEAN)
        renumbered[dirty] = np.unique(version[dirty], return_inverse=True)[1]
        return type(self)(excess, start, stop, self.size[gaps], self.fetch[gaps], renumbered, self.store[gaps] * dirty)


def load(start: Ints, stop: Ints, size: Ints, length: int) -> Ints:
    """For each of `length` moments, the total size of the half-open intervals that hold it."""
    change = np.zeros(length + 1, np.int64)
    np.add.at(change, start, size)
    np.subtract.at(change, stop, size)
    return change[:-1].cumsum()


def _maximal_rows(excess: Ints, start: Ints, stop: Ints) -> Ints:
    """A row is implied by a neighbour that lacks at least as much room and has no other gap to take it from."""
    rows = np.flatnonzero(excess > 0)
    if len(rows) < 2:
        return rows
    begun = np.searchsorted(np.sort(start), rows, side="right")
    implied_by_next = (begun[:-1] == begun[1:]) & (excess[rows[:-1]] <= excess[rows[1:]])
    rows = rows[np.append(~implied_by_next, True)]
    ended = np.searchsorted(np.sort(stop), rows, side="right")
    implied_by_previous = (ended[:-1] == ended[1:]) & (excess[rows[1:]] <= excess[rows[:-1]])
    return np.compress(np.append(True, ~implied_by_previous), rows)

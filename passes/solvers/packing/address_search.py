"""The complete search for addresses: fill memory from the bottom up, one valley of the skyline at a time.

The state is one array, `lowest`: for each unplaced block the lowest offset still open to it, and ABSENT for the rest.

A conflict is an array of the same kind, and says that its blocks cannot be packed at or above those offsets. It
therefore refutes every state that is nowhere below it. That one test lets the search jump back over choices that had
no part in a failure, and recognise a failure when it comes round again.
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from npu.passes.solvers.packing.backtracking import Search, Subsearch
from npu.passes.solvers.packing.lifetimes import Item, duration, peak
from npu.passes.solvers.packing.skyline import Ints, Skyline

ABSENT = -1

MAX_CAPACITY = 2**61
"""Sums of three offsets must fit in 64 bits."""

CONFLICTS_KEPT = 256
"""Every node is compared with this many of the latest conflicts."""

TROUBLE_KEPT = 0.5
"""The share of a moment's failure count that outlives a restart."""


class AddressSearch(Search[Ints]):
    """Takes a compressed problem sorted by start, whose live size never exceeds the capacity."""

    failures_per_restart = 100
    nodes_per_item = 6

    def __init__(self, items: Sequence[Item[int]], pinned: dict[int, int], capacity: int) -> None:
        super().__init__(len(items))
        self._items, self._pinned, self._capacity = items, pinned, capacity
        self._lower, self._upper, self._size = np.array(items, np.int64).T.copy()
        self._initial = np.array([pinned.get(block, 0) for block in range(len(items))], np.int64)
        self._highest = np.array([pinned.get(block, capacity) for block in range(len(items))], np.int64)
        self._meets = (self._lower[:, None] < self._upper) & (self._lower < self._upper[:, None])
        np.fill_diagonal(self._meets, False)
        self._ceiling = capacity
        self._low_ceiling = max(peak(items), int((self._initial + self._size).max()))
        self._conflicts: dict[int, _RecentConflicts] = defaultdict(lambda: _RecentConflicts(len(items), capacity))
        self._solved: dict[tuple[bytes, bytes], list[int]] = {}
        self._failures_at = np.zeros(duration(items) + 1)
        self._rank: list[float] = []
        self._by_slack = False

    def _begin(self, attempt: int) -> Subsearch[Ints]:
        """Longest lifetime first; later attempts also weigh size, and alternate between two kinds of valley."""
        length, size = (self._upper - self._lower).astype(float), self._size.astype(float)
        priorities = (length, length * size, size)
        self._rank = (-priorities[attempt // 2 % len(priorities)] * self._noise(attempt)).tolist()
        self._by_slack = attempt % 2 == 1
        self._failures_at *= TROUBLE_KEPT
        return self._attempt(aim_low=attempt // 2 % 2 == 1)

    def _attempt(self, aim_low: bool) -> Subsearch[Ints]:
        """Spare room hides a mistake until it is dear to undo, so a search for a lower packing often ends sooner."""
        while aim_low and self._low_ceiling < self._capacity:
            self._ceiling = self._low_ceiling
            if (yield self._step(self._initial)) is None:
                return None
            self._low_ceiling = (self._low_ceiling + self._capacity + 1) // 2
        self._ceiling = self._capacity
        return (yield self._step(self._initial))

    def _step(self, lowest: Ints) -> Subsearch[Ints]:
        """Place all the blocks that are present in `lowest`."""
        blocks = (lowest != ABSENT).nonzero()[0]
        if not len(blocks):
            return None
        start = self._lower[blocks[0]]
        lower, upper = self._lower[blocks] - start, self._upper[blocks] - start
        skyline = Skyline(lower, upper, self._size[blocks], lowest[blocks], self._ceiling)
        if (conflict := self._dead_end(lowest, skyline, start)) is not None:
            self._count_failure()
            return conflict
        breaks = (np.maximum.accumulate(upper)[:-1] <= lower[1:]).nonzero()[0] + 1
        if len(breaks):
            steps = self._each_part(lowest, np.split(blocks, breaks))
        else:
            trouble = 1 + self._failures_at[start : start + skyline.moments]
            moment, floor, slack = skyline.best_valley(trouble, self._by_slack)
            steps = self._branch(lowest, start + moment, floor, slack)
        del skyline  # Its table would otherwise be held at every depth of the recursion.
        return (yield from steps)

    def _dead_end(self, lowest: Ints, skyline: Skyline, start: int) -> Ints | None:
        """A conflict that shows without trying anything."""
        if self._pinned and (displaced := lowest > self._highest).any():
            block = displaced.argmax()
            return np.where(np.arange(len(lowest)) == block, self._highest + 1, ABSENT)
        if overflow := skyline.overflow():
            moment, level, size = overflow
            self._failures_at[start + moment] += 1
            return np.where(self._live(start + moment) & (lowest >= level), self._ceiling - size + 1, ABSENT)
        return self._conflicts[self._ceiling].refuting(lowest)

    def _each_part(self, lowest: Ints, parts: list[Ints]) -> Subsearch[Ints]:
        """Solve sets of blocks that no longer meet, the most troublesome first. Solutions outlive restarts."""
        parts.sort(key=lambda part: -self._failures_at[self._lower[part[0]] : self._upper[part].max()].max())
        for part in parts:
            key = (part.tobytes(), lowest[part].tobytes())
            if key not in self._solved:
                alone = np.full_like(lowest, ABSENT)
                alone[part] = lowest[part]
                if (conflict := (yield self._step(alone))) is not None:
                    return conflict
                self._solved[key] = [self.positions[block] for block in part]
            for block, offset in zip(part, self._solved[key], strict=True):
                self.positions[block] = offset
        return None

    def _branch(self, lowest: Ints, moment: int, floor: int, slack: int) -> Subsearch[Ints]:
        """Try each block that could lie on the floor at `moment`, and then leaving the floor bare."""
        present = lowest != ABSENT
        live = self._live(moment) & present
        candidates = (live & (lowest == floor)).nonzero()[0].tolist()
        pins = [block for block in candidates if block in self._pinned]
        candidates = pins or sorted(candidates, key=self._rank.__getitem__)
        reason = np.full_like(lowest, ABSENT)
        reason[candidates] = floor
        # Of blocks with the same lifetime and size, one stands for all.
        for block in {self._items[block]: block for block in candidates}.values():
            self.positions[block] = floor
            after = np.where(self._meets[block] & present, np.maximum(lowest, floor + self._size[block]), lowest)
            after[block] = ABSENT
            conflict = yield self._step(after)
            if conflict is None or not (lifted := conflict > lowest).any():
                return conflict
            # A block was lifted over this one only because it had no room beneath it.
            reason = np.maximum(reason, np.where(lifted, np.maximum(floor + 1 - self._size, 0), conflict))
        if slack and not pins:
            conflict = yield self._step(self._off_the_floor(lowest, live, candidates))
            if conflict is None or not (conflict > lowest).any():
                return conflict
            reason = np.maximum(reason, np.minimum(conflict, lowest))
            # How high the candidates were lifted depended on what they might have come to rest on.
            needed = conflict[candidates].max() - np.where(live, 0, self._size)
            supports = (reason != ABSENT) & self._meets[candidates].any(axis=0)
            reason = np.where(supports, np.maximum(reason, np.minimum(lowest, needed)), reason)
        elif not pins:
            reason = np.maximum(reason, np.where(live, np.minimum(lowest, floor + 1), ABSENT))
        self._conflicts[self._ceiling].add(reason)
        return reason

    def _off_the_floor(self, lowest: Ints, live: NDArray[np.bool_], candidates: list[int]) -> Ints:
        """Lift each candidate to the lowest top of a block it meets: any packing can settle until none floats."""
        meets = self._meets[candidates]
        tops = np.where(lowest != ABSENT, lowest + self._size, self._ceiling)
        higher = live.copy()
        higher[candidates] = False
        # Whatever ends up lowest at this moment was higher already, or rests on a block of another moment.
        new_floor = min(
            lowest[higher].min(initial=self._ceiling), tops[meets.any(axis=0) & ~live].min(initial=self._ceiling)
        )
        tops[candidates] = new_floor + self._size[candidates]
        after = lowest.copy()
        after[candidates] = np.where(meets, tops, self._ceiling).min(axis=1, initial=self._ceiling)
        return after

    def _live(self, moment: int) -> NDArray[np.bool_]:
        live: NDArray[np.bool_] = (self._lower <= moment) & (moment < self._upper)
        return live


class _RecentConflicts:
    def __init__(self, blocks: int, capacity: int) -> None:
        # The narrowest type that holds an offset, since comparing the rows is much of a node's cost.
        self._rows = np.empty((CONFLICTS_KEPT, blocks), np.min_scalar_type(-capacity - 1))
        self._added = 0

    def add(self, conflict: Ints) -> None:
        self._rows[self._added % CONFLICTS_KEPT] = conflict
        self._added += 1

    def refuting(self, lowest: Ints) -> Ints | None:
        rows = self._rows[: self._added]
        matches = np.flatnonzero((rows <= lowest.astype(rows.dtype)).all(axis=1))
        return np.array(rows[matches[0]], np.int64) if len(matches) else None

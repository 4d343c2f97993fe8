"""The view of a half-built packing from which the address search prunes and branches."""

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]


class Skyline:
    """Unplaced blocks, each with the lowest offset still open to it, seen moment by moment.

    Time starts at 0. Arrays over time end with one moment at which nothing is live.
    """

    def __init__(self, lower: Ints, upper: Ints, size: Ints, lowest: Ints, capacity: int) -> None:
        self._lower, self._upper, self._lowest, self._capacity = lower, upper, lowest, capacity
        self._levels = np.array(sorted(set(lowest.tolist())))
        self.moments = int(upper.max()) + 1
        # Lifetimes are entered as a step up and a step down, so no table of blocks by moments is ever built.
        row = self._levels.searchsorted(lowest) * self.moments
        steps = np.zeros(len(self._levels) * self.moments, np.int64)
        np.add.at(steps, row + lower, size)
        np.subtract.at(steps, row + upper, size)
        # For each level and moment, the total size of the live blocks that cannot start below that level.
        self._above = steps.cumsum().reshape(-1, self.moments)[::-1].cumsum(axis=0)[::-1]

    def overflow(self) -> tuple[int, int, int] | None:
        """The worst (moment, level, size), if any, at which the size that must lie above a level does not fit."""
        top = self._above + self._levels[:, None]
        row, moment = divmod(int(top.argmax()), self.moments)
        if top[row, moment] <= self._capacity:
            return None
        return moment, int(self._levels[row]), int(self._above[row, moment])

    def best_valley(self, trouble: NDArray[np.float64], by_slack: bool) -> tuple[int, int, int]:
        """The (moment, floor, slack) to branch on: a forced one, or else the most constrained for its `trouble`.

        Only valleys qualify, for there no unplaced block could still go beneath one that is laid on the floor.
        """
        live = self._above[0]
        floor = self._levels[(self._above == live).sum(axis=0) - 1]
        floor[live == 0] = self._capacity + 1
        slack = self._capacity - floor - live
        on_floor = self._lowest == floor[self._lower]
        starts = np.bincount(self._lower[on_floor], minlength=self.moments)
        ends = np.bincount(self._upper[on_floor], minlength=self.moments)
        options = (starts - ends).cumsum() + (slack > 0)
        score = np.where(options == 1, 0, (slack + 1 if by_slack else options) / trouble)
        moment = int(np.where(_valleys(floor), score, np.inf).argmin())
        return moment, int(floor[moment]), int(slack[moment])


def _valleys(floor: Ints) -> NDArray[np.bool_]:
    """The moments in flat stretches that have higher ground on both sides."""
    slope = floor[1:] - floor[:-1]
    ends = slope.nonzero()[0]
    valleys = np.zeros(len(floor), np.bool_)
    start, fell = 0, True
    for end, rises in zip(ends.tolist(), (slope[ends] > 0).tolist(), strict=True):
        if fell and rises:
            valleys[start : end + 1] = True
        start, fell = end + 1, not rises
    return valleys

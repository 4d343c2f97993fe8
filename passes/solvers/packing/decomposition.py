"""The way from a large packing problem to small searches, for addresses and for boxes alike."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, Generic

import numpy as np

from npu.passes.solvers.packing.backtracking import Budget, Outcome, Search
from npu.passes.solvers.packing.lifetimes import Item, Shape, canonical, compress, independent_groups

WINDOWS = (32, 128, 512)
"""How many items a search may move, in the order tried. A node's cost grows with this, not with the problem."""

MAX_ITEMS = 2048
"""The most that a search takes on, pinned items included: its memory grows with the square."""


class Space(ABC, Generic[Shape]):
    """Somewhere to put things. Positions in it are numbered, and the problems it is given are compressed."""

    @abstractmethod
    def greedy(self, items: Sequence[Item[Shape]]) -> dict[int, int]:
        """The positions, by index, of as many items as fit without backtracking."""

    @abstractmethod
    def search(self, items: Sequence[Item[Shape]], pinned: dict[int, int]) -> Search[Any]:
        """A search for positions in which the `pinned` items keep theirs."""


def place(items: Sequence[Item[Shape]], space: Space[Shape], budget: Budget) -> tuple[Outcome, list[int]]:
    """Find a position for every item. The positions mean something only if the outcome is `FOUND`."""
    copies: dict[tuple[Item[Shape], ...], list[list[int]]] = {}
    for group in independent_groups(items):
        problem, order = canonical([items[index] for index in group])
        copies.setdefault(problem, []).append([group[index] for index in order])
    positions = [0] * len(items)
    # Small problems go first: they are the likeliest to prove, cheaply, that the whole is impossible.
    for problem in sorted(copies, key=lambda problem: (len(problem), problem)):
        placed = space.greedy(problem)
        if len(placed) < len(problem) and (outcome := _repair(problem, placed, space, budget)) is not Outcome.FOUND:
            return outcome, []
        for copy in copies[problem]:
            for index, original in enumerate(copy):
                positions[original] = placed[index]
    return Outcome.FOUND, positions


def _repair(items: Sequence[Item[Shape]], placed: dict[int, int], space: Space[Shape], budget: Budget) -> Outcome:
    """Complete `placed`, by searching ever wider windows of time around each item that it lacks."""
    lifetimes = np.array([(lower, upper) for lower, upper, _ in items])
    for missing in range(len(items)):
        if missing in placed:
            continue
        if budget.nodes <= 0:
            return Outcome.NOT_FOUND
        for free, around, widest in _windows(lifetimes, missing):
            window = sorted(free + [index for index in around if index in placed])
            if len(window) > MAX_ITEMS:
                return Outcome.NOT_FOUND
            stays = set(around)
            pinned = {at: placed[index] for at, index in enumerate(window) if index in stays}
            search = space.search(compress([items[index] for index in window]), pinned)
            outcome = search.solve(budget, budget.nodes if widest else search.nodes_per_item * len(window))
            if outcome is Outcome.FOUND:
                placed.update(zip(window, search.positions, strict=True))
                break
            # With pins, the fault may lie in where they are; without, a part of the problem is itself impossible.
            if outcome is Outcome.IMPOSSIBLE and not pinned:
                return outcome
        else:
            return Outcome.NOT_FOUND
    return Outcome.FOUND


def _windows(lifetimes: np.ndarray, centre: int) -> Iterator[tuple[list[int], list[int], bool]]:
    """For each window: the items inside it, the others that are live during it, and whether it is the last."""
    lower, upper = lifetimes.T
    # How far the centre's lifetime must stretch to contain each other one. The centre itself sorts first.
    stretch = np.maximum(lower[centre] - lower, upper - upper[centre])
    stretch[centre] = stretch.min() - 1
    nearest = np.argsort(stretch, kind="stable")
    for width in WINDOWS:
        if len(nearest) <= 2 * width:
            yield nearest.tolist(), [], True
            return
        free, others = nearest[:width], nearest[width:]
        around = others[(lower[others] < upper[free].max()) & (upper[others] > lower[free].min())]
        yield free.tolist(), around.tolist(), width == WINDOWS[-1]

"""What the address search and the box search share: outcomes, budgets, restarts and recursion."""

import random
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from enum import Enum
from typing import ClassVar, Generic, TypeAlias, TypeVar

ORDER_NOISE = 0.5
"""After the first attempt each item's priority is scaled by a random factor within 1 +- this."""

Conflict = TypeVar("Conflict")

Subsearch: TypeAlias = Generator["Subsearch[Conflict]", Conflict | None, Conflict | None]
"""A recursive call, which ends in None for success or else in the reason why it failed.

It calls itself as `conflict = yield self._step(...)`. The stack is then a list, and may be of any depth.
"""


class Outcome(Enum):
    FOUND = "found"
    IMPOSSIBLE = "impossible"
    """Proved: no budget would help."""
    NOT_FOUND = "not found"
    """The search gave up; a placement may or may not exist."""


@dataclass
class Budget:
    """Search nodes still to spend. Unlike seconds, they give the same answer on every machine."""

    nodes: int


class Search(ABC, Generic[Conflict]):
    """A complete backtracking search, restarted in new orders because an early mistake can take ages to undo."""

    failures_per_restart: ClassVar[int]
    """How many dead ends the shortest attempts may meet."""

    nodes_per_item: ClassVar[int]
    """The effort that a window deserves before a wider one takes over."""

    def __init__(self, count: int) -> None:
        self.positions = [0] * count
        """The answer, once `solve` has returned `FOUND`."""
        self._failures_left = 0
        self._random = random.Random(0)

    @abstractmethod
    def _begin(self, attempt: int) -> Subsearch[Conflict]:
        """Choose the order for an attempt, and return its first step."""

    def solve(self, budget: Budget, limit: int) -> Outcome:
        """Search for at most `limit` nodes, and take those spent out of `budget`."""
        reserve = max(budget.nodes - limit, 0)
        for attempt, length in enumerate(_luby()):
            self._failures_left = length * self.failures_per_restart
            stack = [self._begin(attempt)]
            conflict: Conflict | None = None
            while stack and budget.nodes > reserve and self._failures_left > 0:
                try:
                    stack.append(stack[-1].send(conflict))
                    conflict = None
                    budget.nodes -= 1
                except StopIteration as returned:
                    stack.pop()
                    conflict = returned.value
            if not stack:
                return Outcome.FOUND if conflict is None else Outcome.IMPOSSIBLE
            if budget.nodes <= reserve:
                break
        return Outcome.NOT_FOUND

    def _count_failure(self) -> None:
        self._failures_left -= 1

    def _noise(self, attempt: int) -> list[float]:
        """A factor for each item's priority. `random()` is the one method that Python keeps the same for ever."""
        spread = ORDER_NOISE if attempt else 0.0
        return [1 + spread * (2 * self._random.random() - 1) for _ in self.positions]


def _luby() -> Iterator[int]:
    """1, 1, 2, 1, 1, 2, 4, ...: equal effort on attempts of every length, so the search stays complete."""
    run, length = 1, 1
    while True:
        yield length
        run, length = (run + 1, 1) if run & -run == length else (run, 2 * length)

"""The three costs of a tiling, and the Lagrangian relaxation that trades them against each other.

Traffic is the objective. Recomputation has a cap, and steps cost compile time and code size. Both limits are on the
whole graph, so they are relaxed: for each pair of multipliers (a, b), the partitioner minimises

    traffic + a * steps + b * recomputed

which is a sum over fusion groups. Of the resulting plans that keep the cap, the best under `Objective` is taken.
"""

from collections.abc import Callable
from itertools import product
from typing import NamedTuple

import numpy as np

from npu.passes.tiling.bounds import Tiling
from npu.passes.tiling.partition import Cost
from npu.passes.tiling.regions import Floats

_BYTES_PER_STEP = (8, 256, 2048, 8192, 32768)
_BYTES_PER_MAC = (1e-6, 1 / 4_000, 1 / 400, 1 / 80, 1 / 16, 1e6)
MULTIPLIERS = np.array([(1, step, mac) for step, mac in product(_BYTES_PER_STEP, _BYTES_PER_MAC)])
"""Rows of (1, a, b), to weigh a `Cost`. The last recomputes nothing if it can help it."""


class CandidateCosts(NamedTuple):
    """The best candidate tiling of one group under each row of `MULTIPLIERS`, with its `Cost` and its weighted sum."""

    costs: Floats
    lagrangians: Floats
    tiling: Callable[[int], Tiling]

    @staticmethod
    def best_of(costs: Floats, tiling: Callable[[int], Tiling]) -> "CandidateCosts":
        """`costs` has a row for each candidate, and `tiling` gives the candidate of a row."""
        lagrangians = MULTIPLIERS @ costs.T
        best = lagrangians.argmin(1)
        return CandidateCosts(costs[best], lagrangians.min(1), lambda multiplier: tiling(int(best[multiplier])))


_PER_STEP, _PER_STEP_SQUARED = 5e-6, (5e-8, 5e-8, 2e-9)
"""What steps are worth, as a fraction of the traffic; the second by effort. Two thousand of them add a fifth."""
_SMALL_GRAPH = 32
"""In nodes. A larger graph is allowed steps in proportion."""
_PER_RECOMPUTATION = 0.02
"""Enough that nothing is recomputed for no gain."""


class Objective(NamedTuple):
    """Scores whole plans. Everything is relative to traffic, so a plan near the compulsory bytes stays near them.

        (compulsory + traffic) * (1 + _PER_STEP * s + _PER_STEP_SQUARED * s^2 + _PER_RECOMPUTATION * recomputed / macs)

    where s is the steps for each `_SMALL_GRAPH` nodes.
    """

    compulsory: int
    macs: int
    nodes: int
    effort: int
    seconds: Cost | None = None
    """The time of one byte, one step and one MAC. If it is given, time is the objective."""

    def scores(self, costs: Floats) -> Floats:
        if self.seconds:
            return np.asarray((costs + Cost(self.compulsory, 0, self.macs)) @ self.seconds)
        traffic, steps, recomputed = costs.T
        steps = steps / max(1, self.nodes / _SMALL_GRAPH)
        effort = _PER_STEP * steps + _PER_STEP_SQUARED[self.effort] * steps**2
        return np.asarray(
            (self.compulsory + traffic) * (1 + effort + _PER_RECOMPUTATION * recomputed / max(1, self.macs))
        )


UNTILED = CandidateCosts.best_of(np.array([Cost(0, 1, 0)], float), lambda row: Tiling())

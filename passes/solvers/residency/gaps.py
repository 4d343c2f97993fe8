"""Which buffers stay on chip between their uses.

Under a cost in bytes nothing is lost by evicting straight after one use and fetching just before the next, so there
is one decision for each gap between uses. This file finds the gaps, and turns the decisions into a plan.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from npu.passes.solvers.placement.plan import LiveRange, Origin, PlacementPlan, Problem, Spill
from npu.passes.solvers.residency.cover import CLEAN, Cover, Ints, Mask, load
from npu.passes.solvers.residency.eviction import greedy


class Gap(NamedTuple):
    """`buffer` is idle on `core` between the steps `after` and `before`. Evicting it there costs `fetch` bytes."""

    buffer: int
    core: int
    after: int
    before: int
    version: int
    fetch: int


class GapAnalysis:
    """The gaps of a problem whose steps have their cores. All writers of a buffer share a core, its home.

    Another core gets its copy when it first reads a version: from home if it is still there, else from DRAM. That
    costs the same either way, and `crossing` has the total. Holding a buffer at home only to send it later is
    therefore a gap whose eviction costs a store and no fetch.
    """

    def __init__(self, problem: Problem, cores: Sequence[int] | None = None) -> None:
        self.problem = problem
        self.cores = [0] * len(problem.steps) if cores is None else cores
        self.gaps: list[Gap] = []
        self.crossing = 0
        self._find_gaps()

    def _find_gaps(self) -> None:
        buffers = self.problem.buffers
        last_use: list[dict[int, int]] = [{} for _ in buffers]  # by core, home first
        version = [CLEAN] * len(buffers)
        versions = 0
        last_send: dict[int, int] = {}
        for step, (core, touched) in enumerate(zip(self.cores, self.problem.touched, strict=True)):
            for buffer in touched:
                uses, size = last_use[buffer], buffers[buffer].size
                if core in uses:
                    self.gaps.append(Gap(buffer, core, uses[core], step, version[buffer], size))
                elif uses:
                    self.crossing += size
                    last_send[buffer] = step
                uses[core] = step
            for buffer in self.problem.steps[step].writes:
                last_use[buffer] = {core: step}
                version[buffer] = versions
                versions += 1
        for buffer, step in last_send.items():
            home, after = next(iter(last_use[buffer].items()))
            if after < step and not buffers[buffer].clean:
                self.gaps.append(Gap(buffer, home, after, step, version[buffer], 0))

    def _unreduced(self) -> Cover:
        """One row for each step on each core: the cores' timelines are laid end to end."""
        problem, steps = self.problem, len(self.problem.steps)
        granules = problem.granules
        buffer, core, after, before, version, fetch = np.array(self.gaps, np.int64).reshape(-1, len(Gap._fields)).T
        start, stop = core * steps + after + 1, core * steps + before
        size = np.array(granules, np.int64)[buffer]
        store = np.array([0 if each.clean else each.size for each in problem.buffers], np.int64)[buffer]
        demand = load(start, stop, size, problem.cores * steps)
        running = np.array(self.cores, np.int64) * steps + np.arange(steps)
        demand[running] += np.array([sum(granules[each] for each in touched) for touched in problem.touched], np.int64)
        return Cover(demand - problem.room, start, stop, size, fetch, version, store)

    def peak(self) -> int:
        """The most bytes that a core holds when nothing is evicted."""
        room = self.problem.room
        return (int(self._unreduced().excess.max(initial=-room)) + room) * self.problem.granule

    def cover(self) -> tuple[Cover, Ints]:
        """The decisions that matter, and their indices in `gaps`. There are none when everything fits."""
        everything = np.ones(len(self.gaps), np.bool_)
        return self._unreduced().restrict(free=everything, evicted=~everything)

    def plan(self, evicted: Mask, bound: int) -> PlacementPlan:
        """The live ranges and spills, without addresses, that follow from evicting these of the `gaps`."""
        kept_until = {
            (gap.buffer, gap.core, gap.after): gap.before
            for gap, leaves in zip(self.gaps, evicted.tolist(), strict=True)
            if not leaves
        }
        live_ranges: list[LiveRange] = []
        spills: set[Spill] = set()
        latest: list[dict[int, LiveRange]] = [{} for _ in self.problem.buffers]  # by core, home first
        written: dict[int, int] = {}
        for step, (core, touched) in enumerate(zip(self.cores, self.problem.touched, strict=True)):
            for buffer in touched:
                live_range = latest[buffer].get(core)
                if live_range is None or live_range.last < step:
                    origin = _origin(self.problem.buffers[buffer].clean, latest[buffer], core, step)
                    live_range = latest[buffer][core] = LiveRange(buffer, core, step, step, origin)
                    live_ranges.append(live_range)
                    if origin is Origin.FILL:
                        spills.add(Spill(written[buffer], buffer))
                live_range.last = kept_until.get((buffer, core, step), step)
            for buffer in self.problem.steps[step].writes:
                latest[buffer] = {core: latest[buffer][core]}
                written[buffer] = step
        return PlacementPlan(self.problem, self.cores, live_ranges, sorted(spills), bound)


def _origin(clean: bool, earlier: dict[int, LiveRange], core: int, step: int) -> Origin:
    if clean:
        return Origin.RELOAD if earlier else Origin.LOAD
    if not earlier:
        return Origin.NEW
    at_home = next(iter(earlier.values()))
    return Origin.SEND if core not in earlier and at_home.last >= step else Origin.FILL


def peak(problem: Problem) -> int:
    """The bytes that one core needs to run the steps with no eviction."""
    return GapAnalysis(problem).peak()


def heuristic_cost(problem: Problem, cores: Sequence[int] | None = None) -> int:
    """The objective of a quick plan, for comparing orders or cores. Raises `StepTooLargeError` if there is no plan."""
    problem.check_steps_fit()
    analysis = GapAnalysis(problem, cores)
    cover, _ = analysis.cover()
    return analysis.crossing + cover.cost(greedy(cover))

"""Cores, residency and addresses as one MILP. It suits small problems only, and is the baseline for `planner`.

Each use of a buffer has an address on each core, which lasts until the next use. The address is semi-continuous:
zero means DRAM, and anything else is one more than an offset in granules. Nothing moves on chip.
"""

from bisect import bisect_right
from dataclasses import dataclass
from itertools import combinations, pairwise, permutations

import numpy as np

from npu.passes.solvers.highs import Kind, Model
from npu.passes.solvers.multicore.assignment import Partitioning
from npu.passes.solvers.placement.plan import PlacementPlan, Problem
from npu.passes.solvers.residency.cover import Ints
from npu.passes.solvers.residency.gaps import GapAnalysis

# Each pair of uses that may share a core needs a binary for which of the two lies lower.
MAX_PAIRS = 600
# HiGHS refuses semi-continuous variables with a larger bound.
MAX_ROOM = 100_000
NODES = 20_000


class ExactModelError(ValueError):
    """The problem is beyond the exact model. The message says how."""


@dataclass(frozen=True, eq=False)
class _Use:
    """A step touches a buffer. The arrays hold one variable for each core."""

    buffer: int
    step: int
    writes: bool
    runs: Ints  # the step runs here
    present: Ints  # the buffer is here during the step
    held: Ints  # and stays until its next use
    address: Ints


class ExactModel:
    def __init__(self, problem: Problem) -> None:
        problem.check_steps_fit()
        _check_size(problem)
        self.problem = problem
        self.model = Model()
        self.runs = self._add_cores()
        self.uses: list[list[_Use]] = [[] for _ in problem.buffers]
        for step, touched in enumerate(problem.touched):
            for buffer in touched:
                self.uses[buffer].append(self._add_use(buffer, step))
        for uses in filter(None, self.uses):
            self._add_holding(uses)
            self._add_transfers(uses)
        for step in range(len(problem.steps)):
            self._add_sharing(step)

    def solve(self) -> PlacementPlan:
        if not self.problem.steps:
            return PlacementPlan(self.problem, [], [], [], bound=0)
        values, bound = self.model.solve(NODES)
        if values is None:
            raise ExactModelError(f"the exact model found no plan in {NODES} nodes")
        chosen = values.round().astype(np.int64)
        analysis = GapAnalysis(self.problem, chosen[self.runs].argmax(axis=1).tolist())
        evicted = [
            not all(chosen[use.held[gap.core]] for use in self.uses[gap.buffer] if gap.after <= use.step < gap.before)
            for gap in analysis.gaps
        ]
        plan = analysis.plan(np.array(evicted, np.bool_), bound)
        for live_range in plan.live_ranges:
            address = self._latest_use(live_range.buffer, live_range.first).address[live_range.core]
            live_range.offset = (int(chosen[address]) - 1) * self.problem.granule
        return plan

    def _add_cores(self) -> Ints:
        """A variable for each step and core, shared by the steps of a job."""
        partitioning, model = Partitioning(self.problem), self.model
        runs = model.add_variables(np.zeros((len(partitioning.work), self.problem.cores)))
        for job, choices in enumerate(runs):
            # The cores are alike, so no job needs a core beyond its own number.
            model.require(dict.fromkeys(choices, 1), 1, 1)
            model.require(dict.fromkeys(choices[: job + 1], 1), lower=1)
        for jobs in runs.T:
            model.require(dict(zip(jobs, partitioning.work, strict=True)), upper=partitioning.limit)
        return runs[partitioning.job_of_step]

    def _add_use(self, buffer: int, step: int) -> _Use:
        model, free = self.model, np.zeros(self.problem.cores)
        highest = self.problem.room - self.problem.granules[buffer] + 1
        writes = buffer in self.problem.steps[step].writes
        address = model.add_variables(free, Kind.SEMI_INTEGER, 1, highest)
        use = _Use(buffer, step, writes, self.runs[step], model.add_variables(free), model.add_variables(free), address)
        for core in range(self.problem.cores):
            model.require({use.address[core]: 1, use.present[core]: -1}, lower=0)
            model.require({use.address[core]: 1, use.present[core]: -highest}, upper=0)
            model.require({use.present[core]: 1, use.runs[core]: -1}, lower=0)
            model.require({use.present[core]: 1, use.held[core]: -1}, lower=0)
        return use

    def _add_holding(self, uses: list[_Use]) -> None:
        """A buffer arrives only where a step needs it, keeps its address while held, and a write voids other copies."""
        model, room = self.model, self.problem.room
        for core in range(self.problem.cores):
            model.require({uses[0].present[core]: 1, uses[0].runs[core]: -1}, upper=0)
            for earlier, later in pairwise(uses):
                carried = {} if later.writes else {earlier.held[core]: -1}
                model.require({later.present[core]: 1, later.runs[core]: -1, **carried}, upper=0)
                for one, other in permutations((earlier, later)):
                    terms = {one.address[core]: 1, other.address[core]: -1, earlier.held[core]: room}
                    model.require(terms | {later.present[core]: room}, upper=2 * room)

    def _add_transfers(self, uses: list[_Use]) -> None:
        """Every arrival but the first costs the buffer's size, and so does storing a version."""
        model, (size, clean) = self.model, self.problem.buffers[uses[0].buffer]
        version: list[_Use] = []  # its uses so far, from the write on
        stored = -1
        for before, use in pairwise(uses):
            if before.writes:
                version, stored = [], model.add_variables(size).item()
            version.append(before)
            for core, arrives in enumerate(model.add_variables(np.full(self.problem.cores, size))):
                model.require({arrives: 1, use.runs[core]: -1, before.held[core]: 1}, lower=0)
                if clean:
                    continue
                # It comes from DRAM if it has been on this core before, or if its home has let it go.
                for earlier in version:
                    model.require({stored: 1, arrives: -1, earlier.runs[core]: -1}, lower=-1)
                for home, wrote in enumerate(version[0].runs):
                    model.require({stored: 1, arrives: -1, wrote: -1, before.held[home]: 1}, lower=-1)

    def _add_sharing(self, step: int) -> None:
        """Buffers that are on a core together during `step` do not overlap."""
        granules, room = self.problem.granules, self.problem.room
        live = [
            self._latest_use(buffer, step)
            for buffer, uses in enumerate(self.uses)
            if uses and uses[0].step <= step <= uses[-1].step
        ]
        for core in range(self.problem.cores):
            here = {use: (use.present if use.step == step else use.held)[core] for use in live}
            # The pairs imply this, but their relaxation does not.
            self.model.require({here[use]: granules[use.buffer] for use in live}, upper=room)
            for one, other in combinations(live, 2):
                if step in (one.step, other.step):  # else the pair met at an earlier step
                    self._add_pair(one, other, core, {here[one]: room + 1, here[other]: room + 1})

    def _add_pair(self, one: _Use, other: _Use, core: int, both_here: dict[int, int]) -> None:
        granules, big = self.problem.granules, self.problem.room + 1
        one_is_lower = self.model.add_variables(0).item()
        below = {one.address[core]: 1, other.address[core]: -1, one_is_lower: big}
        above = {other.address[core]: 1, one.address[core]: -1, one_is_lower: -big}
        self.model.require(below | both_here, upper=3 * big - granules[one.buffer])
        self.model.require(above | both_here, upper=2 * big - granules[other.buffer])

    def _latest_use(self, buffer: int, step: int) -> _Use:
        uses = self.uses[buffer]
        return uses[bisect_right(uses, step, key=lambda use: use.step) - 1]


def _check_size(problem: Problem) -> None:
    if problem.room >= MAX_ROOM:
        raise ExactModelError(f"the exact model takes fewer than {MAX_ROOM} addresses, and there are {problem.room}")
    last = {buffer: step for step, touched in enumerate(problem.touched) for buffer in touched}
    live: set[int] = set()
    pairs = 0
    for step, touched in enumerate(problem.touched):
        live.update(touched)
        pairs += problem.cores * sum(len(live) - 1 - counted for counted in range(len(touched)))
        live.difference_update(buffer for buffer in touched if last[buffer] == step)
    if pairs > MAX_PAIRS:
        raise ExactModelError(f"the exact model takes at most {MAX_PAIRS} pairs of live buffers, and there are {pairs}")

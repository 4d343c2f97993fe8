"""Which core runs each step: few bytes between cores, and no core with more than its share of the work.

Steps that write the same buffer form one job, which stays on one core. A version of a buffer costs its size for each
core beyond the first that touches it, so this is the partitioning of a hypergraph whose nets are the versions.
"""

import heapq
import math
from collections.abc import Iterator, Sequence
from itertools import product

from npu.passes.solvers.placement.plan import Problem

# Gains fall off quickly from one round of refinement to the next.
MAX_ROUNDS = 4
# A round gives up after this many moves in a row that bring no new best.
MAX_FRUITLESS_MOVES = 50
# A byte that does not fit is written out and read back.
TRANSFERS_PER_SPILL = 2


class Partitioning:
    """An assignment gives a core to each job; `step_cores` spreads it over the steps."""

    def __init__(self, problem: Problem) -> None:
        self.cores, self.capacity = problem.cores, problem.capacity
        self.job_of_step = _jobs(problem)
        self.work = [0] * (max(self.job_of_step, default=-1) + 1)
        for job, step in zip(self.job_of_step, problem.steps, strict=True):
            self.work[job] += step.work
        self.nets = [(size, jobs) for size, jobs in _versions(problem, self.job_of_step) if len(jobs) > 1]
        self.nets_of_job: list[list[int]] = [[] for _ in self.work]
        for net, (_, jobs) in enumerate(self.nets):
            for job in jobs:
                self.nets_of_job[job].append(net)
        # Jobs are indivisible, so the limit gives way to what a plain balancing of them reaches.
        share = math.floor(sum(self.work) * min(1 + problem.balance, self.cores) / self.cores)
        self.limit = max(share, *self._loads(self._heaviest_first()))

    def step_cores(self, assignment: Sequence[int]) -> list[int]:
        return [assignment[job] for job in self.job_of_step]

    def crossing(self, assignment: Sequence[int]) -> int:
        return sum(size * (len({assignment[job] for job in jobs}) - 1) for size, jobs in self.nets)

    def all_assignments(self) -> Iterator[Sequence[int]]:
        """Every balanced assignment with the first job on the first core; the cores are alike."""
        choices = [range(self.cores if job else 1) for job in range(len(self.work))]
        return filter(self.is_balanced, product(*choices))

    def good_assignments(self) -> list[Sequence[int]]:
        """A few balanced assignments. Refinement sees only the crossing bytes, so its starts are included too."""
        starts = list(filter(self.is_balanced, [self._in_stretches(), self._by_affinity()])) or [self._heaviest_first()]
        return [*map(self._refine, starts), *starts]

    def _loads(self, assignment: Sequence[int]) -> list[int]:
        loads = [0] * self.cores
        for core, work in zip(assignment, self.work, strict=True):
            loads[core] += work
        return loads

    def is_balanced(self, assignment: Sequence[int]) -> bool:
        return max(self._loads(assignment)) <= self.limit

    def _heaviest_first(self) -> list[int]:
        assignment, loads = [0] * len(self.work), [0] * self.cores
        for job in sorted(range(len(self.work)), key=lambda job: -self.work[job]):
            core = assignment[job] = loads.index(min(loads))
            loads[core] += self.work[job]
        return assignment

    def _in_stretches(self) -> list[int]:
        """Consecutive jobs together, as in a pipeline."""
        assignment, done, total = [], 0, sum(self.work) + 1
        for work in self.work:
            assignment.append((done + work // 2) * self.cores // total)
            done += work
        return assignment

    def _by_affinity(self) -> list[int]:
        """Each job goes where its data is, unless memory is full there, and else to the idlest core."""
        assignment, loads, live = [], [0] * self.cores, [0] * self.cores
        holders: list[set[int]] = [set() for _ in self.nets]
        for job, (work, nets) in enumerate(zip(self.work, self.nets_of_job, strict=True)):
            added = [sum(self.nets[net][0] for net in nets if core not in holders[net]) for core in range(self.cores)]
            overflow = [min(max(held + more - self.capacity, 0), more) for held, more in zip(live, added, strict=True)]
            *_, core = min(
                (load + work > self.limit, added[core] + TRANSFERS_PER_SPILL * overflow[core], load, core)
                for core, load in enumerate(loads)
            )
            assignment.append(core)
            loads[core] += work
            live[core] += added[core]
            for net in nets:
                holders[net].add(core)
                size, jobs = self.nets[net]
                for holder in holders[net] if jobs[-1] == job else ():
                    live[holder] -= size
        return assignment

    def _refine(self, assignment: list[int]) -> list[int]:
        for _ in range(MAX_ROUNDS):
            improved = _Round(self, assignment, self._loads(assignment)).run()
            if improved == assignment:
                break
            assignment = improved
        return assignment


class _Round:
    """One round of Fiduccia and Mattheyses: move each job at most once, even at a loss, and keep the best prefix."""

    def __init__(self, partitioning: Partitioning, assignment: list[int], loads: list[int]) -> None:
        self.graph = partitioning
        self.assignment = list(assignment)
        self.loads = loads
        self.pins = [[0] * partitioning.cores for _ in partitioning.nets]  # jobs of each net on each core
        for pins, (_, jobs) in zip(self.pins, partitioning.nets, strict=True):
            for job in jobs:
                pins[assignment[job]] += 1
        self.queue: list[tuple[int, int, int]] = []
        for job in range(len(assignment)):
            self._enqueue(job)

    def run(self) -> list[int]:
        came_from: dict[int, int] = {}
        total = best_total = best_length = 0
        while self.queue and len(came_from) - best_length < MAX_FRUITLESS_MOVES:
            change, job, core = heapq.heappop(self.queue)
            stale = job in came_from or change != self._change(job, core)
            if stale or self.loads[core] + self.graph.work[job] > self.graph.limit:
                continue
            came_from[job] = self.assignment[job]
            self._move(job, core)
            total += change
            if total < best_total:
                best_total, best_length = total, len(came_from)
        for job, core in list(came_from.items())[best_length:]:
            self.assignment[job] = core
        return self.assignment

    def _change(self, job: int, core: int) -> int:
        """The rise in crossing bytes if `job` went to `core`."""
        here, nets = self.assignment[job], self.graph.nets
        return sum(
            nets[net][0] * ((self.pins[net][core] == 0) - (self.pins[net][here] == 1))
            for net in self.graph.nets_of_job[job]
        )

    def _enqueue(self, job: int) -> None:
        for core in range(self.graph.cores):
            if core != self.assignment[job]:
                heapq.heappush(self.queue, (self._change(job, core), job, core))

    def _move(self, job: int, core: int) -> None:
        here, self.assignment[job] = self.assignment[job], core
        self.loads[here] -= self.graph.work[job]
        self.loads[core] += self.graph.work[job]
        affected: dict[int, None] = {}
        for net in self.graph.nets_of_job[job]:
            pins = self.pins[net]
            pins[here] -= 1
            pins[core] += 1
            # Prices depend only on whether a core has none, one or more of a net's jobs.
            if pins[here] <= 1 or pins[core] <= 2:
                affected.update(dict.fromkeys(self.graph.nets[net][1]))
        for neighbour in affected:
            self._enqueue(neighbour)


def _jobs(problem: Problem) -> list[int]:
    """The job of each step, numbered in order of first appearance."""
    leader = list(range(len(problem.steps)))

    def find(step: int) -> int:
        while leader[step] != step:
            leader[step] = leader[leader[step]]
            step = leader[step]
        return step

    first_writer: dict[int, int] = {}
    for index, step in enumerate(problem.steps):
        for buffer in step.writes:
            leader[find(index)] = find(first_writer.setdefault(buffer, index))
    numbers: dict[int, int] = {}
    return [numbers.setdefault(find(step), len(numbers)) for step in range(len(leader))]


def _versions(problem: Problem, job_of_step: list[int]) -> Iterator[tuple[int, list[int]]]:
    """The size of each version of each buffer, and the jobs that touch it."""
    jobs: list[set[int]] = [set() for _ in problem.buffers]
    for job, step in zip(job_of_step, problem.steps, strict=True):
        for buffer in step.reads:
            jobs[buffer].add(job)
        for buffer in step.writes:
            yield problem.buffers[buffer].size, sorted(jobs[buffer])
            jobs[buffer] = {job}
    for each, last_jobs in zip(problem.buffers, jobs, strict=True):
        yield each.size, sorted(last_jobs)

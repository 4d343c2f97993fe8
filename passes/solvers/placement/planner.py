"""The planner in two steps: cores and residency first, by bytes alone, and then addresses."""

import random
from collections.abc import Sequence
from functools import cache

from npu.passes.solvers.multicore.assignment import Partitioning
from npu.passes.solvers.placement.addresses import assign_addresses
from npu.passes.solvers.placement.plan import PlacementPlan, Problem
from npu.passes.solvers.residency.gaps import GapAnalysis, heuristic_cost
from npu.passes.solvers.residency.milp import choose_residency

# Up to this many assignments of jobs to cores, all are considered.
ASSIGNMENTS_BY_EFFORT = {0: 1, 1: 512, 2: 8192}
# Beyond that they are searched at random, and pricing one walks all the steps. This is the total of steps walked.
ANNEALING_STEPS_BY_EFFORT = {0: 0, 1: 30_000, 2: 500_000}
# At first, annealing accepts a rise in cost of this many average buffers.
FIRST_TOLERANCE = 1.0


def place(problem: Problem, effort: int = 1, addresses: bool = True) -> PlacementPlan:
    """There is a plan whenever each step fits alone; otherwise this raises `StepTooLargeError`."""
    problem.check_steps_fit()
    plan = choose_residency(GapAnalysis(problem), effort) if problem.cores == 1 else _share_out(problem, effort)
    if addresses:
        assign_addresses(plan, effort)
    return plan


def _share_out(problem: Problem, effort: int) -> PlacementPlan:
    partitioning = Partitioning(problem)
    if problem.cores ** (len(partitioning.work) - 1) > ASSIGNMENTS_BY_EFFORT[effort]:
        cores = partitioning.step_cores(_anneal(problem, partitioning, effort))
        return choose_residency(GapAnalysis(problem, cores), effort)

    # The crossing bytes are a lower bound on the objective, so few assignments need their residency solved.
    first, *others = sorted(partitioning.all_assignments(), key=partitioning.crossing)
    best = choose_residency(GapAnalysis(problem, partitioning.step_cores(first)), effort)
    for assignment in others:
        if partitioning.crossing(assignment) >= best.objective:
            break
        plan = choose_residency(GapAnalysis(problem, partitioning.step_cores(assignment)), effort)
        best = min(best, plan, key=lambda plan: plan.objective)
    return best


def _anneal(problem: Problem, partitioning: Partitioning, effort: int) -> Sequence[int]:
    """The best of the partitioner's assignments, improved by a random walk that prices memory pressure too."""

    @cache
    def cost(assignment: tuple[int, ...]) -> int:
        return heuristic_cost(problem, partitioning.step_cores(assignment))

    best = current = min(map(tuple, partitioning.good_assignments()), key=cost)
    trials = ANNEALING_STEPS_BY_EFFORT[effort] // len(problem.steps)
    if trials < len(best):
        return best
    average = sum(buffer.size for buffer in problem.buffers) / len(problem.buffers)
    draw = random.Random(0).random  # the one method that Python keeps the same for ever
    for trial in range(trials):
        changed = list(current)
        for _ in range(1 + trial % 3):
            job = int(draw() * len(changed))
            changed[job] = (changed[job] + 1 + int(draw() * (problem.cores - 1))) % problem.cores
        ceiling = cost(current) + FIRST_TOLERANCE * average * (1 - trial / trials)
        promising = partitioning.is_balanced(changed) and partitioning.crossing(changed) <= ceiling
        if promising and cost(tuple(changed)) <= ceiling:
            current = tuple(changed)
            best = min(best, current, key=cost)
    return best

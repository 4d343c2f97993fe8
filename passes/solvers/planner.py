"""The planner in two steps: cores and residency first, by bytes alone, and then addresses."""

from npu.passes.solvers.addresses import assign_addresses
from npu.passes.solvers.cores import Partitioning
from npu.passes.solvers.plan import Plan, Problem
from npu.passes.solvers.residency import Timeline, heuristic_cost
from npu.passes.solvers.residency_milp import choose_residency

# Up to this many assignments of jobs to cores, all are considered.
ASSIGNMENTS_BY_EFFORT = {0: 1, 1: 512, 2: 8192}
EFFORTS = tuple(ASSIGNMENTS_BY_EFFORT)


def place(problem: Problem, effort: int = 1, addresses: bool = True) -> Plan:
    """There is a plan whenever each step fits alone; otherwise this raises `StepTooLargeError`."""
    problem.check_steps_fit()
    plan = choose_residency(Timeline(problem), effort) if problem.cores == 1 else _share_out(problem, effort)
    if addresses:
        assign_addresses(plan, effort)
    return plan


def _share_out(problem: Problem, effort: int) -> Plan:
    partitioning = Partitioning(problem)
    if problem.cores ** (len(partitioning.work) - 1) > ASSIGNMENTS_BY_EFFORT[effort]:
        candidates = map(partitioning.step_cores, partitioning.good_assignments())
        cores = min(candidates, key=lambda cores: heuristic_cost(problem, cores))
        return choose_residency(Timeline(problem, cores), effort)

    # The crossing bytes are a lower bound on the objective, so few assignments need their residency solved.
    first, *others = sorted(partitioning.all_assignments(), key=partitioning.crossing)
    best = choose_residency(Timeline(problem, partitioning.step_cores(first)), effort)
    for assignment in others:
        if partitioning.crossing(assignment) >= best.objective:
            break
        plan = choose_residency(Timeline(problem, partitioning.step_cores(assignment)), effort)
        best = min(best, plan, key=lambda plan: plan.objective)
    return best

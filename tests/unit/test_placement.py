"""The placement solvers against brute force, each other, and a replay of their plans."""

import subprocess
import sys
from dataclasses import replace

import highspy
import pytest

from npu.passes.solvers.multicore.assignment import Partitioning
from npu.passes.solvers.placement.exact import ExactModel, ExactModelError
from npu.passes.solvers.placement.plan import Buffer, Problem, Spill, Step, StepTooLargeError, Traffic
from npu.passes.solvers.placement.planner import place
from npu.passes.solvers.residency import milp as residency_milp
from npu.passes.solvers.residency.gaps import GapAnalysis, heuristic_cost, peak
from npu.passes.solvers.residency.milp import residency_model
from support.placement import GRANULE, brute_force, loads, random_problem, replay


def program(sizes, steps, room, clean="", **options):
    """Sizes in granules by letter, and steps such as `ab>c`."""
    names = list(sizes)
    buffers = [Buffer(size * GRANULE, name in clean) for name, size in sizes.items()]
    parsed = [Step(*(tuple(map(names.index, side)) for side in step.split(">"))) for step in steps.split()]
    return Problem(buffers, parsed, room * GRANULE, **options)


def in_granules(plan):
    assert replay(plan) == plan.objective
    return Traffic(*(amount // GRANULE for amount in plan.traffic))


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize(("cores", "steps"), [(1, 9), (2, 8)])
def test_exact_model_equals_brute_force(seed, cores, steps):
    problem = random_problem(seed, steps, cores, reach=7, spare=0)
    limit = Partitioning(problem).limit
    exact = ExactModel(problem).solve()
    assert replay(exact) == exact.objective == exact.bound == brute_force(problem, limit, addresses=True)
    assert not exact.moves
    assert max(loads(problem, exact.cores)) <= limit
    assert place(problem).objective == brute_force(problem, limit, addresses=False)


@pytest.mark.parametrize("seed", range(100, 106))
@pytest.mark.parametrize(("cores", "steps"), [(1, 10), (1, 16), (2, 9), (2, 12)])
def test_two_steps_are_within_two_per_cent_of_exact(seed, cores, steps):
    problem = random_problem(seed, steps, cores, largest=6, reach=8)
    plan, exact = place(problem), ExactModel(problem).solve()
    assert exact.gap == 0
    assert replay(plan) == plan.objective <= 1.02 * exact.objective
    assert plan.moves or plan.objective >= exact.objective


@pytest.mark.parametrize("cores", [1, 2, 4])
@pytest.mark.parametrize("effort", [0, 1])
def test_long_programs_replay(cores, effort):
    problem = random_problem(cores, 600, cores, largest=16, reach=40)
    plan = place(problem, effort)
    assert 0 < plan.bound <= plan.objective == replay(plan)
    assert max(loads(problem, plan.cores)) <= 1.25 * sum(step.work for step in problem.steps) / cores


def test_more_effort_costs_less_and_proves_more():
    problem = random_problem(1, 120, largest=16, reach=20)
    quick, default, long = (place(problem, effort, addresses=False) for effort in range(3))
    assert quick.objective == heuristic_cost(problem)
    assert quick.bound < default.bound <= long.bound <= long.objective <= default.objective < quick.objective


def test_both_ways_of_writing_rows_have_one_optimum(monkeypatch):
    timeline = GapAnalysis(random_problem(2, 30, largest=8, reach=12))
    in_full = residency_model(timeline)
    monkeypatch.setattr(residency_milp, "MAX_ENTRIES_PER_GAP", 0)
    differences = residency_model(timeline)
    assert differences.variables > in_full.variables
    assert differences.solve(nodes=10_000).bound == in_full.solve(nodes=10_000).bound > 0


@pytest.mark.parametrize("cores", [1, 2])
@pytest.mark.parametrize("exact", [False, True])
def test_highs_reads_the_mps_back(cores, exact, tmp_path):
    problem = random_problem(3, 8, cores, reach=7, spare=0)
    plan = ExactModel(problem).solve() if exact else place(problem)
    model = ExactModel(problem).model if exact else residency_model(GapAnalysis(problem, plan.cores))
    path = tmp_path / "problem.mps"
    path.write_text(model.mps())
    solver = highspy.Highs()
    solver.setOptionValue("output_flag", False)
    solver.setOptionValue("threads", 1)
    solver.readModel(str(path))
    solver.run()
    assert round(solver.getObjectiveValue()) == plan.objective > 0


@pytest.mark.parametrize("effort", range(3))
class TestByHand:
    def test_a_version_is_stored_once(self, effort):
        problem = program({"a": 1, "x": 2, "y": 2}, ">a >x a> >y a>", room=2)
        assert in_granules(place(problem, effort)) == Traffic(spilled=1, filled=2, reloaded=0, sent=0, moved=0)

    def test_each_write_needs_the_old_contents_and_a_new_store(self, effort):
        plan = place(program({"a": 1, "x": 2, "y": 2}, ">a >x >a >y a>", room=2), effort)
        assert plan.spills == [Spill(0, 0), Spill(2, 0)]
        assert in_granules(plan).filled == 2

    @pytest.mark.parametrize("sizes", [{"a": 1, "w": 2, "x": 1}, {"w": 2, "x": 1, "a": 1}])
    @pytest.mark.parametrize("steps", ["w>a >x wa>", ">a w> >x wa>"])
    def test_a_tie_goes_to_the_reload(self, effort, sizes, steps):
        plan = place(program(sizes, steps, room=3, clean="w"), effort)
        assert in_granules(plan) == Traffic(spilled=0, filled=0, reloaded=2, sent=0, moved=0)

    def test_a_small_spill_beats_a_large_reload(self, effort):
        plan = place(program({"a": 1, "w": 3, "x": 1}, "w>a >x wa>", room=4, clean="w"), effort)
        assert in_granules(plan) == Traffic(spilled=1, filled=1, reloaded=0, sent=0, moved=0)

    def test_two_chains_get_a_core_each(self, effort):
        sizes = dict.fromkeys("abcdefgh", 2) | {"d": 1, "z": 1}
        plan = place(program(sizes, ">a >e a>b e>f b>c f>g c>d g>h dh>z", room=4, cores=2, balance=0.2), effort)
        assert in_granules(plan) == Traffic(spilled=0, filled=0, reloaded=0, sent=1, moved=0)

    def test_no_steps(self, effort):
        assert place(Problem([], [], GRANULE, cores=2), effort).objective == 0


def test_many_interleaved_chains_are_kept_whole():
    chains, length = 8, 50
    steps = [Step((index - chains,) if index >= chains else (), (index,)) for index in range(chains * length)]
    plan = place(Problem([Buffer(GRANULE)] * len(steps), steps, 16 * GRANULE, cores=4, balance=0))
    assert plan.objective == replay(plan) == 0
    assert loads(plan.problem, plan.cores) == [100] * 4


def test_peak_is_the_least_capacity_with_no_traffic():
    problem = random_problem(4, 200, largest=9, reach=20)
    assert heuristic_cost(replace(problem, capacity=peak(problem))) == 0
    assert heuristic_cost(replace(problem, capacity=peak(problem) - 1)) > 0


def test_equal_components_are_solved_once(monkeypatch):
    layer = random_problem(0, 12, reach=7, spare=0)
    count = len(layer.buffers)
    steps = [
        Step(*(tuple(buffer + copy * count for buffer in side) for side in (step.reads, step.writes)))
        for copy in range(30)
        for step in layer.steps
    ]
    solved = []
    greedy = residency_milp.greedy
    monkeypatch.setattr(residency_milp, "greedy", lambda *arguments: solved.append(1) or greedy(*arguments))
    alone = place(layer).objective
    calls = len(solved)
    assert place(Problem(layer.buffers * 30, steps, layer.capacity)).objective == 30 * alone > 0
    assert len(solved) == 2 * calls


def test_highs_is_not_imported_when_everything_fits():
    script = """
import sys
from npu.passes.solvers.placement.plan import Buffer, Problem, Step
from npu.passes.solvers.placement.planner import place
place(Problem([Buffer(1)] * 2, [Step((), (0,)), Step((), (1,)), Step((0,), (1,))], 4096))
sys.exit("highspy" in sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_step_that_cannot_fit_is_named():
    with pytest.raises(StepTooLargeError) as caught:
        place(program({"a": 2, "b": 2}, ">a a>b", room=3))
    assert (caught.value.step, caught.value.needed) == (1, 4 * GRANULE)


def test_the_exact_model_refuses_a_large_problem():
    with pytest.raises(ExactModelError, match="pairs of live buffers"):
        ExactModel(random_problem(0, 200))

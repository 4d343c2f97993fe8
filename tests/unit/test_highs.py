"""What HiGHS says of a solve is read, and its thread pool is shared politely."""

import highspy
import pytest

from npu.passes.solvers.highs import Model


def covering(needed):
    model = Model()
    first, second = model.add_variables([3, 2])
    model.require({first: 1, second: 1}, lower=needed)
    return model


def run_with_threads(count):
    solver = highspy.Highs()
    solver.setOptionValue("output_flag", False)
    solver.setOptionValue("threads", count)
    solver.addVar(0, 1)
    return solver.run()


@pytest.mark.parametrize("solve", [Model.solve_relaxation, lambda model: model.solve(nodes=10)])
class TestSolves:
    def test_between_runs_with_other_thread_counts(self, solve):
        for threads in (2, 3):
            assert run_with_threads(threads) == highspy.HighsStatus.kOk
            values, bound = solve(covering(1))
            assert (values.tolist(), bound) == ([0, 1], 2)

    def test_an_infeasible_model_gives_no_point(self, solve):
        assert solve(covering(3)) == (None, 0)

    def test_a_rejected_model_is_an_error(self, solve):
        model = covering(1)
        model.require({0: 1e30}, upper=1)
        with pytest.raises(RuntimeError, match="rejected the model"):
            solve(model)

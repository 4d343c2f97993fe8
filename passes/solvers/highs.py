"""A linear or mixed-integer minimisation, built from arrays and solved by HiGHS.

HiGHS is imported on first use, runs on one thread, and stops by node count and gap, never by the clock: the same
model always gives the same answer.
"""

import math
import tempfile
from collections.abc import Mapping
from enum import IntEnum
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

if TYPE_CHECKING:
    import highspy

# HiGHS works to tolerances, so its bound is lowered by this share before it is rounded up to a whole number.
BOUND_TOLERANCE = 1e-9
# These heuristics solve sub-models that the node limit does not count, and every caller has a first answer of its own.
COSTLY_HEURISTICS = ("feasibility_jump", "rins", "rens", "root_reduced_cost")
_FEASIBLE = 2  # HiGHS's kSolutionStatusFeasible


class Kind(IntEnum):
    """The domain of a variable, numbered as in HiGHS."""

    CONTINUOUS = 0
    INTEGER = 1
    SEMI_INTEGER = 3  # zero, or a whole number between the bounds


class Solution(NamedTuple):
    """The best `values` found, if any, and a lower `bound` on a model whose optimum is a whole number."""

    values: NDArray[np.float64] | None
    bound: int


class Model:
    def __init__(self) -> None:
        self.variables = 0
        self.rows = 0
        self._columns = [np.empty((4, 0))]  # cost, lower, upper, kind
        self._limits = [np.empty((2, 0))]  # lower, upper
        self._entries = [np.empty((3, 0))]  # row, variable, coefficient

    def add_variables(
        self, costs: ArrayLike, kind: Kind = Kind.INTEGER, lower: ArrayLike = 0, upper: ArrayLike = 1
    ) -> NDArray[np.int64]:
        """One variable for each cost, binary unless told otherwise. Returns their indices in the shape of `costs`."""
        block = _stack(costs, lower, upper, int(kind))
        self._columns.append(block)
        self.variables += block.shape[1]
        return np.arange(self.variables - block.shape[1], self.variables).reshape(np.shape(costs))

    def add_rows(self, lower: ArrayLike, upper: ArrayLike = math.inf) -> NDArray[np.int64]:
        """Empty constraints, to be filled by `add_entries`. Returns their indices."""
        block = _stack(lower, upper)
        self._limits.append(block)
        self.rows += block.shape[1]
        return np.arange(self.rows - block.shape[1], self.rows)

    def add_entries(self, rows: ArrayLike, variables: ArrayLike, coefficients: ArrayLike) -> None:
        """The arguments are broadcast together. A variable may be given once in a row."""
        self._entries.append(_stack(rows, variables, coefficients))

    def require(self, terms: Mapping[int, float], lower: float = -math.inf, upper: float = math.inf) -> None:
        """One constraint, on the sum of each variable in `terms` times its coefficient."""
        self.add_entries(self.add_rows(lower, upper), list(terms), list(terms.values()))

    def solve_relaxation(self) -> Solution:
        """The optimum with every variable continuous, if HiGHS finds one."""
        solver = self._load(relaxed=True)
        solver.setOptionValue("presolve", "off")  # callers reduce their models; doing it again costs more than it saves
        if _run(solver) not in ("kOptimal", "kModelEmpty"):
            return Solution(None, 0)
        return Solution(np.array(solver.getSolution().col_value), _whole(solver.getInfo().objective_function_value))

    def solve(self, nodes: int, gap: float = 0.0, start: ArrayLike | None = None) -> Solution:
        """Branch and bound, until `nodes` are spent or the relative `gap` is reached. `start` is a known solution."""
        solver = self._load(relaxed=False)
        solver.setOptionValue("mip_max_nodes", nodes)
        solver.setOptionValue("mip_rel_gap", gap)
        solver.setOptionValue("mip_allow_restart", False)
        for heuristic in COSTLY_HEURISTICS:
            solver.setOptionValue(f"mip_heuristic_run_{heuristic}", False)
        if start is not None:
            solver.setSolution(self.variables, np.arange(self.variables, dtype=np.int32), np.asarray(start, np.float64))
        if _run(solver) not in ("kOptimal", "kSolutionLimit"):  # the latter is also how the node limit is reported
            return Solution(None, 0)
        feasible = solver.getInfo().primal_solution_status == _FEASIBLE
        values = np.array(solver.getSolution().col_value) if feasible else None
        return Solution(values, _whole(solver.getInfo().mip_dual_bound))

    def mps(self) -> str:
        """The model in MPS format."""
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "model.mps")  # HiGHS writes only to files, and takes the format from the name
            self._load(relaxed=False).writeModel(str(path))
            return path.read_text()

    def _load(self, relaxed: bool) -> "highspy.Highs":
        import highspy

        costs, lower, upper, kinds = np.hstack(self._columns)
        row_lower, row_upper = np.hstack(self._limits)
        entries = np.hstack(self._entries)
        rows, variables, coefficients = entries[:, np.argsort(entries[1], kind="stable")]
        solver = highspy.Highs()  # type: ignore[no-untyped-call]
        solver.setOptionValue("output_flag", False)
        solver.setOptionValue("threads", 1)
        status = solver.passModel(
            self.variables,
            self.rows,
            len(coefficients),
            int(highspy.MatrixFormat.kColwise),
            int(highspy.ObjSense.kMinimize),
            0.0,
            costs,
            lower,
            upper,
            row_lower,
            row_upper,
            np.searchsorted(variables, np.arange(self.variables)).astype(np.int32),
            rows.astype(np.int32),
            np.ascontiguousarray(coefficients),
            (np.zeros_like(kinds) if relaxed else kinds).astype(np.int32),
        )
        if status == highspy.HighsStatus.kError:
            raise RuntimeError("HiGHS rejected the model")
        return solver


def _run(solver: "highspy.Highs") -> str:
    """Solve, and give the name of the model's status.

    HiGHS keeps the thread pool of its first run, and fails any later run that asks for another size. So the pool is
    dropped before ours, and again after it for the sake of other users of HiGHS in this process.
    """
    solver.resetGlobalScheduler(True)
    try:
        solver.run()
    finally:
        solver.resetGlobalScheduler(True)
    status: str = solver.getModelStatus().name
    if status in ("kNotset", "kLoadError", "kModelError"):
        raise RuntimeError(f"HiGHS did not start to solve: {status}")
    return status


def _stack(*fields: ArrayLike) -> NDArray[np.float64]:
    return np.array(np.broadcast_arrays(*fields), np.float64).reshape(len(fields), -1)


def _whole(bound: float) -> int:
    return math.ceil(bound - BOUND_TOLERANCE * max(abs(bound), 1.0)) if math.isfinite(bound) else 0

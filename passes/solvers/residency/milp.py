"""Residency as a MILP: one binary for each gap, and one for each version that several gaps would share.

Branch and bound costs far more than the linear relaxation, and on long programs gains a few per cent. So every
component gets a greedy answer, then the relaxation's bound and its rounding, and is searched only as effort allows.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from npu.passes.solvers.highs import Kind, Model
from npu.passes.solvers.placement.plan import PlacementPlan
from npu.passes.solvers.residency.cover import CLEAN, Cover, Ints, Mask
from npu.passes.solvers.residency.eviction import exchange, greedy
from npu.passes.solvers.residency.gaps import GapAnalysis

# Rows written out in full give the tighter model, but above this many entries for each gap they solve more slowly.
MAX_ENTRIES_PER_GAP = 60


class Search(NamedTuple):
    """How much branch and bound an effort buys."""

    window: int  # gaps searched at once; a larger component is improved one stretch of time after another
    searches: int  # for the whole problem
    nodes: int  # for each search
    tolerated_gap: float  # a component larger than the window is left alone when this close to its bound


SEARCH_BY_EFFORT = {
    1: Search(window=40, searches=6, nodes=50, tolerated_gap=0.08),
    2: Search(window=120, searches=200, nodes=200, tolerated_gap=0.002),
}


class Answer(NamedTuple):
    evicted: Mask
    bound: int


def choose_residency(analysis: GapAnalysis, effort: int) -> PlacementPlan:
    """A plan without addresses. At effort 0, or when everything fits, HiGHS is not even imported."""
    cover, gaps = analysis.cover()
    evicted = np.zeros(len(analysis.gaps), np.bool_)
    bound = analysis.crossing
    solver = _Solver(effort)
    solved: dict[bytes, Answer] = {}
    # The costliest components go first, while there are searches left.
    for component, members in sorted(cover.components(), key=lambda part: -part[0].simple_bound()):
        key = component.key()
        if key not in solved:
            solved[key] = solver.solve_sparing_intermediates(component)
        evicted[gaps[members]] = solved[key].evicted
        bound += solved[key].bound
    return analysis.plan(evicted, bound)


def residency_model(analysis: GapAnalysis) -> Model:
    """All components as one model, whose objective is that of the plan."""
    cover, _ = analysis.cover()
    model = _Formulation(cover).model
    # A fixed variable, because HiGHS ignores the constant term of a model that has no other.
    model.add_variables(analysis.crossing, lower=1)
    return model


class _Solver:
    """Solves components one after another, from one allowance of searches."""

    def __init__(self, effort: int) -> None:
        self.search = SEARCH_BY_EFFORT.get(effort)
        self.searches_done = 0

    def solve_sparing_intermediates(self, cover: Cover) -> Answer:
        """Where dropping clean buffers alone costs no more, do that, so that a model which can fit does."""
        answer = self._solve(cover)
        clean = cover.version == CLEAN
        if clean[answer.evicted].all() or cover.shortfall(clean).max() > 0:
            return answer
        restricted, gaps = cover.restrict(free=clean, evicted=np.zeros_like(clean))
        cost = cover.cost(answer.evicted)
        without_spills = np.zeros_like(clean)
        without_spills[gaps] = self._solve(restricted, ceiling=cost).evicted
        return Answer(without_spills, answer.bound) if cover.cost(without_spills) <= cost else answer

    def _solve(self, cover: Cover, ceiling: int | None = None) -> Answer:
        """`ceiling` is a cost above which the answer is of no interest."""
        evicted, bound = greedy(cover), cover.simple_bound()
        if self.search is None or cover.cost(evicted) == bound:
            return Answer(evicted, bound)

        formulation = _Formulation(cover)
        relaxed = formulation.model.solve_relaxation()
        if relaxed.values is None:
            return Answer(evicted, bound)
        fractions = relaxed.values[formulation.evict]
        evicted = exchange(cover, min(evicted, greedy(cover, fractions), key=cover.cost))
        cost, bound = cover.cost(evicted), max(bound, relaxed.bound)
        if cost <= bound or (ceiling is not None and ceiling < bound):
            return Answer(evicted, bound)

        if len(cover) <= self.search.window and self._may_search(self.search):
            evicted, proved = formulation.improve(evicted, self.search.nodes)
            bound = max(bound, proved)
        elif cost - bound > self.search.tolerated_gap * cost:
            evicted = self._improve_by_windows(cover, evicted, fractions, self.search)
        return Answer(evicted, min(bound, cover.cost(evicted)))

    def _improve_by_windows(self, cover: Cover, evicted: Mask, fractions: NDArray[np.float64], search: Search) -> Mask:
        """Search overlapping runs of gaps with the others fixed, first where the answer most exceeds the relaxation."""
        order = np.argsort(cover.start + cover.stop, kind="stable")
        overspent = (evicted - fractions) * (cover.fetch + cover.store)
        stride = search.window // 2
        windows = [order[first : first + search.window] for first in range(0, len(cover) - stride, stride)]
        for window in sorted(windows, key=lambda gaps: -overspent[gaps].sum()):
            if not self._may_search(search):
                break
            free = np.zeros(len(cover), np.bool_)
            free[window] = True
            part, gaps = cover.restrict(free, evicted)
            improved = _Formulation(part).improve(evicted[gaps], search.nodes).evicted
            evicted = evicted & ~free
            evicted[gaps] = improved
        return evicted

    def _may_search(self, search: Search) -> bool:
        self.searches_done += 1
        return self.searches_done <= search.searches


class _Formulation:
    def __init__(self, cover: Cover) -> None:
        self.cover = cover
        self.model = Model()
        self.sharing = (cover.version != CLEAN) & (cover.sharers() > 1)
        self.evict = self.model.add_variables(cover.fetch + cover.store * ~self.sharing)
        self.stored = self._add_stores()
        self.spare: Ints | None = None
        if (cover.stop - cover.start).sum() <= MAX_ENTRIES_PER_GAP * len(cover):
            self._add_full_rows()
        else:
            self.spare = self._add_row_differences()

    def improve(self, evicted: Mask, nodes: int) -> Answer:
        """Branch and bound from `evicted`, which is kept unless something cheaper is found."""
        start = np.zeros(self.model.variables)
        start[self.evict] = evicted
        start[self.stored[evicted[self.sharing]]] = 1
        if self.spare is not None:
            start[self.spare] = -self.cover.shortfall(evicted)
        values, bound = self.model.solve(nodes, start=start)
        found = evicted if values is None else values[self.evict].round().astype(np.bool_)
        # Rounding can undo a row that HiGHS met only within its tolerance.
        better = self.cover.cost(found) < self.cover.cost(evicted) and (self.cover.shortfall(found) <= 0).all()
        return Answer(found if better else evicted, bound)

    def _add_stores(self) -> Ints:
        """Evicting a gap implies that its version is stored. Returns that variable for each of the `sharing` gaps."""
        _, first, which = np.unique(self.cover.version[self.sharing], return_index=True, return_inverse=True)
        stored = self.model.add_variables(self.cover.store[self.sharing][first])[which]
        rows = self.model.add_rows(np.zeros(len(stored)))
        self.model.add_entries(rows, stored, 1)
        self.model.add_entries(rows, self.evict[self.sharing], -1)
        return stored

    def _add_full_rows(self) -> None:
        """The room freed in each row is at least its excess. Room beyond the excess counts for nothing."""
        cover = self.cover
        lengths = cover.stop - cover.start
        gap = np.repeat(np.arange(len(cover)), lengths)
        row = np.arange(len(gap)) + (cover.stop - np.cumsum(lengths))[gap]
        rows = self.model.add_rows(cover.excess)
        self.model.add_entries(rows[row], self.evict[gap], np.minimum(cover.size[gap], cover.excess[row]))

    def _add_row_differences(self) -> Ints:
        """The same as equations, each less the one before, so a gap has two entries. Returns the slack variables."""
        cover, model = self.cover, self.model
        rise = np.diff(cover.excess, prepend=0)
        rows = model.add_rows(rise, rise)
        spare = model.add_variables(np.zeros(len(rows)), Kind.CONTINUOUS, upper=np.inf)
        model.add_entries(rows, spare, -1)
        model.add_entries(rows[1:], spare[:-1], 1)
        model.add_entries(rows[cover.start], self.evict, cover.size)
        ends = cover.stop < len(rows)
        model.add_entries(rows[cover.stop[ends]], self.evict[ends], -cover.size[ends])
        return spare

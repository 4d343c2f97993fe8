"""Good answers to a `Cover`, fast and without a solver."""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from npu.passes.solvers.residency.cover import CLEAN, Cover, Ints, Mask

# What a gap that the hint evicts entirely is taken to cost, as a share of its price. Not 0, so that prices break ties.
LEAST_DISCOUNT = 0.001
# Gaps are looked up by stretches of this many rows, so that an exchange does not cost more in a longer program.
ROWS_PER_STRETCH = 128


def greedy(cover: Cover, hint: NDArray[np.float64] | None = None) -> Mask:
    """A good answer, fast. `hint` is a fractional answer to round: the nearer 1, the cheaper a gap is taken to be."""
    return _keep_what_fits(cover, _sweep(cover, np.ones(len(cover)) if hint is None else 1 + LEAST_DISCOUNT - hint))


def _sweep(cover: Cover, discount: NDArray[np.float64]) -> Mask:
    """Weighted Belady's rule: where room runs out, evict what frees the most of it, for longest, for each byte."""
    stop, size, fetch, version, store = (
        array.tolist() for array in (cover.stop, cover.size, cover.fetch, cover.version, cover.store)
    )
    scale = discount.tolist()
    beginning: list[list[int]] = [[] for _ in cover.excess]
    for gap, row in enumerate(cover.start.tolist()):
        beginning[row].append(gap)

    evicted = np.zeros(len(cover), np.bool_)
    stored = {CLEAN}
    resident: list[int] = []
    freed, returning = 0, [0] * (len(cover.excess) + 1)
    for row, excess in enumerate(cover.excess.tolist()):
        resident += beginning[row]
        freed -= returning[row]
        if freed < excess:
            resident = [gap for gap in resident if stop[gap] > row]
        while (lacking := excess - freed) > 0:
            prices = [
                scale[gap]
                * (fetch[gap] if version[gap] in stored else fetch[gap] + store[gap])
                / (min(size[gap], lacking) + size[gap] * (stop[gap] - row - 1))
                for gap in resident
            ]
            victim = resident.pop(prices.index(min(prices)))
            evicted[victim] = True
            stored.add(version[victim])
            freed += size[victim]
            returning[stop[victim]] += size[victim]
    return evicted


def _keep_what_fits(cover: Cover, evicted: Mask) -> Mask:
    """Later evictions often make earlier ones needless. Undo those, costliest first."""
    spare = -cover.shortfall(evicted)
    gaps = np.flatnonzero(evicted)
    gaps = gaps[np.argsort(-(cover.fetch + cover.store / cover.sharers())[gaps], kind="stable")]
    for gap in gaps.tolist():
        rows = spare[cover.start[gap] : cover.stop[gap]]
        if rows.min() >= cover.size[gap]:
            rows -= cover.size[gap]
            evicted[gap] = False
    return evicted


def exchange(cover: Cover, evicted: Mask) -> Mask:
    """Keep each evicted gap, costliest first, if it fits or if evicting one cheaper gap in its place makes it fit."""
    evicted, spare = evicted.copy(), -cover.shortfall(evicted)
    version = cover.version - CLEAN
    evictions = np.bincount(version[evicted], minlength=version.max() + 1)

    @cache
    def gaps_in(stretch: int) -> Ints:
        first_row = stretch * ROWS_PER_STRETCH
        return np.flatnonzero((cover.start < first_row + ROWS_PER_STRETCH) & (cover.stop > first_row))

    def toggle(gap: int) -> None:
        sign = -1 if evicted[gap] else 1
        evicted[gap] = not evicted[gap]
        evictions[version[gap]] += sign
        spare[cover.start[gap] : cover.stop[gap]] += sign * cover.size[gap]

    gaps = np.flatnonzero(evicted)
    for gap in gaps[np.argsort(-(cover.fetch + cover.store)[gaps], kind="stable")].tolist():
        toggle(gap)
        short = cover.start[gap] + np.flatnonzero(spare[cover.start[gap] : cover.stop[gap]] < 0)
        if len(short):
            near = gaps_in(short[0] // ROWS_PER_STRETCH)
            covers = (cover.start[near] <= short[0]) & (cover.stop[near] > short[-1])
            # The gap itself comes first, and so is evicted again unless another is cheaper.
            options = np.append(gap, near[covers & ~evicted[near] & (cover.size[near] >= -spare[short].min())])
            toggle(options[(cover.fetch[options] + cover.store[options] * (evictions[version[options]] == 0)).argmin()])
    return evicted

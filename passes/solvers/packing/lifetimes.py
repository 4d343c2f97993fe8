"""Lifetimes reduced to what matters for placement: which ones meet."""

from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import TypeVar

Thing = TypeVar("Thing")
Shape = TypeVar("Shape", int, tuple[int, int, int])

Item = tuple[int, int, Shape]
"""Something to place, as (lower, upper, shape). It is live from `lower` up to but not including `upper`."""


def lifetimes(steps: Iterable[Iterable[Thing]]) -> dict[Thing, tuple[int, int]]:
    """For each thing that the steps name, the first step that does, and the one after the last."""
    lower: dict[Thing, int] = {}
    upper: dict[Thing, int] = {}
    for time, things in enumerate(steps):
        for thing in things:
            lower.setdefault(thing, time)
            upper[thing] = time + 1
    return {thing: (time, upper[thing]) for thing, time in lower.items()}


def compress(items: Sequence[Item[Shape]]) -> list[Item[Shape]]:
    """Renumber time, keeping only the moments whose live set is part of no other's. The same items meet."""
    starts = {lower for lower, _, _ in items}
    ends = {upper for _, upper, _ in items}
    moment_at = {}
    moment, growing = 0, False
    for time in sorted(starts | ends):
        if growing and time in ends:
            moment, growing = moment + 1, False
        growing = growing or time in starts
        moment_at[time] = moment
    return [(moment_at[lower], moment_at[upper], shape) for lower, upper, shape in items]


def canonical(items: Sequence[Item[Shape]]) -> tuple[tuple[Item[Shape], ...], list[int]]:
    """One spelling for a problem, whatever the order of its items and the pace or direction of its time.

    Returns the respelled items in order of their start, and the index in `items` of each.
    """
    forward = compress(items)
    end = duration(forward)
    backward = [(end - upper, end - lower, shape) for lower, upper, shape in forward]
    chosen = min(forward, backward, key=sorted)
    order = sorted(range(len(items)), key=chosen.__getitem__)
    return tuple(chosen[index] for index in order), order


def duration(items: Iterable[Item[Shape]]) -> int:
    """The number of moments in a compressed problem."""
    return max((upper for _, upper, _ in items), default=0)


def independent_groups(items: Sequence[Item[Shape]]) -> list[list[int]]:
    """Split the items' indices wherever no lifetime joins the earlier items to the later ones."""
    groups: list[list[int]] = []
    end = 0
    for index in sorted(range(len(items)), key=items.__getitem__):
        lower, upper, _ = items[index]
        if not groups or lower >= end:
            groups.append([])
            end = upper
        groups[-1].append(index)
        end = max(end, upper)
    return groups


def peak(items: Iterable[Item[int]]) -> int:
    """The largest total size that is live at once."""
    change: dict[int, int] = {}
    for lower, upper, size in items:
        change[lower] = change.get(lower, 0) + size
        change[upper] = change.get(upper, 0) - size
    return max(accumulate(change[time] for time in sorted(change)), default=0)

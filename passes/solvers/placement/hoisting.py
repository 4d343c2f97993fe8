"""Starts transfers early, in memory that nothing else uses meanwhile. Addresses and sizes are in granules.

The memory in use at one moment is the bits of an integer, so a search through time is a run of `or`s.
"""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from itertools import accumulate
from operator import or_, xor
from typing import NamedTuple

_SLACK = 2
"""A hole is best if it has been free for this many moments, so that the transfer need not wait for its last user."""


class Occupancy(NamedTuple):
    """A run of memory that is in use from moment `lower` up to but not including `upper`."""

    lower: int
    upper: int
    offset: int
    size: int

    @property
    def bits(self) -> int:
        return ((1 << self.size) - 1) << self.offset


class Transfer(NamedTuple):
    target: Occupancy
    """It begins with the transfer."""
    earliest: int


def hoist(occupancies: Iterable[Occupancy], transfers: Sequence[Transfer], room: int) -> Iterator[Occupancy]:
    """For each transfer, a target that begins as early as a hole allows. No two tenancies may overlap.

    Transfers keep their order, so that none is held up by one that is needed later.
    """
    used = _used_by_moment(list(occupancies))
    floor = 0
    for target, earliest in transfers:
        floor = max(floor, earliest)
        moved = _earliest_place(used, target, floor, room)
        if moved != target:
            for occupancy in (target, moved):
                bits = occupancy.bits
                used[occupancy.lower : occupancy.upper] = [
                    taken ^ bits for taken in used[occupancy.lower : occupancy.upper]
                ]
        floor = moved.lower
        yield moved


def _used_by_moment(occupancies: list[Occupancy]) -> list[int]:
    changes = [0] * (max((occupancy.upper for occupancy in occupancies), default=0) + 1)
    for occupancy in occupancies:
        bits = occupancy.bits
        changes[occupancy.lower] ^= bits
        changes[occupancy.upper] ^= bits
    return list(accumulate(changes, xor))


def _earliest_place(used: list[int], target: Occupancy, floor: int, room: int) -> Occupancy:
    others = reduce(or_, used[target.lower : target.upper]) ^ target.bits
    # Entry n is the memory that is closed to a target which begins n moments early.
    closed = list(accumulate(reversed(used[max(floor - _SLACK, 0) : target.lower]), or_, initial=others))
    lead = bisect_left(closed, True, key=lambda taken: not _holes(taken, target.size, room)) - 1
    if lead == 0:
        return target
    holes = _holes(closed[lead], target.size, room)
    return target._replace(lower=max(target.lower - lead, floor), offset=(holes & -holes).bit_length() - 1)


def _holes(taken: int, size: int, room: int) -> int:
    """A bit for each offset at which `size` granules in a row are free."""
    starts, length = ((1 << room) - 1) & ~taken, 1
    while starts and length < size:
        step = min(length, size - length)
        starts &= starts >> step
        length += step
    return starts

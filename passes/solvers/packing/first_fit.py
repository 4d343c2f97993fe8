"""Greedy address packing: each block in turn takes the lowest gap that holds it."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import takewhile

from npu.passes.solvers.packing.lifetimes import Item, duration

_NO_ROOM = -1


def best_first_fit(items: Sequence[Item[int]], capacity: int) -> dict[int, int]:
    """Offsets by index for a compressed problem: for all the blocks, if one of three orders fits them."""
    largest_first = [(-size, lower - upper) for lower, upper, size in items]
    earliest_first = [(lower, -size) for lower, _, size in items]
    longest_first = [(lower - upper, -size) for lower, upper, size in items]
    for keys in (largest_first, earliest_first):
        offsets = dict(takewhile(lambda placed: placed[1] != _NO_ROOM, _first_fit(items, keys, capacity)))
        if len(offsets) == len(items):
            return offsets
    # This order runs to the end, because the blocks it leaves out are short-lived, and so the easiest to repair.
    return {index: offset for index, offset in _first_fit(items, longest_first, capacity) if offset != _NO_ROOM}


def _first_fit(items: Sequence[Item[int]], keys: list[tuple[int, int]], capacity: int) -> Iterator[tuple[int, int]]:
    occupancy = _Occupancy(duration(items), capacity)
    for index in sorted(range(len(items)), key=keys.__getitem__):
        yield index, occupancy.claim(*items[index])


class _Occupancy:
    """The addresses in use over time, as a segment tree, so that the cost of a block does not grow with its life.

    A set of addresses is a sorted list of edges: start, end, start, end. Touching ranges merge, so a thousand
    long-lived blocks stacked on each other are one range to step over.
    """

    def __init__(self, moments: int, capacity: int) -> None:
        self._capacity = capacity
        self._leaves = 1 << moments.bit_length()
        # For each node, the blocks that are live throughout its time range, and those that start within it.
        self._throughout: defaultdict[int, list[int]] = defaultdict(list)
        self._starting: defaultdict[int, list[int]] = defaultdict(list)

    def claim(self, lower: int, upper: int, size: int) -> int:
        """Take the lowest `size` addresses that are free for a whole lifetime, and return the first."""
        leaf = self._leaves + lower
        ancestors = [leaf >> height for height in range(leaf.bit_length())]
        pieces = self._pieces(lower, upper)
        # Another block meets this one if it is live at this one's start, or starts during its life.
        taken = [*filter(None, map(self._throughout.get, ancestors)), *filter(None, map(self._starting.get, pieces))]
        offset = _lowest_gap(taken, size)
        if offset + size > self._capacity:
            return _NO_ROOM
        for node in pieces:
            _insert(self._throughout[node], offset, offset + size)
        for node in ancestors:
            if not _insert(self._starting[node], offset, offset + size):
                break  # Each node's set contains its children's, so the rest have these addresses too.
        return offset

    def _pieces(self, lower: int, upper: int) -> list[int]:
        """The fewest nodes whose time ranges make up a lifetime."""
        nodes = []
        left, right = self._leaves + lower, self._leaves + upper
        while left < right:
            if left & 1:
                nodes.append(left)
            if right & 1:
                nodes.append(right - 1)
            left, right = (left + 1) >> 1, right >> 1
        return nodes


def _lowest_gap(taken: list[list[int]], size: int) -> int:
    offset, moved = 0, True
    while moved:
        moved = False
        for edges in taken:
            # Round down to the start of the first range that ends above the offset.
            at = bisect_right(edges, offset) & ~1
            while at < len(edges) and edges[at] < offset + size:
                offset, moved = edges[at + 1], True
                at += 2
    return offset


def _insert(edges: list[int], start: int, end: int) -> bool:
    """Add a range to a set of addresses. Returns whether any of it was new."""
    left, right = bisect_left(edges, start), bisect_right(edges, end)
    # An odd position is inside a range, whose edge then serves in place of the new one.
    merged = [start, end][left & 1 : 2 - (right & 1)]
    if edges[left:right] == merged:
        return False
    edges[left:right] = merged
    return True

"""Addresses for blocks with known lifetimes, such that no two live blocks overlap."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from npu.passes.solvers.packing.address_search import MAX_CAPACITY, AddressSearch
from npu.passes.solvers.packing.backtracking import Budget, Outcome
from npu.passes.solvers.packing.decomposition import Space, place
from npu.passes.solvers.packing.first_fit import best_first_fit
from npu.passes.solvers.packing.lifetimes import Item, peak

__all__ = ["DEFAULT_BUDGET", "Block", "Outcome", "Packing", "pack", "peak_live_bytes"]

DEFAULT_BUDGET = 200_000
"""Search nodes. One places about one block, and costs 0.1 to 0.3 ms."""


@dataclass(frozen=True)
class Block:
    """`size` bytes, live from `lower` up to but not including `upper`."""

    lower: int
    upper: int
    size: int

    def __post_init__(self) -> None:
        if self.upper < self.lower or self.size < 0:
            raise ValueError(f"{self} has a negative lifetime or size")


@dataclass(frozen=True)
class Packing:
    outcome: Outcome
    offsets: tuple[int, ...] | None
    """One for each block, when the outcome is `FOUND`."""


def peak_live_bytes(blocks: Sequence[Block]) -> int:
    """The most bytes that are live at once: no packing is lower."""
    return peak((block.lower, block.upper, block.size) for block in blocks)


def pack(blocks: Sequence[Block], capacity: int, budget: int = DEFAULT_BUDGET) -> Packing:
    """Place `blocks` within `capacity` bytes, at multiples of the greatest common divisor of their sizes.

    `budget` is in search nodes; with 0, only the greedy orders are tried. The outcome does not depend on the order
    of the blocks or the direction of time. A block that is empty or never live takes no room, and gets offset 0.
    """
    if peak_live_bytes(blocks) > capacity:
        return Packing(Outcome.IMPOSSIBLE, None)
    real = {index: block for index, block in enumerate(blocks) if block.size and block.lower < block.upper}
    unit = math.gcd(*(block.size for block in real.values())) or 1
    offsets = [0] * len(blocks)
    base = 0
    # A block that meets all others loses nothing by lying at the bottom, and without it the rest may fall apart.
    for index in _meeting_all(real):
        offsets[index] = base
        base += real.pop(index).size
    items = [(block.lower, block.upper, block.size // unit) for block in real.values()]
    memory = _Memory((capacity - base) // unit)
    outcome, positions = place(items, memory, Budget(budget if memory.capacity < MAX_CAPACITY else 0))
    if outcome is not Outcome.FOUND:
        return Packing(outcome, None)
    for index, position in zip(real, positions, strict=True):
        offsets[index] = base + position * unit
    return Packing(outcome, tuple(offsets))


def _meeting_all(blocks: dict[int, Block]) -> list[int]:
    first_end = min((block.upper for block in blocks.values()), default=0)
    last_start = max((block.lower for block in blocks.values()), default=0)
    return [index for index, block in blocks.items() if block.lower < first_end and block.upper > last_start]


@dataclass(frozen=True)
class _Memory(Space[int]):
    capacity: int

    def greedy(self, items: Sequence[Item[int]]) -> dict[int, int]:
        return best_first_fit(items, self.capacity)

    def search(self, items: Sequence[Item[int]], pinned: dict[int, int]) -> AddressSearch:
        return AddressSearch(items, pinned, self.capacity)

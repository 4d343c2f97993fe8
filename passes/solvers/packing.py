"""Addresses for blocks with known lifetimes, such that no two live blocks overlap."""

from collections.abc import Sequence
from dataclasses import dataclass

from npu.passes.solvers.backtracking import Outcome
from npu.passes.solvers.first_fit import earliest_first, first_fit, largest_first, longest_first
from npu.passes.solvers.lifetimes import compress, peak

__all__ = ["DEFAULT_BUDGET", "Block", "Outcome", "Packing", "pack"]

DEFAULT_BUDGET = 500_000
"""Search nodes."""


@dataclass(frozen=True)
class Block:
    """`size` bytes, live from `lower` up to but not including `upper`."""

    lower: int
    upper: int
    size: int


@dataclass(frozen=True)
class Packing:
    outcome: Outcome
    offsets: tuple[int, ...] | None
    """One for each block, when the outcome is `FOUND`."""


def pack(blocks: Sequence[Block], capacity: int, budget: int = DEFAULT_BUDGET) -> Packing:
    """Place `blocks` within `capacity` bytes, at multiples of the greatest common divisor of their sizes."""
    used = [index for index, block in enumerate(blocks) if block.size and block.lower < block.upper]
    items = compress([(blocks[index].lower, blocks[index].upper, blocks[index].size) for index in used])
    if peak(items) > capacity:
        return Packing(Outcome.IMPOSSIBLE, None)
    for order in (largest_first, longest_first, earliest_first):
        offsets = first_fit(items, order)
        if all(offset + size <= capacity for offset, (_, _, size) in zip(offsets, items, strict=True)):
            placed = dict(zip(used, offsets, strict=True))
            return Packing(Outcome.FOUND, tuple(placed.get(index, 0) for index in range(len(blocks))))
    return Packing(Outcome.NOT_FOUND, None)

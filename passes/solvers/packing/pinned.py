"""Address packing when some blocks have their offsets already."""

from collections.abc import Mapping, Sequence

from npu.passes.solvers.packing.address_search import AddressSearch
from npu.passes.solvers.packing.backtracking import Budget, Outcome
from npu.passes.solvers.packing.blocks import Block, Packing, pack
from npu.passes.solvers.packing.lifetimes import Item, compress, duration, independent_groups, peak

# The search keeps a table of which blocks meet, so its nodes grow dear with their number.
MAX_SEARCHED_BLOCKS = 1024


def pack_around(blocks: Sequence[Block], pinned: Mapping[int, int], capacity: int, budget: int) -> Packing:
    """As `pack`, but the blocks in `pinned` keep those offsets. Sizes are in granules, and no block is empty."""
    if not pinned:
        return pack(blocks, capacity, budget)
    items = [(block.lower, block.upper, block.size) for block in blocks]
    if peak(items) > capacity:
        return Packing(Outcome.IMPOSSIBLE, None)
    offsets = [0] * len(blocks)
    nodes = Budget(budget)
    for group in independent_groups(items):
        pins = {at: pinned[index] for at, index in enumerate(group) if index in pinned}
        outcome, found = _pack_group(compress([items[index] for index in group]), pins, capacity, nodes)
        if outcome is not Outcome.FOUND:
            return Packing(outcome, None)
        for index, offset in zip(group, found, strict=True):
            offsets[index] = offset
    return Packing(Outcome.FOUND, tuple(offsets))


def _pack_group(
    items: list[Item[int]], pins: dict[int, int], capacity: int, nodes: Budget
) -> tuple[Outcome, list[int]]:
    offsets = _first_fit(items, pins)
    if all(offset + size <= capacity for offset, (_, _, size) in zip(offsets, items, strict=True)):
        return Outcome.FOUND, offsets
    if len(items) > MAX_SEARCHED_BLOCKS:
        return Outcome.NOT_FOUND, []
    search = AddressSearch(items, pins, capacity)
    return search.solve(nodes, nodes.nodes), search.positions


def _first_fit(items: list[Item[int]], pins: dict[int, int]) -> list[int]:
    """The pins, and then the other blocks, longest lifetime first, each as low as it goes."""
    taken = [0] * duration(items)  # for each moment, a bit for each address
    offsets = [0] * len(items)
    for index in sorted(range(len(items)), key=lambda index: (index not in pins, items[index][0] - items[index][1])):
        lower, upper, size = items[index]
        ones, busy, offset = (1 << size) - 1, 0, pins.get(index, 0)
        for bits in taken[lower:upper]:
            busy |= bits
        while index not in pins and (clash := busy >> offset & ones):
            offset += clash.bit_length()
        taken[lower:upper] = [bits | ones << offset for bits in taken[lower:upper]]
        offsets[index] = offset
    return offsets

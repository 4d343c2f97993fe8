"""Addresses for a chosen residency. Fragmentation is paid for with moves on chip, never with DRAM traffic."""

from collections.abc import Sequence

from npu.passes.solvers.packing.blocks import Block, pack, peak_live_bytes
from npu.passes.solvers.placement.plan import Move, PlacementPlan
from npu.passes.solvers.placement.sweep_allocation import Relocation, sweep

PACKING_NODES_BY_EFFORT = {0: 0, 1: 600, 2: 20_000}
# Above this share of the capacity greedy packing all but never succeeds, and only the search can.
SATURATED = 0.98
# The search needs at least about this many nodes to do without one of the sweep's moves.
NODES_PER_MOVE = 20


def assign_addresses(plan: PlacementPlan, effort: int) -> None:
    """Give every live range of `plan` its offset, and add the moves that this needs."""
    problem = plan.problem
    for core in range(problem.cores):
        live_ranges = [live_range for live_range in plan.live_ranges if live_range.core == core]
        blocks = [
            Block(live_range.first, live_range.last + 1, problem.granules[live_range.buffer])
            for live_range in live_ranges
        ]
        offsets, relocations = _allocate(blocks, problem.room, PACKING_NODES_BY_EFFORT[effort])
        for live_range, offset in zip(live_ranges, offsets, strict=True):
            live_range.offset = offset * problem.granule
        plan.moves += [
            Move(time, live_ranges[block].buffer, offset * problem.granule) for time, block, offset in relocations
        ]
    plan.moves.sort(key=lambda move: move.step)


def _allocate(blocks: list[Block], room: int, nodes: int) -> tuple[Sequence[int], list[Relocation]]:
    """The sweep is quick and always succeeds, so it goes first, and its moves say whether packing is worth a try."""
    offsets, relocations = sweep(blocks, room)
    hopeless = len(relocations) * NODES_PER_MOVE > nodes and peak_live_bytes(blocks) > SATURATED * room
    if relocations and not hopeless and (packed := pack(blocks, room, nodes).offsets) is not None:
        return packed, []
    return offsets, relocations

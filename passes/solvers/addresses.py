"""Addresses for a chosen residency. Fragmentation is paid for with moves on chip, never with DRAM traffic."""

from npu.passes.solvers.packing import Block, pack
from npu.passes.solvers.plan import Move, Plan
from npu.passes.solvers.sweep_allocation import sweep

PACKING_NODES_BY_EFFORT = {0: 0, 1: 300, 2: 20_000}


def assign_addresses(plan: Plan, effort: int) -> None:
    """Give every stay of `plan` its offset, and add the moves that this needs."""
    problem = plan.problem
    for core in range(problem.cores):
        stays = [stay for stay in plan.stays if stay.core == core]
        blocks = [Block(stay.first, stay.last + 1, problem.granules[stay.buffer]) for stay in stays]
        packing = pack(blocks, problem.room, PACKING_NODES_BY_EFFORT[effort])
        offsets, relocations = sweep(blocks, problem.room) if packing.offsets is None else (packing.offsets, [])
        for stay, offset in zip(stays, offsets, strict=True):
            stay.offset = offset * problem.granule
        plan.moves += [Move(time, stays[block].buffer, offset * problem.granule) for time, block, offset in relocations]
    plan.moves.sort(key=lambda move: move.step)

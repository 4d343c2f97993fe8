"""The sweep allocator, how it shares the work with packing, and packing around given offsets."""

import itertools
import random

import pytest

from npu.passes.solvers.packing.blocks import Block, Outcome, pack, peak_live_bytes
from npu.passes.solvers.packing.pinned import pack_around
from npu.passes.solvers.placement.plan import Buffer, Problem, Step
from npu.passes.solvers.placement.planner import place
from npu.passes.solvers.placement.sweep_allocation import sweep
from support.placement import GRANULE, replay


def random_blocks(seed, count):
    rng = random.Random(seed)
    lowers = [rng.randrange(count // 2) for _ in range(count)]
    return [Block(lower, lower + rng.randint(1, 6), rng.randint(1, 9)) for lower in lowers]


def problem_of(blocks, room):
    """A program in which each block is a buffer that every step of its life writes."""
    times = range(max(block.upper for block in blocks))
    live = [tuple(index for index, block in enumerate(blocks) if block.lower <= time < block.upper) for time in times]
    return Problem(
        [Buffer(block.size * GRANULE) for block in blocks], [Step((), each) for each in live], room * GRANULE
    )


@pytest.mark.parametrize("seed", range(30))
def test_a_full_memory_costs_no_dram_traffic(seed):
    blocks = random_blocks(seed, 120)
    plan = place(problem_of(blocks, peak_live_bytes(blocks)), effort=0)
    assert replay(plan) == 0


def test_moves_realise_what_no_packing_can():
    lifetimes = [(0, 1, 2), (0, 2, 2), (1, 3, 1), (1, 4, 1), (2, 4, 1), (3, 5, 2), (4, 5, 2), (2, 3, 1)]
    blocks = [Block(*lifetime) for lifetime in lifetimes]
    assert pack(blocks, 4).outcome is Outcome.IMPOSSIBLE
    plan = place(problem_of(blocks, 4))
    assert replay(plan) == 0
    assert plan.moves


def test_packing_removes_the_moves_of_the_sweep():
    blocks = random_blocks(1, 40)
    room = peak_live_bytes(blocks)
    assert sweep(blocks, room)[1]
    plan = place(problem_of(blocks, room))
    assert replay(plan) == 0
    assert not plan.moves


def test_the_cheapest_obstacle_is_the_one_moved():
    # Blocks arrive one by one and fill the memory. Those that end at 7 leave: hole 3, 9, hole 3, 2, hole 3, 8.
    sizes_and_ends = [(3, 7), (9, 9), (3, 7), (2, 9), (3, 7), (8, 9)]
    blocks = [Block(time, end, size) for time, (size, end) in enumerate(sizes_and_ends)]
    blocks.append(Block(7, 9, 6))
    _, relocations = sweep(blocks, 28)
    assert [(time, block) for time, block, _ in relocations] == [(7, 3)]


def overlap(blocks, offsets):
    return any(
        a.lower < b.upper and b.lower < a.upper and x < y + b.size and y < x + a.size
        for (a, x), (b, y) in itertools.combinations(zip(blocks, offsets, strict=True), 2)
    )


def test_packing_around_pins_agrees_with_brute_force():
    rng, room, outcomes = random.Random(0), 6, set()
    for _ in range(300):
        blocks = [Block(lower, lower + rng.randint(1, 3), rng.randint(1, 3)) for lower in rng.choices(range(5), k=6)]
        pinned = {index: rng.randint(0, room - blocks[index].size) for index in range(2)}
        if overlap(blocks[:2], pinned.values()):
            continue
        choices = [[pinned[at]] if at in pinned else range(room - block.size + 1) for at, block in enumerate(blocks)]
        exists = not all(overlap(blocks, offsets) for offsets in itertools.product(*choices))
        packing = pack_around(blocks, pinned, room, budget=10_000)
        assert packing.outcome is (Outcome.FOUND if exists else Outcome.IMPOSSIBLE)
        if exists:
            assert not overlap(blocks, packing.offsets)
            assert all(offset in allowed for offset, allowed in zip(packing.offsets, choices, strict=True))
        outcomes.add((packing.outcome, pack_around(blocks, pinned, room, budget=0).outcome))
    assert {(Outcome.FOUND, Outcome.NOT_FOUND), (Outcome.IMPOSSIBLE, Outcome.NOT_FOUND)} <= outcomes

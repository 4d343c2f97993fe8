import random
from collections import Counter

import pytest

from npu.passes.solvers.packing import decomposition
from npu.passes.solvers.packing.address_search import AddressSearch
from npu.passes.solvers.packing.backtracking import Budget
from npu.passes.solvers.packing.blocks import Block, Outcome, Packing, pack, peak_live_bytes
from npu.passes.solvers.packing.lifetimes import compress
from support.packing import assert_packed, can_be_placed, full_memory, mostly_short_lived, reversed_in_time, shuffled


def assert_packs(blocks, capacity, **options):
    packing = pack(blocks, capacity, **options)
    assert packing.outcome is Outcome.FOUND
    assert_packed(blocks, packing.offsets, capacity)
    return packing.offsets


def crowded(rng, capacity, moments):
    """Memory is refilled, nearly or wholly, at every moment, with no regard for whether the blocks can be laid out."""
    blocks = []
    for time in range(moments):
        room = capacity - sum(block.size for block in blocks if block.upper > time) - (rng.random() < 0.15)
        while room > 0:
            blocks.append(Block(time, time + rng.randint(1, 3), min(room, rng.randint(capacity // 4, capacity // 2))))
            room -= blocks[-1].size
    return blocks


def fits_by_brute_force(blocks, capacity, pinned=None):
    offsets = [range(capacity - block.size + 1) for block in blocks]
    for index, offset in (pinned or {}).items():
        offsets[index] = [offset]
    choices = [[range(at, at + block.size) for at in its] for block, its in zip(blocks, offsets, strict=True)]
    return can_be_placed(blocks, choices)


def test_outcome_agrees_with_brute_force():
    rng = random.Random(0)
    seen = Counter()
    for _ in range(300):
        capacity = rng.randint(12, 18)
        blocks = crowded(rng, capacity, moments=16)
        assert peak_live_bytes(blocks) <= capacity
        packing = pack(blocks, capacity)
        assert packing.outcome is (Outcome.FOUND if fits_by_brute_force(blocks, capacity) else Outcome.IMPOSSIBLE)
        if packing.offsets:
            assert_packed(blocks, packing.offsets, capacity)
        seen[pack(blocks, capacity, budget=0).outcome, packing.outcome] += 1
    assert seen[Outcome.NOT_FOUND, Outcome.FOUND] > 50
    assert seen[Outcome.NOT_FOUND, Outcome.IMPOSSIBLE] > 10


def test_search_around_pinned_blocks_agrees_with_brute_force():
    rng = random.Random(1)
    seen = Counter()
    for _ in range(400):
        blocks = crowded(rng, 8, moments=6)
        capacity = rng.randint(8, 10)
        pinned = {index: rng.randint(0, capacity - blocks[index].size) for index in rng.sample(range(len(blocks)), 2)}
        search = AddressSearch(compress([(block.lower, block.upper, block.size) for block in blocks]), pinned, capacity)
        outcome = search.solve(Budget(10_000), 10_000)
        assert outcome is (Outcome.FOUND if fits_by_brute_force(blocks, capacity, pinned) else Outcome.IMPOSSIBLE)
        if outcome is Outcome.FOUND:
            assert_packed(blocks, search.positions, capacity)
            assert all(search.positions[index] == offset for index, offset in pinned.items())
        seen[outcome] += 1
    assert min(seen[Outcome.FOUND], seen[Outcome.IMPOSSIBLE]) > 50


def test_too_many_live_bytes_is_impossible_without_a_search():
    assert pack([Block(0, 2, 5), Block(1, 3, 6)], 10, budget=0) == Packing(Outcome.IMPOSSIBLE, None)


def test_lifetimes_are_half_open():
    assert pack([Block(0, 1, 8), Block(1, 2, 8)], 8).offsets == (0, 0)


def test_blocks_that_take_no_room():
    assert pack([], 0).offsets == ()
    assert pack([Block(0, 4, 0), Block(2, 2, 99), Block(0, 4, 8)], 8).offsets == (0, 0, 0)


@pytest.mark.parametrize("fields", [(2, 1, 8), (0, 1, -8)])
def test_negative_lifetime_or_size_is_refused(fields):
    with pytest.raises(ValueError, match="negative"):
        Block(*fields)


@pytest.mark.parametrize("seed", range(4))
def test_memory_that_is_always_full(seed):
    blocks = full_memory(seed, 80, 1024)
    assert pack(blocks, 1024, budget=0) == pack(blocks, 1024, budget=5) == Packing(Outcome.NOT_FOUND, None)
    assert_packs(blocks, 1024)


def test_a_little_spare_room_does_not_make_it_harder():
    assert_packs(full_memory(11, 300, 1024), 1075, budget=20_000)


def test_offsets_are_multiples_of_the_common_size():
    blocks = [Block(block.lower, block.upper, 96 * block.size) for block in full_memory(0, 60, 256)]
    assert all(offset % 96 == 0 for offset in assert_packs(blocks, 96 * 256 + 95))


def test_sizes_beyond_the_precision_of_floats():
    assert_packs(full_memory(0, 60, 2**60), 2**60)


def test_row_order_and_direction_of_time_change_nothing():
    blocks = full_memory(2, 80, 1024)
    layouts = [
        sorted(zip((block.size for block in variant), assert_packs(variant, 1024), strict=True))
        for variant in (blocks, shuffled(blocks), reversed_in_time(blocks))
    ]
    assert layouts[0] == layouts[1] == layouts[2]


def test_equal_layers_are_solved_once_even_under_a_block_that_outlives_them():
    layer = full_memory(0, 60, 256)
    assert pack(layer, 256, budget=0).outcome is Outcome.NOT_FOUND
    blocks = [Block(block.lower + 100 * n, block.upper + 100 * n, block.size) for n in range(100) for block in layer]
    assert_packs([*blocks, Block(0, 10_000, 7)], 256 + 7, budget=len(blocks) // 2)


def test_a_long_program_is_repaired_in_fewer_nodes_than_it_has_blocks():
    blocks = mostly_short_lived(0, 3000)
    capacity = peak_live_bytes(blocks)
    assert pack(blocks, capacity, budget=0).outcome is Outcome.NOT_FOUND
    assert_packs(blocks, capacity, budget=len(blocks) - 1)


def test_greedy_orders_at_scale():
    blocks = mostly_short_lived(0, 20_000)
    assert_packs(blocks, peak_live_bytes(blocks) * 5 // 4, budget=0)


def test_search_deeper_than_the_recursion_limit():
    items = [(time, time + 2, 1) for time in range(1200)]
    assert AddressSearch(compress(items), {}, 2).solve(Budget(5000), 5000) is Outcome.FOUND


def test_too_many_blocks_for_one_search_are_left_to_the_greedy_orders(monkeypatch):
    monkeypatch.setattr(decomposition, "MAX_ITEMS", 20)
    assert pack(full_memory(0, 80, 1024), 1024).outcome is Outcome.NOT_FOUND

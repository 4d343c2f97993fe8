import itertools
import random

import pytest

from npu.passes.solvers.min_cut import cheapest_cut


def all_cuts(sizes, readers, before, after):
    nodes = range(len(sizes))
    for chosen in itertools.product([False, True], repeat=len(sizes)):
        first = set(itertools.compress(nodes, chosen))
        closed = all(node in first for node in nodes if first.intersection(readers[node]))
        if closed and first.issuperset(before) and first.isdisjoint(after):
            yield sum(sizes[node] for node in first if not first.issuperset(readers[node])), first


def test_agrees_with_brute_force():
    rng = random.Random(0)
    for _ in range(400):
        count = rng.randint(2, 8)
        sizes = [rng.randint(0, 9) for _ in range(count)]
        readers = [[later for later in range(node + 1, count) if rng.random() < 0.4] for node in range(count)]
        before, after = [0, rng.randrange(count // 2)], [count - 1, rng.randrange(count)]
        cuts = list(all_cuts(sizes, readers, before, after))
        if cuts:
            assert cheapest_cut(sizes, readers, before, after) == min(cuts, key=lambda cut: (cut[0], len(cut[1])))
        else:
            with pytest.raises(ValueError, match="no cut exists"):
                cheapest_cut(sizes, readers, before, after)


def test_a_tensor_with_many_readers_counts_once():
    assert cheapest_cut([5, 2, 2, 2, 0], [[1, 2, 3], [4], [4], [4], []], [0], [4]) == (5, {0})


def test_long_chain_with_sizes_beyond_64_bits():
    count, narrowest = 5000, 3210
    sizes = [2**70 + abs(node - narrowest) for node in range(count)]
    readers = [[node + 1] for node in range(count - 1)] + [[]]
    assert cheapest_cut(sizes, readers, [0], [count - 1]) == (2**70, set(range(narrowest + 1)))

"""Packing problems whose answer is known, and judges that share no code with the solvers."""

import functools
import itertools
import random

from npu.passes.solvers.packing.blocks import Block


def meet(first, second):
    return max(first.lower, second.lower) < min(first.upper, second.upper)


def assert_packed(blocks, offsets, capacity):
    live = []
    for block, offset in sorted(zip(blocks, offsets, strict=True), key=lambda pair: pair[0].lower):
        assert 0 <= offset <= capacity - block.size
        live = [(other, at) for other, at in live if other.upper > block.lower]
        for other, at in live:
            assert not (meet(block, other) and max(offset, at) < min(offset + block.size, at + other.size))
        live.append((block, offset))


def can_be_placed(things, choices):
    """Brute force, for things in order of birth. `choices[i]` lists the sets of cells that `things[i]` might take."""

    @functools.cache
    def extend(index, placed):
        if index == len(things):
            return True
        thing = things[index]
        live = frozenset((upper, cells) for upper, cells in placed if upper > thing.lower)
        taken = set().union(*(cells for _, cells in live))
        free = (frozenset(cells) for cells in choices[index] if taken.isdisjoint(cells))
        return any(extend(index + 1, live | {(thing.upper, cells)}) for cells in free)

    return extend(0, frozenset())


def full_memory(seed, count, capacity, pieces=16):
    """Blocks that fit with no byte to spare at any moment: runs of neighbours are freed, and cut anew."""
    rng = random.Random(seed)
    live, blocks, time = [(0, capacity)], [], 1
    while len(blocks) + len(live) < count:
        first = rng.randrange(len(live))
        run = slice(first, first + rng.randint(1, 3))
        blocks += [Block(born, time, size) for born, size in live[run]]
        freed = sum(size for _, size in live[run])
        parts = min(freed, rng.randint(1, 4 if len(live) < pieces else 2))
        edges = [0, *sorted(rng.sample(range(1, freed), parts - 1)), freed]
        live[run] = [(time, end - start) for start, end in itertools.pairwise(edges)]
        time += 1
    return blocks + [Block(born, time, size) for born, size in live]


def mostly_short_lived(seed, count):
    """Like a tiled program: a block is born at each step, and one in fifty stays for long."""
    rng = random.Random(seed)
    lives = [rng.randint(1, 8) if rng.random() < 0.98 else rng.randint(10, count // 10) for _ in range(count)]
    return [Block(time, time + life, 2048 * rng.randint(1, 64)) for time, life in enumerate(lives)]


def shuffled(blocks):
    return random.Random(0).sample(blocks, len(blocks))


def reversed_in_time(blocks):
    return [Block(-block.upper, -block.lower, block.size) for block in blocks]

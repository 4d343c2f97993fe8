import itertools
import math
import random
from collections import Counter

import numpy as np
import pytest

from npu.passes.solvers.packing.boxes import BoxPacking, Cuboid, Outcome, pack_boxes
from support.packing import can_be_placed


def assert_packed(boxes, corners, space):
    busy_until = np.zeros(space, int)
    for box, corner in sorted(zip(boxes, corners, strict=True), key=lambda pair: pair[0].lower):
        cells = busy_until[tuple(slice(at, at + length) for at, length in zip(corner, box.extent, strict=True))]
        assert cells.shape == box.extent
        assert cells.max() <= box.lower
        cells[...] = box.upper


def fits_by_brute_force(boxes, space):
    def choices(extent):
        axes = [[range(at, at + n) for at in range(room - n + 1)] for room, n in zip(space, extent, strict=True)]
        return [set(itertools.product(*ranges)) for ranges in itertools.product(*axes)]

    return can_be_placed(boxes, [choices(box.extent) for box in boxes])


def random_boxes(rng, space, largest, moments, tries, life, fill):
    """Boxes that never take more than the share `fill` of the space by volume."""
    boxes, live = [], []
    for time in range(moments):
        live = [box for box in live if box.upper > time]
        for _ in range(tries):
            box = Cuboid(time, time + life(), tuple(rng.randint(1, most) for most in largest))
            if sum(math.prod(each.extent) for each in [*live, box]) <= fill * math.prod(space):
                boxes.append(box)
                live.append(box)
    return boxes


def test_outcome_agrees_with_brute_force():
    rng = random.Random(0)
    seen = Counter()
    for _ in range(250):
        space = tuple(rng.sample([1, 3, 4] if rng.random() < 0.5 else [2, 2, 3], 3))
        largest = [min(room, 2) for room in space]
        boxes = random_boxes(rng, space, largest, moments=4, tries=2, life=lambda: rng.randint(1, 3), fill=1)
        packing = pack_boxes(boxes, space)
        assert packing.outcome is (Outcome.FOUND if fits_by_brute_force(boxes, space) else Outcome.IMPOSSIBLE)
        if packing.corners:
            assert_packed(boxes, packing.corners, space)
        seen[pack_boxes(boxes, space, budget=0).outcome, packing.outcome] += 1
    assert seen[Outcome.NOT_FOUND, Outcome.FOUND] > 5
    assert seen[Outcome.NOT_FOUND, Outcome.IMPOSSIBLE] > 5


def test_thousands_of_boxes_that_greedy_orders_do_not_fit():
    rng = random.Random(0)
    space = (8, 8, 16)

    def life():
        return rng.randint(1, 12) if rng.random() < 0.98 else rng.randint(20, 200)

    boxes = random_boxes(rng, space, (4, 4, 8), moments=2000, tries=2, life=life, fill=0.65)
    assert len(boxes) > 3000
    assert pack_boxes(boxes, space, budget=0).outcome is Outcome.NOT_FOUND
    assert_packed(boxes, pack_boxes(boxes, space).corners, space)


def test_shapes_can_rule_out_what_volume_allows():
    crossing = [Cuboid(0, 1, (3, 1, 1)), Cuboid(0, 1, (1, 3, 1))]
    assert pack_boxes(crossing, (3, 3, 1)) == BoxPacking(Outcome.IMPOSSIBLE, None)
    assert_packed(crossing, pack_boxes(crossing, (3, 3, 2)).corners, (3, 3, 2))


@pytest.mark.parametrize("boxes", [[Cuboid(0, 1, (1, 1, 3))], [Cuboid(0, 2, (2, 2, 2)), Cuboid(1, 3, (1, 1, 1))]])
def test_too_long_or_too_much_is_impossible_without_a_search(boxes):
    assert pack_boxes(boxes, (2, 2, 2), budget=0).outcome is Outcome.IMPOSSIBLE


def test_boxes_that_take_no_room():
    assert pack_boxes([], (1, 1, 1)).corners == ()
    assert pack_boxes([Cuboid(0, 1, (0, 9, 9)), Cuboid(1, 1, (9, 9, 9))], (1, 1, 1)).corners == ((0, 0, 0),) * 2


def test_senseless_arguments_are_refused():
    with pytest.raises(ValueError, match="negative"):
        Cuboid(0, 1, (1, -1, 1))
    for space in [(0, 4, 4), (1024, 1024, 1024)]:
        with pytest.raises(ValueError, match="must have between"):
            pack_boxes([], space)

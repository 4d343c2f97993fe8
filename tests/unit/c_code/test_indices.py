"""Index arithmetic against Python's integers, and addressing against the simulator's own."""

import operator

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from npu.compiler.emit.c.addressing import locate
from npu.compiler.emit.c.indices import Index, Variable, flatten, unflatten
from npu.compiler.simulate.memory import Bytes
from npu.dialects.tensors import Spec, extents
from npu.dialects.tile import FLAT, Layout, Tile

VARIABLES = Variable("a", 3), Variable("b", 8), Variable("c", 37)
GRID = dict(zip("abc", np.indices([x.extent for x in VARIABLES]), strict=True))


def evaluated(index, values):
    """What the C text gives."""
    return eval(str(index).replace("/", "//"), {}, values)


def grown(pairs):
    """Each pair is an index and the numbers that it should equal."""
    steps = st.sampled_from([operator.add, operator.mul, operator.floordiv, operator.mod])
    numbers = st.sampled_from([1, 2, 3, 4, 6, 8, 9, 32, 64])
    return st.builds(lambda x, y: (x[0] + y[0], x[1] + y[1]), pairs, pairs) | st.builds(
        lambda step, x, n: (step(x[0], n), step(x[1], n)), steps, pairs, numbers
    )


PAIRS = st.recursive(st.sampled_from([(Index.of(x), GRID[x.name]) for x in VARIABLES]), grown, max_leaves=12)


@settings(max_examples=400, deadline=None, derandomize=True)
@given(PAIRS, st.sampled_from([(2, 3, 4), (5, 1, 9), (4, 8, 8)]))
def test_simplifying_keeps_the_value(pair, shape):
    index, expected = pair
    assert (evaluated(index, GRID) == expected).all()
    assert expected.max() <= index.highest
    size = int(np.prod(shape))
    assert (evaluated(flatten(unflatten(index % size, shape), shape), GRID) == expected % size).all()


def test_a_reshape_and_its_inverse_leave_no_division():
    position = Index.of(Variable("k", 576))
    assert flatten(unflatten(position, (64, 3, 3)), (64, 3, 3)) == position


@pytest.mark.parametrize("dtype", ["u1", "u2", "u4"])
@pytest.mark.parametrize(
    "layout",
    [FLAT, Layout(((2,), (3,), (1,))), Layout(((2,), (3,), (1,)), (5, 1, 30)), Layout(((1, 2, 3), (0,)), (3, 0))],
    ids=str,
)
def test_elements_are_where_the_simulator_puts_them(layout, dtype):
    tile, box = Tile(Spec((3, 40, 11, 13), np.dtype(dtype)), layout), ((1, 3), (7, 39), (4, 11), (3, 12))
    memory = Bytes.of(np.random.default_rng(0).integers(0, 256, tile.nbytes, np.uint8))
    start, addressing = locate(tile, box)
    loops = [Variable(f"i{axis}", size) for axis, size in enumerate(extents(box))]
    values = {loop.name: grid for loop, grid in zip(loops, np.indices(extents(box)), strict=True)}
    offsets = evaluated(addressing.offset(list(map(Index.of, loops))), values)
    np.testing.assert_array_equal(memory.data[start:].view(dtype)[offsets], memory.read(tile, box))

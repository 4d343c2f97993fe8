"""The packer and the simulator each against the published element order, and then against each other."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from npu.compiler.simulate.memory import Bytes, Region
from npu.dialects import nn
from npu.dialects.hexagon import Pack
from npu.dialects.tensors import Spec, extents, slices, whole
from npu.dialects.tile import Layout, Tile

# By element size: a crouton's width, and an element's index in it.
PUBLISHED = {
    1: (8, lambda h, w, c: 256 * h + 32 * w + c),
    2: (4, lambda h, w, c: 128 * h + 64 * (w // 2) + 2 * c + w % 2),
    4: (2, lambda h, w, c: 64 * h + 32 * w + c),
}
NCHW = Layout(((2,), (3,), (1,)))


def packed(array, layout):
    return nn.evaluate(Pack.of([(whole(array.shape), layout)]), array).reshape(-1)


def simulated(array, layout):
    region = Region.private(Tile(Spec(array.shape, array.dtype), layout))
    region.write(whole(array.shape), array)
    return region.memory.data.view(array.dtype)


def random(shape, size):
    return np.random.default_rng(0).integers(1, 256**size, shape).astype(f"u{size}")


@pytest.mark.parametrize("lay_out", [packed, simulated])
@pytest.mark.parametrize("size", PUBLISHED)
def test_image_order(lay_out, size):
    width, index = PUBLISHED[size]
    image = random((2, 35, 9, 11), size)
    blocks = np.zeros((2, 2, -(-11 // width), 2, 2048 // size), image.dtype)
    n, c, h, w = np.indices(image.shape)
    blocks[n, h // 8, w // width, c // 32, index(h % 8, w % width, c % 32)] = image
    np.testing.assert_array_equal(lay_out(image, NCHW), blocks.reshape(-1))


@pytest.mark.parametrize("lay_out", [packed, simulated])
def test_fp16_matrix_tiles_interleave_row_pairs(lay_out):
    matrix = random((33, 65), 2)
    tiles = np.zeros((2, 3, 1024), matrix.dtype)
    r, c = np.indices(matrix.shape)
    tiles[r // 32, c // 32, 64 * (r % 32 // 2) + 2 * (c % 32) + r % 2] = matrix
    np.testing.assert_array_equal(lay_out(matrix, Layout(((0,), (1,)))), tiles.reshape(-1))


@st.composite
def tiles_of(draw, shape, size):
    box = tuple(tuple(sorted(draw(st.sets(st.integers(0, n), min_size=2, max_size=2)))) for n in shape)
    count = draw(st.sampled_from([2, 3]))
    axes = [(axis, draw(st.integers(-1, count - 1))) for axis in draw(st.permutations(range(len(shape))))]
    roles = tuple(tuple(axis for axis, role in axes if role == wanted) for wanted in range(count))
    origin = tuple(draw(st.integers(0, n - 1)) for n in Layout(roles).block(size))
    return draw(st.sampled_from([box, whole(shape)])), Layout(roles, origin if draw(st.booleans()) else ())


@settings(max_examples=200, deadline=None, derandomize=True, database=None)
@given(st.data(), st.lists(st.sampled_from([1, 3, 8, 32]), max_size=3).map(tuple), st.sampled_from([1, 2, 4]))
def test_the_simulator_reads_what_the_packer_wrote(data, shape, size):
    array = random(shape, size)
    wanted = data.draw(st.lists(tiles_of(shape, size), min_size=1, max_size=3))
    image, start = Bytes.of(nn.evaluate(Pack.of(wanted), array)), 0
    for box, layout in wanted:
        tile = Tile(Spec(extents(box), array.dtype), layout)
        np.testing.assert_array_equal(image[start:].read(tile, whole(tile.spec.shape)), array[slices(box)])
        start += tile.nbytes
    assert start == len(image)

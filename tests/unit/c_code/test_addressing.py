"""The C emitter's addressing against the simulator's own."""

import numpy as np
import pytest

from npu.compiler.emit.c.addressing import locate
from npu.compiler.simulate.memory import Bytes
from npu.dialects.index import Index, Variable
from npu.dialects.tensors import Spec, extents
from npu.dialects.tile import FLAT, Layout, Tile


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
    offsets = addressing.offset(list(map(Index.of, loops))).at(values)
    np.testing.assert_array_equal(memory.data[start:].view(dtype)[offsets], memory.read(tile, box))

"""The `tile` dialect: a model as steps that each fit on the chip."""

from xdsl.ir import Dialect, Operation

from npu.dialects.tile.clauses import NUMBER, NUMBERS, BoxesAttr, Clause, ClauseAttr
from npu.dialects.tile.kernel import MATRIX, VECTOR, KernelOp, YieldOp, kernels
from npu.dialects.tile.layout import CROUTON_BYTES, FLAT, Layout, Tile
from npu.dialects.tile.ops import STEPS, ApplyOp, GatherOp, JoinOp, LoadOp, OutputOp, StoreOp, given_part, is_given
from npu.dialects.tile.types import TiledType, TileType, tile_of
from npu.dialects.tile.views import View, ViewOp


def dialect() -> Dialect:
    ops: list[type[Operation]] = [KernelOp, YieldOp, OutputOp, LoadOp, GatherOp, StoreOp, ApplyOp, JoinOp]
    return Dialect("tile", ops, [TileType, BoxesAttr])

"""Runs one kernel on tiles, for every level below `nn` on Hexagon."""

from collections.abc import Sequence

from xdsl.ir import Block, Operation

from npu.dialects import nn
from npu.dialects.nn.movement import OutsideTable
from npu.dialects.tensors import Array


def run_kernel(body: Block, tiles: Sequence[Array]) -> Array:
    (result,) = nn.run_block(body, tiles, step=_step)
    return result


def _step(op: Operation, operands: list[Array]) -> Sequence[Array]:
    """A kernel may hold only a part of a table, whose number of rows would mean nothing to the user."""
    try:
        return nn.run_op(op, operands)
    except OutsideTable as error:
        raise OutsideTable(error.index, "its table") from None

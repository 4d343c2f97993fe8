"""`fold-tables`: gives a large look-up table a shape that Qualcomm's compiler leaves in DRAM."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from npu.dialects import nn
from npu.dialects.ir import entry
from npu.dialects.nn.graph import Tensor, TensorBuilder, read_graph, write_graph
from npu.dialects.tile.layout import CROUTON_DEPTH

_LEAST_UNREAD = 1 << 19
"""The elements of a table that a look-up must leave unread for the extra reshape to be worth it."""
_MOST_INDEX_AXES = 2
"""The result has two more, and that compiler takes few ops above rank 4."""


@dataclass(frozen=True)
class FoldTables(ModulePass):
    """Fold each row of a large table in 32s. Qualcomm's compiler loads as much of a flat table as fits the chip."""

    name = "fold-tables"
    takes = "nn"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        function = entry(op)
        write_graph(read_graph(function, Tensor).rewritten(_folded), function)


def _folded(rows: Tensor, operands: list[Tensor]) -> Tensor | None:
    if rows.operator != nn.Gather(0):
        return None
    table, indices = operands
    if not table.constant or table.spec.rank != 2 or indices.spec.rank > _MOST_INDEX_AXES:
        return None
    count, width = table.spec.shape
    if width % CROUTON_DEPTH or width == CROUTON_DEPTH or table.spec.size - rows.spec.size < _LEAST_UNREAD:
        return None
    folded = nn.derive(nn.Reshape((count, width // CROUTON_DEPTH, CROUTON_DEPTH)), table.constant)
    emit = TensorBuilder.at(rows)
    found = emit(nn.Gather(0), TensorBuilder.at(table).constant(folded), indices)
    return emit(nn.Reshape(rows.spec.shape), found)

"""`fold-tables`: gives a large look-up table a shape that Qualcomm's compiler leaves in DRAM."""

from dataclasses import dataclass

from npu.dialects import nn
from npu.dialects.nn.graph import Tensor, TensorBuilder
from npu.dialects.tile.layout import CROUTON_DEPTH
from npu.passes.forms.form import LocalForm, Patch, Uses
from npu.passes.forms.quantized import folded, moved, redone, rounding

_LEAST_UNREAD = 1 << 19
"""The elements of a table that a look-up must leave unread for the extra reshape to be worth it."""
_MOST_INDEX_AXES = 2
"""The result has two more, and that compiler takes few ops above rank 4."""


@dataclass(frozen=True)
class FoldTables(LocalForm):
    """Fold each row of a large table in 32s. Qualcomm's compiler loads as much of a flat table as fits the chip."""

    name = "fold-tables"

    def match(self, tensor: Tensor, uses: Uses) -> Patch | None:
        if tensor.operator != nn.Gather(0):
            return None
        table, indices = tensor.operands
        codes = table.operands[0] if rounding(table) else table
        if not codes.constant or table.spec.rank != 2 or indices.spec.rank > _MOST_INDEX_AXES:
            return None
        count, width = table.spec.shape
        if width % CROUTON_DEPTH or width == CROUTON_DEPTH or table.spec.size - tensor.spec.size < _LEAST_UNREAD:
            return None
        build, deep = (
            TensorBuilder.at(tensor),
            folded(nn.Reshape((count, width // CROUTON_DEPTH, CROUTON_DEPTH)), codes),
        )
        deep = deep if codes is table else redone(table, deep, *rounding(table))
        return {tensor: build(nn.Reshape(tensor.spec.shape), moved(deep, lambda x: build(nn.Gather(0), x, indices)))}

    def is_harmless(self, patch: Patch, uses: Uses) -> bool:
        return True

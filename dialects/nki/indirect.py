"""Transfers whose rows in HBM are numbered by a tile, one for each partition. Both are issued as `dma_copy`.

%0 = nki.slice %table[0 for 50000, 512 for 512]
nki.dma_gather %0, %numbers -> %tile
nki.dma_scatter %tile, %numbers -> %0
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from npu.dialects.nki.instruction import BetweenBuffers, Operand, Slot, tile_at
from npu.dialects.nki.movement import DmaCopy, Transfer
from npu.dialects.nki.tiles import HBM, SBUF, Tile
from npu.dialects.nn.operator import register
from npu.dialects.syntax import require
from npu.dialects.target.trainium import TrainiumChip
from npu.dialects.tensors import I32, is_integer


@dataclass(frozen=True)
class Indirect(BetweenBuffers, Transfer):
    """The operand in HBM is all the rows of a matrix, or the same columns of each."""

    arity = (2, 3)

    def slots(self, chip: TrainiumChip) -> tuple[Slot, ...]:
        return Slot("src"), Slot("vector_offset")

    @property
    def skips(self) -> bool:
        """Whether a number outside the matrix moves nothing. Otherwise it stops the kernel."""
        return True

    def nanoseconds(self, chip: TrainiumChip, dst: Tile, operands: Sequence[Operand]) -> float:
        count = tile_at(operands, 1).partitions
        dst, src = (x._replace(partitions=count) for x in (dst, tile_at(operands, 0)))
        return max(chip.indirect_dma_ns, DmaCopy().nanoseconds(chip, dst, [src]))


def _check_rows(matrix: Tile, tile: Tile, numbers: Tile) -> None:
    require(matrix.memory == HBM, f"the rows that are numbered must be in HBM, unlike {matrix}")
    require(tile.memory == SBUF and tile.free == matrix.free, f"{tile} is not a tile in SBUF of rows of {matrix}")
    is_column = (numbers.memory, numbers.partitions, numbers.free) == (SBUF, tile.partitions, 1)
    require(
        is_column and is_integer(numbers.dtype) and numbers.dtype.itemsize == I32.itemsize,
        f"vector_offset must be {tile.partitions}x1 int32 or uint32 in SBUF, not {numbers}",
    )


@register
@dataclass(frozen=True)
class DmaGather(Indirect):
    """Loads into each partition the row of `src` that `vector_offset` numbers."""

    name = "dma_gather"
    keeps: bool = field(default=False, kw_only=True)
    """Whether a partition whose number is outside `src` keeps what it held. `dst` is then the last operand too."""

    @property
    def skips(self) -> bool:
        return self.keeps

    def slots(self, chip: TrainiumChip) -> tuple[Slot, ...]:
        return (*super().slots(chip), *[Slot("dst")] * self.keeps)

    def check_shapes(self, chip: TrainiumChip, dst: Tile, operands: Sequence[Operand]) -> None:
        _check_rows(tile_at(operands, 0), dst, tile_at(operands, 1))
        require(not self.keeps or operands[2] == dst, "the last operand must be dst itself")


@register
@dataclass(frozen=True)
class DmaScatter(Indirect):
    """Stores each partition in the row of `dst` that `vector_offset` numbers, if there is one. No two may agree."""

    name = "dma_scatter"

    def check_shapes(self, chip: TrainiumChip, dst: Tile, operands: Sequence[Operand]) -> None:
        _check_rows(dst, tile_at(operands, 0), tile_at(operands, 1))

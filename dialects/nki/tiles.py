"""An operand as the hardware sees it, and the rules that hold for the operands of every instruction.

The verifier of the IR and the simulator of the source both describe their operands this way.
"""

from typing import NamedTuple

from npu.dialects.syntax import require
from npu.dialects.target.trainium import TrainiumChip
from npu.dialects.tensors import I32, DType, is_integer

HBM, SBUF, PSUM = "hbm", "sbuf", "psum"
_QUADRANT = 32
_MOST_LEVELS = 4
_MOST_COUNT, _MOST_STRIDE = (1 << 16) - 1, (1 << 15) - 1
_MOST_ELEMENTS = {SBUF: 1 << 16, PSUM: 1 << 12}


class Tile(NamedTuple):
    memory: str
    dtype: DType
    partitions: int
    """The size of the first axis."""
    free: int
    """The product of the other sizes."""
    run: int
    """How many elements in a row are adjacent in memory, within one partition."""
    first_partition: int = 0
    offset: int = 0
    """Where the first element lies within its partition of the allocation, in elements."""
    levels: tuple[tuple[int, int], ...] = ()
    """The stride and count of each free axis."""

    @property
    def nbytes(self) -> int:
        return self.partitions * self.free * self.dtype.itemsize

    def __str__(self) -> str:
        return f"{self.partitions}x{self.free} {self.dtype} in {self.memory.upper()}"


def held_dtype(dtype: DType) -> DType:
    """Trainium has no 64-bit integers."""
    return I32 if is_integer(dtype) and dtype.itemsize > I32.itemsize else dtype


def check_on_chip(chip: TrainiumChip, tile: Tile) -> None:
    require(
        tile.first_partition + tile.partitions <= chip.partitions,
        lambda: f"a tile ends at partition {tile.first_partition + tile.partitions}, but there are {chip.partitions}",
    )
    require(len(tile.levels) <= _MOST_LEVELS, f"an operand has {len(tile.levels)} free levels; the most is 4")
    for stride, count in tile.levels:
        require(
            count <= _MOST_COUNT and abs(stride) <= _MOST_STRIDE,
            f"a free axis has count {count} and stride {stride}; the most are {_MOST_COUNT} and {_MOST_STRIDE}",
        )


def check_computable(tile: Tile) -> None:
    """The rules for an operand of any engine but DMA."""
    require(tile.memory != HBM, "only DMA reaches HBM; copy the operand into SBUF first")
    alignment = next((size for size in (_QUADRANT, 2 * _QUADRANT) if tile.partitions <= size), 4 * _QUADRANT)
    require(
        tile.first_partition % alignment == 0,
        f"an operand of {tile.partitions} partitions starts at partition {tile.first_partition}, "
        f"which is not a multiple of {alignment}; realign it with dma_copy",
    )
    most = _MOST_ELEMENTS[tile.memory]
    require(tile.free <= most, lambda: f"an operand ({tile}) has more than {most} elements in a partition")


def banks_of(chip: TrainiumChip, partition_bytes: int) -> int:
    return -(-partition_bytes // chip.bank_bytes)


def check_capacity(chip: TrainiumChip, sbuf_bytes: int, banks: int) -> None:
    require(
        sbuf_bytes <= chip.usable_partition_bytes,
        f"live tiles need {sbuf_bytes} bytes of each SBUF partition, but {chip.name} has "
        f"{chip.usable_partition_bytes} usable (of {chip.sbuf_partition_bytes}); use smaller tiles",
    )
    require(banks <= chip.psum_banks, f"live tiles need {banks} PSUM banks, but {chip.name} has {chip.psum_banks}")

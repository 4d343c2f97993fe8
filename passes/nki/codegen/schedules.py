"""What a loop nest is generated from: the problem, which is given, and the schedule, which is searched for."""

from collections.abc import Mapping
from enum import IntEnum
from typing import NamedTuple

from npu.dialects.target.trainium import TrainiumChip
from npu.dialects.tensors import DType
from npu.passes.nki.codegen.hbm_views import HbmView
from npu.passes.nki.codegen.nests import Nest, Value
from npu.passes.superopt.expressions import Expr

TILE = TrainiumChip.partitions
"""The most rows in a tile, and the side of a square that can be transposed."""
BANK = TrainiumChip.max_moving
"""The columns in a bank of PSUM."""
INTERLEAVED = BANK // TILE
"""How many short rows of a product's operand share a partition. More would need strides that slow NeuronCore-v2."""


class Keep(IntEnum):
    """Which values stay in SBUF when several sweeps need them. Each level includes those before it."""

    COLUMNS = 0
    TRANSPOSES = 1
    PRODUCTS = 2
    LOADS = 3
    ALL = 4


class Schedule(NamedTuple):
    """The choices that turn a nest into loops. An axis is a strip of blocks, and a block is some tiles."""

    blocks: tuple[int, ...]
    """The positions in one block of the row axis, then of each column axis. Packed heads make one tile."""
    keep: Keep = Keep.PRODUCTS
    whole_rows: bool = True
    """Whether a row that is broadcast along partitions is made once, or again for each block."""
    load_depth: int = 2
    work_depth: int = 2
    held_depth: int = 2
    """The length of the ring for what is held for a whole block of rows."""
    psum_depth: int = 2
    scalar_copies_products: bool = True
    scalar_copies_transposes: bool = False
    """Which engine empties PSUM."""
    shared_copies: int = 1
    """Of this many successive banks of transposes, all but the first go to the other engine."""
    dma_eighths: int = 0
    """How much of a tile DMA transposes. It is slower than the Tensor engine, but leaves no PSUM to empty."""
    piece_columns: int = 8192
    """The most columns of an instruction whose result is transposed, which can start once the first piece is made."""
    minor_depth: int = 2
    """The `psum_depth` of a narrow product beside a wider one, to which it may leave the banks."""
    turning_banks: int = 2
    """The banks of PSUM that transposes take turns with."""
    scalar_scales: bool = False
    """Whether Scalar takes the instructions of Vector that only multiply by a number or a column."""
    gpsimd_fills: bool = False
    """Whether GpSimd takes the fills and the copies within SBUF."""
    banks_per_read: int = 1
    dma_transposes: bool = False
    """Whether a load transposes on the way, which frees the Tensor engine but is slower."""
    streams: bool = True
    """Whether sums start before a running maximum is final."""
    late_loads: bool = False
    """Whether a block that many rounds read is loaded where the first needs it, and not before them all."""
    folded: bool = True
    """Whether a partition holds adjacent rows, if the nest allows it."""


class Watched:
    """Stands in for a schedule and notes which choices are read. The others cannot have changed the result."""

    def __init__(self, schedule: Schedule) -> None:
        self._schedule, self._read = schedule, dict[str, object]()

    def __getattr__(self, name: str) -> object:
        return self._read.setdefault(name, getattr(self._schedule, name))

    def agrees_with(self, other: Schedule) -> bool:
        return all(getattr(other, name) == choice for name, choice in self._read.items())


class Problem(NamedTuple):
    nest: Nest
    reads: Mapping[Expr, HbmView]
    writes: Mapping[Expr, list[HbmView]]
    matrix: DType
    chip: TrainiumChip
    cores: int
    variables: Mapping[Value, str]
    """The user's names."""

    def source(self, value: Value) -> HbmView:
        """Where a value that is loaded comes from."""
        assert value.tensor is not None
        return self.reads[value.tensor]

    def views(self) -> list[HbmView]:
        return [*self.reads.values(), *(view for views in self.writes.values() for view in views)]

    def names(self) -> list[str]:
        return list(dict.fromkeys(view.buffer.name for view in self.views()))

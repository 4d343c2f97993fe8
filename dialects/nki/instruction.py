"""What every NKI instruction states about itself.

An instruction is an `nn` operator on whole tensors, whose last axis is the free one and whose last but one lies on
partitions. Its meaning (`body`, `combiner` or `step`) drives the prover and the simulator alike. Its `forms` and
`slots` make it a piece of the synthesizer's sketches, so a registered class needs no other entry anywhere.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, NoReturn, Self, TypeAlias

from xdsl.utils.exceptions import VerifyException

from npu.dialects.nki.tiles import HBM, PSUM, Tile, check_computable, check_on_chip
from npu.dialects.nn.operator import OTHER_OPERATORS, Kind, Operator
from npu.dialects.syntax import require
from npu.dialects.target.trainium import TrainiumChip
from npu.dialects.tensors import F32

TENSOR, VECTOR, SCALAR, GPSIMD, DMA = QUEUES = "tensor", "vector", "scalar", "gpsimd", "dma"
FULL, COLUMN, CONSTANT = "full", "column", "constant"
"""What may fill a slot: a tile of the result's shape, one value for each partition, or a number."""
FILLED = "filled"
"""A number, spread over a full tile."""
SPREAD = "spread"
"""A column, spread over a full tile."""
RAMP = "ramp"
"""An affine function of the position, which the instruction works out itself."""
LEAST_CYCLES = 64
"""The shortest interval between two instructions of the Vector or Scalar engine."""
GPSIMD_START_CYCLES = 150
_V2_START_CYCLES = 60
"""What profiles on trn1 show each of their instructions to take beyond its published cycles."""

Operand: TypeAlias = Tile | float
"""The rules and the cost of an instruction do not depend on a ramp, for which any number stands."""


class Slot(NamedTuple):
    keyword: str
    kinds: tuple[str, ...] = (FULL,)
    default: float | None = None
    """The number that leaving the argument out stands for, which is allowed whatever `kinds` says."""


@dataclass(frozen=True)
class Instruction(Operator):
    """The fields of a subclass are the instruction's own keywords, and a word in one means `nl.<word>`."""

    dialect = "nki"
    engine: ClassVar[str] = VECTOR
    fixed_arguments: ClassVar[str] = ""
    """Source text that ends every call."""
    is_pair: ClassVar[bool] = False
    """Whether it only issues two other instructions as one, which is decided when the loops are written."""

    @classmethod
    def forms(cls, chip: TrainiumChip) -> Iterator[Self]:
        """The settings of the fields that synthesis tries, simplest first. It has no use for what reads no tile."""
        if not cls.is_pair and any(FULL in slot.kinds for slot in cls().slots(chip)):
            yield cls()

    def slots(self, chip: TrainiumChip) -> tuple[Slot, ...]:
        return (Slot("data"),)

    @property
    def stages(self) -> int:
        """How many operations it chains. Sequences are built from forms of one stage, and merged later."""
        return 1

    @property
    def is_conditional(self) -> bool:
        """Whether it compares or selects. Synthesis tries such forms only for a goal that does."""
        return False

    def cycles(self, chip: TrainiumChip, dst: Tile, operands: Sequence[Operand]) -> float:
        return max(LEAST_CYCLES, dst.free)

    def nanoseconds(self, chip: TrainiumChip, dst: Tile, operands: Sequence[Operand]) -> float:
        """How long it holds its queue."""
        start = _V2_START_CYCLES if chip.is_v2 and self.engine in (VECTOR, SCALAR) else 0
        return (start + self.cycles(chip, dst, operands)) * chip.cycle_ns(self.engine)

    def check_shapes(self, chip: TrainiumChip, dst: Tile, operands: Sequence[Operand]) -> None:
        """By default every operand matches `dst`, and at most one full tile comes from PSUM."""
        from_psum = 0
        for slot, operand in zip(self.slots(chip), operands, strict=True):
            if isinstance(operand, Tile):
                free = dst.free if FULL in slot.kinds else 1
                require(
                    (operand.partitions, operand.free) == (dst.partitions, free),
                    f"{slot.keyword} is {operand}, but must be {dst.partitions}x{free}; nothing broadcasts",
                )
                require(FULL in slot.kinds or operand.dtype == F32, f"{slot.keyword} must be float32, not {operand}")
                from_psum += operand.memory == PSUM and FULL in slot.kinds
        require(from_psum < 2, "two inputs come from PSUM; copy one into SBUF")


@dataclass(frozen=True)
class BetweenBuffers(Instruction):
    """It has no meaning on whole tensors, so only a kernel's loops can issue it."""

    kind = Kind.REDUCTION

    @classmethod
    def forms(cls, chip: TrainiumChip) -> Iterator[Self]:
        return iter(())

    def infer(self, *_: object) -> NoReturn:
        raise VerifyException("works only between buffers")

    space = compute = infer


def check_use(chip: TrainiumChip, instruction: Instruction, dst: Tile, operands: Sequence[Operand]) -> None:
    """Raise a `VerifyException` if the chip cannot execute the instruction on these operands."""
    require(instruction.name in chip.instructions, f"{chip.name} has no instruction {instruction.name}")
    slots = instruction.slots(chip)
    require(len(slots) == len(operands), f"takes {len(slots)} operands, not {len(operands)}")
    for slot, operand in zip(slots, operands, strict=True):
        if isinstance(operand, Tile):
            allowed = FULL in slot.kinds or COLUMN in slot.kinds
        else:
            allowed = CONSTANT in slot.kinds or RAMP in slot.kinds or operand == slot.default
        require(allowed, f"{slot.keyword} cannot be {operand} here on {chip.name}")
    for tile in (dst, *operands):
        if isinstance(tile, Tile):
            if tile.memory != HBM:
                check_on_chip(chip, tile)
            if instruction.engine != DMA:
                check_computable(tile)
    instruction.check_shapes(chip, dst, operands)


def require_sbuf(*operands: Operand) -> None:
    require(all(x.memory != PSUM for x in operands if isinstance(x, Tile)), "GpSimd cannot reach PSUM")


def instruction_classes() -> dict[str, type[Instruction]]:
    return {cls.name: cls for cls in OTHER_OPERATORS.values() if issubclass(cls, Instruction)}


def tile_at(operands: Sequence[Operand], index: int) -> Tile:
    operand = operands[index]
    assert isinstance(operand, Tile)
    return operand

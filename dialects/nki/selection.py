"""The instructions that choose between elements, and those that know an element's position."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from npu.dialects import nn
from npu.dialects.nki.arithmetic import COMPARISONS
from npu.dialects.nki.instruction import (
    COLUMN,
    CONSTANT,
    FILLED,
    FULL,
    GPSIMD,
    GPSIMD_START_CYCLES,
    LEAST_CYCLES,
    RAMP,
    SPREAD,
    Instruction,
    Operand,
    Slot,
    require_sbuf,
    tile_at,
)
from npu.dialects.nki.tiles import Tile
from npu.dialects.nn.operator import register
from npu.dialects.syntax import require
from npu.dialects.target.trainium import TrainiumChip
from npu.dialects.tensors import F32

LOWEST = float(np.finfo(F32).min)
_ANY_TILE = (FULL, FILLED, SPREAD)


@register
@dataclass(frozen=True)
class TensorCopyPredicated(Instruction, nn.Elementwise):
    """Copies `src` where `predicate` is not 0. Its last operand is what `dst` held before."""

    name = "tensor_copy_predicated"
    arity = (3,)

    @property
    def is_conditional(self) -> bool:
        return True

    def slots(self, chip: TrainiumChip) -> tuple[Slot, ...]:
        return Slot("predicate", _ANY_TILE), Slot("src", _ANY_TILE), Slot("dst", _ANY_TILE)

    def body(self, predicate: Any, src: Any, before: Any) -> Any:
        return np.where(np.not_equal(predicate, 0), src, before)

    def cycles(self, chip: TrainiumChip, dst: Tile, operands: Sequence[Operand]) -> float:
        return max(LEAST_CYCLES, 2 * dst.free)

    def check_shapes(self, chip: TrainiumChip, dst: Tile, operands: Sequence[Operand]) -> None:
        super().check_shapes(chip, dst, operands)
        predicate, src, before = (tile_at(operands, index) for index in range(3))
        require(predicate.dtype.kind == "u", f"predicate must be unsigned, not {predicate}")
        require(src.dtype == dst.dtype, f"cannot copy {src} into {dst}; the types must agree")
        require(before == dst, "the last operand must be dst itself")


@dataclass(frozen=True)
class Positional(Instruction, nn.Elementwise):
    """Its first operand is a ramp."""

    engine = GPSIMD

    def cycles(self, chip: TrainiumChip, dst: Tile, operands: Sequence[Operand]) -> float:
        return GPSIMD_START_CYCLES + dst.free

    def check_shapes(self, chip: TrainiumChip, dst: Tile, operands: Sequence[Operand]) -> None:
        super().check_shapes(chip, dst, operands)
        require_sbuf(dst, *operands)


@register
@dataclass(frozen=True)
class Iota(Positional):
    """Fills a tile with a ramp."""

    name = "iota"

    def slots(self, chip: TrainiumChip) -> tuple[Slot, ...]:
        return (Slot("pattern", (RAMP,)),)

    def body(self, ramp: Any) -> Any:
        return ramp


@register
@dataclass(frozen=True)
class AffineSelect(Positional):
    """A tile where a ramp is at least 0, and a number elsewhere."""

    name = "affine_select"
    arity = (3,)
    fixed_arguments = "cmp_op=nl.greater_equal"

    @property
    def is_conditional(self) -> bool:
        return True

    def slots(self, chip: TrainiumChip) -> tuple[Slot, ...]:
        return Slot("pattern", (RAMP,)), Slot("on_true_tile", _ANY_TILE), Slot("on_false_value", (CONSTANT,))

    def body(self, ramp: Any, on_true: Any, on_false: Any) -> Any:
        return np.where(np.greater_equal(ramp, 0), on_true, on_false)


@register
@dataclass(frozen=True)
class RangeSelect(Instruction, nn.Elementwise):
    """A tile where a column's number passes two comparisons, and the lowest fp32 elsewhere. It also takes the maxima
    of its rows. It is a guess that reading those out costs what it does for `tensor_scalar_reduce`."""

    name = "range_select"
    arity = (4,)
    is_pair = True
    fixed_arguments = f"reduce_op=nl.maximum, on_false_value={np.float32(LOWEST)!s}"
    comp_op0: str
    comp_op1: str

    def __post_init__(self) -> None:
        known = [op for op in COMPARISONS if op != "not_equal"]
        for op in (self.comp_op0, self.comp_op1):
            require(op in known, f"has no comparison '{op}'; choose from {', '.join(known)}")

    def slots(self, chip: TrainiumChip) -> tuple[Slot, ...]:
        return Slot("range_start", (RAMP,)), Slot("on_true_tile"), Slot("bound0", (COLUMN,)), Slot("bound1", (COLUMN,))

    def body(self, position: Any, on_true: Any, bound0: Any, bound1: Any) -> Any:
        within = np.where(COMPARISONS[self.comp_op1](position, bound1), on_true, LOWEST)
        return np.where(COMPARISONS[self.comp_op0](position, bound0), within, LOWEST)

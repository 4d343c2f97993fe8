"""The Vector engine's instructions for a top-k, which take eight elements of each row at a time."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from npu.dialects.nki.instruction import CONSTANT, LEAST_CYCLES, BetweenBuffers, Operand, Slot, tile_at
from npu.dialects.nki.tiles import Tile
from npu.dialects.nn.operator import register
from npu.dialects.syntax import require
from npu.dialects.target.trainium import TrainiumChip
from npu.dialects.tensors import Array

_EIGHT = TrainiumChip.ranked_at_once
_NOT_FOUND = np.iinfo(np.uint32).max


@dataclass(frozen=True)
class Ranking(BetweenBuffers):
    """Its first operand has the rows to search, and any second one eight values for each."""

    gives_eight: ClassVar[bool] = True

    def on_tiles(self, *operands: Array) -> Array:
        raise NotImplementedError

    def cycles(self, chip: TrainiumChip, dst: Tile, operands: Sequence[Operand]) -> float:
        return max(LEAST_CYCLES, tile_at(operands, 0).free)

    def check_shapes(self, chip: TrainiumChip, dst: Tile, operands: Sequence[Operand]) -> None:
        data, *values = (x for x in operands if isinstance(x, Tile))
        require(_EIGHT <= data.free <= chip.most_ranked, f"takes rows of {_EIGHT} to {chip.most_ranked}, not {data}")
        for tile, free in (dst, _EIGHT if self.gives_eight else data.free), *((x, _EIGHT) for x in values):
            require((tile.partitions, tile.free) == (data.partitions, free), f"{tile} must be {data.partitions}x{free}")


def _matches(data: Array, values: Array) -> Array:
    """Where each value is in its row, or -1. Equal values take successive places."""
    are_equal = data[:, None, :] == values[:, :, None]
    earlier = np.tril(values[:, :, None] == values[:, None, :], -1).sum(-1)
    is_own = are_equal & (are_equal.cumsum(-1) == earlier[..., None] + 1)
    return np.where(is_own.any(-1), is_own.argmax(-1), -1)


@register
@dataclass(frozen=True)
class Max8(Ranking):
    """The eight largest elements of each row, largest first."""

    name = "max8"

    def slots(self, chip: TrainiumChip) -> tuple[Slot, ...]:
        return (Slot("src"),)

    def on_tiles(self, *operands: Array) -> Array:
        return np.sort(operands[0])[:, : -_EIGHT - 1 : -1]


@register
@dataclass(frozen=True)
class NcFindIndex8(Ranking):
    """The first place of each of eight values in its row."""

    name = "nc_find_index8"
    arity = (2,)

    def slots(self, chip: TrainiumChip) -> tuple[Slot, ...]:
        return Slot("data"), Slot("vals")

    def on_tiles(self, *operands: Array) -> Array:
        return np.where((places := _matches(*operands)) < 0, _NOT_FOUND, places)

    def check_shapes(self, chip: TrainiumChip, dst: Tile, operands: Sequence[Operand]) -> None:
        super().check_shapes(chip, dst, operands)
        require(dst.dtype in (np.uint16, np.uint32), f"gives uint16 or uint32, not {dst}")


@register
@dataclass(frozen=True)
class NcMatchReplace8(Ranking):
    """Each row, with a number at the first place of each of eight values."""

    name = "nc_match_replace8"
    arity = (3,)
    gives_eight = False

    def slots(self, chip: TrainiumChip) -> tuple[Slot, ...]:
        return Slot("data"), Slot("vals"), Slot("imm", (CONSTANT,))

    def on_tiles(self, *operands: Array) -> Array:
        data, values, number = operands
        return np.where((_matches(data, values)[:, :, None] == np.arange(data.shape[1])).any(1), number, data)

"""`tensor.ap(...)` with a `vector_offset`: rows of a tensor in HBM, which a tile numbers."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from npu.dialects.nki.tiles import HBM
from npu.dialects.syntax import require
from npu.dialects.tensors import Array

if TYPE_CHECKING:
    from npu.compiler.simulate.nki.tensors import TrackedTensor


@dataclass(frozen=True)
class NumberedRows:
    matrix: "TrackedTensor"
    """The columns that the pattern takes, of every row."""
    numbers: "TrackedTensor"

    @classmethod
    def of(cls, tensor: "TrackedTensor", pattern: Any, offset: int, numbers: Any, indirect_dim: int) -> Self:
        require(isinstance(numbers, type(tensor)), "the simulator knows .ap only with a tile as its vector_offset")
        require(indirect_dim == 0, "a vector_offset needs indirect_dim=0")
        require(tensor.allocation.memory == HBM, "a vector_offset numbers only rows in HBM")
        require(tensor.data.size == tensor.allocation.data.size, ".ap ignores a slice; call it on the whole tensor")
        matrix = tensor.reshape((tensor.shape[0], tensor.data.size // tensor.shape[0]))
        first = [matrix.shape[1], numbers.shape[0]]
        is_rows = isinstance(pattern, list) and len(pattern) == 2 and pattern[0] == first
        require(is_rows, f"pattern must be [{first}, [step, count]]: the length of a row, and how many are numbered")
        step, count = pattern[1]
        return cls(matrix[:, offset : offset + step * (count - 1) + 1 : step], numbers)

    def move(self, tile: "TrackedTensor", stores: bool, skips: bool) -> int:
        """Between the rows and the tile's partitions. Gives the number of bytes."""
        numbers, length = self.numbers.read().ravel(), self.matrix.shape[0]
        inside: Array = (numbers >= 0) & (numbers < length)
        require(skips or inside.all(), lambda: f"row {numbers[~inside][0]} is outside a tensor of {length} rows")
        rows, partitions = numbers[inside], np.flatnonzero(inside)
        require(not stores or len(set(rows)) == len(rows), "two partitions go to one row, in no order that is promised")
        if len(rows) and stores:
            values = tile.read()[partitions]
            with self.matrix.rows(rows) as picked:
                picked.write(values)
        elif len(rows):
            with self.matrix.rows(rows) as picked, tile.rows(partitions) as filled:
                filled.write(picked.read())
        return len(rows) * self.matrix[0].data.nbytes

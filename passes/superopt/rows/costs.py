"""Rough times, in nanoseconds on one core, of the ways to gather from a tensor or to update it."""

from typing import NamedTuple

from npu.dialects.target.trainium import TrainiumChip
from npu.dialects.tensors import F32, Spec, is_float

CLEARLY = 2
"""How many times faster a way that reads the whole tensor must look to be taken."""
_ONE_HOT_PASSES = 2
"""Vector makes one-hot rows, and copies them out of PSUM once they are transposed."""
F32_PASSES = 4
_MOST_PIECES = 256


class RowCosts(NamedTuple):
    chip: TrainiumChip
    tensor: Spec

    @property
    def _stage(self) -> float:
        """Its first load and its last store overlap nothing."""
        return 2 * self.chip.dma_latency_ns

    @property
    def _read(self) -> float:
        return self.tensor.size * self.tensor.dtype.itemsize / self.chip.hbm_bytes_per_ns

    def copy(self, stages: int = 1) -> float:
        return stages * self._stage + 2 * self._read

    def transfer(self, count: int, width: int) -> float:
        """Of this many rows, by way of SBUF."""
        chip, height = self.chip, min(count, self.chip.partitions)
        engines = -(-height * chip.dma_engines // chip.partitions)
        moving = height * width * self.tensor.dtype.itemsize / (engines * chip.dma_engine_bytes_per_ns)
        return self._stage + count / height * (max(moving, chip.indirect_dma_ns) + moving)

    def pieces(self, count: int, width: int) -> int:
        """Into how many each row is best cut. A few long rows leave DMA engines idle, but pieces must be numbered."""
        choices = (n for n in range(1, _MOST_PIECES + 1) if width % n == 0)
        return min(choices, key=lambda n: self.transfer(count * n, width // n) + 2 * self._stage * (n > 1))

    def product(self, count: int, length: int) -> float:
        """With `count` one-hot rows of this length."""
        chip, dtype = self.chip, self.tensor.dtype
        tiles, passes = -(-count // chip.partitions), 1 if is_float(dtype) and dtype != F32 else F32_PASSES
        multiplying = tiles * passes * self.tensor.size / min(length, chip.partitions) * chip.cycle_ns("tensor")
        comparing = tiles * _ONE_HOT_PASSES * length * chip.cycle_ns("vector")
        return self._stage + max(self._read * (1 + count / length), multiplying, comparing)

"""What a task moves and how long it takes, from its fields alone.

The time is a roofline: the longer of the arithmetic and the DMA, where kernel DMA and tile DMA add up.
"""

from typing import NamedTuple

from npu.dialects.ane.image import DRAM_ALIGNMENT, ELEMENT_BYTES
from npu.dialects.ane.task import Task
from npu.dialects.ane.values import (
    REDUCTIONS,
    REPEATS_C,
    REPEATS_H,
    REPEATS_W,
)
from npu.dialects.sizes import round_up
from npu.dialects.target import NeuralEngine


class Transfer(NamedTuple):
    bar: int
    nbytes: int


class TaskCost(NamedTuple):
    reads: list[Transfer]
    writes: list[Transfer]
    kernels: list[Transfer]
    """One for each core."""
    macs: int
    elements: int
    """That pass through the planar engine or the cores' bypass."""

    @property
    def nbytes(self) -> int:
        return sum(transfer.nbytes for transfer in (*self.reads, *self.writes, *self.kernels))

    def dma_seconds(self, chip: NeuralEngine) -> float:
        tiles = sum(transfer.nbytes for transfer in (*self.reads, *self.writes)) / chip.tile_dma_bytes_per_s
        return tiles + sum(
            size / (chip.stalled_dma_bytes_per_s if chip.stalls(size) else chip.kernel_dma_bytes_per_s)
            for _, size in self.kernels
        )

    def arithmetic_seconds(self, chip: NeuralEngine) -> float:
        return self.macs / chip.macs_per_s + self.elements / chip.planar_elements_per_s


def cost_of(task: Task) -> TaskCost:
    def lines(channels: int, height: int, width: int) -> int:
        return task["NumGroups"] * channels * height * round_up(width * ELEMENT_BYTES, DRAM_ALIGNMENT)

    source, result = (task["Cin"], task["Hin"], task["Win"]), (task["Cout"], task["Hout"], task["Wout"])
    repeats = (REPEATS_C, REPEATS_H, REPEATS_W)
    second = [1 if task["Broadcast"] & bit else size for bit, size in zip(repeats, source, strict=True)]
    elements = task["NumGroups"] * result[0] * result[1] * result[2]
    if task["TaskType"] in REDUCTIONS:
        result = (task["Cout"], 1, 1)
    if task["TransposeOut"]:
        result = result[::-1]
    result = result[0] // task["DstInterleave"], result[1], result[2] * task["DstInterleave"]
    reads = [Transfer(task["RBase0"], lines(*source))] if task["SrcEn"] else []
    reads += [Transfer(task["RBase1"], lines(*second))] if task["Src2Dma"] else []
    writes = [Transfer(task["WBase"], lines(*result))] if task["DstEn"] else []
    sizes = zip(task.each("CoeffEn"), task.each("CoeffBfrSize"), strict=True)
    kernels = [Transfer(task["KBase0"], size) for is_used, size in sizes if is_used]
    if task["TaskType"] or task["OpMode"]:
        return TaskCost(reads, writes, kernels, 0, elements)
    terms = (task["UnicastCin"] if task["UnicastEn"] else task["Cin"]) * task["Kh"] * task["Kw"]
    return TaskCost(reads, writes, kernels, elements * terms, 0)

"""One pass through the fixed pipeline: DRAM, tile DMA, L2, the cores or the planar engine, and back."""

from collections.abc import Sequence
from math import prod

import numpy as np

from npu.compiler.simulate.ane import checks
from npu.compiler.simulate.ane.engines import run_cores, run_planar
from npu.compiler.simulate.ane.kernels import Kernel, read_kernel
from npu.compiler.simulate.ane.memory import Dram, TrackedMemory
from npu.dialects.ane.image import DRAM_ALIGNMENT, ELEMENT_BYTES, L2_ALIGNMENT, L2_BYTES, SCRATCH_BAR
from npu.dialects.ane.task import Task
from npu.dialects.ane.values import (
    CORES_TASK,
    FIRST_REPEATS_W,
    FIRST_TRANSPOSED,
    OFFSET_AND_GAIN,
    REPEATS_C,
    REPEATS_H,
    REPEATS_W,
    RESULT_TRANSPOSED,
    SECOND_TRANSPOSED,
    TABLE,
    WITH_SECOND_SOURCE,
)
from npu.dialects.errors import NpuError
from npu.dialects.sizes import round_up
from npu.dialects.tensors import Array, Shape

COUNTERS = ("ddr_read_bytes", "ddr_write_bytes", "spill_bytes", "fill_bytes")
_KEPT = 1
_TRANSPOSED = {"Source": FIRST_TRANSPOSED, "Source2": SECOND_TRANSPOSED}
_EXCHANGED = (0, 3, 2, 1)
_BAR_FIELDS = {
    "Src": ("RBase0", "RBE0"),
    "Src2": ("RBase1", "RBE1"),
    "Dst": ("WBase", "WBE"),
    "Coeff": ("KBase0", "KBE0"),
}


class Datapath:
    def __init__(self, dram: Dram) -> None:
        self.dram, self.l2 = dram, TrackedMemory("L2", L2_BYTES)
        self.counters = dict.fromkeys(COUNTERS, 0)
        self.overflows: list[int] = []
        """The TIDs of the tasks that made an infinity out of finite sources."""
        self._bars: Sequence[int] = ()

    def execute(self, task: Task, bars: Sequence[int]) -> None:
        if found := checks.problems(task):
            raise NpuError(found[0])
        self._bars = bars
        sources = self._fetch(task)
        with np.errstate(all="ignore"):
            if task["TaskType"] == CORES_TASK:
                result, stuck = run_cores(task, sources[0], self._kernel(task))
            else:
                result, stuck = run_planar(task, *sources), False
        if (stuck or np.isinf(result).any()) and all(np.isfinite(source).all() for source in sources):
            self.overflows.append(task["TID"])
        self._store(task, result)

    def _fetch(self, task: Task) -> list[Array]:
        shape = (task["NumGroups"], task["Cin"], task["Hin"], task["Win"])
        sides = [("Src", "Source", task["SrcEn"], (*shape[:3], 1) if task["Broadcast"] & FIRST_REPEATS_W else shape)]
        if task["TaskType"] in WITH_SECOND_SOURCE:
            flags = (0, REPEATS_C, REPEATS_H, REPEATS_W)
            repeats = REPEATS_H | REPEATS_W if task["TaskType"] == OFFSET_AND_GAIN else task["Broadcast"]
            groups, *others = (1 if repeats & flag else size for flag, size in zip(flags, shape, strict=True))
            sides.append(("Src2", "Source2", task["Src2Dma"], (groups, others[0], others[1], others[2])))
        # What streams through L2 destroys what lay there, before any of it is read.
        for _, l2, by_dma, (_, _, height, _) in sides:
            rows = height if task["TileHeight"] >= task["Hout"] else min(height, task["TileHeight"] * task["Sy"])
            if by_dma:
                self.l2.forget(task[f"{l2}Base"], (rows - 1) * task[f"{l2}RowStride"] + _row_bytes(task, l2))
        if task["ResultL2BfrMode"]:
            self.l2.forget(task["ResultBase"], L2_ALIGNMENT)
        sources = [
            self._load(task, dma, shape) if by_dma else self._resident(task, l2, shape)
            for dma, l2, by_dma, shape in sides
        ]
        if task["TaskType"] == OFFSET_AND_GAIN:
            sources.append(self._resident(task, "Source2", sources[1].shape, skip=task["Source2RowStride"]))
        if task["SourceType"] == _KEPT:
            self.l2.write(task["SourceBase"], sources[0], _l2_strides(task, "Source"))
        return sources

    def _resident(self, task: Task, side: str, shape: Shape, skip: int = 0) -> Array:
        order = _EXCHANGED if task["Transposed"] & _TRANSPOSED[side] else range(len(shape))
        stored = tuple(shape[axis] for axis in order)
        return self.l2.read(task[f"{side}Base"] + skip, stored, _l2_strides(task, side)).transpose(order)

    def _load(self, task: Task, side: str, shape: Shape) -> Array:
        memory, offset = self._behind_bar(task, side)
        self._count(task, side, _dma_bytes(shape))
        return memory.read(offset + task[f"{side}Base"], shape, _dram_strides(task, side))

    def _kernel(self, task: Task) -> Kernel | None:
        if task["OpMode"] and task["NonlinearMode"] != TABLE:
            return None
        memory, offset = self._behind_bar(task, "Coeff")
        self._count(task, "Coeff", int(np.dot(task.each("CoeffEn"), task.each("CoeffBfrSize"))))
        return read_kernel(task, lambda start, count: memory.read_bytes(offset + start, count))

    def _store(self, task: Task, result: Array) -> None:
        if task["Transposed"] & RESULT_TRANSPOSED:
            result = result.transpose(_EXCHANGED)
        if task["DstEn"]:
            groups, channels, height, _ = result.shape
            sets = result.reshape(groups, -1, task["DstInterleave"], *result.shape[2:])
            lines = np.moveaxis(sets, 2, -1).reshape(groups, channels // task["DstInterleave"], height, -1)
            memory, offset = self._behind_bar(task, "Dst")
            memory.write(offset + task["DstBase"], lines, _dram_strides(task, "Dst"))
            self._count(task, "Dst", _dma_bytes(lines.shape))
        if not task["ResultL2BfrMode"]:
            self.l2.write(task["ResultBase"], result, _l2_strides(task, "Result"))

    def _behind_bar(self, task: Task, side: str) -> tuple[TrackedMemory, int]:
        base, enable = _BAR_FIELDS[side]
        if not task[enable]:
            raise NpuError(f"it needs {base}, but {enable} is 0")
        address = self._bars[task[base]]
        if not address or address % L2_ALIGNMENT:
            raise NpuError(f"{base} names BAR {task[base]}, which is {'misaligned' if address else 'not set'}")
        return self.dram.at(address)

    def _count(self, task: Task, side: str, count: int) -> None:
        total, intermediate = ("ddr_write_bytes", "spill_bytes") if side == "Dst" else ("ddr_read_bytes", "fill_bytes")
        self.counters[total] += count
        self.counters[intermediate] += count * (task[_BAR_FIELDS[side][0]] == SCRATCH_BAR)


def _row_bytes(task: Task, side: str) -> int:
    """Groups pass through L2 one after another."""
    channels = 1 if side == "Source2" and task["Broadcast"] & REPEATS_C else task["Cin"]
    return channels * task[f"{side}ChannelStride"]


def _dma_bytes(shape: Shape) -> int:
    """DMA moves whole lines."""
    return prod(shape[:-1]) * round_up(shape[-1] * ELEMENT_BYTES, DRAM_ALIGNMENT)


def _dram_strides(task: Task, side: str) -> Shape:
    return task[f"{side}GroupStride"], task[f"{side}PlaneStride"], task[f"{side}RowStride"]


def _l2_strides(task: Task, side: str) -> Shape:
    return task[f"{side}GroupStride"], task[f"{side}ChannelStride"], task[f"{side}RowStride"]

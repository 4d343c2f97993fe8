"""The bytes that a program of `vtcm` or `hexagon` steps moves in one inference."""

from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp

from npu.dialects import vtcm
from npu.dialects.ir import entry
from npu.dialects.tile import tile_of


@dataclass
class Traffic:
    ddr_read_bytes: int = 0
    """Inputs, weights with their padding, gathered rows and fills."""
    ddr_write_bytes: int = 0
    """Outputs and spills."""
    spill_bytes: int = 0
    fill_bytes: int = 0
    intercore_bytes: int = 0
    spill_fill_buffer_bytes: int = 0
    """The most DRAM that spill slots hold at once. A slot is held from its spill to its last fill."""
    peak_bytes: int = 0
    """The end of the highest buffer in use, on any core."""
    copied_bytes: int = 0
    """Copies and moves on the chip."""


def traffic(module: ModuleOp) -> Traffic:
    ops = list(entry(module).body.block.ops)
    last_fills = {op.operands[0]: op for op in ops if isinstance(op, vtcm.Fill)}
    total, held = Traffic(), 0
    for op in ops:
        match op:
            case vtcm.AllocOp() if op.result.first_use is not None:
                total.peak_bytes = max([total.peak_bytes, *(hi for _, hi in op.runs())])
            case vtcm.Load() | vtcm.Gather():
                total.ddr_read_bytes += tile_of(op.operands[-1]).nbytes
            case vtcm.Store():
                total.ddr_write_bytes += op.views[0].spec.nbytes
            case vtcm.Spill():
                size = tile_of(op.result).nbytes
                total.spill_bytes += size
                total.spill_fill_buffer_bytes = max(total.spill_fill_buffer_bytes, held + size)
                held += size if op.result in last_fills else 0
            case vtcm.Fill():
                size = tile_of(op.operands[0]).nbytes
                total.fill_bytes += size
                held -= size if last_fills[op.operands[0]] is op else 0
            case vtcm.Send():
                total.intercore_bytes += tile_of(op.operands[0]).nbytes
            case vtcm.Move():
                total.copied_bytes += tile_of(op.operands[0]).nbytes
            case vtcm.Copy():
                total.copied_bytes += op.views[0].spec.nbytes
    total.ddr_read_bytes += total.fill_bytes
    total.ddr_write_bytes += total.spill_bytes
    return total

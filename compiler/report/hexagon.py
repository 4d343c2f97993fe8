"""Hexagon's part of the report, read from the transfers and steps of a lowered program."""

from collections import Counter, defaultdict
from dataclasses import asdict
from functools import cache
from typing import Any, cast

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from npu.compiler.report.timeline import (
    ACTIVATION,
    INPUT,
    SCRATCH,
    UNNAMED,
    WEIGHT,
    Event,
    LiveRange,
    Roofs,
    Spill,
    Timeline,
)
from npu.dialects import facts, hexagon, vtcm
from npu.dialects.errors import NpuError
from npu.dialects.ir import entry, input_names, node_or_line
from npu.dialects.target import Chip, chip_of
from npu.dialects.tensors import is_float
from npu.dialects.tile import ScratchOp, View, tile_of
from npu.dialects.tile.loops import ops_in, sampled
from npu.passes.analysis.rates import dram_seconds, matrix_rate
from npu.passes.analysis.traffic import traffic
from npu.passes.hexagon.latency import TURNS_TIMED, Work, engine_name, handed_bytes, steps_of, time_steps

_COUNTED_BY_PASSES = ("compulsory_bytes", "macs", "recomputed_macs")
_WHOLE = hexagon.FillOp, hexagon.MoveOp
_CARRIERS = *_WHOLE, hexagon.SendOp, hexagon.CopyOp
"""The ops that put a tensor somewhere else. After those in `_WHOLE` it is the same tile, and no further copy."""


def figures(module: ModuleOp) -> dict[str, Any]:
    if facts.recall(module, "placement") is None:
        raise NpuError("this IR has not been placed in VTCM, so it has no report; compile it first")
    recorded = {key: _required(module, key) for key in (*_COUNTED_BY_PASSES, "schedule", "placement")}
    groups = facts.recall(module, "vector_products", [])
    on_vectors = [{"node": node, "reason": group["reason"]} for group in groups for node in group["nodes"]]
    recorded["planned_bytes"] = facts.recall(module, "planned_bytes")
    return asdict(traffic(module)) | recorded | {"vector_products": on_vectors}


def _required(module: ModuleOp, key: str) -> Any:
    if (fact := facts.recall(module, key)) is None:
        raise NpuError(f"this IR lacks the attribute npu.{key}, so it has no report; compile it with hexagon-pipeline")
    return fact


def timeline(module: ModuleOp) -> Timeline | None:
    """None if the program has not been put on engines yet."""
    function, chip = entry(module), chip_of(module)
    if not any(isinstance(op, hexagon.AsyncOp) for op in ops_in(function.body.block)):
        return None
    steps = steps_of(module)
    reader = _Reader(chip, dict(zip(function.args, input_names(function), strict=True)))
    for at, (op, repeats) in enumerate(sampled(function.body.block, TURNS_TIMED)):
        if at in steps:
            reader.read(cast(hexagon.AsyncOp, op), steps[at].work, repeats)
        elif type(op) is vtcm.AllocOp:
            reader.forget(op.result)
    for spill, nbytes in reader.filled_bytes.items():
        spill.fills = nbytes / spill.written_bytes
    schedule = time_steps(list(steps.values()), handed_bytes(module), chip.speeds)
    return Timeline(
        schedule,
        reader.events,
        reader.live_ranges,
        reader.spills,
        chip.cores * chip.capacity_bytes,
        _roofs(chip),
        chip.cores,
    )


def _roofs(chip: Chip) -> Roofs:
    rates = {"HMX int8": chip.cores * matrix_rate(chip.speeds, floats=False)}
    if any(map(is_float, chip.matrix_types)):
        rates["HMX fp16"] = chip.cores * matrix_rate(chip.speeds, floats=True)
    return Roofs(1 / dram_seconds(1, chip.speeds, chip.speeds.dram_weight_percent), rates)


class _Reader:
    def __init__(self, chip: Chip, inputs: dict[SSAValue, str]) -> None:
        self.capacity, self.inputs = chip.capacity_bytes, inputs
        self.events: list[Event] = []
        self.live_ranges: list[LiveRange] = []
        self.spills: list[Spill] = []
        self.filled_bytes: Counter[Spill] = Counter()
        self._range_of: dict[SSAValue, int] = {}
        """By buffer. A spill slot stands for the buffer that it was written from."""
        self._spill_of: dict[SSAValue, Spill] = {}
        self._unread: defaultdict[SSAValue, list[Spill]] = defaultdict(list)
        """The spills whose data a buffer holds, until a kernel or a store reads it."""
        self._describe = cache(str)

    def forget(self, buffer: SSAValue) -> None:
        """Each turn of a loop allocates its buffers anew."""
        self._range_of.pop(buffer, None)

    def read(self, op: hexagon.AsyncOp, work: Work, repeats: int) -> None:
        # Exact types are compared because `isinstance` on ops is slow enough to show in a compile.
        kind, operands, now = type(op), op.values, len(self.events)
        first_target = op.first_target
        node = self.inputs.get(operands[0]) or node_or_line(op.location) or UNNAMED
        if kind in (hexagon.SpillOp, hexagon.FillOp):
            node = self.live_ranges[self._range_of[operands[0]]].tensor
        for value in operands[:first_target]:
            if value in self._range_of and kind is not hexagon.FillOp:
                live_range = self.live_ranges[self._range_of[value]]
                live_range.last, live_range.first_needed = now, live_range.first_needed or now
        if kind is hexagon.LoadOp and operands[0] in self._spill_of:
            node = self.live_ranges[self._range_of[operands[0]]].tensor
            self._write(operands[1], node, ACTIVATION)
        elif kind is hexagon.LoadOp:
            self._write(operands[1], node, INPUT if operands[0] in self.inputs else WEIGHT)
        elif kind in _CARRIERS:
            source = self.live_ranges[self._range_of[operands[0]]]
            self._write(operands[1], source.tensor, source.role, source.origin if kind in _WHOLE else None)
        elif kind not in (hexagon.StoreOp, hexagon.ScatterOp):
            for value, role in zip(operands[first_target:], (ACTIVATION, SCRATCH), strict=False):
                self._write(value, node, role)
        self._follow_spills(op, node, repeats * work.dram_bytes)
        name = op.kernel if op.names_kernel else op.name.removeprefix("hexagon.")
        is_transfer = work.queue.engine is hexagon.Engine.DMA
        name += f" ({repeats} turns)" if repeats > 1 else ""
        totals = repeats * work.macs, repeats * work.dram_bytes, repeats
        self.events.append(Event(name, engine_name(work.queue), node, is_transfer, *totals))

    def _spill_to(self, scratch: SSAValue, buffer: SSAValue, tensor: str, nbytes: int) -> None:
        """All the stores to one scratch tensor are one spill, even those that write it anew in each turn of a loop."""
        now, spec = len(self.events), View.of(scratch).spec
        if scratch not in self._spill_of:
            position = self._range_of[scratch] = len(self.live_ranges)
            self.live_ranges.append(LiveRange(tensor, ACTIVATION, self._describe(spec), 0, [], position, now, now))
            self.spills.append(self._spill_of.setdefault(scratch, Spill(position, now)))
        spill = self._spill_of[scratch]
        spill.written_bytes += nbytes
        spill.sources.append(self._range_of[buffer])
        self.live_ranges[spill.live_range].nbytes = min(spill.written_bytes, spec.nbytes)

    def _write(self, buffer: SSAValue, tensor: str, role: str, origin: int | None = None) -> None:
        now = len(self.events)
        position = self._range_of.setdefault(buffer, len(self.live_ranges))
        if position < len(self.live_ranges):
            live_range = self.live_ranges[position]
            live_range.tensor, live_range.role, live_range.last = tensor, role, now
            return
        alloc = cast(vtcm.AllocOp, buffer.owner)
        base, tile = (alloc.core or 0) * self.capacity, tile_of(buffer)
        runs = [(base + lo, base + hi) for lo, hi in alloc.runs()]
        origin = position if origin is None else origin
        self.live_ranges.append(LiveRange(tensor, role, self._describe(tile.spec), tile.nbytes, runs, origin, now, now))

    def _follow_spills(self, op: hexagon.AsyncOp, tensor: str, nbytes: int) -> None:
        operands = op.values
        if type(op) is hexagon.StoreOp and isinstance(operands[1].owner, ScratchOp):
            self._spill_to(operands[1], operands[0], tensor, nbytes)
        if type(op) is hexagon.SpillOp:
            self._range_of[op.result] = self._range_of[operands[0]]
            self.spills.append(Spill(self._range_of[operands[0]], len(self.events), written_bytes=nbytes))
            self._spill_of[op.result] = self.spills[-1]
        elif (spill := self._spill_of.get(operands[0])) is not None:
            self.filled_bytes[spill] += nbytes
            spill.refills.append(self._range_of[operands[-1]])
            self._unread[operands[-1]].append(spill)
        elif type(op) in _CARRIERS:
            self._unread[operands[1]] += self._unread.pop(operands[0], ())
        elif type(op) is not hexagon.LoadOp:
            for spill in (spill for value in operands for spill in self._unread.pop(value, ())):
                spill.needed_by = spill.needed_by or len(self.events)

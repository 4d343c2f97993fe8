"""Reads a `Timeline` from a lowered Hexagon program."""

from functools import cache

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from npu.compiler.report.timeline import ACTIVATION, INPUT, SCRATCH, WEIGHT, Event, Roofs, Spill, Stay, Timeline
from npu.dialects import hexagon, vtcm
from npu.dialects.ir import entry, input_names, node_name
from npu.dialects.target import Chip, chip_of
from npu.dialects.tensors import is_float
from npu.passes.analysis.rates import dram_seconds, matrix_rate
from npu.passes.hexagon.latency import Work, engine_name, steps_of, time_steps

UNNAMED = "(unnamed)"


def hexagon_timeline(module: ModuleOp) -> Timeline | None:
    """None if the program has not been put on engines yet."""
    function, chip = entry(module), chip_of(module)
    if not any(isinstance(op, hexagon.AsyncOp) for op in function.body.block.ops):
        return None
    steps = steps_of(module)
    reader = _Reader(chip, dict(zip(function.args, input_names(function), strict=True)))
    for op, step in steps.items():
        reader.read(op, step.work)
    schedule = time_steps(list(steps.values()), chip.speeds)
    return Timeline(
        schedule, reader.events, reader.stays, reader.spills, chip.cores * chip.capacity_bytes, _roofs(chip)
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
        self.stays: list[Stay] = []
        self.spills: list[Spill] = []
        self._stay_of: dict[SSAValue, int] = {}
        self._spill_of: dict[SSAValue, Spill] = {}
        """By slot, and by each buffer that is filled from it."""
        self._describe = cache(str)

    def read(self, op: hexagon.AsyncOp, work: Work) -> None:
        now, operands = len(self.events), tuple(op.operands)
        node = self.inputs.get(operands[0]) or node_name(op.location) or UNNAMED
        first_target = len(operands) - (op.writes or 0)
        for position, value in enumerate(operands):
            if (known := self._stay_of.get(value)) is not None:
                stay = self.stays[known]
                stay.last = now
                if position >= first_target:
                    stay.tensor, stay.role = node, ACTIVATION
                if (spill := self._spill_of.get(value)) and spill.needed_by is None and type(op) is not hexagon.MoveOp:
                    spill.needed_by = now
            elif isinstance(value.owner, vtcm.AllocOp):
                self._arrive(value.owner, *((node, SCRATCH) if position > first_target else self._origin(op, node)))
        if isinstance(op, hexagon.SpillOp):
            self.spills.append(Spill(self._stay_of[operands[0]], now))
            self._spill_of[op.result] = self.spills[-1]
        elif isinstance(op, hexagon.FillOp | hexagon.MoveOp) and (spill := self._spill_of.get(operands[0])):
            self._spill_of[operands[1]] = spill
            spill.refills += [self._stay_of[operands[1]]] if isinstance(op, hexagon.FillOp) else []
        name = op.kernel if op.names_kernel else op.name.removeprefix("hexagon.")
        is_transfer = work.queue.engine is hexagon.Engine.DMA
        self.events.append(Event(name, engine_name(work.queue), node, is_transfer, work.macs, work.dram_bytes))

    def _origin(self, op: hexagon.AsyncOp, node: str) -> tuple[str, str]:
        """The tensor and the role of what an op writes."""
        source = op.operands[0]
        if isinstance(op, hexagon.LoadOp):
            return node, INPUT if source in self.inputs else WEIGHT
        if isinstance(op, hexagon.FillOp | hexagon.MoveOp | hexagon.SendOp):
            stay = self.stays[self._spill_of[source].stay if isinstance(op, hexagon.FillOp) else self._stay_of[source]]
            return stay.tensor, stay.role
        return node, ACTIVATION

    def _arrive(self, alloc: vtcm.AllocOp, tensor: str, role: str) -> None:
        base, tile, now = (alloc.core or 0) * self.capacity, alloc.tile, len(self.events)
        runs = [(base + lo, base + hi) for lo, hi in alloc.runs()]
        self._stay_of[alloc.result] = len(self.stays)
        self.stays.append(Stay(tensor, role, self._describe(tile.spec), tile.nbytes, runs, now, now))

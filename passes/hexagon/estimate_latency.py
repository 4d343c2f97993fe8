"""`estimate-latency`: how long a lowered program takes in the model of its chip."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from npu.dialects import facts
from npu.dialects.target import chip_of
from npu.passes.hexagon.latency import steps_of, time_steps


@dataclass(frozen=True)
class EstimateLatency(ModulePass):
    """Record the modelled time, with perfect overlap, as scheduled and with none, and what bounds it."""

    name = "estimate-latency"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        speeds = chip_of(op).speeds
        timed = time_steps(list(steps_of(op).values()), speeds)
        facts.record(op, "latency_s", timed.latency())
        facts.record(op, "bound", timed.bound)

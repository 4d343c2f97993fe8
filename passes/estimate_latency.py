"""`estimate-latency`: how long a lowered program takes in the model of its chip."""

from dataclasses import dataclass
from pkgutil import resolve_name

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from npu.dialects import facts
from npu.dialects.target import Target, target_of
from npu.passes.analysis.timing import Schedule

_MODELS = {
    "hexagon": "npu.passes.hexagon.latency:estimate",
    "ane": "npu.passes.ane.latency:estimate",
    "trainium": "npu.passes.nki.latency:estimate",
}


@dataclass(frozen=True)
class EstimateLatency(ModulePass):
    """Record the modelled time, with perfect overlap, as scheduled and with none, and what bounds it."""

    name = "estimate-latency"
    takes = "hexagon", "ane", "nki"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        timed: Schedule = resolve_name(_MODELS[target_of(op, Target).family])(op)
        facts.record(op, "latency_s", timed.latency())
        facts.record(op, "bound", timed.bound)

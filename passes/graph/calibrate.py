"""`calibrate`: run the attached sample and record the range of every float tensor."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from npu.dialects import nn
from npu.dialects.ir import functions
from npu.dialects.nn.sample import attach_outputs, record_range, sample_of
from npu.dialects.tensors import Array, is_float
from npu.passes.graph.precision.ranges import finite_range


@dataclass(frozen=True)
class Calibrate(ModulePass):
    """Run the sample, if there is one, and record each float tensor's range and the outputs."""

    name = "calibrate"
    takes = "nn"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in functions(op):
            if (sample := sample_of(function)) is not None:
                attach_outputs(function, nn.run_block(function.body.block, sample, _observe))


def _observe(op: nn.ComputeOp, result: Array) -> None:
    if is_float(result.dtype):
        record_range(op, *finite_range(result))

"""The time that a Trainium kernel takes. Its loop nests run one after another, each as `timing` schedules it."""

from xdsl.dialects.builtin import ModuleOp

from npu.dialects.ir import entry
from npu.dialects.nki.kernel import kernel_op
from npu.dialects.nki.program import Stage
from npu.dialects.target import target_of
from npu.dialects.target.trainium import TrainiumChip
from npu.passes.analysis.timing import Phase, Schedule, in_turn
from npu.passes.nki.timing import careful_ns, usage

_NS = 1e-9


def phase_of(stage: Stage, chip: TrainiumChip) -> Phase:
    busy = usage(chip, stage).busy_ns
    return Phase(careful_ns(chip, stage) * _NS, {queue: time * _NS for queue, time in busy.items()})


def estimate(module: ModuleOp) -> Schedule:
    chip = target_of(module, TrainiumChip)
    return in_turn([phase_of(stage, chip) for stage in kernel_op(entry(module)).kernel.stages])

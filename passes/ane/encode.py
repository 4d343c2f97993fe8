"""`ane-encode`: each placed step becomes the fields of a task."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from npu.dialects.ane import ProgramOp, TaskOp
from npu.dialects.errors import NpuError
from npu.dialects.ir import OpError
from npu.dialects.target import NeuralEngine, target_of
from npu.passes.ane.fields import Encoder
from npu.passes.ane.statistics import record_given
from npu.passes.ane.steps_ir import constants_of, read_steps


@dataclass(frozen=True)
class AneEncode(ModulePass):
    """Choose the registers of a task for each placed step, as Apple's compiler does."""

    name = "ane-encode"
    takes = "ane"
    needs = "ane-place"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        programs = [each for each in op.walk() if isinstance(each, ProgramOp)]
        for program in programs:
            if not program.is_encoded:
                _encode(program, target_of(op, NeuralEngine))
        if programs:
            record_given(op, programs)


def _encode(program: ProgramOp, chip: NeuralEngine) -> None:
    if not program.is_placed:
        raise OpError(program, "its steps and buffers are not all placed yet; run ane-place first")
    steps, buffers = read_steps(program)
    homes = {buffer: op.home for buffer, op in buffers.items()}
    encoder, tasks = Encoder(list(steps.values()), homes, chip.kernel_memory_bytes), []
    for index, (op, step) in enumerate(steps.items()):
        try:
            tasks.append(TaskOp.of(encoder.task(index, op.work.windows), constants_of(step), step.location))
        except NpuError as error:
            raise OpError(op, error.message) from None
    block = program.regions[0].block
    for each in reversed(program.body):
        block.erase_op(each)
    block.add_ops(tasks)

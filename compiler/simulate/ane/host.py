"""Runs a function in which `ane.program` goes to the emulator, as bytes, and the `nn` ops around it to the host."""

from collections.abc import Sequence

import numpy as np
from xdsl.ir import Block, Operation, SSAValue

from npu.compiler.simulate.ane.driver import Driver
from npu.dialects import nn
from npu.dialects.ane import ProgramOp
from npu.dialects.errors import NpuError
from npu.dialects.ir import OpError, place_of
from npu.dialects.tensors import Array, spec_of


def run_on_ane(block: Block, arguments: Sequence[Array]) -> tuple[list[Array], dict[str, int], list[str]]:
    """The outputs, the counters, and a note on each overflow."""
    driver = Driver()
    arrays: dict[SSAValue, Array] = dict(zip(block.args, arguments, strict=True))
    notes: list[str] = []
    *ops, terminator = block.ops
    for op in ops:
        operands = [arrays[operand] for operand in op.operands]
        try:
            results = (
                _submit(driver, op, operands, notes) if isinstance(op, ProgramOp) else [_step(op, operands, notes)]
            )
        except NpuError as error:
            raise NpuError(error.message, error.place or place_of(op)) from None
        arrays.update(zip(op.results, results, strict=True))
    return [arrays[value] for value in terminator.operands], driver.manager.datapath.counters, notes


def _submit(driver: Driver, op: ProgramOp, inputs: Sequence[Array], notes: list[str]) -> list[Array]:
    outputs = driver.run(op.image(), inputs)
    if overflows := driver.manager.datapath.overflows:
        task = next(task for task in op.task_ops if task.task["TID"] == overflows[0])
        notes.append(
            f"{len(overflows)} task(s) overflowed to infinity, first task {overflows[0]} ({place_of(task)}); "
            "compiling with these --inputs lets the compiler rescale sums"
        )
        overflows.clear()
    return [array.reshape(spec_of(result.type).shape) for array, result in zip(outputs, op.results, strict=True)]


def _step(op: Operation, operands: Sequence[Array], notes: list[str]) -> Array:
    if isinstance(op, nn.ConstantOp):
        return op.value.array()
    if not isinstance(op, nn.ComputeOp):
        raise OpError(op, f"'{op.name}' cannot run beside an ane.program")
    result = nn.evaluate(op.operator, *operands)
    if isinstance(op.operator, nn.Cast) and (np.isinf(result) & np.isfinite(operands[0])).any():
        notes.append(f"a value of {place_of(op)} is too large for fp16, and became infinite")
    return result

"""Runs a function in which `ane.program` goes to the emulator, as bytes, and the `nn` ops around it to the host."""

from collections.abc import Sequence

import numpy as np
from xdsl.ir import Block, Operation

from npu.compiler.simulate.ane.driver import Driver
from npu.dialects import nn
from npu.dialects.ane import ProgramOp
from npu.dialects.ir import place_of
from npu.dialects.tensors import Array, spec_of


def run_on_ane(block: Block, arguments: Sequence[Array]) -> tuple[list[Array], dict[str, int], list[str]]:
    """The outputs, the counters, and a note on each overflow."""
    driver = Driver()
    notes: list[str] = []

    def step(op: Operation, operands: list[Array]) -> Sequence[Array]:
        if isinstance(op, ProgramOp):
            return _submit(driver, op, operands, notes)
        results = nn.run_op(op, operands)
        if isinstance(nn.operator_of(op), nn.Cast) and (np.isinf(results[0]) & np.isfinite(operands[0])).any():
            notes.append(f"a value of {place_of(op)} is too large for fp16, and became infinite")
        return results

    return nn.run_block(block, arguments, step=step), driver.manager.datapath.counters, notes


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

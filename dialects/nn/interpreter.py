"""Runs a block of `nn` ops with NumPy."""

from collections.abc import Callable, Sequence

from xdsl.ir import Block, SSAValue

from npu.dialects.errors import NpuError
from npu.dialects.ir import place_of
from npu.dialects.nn.operator import evaluate
from npu.dialects.nn.ops import ComputeOp, ConstantOp
from npu.dialects.tensors import Array


def run_block(
    block: Block, arguments: Sequence[Array], observe: Callable[[ComputeOp, Array], None] | None = None
) -> list[Array]:
    """The operands of the block's terminator. Each array is dropped after its last use."""
    *ops, terminator = block.ops
    last_user = {operand: op for op in block.ops for operand in op.operands}
    arrays: dict[SSAValue, Array] = dict(zip(block.args, arguments, strict=True))

    def read(value: SSAValue) -> Array:
        return value.owner.value.array() if isinstance(value.owner, ConstantOp) else arrays[value]

    for op in ops:
        if isinstance(op, ConstantOp):
            continue
        if not isinstance(op, ComputeOp):
            raise NpuError(f"'{op.name}' cannot run among nn ops", place_of(op))
        try:
            arrays[op.result] = evaluate(op.operator, *map(read, op.operands))
        except NpuError as error:
            raise NpuError(error.message, error.place or place_of(op)) from None
        if observe:
            observe(op, arrays[op.result])
        for operand in op.operands:
            if last_user[operand] is op:
                arrays.pop(operand, None)
    return [read(value) for value in terminator.operands]

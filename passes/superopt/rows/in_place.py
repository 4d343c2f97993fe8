"""Decides which updates may overwrite their operand in HBM, and gives the others a copy to overwrite."""

from collections.abc import Iterator, Mapping
from typing import TypeAlias

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, BlockArgument, Operation, SSAValue, Use

from npu.dialects import facts, nn
from npu.dialects.ir import input_names, terminator
from npu.dialects.nugraph import PutRows, Standalone
from npu.passes.superopt.storage import copied, dense_base, is_addressing, is_strided

Caches: TypeAlias = Mapping[SSAValue, int | None]
"""The arguments that a kernel may change, each with the result that it must then be, or None for any."""


def caches_in(module: ModuleOp, function: FuncOp) -> Caches:
    """A NumPy function says which arguments it assigns to. In other models, any that is updated is a KV cache."""
    arguments = dict(zip(input_names(function), function.body.block.args, strict=True))
    assigned = facts.recall(module, "assigned", dict.fromkeys(arguments))
    return {argument: assigned[name] for name, argument in arguments.items() if name in assigned}


def is_standalone(op: Operation | Block) -> bool:
    return isinstance(op, nn.ComputeOp) and isinstance(op.operator, Standalone)


def is_overwritten(value: SSAValue) -> bool:
    return any(isinstance(nn.operator_of(use.operation), PutRows) and not use.index for use in reads_of(value))


def storage_of(value: SSAValue) -> SSAValue:
    """The first value to lie where this one does."""
    value = dense_base(value)
    while isinstance(op := value.owner, nn.ComputeOp) and isinstance(op.operator, PutRows):
        value = dense_base(op.operands[0])
    return value


def reads_of(value: SSAValue) -> Iterator[Use]:
    """Views read nothing themselves."""
    for use in value.uses:
        yield from reads_of(use.operation.results[0]) if is_addressing(use.operation) else [use]


def updates_in_place(block: Block, caches: Caches) -> set[Operation]:
    """Those that are the last to read their operand. An argument must also end up as a result, of its own shape."""
    order, found = {op: place for place, op in enumerate(block.ops)}, set[Operation]()
    results = list(enumerate(terminator(block).operands))
    becomes = {dense_base(value): (index, value.type) for index, value in reversed(results)}
    for op in reversed(order):
        if not isinstance(nn.operator_of(op), nn.UpdateSlice | nn.UpdateRows | PutRows):
            continue
        old, result = dense_base(op.operands[0]), becomes.get(op.results[0])
        is_last = all(order[x.operation] < order[op] or (x.operation, x.index) == (op, 0) for x in reads_of(old))
        if isinstance(old, BlockArgument):
            is_free = old in caches and result is not None and caches[old] in (None, result[0])
            is_free = is_free and result is not None and result[1] == old.type
        else:
            is_free = not (nn.constant_value(old) or is_strided(old))
        if is_last and is_free:
            found.add(op)
            becomes |= {old: result} if result else {}
    return found


def prepare_transfers(block: Block, caches: Caches) -> None:
    """Afterwards each operand of a standalone op is whole in HBM, and each `put_rows` may overwrite its own."""
    transfers = [op for op in block.ops if is_standalone(op)]
    for op in transfers:
        for position in (position for position, operand in enumerate(op.operands) if is_strided(operand)):
            op.operands[position] = copied(op, op.operands[position])
    in_place = updates_in_place(block, caches)
    for op in transfers:
        if isinstance(nn.operator_of(op), PutRows) and op not in in_place:
            op.operands[0] = copied(op, op.operands[0])

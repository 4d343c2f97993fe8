"""The greedy rewrite driver that the graph passes share.

Ops are visited in block order, so a rule sees operands that are already rewritten, and the outcome never depends
on the order of use lists. New ops take the location of the op they replace, and dead ops go at once, so that
use counts are always true.
"""

from collections.abc import Callable
from typing import TypeAlias

from xdsl.ir import Block, Operation, SSAValue

from npu.dialects import nn
from npu.dialects.errors import NpuError
from npu.dialects.ir import OpError
from npu.dialects.nn.ops import TensorOp

Rewrite: TypeAlias = Callable[[nn.ComputeOp, nn.Builder], SSAValue | None]
"""Gives the value that replaces an op's result, or builds nothing and gives None."""

_MAX_SWEEPS = 8
"""A further sweep only finds what a falling use count has allowed. The bound keeps the time linear."""


def rewrite(block: Block, rule: Rewrite) -> None:
    """Apply a rule to every op, those that it builds included, until nothing changes."""
    remove_dead_ops(block)
    for _ in range(_MAX_SWEEPS):
        if not _sweep(block, rule):
            return


def remove_dead_ops(block: Block) -> None:
    for op in reversed(list(block.ops)):
        if _is_dead(op):
            block.erase_op(op)


def _is_dead(op: Operation) -> bool:
    return bool(op.results) and op.results[0].first_use is None and isinstance(op, TensorOp)


def _erase_with_dead_operands(block: Block, op: Operation) -> None:
    pending = [op]
    while pending:
        op = pending.pop()
        if op.parent is block and _is_dead(op):
            pending += [operand.owner for operand in op.operands if isinstance(operand.owner, Operation)]
            block.erase_op(op)


def _sweep(block: Block, rule: Rewrite) -> bool:
    changed = False
    op = block.first_op
    while op is not None:
        previous, following = op.prev_op, op.next_op
        if isinstance(op, nn.ComputeOp) and not _is_dead(op) and (value := _apply(rule, op)) is not None:
            assert value.type == op.result.type, f"a rewrite of {op.name} changed its type"
            op.result.replace_all_uses_with(value)
            first_built = block.first_op if previous is None else previous.next_op
            following = following if first_built is op else first_built
            changed = True
        if _is_dead(op):
            _erase_with_dead_operands(block, op)
        op = following
    return changed


def _apply(rule: Rewrite, op: nn.ComputeOp) -> SSAValue | None:
    try:
        return rule(op, nn.Builder.before(op))
    except NpuError as error:
        raise OpError(op, error.message) from None

"""The greedy driver of `RewritePattern`s that the graph passes share.

Unlike xDSL's, it visits ops in block order, so a pattern sees operands that are already rewritten, and the outcome
never depends on the order of use lists. Dead ops go at once, so that use counts are always true.
"""

from xdsl.ir import Block, Operation
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern
from xdsl.rewriter import InsertPoint

from npu.dialects.nn.ops import TensorOp
from npu.dialects.nn.patterns import Pattern, Rule

_MAX_SWEEPS = 8
"""A further sweep only finds what a falling use count has allowed. The bound keeps the time linear."""


def rewrite(block: Block, rule: RewritePattern | Rule) -> None:
    """Apply a pattern to every op, those that it builds included, until nothing changes."""
    remove_dead_ops(block)
    for _ in range(_MAX_SWEEPS):
        if not _sweep(block, rule if isinstance(rule, RewritePattern) else Pattern(rule)):
            return


def remove_dead_ops(block: Block) -> None:
    for op in reversed(list(block.ops)):
        if _is_dead(op):
            block.erase_op(op)


def _is_dead(op: Operation) -> bool:
    return bool(op.results) and op.results[0].first_use is None and isinstance(op, TensorOp)


def _producers(op: Operation) -> list[Operation]:
    return [operand.owner for operand in op.operands if isinstance(operand.owner, Operation)]


def _erase_if_dead(block: Block, suspects: list[Operation]) -> None:
    while suspects:
        op = suspects.pop()
        if op.parent is block and _is_dead(op):
            suspects += _producers(op)
            block.erase_op(op)


def _sweep(block: Block, pattern: RewritePattern) -> bool:
    pending, changed = list(block.ops)[::-1], False
    built: list[Operation] = []
    suspects: list[Operation] = []
    rewriter = PatternRewriter(InsertPoint.at_end(block))
    rewriter.operation_insertion_handler.append(built.append)
    rewriter.operation_removal_handler.append(lambda op: suspects.extend(_producers(op)))
    while pending:
        op = pending.pop()
        if op.parent is block and not _is_dead(op):
            rewriter.current_operation, rewriter.insertion_point = op, InsertPoint.before(op)
            rewriter.has_done_action = False
            pattern.match_and_rewrite(op, rewriter)
            changed |= rewriter.has_done_action
            pending += reversed(built)
            built.clear()
        suspects.append(op)
        _erase_if_dead(block, suspects)
    return changed

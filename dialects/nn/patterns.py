"""xDSL's `RewritePattern`, for the usual rewrite of `nn`: one op gives way to a value that a builder makes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

from xdsl.ir import Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern
from xdsl.rewriter import Rewriter

from npu.dialects.errors import NpuError
from npu.dialects.ir import OpError
from npu.dialects.nn.builder import Builder
from npu.dialects.nn.ops import ComputeOp

Rule: TypeAlias = Callable[[ComputeOp, Builder], SSAValue | None]
"""Gives the value that replaces an op's result, or None to leave the op alone."""


@dataclass(frozen=True)
class Pattern(RewritePattern):
    """Decorates a rule. The ops that it builds take the location of the op that they replace."""

    rule: Rule

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter, /) -> None:
        if not isinstance(op, ComputeOp):
            return
        previous = op.prev_op
        try:
            value = self.rule(op, Builder.before(op))
        except NpuError as error:
            raise OpError(op, error.message) from None
        built = _between(previous, op)
        if value is None or value is op.result:
            # The rewriter never hears of ops that were built in vain, which it would take for progress.
            for each in reversed(built):
                Rewriter.erase_op(each)
            return
        assert value.type == op.result.type, f"a rewrite of {op.name} changed its type"
        for each in built:
            rewriter.handle_operation_insertion(each)
        rewriter.replace_all_uses_with(op.result, value)
        rewriter.erase(op)


def _between(first: Operation | None, last: Operation) -> list[Operation]:
    found, each = [], last.prev_op
    while each is not None and each is not first:
        found.append(each)
        each = each.prev_op
    return found[::-1]

"""Common subexpression elimination: merges equal constants by their digests, and then the ops that became equal."""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block
from xdsl.passes import ModulePass

from npu.dialects import nn
from npu.dialects.ir import functions
from npu.dialects.nn.data import raw_bytes
from npu.dialects.nn.ops import TensorOp
from npu.dialects.nn.simplify.matching import COMMUTATIVE
from npu.passes.graph.rewrite import remove_dead_ops


@dataclass(frozen=True)
class CseChecksum(ModulePass):
    """Merge equal ops and equal weights, found by content digest and confirmed by comparison."""

    name = "cse-checksum"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in functions(op):
            merge_equal_ops(function.body.block)


def merge_equal_ops(block: Block) -> None:
    """One sweep is enough, since an op's operands are merged before it is looked up. The first op stays."""
    remove_dead_ops(block)
    known: dict[Hashable, list[TensorOp]] = {}
    for op in list(block.ops):
        if not isinstance(op, nn.ConstantOp | nn.ComputeOp):
            continue
        candidates = known.setdefault(_checksum(op), [])
        if twin := next((earlier for earlier in candidates if _confirmed(earlier, op)), None):
            op.result.replace_all_uses_with(twin.result)
            block.erase_op(op)
        else:
            candidates.append(op)


def _checksum(op: nn.ConstantOp | nn.ComputeOp) -> Hashable:
    if isinstance(op, nn.ConstantOp):
        return op.value
    operator = op.operator
    return op.name, operator, frozenset(op.operands) if operator in COMMUTATIVE else tuple(op.operands)


def _confirmed(a: TensorOp, b: TensorOp) -> bool:
    if a.attributes != b.attributes:
        return False
    if isinstance(a, nn.ConstantOp) and isinstance(b, nn.ConstantOp):
        return _same_bytes(a.value, b.value)
    return True


def _same_bytes(a: nn.Constant, b: nn.Constant) -> bool:
    """Recipes are compared by their ingredients, so none is carried out."""
    if a is b:
        return True
    if isinstance(a, nn.Recipe) and isinstance(b, nn.Recipe):
        return a.operator.name == b.operator.name and all(map(_same_bytes, a.operands, b.operands))
    if isinstance(a, nn.Literal) and isinstance(b, nn.Literal):
        return a.elements.tobytes() == b.elements.tobytes()
    if isinstance(a, nn.Stored) and isinstance(b, nn.Stored) and a.lookup == b.lookup:
        return a.key == b.key  # one entry of one weights file
    return np.array_equal(raw_bytes(a.array()), raw_bytes(b.array()))

"""Applies the canonicalization patterns that each op brings, as xDSL's own pass does, but in block order."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.transforms.canonicalize import CanonicalizationRewritePattern

from npu.dialects.ir import functions
from npu.passes.graph.rewrite import rewrite


@dataclass(frozen=True)
class Canonicalize(ModulePass):
    """Fold constants, apply each operator's own simplifications and remove dead ops."""

    name = "canonicalize"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in functions(op):
            rewrite(function.body.block, CanonicalizationRewritePattern())

"""`verify-variants`: put a nuGraph that was written or edited by hand to the prover."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from npu.dialects.ir import OpError
from npu.dialects.nn.graph import walk
from npu.dialects.nugraph import Running
from npu.passes.superopt.claims import Outcome, Verdict, check_rewrite
from npu.passes.superopt.expressions import Variant
from npu.passes.superopt.semantics import has_formula
from npu.passes.superopt.streaming import dependent_sums, is_maximum, judge_rate
from npu.passes.superopt.variants import graph_ops, read_variants


@dataclass(frozen=True)
class VerifyVariants(ModulePass):
    """Reject any variant that is not proved equal to its graph's first, and safe in floats."""

    name = "verify-variants"
    takes = "nugraph"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for graph in graph_ops(op):
            variants = read_variants(graph)
            for variant_op, variant in zip(graph.variants, variants, strict=True):
                for verdict in _verdicts(variants[0], variant):
                    if verdict.outcome is not Outcome.PROVED:
                        raise OpError(variant_op, f"this variant is {verdict.outcome}: {verdict.reason}")


def _verdicts(original: Variant, variant: Variant) -> list[Verdict]:
    nodes = [node for node in walk(variant.results) if node.operator is not None]
    for node in nodes:
        if node.operator and node.operator.dialect == "nn" and not has_formula(node):
            return [Verdict(Outcome.UNKNOWN, f"the prover has no formula for {node.operator.name}")]
    verdicts = [
        check_rewrite(old, new) for old, new in zip(original.results, variant.results, strict=True) if old is not new
    ]
    for node in nodes:
        if isinstance(node.operator, Running):
            sums = dependent_sums(variant.results, node)
            if not (sums and is_maximum(node.operands[0])):
                return [Verdict(Outcome.UNKNOWN, "nugraph.running must mark a maximum that only sums depend on")]
            verdicts += [judge_rate(total, node, node.operator.rate) for total in sums]
    return verdicts

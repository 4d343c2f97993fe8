"""`stream-reductions`: mark the maxima that their sums need not wait for."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from npu.dialects.nn.graph import users_among, walk
from npu.dialects.nugraph import Running
from npu.passes.superopt.expressions import Variant, apply
from npu.passes.superopt.streaming import dependent_sums, is_maximum, proved_rate
from npu.passes.superopt.variants import rewrite_graphs


@dataclass(frozen=True)
class StreamReductions(ModulePass):
    """Derive and prove online forms, such as that of softmax, so that attention streams over its keys."""

    name = "stream-reductions"
    takes, needs = "nugraph", "synthesize-isa"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        rewrite_graphs(op, lambda graph, variants: map(_streamed, variants))


def _streamed(variant: Variant) -> Variant:
    # Later maxima go first, since marking one rebuilds everything after it.
    for peak in filter(is_maximum, reversed(walk(variant.results))):
        if any(isinstance(user.operator, Running) for user in users_among(walk(variant.results))[peak]):
            continue
        if (sums := dependent_sums(variant.results, peak)) and (rate := proved_rate(sums, peak)):
            step = f"running maximum, rescaling {len(sums)} sum(s) by exp({rate:g} * rise)"
            variant = variant.rewritten({peak: apply(Running(rate), peak)}, step)
    return variant

"""`synthesize-isa`: replace each operator in a nuGraph with instructions that are proved equal to it."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from npu.dialects import nki, nn
from npu.dialects.ir import OpError, place_at
from npu.dialects.nn.graph import walk
from npu.dialects.nugraph import GraphOp, Marker
from npu.dialects.target import target_of
from npu.dialects.target.trainium import TrainiumChip
from npu.passes.nki.search.engine_load import engine_load
from npu.passes.nki.search.sketches import sequences
from npu.passes.superopt.expressions import Expr, Variant, apply, transform
from npu.passes.superopt.variants import rewrite_graphs

_LONGEST_SEQUENCE = 3


@dataclass(frozen=True)
class SynthesizeIsa(ModulePass):
    """Fill sketches with the chip's instructions, and keep the cheapest proved sequence for each operator."""

    name = "synthesize-isa"
    takes = "nugraph"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        chip = target_of(op, TrainiumChip)

        def synthesize(graph: GraphOp, variants: list[Variant]) -> list[Variant]:
            def lower(node: Expr) -> Expr:
                if node.operator is None:
                    return node if node.is_scalar else apply(nki.DmaCopy(), node)
                if isinstance(node.operator, Marker):
                    return node
                inputs = [x for x in node.operands if not x.is_scalar]
                if found := sequences(node, inputs, chip, _LONGEST_SEQUENCE):
                    return min(found, key=lambda x: engine_load([x], chip, inputs))
                if isinstance(node.operator, nn.Transpose):
                    return node  # It moves axes that become loops, which only changes addresses.
                cause = f"no sequence of up to {_LONGEST_SEQUENCE} instructions of {chip.name}"
                asker = next(x for x in graph.body.ops if nn.operator_of(x) == node.operator)
                place = asker if place_at(asker.location) else graph
                raise OpError(place, f"{cause} was proved equal to '{asker.name}'; write it another way")

            return [x if _is_lowered(x) else Variant(transform(x.results, lower), x.steps) for x in variants]

        rewrite_graphs(op, synthesize)


def _is_lowered(variant: Variant) -> bool:
    return any(isinstance(node.operator, nki.Instruction) for node in walk(variant.results))

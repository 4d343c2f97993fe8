"""A graph that is written with its tokens as columns, as in `w2 @ relu(w1 @ x)`, turned to have them as rows.

Only a product's left operand can stay on the chip. Single moves seldom get there, since every operator must turn.
"""

from npu.dialects import nn
from npu.dialects.nn.graph import walk
from npu.passes.superopt.claims import holds
from npu.passes.superopt.expressions import Expr, Variant, apply


def mirrored(variant: Variant) -> Variant:
    """The variant itself, unless fewer right operands are then computed."""
    if not (count := _computed_right_operands(variant)):
        return variant
    new: dict[Expr, Expr] = {}
    for node in walk(variant.results):
        rebuilt = node.with_operands(new[x] for x in node.operands)
        new[node] = _turned(rebuilt) if isinstance(node.operator, nn.MatMul | nn.Elementwise) else rebuilt
    turned = Variant(tuple(new[x] for x in variant.results), (*variant.steps, "transposed throughout"))
    return turned if _computed_right_operands(turned) < count else variant


def _computed_right_operands(variant: Variant) -> int:
    rights = (node.operands[1] for node in walk(variant.results) if isinstance(node.operator, nn.MatMul))
    return sum(any(x.operator and x.operator.kind is not nn.Kind.VIEW for x in walk([right])) for right in rights)


def _turned(node: Expr) -> Expr:
    """Between transposes, which cancel those of its neighbours."""
    assert node.operator is not None
    *batch, rows, columns = range(len(node.shape))
    swap, order = nn.Transpose((*batch, columns, rows)), -1 if isinstance(node.operator, nn.MatMul) else 1
    new = apply(swap, apply(node.operator, *(x if x.is_scalar else apply(swap, x) for x in node.operands[::order])))
    origins = [x.operands[0] if isinstance(x.operator, nn.Transpose) else x for x in node.operands if not x.is_scalar]
    return new if holds(node, new, origins) else node

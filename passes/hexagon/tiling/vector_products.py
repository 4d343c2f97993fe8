"""Names the products that run on the vector unit, which is tens of times slower at them, and says why they do."""

from collections import defaultdict
from collections.abc import Iterable

from xdsl.dialects.builtin import ModuleOp

from npu.dialects import facts
from npu.dialects.ir import node_or_line
from npu.dialects.target import Chip
from npu.passes.hexagon.tiling import matrix_unit
from npu.passes.tiling.nodes import FusedNode, Unit

_MOST_NAMED = 3


def record_vector_products(module: ModuleOp, nodes: Iterable[FusedNode], chip: Chip) -> None:
    """The fact `vector_products` has every name, and a note the first few for each reason."""
    by_reason: defaultdict[str, dict[str, None]] = defaultdict(dict)
    for node in nodes:
        product = node.reduction
        if node.unit is Unit.VECTOR and product and product.operator and node.macs:
            name = (product.location and node_or_line(product.location)) or f"nn.{product.operator.name}"
            by_reason[matrix_unit.obstacle(product, product.spec, chip) or ""][name] = None
    for reason, names in by_reason.items():
        facts.extend(module, "vector_products", [{"reason": reason, "nodes": list(names)}])
        named, others = ", ".join(map(repr, list(names)[:_MOST_NAMED])), len(names) - _MOST_NAMED
        named += f" and {others} more (see vector_products)" if others > 0 else ""
        subject = f"the products in {named} run" if len(names) > 1 else f"the product in {named} runs"
        facts.extend(module, "notes", [f"{subject} on HVX: {reason}"])

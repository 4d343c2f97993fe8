"""The formula for one element of a node, read off its operator's iteration space and scalar body."""

from itertools import count

import numpy as np

from npu.dialects import nn
from npu.dialects.nn.space import Access
from npu.passes.solvers.proof import terms
from npu.passes.solvers.proof.terms import Term
from npu.passes.superopt.expressions import Expr

_REDUCTIONS: dict[np.ufunc, str] = {
    np.add: "sum",
    np.multiply: "product",
    np.maximum: "largest",
    np.minimum: "smallest",
}
_ONLY = "0"
"""The index along an axis of size 1."""


def has_formula(node: Expr) -> bool:
    """Whether the operator reads its operands at plain indices, and says what it does with the elements."""
    operator = node.operator
    plain = all(access == Access(access.axis) for accesses in node.space.maps for access in accesses)
    known = isinstance(operator, nn.Elementwise | nn.Reduction | nn.Scan | nn.Transpose)
    if not (plain and known):
        return False
    try:
        formula(node)
    except (TypeError, AttributeError):
        return False
    return True


def formula(node: Expr) -> Term:
    """Indices are named after sizes, so the sizes of a pattern say which indices range over the same values."""
    indices: list[str] = []
    for size in node.shape:
        indices.append(_fresh(size, indices))
    return _element(node, indices)


def _fresh(size: int, taken: list[str]) -> str:
    return _ONLY if size == 1 else next(name for n in count() if (name := f"i{size}.{n}") not in taken)


def _element(node: Expr, indices: list[str]) -> Term:
    operator = node.operator
    if operator is None:
        if node.value is not None:
            return terms.number(node.value)
        return terms.positive(f"x{node.index}") if node.is_scalar else terms.read(f"x{node.index}", *indices)
    space, point = node.space, list(indices)
    for size in space.extents[len(indices) :]:
        point.append(_fresh(size, point))
    elements = [
        _element(operand, [_ONLY if access.axis is None else point[access.axis] for access in accesses])
        for operand, accesses in zip(node.operands, space.maps, strict=True)
    ]
    if isinstance(operator, nn.Scan):
        count = operator.inputs or len(elements)
        start = elements[count] if elements[count:] else terms.ZERO
        return terms.scan(indices[operator.axis], operator.step(terms.STATE, *elements[:count]), start)
    if isinstance(operator, nn.Reduction):
        total: Term = operator.body(*elements[: operator.inputs])
        for index in point[len(indices) :]:
            total = total if index == _ONLY else terms.reduction(_REDUCTIONS[operator.combiner], index, total)
        for start in elements[operator.inputs :]:
            total = operator.combiner(total, start)
        return total
    if isinstance(operator, nn.Elementwise):
        value: Term = operator.body(*elements)
        return value
    return elements[0]

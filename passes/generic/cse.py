"""xDSL's own common subexpression elimination, which knows our ops by the effects that they declare."""

from dataclasses import dataclass

from xdsl.transforms.common_subexpression_elimination import CommonSubexpressionElimination


@dataclass(frozen=True)
class Cse(CommonSubexpressionElimination):
    """Merge equal ops that have no effects, and remove unused ones."""

    name = "cse"

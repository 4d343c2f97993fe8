"""`propagate-operators`: grow each nuGraph by moving operators past their neighbours, wherever that is proved."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import prod

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from npu.dialects import facts, nn
from npu.dialects.nn.graph import walk
from npu.dialects.nugraph import Conditional, GraphOp
from npu.dialects.tensors import Shape
from npu.passes.superopt.claims import Outcome, Verdict, check_rewrite
from npu.passes.superopt.expressions import Expr, Variant
from npu.passes.superopt.mirroring import mirrored
from npu.passes.superopt.moves import Move, moves_at
from npu.passes.superopt.variants import rewrite_graphs

_MATRIX_ADVANTAGE = 64
"""Roughly how many multiply-accumulates take the time of one elementwise operation."""


@dataclass(frozen=True)
class PropagateOperators(ModulePass):
    """Add to each nuGraph the variants that proved moves lead to."""

    name = "propagate-operators"
    takes = "nugraph"

    explore: int = 48
    """How many variants to visit, nearest first."""
    keep: int = 6
    """How many new variants stay, those with the least work first."""
    only_cheaper: bool = False
    """Keep a new variant only if it has less work than any before."""
    explain: bool = False
    """Record each move that was refused, and why, in `npu.refused_moves`."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        propagate(op, self, lambda node: isinstance(node.operator, Conditional), lambda node: True, lambda node: True)


def propagate(
    module: ModuleOp,
    options: PropagateOperators,
    is_conditional: Callable[[Expr], bool],
    is_movable: Callable[[Expr], bool],
    is_legal: Callable[[Expr], bool],
) -> None:
    verdicts: dict[tuple[Expr, Move], Verdict] = {}
    proved: dict[Expr, list[Move]] = {}

    def proved_moves(node: Expr) -> list[Move]:
        if node not in proved:
            tried = moves_at(node, lambda x: is_movable(x) and not is_conditional(x))
            moves = [move for move in tried if all(map(is_legal, walk([move.result], move.inputs)))]
            verdicts.update({(node, move): check_rewrite(node, move.result, move.inputs) for move in moves})
            proved[node] = [move for move in moves if verdicts[node, move].outcome is Outcome.PROVED]
        return proved[node]

    def grow(graph: GraphOp, variants: list[Variant]) -> list[Variant]:
        mirror = mirrored(variants[0])
        return extended(variants) + ([] if mirror in variants else extended([mirror]))

    def extended(variants: list[Variant]) -> list[Variant]:
        found = _explore(variants, proved_moves, is_conditional, options.explore)
        least, shortlist = min(map(work, variants)), {_outline(variant): variant for variant in variants}
        for variant in sorted(found, key=work):
            if work(variant) < least or not options.only_cheaper:
                shortlist.setdefault(_outline(variant), variant)
        return variants + [variant for variant in shortlist.values() if variant not in variants][: options.keep]

    rewrite_graphs(module, grow)
    counts = Counter(facts.recall(module, "moves", {})) + Counter(v.outcome.name.lower() for v in verdicts.values())
    facts.record(module, "moves", dict(counts))
    if options.explain:
        refused = [(move.name, v) for (_, move), v in verdicts.items() if v.outcome is not Outcome.PROVED]
        facts.extend(module, "refused_moves", [f"{name}: {v.outcome}: {v.reason}" for name, v in refused])


def _explore(
    start: list[Variant], proved_moves: Callable[[Expr], list[Move]], is_conditional: Callable[[Expr], bool], limit: int
) -> list[Variant]:
    """Breadth first, in an order that sizes do not affect, so that another shape needs the same proofs."""
    queue, seen = list(start), {variant.results for variant in start}
    for variant in queue:
        nodes = walk(variant.results)
        compared = set(walk(x for node in nodes if is_conditional(node) for x in node.operands))
        for node in nodes:
            # A maximum that is compared must stay, bit for bit, one of the elements.
            for move in () if node in compared and _is_extreme(node) else proved_moves(node):
                if len(queue) >= len(start) + limit:
                    return queue[len(start) :]
                if (new := variant.rewritten({node: move.result}, move.name)).results not in seen:
                    seen.add(new.results)
                    queue.append(new)
    return queue[len(start) :]


def _is_extreme(node: Expr) -> bool:
    return isinstance(node.operator, nn.Reduction) and node.operator.combiner in (np.maximum, np.minimum)


def _outline(variant: Variant) -> tuple[object, ...]:
    """Which full-sized operations come before each operand of a product. Variants that agree in this differ little."""

    def names(results: Sequence[Expr]) -> tuple[tuple[str, Shape], ...]:
        nodes = [node for node in walk(results) if node.operands and node.shape[-1] > 1]
        return tuple(sorted((node.operator.name, node.shape) for node in nodes if node.operator))

    products = filter(is_product, walk(variant.results))
    return names(variant.results), *(names([operand]) for node in products for operand in node.operands)


def work(variant: Variant) -> float:
    """A rough count of operations, which knows nothing of engines or tiles."""
    nodes = [node for node in walk(variant.results) if node.operator and node.operator.kind is not nn.Kind.VIEW]
    return sum(prod(node.space.extents) / (_MATRIX_ADVANTAGE if is_product(node) else 1) for node in nodes)


def is_product(node: Expr) -> bool:
    """Whether it is a reduction of two tensors, as a matrix product is."""
    return isinstance(node.operator, nn.Reduction) and node.operator.inputs == 2

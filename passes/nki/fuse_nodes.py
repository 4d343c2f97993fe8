"""`fuse-nodes`: decide which values stay in SBUF and PSUM, by marking the others as spilled."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import combinations
from math import prod

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from npu.dialects import nki, nn
from npu.dialects.nn.graph import users_among, walk
from npu.dialects.nugraph import GraphOp, Marker, Spill
from npu.passes.nki.codegen.nests import bind, is_computed, nests_of, spilled
from npu.passes.superopt.expressions import Expr, Variant, transform
from npu.passes.superopt.variants import rewrite_graphs

_NEGLIGIBLE_SHARE = 1 / 64
"""Of the inputs' elements. The sums of a matrix's columns are about that few."""


@dataclass(frozen=True)
class FuseNodes(ModulePass):
    """Fuse each variant as far as loops allow, and also cut between its matrix products."""

    name = "fuse-nodes"
    takes, needs = "nugraph", "synthesize-isa"

    fuse: bool = True
    """Without it, every instruction gets a loop nest of its own."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        rewrite_graphs(op, self._partitions)

    def _partitions(self, graph: GraphOp, variants: list[Variant]) -> Iterator[Variant]:
        for variant in _undominated(variants) if self.fuse else ():
            for steps, is_cut in (
                ((), lambda node: False),
                (("cut between products",), _feeds_product(variant)),
                (("cut after rows",), _is_repeated_row(variant)),
            ):
                results = _cut(variant, is_cut)
                if nests_of(results):
                    yield Variant(results, variant.steps + steps)
        # This needs the least room, so something always fits.
        for variant in variants[:1] if self.fuse else variants:
            yield Variant(_cut(variant, _is_instruction), (*variant.steps, "no fusion"))


def _undominated(variants: list[Variant]) -> list[Variant]:
    """A rewrite that sends more values through HBM must at least save multiplications. A few do not count."""

    def cost(variant: Variant) -> tuple[int, int]:
        nodes = walk(_cut(variant, lambda node: False))
        macs = sum(prod(x.space.extents) for x in nodes if isinstance(x.operator, nki.NcMatmul))
        spilt, given = (sum(prod(x.shape) for x in nodes if picks(x)) for picks in (_is_spill, _is_input))
        return spilt * (spilt > _NEGLIGIBLE_SHARE * given), macs

    costs = list(map(cost, variants))
    pairs = zip(variants, costs, strict=True)
    return [x for x, (spilt, macs) in pairs if not (spilt and any(not a and b <= macs for a, b in costs))]


def _is_spill(node: Expr) -> bool:
    return isinstance(node.operator, Spill)


def _is_input(node: Expr) -> bool:
    return node.index is not None


def _is_instruction(node: Expr) -> bool:
    assert node.operator is not None
    return node.operator.kind is not nn.Kind.VIEW and not isinstance(node.operator, Marker)


def _feeds_product(variant: Variant) -> Callable[[Expr], bool]:
    """Picks the values that come from one matrix product and go into another."""
    table = users_among(walk(variant.results))

    def feeds(node: Expr) -> bool:
        return any(isinstance(x.operator, nki.NcMatmul) or (not _is_instruction(x) and feeds(x)) for x in table[node])

    return lambda node: (
        _is_instruction(node) and feeds(node) and any(isinstance(x.operator, nki.NcMatmul) for x in walk([node]))
    )


def _is_repeated_row(variant: Variant) -> Callable[[Expr], bool]:
    """Picks the rows that are added to or multiply many. A nest that also made them would take those one by one."""
    table = users_among(walk(variant.results))
    return lambda node: (
        node.shape[-2] == 1 < node.shape[-1]
        and any(_is_instruction(x) and x.shape[-2] > 1 and x.shape[-1] == node.shape[-1] for x in table[node])
    )


def _cut(variant: Variant, is_cut: Callable[[Expr], bool]) -> tuple[Expr, ...]:
    """Spill the chosen nodes, and whatever else it takes for each remaining piece to be one loop nest."""
    originals = iter(walk(variant.results))

    def place(node: Expr) -> Expr:
        original = next(originals)
        if node.is_scalar or not is_computed(node):
            return node
        node = _bindable(node)
        return spilled(node) if is_cut(original) else node

    return transform(variant.results, place)


def _bindable(node: Expr) -> Expr:
    """The node with as few of its operands spilled as let it share a nest with the others."""
    candidates = [x for x in dict.fromkeys(node.operands) if not x.is_scalar and is_computed(x)]
    for count in range(len(candidates)):
        for chosen in combinations(reversed(candidates), count):
            if bind((trial := node.with_operands(spilled(x) if x in chosen else x for x in node.operands),)):
                return trial
    return node.with_operands(spilled(x) if x in candidates else x for x in node.operands)

"""Matrix products: their tiles go to PSUM, and each bank is handed on as soon as it is complete."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from npu.dialects import nki
from npu.dialects.index import Index
from npu.dialects.nki.program import Argument, BufferSlice, Issue, KernelBuffer, Ramp
from npu.dialects.nki.selection import LOWEST
from npu.dialects.nki.tiles import PSUM, SBUF
from npu.dialects.sizes import round_up
from npu.dialects.target.trainium import TrainiumChip
from npu.dialects.tensors import F32
from npu.passes.nki.codegen.allocation import COLUMN_DEPTH
from npu.passes.nki.codegen.factors import Factors, Left, Right
from npu.passes.nki.codegen.nests import Value
from npu.passes.nki.codegen.schedules import BANK, TILE
from npu.passes.nki.codegen.scopes import ZERO, Range, Scope, Slot, part, within
from npu.passes.nki.codegen.transfers import Transfers

Take: TypeAlias = Callable[[Scope, BufferSlice], object]
"""Is given the loop over a product's columns, and that round's columns in PSUM."""
_IDENTITIES = {"add": 0.0, "maximum": LOWEST, "minimum": -LOWEST}
_ONE = Index(1)


class Epilogue(NamedTuple):
    """What becomes of a product on its way out of PSUM: one operation with a number or column, and then masks."""

    product: Value
    op: str
    operand: Value | float
    masks: tuple[Value, ...]


class Piece(NamedTuple):
    columns: Range
    masks: Mapping[Value, Range | None]
    """Those that can hide any of it, each with the columns that it touches if they are not all."""


class Products:
    def __init__(self, transfers: Transfers, tile: Callable[[Value, Scope], BufferSlice]) -> None:
        self.transfers, self.tile, self.factors = transfers, tile, Factors(transfers, tile)
        self.problem, self.schedule, self.allocator = transfers.problem, transfers.schedule, transfers.allocator
        products = (x for x in self.problem.nest.values if isinstance(x.operator, nki.NcMatmul))
        self._widest = max((x.column.extent for x in products if x.column), default=1)
        self._rings: dict[Hashable, KernelBuffer] = {}

    def multiply(self, value: Value, scope: Scope, take: Take) -> None:
        """Over the current block of the contracted axis."""
        self._pieces(value, scope, [(scope.block(value.column), take)])

    def _pieces(self, value: Value, scope: Scope, pieces: Sequence[tuple[Range, Take]]) -> None:
        nest, columns, left = self.problem.nest, scope.block(value.column), self.factors.left(value, scope)
        right = None if nest.head_rows and nest.rows in value.inputs[1].axes else self.factors.right(value, scope)
        width = self._width(columns)
        is_minor = columns.most <= width and value.column and value.column.extent < self._widest
        depth = self.schedule.minor_depth if is_minor else self.schedule.psum_depth
        is_uneven = depth > 1 and (len(pieces) > 1 or len({-(-size // width) for size in columns.sizes}) > 1)
        for piece, take in pieces:
            with scope.loop("nn", piece, width, always=is_uneven) as n:
                n.offset = n.range.start - columns.start
                turn = n.counted_turn(depth) if is_uneven else n.turn(depth)
                result = self._banks(value, width, depth, turn).view(scope.range.size, ZERO, n.range.size)
                if right:
                    self._fill(value, left, right, n, result)
                else:
                    self._fill_by_heads(value, left, scope, n, result)
                take(n, result)

    def _fill(self, value: Value, left: Left, right: Right, n: Scope, result: BufferSlice) -> None:
        is_turned = value in self.problem.nest.turned.products
        with n.loop("hh", n.range, TILE if is_turned else BANK) as h, h.loop("kk", n.block(value.over), TILE) as k:
            operands = (left(k), right(k, h))[:: -1 if is_turned else 1]
            k.body.append(Issue(nki.NcMatmul(), within(h, result), operands, accumulate=k.name))

    def _fill_by_heads(self, value: Value, left: Left, scope: Scope, n: Scope, result: BufferSlice) -> None:
        """Each head makes its rows transposed, as columns of squares that are then turned for all heads at once."""
        nest, height, depth = self.problem.nest, scope.range, self.schedule.turning_banks
        assert nest.head_rows is not None
        rows = Index(nest.head_rows.extent)
        with n.loop("gg", n.range, BANK // height.most * TILE) as g, g.bound(value.column) as columns:
            squares = self._banks("squares", BANK, depth, g.turn(depth))
            with columns.loop("bb", scope.block(nest.rows), 1, nest.rows, always=True) as head:
                right, first = self.factors.right(value, scope, head), head.offset * rows.constant
                with head.loop("hh", g.range, TILE) as h, h.loop("kk", scope.block(value.over), TILE) as k:
                    dst = squares.view(h.range.size, h.index * height.most + first, rows)
                    k.body.append(Issue(nki.NcMatmul(), dst, (right(k, h), part(left(k), first, rows)), k.name))
            with columns.loop("hh", g.range, TILE) as h:
                ring = self.allocator.ring(h, "heads_turned", SBUF, COLUMN_DEPTH, (h.range.most, height.most), F32)
                square = self.transfers.copy(
                    h,
                    ring.view(h.range.size, ZERO, height.size),
                    squares.view(h.range.size, h.index * height.most, height.size),
                    self.schedule.scalar_copies_transposes,
                )
                h.issue(nki.NcTranspose(), part(result, g.offset + h.offset, h.range.size), square)

    def _banks(self, value: Hashable, width: int, depth: int, turn: Index) -> Slot:
        """A product has one ring, wherever it is computed."""
        if (value, width, depth) not in self._rings:
            shape = (TILE, depth, width) if depth > 1 else (TILE, width)
            self._rings[value, width, depth] = self.allocator.declare("banks", PSUM, shape, F32)
        return Slot(self._rings[value, width, depth], (turn,) * (depth > 1))

    def _width(self, columns: Range) -> int:
        return BANK if columns.most <= BANK else min(self.schedule.banks_per_read * BANK, round_up(columns.most, BANK))

    def finish(
        self,
        epilogue: Epilogue,
        scope: Scope,
        dst: BufferSlice,
        pieces: Sequence[Piece],
        reduction: tuple[nki.TensorReduce, BufferSlice] | None,
    ) -> None:
        """Where there is no mask, the instruction that empties PSUM also reduces the rows, in its registers."""
        product, op, given, _ = epilogue
        operand: Argument = self.tile(given, scope) if isinstance(given, Value) else given
        width = self._width(scope.block(product.column))
        counts = [-(-piece.most // width) if masks else 1 for piece, masks in pieces]
        partials = reduction and reduction[1]
        if reduction and sum(counts) > 1:
            ring = self.allocator.ring(scope, "partials", SBUF, COLUMN_DEPTH, (scope.range.most, sum(counts)), F32)
            partials = ring.view(scope.range.size, ZERO, Index(sum(counts)))
            if any(min(piece.sizes) <= (count - 1) * width for (piece, _), count in zip(pieces, counts, strict=True)):
                scope.issue(nki.Memset(gpsimd=self.transfers.gpsimd_fills), partials, _IDENTITIES[reduction[0].op])

        def taking(first: int, masks: Mapping[Value, Range | None]) -> Take:
            def take(n: Scope, bank: BufferSlice) -> None:
                tile, partial = within(n, dst), partials and part(partials, (n.index if masks else ZERO) + first, _ONE)
                if reduction and not masks:
                    fused = nki.TensorScalarReduce(op, reduction[0].op)
                    n.body.append(Issue(fused, tile, (bank, operand), n.name, partial))
                    return
                if op == "multiply" and self.schedule.scalar_copies_products:
                    n.issue(nki.Activation("copy"), tile, bank, operand, 0.0)
                else:
                    n.issue(nki.TensorScalar(op), tile, bank, operand)
                for mask, edge in masks.items():
                    cut = tile if edge is None else part(tile, edge.start - n.range.start, edge.size)
                    ranges = {self.problem.nest.rows: scope.range, mask.column: edge or n.range}
                    self.transfers.mask(mask, n, cut, cut, ranges)
                if reduction and partial:
                    n.issue(reduction[0], partial, tile)

            return take

        takes = [(piece, taking(sum(counts[:at]), masks)) for at, (piece, masks) in enumerate(pieces)]
        self._pieces(product, scope, takes)
        if reduction and partials and sum(counts) > 1:
            scope.issue(reduction[0], reduction[1], partials)

    def select_range(self, epilogue: Epilogue, scope: Scope, dst: BufferSlice, maxima: BufferSlice) -> None:
        """One instruction empties PSUM, masks and takes maxima. Each mask is a bound on the columns of each row."""
        rows, column = self.problem.nest.rows, epilogue.product.column
        comparisons, bounds = [], []
        for mask in epilogue.masks:
            ramp = self.transfers.ramp(mask.inputs[0], scope, {rows: scope.range, column: Range.whole(1)})
            ring = self.allocator.ring(scope, "bound", SBUF, COLUMN_DEPTH, (scope.range.most, 1), F32)
            edge = Ramp(ramp.offset * -ramp.per_column, ramp.per_partition * -ramp.per_column, 0)
            bounds.append(scope.issue(nki.Iota(), ring.view(scope.range.size, ZERO, _ONE), edge))
            comparisons.append("greater_equal" if ramp.per_column > 0 else "less_equal")

        def take(n: Scope, bank: BufferSlice) -> None:
            operands = Ramp(n.range.start, 0, 1), bank, bounds[0], bounds[-1]
            n.body.append(
                Issue(nki.RangeSelect(comparisons[0], comparisons[-1]), within(n, dst), operands, n.name, maxima)
            )

        self.multiply(epilogue.product, scope, take)


def can_select_range(epilogue: Epilogue, reduction: nki.TensorReduce, chip: TrainiumChip) -> bool:
    is_plain = (epilogue.op, epilogue.operand, reduction.op) == ("multiply", 1, "maximum")
    return (
        is_plain and len(epilogue.masks) in (1, 2) and {nki.RangeSelect.name, nki.Iota.name} <= set(chip.instructions)
    )


def can_reduce_on_the_way(reduction: Value, chip: TrainiumChip) -> bool:
    operator, has_it = reduction.operator, nki.TensorScalarReduce.name in chip.instructions
    return has_it and isinstance(operator, nki.TensorReduce) and operator.op in _IDENTITIES

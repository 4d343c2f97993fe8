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
from npu.dialects.tensors import F32, FP8
from npu.passes.nki.codegen.allocation import COLUMN_DEPTH
from npu.passes.nki.codegen.nests import Axis, Value
from npu.passes.nki.codegen.schedules import BANK, TILE
from npu.passes.nki.codegen.scopes import ZERO, Range, Scope, Slot, part, within
from npu.passes.nki.codegen.strips import square_pitch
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
        self.transfers, self.tile = transfers, tile
        self.problem, self.schedule, self.allocator = transfers.problem, transfers.schedule, transfers.allocator
        products = (x for x in self.problem.nest.values if isinstance(x.operator, nki.NcMatmul))
        self._widest = max((x.column.extent for x in products if x.column), default=1)
        self._rings: dict[Hashable, KernelBuffer] = {}

    def multiply(self, value: Value, scope: Scope, take: Take) -> None:
        """Over the current block of the contracted axis."""
        self._pieces(value, scope, [(scope.block(value.column), take)])

    def _pieces(self, value: Value, scope: Scope, pieces: Sequence[tuple[Range, Take]]) -> None:
        (transposed, weights), matrix = value.inputs, self.problem.matrix
        left, inner, columns = transposed.inputs[0], scope.block(value.over), scope.block(value.column)
        ready = self._loaded_turned(left, scope, value.over) or self.tile(transposed, scope)
        held = self.problem.source(weights).buffer.dtype
        moving = self.transfers.block(
            weights, scope, value.over, value.column, held if held in FP8 and matrix != F32 else matrix
        )
        home, width = scope.home(weights.axes), self._width(columns)
        is_minor = columns.most <= width and value.column and value.column.extent < self._widest
        depth = self.schedule.minor_depth if is_minor else self.schedule.psum_depth
        is_turned = value in self.problem.nest.turned.products
        is_uneven = depth > 1 and (len(pieces) > 1 or len({-(-size // width) for size in columns.sizes}) > 1)
        for piece, take in pieces:
            with scope.loop("nn", piece, width, always=is_uneven) as n:
                n.offset = n.range.start - columns.start
                turn = n.counted_turn(depth) if is_uneven else n.turn(depth)
                result = self._banks(value, width, depth, turn).view(scope.range.size, ZERO, n.range.size)
                with n.loop("hh", n.range, TILE if is_turned else BANK) as h, h.loop("kk", inner, TILE) as k:
                    if isinstance(ready, Slot):
                        tile = (k.range.start - scope.home(left.axes).block(value.over).start) // TILE
                        stationary = ready.at(tile).view(k.range.size, scope.offset, scope.range.size)
                    else:
                        stationary = part(
                            ready, k.index * square_pitch(scope.range, inner), scope.range.size, k.range.size
                        )
                    tile = (k.range.start - home.block(value.over).start) // TILE
                    start = h.range.start - home.block(value.column).start
                    operands = stationary, moving.at(tile).view(k.range.size, start, h.range.size)
                    k.body.append(
                        Issue(nki.NcMatmul(), within(h, result), operands[:: -1 if is_turned else 1], accumulate=k.name)
                    )
                take(n, result)

    def _loaded_turned(self, left: Value, scope: Scope, over: Axis | None) -> Slot | None:
        """A left operand that can be loaded as the product needs it, or a function of just such a tensor's elements."""
        matrix, rows = self.problem.matrix, self.problem.nest.rows
        is_map = isinstance(left.operator, nki.TensorScalar | nki.Activation) and left.inputs == [left.operands[0]]
        stored = left.inputs[0] if is_map and self.problem.nest.users[left][1:] == [] else left
        if stored.tensor is None or (stored is not left and self.problem.source(stored).buffer.dtype != matrix):
            return None
        if not (
            self.problem.source(stored).runs_along(stored.axes, over, rows)
            or self.transfers.transposes_by_dma(stored, matrix)
        ):
            return None
        block, home = self.transfers.block(stored, scope, over, rows, matrix), scope.home(stored.axes)
        if stored is not left and (left, over) not in home.held:
            assert isinstance(left.operator, nki.Instruction)
            down, across = home.block(over), home.block(rows)
            shape = (min(down.most, TILE), -(-down.most // TILE), across.most)
            mapped = home.held[left, over] = self.allocator.ring(
                home, self.allocator.stem(left), SBUF, self.schedule.load_depth, shape, matrix
            )
            numbers = [x for x in left.operands if not isinstance(x, Value)]
            with home.loop("tt", down, TILE) as t:
                dst, src = (x.at(t.index).view(t.range.size, ZERO, across.size) for x in (mapped, block))
                t.issue(left.operator, dst, src, *numbers)
        return block if stored is left else home.held[left, over]

    def _banks(self, value: Value, width: int, depth: int, turn: Index) -> Slot:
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

"""The two operands of a product, each as tiles that have the contracted axis on partitions."""

from collections.abc import Callable
from typing import TypeAlias

from npu.dialects import nki
from npu.dialects.index import Index
from npu.dialects.nki.program import BufferSlice
from npu.dialects.nki.tiles import SBUF
from npu.dialects.tensors import F32, FP8, DType, Shape
from npu.passes.nki.codegen.hbm_views import interleaved, side_by_side
from npu.passes.nki.codegen.nests import Axis, Value
from npu.passes.nki.codegen.schedules import BANK, TILE
from npu.passes.nki.codegen.scopes import ZERO, Scope, Slot, part
from npu.passes.nki.codegen.strips import is_interleaved, square_pitch
from npu.passes.nki.codegen.transfers import Transfers

Left: TypeAlias = Callable[[Scope], BufferSlice]
"""Gives the tile for a round of the contraction."""
Right: TypeAlias = Callable[[Scope, Scope], BufferSlice]
"""Gives the tile for a round of the contraction, and one of the columns."""


class Factors:
    def __init__(self, transfers: Transfers, tile: Callable[[Value, Scope], BufferSlice]) -> None:
        self.transfers, self.tile = transfers, tile
        self.problem, self.schedule, self.allocator = transfers.problem, transfers.schedule, transfers.allocator

    def left(self, product: Value, scope: Scope) -> Left:
        transposed, rows, over = product.inputs[0], scope.range, product.over
        (left,) = transposed.inputs
        is_plain = not (self.problem.nest.head_rows or is_interleaved(self.transfers, transposed, scope))
        if is_plain and (block := self._loaded_turned(left, scope, over)):
            top = scope.home(left.axes).block(over).start
            return lambda k: block.at((k.range.start - top) // TILE).view(k.range.size, scope.offset, rows.size)
        squares, pitch = self.tile(transposed, scope), square_pitch(rows, scope.block(over))
        return lambda k: part(squares, k.index * pitch, rows.size, k.range.size)

    def right(self, product: Value, scope: Scope, head: Scope | None = None) -> Right:
        """Where heads are packed, of the one that a loop within the scope has come to."""
        (transposed, weights), matrix = product.inputs, self.problem.matrix
        hbm, heads = self.problem.source(weights), self.problem.nest.rows
        dtype = hbm.buffer.dtype if hbm.buffer.dtype in FP8 and matrix != F32 else matrix
        if is_interleaved(self.transfers, transposed, scope):
            return self._interleaved(product, head or scope, dtype)
        if head and self.transfers.can_join(weights, scope, heads, product.column):
            return self._side_by_side(product, scope, head, dtype)
        at = head or scope
        block, home = self.transfers.block(weights, at, product.over, product.column, dtype), at.home(weights.axes)
        top, left = (home.block(axis).start for axis in (product.over, product.column))
        return lambda k, h: block.at((k.range.start - top) // TILE).view(
            k.range.size, h.range.start - left, h.range.size
        )

    def _interleaved(self, product: Value, scope: Scope, dtype: DType) -> Right:
        """Each partition takes a few adjacent rows, one for each of as many tiles."""
        weights, over, column = product.inputs[1], product.over, product.column
        home, columns = scope.home(weights.axes), scope.block(column)
        if (key := (weights, "interleaved")) not in home.held:
            shape = TILE, home.block(over).most // TILE * columns.most
            home.held[key] = self._ring(weights, home, shape, dtype)
            with home.loop("tt", home.block(over), BANK) as t:
                tile = {over: t.range, column: columns}
                src = interleaved(self.transfers.in_hbm(self.problem.source(weights), weights.axes, t, tile))
                dst = home.held[key].view(Index(TILE), t.offset // TILE * columns.most, src.columns.size)
                t.issue(nki.DmaCopy(), dst, src)
        return lambda k, h: home.held[key].view(k.range.size, k.index * columns.most + h.range.start, h.range.size)

    def _side_by_side(self, product: Value, scope: Scope, head: Scope, dtype: DType) -> Right:
        """Heads that lie within a token are loaded together."""
        weights, over, column = product.inputs[1], product.over, product.column
        home, columns, heads = scope.home(weights.axes), scope.block(column), scope.block(head.axis)
        if (key := (weights, "side by side")) not in home.held:
            down = home.block(over)
            shape = min(down.most, TILE), -(-down.most // TILE), heads.most * columns.most
            home.held[key] = self._ring(weights, home, shape, dtype)
            with scope.once_for(home) as place, place.loop("tt", down, TILE) as t:
                first = self.transfers.in_hbm(
                    self.problem.source(weights), weights.axes, t, {over: t.range, column: columns}
                )
                src = side_by_side(first, heads.size)
                t.issue(nki.DmaCopy(), home.held[key].at(t.index).view(t.range.size, ZERO, src.columns.size), src)
        start = head.offset * columns.most
        return lambda k, h: home.held[key].at(k.index).view(k.range.size, start + h.range.start, h.range.size)

    def _ring(self, weights: Value, home: Scope, shape: Shape, dtype: DType) -> Slot:
        stem = f"{self.problem.source(weights).buffer.name}_block"
        return self.allocator.ring(home, stem, SBUF, self.schedule.load_depth, shape, dtype)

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

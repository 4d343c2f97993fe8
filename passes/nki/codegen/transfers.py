"""The parts of a loop nest that move values: loads, stores, transposes and broadcasts along partitions."""

from collections.abc import Mapping
from typing import TypeAlias

from npu.dialects import nki
from npu.dialects.index import Index
from npu.dialects.nki.program import BufferSlice, Ramp, Span
from npu.dialects.nki.tiles import SBUF
from npu.dialects.tensors import F32, FP8, DType, is_float
from npu.passes.nki.codegen.allocation import BufferAllocator
from npu.passes.nki.codegen.hbm_views import HbmView
from npu.passes.nki.codegen.nests import Axes, Axis, Output, Value
from npu.passes.nki.codegen.schedules import BANK, TILE, Problem, Schedule
from npu.passes.nki.codegen.scopes import ZERO, Range, Scope, Slot, part

_ONE = Index(1)
TileRanges: TypeAlias = Mapping[Axis | None, Range]
"""The two axes of a tile, in order. Every other axis is at the scope's position."""


def _placed(axes: Axes, scope: Scope, tile: TileRanges) -> tuple[dict[Axis | None, Span], Axis | None, Axis | None]:
    first, second = [*tile, None][:2]
    return {axis: (tile[axis] if axis in tile else scope.block(axis)).span for axis in axes}, first, second


class Transfers:
    def __init__(self, problem: Problem, schedule: Schedule, allocator: BufferAllocator, root: Scope) -> None:
        self.problem, self.schedule, self.allocator, self.root = problem, schedule, allocator, root

    def in_hbm(self, hbm: HbmView, axes: Axes, scope: Scope, tile: TileRanges) -> BufferSlice:
        return hbm.tile(axes, *_placed(axes, scope, tile))

    def ramp(self, value: Value, scope: Scope, tile: TileRanges) -> Ramp:
        return self.problem.source(value).ramp(value.axes, *_placed(value.axes, scope, tile))

    def load(self, value: Value, scope: Scope, dst: BufferSlice, tile: TileRanges) -> BufferSlice:
        hbm = self.problem.source(value)
        if not hbm.is_generated:
            return scope.issue(nki.DmaCopy(), dst, self.in_hbm(hbm, value.axes, scope, tile))
        if any(hbm.strides):
            return scope.issue(nki.Iota(), dst, self.ramp(value, scope, tile))
        return scope.issue(nki.Memset(), dst, hbm.offset)

    def copy(self, scope: Scope, dst: BufferSlice, src: BufferSlice, on_scalar: bool) -> BufferSlice:
        if on_scalar:
            return scope.issue(nki.Activation("copy"), dst, src, 1.0, 0.0)
        return scope.issue(nki.TensorCopy(), dst, src)

    def filled(self, amount: float, width: int) -> Slot:
        if (amount, width) not in self.root.held:
            stem = {0.0: "zeros", 1.0: "ones"}.get(amount, "filled")
            slot = self.root.held[amount, width] = self.allocator.ring(self.root, stem, SBUF, 1, (TILE, width), F32)
            self.root.issue(nki.Memset(), slot.view(Index(TILE), ZERO, Index(width)), amount)
        return self.root.held[amount, width]

    def _transposable(self, scope: Scope, src: BufferSlice, rows: Range, columns: Range) -> BufferSlice:
        """NeuronCore-v2 transposes only fp32, and its successor 16-bit floats too."""
        if src.buffer.dtype == F32 or (src.buffer.dtype.itemsize == 2 and not self.problem.chip.is_v2):
            return src
        wide = self.allocator.ring(scope, "widened", SBUF, self.schedule.work_depth, (rows.most, columns.most), F32)
        return self.copy(
            scope, wide.view(rows.size, ZERO, columns.size), src, not self.schedule.scalar_copies_transposes
        )

    def _transpose_tile(self, scope: Scope, dst: BufferSlice, src: BufferSlice, rows: Index, columns: Index) -> None:
        transposed = self.allocator.scratch(scope, src.buffer.dtype).view(columns, ZERO, rows)
        self.copy(scope, dst, scope.issue(nki.NcTranspose(), transposed, src), self.schedule.scalar_copies_transposes)

    def transpose_strip(self, scope: Scope, dst: BufferSlice, src: BufferSlice, rows: Range, columns: Range) -> None:
        """Transpose each square of `src` in place of itself. Whole squares leave PSUM a bank at a time."""
        src = self._transposable(scope, src, rows, columns)
        if any(size % TILE for size in rows.sizes | columns.sizes):
            with scope.loop("tt", columns, TILE) as t:
                square = part(dst, t.offset, rows.size, t.range.size)
                self._transpose_tile(t, square, part(src, t.offset, t.range.size), rows.size, t.range.size)
            return
        with scope.loop("gg", columns, BANK) as g:
            bank = self.allocator.scratch(g, src.buffer.dtype).view(rows.size, ZERO, g.range.size)
            with g.loop("tt", g.range, TILE) as t:
                square = part(src, g.offset + t.offset, t.range.size)
                t.issue(nki.NcTranspose(), part(bank, t.offset, t.range.size), square)
            self.copy(g, part(dst, g.offset, g.range.size), bank, self.schedule.scalar_copies_transposes)

    def block(self, value: Value, scope: Scope, first: Axis | None, second: Axis | None, dtype: DType) -> Slot:
        """A whole block of a tensor in HBM, as tiles of `first` by all of `second`. It is loaded as early as can be."""
        home, hbm, key = scope.home(value.axes), self.problem.source(value), (value, first, second, dtype)
        if key in home.held:
            return home.held[key]
        down, across = home.block(first), home.block(second)
        shape = (min(down.most, TILE), -(-down.most // TILE), across.most)
        slot = self.allocator.ring(home, f"{hbm.buffer.name}_block", SBUF, self.schedule.load_depth, shape, dtype)
        is_plain = hbm.runs_along(value.axes, first, second)
        if is_plain or (
            isinstance(value.operator, nki.DmaTranspose) and hbm.buffer.dtype == dtype and dtype not in FP8
        ):
            with home.loop("tt", down, TILE) as t:
                dst = slot.at(t.index).view(t.range.size, ZERO, across.size)
                if is_plain:
                    self.load(value, t, dst, {first: t.range, second: across})
                else:
                    t.issue(nki.DmaTranspose(), dst, self.in_hbm(hbm, value.axes, t, {second: across, first: t.range}))
        else:
            self._load_transposed(value, home, slot, first, second)
        home.held[key] = slot
        return slot

    def _load_transposed(self, value: Value, home: Scope, slot: Slot, first: Axis | None, second: Axis | None) -> None:
        hbm, down = self.problem.source(value), home.block(first)
        with home.loop("uu", home.block(second), TILE) as u:
            shape, dtype = (u.range.most, down.most), hbm.buffer.dtype if is_float(hbm.buffer.dtype) else F32
            strip = self.allocator.ring(u, f"{hbm.buffer.name}_tile", SBUF, 2 * self.schedule.load_depth, shape, dtype)
            src = self.in_hbm(hbm, value.axes, u, {second: u.range, first: down})
            loaded = u.issue(nki.DmaCopy(), strip.view(u.range.size, ZERO, down.size), src)
            loaded = self._transposable(u, loaded, u.range, down)
            with u.loop("tt", down, TILE) as t:
                dst = slot.at(t.index).view(t.range.size, u.offset, u.range.size)
                self._transpose_tile(t, dst, part(loaded, t.offset, t.range.size), u.range.size, t.range.size)

    def row(self, value: Value, scope: Scope) -> BufferSlice:
        """A tensor that lacks the row axis, repeated in every partition."""
        whole = self.schedule.whole_rows
        home = scope.home([axis for axis in value.axes if not (whole and axis is value.column)])
        columns = scope.block(value.column)
        if value not in home.held:
            made = Range.whole(value.column.extent) if whole and value.column else columns
            stem, depth = f"{self.problem.source(value).buffer.name}_rows", self.schedule.load_depth
            home.held[value] = self.allocator.ring(home, stem, SBUF, depth, (TILE, made.most), F32)
            dst = home.held[value].view(Index(TILE), ZERO, made.size)
            if self.problem.source(value).is_generated:
                self.load(value, home, dst, {self.problem.nest.rows: Range.whole(TILE), value.column: made})
            elif "memset" in self.problem.chip.instructions:
                self._broadcast_by_product(value, home, dst, made)
            else:
                self._broadcast_by_dma(value, home, dst, made)
        return home.held[value].view(scope.range.size, columns.start if whole else ZERO, columns.size)

    def _broadcast_by_product(self, value: Value, home: Scope, dst: BufferSlice, columns: Range) -> None:
        ones, hbm = self.filled(1.0, TILE).view(_ONE, ZERO, Index(TILE)), self.problem.source(value)
        with home.loop("gg", columns, BANK) as g:
            row = self.allocator.ring(g, f"{hbm.buffer.name}_row", SBUF, 2, (1, g.range.most), F32)
            src = self.in_hbm(hbm, value.axes, g, {None: Range.whole(1), value.column: g.range})
            loaded = g.issue(nki.DmaCopy(), row.view(_ONE, ZERO, g.range.size), src)
            bank = g.issue(
                nki.NcMatmul(), self.allocator.scratch(g, F32).view(Index(TILE), ZERO, g.range.size), ones, loaded
            )
            self.copy(g, part(dst, g.offset, g.range.size), bank, self.schedule.scalar_copies_products)

    def _broadcast_by_dma(self, value: Value, home: Scope, dst: BufferSlice, columns: Range) -> None:
        """Each copy doubles the number of partitions that have the row."""

        def partitions(start: int, count: int) -> BufferSlice:
            return BufferSlice(dst.buffer, (Span(Index(start), Index(count)), *dst.indices[1:]))

        src = self.in_hbm(self.problem.source(value), value.axes, home, {None: Range.whole(1), value.column: columns})
        home.issue(nki.DmaCopy(), partitions(0, 1), src)
        for count in (1 << power for power in range(TILE.bit_length() - 1)):
            home.issue(nki.DmaCopy(), partitions(count, count), partitions(0, count))

    def store(self, output: Output, hbm: HbmView, scope: Scope, src: BufferSlice) -> None:
        rows, column = self.problem.nest.rows, output.value.column
        columns = scope.block(column)
        if hbm.runs_along(output.axes, rows, column):
            scope.issue(nki.DmaCopy(), self.in_hbm(hbm, output.axes, scope, {rows: scope.range, column: columns}), src)
            return
        src = self._transposable(scope, src, scope.range, columns)
        with scope.loop("tt", columns, TILE) as t:
            ring = self.allocator.ring(
                t, f"{hbm.buffer.name}_tile", SBUF, 4, (t.range.most, scope.range.most), hbm.buffer.dtype
            )
            transposed = ring.view(t.range.size, ZERO, scope.range.size)
            self._transpose_tile(t, transposed, part(src, t.offset, t.range.size), scope.range.size, t.range.size)
            t.issue(nki.DmaCopy(), self.in_hbm(hbm, output.axes, t, {column: t.range, rows: scope.range}), transposed)

"""The parts of a loop nest that move values: loads and stores, transposed if need be, and broadcasts of rows."""

from collections.abc import Mapping
from contextlib import nullcontext
from functools import partial
from typing import TypeAlias

from npu.dialects import nki
from npu.dialects.index import Index
from npu.dialects.nki.program import Branch, BufferSlice, KernelBuffer, Ramp, Span
from npu.dialects.nki.tiles import SBUF
from npu.dialects.sizes import round_up
from npu.dialects.tensors import F32, FP8, DType, is_float
from npu.passes.nki.codegen.allocation import BufferAllocator
from npu.passes.nki.codegen.hbm_views import HbmView, interleaved
from npu.passes.nki.codegen.nests import Axes, Axis, Output, Value
from npu.passes.nki.codegen.schedules import BANK, INTERLEAVED, TILE, Problem, Schedule
from npu.passes.nki.codegen.scopes import ZERO, Range, Scope, Slot, part, within

_ONE = Index(1)
MOST_TRANSPOSED = 1024
"""The rows of one transposing DMA, or the columns of its squares. A longer one would keep the first product waiting."""
TileRanges: TypeAlias = Mapping[Axis | None, Range]
"""The two axes of a tile, in order. Every other axis is at the scope's position."""


def _placed(axes: Axes, scope: Scope, tile: TileRanges) -> tuple[dict[Axis | None, Span], Axis | None, Axis | None]:
    first, second = [*tile, None][:2]
    return {axis: (tile[axis] if axis in tile else scope.block(axis)).span for axis in axes}, first, second


class Transfers:
    def __init__(self, problem: Problem, schedule: Schedule, allocator: BufferAllocator, root: Scope) -> None:
        self.problem, self.schedule, self.allocator, self.root = problem, schedule, allocator, root

    @property
    def gpsimd_fills(self) -> bool:
        """Never on NeuronCore-v2, where GpSimd and Vector take turns on SBUF."""
        return not self.problem.chip.is_v2 and self.schedule.gpsimd_fills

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
        return scope.issue(nki.Memset(gpsimd=self.gpsimd_fills), dst, hbm.offset)

    def mask(self, value: Value, scope: Scope, dst: BufferSlice, src: BufferSlice, tile: TileRanges) -> None:
        positions, _, fill = value.operands
        assert isinstance(positions, Value) and not isinstance(fill, Value)
        scope.issue(nki.AffineSelect(), dst, self.ramp(positions, scope, tile), src, fill)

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

    def _turns_narrow(self, buffer: KernelBuffer) -> bool:
        """NeuronCore-v2 transposes only fp32, and its successor 16-bit floats too."""
        return buffer.dtype.itemsize == 2 and not self.problem.chip.is_v2

    def transposable(self, scope: Scope, src: BufferSlice, rows: Range, columns: Range) -> BufferSlice:
        if src.buffer.dtype == F32 or self._turns_narrow(src.buffer):
            return src
        wide = self.allocator.ring(scope, "widened", SBUF, self.schedule.work_depth, (rows.most, columns.most), F32)
        return self.copy(
            scope, wide.view(rows.size, ZERO, columns.size), src, not self.schedule.scalar_copies_transposes
        )

    def transpose_tile(self, scope: Scope, dst: BufferSlice, src: BufferSlice, rows: Index, columns: Index) -> None:
        transposed = self.allocator.scratch(scope, src.buffer.dtype).view(columns, ZERO, rows)
        self.copy(scope, dst, scope.issue(nki.NcTranspose(), transposed, src), self.schedule.scalar_copies_transposes)

    def transposes_by_dma(self, value: Value, dtype: DType) -> bool:
        has_it = nki.DmaTranspose.name in self.problem.chip.instructions
        is_possible = has_it and self.problem.source(value).buffer.dtype == dtype and dtype not in FP8
        return is_possible and (isinstance(value.operator, nki.DmaTranspose) or self.schedule.dma_transposes)

    def can_join(self, value: Value, scope: Scope, rows: Axis | None, column: Axis | None) -> bool:
        """Whether its rows are short and adjacent in HBM, so that several had better be one run of a transfer."""
        if column is None or column.extent > BANK or scope.block(column) != Range.whole(column.extent):
            return False
        return self.problem.source(value).has_whole_rows(value.axes, rows, column) and self.schedule.folded

    def can_interleave(self, value: Value, scope: Scope, rows: Axis | None, column: Axis | None) -> bool:
        """Whether, besides, each block is whole groups of `BANK` rows."""
        if rows is None or any(x.visible for x in scope.chain()):
            return False
        is_whole = not any(size % BANK for size in (rows.extent, *scope.block(rows).sizes))
        return is_whole and self.can_join(value, scope, rows, column)

    def block(self, value: Value, scope: Scope, first: Axis | None, second: Axis | None, dtype: DType) -> Slot:
        """A whole block of a tensor in HBM, as tiles of `first` by all of `second`. Loops that lack it share it."""
        home, hbm, key = scope.home(value.axes), self.problem.source(value), (value, first, second, dtype)
        whole = {first: home.block(first), second: home.block(second)}
        by_dma = not hbm.runs_along(value.axes, first, second) and self.transposes_by_dma(value, dtype)
        is_late = home is not scope.home([self.problem.nest.rows, *value.axes]) and self.schedule.late_loads
        if is_new := key not in home.held:
            down, across = whole[first].most, whole[second].most
            width = round_up(across, nki.DmaTranspose.ALIGNMENT // dtype.itemsize) if by_dma else across
            shape, stem = (min(down, TILE), -(-down // TILE), width), f"{hbm.buffer.name}_block"
            home.held[key] = self.allocator.ring(home, stem, SBUF, self.schedule.load_depth, shape, dtype)
        load = partial(self._load_block, value, home.held[key], by_dma, whole)
        rows = next((x for x in scope.chain() if any(axis in x.visible for axis in whole)), None) if is_late else None
        if rows is None and is_new:
            with scope.once_for(home) if is_late else nullcontext(home) as place:
                load(place, {})
        elif rows is not None and key not in rows.held:
            # Each block of rows loads what it is the first to see.
            ((axis, seen),), arms = rows.visible.items(), (Scope(rows), Scope(rows))
            for arm, columns in zip(arms[: 1 + bool(seen.loop)], seen.loads, strict=False):
                if columns.most:
                    load(arm, {axis: columns})
            rows.body += [Branch(seen.loop, *(tuple(arm.body) for arm in arms))] if seen.loop else arms[0].body
            rows.held[key] = home.held[key]
        return home.held[key]

    def _load_block(
        self, value: Value, slot: Slot, by_dma: bool, whole: TileRanges, at: Scope, only: TileRanges
    ) -> None:
        hbm, (first, second) = self.problem.source(value), [*whole, None][:2]
        down, across = (only.get(axis, whole[axis]) for axis in (first, second))

        def place(rows: Range, columns: Range) -> BufferSlice:
            tile = slot.at((rows.start - whole[first].start) // TILE)
            return tile.view(rows.size, columns.start - whole[second].start, columns.size)

        def unturned(u: Scope) -> BufferSlice:
            return self._load_unturned(
                u, self.in_hbm(hbm, value.axes, u, {second: u.range, first: down}), u.range, down
            )

        if hbm.runs_along(value.axes, first, second):
            with at.loop("tt", down, TILE) as t:
                self.load(value, t, place(t.range, across), {first: t.range, second: across})
        elif by_dma:
            with at.loop("tt", down, TILE) as t, t.loop("uu", across, MOST_TRANSPOSED) as u:
                src = self.in_hbm(hbm, value.axes, u, {second: u.range, first: t.range})
                u.issue(nki.DmaTranspose(), place(t.range, u.range), src)
        elif down.most <= TILE and not self._turns_narrow(hbm.buffer) and self.can_interleave(value, at, second, first):
            # Each transposed square fills every few columns of a bank, where only fp32 would stay aligned.
            with at.loop("gg", across, BANK) as g:
                src = interleaved(self.in_hbm(hbm, value.axes, g, {second: g.range, first: down}))
                loaded = self._load_unturned(g, src, Range.whole(TILE), Range.whole(INTERLEAVED * down.most))
                bank = self.allocator.scratch(g, loaded.buffer.dtype).view(down.size, ZERO, g.range.size)
                with g.loop("uu", Range.whole(INTERLEAVED), 1) as u:
                    square = part(loaded, u.offset * down.most, down.size)
                    u.issue(nki.NcTranspose(), part(bank, u.offset, Index(TILE), step=INTERLEAVED), square)
                self.copy(g, place(down, g.range), bank, self.schedule.scalar_copies_transposes)
        elif down.most <= TILE:
            # The transposed tiles lie side by side, so a whole bank of them leaves PSUM at once.
            with at.loop("gg", across, BANK) as g:
                with g.loop("uu", g.range, TILE) as u:
                    loaded = unturned(u)
                    bank = self.allocator.scratch(g, loaded.buffer.dtype).view(down.size, ZERO, g.range.size)
                    u.issue(nki.NcTranspose(), within(u, bank), loaded)
                self.copy(g, place(down, g.range), bank, self.schedule.scalar_copies_transposes)
        else:
            with at.loop("uu", across, TILE) as u:
                loaded = unturned(u)
                with u.loop("tt", down, TILE) as t:
                    self.transpose_tile(t, place(t.range, u.range), within(t, loaded), u.range.size, t.range.size)

    def _load_unturned(self, scope: Scope, src: BufferSlice, rows: Range, columns: Range) -> BufferSlice:
        """A tile as it lies in HBM, in a type that the Tensor engine can transpose."""
        shape, dtype = (rows.most, columns.most), src.buffer.dtype if is_float(src.buffer.dtype) else F32
        ring = self.allocator.ring(scope, f"{src.buffer.name}_tile", SBUF, 2 * self.schedule.load_depth, shape, dtype)
        loaded = scope.issue(nki.DmaCopy(), ring.view(rows.size, ZERO, columns.size), src)
        return self.transposable(scope, loaded, rows, columns)

    def row(self, value: Value, scope: Scope) -> BufferSlice:
        """A tensor that lacks the row axis, repeated in every partition."""
        whole = self.schedule.whole_rows
        home = scope.home([axis for axis in value.axes if not (whole and axis is value.column)])
        columns = scope.block(value.column)
        made = Range.whole(value.column.extent) if whole and value.column else home.block(value.column)
        if value not in home.held:
            stem, depth = f"{self.problem.source(value).buffer.name}_rows", self.schedule.load_depth
            home.held[value] = self.allocator.ring(home, stem, SBUF, depth, (TILE, made.most), F32)
            dst = home.held[value].view(Index(TILE), ZERO, made.size)
            if self.problem.source(value).is_generated:
                self.load(value, home, dst, {self.problem.nest.rows: Range.whole(TILE), value.column: made})
            elif "memset" in self.problem.chip.instructions:
                self._broadcast_by_product(value, home, dst, made)
            else:
                self._broadcast_by_dma(value, home, dst, made)
        return home.held[value].view(scope.range.size, columns.start - made.start, columns.size)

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
        src = self.transposable(scope, src, scope.range, columns)
        with scope.loop("tt", columns, TILE) as t:
            ring = self.allocator.ring(
                t, f"{hbm.buffer.name}_tile", SBUF, 4, (t.range.most, scope.range.most), hbm.buffer.dtype
            )
            transposed = ring.view(t.range.size, ZERO, scope.range.size)
            self.transpose_tile(t, transposed, part(src, t.offset, t.range.size), scope.range.size, t.range.size)
            t.issue(nki.DmaCopy(), self.in_hbm(hbm, output.axes, t, {column: t.range, rows: scope.range}), transposed)

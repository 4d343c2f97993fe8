"""Transposes a computed tile for a product, each square in place of itself, by DMA, the Tensor engine or both."""

from typing import NamedTuple

from npu.dialects import nki
from npu.dialects.index import Index
from npu.dialects.nki.program import BufferSlice
from npu.dialects.sizes import round_up
from npu.dialects.tensors import F32, FP8
from npu.passes.nki.codegen.nests import Value
from npu.passes.nki.codegen.schedules import BANK, TILE
from npu.passes.nki.codegen.scopes import ZERO, Range, Scope, part, within
from npu.passes.nki.codegen.transfers import MOST_TRANSPOSED, Transfers

_MOST_SHARED = 2 * MOST_TRANSPOSED
"""The columns of a group. The Tensor engine's half then just fills a bank with 16-bit floats."""


class Strip(NamedTuple):
    dst: BufferSlice
    src: BufferSlice
    rows: Range
    columns: Range
    every: int = 1
    """How far apart the columns of one square lie."""

    def cut(self, offset: Index, columns: Range) -> "Strip":
        return Strip(part(self.dst, offset, columns.size), part(self.src, offset, columns.size), self.rows, columns)


def square_pitch(rows: Range, columns: Range) -> int:
    """How far apart the transposed squares lie. Those of a few rows close up, each aligned to 4 bytes in PSUM."""
    is_fixed = not (rows.size.terms or columns.size.terms)
    return round_up(rows.most, 2) if is_fixed and rows.most <= TILE // 2 < columns.most // 2 else TILE


def is_interleaved(transfers: Transfers, transposed: Value, scope: Scope) -> bool:
    """Whether each square takes every few columns, to meet right operands that hold adjacent rows in a partition."""
    products, over = transfers.problem.nest.users[transposed], transposed.column
    is_narrow = square_pitch(scope.range, scope.block(over)) < TILE
    return is_narrow and all(transfers.can_interleave(x.inputs[1], scope, over, x.column) for x in products)


def transpose_strip(transfers: Transfers, scope: Scope, strip: Strip, is_early: bool) -> None:
    """A short last square is split off, since whole ones have faster ways."""
    columns, pitch = strip.columns, square_pitch(strip.rows, strip.columns)
    if pitch < TILE:
        _close_up(transfers, scope, strip, pitch)
        return
    if not columns.size.terms and columns.most > TILE and (rest := columns.most % TILE):
        whole = Range.whole(columns.most - rest)
        transpose_strip(transfers, scope, strip.cut(ZERO, whole), is_early)
        strip = strip.cut(whole.size, Range.whole(rest))
    if _suits_dma(transfers, strip) and transfers.schedule.dma_eighths:
        _share(transfers, scope, strip, is_early)
    else:
        _through_psum(transfers, scope, strip, is_early)


def _close_up(transfers: Transfers, scope: Scope, strip: Strip, pitch: int) -> None:
    """Many narrow squares share a bank, and leave it together. Where there are gaps, they leave a row at a time."""
    dst, rows, every, on_scalar = strip.dst, strip.rows, strip.every, transfers.schedule.scalar_copies_transposes
    src, (count, rest) = transfers.transposable(scope, strip.src, rows, strip.columns), divmod(strip.columns.most, TILE)
    with scope.loop("gg", Range.whole(count), BANK // pitch // every * every) as g:
        bank = transfers.allocator.scratch(g, src.buffer.dtype).view(Index(TILE), ZERO, g.range.size * pitch)
        with g.loop("tt", g.range, every) as t, t.loop("uu", t.range, 1) as u:
            square = part(src, t.range.start * TILE + u.offset, Index(TILE), step=every)
            u.issue(nki.NcTranspose(), part(bank, (t.offset + u.offset) * pitch, rows.size), square)
        squares = part(dst, g.offset * pitch, g.range.size * pitch, Index(TILE))
        if pitch == rows.most:
            transfers.copy(g, squares, bank, on_scalar)
        else:
            with g.loop("hh", rows._replace(start=ZERO), 1) as h:
                to, source = (part(x, h.offset, g.range.size, step=pitch) for x in (squares, bank))
                transfers.copy(h, to, source, on_scalar)
    if rest:
        last = part(dst, Index(count * pitch), rows.size, Index(rest))
        transfers.transpose_tile(scope, last, part(src, Index(count * TILE), Index(rest)), rows.size, Index(rest))


def _suits_dma(transfers: Transfers, strip: Strip) -> bool:
    """A single square is not worth a transfer."""
    has_it, dtype = nki.DmaTranspose.name in transfers.problem.chip.instructions, strip.dst.buffer.dtype
    is_whole = strip.columns.most > TILE and not any(size % TILE for size in strip.columns.sizes)
    return has_it and is_whole and strip.src.buffer.dtype == dtype and dtype not in FP8


def _share(transfers: Transfers, scope: Scope, strip: Strip, is_early: bool) -> None:
    """DMA takes the first columns of each group. That is at least half, so one more round covers the others."""
    group = min(strip.columns.most, transfers.schedule.piece_columns, _MOST_SHARED)
    taken = round_up(group * transfers.schedule.dma_eighths // 8, TILE)
    with scope.loop("uu", strip.columns, group) as u, u.loop("vv", u.range, taken) as v:
        share, by_dma, by_tensor = strip.cut(u.offset + v.offset, v.range), Scope(u), Scope(u)
        by_dma.issue(nki.DmaTranspose(squares=True), part(share.dst, ZERO, v.range.size, Index(TILE)), share.src)
        if others := frozenset(size - taken for size in u.range.sizes if size > taken):
            _through_psum(transfers, by_tensor, share._replace(columns=v.range._replace(sizes=others)), is_early)
        v.branch(by_dma, by_tensor)


def _through_psum(transfers: Transfers, scope: Scope, strip: Strip, is_early: bool) -> None:
    """Whole squares leave PSUM a bank at a time."""
    (dst, src, rows, columns, _), schedule = strip, transfers.schedule
    src = transfers.transposable(scope, src, rows, columns)
    if any(size % TILE for size in rows.sizes | columns.sizes):
        with scope.loop("tt", columns, TILE) as t:
            square = part(dst, t.offset, rows.size, t.range.size)
            transfers.transpose_tile(t, square, within(t, src), rows.size, t.range.size)
        return
    width = BANK * F32.itemsize // src.buffer.dtype.itemsize
    shared = schedule.shared_copies if columns.most > width else 1
    with scope.loop("gg", columns, shared * width) as g, g.loop("hh", g.range, width) as h:
        bank = transfers.allocator.scratch(h, src.buffer.dtype, is_early).view(rows.size, ZERO, h.range.size)
        with h.loop("tt", h.range, TILE) as t:
            t.issue(nki.NcTranspose(), within(t, bank), part(src, g.offset + h.offset + t.offset, t.range.size))
        squares, first, later = part(dst, g.offset + h.offset, h.range.size), Scope(h), Scope(h)
        for arm in (first, later):
            on_scalar = schedule.scalar_copies_transposes == (arm is first)
            if on_scalar and bank.buffer.dtype == dst.buffer.dtype != F32:
                arm.issue(nki.TensorCopy(paired=True), squares, bank)
            else:
                transfers.copy(arm, squares, bank, on_scalar)
        h.branch(first, later)

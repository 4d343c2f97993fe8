"""Loads and stores move whole rows, of which slices and heads are views on the chip.

Short rows also share a partition, so that a block of them is one transfer of long runs. A block of `128 * n` rows is
still `n` tiles, but partition `p` of tile `t` holds row `p * n + t`. Rows are independent, so nothing else need know.
"""

from collections import Counter
from collections.abc import Collection, Hashable
from math import prod
from typing import NamedTuple, Self

from npu.dialects import nki
from npu.dialects.index import Index
from npu.dialects.nki.program import BufferSlice, Span
from npu.dialects.nki.tiles import SBUF
from npu.dialects.tensors import DType
from npu.passes.nki.codegen.hbm_views import HbmView
from npu.passes.nki.codegen.nests import Axes, Axis, Output, Value
from npu.passes.nki.codegen.schedules import TILE, Problem
from npu.passes.nki.codegen.scopes import ZERO, Scope, Slot
from npu.passes.nki.codegen.transfers import Transfers

_MOST_COLUMNS = 1024


class _Rows(NamedTuple):
    """A view as part of whole rows of its buffer."""

    dimension: int
    pitch: int
    whole: Hashable
    """Views of the same rows agree in this."""


def _rows(hbm: HbmView, axes: Axes, rows: Axis, inner: Collection[Axis | None]) -> _Rows | None:
    """If just the `inner` axes lie within a row."""
    strides, pitches = hbm.strides_by_axis(axes), hbm.buffer.strides
    pitch = strides[rows]
    if pitch not in pitches or any((stride < pitch) != (axis in inner) for axis, stride in strides.items()):
        return None
    dimension, outer = pitches.index(pitch), tuple(pair for pair in strides.items() if pair[0] not in inner)
    is_whole = hbm.buffer.shape[dimension] == rows.extent
    return _Rows(dimension, pitch, (hbm.buffer, hbm.offset // pitch, outer)) if is_whole else None


class _Layout(NamedTuple):
    batch: list[Axis]
    """The batch axes that lie within a row, as heads do within a token."""
    writes_whole_rows: bool
    has_gaps: bool
    """Whether some view skips elements, so that DMA would move them one by one."""
    shares_rows: bool
    """Whether several views lie in the same rows."""


def _layout(problem: Problem, rows: Axis) -> _Layout | None:
    """None unless the nest has no products, and its rows lie side by side."""
    nest = problem.nest
    if nest.layers or any(isinstance(value.operator, nki.NcMatmul) for value in nest.values):
        return None
    stores = [(hbm, x.axes, x.value.column) for x in nest.outputs for hbm in problem.writes[x.root]]
    loads = [(problem.source(x), x.axes, x.column) for x in nest.values if x.tensor is not None and rows in x.axes]
    strides = stores[0][0].strides_by_axis(stores[0][1])
    batch = [axis for axis in nest.batch if strides[axis] < strides[rows]]
    written: Counter[_Rows | None] = Counter()
    for hbm, axes, column in stores:
        written[_rows(hbm, axes, rows, (column, *batch))] += prod(x.extent for x in (column, *batch) if x)
    read = [_rows(hbm, axes, rows, (column, *batch)) for hbm, axes, column in loads]
    is_whole = all(found and found.pitch == count for found, count in written.items())
    if None in (*read, *written) or (batch and not is_whole):
        return None
    wide = [found for found, (_, _, column) in zip(read, loads, strict=True) if column]
    staged = loads + stores * is_whole
    has_gaps = any(column and hbm.strides_by_axis(axes)[column] > 1 for hbm, axes, column in staged)
    return _Layout(batch, is_whole, has_gaps, len({*wide}) < len(wide) or (is_whole and len(written) < len(stores)))


class Folding:
    def __init__(self, transfers: Transfers, rows: Axis, tiles: int, layout: _Layout) -> None:
        self.transfers, self.rows, self.tiles, self.layout = transfers, rows, tiles, layout
        self.batch = layout.batch
        """The axes whose loops go inside that over blocks of rows."""
        self._stores: dict[Hashable, tuple[BufferSlice, Slot]] = {}

    @classmethod
    def of(cls, transfers: Transfers, step: int) -> Self | None:
        """For blocks of `step` rows, where that makes transfers fewer or longer.

        Work on long rows waits for all of their load, so each core needs a second tile to go on with meanwhile.
        """
        problem = transfers.problem
        if (rows := problem.nest.rows) is None or (layout := _layout(problem, rows)) is None:
            return None
        is_short = all(axis.extent <= _MOST_COLUMNS for axis in problem.nest.columns)
        is_even = step % TILE == rows.extent % step == 0
        packs = is_short and is_even and layout.writes_whole_rows and (layout.batch or step > TILE)
        shares = layout.shares_rows and (is_short or rows.extent > TILE * problem.cores)
        gains = packs or (step <= TILE and (layout.has_gaps or shares))
        return cls(transfers, rows, -(-step // TILE), layout) if gains and transfers.schedule.folded else None

    def load(self, value: Value, scope: Scope) -> BufferSlice:
        """A lone column of rows that are loaded anyway is widened on the chip, so that they are loaded once."""
        problem, allocator = self.transfers.problem, self.transfers.allocator
        hbm = problem.source(value)
        beside = (x for x in problem.nest.values if x.tensor and x.column and problem.source(x).buffer == hbm.buffer)
        dtype = allocator.dtype(value if value.column else next(beside, value))
        outer = (axis for axis in value.axes if axis not in self.batch)
        found, home = self._found(hbm, value.axes, value.column), scope.home([self.rows, *outer])
        if (found, dtype) not in home.held:
            slot = home.held[found, dtype] = self._staging(hbm, found.pitch, home, dtype)
            home.issue(nki.DmaCopy(), self._whole(slot, home), self._in_hbm(hbm, value.axes, found, scope))
        tile = self._tile(home.held[found, dtype], hbm, value.axes, value.column, scope)
        if dtype == allocator.dtype(value):
            return tile
        return self.transfers.copy(scope, allocator.fresh(value, scope), tile, on_scalar=True)

    def destination(self, output: Output, hbm: HbmView, block: Scope, scope: Scope) -> BufferSlice:
        """Where the tile of an output waits for the rest of its block."""
        column = output.value.column
        if not self.layout.writes_whole_rows:
            tile = {self.rows: block.block(self.rows), column: block.block(column)}
            slot = self._staging(hbm, tile[column].most, block, hbm.buffer.dtype)
            self._stores[hbm] = self.transfers.in_hbm(hbm, output.axes, block, tile), slot
            return self._whole(slot, block)
        if (found := self._found(hbm, output.axes, column)) not in self._stores:
            slot = self._staging(hbm, found.pitch, block, hbm.buffer.dtype)
            self._stores[found] = self._in_hbm(hbm, output.axes, found, scope), slot
        return self._tile(self._stores[found][1], hbm, output.axes, column, scope)

    def store(self, block: Scope) -> None:
        for dst, slot in self._stores.values():
            block.issue(nki.DmaCopy(), dst, self._whole(slot, block))

    def _found(self, hbm: HbmView, axes: Axes, column: Axis | None) -> _Rows:
        found = _rows(hbm, axes, self.rows, (column, *self.batch))
        assert found is not None
        return found

    def _staging(self, hbm: HbmView, width: int, home: Scope, dtype: DType) -> Slot:
        depth, shape = self.transfers.schedule.load_depth, (TILE, self.tiles * width)
        return self.transfers.allocator.ring(home, f"{hbm.buffer.name}_block", SBUF, depth, shape, dtype)

    def _partitions(self, scope: Scope) -> Index:
        return Index(TILE) if self.tiles > 1 else scope.block(self.rows).size

    def _whole(self, slot: Slot, scope: Scope) -> BufferSlice:
        return slot.view(self._partitions(scope), ZERO, Index(slot.buffer.shape[-1]))

    def _in_hbm(self, hbm: HbmView, axes: Axes, found: _Rows, scope: Scope) -> BufferSlice:
        spans = {axis: scope.block(axis).span for axis in axes}
        leading = hbm.tile(axes, spans, self.rows, None).indices[: found.dimension]
        width = self.tiles * found.pitch
        shape = (*hbm.buffer.shape[: found.dimension], self.rows.extent // self.tiles, width)
        rows = Span(scope.block(self.rows).start // self.tiles, self._partitions(scope))
        return BufferSlice(hbm.buffer._replace(shape=shape), (*leading, rows, Span(ZERO, Index(width))))

    def _tile(self, slot: Slot, hbm: HbmView, axes: Axes, column: Axis | None, scope: Scope) -> BufferSlice:
        strides = hbm.strides_by_axis(axes)
        pitch, step = strides[self.rows], strides[column] if column else 1
        heads = sum((scope.block(axis).start * strides.get(axis, 0) for axis in self.batch), ZERO)
        columns = Span(scope.index * pitch + heads + hbm.offset % pitch, scope.block(column).size, step)
        return BufferSlice(slot.buffer, (Span(ZERO, self._partitions(scope)), *slot.indices, columns))

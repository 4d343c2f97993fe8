"""Heads that have few rows and keys of their own share a tile, so that one instruction serves them all.

Their axis becomes the nest's row axis, and each of its entries takes as many partitions as it has rows. `Products`
makes the scores of such heads transposed, since a matrix instruction can write any columns but not any partitions.
"""

from collections.abc import Callable
from dataclasses import replace

from npu.dialects import nki
from npu.dialects.index import Index
from npu.dialects.nki.program import BufferSlice, Span
from npu.passes.nki.codegen.hbm_views import HbmView
from npu.passes.nki.codegen.nests import Axes, Axis, Output, Value
from npu.passes.nki.codegen.schedules import TILE, Problem
from npu.passes.nki.codegen.scopes import Range, Scope
from npu.passes.nki.codegen.transfers import Transfers


def packed(problem: Problem) -> Problem | None:
    """The problem with its longest axis of heads for rows, if at least two fit a tile and can be moved to it."""
    nest, rows = problem.nest, problem.nest.rows
    weights = [x.inputs[1] for x in nest.values if isinstance(x.operator, nki.NcMatmul)]
    heads = max((x for x in nest.batch if any(x in each.axes for each in weights)), key=_extent, default=None)
    if heads is None or nest.layers or 2 * _extent(rows) > TILE:
        return None
    loads = [(problem.source(x), x.axes, x.column) for x in nest.values if x.tensor is not None and x not in weights]
    stores = [(hbm, x.axes, x.value.column) for x in nest.outputs for hbm in problem.writes[x.root]]
    if rows and not all(_is_movable(*each, heads, rows) for each in (*loads, *stores)):
        return None
    batch = [axis for axis in nest.batch if axis is not heads]
    return problem._replace(nest=replace(nest, rows=heads, batch=batch, head_rows=rows or Axis(1)))


def _extent(axis: Axis | None) -> int:
    return axis.extent if axis else 1


def _is_movable(hbm: HbmView, axes: Axes, column: Axis | None, heads: Axis, rows: Axis) -> bool:
    """A ramp cannot start again at each head, and nothing is transposed on the way."""
    return (heads not in axes and rows not in axes) if hbm.is_generated else hbm.runs_along(axes, rows, column)


class Packing:
    """Loads and stores, a head at a time: only DMA can start at any partition."""

    def __init__(self, transfers: Transfers, heads: Axis, rows: Axis) -> None:
        self.transfers, self.heads, self.rows = transfers, heads, rows

    def load(self, value: Value, scope: Scope, dst: BufferSlice) -> None:
        hbm = self.transfers.problem.source(value)
        self._each(hbm, value.axes, value.column, scope, dst, lambda near, far: (near, far))

    def store(self, output: Output, hbm: HbmView, scope: Scope, src: BufferSlice) -> None:
        self._each(hbm, output.axes, output.value.column, scope, src, lambda near, far: (far, near))

    def _each(
        self,
        hbm: HbmView,
        axes: Axes,
        column: Axis | None,
        scope: Scope,
        tile: BufferSlice,
        ends: Callable[[BufferSlice, BufferSlice], tuple[BufferSlice, BufferSlice]],
    ) -> None:
        """A tensor that lacks the rows is read again for each."""
        count = self.rows.extent
        with (
            scope.loop("bb", scope.block(self.heads), 1, self.heads) as head,
            head.loop("mm", Range.whole(count), count if self.rows in axes else 1) as rows,
        ):
            partitions = Span(head.offset * count + rows.offset, Index(rows.range.most))
            far = self.transfers.in_hbm(hbm, axes, rows, {self.rows: rows.range, column: scope.block(column)})
            rows.issue(nki.DmaCopy(), *ends(BufferSlice(tile.buffer, (partitions, *tile.indices[1:])), far))

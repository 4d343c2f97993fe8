"""Which columns a block of rows can see through a nest's masks. The others are never computed.

A mask *hides* if, by interval arithmetic, what it leaves out adds nothing to any reduction of its axis: it lies below
every maximum, and it has underflowed to 0 in every sum.
"""

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import pairwise, starmap
from typing import NamedTuple, TypeAlias

import numpy as np

from npu.dialects import nki
from npu.dialects.index import Index
from npu.dialects.nki.selection import LOWEST
from npu.dialects.sizes import round_up
from npu.dialects.tensors import Array
from npu.passes.nki.codegen.nests import Axis, Nest, Value
from npu.passes.nki.codegen.products import Piece
from npu.passes.nki.codegen.schedules import BANK, TILE, Problem
from npu.passes.nki.codegen.scopes import ZERO, Range, Scope, Visible
from npu.passes.superopt.intervals import HIDING, VISIBLE, Interval, interval_of

_MOST_BANDS = 4
Shifts: TypeAlias = frozenset[tuple[Axis, int]]
"""How much further right all that is visible lies for each step along a batch axis."""


class Band(NamedTuple):
    """Successive blocks of rows, from each of which to the next the visible columns move by the same amounts."""

    rows: range
    edges: tuple[range | int, ...]
    """For each block: where what some row sees starts, where what all rows see starts and ends, and the last end."""

    @property
    def is_sliding(self) -> bool:
        """Whether the visible columns move on, and stay as many."""
        low, high = (getattr(edge, "step", 0) for edge in self.edges[::3])
        return low == high != 0

    @property
    def is_widening(self) -> bool:
        """Whether the visible columns start at one place, and grow."""
        low, high = (getattr(edge, "step", 0) for edge in self.edges[::3])
        return low == 0 < high

    def visible(self, block: Index, stride: int, loop: str | None, shift: Index) -> Visible:
        """For a block, where each round of `loop` moves on by `stride` blocks, and all lies `shift` further right."""

        def between(start: range | int, stop: range | int) -> Range:
            (a, first), (b, last) = _line(start, block), _line(stop, block)
            return Range(a + shift, b - a, frozenset(np.ravel(last - first).tolist()))

        whole, (back, forth) = between(self.edges[0], self.edges[-1]), (getattr(x, "step", 0) for x in self.edges[::3])
        count = forth * stride
        is_shift = back >= 0 and 0 <= count <= max(whole.sizes)
        new = Range.whole(count)._replace(start=whole.start + whole.size + -count) if is_shift else whole
        return Visible(whole, tuple(starmap(between, pairwise(self.edges))), (whole, new), loop)


def _line(edge: range | int, block: Index) -> tuple[Index, Array]:
    return (Index(edge) if isinstance(edge, int) else block * edge.step + edge.start), np.array(edge)


class Sight:
    """The masks that hide positions of one axis, and the first and last position that they leave to each row."""

    def __init__(
        self, nest: Nest, axis: Axis, masks: dict[Value, bool], first: Array, last: Array, shifts: Shifts
    ) -> None:
        self.shifts = shifts
        self.axis, self.masks, self.first, self.last = axis, masks, first, last
        """For each mask, whether it is the earlier positions that it hides."""
        self.lowerable = {mask for mask in masks if _hides(nest, mask, LOWEST)}
        """Those that would hide as well with the lowest fp32 as their fill."""
        self.bands = cache(self._bands)

    @staticmethod
    def of(problem: Problem) -> "Sight | None":
        nest = problem.nest
        masks = [x for x in nest.values if isinstance(x.operator, nki.AffineSelect) and x.column]
        if nest.rows is None or not masks or (axis := masks[0].column) is None or _is_needed_whole(nest, axis):
            return None
        rows, hiding, shifts = np.arange(nest.rows.extent), dict[Value, bool](), set[Shifts]()
        firsts, lasts = [np.full_like(rows, -1)], [np.full_like(rows, axis.extent)]
        for mask in masks:
            ramp = problem.source(mask.inputs[0])
            steps = {x: step for x, step in ramp.strides_by_axis(mask.inputs[0].axes).items() if step}
            sign, down = steps.pop(axis, 0), steps.pop(nest.rows, 0)
            if abs(sign) == 1 and steps.keys() <= set(nest.batch) and _hides(nest, mask, _fill(mask)):
                (firsts if sign > 0 else lasts).append(-sign * (int(ramp.offset) + down * rows))
                shifts.add(frozenset((x, -sign * step) for x, step in steps.items()))
                hiding[mask] = sign > 0
        if len(shifts) != 1:
            return None
        (shift,) = shifts
        first, last = np.max(firsts, 0), np.min(lasts, 0)
        if shift and not _stays_inside(first, last, shift, axis.extent):
            return None
        first, last = np.maximum(first, 0), np.minimum(last, axis.extent - 1)
        # A row that sees nothing has a hidden element as its maximum.
        return Sight(nest, axis, hiding, first, last, shift) if (first <= last).all() else None

    def shift(self, scope: Scope) -> Index:
        return sum((scope.block(axis).start * by for axis, by in self.shifts), ZERO)

    @property
    def share(self) -> float:
        """Of all the positions."""
        return float((self.last - self.first + 1).mean() / self.axis.extent)

    def pieces(self, masks: Sequence[Value], seen: Visible) -> list[Piece]:
        """The visible columns, cut so that masks are applied only where they can hide something."""
        before, middle, after = seen.parts
        if not set(masks) <= self.masks.keys():
            return [Piece(seen.whole, dict.fromkeys(masks))]
        if seen.whole.most > BANK:
            parts = (Piece(x, dict.fromkeys(masks if x is not middle else ())) for x in seen.parts)
            return [piece for piece in parts if piece.columns.most]
        edges = {mask: before if self.masks[mask] else after for mask in masks}
        are_apart = 0 not in middle.sizes and all(0 not in edge.sizes for edge in edges.values())
        return [Piece(seen.whole, edges if are_apart else dict.fromkeys(masks))]

    def _bands(self, step: int) -> list[Band] | None:
        bands = list(_straight_runs([self._edges(slice(x, x + step)) for x in range(0, len(self.first), step)]))
        rows = range(len(self.first))
        found = [Band(rows[blocks.start * step : blocks.stop * step], edges) for blocks, edges in bands]
        return found if len(found) <= _MOST_BANDS else None

    def _edges(self, rows: slice) -> tuple[int, ...]:
        """They lie between tiles."""
        extent, first, ends = self.axis.extent, self.first[rows], self.last[rows] + 1
        low, high = first.min() // TILE * TILE, min(-(-ends.max() // TILE) * TILE, extent)
        clear, dim = -(-first.max() // TILE) * TILE, extent if ends.min() == extent else ends.min() // TILE * TILE
        return tuple(map(int, (low, clear, dim, high) if clear <= dim else (low, low, low, high)))


def _stays_inside(first: Array, last: Array, shifts: Shifts, extent: int) -> bool:
    """Whether what is visible moves by whole tiles, and no end of the axis ever cuts it short."""
    furthest = round_up(int(last.max()) + 1, TILE) + sum(by * (axis.extent - 1) for axis, by in shifts)
    return all(by > 0 and by % TILE == 0 for _, by in shifts) and first.min() >= 0 and furthest <= extent


def _straight_runs(points: list[tuple[int, ...]]) -> Iterator[tuple[range, tuple[range | int, ...]]]:
    """The longest runs of points that lie evenly along a line, by steps of whole tiles."""
    start, steps = 0, np.diff(points, axis=0)
    while start < len(points):
        stop = start + 1
        while stop < len(points) and (steps[stop - 1] == steps[start]).all() and not (steps[start] % TILE).any():
            stop += 1
        slopes = steps[start].tolist() if stop - start > 1 else [0] * len(points[start])
        pairs = zip(points[start], slopes, strict=True)
        yield range(start, stop), tuple(range(x, x + by * (stop - start), by) if by else x for x, by in pairs)
        start = stop


def _is_needed_whole(nest: Nest, axis: Axis) -> bool:
    is_scanned = any(isinstance(x.operator, nki.TensorTensorScan) and x.column is axis for x in nest.values)
    return is_scanned or any(axis in output.axes for output in nest.outputs)


def _hides(nest: Nest, mask: Value, fill: float) -> bool:
    shown, hidden = dict[Value, Interval](), dict[Value, Interval]()
    for value in nest.values:
        shown[value] = _element(value, shown, True)
        if value is mask:
            hidden[value] = Interval(fill, fill)
        elif value.over is not mask.column:
            hidden[value] = _element(value, hidden, False)
        elif _adds_nothing(value, _term(value, hidden), _term(value, shown)):
            hidden[value] = shown[value]
        else:
            return False
    return True


def _adds_nothing(reduction: Value, hidden: Interval, shown: Interval) -> bool:
    combiner = getattr(reduction.operator, "combiner", None)
    return hidden.high <= shown.low if combiner is np.maximum else combiner is np.add and hidden.lies_within(0, 0)


def _fill(mask: Value) -> float:
    fill = mask.operands[2]
    assert not isinstance(fill, Value)
    return fill


def _term(value: Value, known: dict[Value, Interval]) -> Interval:
    if isinstance(value.operator, nki.NcTranspose | nki.ActivationReduce):
        return known[value.inputs[0]]
    return interval_of(value.operator, *(known[x] if isinstance(x, Value) else x for x in value.operands)).finite


def _element(value: Value, known: dict[Value, Interval], is_shown: bool) -> Interval:
    if isinstance(value.operator, nki.AffineSelect):
        x, fill = value.operands[1], _fill(value)
        passed = known[x] if isinstance(x, Value) else Interval(x, x)
        if not is_shown:
            return Interval(min(passed.low, fill), max(passed.high, fill))
        most = VISIBLE * -fill / HIDING
        return Interval(-most, most) if fill <= -HIDING else passed
    is_extreme = getattr(value.operator, "combiner", None) is np.maximum
    is_opaque = value.tensor or isinstance(value.operator, nki.TensorTensorScan) or (value.over and not is_extreme)
    return Interval() if is_opaque else _term(value, known)

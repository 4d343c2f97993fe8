"""Matrix kernels of bytes on `vrmpy`, in place of the matrix unit, whose integer instructions are not public.

One factor, the *columns*, varies along the lanes and is read from its croutons. The other gives the *rows*: the
positions of the result that share those columns. `hvx_product` multiplies a few rows by one vector of columns.
Rows are read where they lie too, unless the kernel has scratch into which to gather them, as for im2col.
"""

from math import prod
from typing import NamedTuple

import numpy as np

from npu.compiler.emit.c.body import Parameter
from npu.compiler.emit.c.elements import Point
from npu.compiler.emit.c.expressions import Expression, Load, Text
from npu.compiler.emit.c.vectors import LANES, Lanes, VectorElements, VectorWriter
from npu.compiler.emit.c.writer import for_loop
from npu.dialects import nn
from npu.dialects.index import Index, Variable, unflatten
from npu.dialects.nn.graph import Tensor
from npu.dialects.tensors import I32, DType, is_integer

# These three are also constants of `npu_hvx.h`.
_ROWS = 8
_ROW_RUN = 32
"""How many terms of a row are neighbours in memory."""
_COLUMN_RUN = 64
"""How many terms of the columns one crouton holds."""
_WORD_BYTES, _VECTOR_BYTES = 4, 128
_ROW = Variable("row", _ROWS)


class _Terms(NamedTuple):
    """Term `number` of a sum is `channel * taps + tap`. Only the patches of an image have more than one tap."""

    number: Variable
    channel: Variable
    tap: Variable

    @staticmethod
    def of(product: Tensor, count: int) -> "_Terms":
        gathers = [x.operator for x in product.operands]
        taps = next((prod(x.window) for x in gathers if isinstance(x, nn.Im2col)), 1)
        taps = taps if count % taps == 0 else 1
        return _Terms(Variable("k", count), Variable("channel", count // taps), Variable("tap", taps))

    @property
    def by_taps(self) -> Index:
        return Index.of(self.channel) * self.tap.extent + Index.of(self.tap)


class _Factor(NamedTuple):
    element: Expression
    by_taps: Expression
    """The same element, with its term numbered by channel and tap."""
    zero_point: int

    def describe(self, run_step: int) -> str:
        """As an `hvx_factor`."""
        return f"(hvx_factor){{{run_step}, {self.zero_point}, {'true' if self.element.dtype.kind == 'i' else 'false'}}}"


class _Runs(NamedTuple):
    """A factor whose terms lie in runs of a fixed length, `step` bytes apart."""

    pointer: str
    start: Index
    step: int


class _ProductElements(VectorElements):
    """Notes the factors of the kernel's product, and leaves its sums to `hvx_product`."""

    def __init__(self, lanes: Lanes) -> None:
        super().__init__()
        self.lanes = lanes
        self.products: list[tuple[_Terms, list[_Factor]]] = []

    def reduce(self, tensor: Tensor, operator: nn.Reduction, point: Point) -> Expression:
        dtypes = [operand.spec.dtype for operand in tensor.operands[:2]]
        if not (isinstance(operator, nn.Contraction) and all(map(_is_byte, dtypes, operator.zero_points))):
            return super().reduce(tensor, operator, point)
        extents = tensor.space.extents[len(point) :]
        terms = _Terms.of(tensor, prod(extents))
        elements, by_taps = (
            self.terms(tensor, (*point, *unflatten(term, extents))) for term in (Index.of(terms.number), terms.by_taps)
        )
        self.products.append((terms, list(map(_Factor, elements, by_taps, operator.zero_points))))
        return Text(f"sums[{_ROW}]", I32, [_ROW, self.lanes.lane])


def _is_byte(dtype: DType, zero_point: int) -> bool:
    return dtype.itemsize == 1 and is_integer(dtype) and np.iinfo(dtype).min <= zero_point <= np.iinfo(dtype).max


def _runs(element: Expression, term: Variable, length: int, lane: Variable | None = None) -> _Runs | None:
    """The runs of the rows, or with a `lane` those of the columns, if they lie as `hvx_product` reads them."""
    if not isinstance(element, Load):
        return None
    run, inside = Variable("run", -(-term.extent // length)), Variable("inside", min(length, term.extent))
    offset = element.offset.substitute({term: Index.of(run) * length + Index.of(inside)})
    steps, alignment = ({inside: LANES, lane: 1}, _VECTOR_BYTES) if lane else ({inside: 1}, _WORD_BYTES)
    step = offset.step(run)
    if step is None or any(x.extent > 1 and offset.step(x) != wanted for x, wanted in steps.items()):
        return None
    starts = offset.substitute(dict.fromkeys(steps, Index()))
    return _Runs(element.pointer, starts.substitute({run: Index()}), step) if starts.is_multiple_of(alignment) else None


class _ProductWriter(VectorWriter):
    def __init__(self, lanes: Lanes, terms: _Terms, rows: _Factor, columns: _Factor) -> None:
        super().__init__(lanes)
        self.terms, self.rows, self.columns = terms, rows, columns
        self.depth = terms.number.extent
        others = [x for x in lanes.loops if x != lanes.vector and x.extent > 1]
        self.batch_axes = [x for x in others if x in columns.element.variables]
        self.row_axes = [x for x in others if x not in self.batch_axes]
        self.row_count = prod(x.extent for x in self.row_axes)
        self.group = Variable("group", -(-self.row_count // _ROWS))

    def write(self, result: Parameter, value: Expression, columns: _Runs, rows: _Runs | int) -> None:
        """`rows` is where they lie, or else how many bytes of scratch there are for them."""
        with self.loops([*self.batch_axes, self.group, self.lanes.vector]):
            self.line("HVX_Vector sums[HVX_ROWS];")
            self.line("hvx_clear(sums);")
            if isinstance(rows, _Runs):
                self._point_at_rows(rows)
                self._multiply(rows.step, columns, str(self.depth))
            else:
                self._multiply_panels(rows, columns)
            with self.block(for_loop(_ROW.name, self._rows_used), [_ROW, *self.row_axes]):
                self._name_row(self._row_number)
                self.store(result.pointer, result.addressing.offset(self.lanes.point), value)

    @property
    def _row_number(self) -> str:
        return str(Index.of(self.group) * _ROWS + Index.of(_ROW))

    @property
    def _rows_used(self) -> str:
        return _part_size(self.row_count, self.group, _ROWS)

    def _name_row(self, number: str) -> None:
        if self.row_axes:
            indices = unflatten(Index.of(Variable("position", self.row_count)), [x.extent for x in self.row_axes])
            names = ", ".join(f"{axis} = {index}" for axis, index in zip(self.row_axes, indices, strict=True))
            self.line(f"const unsigned position = {number}, {names};")

    def _point_at_rows(self, rows: _Runs) -> None:
        with self.hoisted({self.group, *rows.start.variables}):
            self.line("const void *rows[HVX_ROWS];")
            with self.block(for_loop(_ROW.name, "HVX_ROWS")):
                # The last group may be short. It repeats its last row, whose sums are then not stored.
                self._name_row(f"npu_least({self._row_number}, {self.row_count - 1})")
                self.line(f"rows[{_ROW}] = &{rows.pointer}[{rows.start}];")

    def _multiply_panels(self, scratch: int, columns: _Runs) -> None:
        """A panel is as many terms of each row as the scratch holds, which is most often all of them."""
        length = scratch // _ROWS // _COLUMN_RUN * _COLUMN_RUN
        panel = Variable("panel", -(-self.depth // length))
        first, count = Index.of(panel) * length, _part_size(self.depth, panel, length)
        with self.hoisted(()):
            self.line("const void *rows[HVX_ROWS];")
            self.line(f"hvx_divide_scratch(rows, scratch, {length});")
        with self.loop(panel):
            with (
                self.hoisted({self.group, panel, *self.rows.element.variables}),
                self.block(for_loop(_ROW.name, self._rows_used), [_ROW, *self.row_axes]),
            ):
                self._name_row(self._row_number)
                self._gather_row(first, count, length)
            start = columns.start + first // _COLUMN_RUN * columns.step
            self._multiply(_ROW_RUN, columns._replace(start=start), count)

    def _gather_row(self, first: Index, count: str, length: int) -> None:
        """Taps go outside channels, so that the test for padding and most of the address leave the inner loop."""
        _, channel, tap = self.terms
        header, place = for_loop(channel.name, channel.extent), str(Index.of(_ROW) * length + self.terms.by_taps)
        if first.variables:
            start = f"({first + (tap.extent - 1)} - {Index.of(tap)}) / {tap.extent}"
            within = f"{channel} * {tap.extent} + {Index.of(tap)} < {first} + {count}"
            header = f"for (unsigned {channel} = {start}; {within}; {channel}++)"
            place += f" - {first}"
        with self.loop(tap), self.block(header, [channel]):
            self.line(f"scratch[{place}] = {self.value(self.rows.by_taps)};")

    def _multiply(self, row_step: int, columns: _Runs, count: str) -> None:
        self.line(f"hvx_product(sums, {count}, rows, {self.rows.describe(row_step)},")
        self.line(f"            &{columns.pointer}[{columns.start}], {self.columns.describe(columns.step)});")


def _part_size(total: int, part: Variable, size: int) -> str:
    if part.extent == 1 or total % size == 0:
        return str(min(total, size))
    return f"npu_least({size}, {total} - {part} * {size})"


def product_lines(tensor: Tensor, result: Parameter, lanes: Lanes, scratch: int) -> list[str] | None:
    """The body of a matrix kernel with its lanes along this axis, if `vrmpy` can run it so."""
    elements = _ProductElements(lanes)
    value = elements.at(tensor, lanes.point)
    if len(elements.products) != 1 or not lanes.can_compute(value):
        return None
    ((terms, factors),) = elements.products
    rows, columns = sorted(factors, key=lambda factor: lanes.lane in factor.element.variables)
    column_runs = _runs(columns.element, terms.number, _COLUMN_RUN, lanes.lane)
    row_runs = scratch if scratch >= _ROWS * _COLUMN_RUN else _runs(rows.element, terms.number, _ROW_RUN)
    if lanes.lane in rows.element.variables or not (column_runs and row_runs):
        return None
    writer = _ProductWriter(lanes, terms, rows, columns)
    writer.write(result, value, column_runs, row_runs)
    return writer.lines

"""Where the values of a loop nest live: in which scope, in what type, and in how many buffers."""

from collections.abc import Iterator
from contextlib import contextmanager

from npu.dialects import nki
from npu.dialects.nki.program import BufferSlice
from npu.dialects.nki.tiles import SBUF
from npu.dialects.sizes import round_up
from npu.dialects.tensors import F32, DType
from npu.passes.nki.codegen.nests import Axis, Value
from npu.passes.nki.codegen.schedules import Problem, Schedule
from npu.passes.nki.codegen.scopes import ZERO, Range, Scope, Slot
from npu.passes.nki.codegen.transfers import TILE, Transfers

_COLUMN_DEPTH = 8
"""Columns take almost no room, and some live long, so their rings never hold a tile back."""
_STEMS = {"nc_matmul": "product", "nc_transpose": "turned", "activation_reduce": "sums", "tensor_tensor_scan": "scan"}


class Rooms(Transfers):
    def __init__(self, problem: Problem, schedule: Schedule) -> None:
        super().__init__(problem, schedule)
        self.steps = dict(zip((self.nest.rows, *self.nest.columns), schedule.blocks, strict=True))

    def swept(self, axis: Axis | None) -> Axis | None:
        """The axis, if it has more than one block."""
        return axis if axis is not None and axis.extent > self.steps.get(axis, 1) else None

    @contextmanager
    def sweep(self, home: Scope, axis: Axis | None) -> Iterator[Scope]:
        axis = self.swept(axis)
        whole = Range.whole(axis.extent if axis else 1)
        step, rows = self.steps[axis] if axis else 1, home.block(self.nest.rows)
        with home.loop("jj", whole, step, axis) as blocks, blocks.loop("mm", rows, TILE) as tile:
            yield tile

    def home(self, value: Value, scope: Scope, whole: bool = False) -> Scope:
        return scope.home([self.nest.rows, *(axis for axis in value.axes if not (whole and axis is value.column))])

    def stem(self, value: Value) -> str:
        if value.tensor is not None:
            return f"{self.problem.source(value).buffer.name}_tile"
        name = value.operator.name
        return _STEMS.get(name) or f"{getattr(value.operator, 'op', getattr(value.operator, 'op0', name))}_out"

    def dtype(self, value: Value) -> DType:
        if value.tensor is not None:
            return self.loaded_dtype(value)
        if isinstance(value.operator, nki.NcTranspose):
            return self.problem.matrix
        stored = {w.buffer.dtype for o in self.nest.outputs if o.value is value for w in self.problem.writes[o.root]}
        return stored.pop() if len(stored) == 1 and value.column and not self.nest.users[value] else F32

    def _shape(self, value: Value, rows: Range, columns: int) -> tuple[int, int]:
        """A transposed value is a row of squares."""
        if isinstance(value.operator, nki.NcTranspose):
            return TILE, round_up(columns, TILE)
        return min(rows.most, TILE), columns

    def fresh(self, value: Value, scope: Scope, dtype: DType | None = None) -> BufferSlice:
        columns = scope.block(value.column)
        computed_depth = self.schedule.work_depth if value.column else _COLUMN_DEPTH
        depth = self.schedule.load_depth if value.tensor else computed_depth
        shape = self._shape(value, scope.range, columns.most)
        ring = self.allocator.ring(scope, self.stem(value), SBUF, depth, shape, dtype or self.dtype(value))
        return ring.view(scope.range.size, ZERO, columns.size)

    def hold(self, value: Value, home: Scope, stem: str, columns: int, dtype: DType) -> Slot:
        """Room for a value in every tile of a block of rows."""
        rows = home.block(self.nest.rows)
        partitions, width = self._shape(value, rows, columns)
        depth = self.schedule.held_depth if value.column else 2
        return self.allocator.ring(home, stem, SBUF, depth, (partitions, -(-rows.most // TILE), width), dtype)

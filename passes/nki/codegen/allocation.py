"""Buffer allocation for a loop nest: the name, type and shape of each buffer, and how many take turns in its ring."""

from collections import Counter

import numpy as np

from npu.dialects import nki
from npu.dialects.nki.program import BufferSlice, KernelBuffer
from npu.dialects.nki.tiles import PSUM, SBUF
from npu.dialects.sizes import round_up
from npu.dialects.tensors import F32, DType, Shape, is_float
from npu.passes.nki.codegen.assembly import identifier
from npu.passes.nki.codegen.nests import Value
from npu.passes.nki.codegen.schedules import BANK, TILE, Problem, Schedule
from npu.passes.nki.codegen.scopes import ZERO, Range, Scope, Slot

PREDICATE: DType = np.dtype(np.uint8)
COLUMN_DEPTH = 8
"""Columns are tiny, and some live long, so their rings never hold a tile back."""
_STEMS = {
    "nc_matmul": "product",
    "nc_transpose": "turned",
    "activation_reduce": "sums",
    "tensor_tensor_scan": "scan",
    "tensor_copy_predicated": "chosen",
    "affine_select": "masked",
}


class BufferAllocator:
    """Declares the buffers of one stage. It gives no addresses: those are left to the vendor's compiler."""

    def __init__(self, problem: Problem, schedule: Schedule) -> None:
        self.problem, self.schedule, self.nest = problem, schedule, problem.nest
        self.tiles: list[KernelBuffer] = []
        self._taken, self._counts = set(problem.names()), Counter[str]()
        self._scratch: dict[tuple[DType, bool], KernelBuffer] = {}

    def declare(self, stem: str, memory: str, shape: Shape, dtype: DType) -> KernelBuffer:
        name = stem
        while name in self._taken:
            self._counts[stem] += 1
            name = f"{stem}{self._counts[stem] + 1}"
        self._taken.add(name)
        self.tiles.append(KernelBuffer(name, memory, shape, dtype))
        return self.tiles[-1]

    def ring(self, scope: Scope, stem: str, memory: str, depth: int, shape: Shape, dtype: DType) -> Slot:
        """A new ring of tiles of this shape, whose first axis is the partitions."""
        turn = scope.turn(depth)
        middle = [size for size in (1 if turn == ZERO else depth, *shape[1:-1]) if size > 1]
        return Slot(self.declare(stem, memory, (shape[0], *middle, shape[-1]), dtype), ()).at(turn)

    def scratch(self, scope: Scope, dtype: DType, is_early: bool = False) -> Slot:
        """Room in PSUM for something that is copied out at once. All but the early uses share their banks.

        A slot is a whole bank whatever its type, so that one can be filled while another is emptied.
        """
        depth, width = 1 if is_early else self.schedule.turning_banks, BANK * F32.itemsize // dtype.itemsize
        if (dtype, is_early) not in self._scratch:
            shape = (TILE, depth, width) if depth > 1 else (TILE, width)
            self._scratch[dtype, is_early] = self.declare("turning", PSUM, shape, dtype)
        return Slot(self._scratch[dtype, is_early], (scope.turn(depth),) * (depth > 1))

    def is_early(self, transposed: Value, columns: Range) -> bool:
        """Whether it is a small transpose before a large one, for which the next tile of rows should not wait."""
        later = (x for x in self.nest.values if isinstance(x.operator, nki.NcTranspose) and x is not transposed)
        return columns.most <= TILE and any(transposed in x.cone for x in later) and self.schedule.psum_depth > 1

    def stem(self, value: Value) -> str:
        if value.tensor is not None:
            return f"{self.problem.source(value).buffer.name}_tile"
        if isinstance(value.operator, nki.NcTranspose) and (x := self.problem.variables.get(value.inputs[0])):
            return f"{identifier(x)}_turned"
        if value in self.problem.variables:
            return f"{identifier(self.problem.variables[value])}_tile"
        name = value.operator.name
        return _STEMS.get(name) or f"{getattr(value.operator, 'op', getattr(value.operator, 'op0', name))}_out"

    def dtype(self, value: Value) -> DType:
        if self._is_only_predicate(value):
            return PREDICATE
        if value.tensor is not None:
            return self._loaded_dtype(value)
        if isinstance(value.operator, nki.NcTranspose) or self._is_only_multiplied(value):
            return self.problem.matrix
        stored = {w.buffer.dtype for o in self.nest.outputs if o.value is value for w in self.problem.writes[o.root]}
        is_final = len(stored) == 1 and value.column and not self.nest.users[value]
        return stored.pop() if is_final and all(map(is_float, stored)) else F32

    def _is_only_multiplied(self, value: Value) -> bool:
        """It may as well be rounded before its transpose. An activation sums its rows before it rounds them."""
        users = [x for x in self.nest.users[value] if not isinstance(x.operator, nki.ActivationReduce)]
        is_inner = value.column is not None and all(output.value is not value for output in self.nest.outputs)
        are_transposes = bool(users) and all(isinstance(x.operator, nki.NcTranspose) for x in users)
        return is_inner and are_transposes and (not self.problem.chip.is_v2 or users[0] in self.nest.turned.transposes)

    def _is_only_predicate(self, value: Value) -> bool:
        """A load is left out, since it may have to be transposed."""
        users, is_output = self.nest.users[value], any(output.value is value for output in self.nest.outputs)
        selects = all(isinstance(x.operator, nki.TensorCopyPredicated) and value not in x.operands[1:] for x in users)
        return selects and not is_output and value.column is not None and value.tensor is None

    def _loaded_dtype(self, value: Value) -> DType:
        """Engines widen floats for free, but a column must be fp32 already."""
        dtype = self.problem.source(value).buffer.dtype
        return dtype if value.column and is_float(dtype) else F32

    def _shape(self, value: Value, rows: Range, columns: int) -> tuple[int, int]:
        """A transposed value is a row of squares."""
        if isinstance(value.operator, nki.NcTranspose):
            return TILE, round_up(columns, TILE)
        return min(rows.most, TILE), columns

    def fresh(self, value: Value, scope: Scope, dtype: DType | None = None) -> BufferSlice:
        """A buffer for the value in the scope's tile alone."""
        columns = scope.block(value.column)
        computed_depth = self.schedule.work_depth if value.column else COLUMN_DEPTH
        depth = self.schedule.load_depth if value.tensor else computed_depth
        shape = self._shape(value, scope.range, columns.most)
        ring = self.ring(scope, self.stem(value), SBUF, depth, shape, dtype or self.dtype(value))
        return ring.view(scope.range.size, ZERO, columns.size)

    def hold(self, value: Value, home: Scope, stem: str, columns: int, dtype: DType) -> Slot:
        """A buffer for the value in every tile of a block of rows."""
        rows = home.partitions(self.nest)
        partitions, width = self._shape(value, rows, columns)
        depth = self.schedule.held_depth if value.column else 2
        return self.ring(home, stem, SBUF, depth, (partitions, -(-rows.most // TILE), width), dtype)

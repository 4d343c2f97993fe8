"""Selects, masks and scans. They take only full tiles, so a number or a column is first spread over one."""

from collections.abc import Callable
from functools import reduce
from itertools import takewhile

from npu.dialects import nki
from npu.dialects.index import Index
from npu.dialects.nki.program import Branch, BufferSlice, Issue
from npu.dialects.nki.tiles import SBUF
from npu.dialects.tensors import F32, DType
from npu.passes.nki.codegen.allocation import PREDICATE
from npu.passes.nki.codegen.nests import Value
from npu.passes.nki.codegen.scopes import ZERO, Scope, Slot, part
from npu.passes.nki.codegen.transfers import Transfers


class FullTiles:
    def __init__(self, transfers: Transfers, tile: Callable[[Value, Scope], BufferSlice]) -> None:
        self.transfers, self.tile, self.allocator = transfers, tile, transfers.allocator

    def _full(self, x: Value | float, user: Value, scope: Scope, dtype: DType | None = None) -> BufferSlice:
        """An operand as a tile of its user's shape, for an instruction that takes no numbers or columns."""
        columns = scope.block(user.column)
        if isinstance(x, Value) and x.column is user.column:
            if dtype is None or self.tile(x, scope).buffer.dtype == dtype:
                return self.tile(x, scope)
        elif not isinstance(x, Value) and (dtype is None or dtype == F32):
            return self.transfers.filled(x, columns.most).view(scope.range.size, ZERO, columns.size)
        return self._spread(x, user, scope, self.allocator.fresh(user, scope, dtype or F32))

    def _spread(self, x: Value | float, user: Value, scope: Scope, dst: BufferSlice) -> BufferSlice:
        if not isinstance(x, Value):
            return scope.issue(nki.Memset(gpsimd=self.transfers.gpsimd_fills), dst, x)
        if x.column is user.column:
            return scope.issue(nki.TensorCopy(gpsimd=self.transfers.gpsimd_fills), dst, self.tile(x, scope))
        return scope.issue(nki.TensorScalar("multiply"), dst, self._full(1.0, user, scope), self.tile(x, scope))

    def select(self, value: Value, scope: Scope, dst: BufferSlice) -> None:
        condition, chosen, other = value.operands
        operands = self._full(condition, value, scope, PREDICATE), self._full(chosen, value, scope, dst.buffer.dtype)
        scope.issue(nki.TensorCopyPredicated(), dst, *operands, self._spread(other, value, scope, dst))

    def mask(self, value: Value, scope: Scope, dst: BufferSlice) -> None:
        tile = {self.transfers.problem.nest.rows: scope.range, value.column: scope.block(value.column)}
        self.transfers.mask(value, scope, dst, self._full(value.operands[1], value, scope), tile)

    def scan(self, value: Value, scope: Scope, dst: BufferSlice, is_swept: bool) -> None:
        """Each block starts from the last column of the block before."""
        operator, rows, columns = value.operator, scope.range.size, scope.block(value.column)
        assert isinstance(operator, nki.Instruction)
        data = [self._full(x, value, scope) for x in value.operands[:2]]
        given = (*value.operands, 0.0)[2]
        start = self.tile(given, scope) if isinstance(given, Value) else given
        if not is_swept:
            scope.issue(operator, dst, *data, start)
            return
        blocks = scope.home([value.column])
        assert blocks.name is not None and blocks.parent is not None
        inner = list(takewhile(lambda x: x is not blocks, scope.chain()))[::-1]
        ring = self.allocator.ring(
            blocks.parent, "carry", SBUF, 2, (scope.range.most, *(x.rounds for x in inner), 1), F32
        )
        carry = reduce(Slot.at, (x.index for x in inner), ring).view(rows, ZERO, Index(1))
        first, later = (Issue(operator, dst, (*data, initial)) for initial in (start, carry))
        scope.body.append(Branch(blocks.name, (first,), (later,)))
        scope.issue(nki.TensorCopy(), carry, part(dst, columns.size + -1, Index(1)))

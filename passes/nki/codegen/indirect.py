"""The stage of a `take_rows` or `put_rows`: tiles of rows pass through SBUF, and one end of the way is indirect."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from npu.dialects import nki, nn
from npu.dialects.index import Index, Variable
from npu.dialects.nki.program import BufferSlice, Issue, KernelBuffer, Loop, Ramp, Span, Stage, Statement, size_name
from npu.dialects.nki.tiles import HBM, SBUF
from npu.dialects.nugraph import TakeRows
from npu.dialects.target.trainium import TrainiumChip
from npu.dialects.tensors import F32, I32, DType, Shape
from npu.passes.nki.codegen.assembly import HbmLayout
from npu.passes.nki.codegen.hbm_views import HbmView
from npu.passes.nki.timing import elapsed_ns

_DEPTHS = (4, 2, 1)
"""How many buffers a tile may have."""
_MOST_BYTES = 8192
"""Of one row in a tile. Longer runs make DMA little faster, and the first load and last store longer."""
_NUMBER_TILES = 2
_ONE = Span(Index(), Index(1))


def transfer_stage(op: nn.ComputeOp, memory: HbmLayout, chip: TrainiumChip, cores: int) -> Stage:
    """The fastest way to share it. The cores share it if that is no slower, since a launch on both needs no setting."""
    transfer = _Transfer.of(op, memory, chip)
    shared = [axis for axis, size in enumerate(transfer.shape) if size >= cores > 1]
    stages = [*(transfer.stage(axis, cores) for axis in shared), transfer.stage(None, 1)]
    return min(stages, key=lambda stage: elapsed_ns(chip, stage))


def _variable(name: str) -> Index:
    return Index.of(Variable(name))


@dataclass(frozen=True)
class _Transfer:
    chip: TrainiumChip
    matrix: KernelBuffer
    """The tensor whose rows are numbered."""
    entries: KernelBuffer
    """Those rows, one after another."""
    numbers: HbmView
    gathers: bool
    are_known: bool
    """Whether the numbers are constants that lie within the matrix."""

    @classmethod
    def of(cls, op: nn.ComputeOp, memory: HbmLayout, chip: TrainiumChip) -> Self:
        gathers, width, rows = isinstance(op.operator, TakeRows), op.spec.shape[1], op.operands[-1]
        views = memory.whole_views(op, op.operands[0], op.result if gathers else op.operands[1], rows)
        matrix, entries = (view.buffer._replace(shape=(view.size // width, width)) for view in views[:2])
        known = nn.constant_value(rows)
        are_known = known is not None and 0 <= known.array().min() <= known.array().max() < matrix.shape[0]
        return cls(chip, matrix, entries, views[2], gathers, are_known)

    @property
    def shape(self) -> Shape:
        return self.entries.shape

    def stage(self, shared_axis: int | None, cores: int) -> Stage:
        shares = [-(-size // cores) if axis == shared_axis else size for axis, size in enumerate(self.shape)]
        height, (depth, width) = min(shares[0], self.chip.partitions), self._buffers(shares[1])
        rows, ii = _blocks("ii", self.shape[0], height, shares[0] if shared_axis == 0 else None)
        columns, jj = _blocks("jj", self.shape[1], width, shares[1] if shared_axis == 1 else None)
        blocks = -(-shares[1] // width)
        depth = min(depth, blocks * -(-shares[0] // height))
        row_round, column_round = (_variable(x.name) if x else Index() for x in (ii, jj))

        def tile(name: str, dtype: DType, room: int, used: Index, round_: Index) -> BufferSlice:
            indices = Span(Index(), rows.size), round_.wrapped(depth), Span(Index(), used)
            return BufferSlice(KernelBuffer(name, SBUF, (height, depth, room), dtype), indices)

        ports = [self.matrix._replace(name="matrix"), self.entries._replace(name="entries")]
        ports.append(KernelBuffer("numbers", HBM, (self.shape[0], 1), self.numbers.buffer.dtype))
        data = tile("rows_tile", self.matrix.dtype, width, columns.size, row_round * blocks + column_round)
        numbers = tile("numbers_tile", I32, 1, _ONE.size, row_round)
        lifts = tile("lifts_tile", F32, 1, _ONE.size, row_round)
        matrix = BufferSlice(ports[0], (Span(Index(), Index(self.matrix.shape[0])), columns))
        moves = self._moves(matrix, BufferSlice(ports[1], (rows, columns)), data, numbers)
        numbering = tuple(self._numbering(BufferSlice(ports[2], (rows, _ONE)), numbers, lifts))
        body = _inside(ii, (*numbering, *_inside(jj, moves)))
        if shared_axis is not None:
            body = (Loop("cc", Index(self.shape[shared_axis]), shares[shared_axis], body),)
        count = len(ports) - self.numbers.is_generated
        sources = (self.matrix.name, self.entries.name, self.numbers.buffer.name)[:count]
        tiles = tuple(dict.fromkeys([data.buffer, *(x.dst.buffer for x in numbering)]))
        return Stage(tuple(ports[:count]), sources, tiles, body, None if shared_axis is None else "cc")

    def _buffers(self, columns: int) -> tuple[int, int]:
        """How many there are of each tile, and the columns of one. A row is cut into blocks of about one size."""
        itemsize, room = self.matrix.dtype.itemsize, self.chip.usable_partition_bytes
        sizes = {depth: (room // depth - _NUMBER_TILES * I32.itemsize) // itemsize for depth in _DEPTHS}
        depth = next((depth for depth, size in sizes.items() if size >= min(columns, self.chip.partitions)), 1)
        blocks = -(-columns // max(1, min(sizes[depth], _MOST_BYTES // itemsize)))
        return depth, -(-columns // blocks)

    def _numbering(self, given: BufferSlice, numbers: BufferSlice, lifts: BufferSlice) -> Iterator[Issue]:
        if not self.numbers.is_generated:
            yield Issue(nki.DmaCopy(), numbers, (given,))
        elif step := self.numbers.strides[0]:
            yield Issue(nki.Iota(), numbers, (Ramp(given.rows.start * step + int(self.numbers.offset), step, 0),))
        else:
            yield Issue(nki.Memset(), numbers, (float(self.numbers.offset),))
        if self.gathers and not self.are_known and given.buffer.dtype.kind != "u":
            # A negative number counts from the end.
            yield Issue(nki.TensorScalar("less", op1="multiply"), lifts, (numbers, 0.0, float(self.matrix.shape[0])))
            yield Issue(nki.TensorTensor("add"), numbers, (numbers, lifts))

    def _moves(
        self, matrix: BufferSlice, entries: BufferSlice, data: BufferSlice, numbers: BufferSlice
    ) -> tuple[Issue, ...]:
        if not self.gathers:
            return Issue(nki.DmaCopy(), data, (entries,)), Issue(nki.DmaScatter(), matrix, (data, numbers))
        store = Issue(nki.DmaCopy(), entries, (data,))
        if self.are_known:
            return Issue(nki.DmaGather(), data, (matrix, numbers)), store
        return Issue(nki.Memset(), data, (0.0,)), Issue(nki.DmaGather(keeps=True), data, (matrix, numbers, data)), store


def _blocks(name: str, size: int, step: int, share: int | None) -> tuple[Span, Loop | None]:
    """A tile's part of an axis, and the loop over those parts if a core has several."""
    first, extent = (_variable("cc") * share, _variable(size_name("cc"))) if share else (Index(), Index(size))
    extent = Index(share) if share and size % share == 0 else extent
    if step == (share or size):
        return Span(first, extent), None
    length = _variable(size_name(name)) if extent.terms or extent.constant % step else Index(step)
    return Span(first + _variable(name) * step, length), Loop(name, extent, step, ())


def _inside(loop: Loop | None, body: tuple[Statement, ...]) -> tuple[Statement, ...]:
    return (loop._replace(body=body),) if loop else body

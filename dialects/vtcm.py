"""The `vtcm` dialect: buffers in on-chip memory, and the steps that read and write them, one after another.

    %b = vtcm.alloc at 4096 : !vtcm.buffer<8x64xf32>
    vtcm.load %x[0:8, 0:64] -> %b
    vtcm.apply @kernel %b[0:4, 0:64] -> %c, %scratch

A buffer is live from the first step that names it to the last, wherever its `alloc` stands.
"""

from collections.abc import Mapping
from math import prod

from xdsl.dialects.builtin import TensorType
from xdsl.ir import Dialect, Operation
from xdsl.irdl import irdl_attr_definition

from npu.dialects.syntax import require
from npu.dialects.tile import CROUTON_BYTES, Clause, NumberAttr, NumbersAttr, Tile, TiledType, ViewOp, tile_of
from npu.dialects.tile.kernel import KernelOp, verify_call
from npu.dialects.tile.ops import verify_gather, verify_load, verify_same, verify_store
from npu.dialects.tile.views import View
from npu.dialects.verify import SymbolUser


@irdl_attr_definition
class BufferType(TiledType):
    name = "vtcm.buffer"


@irdl_attr_definition
class SpilledType(TiledType):
    """A buffer's bytes, padding and all, in DRAM."""

    name = "vtcm.spilled"


class AllocOp(ViewOp):
    """A buffer in the memory of one core (0 by default). It is placed in one of two ways, or not yet.

    `at` is a byte offset. Or the memory is read as a row-major `space` of croutons, in which the buffer is a box
    of `extent` at `corner` and its own bytes run through that box in row-major order.
    """

    name = "vtcm.alloc"
    result_class = BufferType
    takes_views = False
    offset = Clause(NumberAttr, "at")
    corner = Clause(NumbersAttr)
    extent = Clause(NumbersAttr)
    space = Clause(NumbersAttr)
    core = Clause(NumberAttr)

    @property
    def tile(self) -> Tile:
        return tile_of(self.result)

    def runs(self) -> list[tuple[int, int]]:
        """The half-open byte ranges that hold the buffer, in the order of its own bytes; none if it is unplaced."""
        if self.offset is not None:
            return [(self.offset, self.offset + self.tile.footprint)]
        if not (self.corner and self.extent and self.space):
            return []
        (c0, c1, c2), (e0, e1, e2), (_, d1, d2) = self.corner, self.extent, self.space
        starts = [(i * d1 + j) * d2 + c2 for i in range(c0, c0 + e0) for j in range(c1, c1 + e1)]
        return [(start * CROUTON_BYTES, (start + e2) * CROUTON_BYTES) for start in starts]

    def crouton_runs(self) -> list[tuple[int, int]]:
        """The same ranges as numbers of croutons, with any that is only partly covered."""
        return [(lo // CROUTON_BYTES, -(-hi // CROUTON_BYTES)) for lo, hi in self.runs()]

    def verify_views(self) -> None:
        self.expect([])
        require((self.offset or 0) >= 0 and (self.core or 0) >= 0, "offset and core cannot be negative")
        corner, extent, space = (clause or () for clause in (self.corner, self.extent, self.space))
        if corner or extent or space:
            require(self.offset is None, "is placed either at an offset or in a space, not both")
            require(len(corner) == len(extent) == len(space) == 3, "needs corner, extent and space, of 3 numbers each")
            require(all(0 <= c < c + e <= d for c, e, d in zip(corner, extent, space, strict=True)), "leaves its space")
            require(prod(extent) * CROUTON_BYTES >= self.tile.footprint, "extent is too small for the buffer")


def _require_whole(op: ViewOp) -> None:
    require(all(view.is_whole for view in op.views if isinstance(view.value.type, TiledType)), "moves whole buffers")


class LoadOp(ViewOp):
    """Fills a buffer from a box of an input or a constant."""

    name = "vtcm.load"

    def verify_views(self) -> None:
        self.expect([TensorType], [BufferType])
        _require_whole(self)
        verify_load(self.views[0], tile_of(self.operands[1]))


class GatherOp(ViewOp):
    """Fills a buffer with the rows of a table in DRAM that indices on the chip pick."""

    name = "vtcm.gather"
    axis = Clause(NumberAttr)

    def verify_views(self) -> None:
        self.expect([TensorType, BufferType], [BufferType])
        table, indices, rows = self.views
        require(rows.is_whole, "fills a whole buffer")
        verify_gather(self.axis, table, indices, tile_of(rows.value))


class StoreOp(ViewOp):
    """Writes a view of a flat buffer into a `tile.output`."""

    name = "vtcm.store"

    def verify_views(self) -> None:
        self.expect([BufferType], [TensorType])
        verify_store(*self.views)


class CopyOp(ViewOp):
    """Copies elements between two views on one core, changing their layout if need be."""

    name = "vtcm.copy"

    def verify_views(self) -> None:
        self.expect([BufferType], [BufferType])
        verify_same(self.views[0].spec, self.views[1].spec)


class KernelStep(ViewOp, SymbolUser):
    """Runs a kernel. It writes the result, then a scratch buffer if the kernel declares one."""

    names_kernel = True

    def verify_views(self) -> None:
        self.expect([BufferType] * len(self.sources), [BufferType] * min(max(len(self.targets), 1), 2))

    def callee(self, symbols: Mapping[str, Operation]) -> KernelOp:
        return verify_call(symbols, self.kernel, [view.spec for view in self.sources], self.targets[0].spec)

    def verify_symbols(self, symbols: Mapping[str, Operation]) -> None:
        needed, given = self.callee(symbols).scratch or 0, sum(view.spec.nbytes for view in self.targets[1:])
        require(given >= needed, f"gives {given} bytes of scratch to a kernel that needs {needed}")


class ApplyOp(KernelStep):
    """Runs a kernel on views of buffers. It writes the result, then any scratch."""

    name = "vtcm.apply"


def verify_image(op: ViewOp) -> None:
    """The rule of steps that move a buffer's bytes without looking at them."""
    _require_whole(op)
    source, target = (tile_of(value) for value in (*op.operands, *op.results)[:2])
    require(source == target, lambda: f"moves <{source}> into <{target}>")


class SpillOp(ViewOp):
    """`%s = vtcm.spill %b : ...` copies a whole buffer to a new slot in DRAM."""

    name = "vtcm.spill"
    result_class = SpilledType

    def verify_views(self) -> None:
        self.expect([BufferType])
        verify_image(self)


class FillOp(ViewOp):
    """`vtcm.fill %s -> %b` copies a spill slot back into a buffer."""

    name = "vtcm.fill"

    def verify_views(self) -> None:
        self.expect([SpilledType], [BufferType])
        verify_image(self)


class MoveOp(ViewOp):
    """Gives a buffer a new address on its core. The two may overlap, since the source is never read again."""

    name = "vtcm.move"

    def verify_views(self) -> None:
        self.expect([BufferType], [BufferType])
        verify_image(self)


class SendOp(ViewOp):
    """Copies a buffer to one on another core."""

    name = "vtcm.send"

    def verify_views(self) -> None:
        self.expect([BufferType], [BufferType])
        verify_image(self)


def ends_of(op: ViewOp) -> tuple[View, View]:
    """What a transfer moves, and where to."""
    views = op.views
    return views[0], View.of(op.result) if isinstance(op, SpillOp) else views[-1]


def dialect() -> Dialect:
    ops: list[type[Operation]] = [AllocOp, LoadOp, GatherOp, StoreOp, CopyOp, ApplyOp, SpillOp, FillOp, MoveOp, SendOp]
    return Dialect("vtcm", ops, [BufferType, SpilledType])

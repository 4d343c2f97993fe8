"""Each op is the `vtcm` step that it derives from, put on the queue of one engine of one core.

    %0 = hexagon.load %x[0:8, 0:64] -> %b dma <0 -> 0, 256 bytes, 8 rows by [512, 256]>
    hexagon.wait %0
    %1 = hexagon.hvx @relu %b -> %b

A queue runs its ops in order. Nothing orders two queues but a wait.
"""

from collections.abc import Mapping
from enum import StrEnum
from typing import ClassVar, NamedTuple, Self, cast

from xdsl.dialects.builtin import TensorType
from xdsl.ir import Attribute, Operation, ParametrizedAttribute, SSAValue, TypeAttribute
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import Parser
from xdsl.printer import Printer

from npu.dialects import vtcm
from npu.dialects.hexagon.descriptors import Descriptor, DescriptorsAttr
from npu.dialects.hexagon.packing import packed_spec
from npu.dialects.ir import PlainOp
from npu.dialects.nn import ConstantOp
from npu.dialects.syntax import parse_operand, require
from npu.dialects.tile import FLAT, MATRIX, VECTOR, Clause, KernelOp, NumbersAttr, ViewOp, tile_of


@irdl_attr_definition
class TokenType(ParametrizedAttribute, TypeAttribute):
    name = "hexagon.token"


TOKEN = TokenType()


class Engine(StrEnum):
    HMX = "HMX"
    HVX = "HVX"
    DMA = "DMA"


class Queue(NamedTuple):
    core: int
    engine: Engine

    def __str__(self) -> str:
        return f"the {self.engine} queue" + (f" of core {self.core}" if self.core else "")


class AsyncOp(ViewOp):
    """An op that only starts its work. Its result is what a `hexagon.wait` names."""

    result_class: ClassVar[type[Attribute] | None] = TokenType
    implied_result: ClassVar[Attribute | None] = TOKEN
    engine: ClassVar[Engine]

    @property
    def queue(self) -> Queue:
        """On the core of the op's first buffer, so a send is the work of the sender."""
        cores = (value.owner.core for value in self.operands if isinstance(value.owner, vtcm.AllocOp))
        return Queue(next(cores, None) or 0, self.engine)


class WaitOp(PlainOp):
    """Holds back every later op until the named one is complete, and with it all earlier ones on its queue."""

    name = "hexagon.wait"

    @classmethod
    def on(cls, token: SSAValue) -> Self:
        assert isinstance(token.owner, AsyncOp)
        return cls.create(operands=(token,), location=token.owner.location)

    def verify_(self) -> None:
        self.verify_shape(operands=(1,), results=0, properties=())
        require(isinstance(self.operands[0].owner, AsyncOp), "must name the result of one asynchronous op")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        return cls.create(operands=(parse_operand(parser),), attributes=parser.parse_optional_attr_dict())

    def print(self, printer: Printer) -> None:
        printer.print_string(" ")
        printer.print_ssa_value(self.operands[0])
        printer.print_op_attributes(self.attributes)


class _KernelOp(AsyncOp, vtcm.KernelStep):
    runs: ClassVar[str]

    def verify_symbols(self, symbols: Mapping[str, Operation]) -> None:
        super().verify_symbols(symbols)
        engine = cast(KernelOp, symbols[self.kernel]).engine
        require(engine == self.runs, lambda: f"runs {self.runs} kernels, but @{self.kernel} is a {engine} kernel")


class HmxOp(_KernelOp):
    """A matrix kernel. At each address under `cuts`, a run of croutons ends and a new instruction begins."""

    name = "hexagon.hmx"
    engine, runs = Engine.HMX, MATRIX
    cuts = Clause(NumbersAttr)

    def verify_views(self) -> None:
        super().verify_views()
        cuts = list(self.cuts or ())
        require(cuts == sorted(set(cuts)), "must list its cuts in increasing order")


class HvxOp(_KernelOp):
    """A vector kernel."""

    name = "hexagon.hvx"
    engine, runs = Engine.HVX, VECTOR


class CopyOp(AsyncOp, vtcm.CopyOp):
    """`vtcm.copy` on the vector unit."""

    name = "hexagon.copy"
    engine = Engine.HVX


class MoveOp(AsyncOp, vtcm.MoveOp):
    """`vtcm.move` on the vector unit."""

    name = "hexagon.move"
    engine = Engine.HVX


class DmaOp(AsyncOp):
    """A transfer. Its views say what it is meant to move, and its descriptors what the engine does."""

    engine = Engine.DMA
    dma = Clause(DescriptorsAttr)

    @property
    def descriptors(self) -> tuple[Descriptor, ...]:
        return self.dma or ()

    def verify_(self) -> None:
        super().verify_()
        buffer = next(view for view in reversed(self.views) if isinstance(view.value.type, vtcm.BufferType))
        meant = tile_of(buffer.value).nbytes if buffer.is_whole else buffer.spec.nbytes
        moved = sum([descriptor.nbytes for descriptor in self.descriptors])
        require(moved == meant, lambda: f"must move {meant} bytes, but its descriptors move {moved}")
        for descriptor in self.descriptors:
            picking = sum([loop.picks for loop in descriptor.repeats])
            if isinstance(self, GatherOp):
                require(picking <= 1, "can have only one loop of picks in a descriptor")
            else:
                require(not picking and not descriptor.pick, "has no indices to pick from")


class LoadOp(DmaOp, vtcm.LoadOp):
    """`vtcm.load` by DMA, which cannot rearrange elements: croutons come from a packed constant, one to a row."""

    name = "hexagon.load"

    def verify_views(self) -> None:
        self.expect([TensorType], [vtcm.BufferType])
        source, target = self.views
        tile = tile_of(target.value)
        if tile.layout == FLAT:
            super().verify_views()
            return
        packed = packed_spec(tile.nbytes, tile.spec.dtype)
        require(target.is_whole, "moves whole buffers")
        require(isinstance(source.value.owner, ConstantOp), "can load only a packed constant as croutons")
        require(source.spec == packed, lambda: f"must fill <{tile}> from {packed} packed, not from {source.spec}")


class GatherOp(DmaOp, vtcm.GatherOp):
    """`vtcm.gather` by DMA, with a loop of `picks` over the indices."""

    name = "hexagon.gather"


class StoreOp(DmaOp, vtcm.StoreOp):
    """`vtcm.store` by DMA."""

    name = "hexagon.store"


class SpillOp(DmaOp, vtcm.SpillOp):
    """`vtcm.spill` by DMA. Its result is the spill slot, which also serves as its token."""

    name = "hexagon.spill"
    result_class, implied_result = vtcm.SpilledType, None


class FillOp(DmaOp, vtcm.FillOp):
    """`vtcm.fill` by DMA."""

    name = "hexagon.fill"


class SendOp(DmaOp, vtcm.SendOp):
    """`vtcm.send` by the sender's DMA."""

    name = "hexagon.send"

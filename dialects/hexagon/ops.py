"""Each op is the `vtcm` step that it derives from, put on the queue of one engine of one core.

    %0 = hexagon.load %x[0:8, 0:64] -> %b dma <0 -> 0, 256 bytes, 8 rows by [512, 256]>
    hexagon.wait %0
    %1 = hexagon.hvx @relu %b -> %b

A queue runs its ops in order. Nothing orders two queues but a wait.
"""

from collections.abc import Mapping
from enum import StrEnum
from typing import ClassVar, NamedTuple, Self, cast

from xdsl.ir import Attribute, Operation, ParametrizedAttribute, SSAValue, TypeAttribute
from xdsl.irdl import (
    irdl_attr_definition,
    irdl_op_definition,
    operand_def,
    result_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer

from npu.dialects import vtcm
from npu.dialects.hexagon.descriptors import Descriptor, DescriptorsAttr
from npu.dialects.hexagon.packing import packed_spec
from npu.dialects.ir import Op
from npu.dialects.nn import ConstantOp
from npu.dialects.syntax import parse_operand, require
from npu.dialects.tile import FLAT, MATRIX, NUMBERS, VECTOR, Clause, KernelOp, ViewOp, tile_of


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

    IMPLIED_RESULT: ClassVar[Attribute | None] = TOKEN
    ENGINE: ClassVar[Engine]

    @property
    def engine(self) -> Engine:
        return self.ENGINE

    @property
    def queue(self) -> Queue:
        """On the core of the op's first buffer, so a send is the work of the sender."""
        cores = (value.owner.core for value in self.operands if isinstance(value.owner, vtcm.AllocOp))
        return Queue(next(cores, None) or 0, self.engine)


@irdl_op_definition
class WaitOp(Op):
    """Holds back every later op until the named one is complete, and with it all earlier ones on its queue.

    It declares no effects, so nothing may remove it, or move anything past it.
    """

    name = "hexagon.wait"

    token = operand_def()

    @classmethod
    def on(cls, token: SSAValue) -> Self:
        assert isinstance(token.owner, AsyncOp)
        return cls.create(operands=(token,), location=token.owner.location)

    def verify_(self) -> None:
        require(isinstance(self.operands[0].owner, AsyncOp), "must name the result of one asynchronous op")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        return cls.create(operands=(parse_operand(parser),), attributes=parser.parse_optional_attr_dict())

    def print(self, printer: Printer) -> None:
        printer.print_string(" ")
        printer.print_ssa_value(self.operands[0])
        printer.print_op_attributes(self.attributes)


class _KernelOp(AsyncOp, vtcm.KernelStep):
    RUNS: ClassVar[str]
    token = result_def(TokenType)

    def verify_symbols(self, symbols: Mapping[str, Operation]) -> None:
        super().verify_symbols(symbols)
        engine = cast(KernelOp, symbols[self.kernel]).engine
        require(engine == self.RUNS, lambda: f"runs {self.RUNS} kernels, but @{self.kernel} is a {engine} kernel")


@irdl_op_definition
class HmxOp(_KernelOp):
    """A matrix kernel. At each address under `cuts`, a run of croutons ends and a new instruction begins."""

    name = "hexagon.hmx"

    ENGINE: ClassVar = Engine.HMX
    RUNS: ClassVar = MATRIX
    cuts = Clause(NUMBERS)

    def verify_views(self) -> None:
        cuts = list(self.cuts or ())
        require(cuts == sorted(set(cuts)), "must list its cuts in increasing order")


@irdl_op_definition
class HvxOp(_KernelOp):
    """A vector kernel."""

    name = "hexagon.hvx"

    ENGINE: ClassVar = Engine.HVX
    RUNS: ClassVar = VECTOR


@irdl_op_definition
class CopyOp(AsyncOp, vtcm.Copy):
    """`vtcm.copy` on the vector unit."""

    name = "hexagon.copy"

    ENGINE: ClassVar = Engine.HVX
    token = result_def(TokenType)


@irdl_op_definition
class MoveOp(AsyncOp, vtcm.Move):
    """`vtcm.move` on the vector unit."""

    name = "hexagon.move"

    ENGINE: ClassVar = Engine.HVX
    token = result_def(TokenType)


class DmaOp(AsyncOp):
    """A transfer. Its views say what it is meant to move, and its descriptors what the engine does."""

    ENGINE: ClassVar = Engine.DMA
    dma = Clause(DescriptorsAttr.syntax())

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


@irdl_op_definition
class LoadOp(DmaOp, vtcm.Load):
    """`vtcm.load` by DMA, which cannot rearrange elements: croutons come from a packed constant, one to a row."""

    name = "hexagon.load"

    token = result_def(TokenType)

    def verify_views(self) -> None:
        source, target = self.views
        tile = tile_of(target.value)
        if tile.layout == FLAT:
            super().verify_views()
            return
        packed = packed_spec(tile.nbytes, tile.spec.dtype)
        require(target.is_whole, "moves whole buffers")
        require(isinstance(source.value.owner, ConstantOp), "can load only a packed constant as croutons")
        require(source.spec == packed, lambda: f"must fill <{tile}> from {packed} packed, not from {source.spec}")


@irdl_op_definition
class GatherOp(DmaOp, vtcm.Gather):
    """`vtcm.gather` by DMA, with a loop of `picks` over the indices."""

    name = "hexagon.gather"

    token = result_def(TokenType)


@irdl_op_definition
class StoreOp(DmaOp, vtcm.Store):
    """`vtcm.store` by DMA."""

    name = "hexagon.store"

    token = result_def(TokenType)


@irdl_op_definition
class SpillOp(DmaOp, vtcm.Spill):
    """`vtcm.spill` by DMA. Its result is the spill slot, which also serves as its token."""

    name = "hexagon.spill"

    IMPLIED_RESULT: ClassVar = None


@irdl_op_definition
class FillOp(DmaOp, vtcm.Fill):
    """`vtcm.fill` by DMA."""

    name = "hexagon.fill"

    token = result_def(TokenType)


@irdl_op_definition
class SendOp(DmaOp, vtcm.Send):
    """`vtcm.send` by the sender's DMA."""

    name = "hexagon.send"

    token = result_def(TokenType)

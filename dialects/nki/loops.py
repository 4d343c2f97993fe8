"""The structure of a kernel's body: buffers, stages and loops. A `name` is the variable's in the emitted source.

nki.stage {
  %x = nki.view %argument "x" : memref<256x512xf32, "hbm">
  %t = nki.alloc "t" : memref<128x512xf32, "sbuf">
  loop.for "i" %i, %i_size over 256 by 128 {
    ...
"""

from collections.abc import Sequence
from functools import lru_cache
from keyword import iskeyword
from typing import Self

from xdsl.dialects.builtin import (
    IndexType,
    MemRefType,
    NoneAttr,
    StringAttr,
)
from xdsl.ir import Attribute, Block, BlockArgument, Operation, Region, SSAValue
from xdsl.irdl import (
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    region_def,
    result_def,
    traits_def,
    var_operand_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import IsTerminator, NoTerminator, Pure, RecursiveMemoryEffect

from npu.dialects.effects import Allocates
from npu.dialects.ir import Op
from npu.dialects.loop import ForOp, parse_block, print_block
from npu.dialects.nki.program import KernelBuffer, count_name, size_name
from npu.dialects.nki.tiles import HBM, PSUM, SBUF
from npu.dialects.syntax import parse_operand, require
from npu.dialects.tensors import DType, Shape, Spec, dtype_of, tensor_type

KERNEL = "nki.kernel"


@lru_cache(maxsize=1 << 10)
def memref(memory: str, shape: Shape, dtype: DType) -> MemRefType:
    return MemRefType(tensor_type(Spec((), dtype)).element_type, shape, memory_space=StringAttr(memory))


def buffer_of(name: str, kind: Attribute) -> KernelBuffer:
    """Raises a `VerifyException` unless the two can be a buffer's."""
    verify_name(name)
    require(
        isinstance(kind, MemRefType) and isinstance(kind.layout, NoneAttr), lambda: f"needs a plain memref, not {kind}"
    )
    assert isinstance(kind, MemRefType)
    memory = kind.memory_space.data if isinstance(kind.memory_space, StringAttr) else ""
    require(memory in (HBM, SBUF, PSUM), lambda: f'needs "{HBM}", "{SBUF}" or "{PSUM}" as the memory of {kind}')
    require(min(kind.get_shape(), default=0) > 0, lambda: f"needs axes of known sizes, unlike {kind}")
    return KernelBuffer(name, memory, kind.get_shape(), dtype_of(kind.element_type))


def verify_name(name: str) -> None:
    require(name.isidentifier() and not iskeyword(name), lambda: f"{name!r} is not a name in Python")


def suggest_name(value: SSAValue, name: str) -> None:
    value.name_hint = name if SSAValue.is_valid_name(name) else None


def parent_name(op: Operation | Block) -> str:
    return parent.name if (parent := op.parent_op()) else ""


def verify_in_stage(op: Operation) -> None:
    parent = op.parent_op()
    while isinstance(parent, ForOp):
        parent = parent.parent_op()
    require(isinstance(parent, StageOp | IfFirstOp), "must be inside an nki.stage")


class BufferOp(Op):
    result = result_def(MemRefType)
    label = prop_def(StringAttr, prop_name="name")

    def __post_init__(self) -> None:
        self._decoded: tuple[Attribute, Attribute, KernelBuffer] | None = None

    @classmethod
    def of(cls, buffer: KernelBuffer, *operands: SSAValue) -> Self:
        properties = {"name": StringAttr(buffer.name)}
        op = cls.create(operands=operands, result_types=[memref(*buffer[1:])], properties=properties)
        suggest_name(op.result, buffer.name)
        return op

    @property
    def buffer(self) -> KernelBuffer:
        """It is decoded again only after a change, since every slice asks for it."""
        label, kind, known = self.label, self.result.type, self._decoded
        if known is None or known[0] is not label or known[1] is not kind:
            known = self._decoded = label, kind, buffer_of(label.data, kind)
        return known[2]

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        operands = [parse_operand(parser) for _ in cls.get_irdl_definition().operands]
        properties = {"name": StringAttr(parser.parse_str_literal())}
        parser.parse_punctuation(":")
        return cls.create(operands=operands, result_types=[parser.parse_type()], properties=properties)

    def print(self, printer: Printer) -> None:
        for operand in self.operands:
            printer.print_string(" ")
            printer.print_ssa_value(operand)
        printer.print_string(f" {self.label} : {self.result.type}")


@irdl_op_definition
class AllocOp(BufferOp):
    """A tensor in HBM, for the whole kernel; or a tile of one stage, whose first axis lies on partitions."""

    name = "nki.alloc"

    traits = traits_def(Allocates())

    def verify_(self) -> None:
        home = KERNEL if self.buffer.memory == HBM else StageOp.name
        require(parent_name(self) == home, f"of {self.buffer.memory} must stand directly in an {home}")


@irdl_op_definition
class ViewOp(BufferOp):
    """A tensor in HBM, under the shape that a stage gives it."""

    name = "nki.view"

    source = operand_def(MemRefType)
    traits = traits_def(Pure())

    def verify_(self) -> None:
        require(isinstance(self.parent_op(), StageOp), "must stand directly in an nki.stage")
        is_kernels = parent_name(self.source.owner) == KERNEL
        require(self.buffer.memory == HBM and is_kernels, "must view a tensor of the kernel, in HBM")


@irdl_op_definition
class StageOp(Op):
    """One loop nest. Nothing stays on the chip after it. The rounds of the loop `shard` have a core each."""

    name = "nki.stage"

    shard = opt_prop_def(StringAttr)
    body = region_def("single_block")
    traits = traits_def(NoTerminator(), RecursiveMemoryEffect())

    @classmethod
    def of(cls, body: Region, shard: str | None) -> Self:
        return cls.create(regions=[body], properties={"shard": StringAttr(shard)} if shard else {})

    def verify_(self) -> None:
        require(parent_name(self) == KERNEL and not self.body.block.args, f"must stand directly in an {KERNEL}")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        shard = parser.parse_str_literal() if parser.parse_optional_keyword("shard") else None
        return cls.of(parse_block(parser), shard)

    def print(self, printer: Printer) -> None:
        printer.print_string(f" shard {self.shard}" if self.shard else "")
        print_block(printer, self.body)


def variable_names(values: Sequence[SSAValue]) -> list[str]:
    def name(value: SSAValue) -> str:
        if isinstance(value.owner, CountOp):
            return count_name(loop_name(value.owner.round))
        loop = value.owner.parent_op() if isinstance(value, BlockArgument) else None
        label = loop.properties.get("name") if isinstance(loop, ForOp) else None
        require(isinstance(label, StringAttr), "can index only by the arguments of a loop.for that has a name")
        assert isinstance(label, StringAttr) and isinstance(value, BlockArgument)
        return size_name(label.data) if value.index else label.data

    return list(map(name, values))


def loop_name(value: SSAValue) -> str:
    """Of the loop whose round this is."""
    require(isinstance(value, BlockArgument) and not value.index, "needs the round of a loop.for")
    return variable_names([value])[0]


@irdl_op_definition
class CountOp(Op):
    """The rounds that this core has run so far of a loop, and of the stage's other counted loops of its name.

    It keeps a ring turning evenly where the number of rounds varies, and so may only pick a member of one.
    """

    name = "nki.count"

    round = operand_def(IndexType)
    result = result_def(IndexType)
    traits = traits_def(Pure())

    assembly_format = "$round attr-dict"

    def verify_(self) -> None:
        verify_in_stage(self)
        loop_name(self.round)
        require(all(use.operation.name == "nki.slice" for use in self.result.uses), "can only index a slice")


@irdl_op_definition
class IfFirstOp(Op):
    """What happens in the first round of a loop, and what in the later ones."""

    name = "nki.if_first"

    round = operand_def(IndexType)
    first = region_def("single_block")
    later = region_def("single_block")
    traits = traits_def(NoTerminator(), RecursiveMemoryEffect())

    def verify_(self) -> None:
        verify_in_stage(self)
        loop_name(self.round)
        require(not self.first.block.args and not self.later.block.args, "has blocks without arguments")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        operand, first = parse_operand(parser), parse_block(parser)
        parser.parse_keyword("else")
        return cls.create(operands=[operand], regions=[first, parse_block(parser)])

    def print(self, printer: Printer) -> None:
        printer.print_string(" ")
        printer.print_ssa_value(self.round)
        print_block(printer, self.first)
        printer.print_string(" else")
        print_block(printer, self.later)


@irdl_op_definition
class ReturnOp(Op):
    """Ends a kernel, and names the tensors in HBM that are its results."""

    name = "nki.return"

    tensors = var_operand_def(MemRefType)
    traits = traits_def(IsTerminator())

    def verify_(self) -> None:
        require(parent_name(self) == KERNEL and self.next_op is None, f"must end an {KERNEL}")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        return cls.create(
            operands=parser.parse_comma_separated_list(parser.Delimiter.NONE, lambda: parse_operand(parser))
        )

    def print(self, printer: Printer) -> None:
        printer.print_string(" ")
        printer.print_list(self.tensors, printer.print_ssa_value)

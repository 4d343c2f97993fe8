"""Kernels: `nn` ops at tile shapes, which run as one step. Values inside a kernel never reach memory.

    tile.kernel @conv_0(%x: tensor<...>, %w: tensor<...>) on matrix scratch 36864 {
      %y = nn.conv %x, %w : tensor<...>
      tile.yield %y
    }

Tiles of equal shape share a kernel. `scratch` is the on-chip bytes it needs beside its operands and result.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Self

from xdsl.dialects.builtin import ModuleOp, StringAttr, TensorType
from xdsl.ir import Block, Operation, Region
from xdsl.irdl import (
    irdl_op_definition,
    operand_def,
    prop_def,
    region_def,
    traits_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import IsolatedFromAbove, IsTerminator, SymbolOpInterface
from xdsl.utils.exceptions import VerifyException

from npu.dialects.ir import Op, terminator
from npu.dialects.nn.ops import ComputeOp, TensorOp
from npu.dialects.syntax import checked, parse_int, require
from npu.dialects.tensors import Spec, spec_of
from npu.dialects.tile.clauses import NUMBER, Clause
from npu.dialects.tile.views import ViewOp

MATRIX, VECTOR = "matrix", "vector"


@irdl_op_definition
class YieldOp(ViewOp):
    """Ends a kernel, and names its result."""

    name = "tile.yield"

    value = operand_def(TensorType)
    traits = traits_def(IsTerminator())

    def verify_views(self) -> None:
        require(isinstance(self.parent_op(), KernelOp) and self.next_op is None, "must end a kernel")
        require(self.views[0].is_whole, "must yield one whole tensor")


@irdl_op_definition
class KernelOp(Op):
    """`nn` ops at tile shapes, which run as one step on the `matrix` or the `vector` unit."""

    name = "tile.kernel"

    sym_name = prop_def(StringAttr)
    unit = prop_def(StringAttr, prop_name="engine")
    region = region_def("single_block")
    traits = traits_def(IsolatedFromAbove(), SymbolOpInterface())
    scratch = Clause(NUMBER)

    @classmethod
    def of(cls, symbol: str, engine: str, body: Region, scratch: int | None = None) -> Self:
        op = cls.create(properties={"sym_name": StringAttr(symbol), "engine": StringAttr(engine)}, regions=[body])
        op.scratch = scratch or None
        return op

    @property
    def symbol(self) -> str:
        return self.sym_name.data

    @property
    def engine(self) -> str:
        return self.unit.data

    @property
    def body(self) -> Block:
        return self.regions[0].block

    @property
    def compute_ops(self) -> list[ComputeOp]:
        return [op for op in self.body.ops if isinstance(op, ComputeOp)]

    @property
    def parameters(self) -> list[Spec]:
        return [spec_of(argument.type) for argument in self.body.args]

    @property
    def result_spec(self) -> Spec:
        return spec_of(terminator(self.body).operands[0].type)

    def verify_(self) -> None:
        require(isinstance(self.parent_op(), ModuleOp), "must stand directly in a module")
        require(re.fullmatch(r"[A-Za-z_]\w*", self.symbol, re.ASCII), "must be named by a plain identifier")
        require(self.engine in (MATRIX, VECTOR), f"must run on '{MATRIX}' or '{VECTOR}'")
        require("scratch" not in self.properties or (self.scratch or 0) > 0, "scratch must be a positive byte count")
        require(self.parameters, "must have one block, with arguments")
        *ops, last = self.body.ops
        require(isinstance(last, YieldOp), "must end in tile.yield")
        require(all(isinstance(op, TensorOp) for op in ops), "may hold only nn ops")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        symbol = parser.parse_symbol_name().data
        arguments = parser.parse_comma_separated_list(parser.Delimiter.PAREN, parser.parse_argument)
        parser.parse_keyword("on")
        engine = parser.parse_keyword_in((MATRIX, VECTOR))
        scratch = parse_int(parser) if parser.parse_optional_keyword("scratch") else None
        attributes = parser.parse_optional_attr_dict_with_keyword()
        body = parser.parse_region(arguments)
        op = checked(parser, lambda: cls.of(symbol, engine, body, scratch))
        op.attributes.update(attributes.data if attributes else {})
        return op

    def print(self, printer: Printer) -> None:
        printer.print_string(f" @{self.symbol}")
        for index, (argument, spec) in enumerate(zip(self.body.args, self.parameters, strict=True)):
            printer.print_string(", " if index else "(")
            printer.print_ssa_value(argument)
            printer.print_string(f": tensor<{spec}>")
        printer.print_string(f") on {self.engine}" + (f" scratch {self.scratch}" if self.scratch else ""))
        printer.print_op_attributes(self.attributes, print_keyword=True)
        printer.print_string(" ")
        printer.print_region(self.regions[0], print_entry_block_args=False)


def kernels(module: ModuleOp) -> dict[str, KernelOp]:
    return {op.symbol: op for op in module.ops if isinstance(op, KernelOp)}


def verify_call(symbols: Mapping[str, Operation], symbol: str, arguments: Sequence[Spec], result: Spec) -> KernelOp:
    """The kernel that a step names, once its signature is found to match."""
    kernel = symbols.get(symbol)
    if not isinstance(kernel, KernelOp):
        raise VerifyException(f"names @{symbol}, which is not a kernel")
    if (kernel.parameters, kernel.result_spec) != (list(arguments), result):
        raise VerifyException(
            f"maps ({', '.join(map(str, arguments))}) to {result}, "
            f"but @{symbol} maps ({', '.join(map(str, kernel.parameters))}) to {kernel.result_spec}"
        )
    return kernel

"""The constants that an op of the `ane` dialect holds as named properties, as in `weights(...)`."""

from collections.abc import Sequence

from xdsl.parser import Parser
from xdsl.printer import Printer

from npu.dialects.context import lookup_of
from npu.dialects.ir import Op
from npu.dialects.nn.data import Constant
from npu.dialects.nn.data_syntax import format_constant, parse_constant
from npu.dialects.nn.ops import ConstantAttr

TASK_CONSTANTS = ("weights", "bias", "table")


class HoldsConstants(Op):
    def constant(self, name: str) -> Constant | None:
        found = self.properties.get(name)
        return found.data if isinstance(found, ConstantAttr) else None

    def print_constants(self, printer: Printer, names: Sequence[str]) -> None:
        for name in names:
            if (constant := self.constant(name)) is not None:
                printer.print_string(f" {name}({format_constant(constant)})")


def parse_constants(parser: Parser, names: Sequence[str]) -> dict[str, Constant]:
    constants = {}
    for name in names:
        if parser.parse_optional_keyword(name):
            with parser.in_parens():
                constants[name] = parse_constant(parser, lookup_of(parser.ctx))
    return constants

"""The constants that an op of the `ane` dialect holds as named properties, as in `weights(...)`."""

from collections.abc import Sequence

from xdsl.ir import Operation
from xdsl.parser import Parser
from xdsl.printer import Printer

from npu.dialects.context import lookup_of
from npu.dialects.nn.data import Constant
from npu.dialects.nn.data_syntax import format_constant, parse_constant
from npu.dialects.nn.ops import ConstantAttr
from npu.dialects.syntax import require

TASK_CONSTANTS = ("weights", "bias", "table")


class HoldsConstants(Operation):
    def constant(self, name: str) -> Constant | None:
        found = self.properties.get(name)
        if isinstance(found, ConstantAttr):
            return found.data
        require(found is None, f"needs the property '{name}' to be a {ConstantAttr.name}")
        return None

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

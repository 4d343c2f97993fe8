"""`#target.chip<...>`: the whole chip and its budget, so that later stages never need the chip's file."""

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Data
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser
from xdsl.printer import Printer

from npu.dialects.errors import NpuError
from npu.dialects.ir import OpError
from npu.dialects.syntax import parse_int, parse_list
from npu.dialects.target.chip import Chip, chip_from


@irdl_attr_definition
class ChipAttr(Data[Chip]):
    name = "target.chip"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Chip:
        start = parser.pos
        figures: dict[str, object] = {}

        def parse_figure() -> None:
            position, key = parser.pos, parser.parse_identifier()
            if key in figures:
                parser.raise_error(f"{key} is given twice", position)
            parser.parse_punctuation("=")
            figures[key] = _parse_value(parser, key)

        parser.parse_comma_separated_list(parser.Delimiter.ANGLE, parse_figure)
        try:
            return chip_from(figures)
        except NpuError as error:
            parser.raise_error(error.message, start)

    def print_parameter(self, printer: Printer) -> None:
        for index, (key, value) in enumerate(self.data.figures().items()):
            printer.print_string(f"{', ' if index else '<'}{key} = ")
            if isinstance(value, str):
                printer.print_string_literal(value)
            else:
                printer.print_string(f"[{', '.join(value)}]" if isinstance(value, list) else str(value))
        printer.print_string(">")


def _parse_value(parser: AttrParser, key: str) -> object:
    if key.endswith("_types"):
        return list(parse_list(parser, parser.parse_identifier))
    text = parser.parse_optional_str_literal()
    return parse_int(parser) if text is None else text


def set_chip(module: ModuleOp, chip: Chip) -> None:
    module.attributes[ChipAttr.name] = ChipAttr(chip)


def has_chip(module: ModuleOp) -> bool:
    return isinstance(module.attributes.get(ChipAttr.name), ChipAttr)


def chip_of(module: ModuleOp) -> Chip:
    attribute = module.attributes.get(ChipAttr.name)
    if not isinstance(attribute, ChipAttr):
        raise OpError(module, "the module has no target; run set-target{name=sm8650} first")
    return attribute.data

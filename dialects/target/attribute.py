"""`#target.chip<...>`: the whole chip and its budget, so that later stages never need the chip's file."""

from itertools import groupby
from typing import TypeVar

from xdsl.dialects.builtin import ModuleOp, StringAttr
from xdsl.ir import Data
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser
from xdsl.printer import Printer

from npu.dialects.errors import NpuError
from npu.dialects.ir import OpError
from npu.dialects.syntax import parse_int
from npu.dialects.target.base import Target
from npu.dialects.target.chip import Chip
from npu.dialects.target.families import target_from

TargetT = TypeVar("TargetT", bound=Target)
_LINE_WIDTH = 112


@irdl_attr_definition
class ChipAttr(Data[Target]):
    name = "target.chip"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Target:
        start = parser.pos
        figures: dict[str, object] = {}

        def parse_figure() -> None:
            position, key = parser.pos, parser.parse_identifier()
            if key in figures:
                parser.raise_error(f"{key} is given twice", position)
            parser.parse_punctuation("=")
            figures[key] = _parse_value(parser)

        parser.parse_comma_separated_list(parser.Delimiter.ANGLE, parse_figure)
        try:
            return target_from(figures)
        except NpuError as error:
            parser.raise_error(error.message, start)

    def print_parameter(self, printer: Printer) -> None:
        """Each table of the chip's file starts a line."""
        lines: list[list[str]] = []
        for _, figures in groupby(self.data.figures().items(), key=lambda figure: figure[0].rpartition(".")[0]):
            lines.append([])
            for text in (f"{key} = {_format_value(value)}" for key, value in figures):
                if lines[-1] and len(", ".join([*lines[-1], text])) > _LINE_WIDTH:
                    lines.append([])
                lines[-1].append(text)
        with printer.indented():
            printer.print_string("<\n" + ",\n".join(map(", ".join, lines)))
        printer.print_string("\n>")


def _format_value(value: object) -> str:
    if isinstance(value, list):
        return f"[{', '.join(value)}]"
    return str(StringAttr(value) if isinstance(value, str) else value)


def _parse_value(parser: AttrParser) -> object:
    names = parser.parse_optional_comma_separated_list(parser.Delimiter.SQUARE, parser.parse_identifier)
    if names is not None:
        return names
    text = parser.parse_optional_str_literal()
    return parse_int(parser) if text is None else text


def set_chip(module: ModuleOp, chip: Target) -> None:
    module.attributes[ChipAttr.name] = ChipAttr(chip)


def has_chip(module: ModuleOp) -> bool:
    return isinstance(module.attributes.get(ChipAttr.name), ChipAttr)


def target_of(module: ModuleOp, kind: type[TargetT]) -> TargetT:
    """The module's chip, which must be of this family. `Target` stands for any."""
    attribute = module.attributes.get(ChipAttr.name)
    way_out = f"set-target{{name={getattr(kind, 'EXAMPLE', Chip.EXAMPLE)}}}"
    if not isinstance(attribute, ChipAttr):
        raise OpError(module, f"the module has no target; run {way_out} first")
    if not isinstance(attribute.data, kind):
        raise OpError(module, f"this is for another family of chips than {attribute.data.name}'s; use {way_out}")
    return attribute.data


def chip_of(module: ModuleOp) -> Chip:
    return target_of(module, Chip)

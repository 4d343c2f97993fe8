"""Properties that are written as `keyword value` after an op's operands."""

from typing import Any, Generic, TypeVar

from xdsl.ir import Data, Operation
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser
from xdsl.printer import Printer

from npu.dialects.syntax import format_box, format_ints, parse_box, parse_int, parse_ints
from npu.dialects.tensors import Box, Shape

T = TypeVar("T")


def _parse_boxes(parser: AttrParser) -> tuple[Box, ...]:
    boxes = [parse_box(parser)]
    while parser.parse_optional_punctuation(","):
        boxes.append(parse_box(parser))
    return tuple(boxes)


class ClauseAttr(Data[T]):
    """A value with the same text in a clause and in the generic form."""

    @staticmethod
    def parse_value(parser: AttrParser) -> Any:
        raise NotImplementedError

    def text(self) -> str:
        raise NotImplementedError

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> T:
        with parser.in_angle_brackets():
            value: T = cls.parse_value(parser)
            return value

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{self.text()}>")


@irdl_attr_definition
class NumberAttr(ClauseAttr[int]):
    name = "tile.number"
    parse_value = staticmethod(parse_int)

    def text(self) -> str:
        return str(self.data)


@irdl_attr_definition
class NumbersAttr(ClauseAttr[Shape]):
    name = "tile.numbers"
    parse_value = staticmethod(parse_ints)

    def text(self) -> str:
        return format_ints(self.data)


@irdl_attr_definition
class BoxesAttr(ClauseAttr[tuple[Box, ...]]):
    name = "tile.boxes"
    parse_value = staticmethod(_parse_boxes)

    def text(self) -> str:
        return ", ".join(map(format_box, self.data))


class Clause(Generic[T]):
    """An optional property, written `keyword value`. It reads as None when absent, and can be assigned."""

    def __init__(self, kind: type[ClauseAttr[T]], keyword: str | None = None) -> None:
        self.kind, self.keyword = kind, keyword or ""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name, self.keyword = name, self.keyword or name

    def __get__(self, op: Operation, owner: type | None = None) -> T | None:
        found = op.properties.get(self.name)
        return found.data if isinstance(found, self.kind) else None

    def __set__(self, op: Operation, value: T | None) -> None:
        if value is None:
            op.properties.pop(self.name, None)
        else:
            op.properties[self.name] = self.kind(value)

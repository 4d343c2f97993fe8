"""Properties that are written as `keyword value` after an op's operands."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

from xdsl.ir import Data, Operation
from xdsl.irdl import irdl_attr_definition, opt_prop_def
from xdsl.parser import AttrParser
from xdsl.printer import Printer

from npu.dialects.properties import INTEGER, INTEGERS, Codec
from npu.dialects.syntax import format_box, format_ints, parse_box, parse_int, parse_ints
from npu.dialects.tensors import Box, Shape

T = TypeVar("T")


class Syntax(NamedTuple, Generic[T]):
    """How values of one type are held in a property, and written in a clause."""

    codec: Codec
    parse: Callable[[AttrParser], T]
    text: Callable[[T], str]


class ClauseAttr(Data[T]):
    """A value that MLIR has no attribute for, with the same text in a clause and in the generic form."""

    @staticmethod
    def parse_value(parser: AttrParser) -> Any:
        raise NotImplementedError

    @staticmethod
    def text(value: Any) -> str:
        raise NotImplementedError

    @classmethod
    def syntax(cls) -> Syntax[T]:
        return Syntax(Codec(cls, cls, lambda attribute: attribute.data), cls.parse_value, cls.text)

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> T:
        with parser.in_angle_brackets():
            value: T = cls.parse_value(parser)
            return value

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{self.text(self.data)}>")


@irdl_attr_definition
class BoxesAttr(ClauseAttr[tuple[Box, ...]]):
    name = "tile.boxes"

    @staticmethod
    def parse_value(parser: AttrParser) -> tuple[Box, ...]:
        boxes = [parse_box(parser)]
        while parser.parse_optional_punctuation(","):
            boxes.append(parse_box(parser))
        return tuple(boxes)

    @staticmethod
    def text(value: tuple[Box, ...]) -> str:
        return ", ".join(map(format_box, value))


NUMBER: Syntax[int] = Syntax(INTEGER, parse_int, str)
NUMBERS: Syntax[Shape] = Syntax(INTEGERS, parse_ints, format_ints)
_Member = object if TYPE_CHECKING else property
"""IRDL lets a class have no other kind of descriptor."""


class Clause(_Member, Generic[T]):  # type: ignore[misc,valid-type]
    """Defines an optional property, written `keyword value`. It reads as None when absent, and can be assigned."""

    def __init__(self, syntax: Syntax[T], keyword: str | None = None) -> None:
        self.syntax, self.keyword = syntax, keyword or ""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name, self.keyword = name, self.keyword or name
        setattr(owner, f"{name}_attr", opt_prop_def(self.syntax.codec.constraint, prop_name=name))

    def __get__(self, op: Operation, owner: type | None = None) -> T | None:
        found = op and op.properties.get(self.name)
        return None if found is None else self.syntax.codec.decode(found)

    def __set__(self, op: Operation, value: T | None) -> None:
        if value is None:
            op.properties.pop(self.name, None)
        else:
            op.properties[self.name] = self.syntax.codec.encode(value)

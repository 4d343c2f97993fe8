"""The base of every op below the `nn` level. Its operands are views: a value and a box within it.

    op ::= name symbol? view, ... (`->` view, ...)? clause* attr-dict? (`:` result-type)?
    view ::= ssa-value box?

A view without a box is the whole value. Views after the arrow are written. Clauses are declared as class members.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any, ClassVar, NamedTuple, Self

from xdsl.dialects.builtin import LocationAttr, SymbolRefAttr, TensorType
from xdsl.ir import Attribute, OpResult, SSAValue
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException

from npu.dialects.ir import PlainOp
from npu.dialects.syntax import (
    checked,
    format_box,
    parse_operand,
    parse_optional_box,
    require,
)
from npu.dialects.tensors import Box, Spec, extents, whole
from npu.dialects.tile.clauses import BoxesAttr, Clause, ClauseAttr, NumberAttr
from npu.dialects.tile.types import TiledType, contents


def _bounds(kind: Attribute) -> Box:
    return whole(contents(kind).shape) if isinstance(kind, (TiledType, TensorType)) else ()


class View(NamedTuple):
    value: SSAValue
    box: Box

    @staticmethod
    def of(value: SSAValue) -> "View":
        """All of a value. One that holds no elements, such as a token, has an empty box."""
        return View(value, _bounds(value.type))

    @property
    def spec(self) -> Spec:
        return Spec(extents(self.box), contents(self.value.type).dtype)

    @property
    def is_whole(self) -> bool:
        return self.box == _bounds(self.value.type)


@cache
def _symbol(name: str) -> SymbolRefAttr:
    return SymbolRefAttr(name)


class ViewOp(PlainOp):
    result_class: ClassVar[type[Attribute] | None] = None
    implied_result: ClassVar[Attribute | None] = None
    """The result's type, where there is only one and so it is not written."""
    takes_views: ClassVar[bool] = True
    names_kernel: ClassVar[bool] = False
    writes = Clause(NumberAttr)
    """How many of the views, counted from the last, are written."""
    clauses: ClassVar[dict[str, Clause[Any]]]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        members = (member for base in reversed(cls.__mro__) for member in vars(base).values())
        cls.clauses = {member.keyword: member for member in members if isinstance(member, Clause)}

    @classmethod
    def of(
        cls,
        sources: Sequence[View] = (),
        targets: Sequence[View] = (),
        *,
        result: Attribute | None = None,
        kernel: str | None = None,
        location: LocationAttr | None = None,
        **clauses: Any,
    ) -> Self:
        views = [*sources, *targets]
        properties: dict[str, Attribute] = {"boxes": BoxesAttr(tuple([view.box for view in views]))} if views else {}
        if kernel is not None:
            properties["kernel"] = _symbol(kernel)
        op = cls.create(
            operands=[view.value for view in views],
            result_types=[result] if result else [],
            properties=properties,
            location=location,
        )
        op.writes = len(targets) or None
        for name, value in clauses.items():
            setattr(op, name, value)
        return op

    @property
    def views(self) -> list[View]:
        operands = tuple(self.operands)
        return list(map(View, operands, self.required("boxes", BoxesAttr).data)) if operands else []

    @property
    def first_target(self) -> int:
        """The position of the first operand that is written."""
        return len(self.operands) - (self.writes or 0)

    @property
    def sources(self) -> list[View]:
        return self.views[: self.first_target]

    @property
    def targets(self) -> list[View]:
        return self.views[self.first_target :]

    @property
    def result(self) -> OpResult:
        return self.results[0]

    @property
    def kernel(self) -> str:
        return self.required("kernel", SymbolRefAttr).root_reference.data

    def verify_views(self) -> None:
        """The op's own rules, checked once its views are known to be in bounds."""

    def expect(self, sources: Sequence[type[Attribute]], targets: Sequence[type[Attribute]] = ()) -> None:
        """Require the views to have exactly these types."""
        operands, written = tuple(self.operands), self.writes or 0
        for count, kinds, role in ((len(operands) - written, sources, "read"), (written, targets, "write")):
            if count != len(kinds):
                raise VerifyException(f"must {role} {len(kinds)} operand(s), not {count}")
        for operand, kind in zip(operands, (*sources, *targets), strict=True):
            if not isinstance(operand.type, kind):
                raise VerifyException(f"expected a {kind.name}, found {operand.type}")

    def verify_(self) -> None:
        clauses = self.clauses.values()
        known = ["boxes", *(["kernel"] if self.names_kernel else []), *(clause.name for clause in clauses)]
        self.verify_shape(operands=None, results=int(self.result_class is not None), properties=known)
        if self.result_class is not None:
            require(isinstance(self.result.type, self.result_class), f"must give a {self.result_class.name}")
        for clause in clauses:
            if clause.name in self.properties:
                self.required(clause.name, clause.kind)
        if self.names_kernel:
            self.required("kernel", SymbolRefAttr)
        require(0 <= (self.writes or 0) <= len(self.operands), "writes more operands than it has")
        if self.operands:
            require(len(self.required("boxes", BoxesAttr).data) == len(self.operands), "needs one box an operand")
        for value, box in self.views:
            verify_box(box, _bounds(value.type))
        self.verify_views()

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        kernel = parser.parse_symbol_name().data if cls.names_kernel else None
        sources = _parse_views(parser) if cls.takes_views else []
        targets = _parse_views(parser) if parser.parse_optional_punctuation("->") else []
        clauses, values = cls.clauses, {}
        while keyword := parser.parse_optional_keyword_in(clauses):
            values[clauses[keyword].name] = clauses[keyword].kind.parse_value(parser)
        attributes = parser.parse_optional_attr_dict()
        result = cls.implied_result
        if cls.result_class is not None and result is None:
            parser.parse_punctuation(":")
            result = parser.parse_type()
        op = cls.of(sources, targets, result=result, kernel=kernel, **values)
        op.attributes.update(attributes)
        return op

    def print(self, printer: Printer) -> None:
        text = f" @{self.kernel} " if self.names_kernel else " " if self.operands else ""
        first_target = self.first_target
        for index, view in enumerate(self.views):
            printer.print_string(text + (" -> " if index == first_target else ", " if index else ""))
            printer.print_ssa_value(view.value)
            text = "" if view.is_whole else format_box(view.box)
        for clause in self.clauses.values():
            if clause.name != "writes" and isinstance(found := self.properties.get(clause.name), ClauseAttr):
                text += f" {clause.keyword} {found.text()}"
        printer.print_string(text)
        printer.print_op_attributes(self.attributes)
        if self.results and self.implied_result is None:
            printer.print_string(" : ")
            printer.print_attribute(self.result.type)


def verify_box(box: Box, bounds: Box) -> None:
    require(
        box == bounds
        or (len(box) == len(bounds) and all(0 <= lo < hi <= n for (lo, hi), (_, n) in zip(box, bounds, strict=True))),
        lambda: f"box {format_box(box)} is empty or lies outside {format_box(bounds)}",
    )


def _parse_views(parser: Parser) -> list[View]:
    def parse_view() -> View:
        value, box = parse_operand(parser), parse_optional_box(parser)
        return checked(parser, lambda: View.of(value)) if box is None else View(value, box)

    return parser.parse_comma_separated_list(parser.Delimiter.NONE, parse_view)

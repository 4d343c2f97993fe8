"""The base of every op below the `nn` level. Its operands are views: a value and a box within it.

    op ::= name symbol? view, ... (`->` view, ...)? clause* attr-dict? (`:` result-type)?
    view ::= ssa-value box?

A view without a box is the whole value. Views after the arrow are written. Clauses are declared as class members.
"""

from collections.abc import Sequence, Set
from functools import cache
from typing import Any, ClassVar, NamedTuple, Self, cast

from xdsl.dialects.builtin import LocationAttr, SymbolRefAttr, TensorType
from xdsl.ir import Attribute, Operation, OpResult, SSAValue
from xdsl.irdl import opt_prop_def, traits_def
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import EffectInstance, MemoryEffect

from npu.dialects.effects import effects
from npu.dialects.ir import Op
from npu.dialects.syntax import (
    checked,
    format_box,
    parse_operand,
    parse_optional_box,
    require,
)
from npu.dialects.tensors import Box, Spec, extents, whole
from npu.dialects.tile.clauses import NUMBER, BoxesAttr, Clause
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


class ViewEffects(MemoryEffect):
    """A result is new memory, or the token of work that has been started."""

    @classmethod
    def get_effects(cls, op: Operation) -> Set[EffectInstance]:
        assert isinstance(op, ViewOp)
        return effects(op.operands[: op.first_target], op.operands[op.first_target :], op.results)


class ViewOp(Op):
    WRITES: ClassVar[Sequence[int]] = (0,)
    """The values that `writes` may have."""
    IMPLIED_RESULT: ClassVar[Attribute | None] = None
    """The result's type, where there is only one and so it is not written."""

    boxes = opt_prop_def(BoxesAttr)
    writes = Clause(NUMBER)
    """How many of the views, counted from the last, are written."""
    traits = traits_def(ViewEffects())

    @classmethod
    @cache
    def clauses(cls) -> dict[str, Clause[Any]]:
        members = (member for base in reversed(cls.__mro__) for member in vars(base).values())
        return {member.keyword: member for member in members if isinstance(member, Clause)}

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
        return list(map(View, self.operands, boxes.data)) if (boxes := self.boxes) is not None else []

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
    def names_kernel(self) -> bool:
        return "kernel" in self.properties

    @property
    def kernel(self) -> str:
        return cast(SymbolRefAttr, self.properties["kernel"]).root_reference.data

    def verify_views(self) -> None:
        """The op's own rules, checked once its views are known to be in bounds."""

    def verify_(self) -> None:
        written, count = self.writes or 0, len(self.operands)
        require(
            written in self.WRITES and written <= count,
            lambda: f"must write {' or '.join(map(str, self.WRITES))} operand(s), not {written}",
        )
        require(len(self.boxes.data if self.boxes else ()) == count, "needs one box an operand")
        for value, box in self.views:
            verify_box(box, _bounds(value.type))
        self.verify_views()

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        definition, start = cls.get_irdl_definition(), parser.pos
        kernel = parser.parse_symbol_name().data if "kernel" in definition.properties else None
        sources = _parse_views(parser) if definition.operands else []
        targets = _parse_views(parser) if parser.parse_optional_punctuation("->") else []
        clauses, values = cls.clauses(), {}
        while keyword := parser.parse_optional_keyword_in(clauses):
            values[clauses[keyword].name] = clauses[keyword].syntax.parse(parser)
        attributes = parser.parse_optional_attr_dict()
        result = cls.IMPLIED_RESULT
        if definition.results and result is None:
            parser.parse_punctuation(":")
            result = parser.parse_type()
        op = checked(parser, lambda: cls.of(sources, targets, result=result, kernel=kernel, **values), start)
        op.attributes.update(attributes)
        return op

    def print(self, printer: Printer) -> None:
        text = f" @{self.kernel} " if self.names_kernel else " " if self.operands else ""
        first_target = self.first_target
        for index, view in enumerate(self.views):
            printer.print_string(text + (" -> " if index == first_target else ", " if index else ""))
            printer.print_ssa_value(view.value)
            text = "" if view.is_whole else format_box(view.box)
        for clause in self.clauses().values():
            if clause.name != "writes" and (found := clause.__get__(self)) is not None:
                text += f" {clause.keyword} {clause.syntax.text(found)}"
        printer.print_string(text)
        printer.print_op_attributes(self.attributes)
        if self.results and self.IMPLIED_RESULT is None:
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

"""Writes expressions as C statements, each in the outermost block that has all of its variables.

That is what computes a softmax's maximum once for a row, with nowhere to keep it but a local variable.
"""

from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from itertools import count

from npu.compiler.emit.c.expressions import Call, Expression, Guard, Load, Number, Reduction, Text
from npu.compiler.emit.c.scalars import c_type, literal, spell
from npu.dialects.index import Index, Variable

INDENT = "    "


@dataclass
class _Block:
    variables: frozenset[Variable] = frozenset()
    lines: list[str] = field(default_factory=list)
    names: dict[Expression, str] = field(default_factory=dict)


def for_loop(name: str, bound: int | str) -> str:
    return f"for (unsigned {name} = 0; {name} < {bound}; {name}++)"


class Writer:
    def __init__(self) -> None:
        self._blocks = [_Block()]
        self._numbers = count()

    @property
    def lines(self) -> list[str]:
        return self._blocks[-1].lines

    def line(self, text: str) -> None:
        self.lines.append(text)

    @contextmanager
    def block(self, header: str, variables: Iterable[Variable] = ()) -> Iterator[None]:
        """The block joins its parent only when it ends, so what is hoisted out of it comes before it."""
        self._blocks.append(block := _Block(frozenset(variables)))
        yield
        self._blocks.pop()
        self.lines.extend([f"{header} {{", *(INDENT + line for line in block.lines), "}"])

    @contextmanager
    def loops(self, variables: Iterable[Variable]) -> Iterator[None]:
        with ExitStack() as stack:
            for variable in variables:
                stack.enter_context(self.loop(variable))
            yield

    @contextmanager
    def loop(self, variable: Variable) -> Iterator[None]:
        with ExitStack() as stack:
            if variable.extent > 1:
                stack.enter_context(self.block(for_loop(variable.name, variable.extent), [variable]))
            yield

    @contextmanager
    def hoisted(self, variables: Collection[Variable]) -> Iterator[None]:
        """Write into the outermost block that has these variables."""
        blocks = self._blocks
        self._blocks = blocks[: self._depth(variables) + 1]
        yield
        self._blocks = blocks

    def _depth(self, variables: Collection[Variable]) -> int:
        return max((n for n, block in enumerate(self._blocks) if not block.variables.isdisjoint(variables)), default=0)

    def _names(self, expression: Expression) -> dict[Expression, str]:
        return self._blocks[self._depth(expression.variables)].names

    def value(self, expression: Expression) -> str:
        """A name or literal for the expression. This is a loop because long chains would exhaust Python's stack."""
        pending = [expression]
        while pending:
            top = pending[-1]
            if top in self._names(top):
                pending.pop()
            elif missing := [operand for operand in top.operands if operand not in self._names(operand)]:
                pending += reversed(missing)
            else:
                with self.hoisted(top.variables):
                    self._names(top)[top] = self.define(top)
        return self._names(expression)[expression]

    def store(self, pointer: str, offset: Index, value: Expression) -> None:
        self.line(f"{pointer}[{offset}] = {self.value(value)};")

    def type_of(self, expression: Expression) -> str:
        return c_type(expression.dtype)

    def value_for(self, user: Expression, operand: Expression) -> str:
        """An operand's value in the form that `user` takes."""
        return self.value(operand)

    def temporary(self) -> str:
        return f"t{next(self._numbers)}"

    def declare(self, expression: Expression, text: str) -> str:
        self.line(f"const {self.type_of(expression)} {(name := self.temporary())} = {text};")
        return name

    def define(self, expression: Expression) -> str:
        match expression:
            case Number():
                return literal(expression.value)
            case Text():
                return expression.text
            case Load():
                return self.declare(expression, f"{expression.pointer}[{expression.offset}]")
            case Call():
                return self.declare(expression, spell(expression, list(map(self.value, expression.operands))))
            case Reduction():
                return self._reduction(expression)
        assert isinstance(expression, Guard)
        return self._guard(expression)

    def _reduction(self, reduction: Reduction) -> str:
        self.line(f"{self.type_of(reduction)} {reduction.name} = {self.value_for(reduction, reduction.operands[0])};")
        with self.loops(reduction.loops):
            self.line(f"{reduction.name} = {self.value(reduction.inner[0])};")
        return reduction.name

    def _guard(self, guard: Guard) -> str:
        """The variables are unsigned, so one comparison also rejects an index that is before the start."""
        values = ", ".join(f"{variable} = {self.value(value)}" for variable, value in guard.bindings.items())
        self.line(f"const unsigned {values};")
        self.line(f"{self.type_of(guard)} {(name := self.temporary())} = {self.value_for(guard, guard.outside)};")
        condition = " && ".join(f"{variable} < {variable.extent}" for variable in guard.bindings)
        with self.block(f"if ({condition})", guard.bindings):
            self.line(f"{name} = {self.value_for(guard, guard.inner[0])};")
        return name


def loop_order(variables: Iterable[Variable], value: Expression) -> list[Variable]:
    """Outermost are the loops that most reductions depend on, so that none is repeated by loops that it ignores.

    A kernel that overwrites its operand relies on this: a row's statistics are complete before its first store.
    """
    reductions = [part for part in value.walk() if isinstance(part, Reduction)]
    return sorted(variables, key=lambda variable: -sum(variable in reduction.variables for reduction in reductions))

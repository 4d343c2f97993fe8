"""One element of a kernel's result as a graph of scalar expressions, which says nothing yet about loop order."""

from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from npu.dialects.index import Index, Variable
from npu.dialects.tensors import Array, DType

U32: DType = np.dtype(np.uint32)


class Expression:
    def __init__(self, dtype: DType, operands: Sequence["Expression"] = (), reads: Iterable[Variable] = ()) -> None:
        self.dtype = dtype
        self.operands = tuple(operands)
        """What must be known before this is."""
        self.inner: tuple[Expression, ...] = ()
        """What is evaluated within this one's own loops or condition."""
        self.variables: frozenset[Variable] = frozenset(reads).union(*(operand.variables for operand in operands))
        """The variables on which the value depends."""

    def walk(self) -> Iterator["Expression"]:
        """This and all that it is made of, each once."""
        seen, pending = {self}, [self]
        while pending:
            yield (expression := pending.pop())
            parts = [part for part in dict.fromkeys(expression.operands + expression.inner) if part not in seen]
            seen.update(parts)
            pending += parts


class Number(Expression):
    def __init__(self, value: Array | float, dtype: DType) -> None:
        super().__init__(dtype)
        with np.errstate(all="ignore"):
            self.value: Array = np.asarray(value).astype(dtype)


class Text(Expression):
    """A value that the surrounding C already has."""

    def __init__(self, text: str, dtype: DType, reads: Iterable[Variable]) -> None:
        super().__init__(dtype, reads=reads)
        self.text = text

    @staticmethod
    def of(index: Index) -> "Text":
        return Text(str(index), U32, index.variables)


class Load(Expression):
    def __init__(self, pointer: str, offset: Index, dtype: DType) -> None:
        super().__init__(dtype, reads=offset.variables)
        self.pointer, self.offset = pointer, offset


class Call(Expression):
    """`function` is the name of a NumPy ufunc, or else `cast`, `where`, `table_row` or `requantize`."""

    def __init__(self, function: str, dtype: DType, *operands: Expression) -> None:
        super().__init__(dtype, operands)
        self.function = function


class Reduction(Expression):
    """A variable called `name`, which becomes `step(itself, *terms)` at each turn of the `loops`."""

    def __init__(
        self,
        name: str,
        loops: Sequence[Variable],
        start: Expression,
        step: Callable[..., Expression],
        *terms: Expression,
    ) -> None:
        reads = frozenset(loops).union(*(term.variables for term in terms))
        super().__init__(start.dtype, [start], reads.difference(loops))
        self.name, self.loops = name, tuple(loops)
        self.inner = (step(Text(name, start.dtype, reads), *terms),)


class Guard(Expression):
    """Gives each variable a value. The result is `inside` if all are within their extents, and else `outside`."""

    def __init__(self, bindings: dict[Variable, Expression], inside: Expression, outside: Expression) -> None:
        super().__init__(inside.dtype, [*bindings.values(), outside], inside.variables.difference(bindings))
        self.bindings, self.outside = bindings, outside
        self.inner = (inside,)


def cast(value: Expression, dtype: DType) -> Expression:
    if value.dtype == dtype:
        return value
    return Number(value.value, dtype) if isinstance(value, Number) else Call("cast", dtype, value)

"""Formulas for one element of a tensor. NumPy's functions build them, so an op's own `body` is its specification."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property, reduce
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

REDUCTIONS = {"sum": "add", "product": "mul", "largest": "max", "smallest": "min"}
"""Each kind of reduction, and the operation that combines its terms."""


@dataclass(frozen=True, eq=False)
class Term(NDArrayOperatorsMixin):
    """`op` applied to `args`. `label` is a number's value, an input's name, or the index that a reduction binds."""

    op: str
    args: tuple["Term", ...] = ()
    label: str = ""
    indices: tuple[str, ...] = ()
    """Where a `read` reads."""
    dtype: Any = field(default=np.dtype(np.float64), init=False)

    @cached_property
    def text(self) -> str:
        return f"{self.op}:{self.label}[{' '.join(self.indices)}]({' '.join(arg.text for arg in self.args)})"

    @cached_property
    def free(self) -> frozenset[str]:
        """The indices that its value depends on."""
        inner = frozenset(self.indices).union(*(arg.free for arg in self.args))
        return inner - {self.label} if self.op in REDUCTIONS else inner

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Term) and self.text == other.text

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(self.text)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> "Term":
        """A function that the prover knows nothing of is still the same function wherever it appears."""
        args = tuple(x if isinstance(x, Term) else number(x) for x in inputs)
        name = ufunc.__name__.split()[0]
        return _DEFINITIONS[name](*args) if name in _DEFINITIONS else Term("call", args, name)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> "Term":
        if function is not np.where:
            raise TypeError(f"the prover has no formula for numpy.{function.__name__}")
        return Term("where", tuple(x if isinstance(x, Term) else number(x) for x in args))

    def walk(self) -> Iterator["Term"]:
        """Its parts, each after those that it is made of."""
        for arg in self.args:
            yield from arg.walk()
        yield self

    def replace(self, old: "Term", new: "Term") -> "Term":
        if self == old:
            return new
        return Term(self.op, tuple(arg.replace(old, new) for arg in self.args), self.label, self.indices)


def number(value: float | Fraction) -> Term:
    """A float stands for its nearest fp32, since that is what a kernel holds."""
    return Term("number", label=str(value if isinstance(value, Fraction) else Fraction(float(np.float32(value)))))


def read(name: str, *indices: str) -> Term:
    return Term("read", label=name, indices=indices)


def positive(name: str) -> Term:
    """A constant of which only the sign is known."""
    return Term("positive", label=name)


def reduction(kind: str, index: str, body: Term) -> Term:
    """`body` combined over every value of `index`, of which there is at least one."""
    return Term(kind, (body,), index)


STATE = read("state")


def scan(index: str, step: Term, start: Term) -> Term:
    """The state at `index`, where `step` makes it from `STATE`, the state before."""
    return Term("scan", (step, start), index, (index,))


ZERO, MINUS_ONE = number(0), number(-1)


def _primitive(op: str) -> Callable[..., Term]:
    return lambda *args: Term(op, args)


def _comparison(op: str) -> Callable[..., Term]:
    """1 or 0. To compare a value with itself is to test it for NaN, of which the reals know nothing."""
    return lambda x, y: Term("call", (x,), op) if x == y else Term(op, (x, y))


COMPARISONS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")
add, multiply, reciprocal = _primitive("add"), _primitive("mul"), _primitive("reciprocal")
_DEFINITIONS: dict[str, Callable[..., Term]] = {
    **{name: _primitive(name) for name in ("add", "reciprocal", "exp", "sqrt", "log", "sign")},
    **{name: _comparison(name) for name in COMPARISONS},
    "multiply": multiply,
    "maximum": _primitive("max"),
    "minimum": _primitive("min"),
    "positive": lambda x: x,
    "negative": lambda x: multiply(MINUS_ONE, x),
    "subtract": lambda x, y: add(x, multiply(MINUS_ONE, y)),
    "divide": lambda x, y: multiply(x, reciprocal(y)),
    "square": lambda x: multiply(x, x),
    "absolute": lambda x: Term("max", (x, multiply(MINUS_ONE, x))),
}

Monomial: TypeAlias = tuple[Term, ...]


def product(factors: Monomial, coefficient: Fraction = Fraction(1)) -> Term:
    return reduce(multiply, factors if coefficient == 1 and factors else (number(coefficient), *factors))


def expand(term: Term) -> dict[Monomial, Fraction]:
    """A sum of products that should equal `term`. It only guides guesses, so it need not be trusted."""
    total: dict[Monomial, Fraction] = {}
    if term.op == "number":
        total[()] = Fraction(term.label)
    elif term.op == "add":
        for factors, coefficient in (*expand(term.args[0]).items(), *expand(term.args[1]).items()):
            total[factors] = total.get(factors, 0) + coefficient
    elif term.op == "mul":
        right = expand(term.args[1])
        for first, a in expand(term.args[0]).items():
            for second, b in right.items():
                factors = _ordered(first + second)
                total[factors] = total.get(factors, 0) + a * b
    elif term.op == "exp":
        rising, falling = exp_factors(term)
        total[_ordered((*rising, *map(reciprocal, falling)))] = Fraction(1)
    else:
        total[(term,)] = Fraction(1)
    return {factors: coefficient for factors, coefficient in total.items() if coefficient}


def exp_factors(term: Term) -> tuple[Monomial, Monomial]:
    """The exponentials of the added and of the subtracted parts of an exponential's argument."""
    parts = [(c > 0, Term("exp", (product(factors, abs(c)),))) for factors, c in expand(term.args[0]).items()]
    return tuple(x for added, x in parts if added), tuple(x for added, x in parts if not added)


def _ordered(factors: Monomial) -> Monomial:
    return tuple(sorted(factors, key=lambda factor: factor.text))

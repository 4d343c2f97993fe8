"""Integer arithmetic on loop variables, simplified far enough to show which elements are neighbours in memory."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import gcd, prod
from typing import NamedTuple

from npu.dialects.tensors import strides_of


class Variable(NamedTuple):
    """A C variable that lies in `range(extent)`."""

    name: str
    extent: int

    def __str__(self) -> str:
        return self.name


class _Digit(NamedTuple):
    """`number / divisor % modulus`."""

    number: "Index"
    divisor: int
    modulus: int | None = None

    @property
    def extent(self) -> int:
        return self.modulus or self.number.highest // self.divisor + 1

    def __str__(self) -> str:
        text = str(self.number) if isinstance(self.number.atom, Variable) else f"({self.number})"
        return (
            text + (f" / {self.divisor}" if self.divisor > 1 else "") + (f" % {self.modulus}" if self.modulus else "")
        )


_Atom = Variable | _Digit


@dataclass(frozen=True)
class Index:
    """A constant plus positive multiples of variables and digits. It may be divided only if it is never negative."""

    constant: int = 0
    terms: tuple[tuple[_Atom, int], ...] = ()

    @staticmethod
    def of(atom: _Atom) -> "Index":
        return Index(0, ((atom, 1),) if atom.extent > 1 else ())

    @property
    def atom(self) -> _Atom | None:
        """The one variable or digit that this is, if it is no more than that."""
        return self.terms[0][0] if len(self.terms) == 1 and self.terms[0][1] == 1 and not self.constant else None

    @property
    def highest(self) -> int:
        return self.constant + sum((atom.extent - 1) * factor for atom, factor in self.terms)

    @cached_property
    def variables(self) -> frozenset[Variable]:
        found = ({atom} if isinstance(atom, Variable) else atom.number.variables for atom, _ in self.terms)
        return frozenset().union(*found)

    def step(self, variable: Variable) -> int | None:
        """How much the index grows with `variable`, if that is always the same."""
        if any(isinstance(atom, _Digit) and variable in atom.number.variables for atom, _ in self.terms):
            return None
        return dict(self.terms).get(variable, 0)

    def is_multiple_of(self, number: int) -> bool:
        return self % number == Index()

    def substitute(self, values: Mapping[Variable, "Index"]) -> "Index":
        def value(atom: _Atom) -> Index:
            if isinstance(atom, Variable):
                return values.get(atom, Index.of(atom))
            return _digit(atom.number.substitute(values), atom.divisor, atom.modulus)

        return sum((value(atom) * factor for atom, factor in self.terms), Index(self.constant))

    def __add__(self, other: "Index | int") -> "Index":
        if isinstance(other, int):
            return Index(self.constant + other, self.terms)
        factors = Counter(dict(self.terms)) + Counter(dict(other.terms))
        return _joined(self.constant + other.constant, factors)

    def __mul__(self, number: int) -> "Index":
        return Index(self.constant * number, tuple((atom, factor * number) for atom, factor in self.terms if number))

    def __floordiv__(self, divisor: int) -> "Index":
        whole, rest = self._split(divisor)
        if rest.highest < divisor:
            return whole
        if found := rest._coarsened(divisor):
            unit, coarse, _ = found
            return whole + coarse // (divisor // unit)
        if isinstance(digit := rest.atom, _Digit) and (digit.modulus or 0) % divisor == 0:
            return whole + _digit(digit.number, digit.divisor * divisor, digit.modulus and digit.modulus // divisor)
        return whole + Index.of(_Digit(rest, divisor))

    def __mod__(self, modulus: int) -> "Index":
        _, rest = self._split(modulus)
        if rest.highest < modulus:
            return rest
        if found := rest._coarsened(modulus):
            unit, coarse, fine = found
            return coarse % (modulus // unit) * unit + fine
        if isinstance(digit := rest.atom, _Digit) and (digit.modulus or 0) % modulus == 0:
            return Index.of(digit._replace(modulus=modulus))
        return Index.of(_Digit(rest, 1, modulus))

    def _split(self, unit: int) -> tuple["Index", "Index"]:
        """`whole` and `rest` such that this is `whole * unit + rest`."""
        whole = tuple((atom, factor // unit) for atom, factor in self.terms if factor % unit == 0)
        rest = tuple((atom, factor) for atom, factor in self.terms if factor % unit)
        return Index(self.constant // unit, whole), Index(self.constant % unit, rest)

    def _coarsened(self, divisor: int) -> tuple[int, "Index", "Index"] | None:
        """A split by a factor of `divisor` whose rest is too small ever to carry."""
        for unit in sorted({gcd(divisor, factor) for _, factor in self.terms} - {1}, reverse=True):
            coarse, fine = self._split(unit)
            if fine.highest < unit:
                return unit, coarse, fine
        return None

    def __str__(self) -> str:
        text = " + ".join(f"{atom} * {factor}" if factor > 1 else str(atom) for atom, factor in self.terms)
        if text and self.constant:
            return f"{text} {'+' if self.constant > 0 else '-'} {abs(self.constant)}"
        return text or str(self.constant)


def _digit(number: Index, divisor: int, modulus: int | None) -> Index:
    return number // divisor % modulus if modulus else number // divisor


def _joined(constant: int, factors: Counter[_Atom]) -> Index:
    """The sum in a fixed order, with neighbouring digits of one number put together again."""
    digits = [atom for atom in factors if isinstance(atom, _Digit)]
    for low in digits:
        for high in digits if low.modulus else ():
            adjacent = (high.number, high.divisor) == (low.number, low.divisor * low.extent)
            if adjacent and factors[high] == factors[low] * low.extent:
                both = _digit(low.number, low.divisor, high.modulus and high.modulus * low.extent) * factors[low]
                del factors[low], factors[high]
                return _joined(constant, factors) + both
    return Index(constant, tuple(sorted(factors.items(), key=lambda term: (-term[1], str(term[0])))))


def flatten(indices: Iterable[Index], shape: Iterable[int]) -> Index:
    """The row-major position of an element."""
    position = Index()
    for index, size in zip(indices, shape, strict=True):
        position = position * size + index
    return position


def unflatten(position: Index, shape: Sequence[int]) -> tuple[Index, ...]:
    """The inverse of `flatten`."""
    strides = strides_of(tuple(shape))
    return tuple(
        Index() if size == 1 else _digit(position, stride, size if size * stride < prod(shape) else None)
        for size, stride in zip(shape, strides, strict=True)
    )

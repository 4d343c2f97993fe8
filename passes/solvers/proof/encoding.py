"""Terms as z3 formulas, and everything that is taken on trust.

Each index stands for one arbitrary position, so a read is a real constant. A reduction is a constant too: z3 learns
about it only from the lemmas that induction yields.
"""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any, TypeAlias

import z3

from npu.passes.solvers.proof.terms import REDUCTIONS, Term, exp_factors

Formula: TypeAlias = Any

AXIOMS: dict[str, Callable[[Formula, Formula], Formula]] = {
    "reciprocal": lambda x, y: z3.Implies(x != 0, x * y == 1),
    "sqrt": lambda x, y: z3.Implies(x >= 0, z3.And(y >= 0, y * y == x)),
    "exp": lambda x, y: z3.And(y > 0, z3.Implies(x == 0, y == 1)),
}
"""What holds when `y` is the function's value at `x`. With `exp_of_sum`, these are all the axioms."""


def exp_of_sum(whole: tuple[Formula, Formula], added: Sequence[Any], subtracted: Sequence[Any]) -> Formula:
    """`exp(a - b) * exp(b) = exp(a)`, for any number of parts. Each is an argument and its exponential."""
    is_sum = whole[0] + sum(x for x, _ in subtracted) == sum(x for x, _ in added)
    return z3.Implies(is_sum, whole[1] * prod(y for _, y in subtracted) == prod(y for _, y in added))


DOMAINS: dict[str, Callable[[Formula], Formula]] = {
    "reciprocal": lambda x: x != 0,
    "sqrt": lambda x: x >= 0,
    "log": lambda x: x > 0,
}
"""Where a function is defined. z3's functions are total, so this is checked apart."""

_EXACT: dict[str, Callable[..., Formula]] = {
    "add": lambda x, y: x + y,
    "mul": lambda x, y: x * y,
    "max": lambda x, y: z3.If(x >= y, x, y),
    "min": lambda x, y: z3.If(x <= y, x, y),
    "sign": lambda x: z3.If(x > 0, 0 * x + 1, z3.If(x < 0, 0 * x - 1, x)),
    "where": lambda condition, x, y: z3.If(condition != 0, x, y),
    "equal": lambda x, y: _truth(x == y),
    "not_equal": lambda x, y: _truth(x != y),
    "less": lambda x, y: _truth(x < y),
    "less_equal": lambda x, y: _truth(x <= y),
    "greater": lambda x, y: _truth(x > y),
    "greater_equal": lambda x, y: _truth(x >= y),
}
_WORK_LIMIT = 400_000
"""In z3's own units, which do not depend on the machine's load."""
_STUCK_MS = 10_000
"""Some of z3's nonlinear arithmetic is not counted as work. No query within that limit takes nearly this long."""


def _truth(claim: Formula) -> Formula:
    return z3.If(claim, z3.RealVal(1), z3.RealVal(0))


class Theory:
    """The facts known so far. Encoding a term adds the axioms' instances for it."""

    def __init__(self) -> None:
        self.facts: list[Formula] = []
        self._encoded: dict[Term, Formula] = {}

    def __call__(self, term: Term) -> Formula:
        if term not in self._encoded:
            value = self._encoded[term] = self._encode(term)
            if term.op == "positive":
                self.facts.append(value > 0)
            if term.op in AXIOMS:
                self.facts.append(AXIOMS[term.op](self(term.args[0]), value))
            if term.op == "exp" and (parts := exp_factors(term)) != ((term,), ()):
                added, subtracted = ([(self(x.args[0]), self(x)) for x in side] for side in parts)
                self.facts.append(exp_of_sum((self(term.args[0]), value), added, subtracted))
        return self._encoded[term]

    def _encode(self, term: Term) -> Formula:
        if term.op == "number":
            return z3.RealVal(term.label)
        if term.op in ("read", "positive", "scan", *REDUCTIONS):
            return z3.Real(f"v{len(self._encoded)}")
        args = [self(arg) for arg in term.args]
        if term.op in _EXACT:
            return _EXACT[term.op](*args)
        real = z3.RealSort()
        return z3.Function(f"{term.op}.{term.label}", *[real] * (len(args) + 1))(*args)

    def conditions(self, term: Term) -> list[Formula]:
        """What must hold, at every position, for the term to be defined."""
        return [DOMAINS[part.op](self(part.args[0])) for part in dict.fromkeys(term.walk()) if part.op in DOMAINS]

    def search(self, *formulas: Formula) -> tuple[Any, Any]:
        """z3's answer on the facts together with these formulas, and its solver."""
        solver = z3.SimpleSolver()
        solver.set("rlimit", _WORK_LIMIT, "timeout", _STUCK_MS)
        solver.add(*self.facts, *formulas)
        return solver.check(), solver

    def implies(self, goal: Formula, *given: Formula) -> bool:
        return bool(self.search(*given, z3.Not(goal))[0] == z3.unsat)

    def is_consistent(self) -> bool:
        """Contradictory facts would prove anything."""
        return bool(self.search()[0] == z3.sat)

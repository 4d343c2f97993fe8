"""Induction over reductions, with invariants that are guessed from their bodies. A bad guess can only fail."""

from collections.abc import Callable
from functools import reduce
from threading import RLock

import z3

from npu.passes.solvers.proof.encoding import Formula, Theory
from npu.passes.solvers.proof.terms import REDUCTIONS, ZERO, Term, add, expand, multiply, product, read, reduction

_Z3 = RLock()
"""All threads share z3's context, which takes one at a time. Formulas must also be freed while this is held."""


def prove(old: Term, new: Term) -> bool:
    """Whether, for all sizes and values, `new` is defined and equal to `old` wherever `old` is defined."""
    with _Z3:
        return _prove(old, new)


def _prove(old: Term, new: Term) -> bool:
    induction = _Induction()
    theory = induction.theory
    theory.facts += theory.conditions(old)
    induction.study(old)
    induction.study(new)
    defined = all(theory.implies(condition) for condition in theory.conditions(new))
    return defined and theory.implies(theory(old) == theory(new)) and theory.is_consistent()


def suspect_values(old: Term, new: Term) -> dict[str, float] | None:
    """A value for each input that may tell the two apart when every size is 1. It is only a lead, to be replayed."""
    with _Z3:
        return _differing_values(_at_size_one(old), _at_size_one(new))


def _differing_values(old: Term, new: Term) -> dict[str, float] | None:
    theory = Theory()
    goal = z3.And(theory(old) == theory(new), *theory.conditions(new))
    answer, solver = theory.search(*theory.conditions(old), z3.Not(goal))
    if answer != z3.sat:
        return None
    leaves = [part for part in (*old.walk(), *new.walk()) if part.op in ("read", "positive")]
    values = {leaf.label: solver.model().eval(theory(leaf), model_completion=True) for leaf in leaves}
    return {name: float(value.as_decimal(17).rstrip("?")) for name, value in values.items()}


def _at_size_one(term: Term) -> Term:
    args = tuple(map(_at_size_one, term.args))
    return args[0] if term.op in REDUCTIONS else Term(term.op, args, term.label)


class _Induction:
    def __init__(self) -> None:
        self.theory = Theory()
        self.studied: list[Term] = []

    def study(self, term: Term) -> None:
        """Learn what can be proved about the reductions in a term, innermost first."""
        for part in term.walk():
            if part.op in (*REDUCTIONS, "scan") and part not in self.studied:
                peers = [other for other in self.studied if (other.op, other.label) == (part.op, part.label)]
                self.studied.append(part)
                for other in peers:
                    self._match(part, other)
                if part.op == "sum":
                    self._split(part)
                    self._exchange(part)
                    self._induct([part], lambda total: self.theory(total) > 0)
                elif part.op != "scan":
                    self._peel(part)

    def _induct(self, reductions: list[Term], relation: Callable[..., Formula]) -> None:
        """The one trusted rule: a relation holds of reductions over one index if it holds of their first terms and
        survives taking in one more term each."""
        bodies = [each.args[0] for each in reductions]
        partial = [read(f"partial{i}") for i in range(len(reductions))]
        extended = [
            Term(REDUCTIONS[each.op], (p, body)) for each, p, body in zip(reductions, partial, bodies, strict=True)
        ]
        if self.theory.implies(relation(*bodies)) and self.theory.implies(relation(*extended), relation(*partial)):
            self.theory.facts.append(relation(*reductions))

    def _match(self, first: Term, second: Term) -> None:
        """Reductions, or scans, that take the same step from the same state stay equal."""
        if all(
            self.theory.implies(self.theory(a) == self.theory(b)) for a, b in zip(first.args, second.args, strict=True)
        ):
            self.theory.facts.append(self.theory(first) == self.theory(second))

    def _split(self, total: Term) -> None:
        """Guess that a sum is a combination of the sums of its body's monomials, less their constant factors."""
        index, scales, sums = total.label, [], []
        for factors, coefficient in expand(total.args[0]).items():
            scales.append(product(tuple(x for x in factors if index not in x.free), coefficient))
            sums.append(reduction("sum", index, product(tuple(x for x in factors if index in x.free))))
        if sums == [total]:
            return
        for part in sums:
            self.study(part)

        def relation(whole: Term, *parts: Term) -> Formula:
            return self.theory(whole) == self.theory(reduce(add, map(multiply, scales, parts), ZERO))

        self._induct([total, *sums], relation)

    def _peel(self, extreme: Term) -> None:
        """Guess that the outermost steps of the body, which apply constants, can wait until after the reduction."""
        body = core = extreme.args[0]
        index = extreme.label
        while core.op not in (*REDUCTIONS, "scan") and len(inner := [x for x in core.args if index in x.free]) == 1:
            core = inner[0]
        if core != body:
            self.study(plain := reduction(extreme.op, index, core))
            self._induct([extreme, plain], lambda a, b: self.theory(a) == self.theory(body.replace(core, b)))

    def _exchange(self, total: Term) -> None:
        """Guess that a sum of multiples of sums can be taken in the other order; the indices' names fix which.

        The induction is on the outer index. Its base and its step are claims about the inner sum alone.
        """
        monomials = expand(total.args[0])
        factors = next(iter(monomials), ())
        inner = next((x for x in factors if x.op == "sum" and x.label < total.label), None)
        if inner is None or len(monomials) > 1 or inner.label in total.args[0].free:
            return
        rest = list(factors)
        rest.remove(inner)
        term = product((*rest, inner.args[0]), monomials[factors])
        so_far = read("so_far", inner.label)
        base = prove(total.args[0], reduction("sum", inner.label, term))
        step = (
            add(reduction("sum", inner.label, so_far), total.args[0]),
            reduction("sum", inner.label, add(so_far, term)),
        )
        if base and prove(*step):
            self.study(exchanged := reduction("sum", inner.label, reduction("sum", total.label, term)))
            self.theory.facts.append(self.theory(total) == self.theory(exchanged))

"""The registry of canonicalization patterns, by operator class."""

from collections.abc import Callable
from functools import cache
from typing import Any, TypeAlias, TypeVar

from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue

from npu.dialects.nn.builder import Builder
from npu.dialects.nn.ops import ComputeOp
from npu.dialects.nn.patterns import Pattern
from npu.dialects.nn.simplify.folding import fold

Rule: TypeAlias = Callable[[Any, ComputeOp, Builder], SSAValue | None]
"""Takes an op's operator, the op and a builder. Gives a simpler value of the same type, or builds nothing."""

RuleT = TypeVar("RuleT", bound=Rule)
_RULES: dict[type, list[Rule]] = {}


def simplifies(*classes: type) -> Callable[[RuleT], RuleT]:
    """Register a rule for some operators and their subclasses."""

    def register(rule: RuleT) -> RuleT:
        for cls in classes:
            _RULES.setdefault(cls, []).append(rule)
        _rules_of.cache_clear()
        return rule

    return register


@cache
def _rules_of(cls: type) -> tuple[Rule, ...]:
    """Folding, then an operator's own rules, then those of its base classes."""
    return fold, *(rule for base in cls.__mro__ for rule in _RULES.get(base, ()))


@Pattern
def simplify(op: ComputeOp, build: Builder) -> SSAValue | None:
    """The ops of a kernel or a nuGraph stay as they are: each was chosen for what it costs on the chip."""
    if isinstance(op.parent_op(), FuncOp):
        operator = op.operator
        for rule in _rules_of(op.operator_class):
            if (value := rule(operator, op, build)) is not None:
                return value
    return None

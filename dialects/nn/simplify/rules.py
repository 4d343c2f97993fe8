"""The registry of simplification rules, by operator class."""

from collections.abc import Callable
from functools import cache
from typing import Any, TypeAlias, TypeVar

from xdsl.ir import SSAValue

from npu.dialects.nn.builder import Builder
from npu.dialects.nn.ops import ComputeOp

Rule: TypeAlias = Callable[[Any, ComputeOp, Builder], SSAValue | None]
"""Takes an op's operator, the op and a builder. Gives a simpler value of the same type, or builds nothing."""

RuleT = TypeVar("RuleT", bound=Rule)
_RULES: dict[type, list[Rule]] = {}


def simplifies(*classes: type) -> Callable[[RuleT], RuleT]:
    """Register a rule for some operators and their subclasses."""

    def register(rule: RuleT) -> RuleT:
        for cls in classes:
            _RULES.setdefault(cls, []).append(rule)
        rules_of.cache_clear()
        return rule

    return register


@cache
def rules_of(cls: type) -> tuple[Rule, ...]:
    """An operator's own rules, then those of its base classes."""
    return tuple(rule for base in cls.__mro__ for rule in _RULES.get(base, ()))

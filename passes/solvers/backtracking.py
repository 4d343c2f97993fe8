"""What the address search and the box search share: outcomes, budgets, restarts and recursion."""

from enum import Enum


class Outcome(Enum):
    FOUND = "found"
    IMPOSSIBLE = "impossible"
    """Proved: no budget would help."""
    NOT_FOUND = "not found"
    """The budget ran out first; a placement may or may not exist."""

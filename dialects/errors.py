"""The one exception that means "this input is rejected"; anything else is a fault of ours."""

import difflib
from collections.abc import Iterable

OUR_FAULT = "this is a fault in the compiler, not in your model; do not use the result, and please report it"
"""The end of a message about a compiled program that gives wrong values."""


class NpuError(Exception):
    """A rejected input. The message gives the cause and the way out; `place` is a file position or a node."""

    def __init__(self, message: str, place: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.place = place

    def __str__(self) -> str:
        return f"{self.place}: error: {self.message}" if self.place else f"error: {self.message}"


def suggest(word: str, choices: Iterable[str]) -> str:
    """The end of a message about an unknown name: the nearest choice, or else all of them."""
    names = sorted(choices)
    nearest = difflib.get_close_matches(word.lower(), names, n=1)
    if nearest:
        return f"did you mean '{nearest[0]}'?"
    return f"choose from {', '.join(names)}" if names else "there are none"

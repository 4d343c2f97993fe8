"""Finds the user's own node behind one that a rewrite made."""

import re
from collections.abc import Container


def users_name(name: str, names: Container[str]) -> str | None:
    """Ours are numbered after the node that they stand for, and onnxruntime adds a path."""
    while name and name not in names:
        name = match[1] if (match := re.fullmatch(r"(.+)(\.\d+|/[^/]*)", name, re.DOTALL)) else ""
    return name or None

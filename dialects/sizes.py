"""Byte counts and times as people write them. Every unit of size is binary, as on-chip memories are."""

import re
from fractions import Fraction

from npu.dialects.errors import NpuError

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
_UNITS = {"": 1, "k": KIB, "m": MIB, "g": GIB}
_SIZE = re.compile(r"([0-9]{1,20}(?:\.[0-9]{1,20})?)\s*(?:([kmg])i?)?b?", re.IGNORECASE | re.ASCII)


def round_up(number: int, unit: int) -> int:
    return -(-number // unit) * unit


def parse_size(text: str | int) -> int:
    """The bytes in `2MiB`, `2M`, `2 MB`, `512k`, `1.5MiB` or `2097152`. A fraction of a byte is dropped."""
    match = _SIZE.fullmatch(str(text).strip())
    if match is None:
        raise NpuError(f"{text!r} is not a size; write it like 2MiB, 512KiB or 2097152")
    number, unit = match.groups(default="")
    if "." in number and not unit:
        raise NpuError(f"{text!r} is not a whole number of bytes; give it a unit, as in {number}MiB")
    return int(Fraction(number) * _UNITS[unit.lower()])


def format_size(count: int) -> str:
    """A size for people, to two decimals: `512 B`, `2 MiB`, `1.5 MiB`."""
    for unit, name in ((GIB, "GiB"), (MIB, "MiB"), (KIB, "KiB")):
        if abs(count) >= unit:
            return f"{count / unit:.2f}".rstrip("0").rstrip(".") + f" {name}"
    return f"{count} B"


def format_seconds(seconds: float) -> str:
    """A time for people, to three digits: `250 us`, `1.53 ms`."""
    seconds = float(f"{seconds:.3g}")
    unit, name = (1, "s") if seconds >= 1 else (1e-3, "ms") if seconds >= 1e-3 else (1e-6, "us")
    return f"{seconds / unit:g} {name}"

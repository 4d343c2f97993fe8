"""Chips from TOML files: ours, by name, and a user's, by path."""

import re
import tomllib
from functools import cache
from pathlib import Path
from typing import Any

from npu.dialects.encoding import decode_text
from npu.dialects.errors import NpuError, suggest
from npu.dialects.target.base import Target
from npu.dialects.target.chip import Chip
from npu.dialects.target.families import absent_keys, family_of, target_from

_FOLDER = Path(__file__).with_name("chips")
_PART_NUMBER = re.compile(r"[a-z]{2,3}\d{4}p?")


@cache
def _builtin_names() -> tuple[str, ...]:
    return tuple(sorted(path.stem for path in _FOLDER.glob("*.toml")))


def builtin_targets() -> list[Target]:
    """The chips that have a name, in alphabetical order."""
    return [load_target(name) for name in _builtin_names()]


def builtin_chips() -> list[Chip]:
    """The Hexagon chips among them."""
    return [target for target in builtin_targets() if isinstance(target, Chip)]


def load_target(target: str | Path) -> Target:
    """The chip with this name, or the one that the TOML file at this path describes."""
    path = Path(target)
    if isinstance(target, str) and path.name == target and not path.suffix:
        path = _builtin_path(target)
    try:
        return target_from(_read_figures(path))
    except NpuError as error:
        raise NpuError(error.message, error.place or str(path)) from None


def load_chip(target: str | Path) -> Chip:
    """The same, where only a Hexagon chip will do."""
    found = load_target(target)
    if not isinstance(found, Chip):
        raise NpuError(f"{found.name} is no Hexagon chip, and this needs one, such as {Chip.EXAMPLE}")
    return found


def _builtin_path(name: str, place: str | None = None) -> Path:
    names, key = _builtin_names(), name.lower()
    if key not in names:
        raise NpuError(f"unknown target {name!r}; {_hint(key, names)}", place)
    return _FOLDER / f"{key}.toml"


def _hint(name: str, names: tuple[str, ...]) -> str:
    """Part numbers that differ in a digit are different chips, so only swapped characters count as a slip in one."""
    if not _PART_NUMBER.fullmatch(name):
        return suggest(name, names)
    if slips := [known for known in names if sorted(known.rstrip("p")) == sorted(name.rstrip("p"))]:
        return suggest(name, slips)
    return (
        "`npu targets` lists the chips that have a name. For another, write a TOML file that sets `base` to one of "
        "the same Hexagon version, and `vtcm_bytes` to its own VTCM"
    )


def _read_figures(path: Path) -> dict[str, Any]:
    """The file's figures under flat keys, on top of those of its base. The name defaults to the file's."""
    figures: dict[str, Any] = {"name": path.stem}
    for key, value in _read_toml(path).items():
        figures |= {f"{key}.{inner}": value[inner] for inner in value} if isinstance(value, dict) else {key: value}
    if "base" in figures:
        figures = _read_figures(_builtin_path(str(figures.pop("base")), str(path))) | figures
    kind = family_of(figures)
    keys = (*kind.keys(), "base")
    for key in figures:
        if key not in keys:
            raise NpuError(f"unknown key {key!r}; {suggest(key, keys)}", str(path))
    if absent := ", ".join(absent_keys(figures)):
        raise NpuError(f'the chip lacks {absent}; add them, or start from `base = "{kind.EXAMPLE}"`', str(path))
    return figures


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(decode_text(path.read_bytes()))
    except OSError as error:
        raise NpuError(f"cannot read the chip's file: {error.strerror}", str(path)) from None
    except UnicodeDecodeError:
        raise NpuError("a chip's file must be UTF-8 text", str(path)) from None
    except (ValueError, RecursionError) as error:
        raise NpuError(f"not valid TOML: {error}", str(path)) from None

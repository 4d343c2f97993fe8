"""Chips from TOML files: ours, by name, and a user's, by path."""

import tomllib
from functools import cache
from pathlib import Path
from typing import Any

from npu.dialects.errors import NpuError, suggest
from npu.dialects.target.chip import KEYS, Chip, chip_from

_FOLDER = Path(__file__).with_name("chips")
_WITHOUT_BACK_END = {
    "m1": "the Apple Neural Engine",
    "m3": "the Apple Neural Engine",
    "trn1": "AWS Trainium",
    "trn2": "AWS Trainium",
}


@cache
def _builtin_names() -> tuple[str, ...]:
    return tuple(sorted(path.stem for path in _FOLDER.glob("*.toml")))


def builtin_chips() -> list[Chip]:
    """The chips that have a name, in alphabetical order."""
    return [load_chip(name) for name in _builtin_names()]


def load_chip(target: str | Path) -> Chip:
    """The chip with this name, or the one that the TOML file at this path describes."""
    path = Path(target)
    if isinstance(target, str) and path.name == target and not path.suffix:
        path = _builtin_path(target)
    figures = _read_figures(path)
    try:
        return chip_from(figures)
    except NpuError as error:
        raise NpuError(error.message, str(path)) from None


def _builtin_path(name: str, place: str | None = None) -> Path:
    names, key = _builtin_names(), name.lower()
    if key in _WITHOUT_BACK_END:
        raise NpuError(f"{key} is {_WITHOUT_BACK_END[key]}, which has no back end yet; {suggest('', names)}", place)
    if key not in names:
        raise NpuError(f"unknown target {name!r}; {suggest(name, names)}", place)
    return _FOLDER / f"{key}.toml"


def _read_figures(path: Path) -> dict[str, Any]:
    """The file's figures under flat keys, on top of those of its base. The name defaults to the file's."""
    figures: dict[str, Any] = {"name": path.stem}
    for key, value in _read_toml(path).items():
        figures |= {f"{key}.{inner}": value[inner] for inner in value} if isinstance(value, dict) else {key: value}
    for key in figures:
        if key not in (*KEYS, "base"):
            raise NpuError(f"unknown key {key!r}; {suggest(key, (*KEYS, 'base'))}", str(path))
    if "base" in figures:
        base = _builtin_path(str(figures.pop("base")), str(path))
        return _read_figures(base) | figures
    if absent := [key for key in KEYS if key not in figures and key != "capacity_bytes"]:
        raise NpuError(f'the chip lacks {", ".join(absent)}; add them, or start from `base = "sm8650"`', str(path))
    return figures


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise NpuError(f"cannot read the chip's file: {error.strerror}", str(path)) from None
    except UnicodeDecodeError:
        raise NpuError("a chip's file must be UTF-8 text", str(path)) from None
    except (ValueError, RecursionError) as error:
        raise NpuError(f"not valid TOML: {error}", str(path)) from None

"""What other packages offer through xDSL's entry point `xdsl.universe`."""

import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import TypeVar

from xdsl.universe import Universe
from xdsl.utils.exceptions import DiagnosticException

from npu.dialects.errors import NpuError

T = TypeVar("T")
_NOT_PLUGINS = ("npu", "xdsl")


@cache
def plugin_points() -> list[EntryPoint]:
    found = (point for point in entry_points(group="xdsl.universe") if package_of(point) not in _NOT_PLUGINS)
    return sorted(found, key=lambda point: point.name)


def package_of(point: EntryPoint) -> str:
    return point.module.partition(".")[0]


@cache
def universes() -> dict[str, Universe]:
    """By the names of their entry points, and in that order."""
    found = {}
    for point in plugin_points():
        way_out = f"mend or uninstall {point.dist.name if point.dist else package_of(point)}"
        with blaming(f"the plug-in '{point.name}' cannot be loaded", way_out):
            found[point.name] = point.load()
            if not isinstance(found[point.name], Universe):
                raise NpuError(f"{point.value} is not a Plugin, nor an xDSL Universe")
    return found


def offered(kind: str, table: Callable[[Universe], Mapping[str, T]], ours: Collection[str] = ()) -> dict[str, T]:
    """The entries of every plug-in's `table`. No name may be given twice."""
    owners, found = dict.fromkeys(ours, "npu-opt"), {}
    for plugin, universe in universes().items():
        for name, value in table(universe).items():
            if name in owners:
                raise NpuError(f"{owners[name]} and the plug-in '{plugin}' both have the {kind} '{name}'; rename one")
            owners[name], found[name] = f"the plug-in '{plugin}'", value
    return found


@contextmanager
def blaming(what: str, way_out: str) -> Iterator[None]:
    """Within this runs a plug-in's code, whose faults must not be reported as ours."""
    try:
        yield
    except NpuError as error:
        if type(error) is not NpuError or error.place:
            raise  # it points at an op or a line
        raise NpuError(f"{what}: {error.message}") from None
    except DiagnosticException as error:
        raise NpuError(f"{what}: {error}") from None
    except Exception as error:
        if sys.flags.dev_mode:
            raise
        cause = f"{type(error).__name__}: {error}"
        raise NpuError(f"{what}: {cause}; {way_out} (PYTHONDEVMODE=1 prints the traceback)") from error

"""Pass pipelines: MLIR's text for them, and running them.

    pipeline ::= element (`,` element)*
    element  ::= anchor `(` pipeline? `)` | name (`{` options `}`)?

Every pass works on all the functions of a module, so anchors only group and a pipeline is a flat list.
"""

import gc
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TypeAlias

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from npu.dialects.context import NpuContext
from npu.dialects.errors import NpuError, suggest
from npu.dialects.ir import OpError
from npu.dialects.universes import blaming
from npu.dialects.verify import verify as verify_module
from npu.passes.levels import LevelTracker
from npu.passes.options import QUOTED, configure, format_options
from npu.passes.plugins import with_places
from npu.passes.registry import PASSES, load_pass, pass_names

NamedPipelines: TypeAlias = Mapping[str, type]
"""Frozen dataclasses whose fields are options, each with a method `passes() -> list[ModulePass]`."""
Hook: TypeAlias = Callable[[ModulePass], object]

_ANCHORS = ("builtin.module", "func.func", "any")
_ELEMENT = re.compile(rf"""([\w.-]+)\s*(?:(\()|\{{((?:{QUOTED}|[^{{}}"'])*)\}})?\s*""", re.DOTALL)


def expand(name: str, options: str = "", named_pipelines: NamedPipelines | None = None) -> list[ModulePass]:
    """The passes that one name stands for."""
    named_pipelines = named_pipelines or {}
    if name in named_pipelines:
        return with_places(configure(named_pipelines[name], name, options), named_pipelines)
    if name not in pass_names():
        raise NpuError(f"unknown pass '{name}'; {suggest(name, [*pass_names(), *named_pipelines])}")
    return [configure(load_pass(name), name, options)]


def parse_pipeline(text: str, named_pipelines: NamedPipelines | None = None) -> list[ModulePass]:
    passes: list[ModulePass] = []
    rest, depth = text.strip(), 0

    def malformed(expected: str) -> NpuError:
        return NpuError(f"the pass pipeline needs {expected} " + (f"before {rest!r}" if rest else "at its end"))

    while rest:
        element = _ELEMENT.match(rest)
        if element is None:
            raise malformed("the name of a pass")
        name, opens, options = element.groups(default="")
        rest = rest[element.end() :]
        if not opens:
            passes += expand(name, options, named_pipelines)
        elif name not in _ANCHORS:
            hint = f"write its options as {name}{{key=value}}" if name in pass_names() else suggest(name, _ANCHORS)
            raise NpuError(f"passes cannot be nested under '{name}'; {hint}")
        else:
            depth += 1
            if not rest.startswith(")"):
                continue
        while depth and rest.startswith(")"):
            rest, depth = rest[1:].lstrip(), depth - 1
        if rest.startswith("{"):
            raise NpuError(f"the options of '{name}' have an unmatched brace or quote: {rest!r}")
        if rest and not rest.startswith(","):
            raise malformed("a ','")
        rest = rest[1:].lstrip()
    if depth:
        raise malformed("a ')'")
    return passes


def format_pass(step: ModulePass) -> str:
    options = format_options(step)
    return f"{step.name}{{{options}}}" if options else step.name


def format_pipeline(passes: Sequence[ModulePass]) -> str:
    return f"builtin.module({','.join(map(format_pass, passes))})"


@contextmanager
def paused_gc() -> Iterator[None]:
    """IR is a large web of live objects, which Python's cycle collector would scan again and again in vain."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def run_pipeline(
    module: ModuleOp,
    passes: Sequence[ModulePass],
    *,
    verify: bool = False,
    before: Hook | None = None,
    after: Hook | None = None,
) -> None:
    """Apply the passes in place. With `verify`, the module is checked between each pass and its `after` hook."""
    context, levels = NpuContext(), LevelTracker(module, passes)
    with paused_gc():
        for position, step in enumerate(passes):
            if levels.skips(position, step):
                continue
            if before:
                before(step)
            levels.admit(step)
            with _answering_for(step):
                step.apply(context, module)
            if verify:
                _verify_after(step, module)
            if after:
                after(step)


def _answering_for(step: ModulePass) -> AbstractContextManager[None]:
    if step.name in PASSES or step.name not in pass_names():
        return nullcontext()
    return blaming(f"the pass {step.name} failed", f"this is a fault in the plug-in {type(step).__module__}")


def _verify_after(step: ModulePass, module: ModuleOp) -> None:
    try:
        verify_module(module)
    except OpError as error:
        raise OpError(error.op, f"{step.name} left invalid IR: {error.message}") from None

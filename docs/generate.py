"""Writes the pages under docs/reference/ from the code: `uv run python docs/generate.py`. A test holds them current."""

import inspect
from collections.abc import Iterator
from dataclasses import MISSING, fields
from pathlib import Path
from typing import Literal, get_args, get_origin

import npu.compiler.frontends.onnx.ops  # noqa: F401 (fills the table)
from npu.compiler.frontends.onnx.table import CONVERTERS
from npu.compiler.pipelines import PIPELINES
from npu.dialects.context import DIALECTS, NpuContext
from npu.passes.options import describe, format_value, options_of
from npu.passes.registry import PASSES, load_pass
from npu.passes.upstream.scalars import SCALAR_OPS
from npu.passes.upstream.structured import STRUCTURED_OPS
from npu.passes.upstream.tensors import TENSOR_OPS

NOTICE = "This page is written from the code by `docs/generate.py`."


def summary(thing: object) -> str:
    """The first paragraph of a docstring that somebody wrote; a dataclass is given its signature for one."""
    text = inspect.cleandoc(vars(thing).get("__doc__") or "")
    return "" if text.startswith(f"{thing.__name__}(") else " ".join(text.partition("\n\n")[0].split())


def table(header: str, rows: list[tuple[str, ...]]) -> Iterator[str]:
    yield f"| {header} |\n|{'---|' * (header.count('|') + 1)}"
    for row in rows:
        yield "| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |"
    yield ""


def code(words: object) -> str:
    return ", ".join(f"`{word}`" for word in words)


def passes() -> Iterator[str]:
    def row(name: str, cls: type) -> tuple[str, ...]:
        options = [
            f"{key}=<{describe(option.kind)}>"
            if option.default in (None, (), MISSING)
            else f"{key}={format_value(option.default)}"
            for key, option in options_of(cls).items()
        ]
        return f"`{name}`", summary(cls), code(options)

    yield f"# Passes\n\n{NOTICE} Options are shown with their defaults.\n"
    yield from table("Pass | What it does | Options", [row(name, load_pass(name)) for name in PASSES])
    yield "## Pipelines\n"
    yield from table("Pipeline | What it does | Options", [row(*entry) for entry in PIPELINES.items()])
    for name, cls in PIPELINES.items():
        yield f"`{name}` runs {code(step.name for step in cls().passes())}.\n"


def ops() -> Iterator[str]:
    def row(op: type) -> tuple[str, ...]:
        operator = getattr(op, "operator_class", None)
        clauses = [keyword for keyword in getattr(op, "clauses", ()) if keyword != "writes"]
        return (
            f"`{op.name}`",
            code([x.name for x in fields(operator)] if operator else clauses),
            summary(operator or op),
        )

    yield f"# Ops\n\n{NOTICE} `tests/lit/dialects/` has an example of each.\n"
    for name in DIALECTS:
        if rows := sorted(map(row, NpuContext().get_dialect(name).operations)):
            yield f"## `{name}`\n"
            yield from table("Op | Parameters | Notes", rows)


def operators() -> Iterator[str]:
    def modes(converter: object) -> str:
        parameters = converter.signature.parameters.values()
        limited = [(x.name, get_args(x.annotation)) for x in parameters if get_origin(x.annotation) is Literal]
        return "; ".join(f"`{name}`: {', '.join(map(str, values))}" for name, values in limited)

    yield f"# Operators that can be imported\n\n{NOTICE}\n\n## ONNX\n"
    yield "These have converters. [Importing ONNX](../onnx.md) says what else is accepted, and gives the limits.\n"
    yield code(name for name in sorted(CONVERTERS) if not modes(CONVERTERS[name])) + "\n"
    limited = [(f"`{name}`", modes(each)) for name, each in sorted(CONVERTERS.items()) if modes(each)]
    yield from table("Operator | Accepted values", limited)
    yield "## Upstream MLIR\n\nBeside the ops that [Upstream MLIR](../upstream.md) names:\n"
    yield code(sorted([*SCALAR_OPS, *STRUCTURED_OPS, *TENSOR_OPS])) + "\n"


def pages() -> dict[Path, str]:
    folder = Path(__file__).with_name("reference")
    return {folder / f"{page.__name__}.md": "\n".join(page()) for page in (passes, ops, operators)}


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text)

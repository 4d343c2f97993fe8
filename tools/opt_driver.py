"""What `npu-opt` does once its flags are read."""

import argparse
import inspect
import re
import sys
import time
from collections.abc import Sequence
from dataclasses import MISSING

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from npu.compiler.pipelines import PIPELINES
from npu.compiler.text.expectations import mismatches
from npu.compiler.text.modules import Source, SourceError, find_weights, print_module, write_text
from npu.dialects.errors import NpuError
from npu.passes.levels import levels_of
from npu.passes.options import describe, format_value, options_of
from npu.passes.pipeline import format_pipeline, run_pipeline
from npu.passes.registry import PASSES, load_pass

SPLIT_MARKER = "// -----"
_SPLIT = re.compile(rf"^[ \t]*{SPLIT_MARKER}[ \t\r]*$", re.MULTILINE)
_MAX_EXCERPT = 160


class Stopwatch:
    """Charges the wall time since the last lap to a name."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = {}
        self._last = time.perf_counter()

    def lap(self, name: str) -> None:
        last, self._last = self._last, time.perf_counter()
        self.seconds[name] = self.seconds.get(name, 0.0) + self._last - last

    def report(self) -> str:
        total = sum(self.seconds.values())
        rule = f"==={'-' * 73}==="
        rows = [
            f"  {seconds:8.4f} ({seconds / (total or 1):6.1%})  {name}"
            for name, seconds in [*self.seconds.items(), ("Total", total)]
        ]
        head = [rule, "... Execution time report ...".center(len(rule)).rstrip(), rule]
        return "\n".join(
            [*head, f"  Total Execution Time: {total:.4f} seconds", "", "  ----Wall Time----  ----Name----", *rows]
        )


class Driver:
    def __init__(self, flags: argparse.Namespace, passes: Sequence[ModulePass]) -> None:
        self.flags, self.passes = flags, passes
        self.weights = find_weights(None if flags.input == "-" else flags.input, flags.weights)
        self.stopwatch = Stopwatch()

    def run(self) -> bool:
        """Whether all went well. A bad part of a split input does not stop the others, but no file is written."""
        if self.flags.dump_pass_pipeline:
            _note(format_pipeline(self.passes))
        outcomes = [self._process(part) for part in self._read()]
        modules = [module for module, _ in outcomes if module is not None]
        succeeded = all(as_expected for _, as_expected in outcomes)
        text = f"{SPLIT_MARKER}\n".join("" if module is None else self._print(module) for module, _ in outcomes)
        if self.flags.output == "-":
            sys.stdout.write(text)
        elif succeeded:
            write_text(text, modules, self.flags.output)
        self.stopwatch.lap("Output")
        if self.flags.mlir_timing:
            _note(self.stopwatch.report())
        return succeeded

    def _read(self) -> list[Source]:
        if self.flags.input != "-":
            source = Source.read(self.flags.input)
        else:
            if sys.stdin.isatty():
                _note("(reading IR from standard input; end it with Ctrl-D, or see npu-opt --help)")
            source = Source.decode(sys.stdin.buffer.read(), "<stdin>")
        if not self.flags.split_input_file:
            return [source]
        parts, line = [], 1
        for text in _SPLIT.split(source.text):
            parts.append(Source(text, source.name, line))
            line += text.count("\n")
        return parts

    def _process(self, source: Source) -> tuple[ModuleOp | None, bool]:
        """The transformed module unless it was rejected, and whether that outcome is the one wanted."""
        module, error = None, None
        try:
            module = self._transform(source)
        except NpuError as rejection:
            error = rejection
        problems = mismatches(source, error) if self.flags.verify_diagnostics else [error] if error else []
        for problem in problems:
            _note(f"{problem}{_excerpt(source, problem)}")
        return module, not problems

    def _transform(self, source: Source) -> ModuleOp:
        module = source.parse(self.weights, self.flags.allow_unregistered_dialect)
        self.stopwatch.lap("Parser")

        def dump(when: str, step: ModulePass) -> None:
            _note(f"// -----// IR Dump {when} {type(step).__name__} ({step.name}) //----- //\n{self._print(module)}")
            self.stopwatch.lap("Output")

        def before(step: ModulePass) -> None:
            if self.flags.mlir_print_ir_before_all:
                dump("Before", step)

        def after(step: ModulePass) -> None:
            self.stopwatch.lap(step.name)
            if self.flags.mlir_print_ir_after_all:
                dump("After", step)

        try:
            with source.locating_errors():
                run_pipeline(module, self.passes, verify=True, before=before, after=after)
        except NpuError as error:
            raise error if error.place else source.error_on(module, error.message) from None
        return module

    def _print(self, module: ModuleOp) -> str:
        return print_module(module, self.flags.mlir_print_op_generic, self.flags.mlir_print_debuginfo)


def _note(text: str) -> None:
    print(text, file=sys.stderr)


def _excerpt(source: Source, error: NpuError) -> str:
    """The line that an error points into, cut to a readable length, with a caret under the column."""
    if not isinstance(error, SourceError):
        return ""
    line = source.text.split("\n")[error.line - source.first_line]
    start = max(0, error.column - _MAX_EXCERPT // 2) if len(line) > _MAX_EXCERPT else 0
    shown = "".join(char if char.isprintable() else " " for char in line[start : start + _MAX_EXCERPT]).rstrip()
    return f"\n{shown}\n{'^':>{error.column - start}}" if shown else ""


def list_passes() -> str:
    sections = {"Passes:": {name: load_pass(name) for name in PASSES}, "Named pipelines:": PIPELINES}
    width = max(map(len, [*PASSES, *PIPELINES]))
    lines = []
    for title, classes in sections.items():
        lines.append(title)
        for name, cls in classes.items():
            summary = " ".join((inspect.getdoc(cls) or "").partition("\n\n")[0].split())
            lines.append(f"  {name:{width}}  {summary}")
            if name in PASSES:
                lines.append(f"  {'':{width}}    level: {levels_of(cls)}")
            for key, option in options_of(cls).items():
                default = "" if option.default in (None, (), MISSING) else f" (default {format_value(option.default)})"
                lines.append(f"  {'':{width}}    {key}=<{describe(option.kind)}>{default}")
    return "\n".join(lines)

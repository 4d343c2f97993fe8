"""What `npu-opt` does once its flags are read."""

import argparse
import inspect
import re
import sys
from collections.abc import Sequence
from dataclasses import MISSING
from itertools import product
from pathlib import Path

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from npu.compiler.pipelines import PIPELINES
from npu.compiler.storage.files import require_distinct
from npu.compiler.storage.weights import stored_constants
from npu.compiler.text.elision import elided
from npu.compiler.text.expectations import mismatches
from npu.compiler.text.modules import Source, SourceError, embedded_weights, find_weights, print_module, write_text
from npu.compiler.text.resources import OURS, WEIGHTS, Resources
from npu.dialects.errors import NpuError
from npu.dialects.ir import OpError
from npu.passes.levels import levels_of
from npu.passes.options import describe, format_value, options_of
from npu.passes.pipeline import format_pipeline, parse_pipeline, run_pipeline
from npu.passes.registry import load_pass, pass_names
from npu.tools.opt_instruments import CrashReproducer, IrDumps, Statistics, Stopwatch, note, write_reproducer

SPLIT_MARKER = "// -----"
_SPLIT = re.compile(rf"^[ \t]*{SPLIT_MARKER}[ \t\r]*$", re.MULTILINE)
_MAX_EXCERPT = 160
_NO_WEIGHTS = (
    "the IR on standard input came without its weights; "
    "give --embed-weights to the npu-opt that printed it, or --weights FILE to this one"
)


class Driver:
    def __init__(self, flags: argparse.Namespace, passes: Sequence[ModulePass]) -> None:
        self.flags, self.passes = flags, passes
        self.weights = find_weights(None if flags.input == "-" else flags.input, flags.weights)
        self.stopwatch = Stopwatch()
        self.instruments = [IrDumps(flags, self._print), *([Statistics()] if flags.mlir_pass_statistics else [])]
        for path in filter(None, (flags.mlir_generate_reproducer, flags.mlir_pass_pipeline_crash_reproducer)):
            require_distinct(Path(path), [flags.input, flags.output, flags.weights, flags.inputs])

    def run(self) -> bool:
        """Whether all went well. A bad part of a split input does not stop the others, but no file is written."""
        if self.flags.dump_pass_pipeline:
            note(format_pipeline(self.passes))
        outcomes = [self._process(part) for part in self._read()]
        modules = [module for module, _ in outcomes if module is not None]
        succeeded = all(as_expected for _, as_expected in outcomes)
        text = f"{SPLIT_MARKER}\n".join("" if module is None else self._output(module) for module, _ in outcomes)
        if self.flags.output == "-":
            sys.stdout.write(text)
        elif succeeded:
            write_text(text, [] if self.flags.embed_weights else modules, self.flags.output)
        self.stopwatch.lap("Output")
        for instrument in self.instruments:
            instrument.report()
        if self.flags.mlir_timing:
            self.stopwatch.report()
        return succeeded

    def _read(self) -> list[Source]:
        if self.flags.input != "-":
            source = Source.read(self.flags.input)
        else:
            if sys.stdin.isatty():
                note("(reading IR from standard input; end it with Ctrl-D, or see npu-opt --help)")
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
            note(f"{problem}{_excerpt(source, problem)}")
        return module, not problems

    def _transform(self, source: Source) -> ModuleOp:
        flags = self.flags
        module = source.parse(self.weights, flags.allow_unregistered_dialect)
        self.stopwatch.lap("Parser")
        if flags.input == "-" and self.passes and _lacks_weights(source, module, flags.weights):
            note(f"npu-opt: warning: {_NO_WEIGHTS}")
        try:
            with source.locating_errors():
                passes = [*(_reproducer_passes(source) if flags.run_reproducer else ()), *self.passes]
                if flags.mlir_generate_reproducer:
                    write_reproducer(module, passes, flags.mlir_generate_reproducer)
                self._verify_roundtrip(module)
                self._run(source, module, passes)
                if passes:
                    self._verify_roundtrip(module)
        except NpuError as error:
            raise error if error.place else source.error_on(module, error.message) from None
        return module

    def _run(self, source: Source, module: ModuleOp, passes: Sequence[ModulePass]) -> None:
        flags, instruments, running, check = self.flags, list(self.instruments), list[ModulePass](), None
        if path := flags.mlir_pass_pipeline_crash_reproducer:
            instruments.append(CrashReproducer(path, passes, flags.mlir_pass_pipeline_local_reproducer))
        if flags.check_each:
            from npu.compiler.workflows.check_each import ValueCheck

            check = ValueCheck(module, source.inputs(flags.inputs))

        def before(step: ModulePass) -> None:
            running[:] = [step]
            for instrument in instruments:
                instrument.before(step, module)
            self.stopwatch.lap("Instruments")

        def after(step: ModulePass) -> None:
            self.stopwatch.lap(step.name)
            if check:
                check.after(step, module)
            running.clear()
            for instrument in instruments:
                instrument.after(step, module)
            self.stopwatch.lap("Instruments")

        try:
            run_pipeline(module, passes, verify=flags.verify_each, before=before, after=after)
        except Exception:
            for step, instrument in product(running, reversed(instruments)):
                instrument.failed(step, module)
            raise
        if check:
            check.finish()

    def _verify_roundtrip(self, module: ModuleOp) -> None:
        for generic in (False, True) if self.flags.verify_roundtrip else ():
            text, form = print_module(module, generic, True), "generic" if generic else "custom"
            try:
                again = Source(text, form).parse(allow_unregistered=self.flags.allow_unregistered_dialect)
            except NpuError as error:
                raise OpError(module, f"the IR does not read back from its {form} form: {error}") from None
            if print_module(again, True, True) != print_module(module, True, True):
                raise OpError(module, f"the IR reads back differently from its {form} form")

    def _print(self, module: ModuleOp, resources: Resources | None = None) -> str:
        if (most := self.flags.mlir_elide_elementsattrs_if_larger) is not None:
            module = elided(module, most)
        return print_module(module, self.flags.mlir_print_op_generic, self.flags.mlir_print_debuginfo, resources)

    def _output(self, module: ModuleOp) -> str:
        return self._print(module, {OURS: embedded_weights(module)} if self.flags.embed_weights else {})


def _lacks_weights(source: Source, module: ModuleOp, weights: str | None) -> bool:
    return weights is None and WEIGHTS not in source.resources.get(OURS, {}) and bool(stored_constants([module]))


def _reproducer_passes(source: Source) -> list[ModulePass]:
    pipeline = source.resources.get("mlir_reproducer", {}).get("pipeline")
    if not isinstance(pipeline, str):
        raise NpuError("this is no reproducer; write one with --mlir-pass-pipeline-crash-reproducer=FILE")
    return parse_pipeline(pipeline, PIPELINES)


def _excerpt(source: Source, error: NpuError) -> str:
    """The line that an error points into, cut to a readable length, with a caret under the column."""
    if not isinstance(error, SourceError):
        return ""
    line = source.text.split("\n")[error.line - source.first_line]
    start = max(0, error.column - _MAX_EXCERPT // 2) if len(line) > _MAX_EXCERPT else 0
    shown = "".join(char if char.isprintable() else " " for char in line[start : start + _MAX_EXCERPT]).rstrip()
    return f"\n{shown}\n{'^':>{error.column - start}}" if shown else ""


def list_passes() -> str:
    sections = {"Passes:": {name: load_pass(name) for name in pass_names()}, "Named pipelines:": PIPELINES}
    width = max(map(len, [*pass_names(), *PIPELINES]))
    lines = []
    for title, classes in sections.items():
        lines.append(title)
        for name, cls in classes.items():
            summary = " ".join((inspect.getdoc(cls) or "").partition("\n\n")[0].split())
            lines.append(f"  {name:{width}}  {summary}")
            if name in pass_names():
                lines.append(f"  {'':{width}}    level: {levels_of(cls)}")
            for key, option in options_of(cls).items():
                default = "" if option.default in (None, (), MISSING) else f" (default {format_value(option.default)})"
                lines.append(f"  {'':{width}}    {key}=<{describe(option.kind)}>{default}")
    return "\n".join(lines)

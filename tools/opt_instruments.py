"""What `npu-opt` can do around each pass, as MLIR's pass instrumentations do."""

import argparse
import sys
import time
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from npu.compiler.storage.files import write_folder
from npu.compiler.text.modules import print_module, write_text
from npu.dialects.errors import NpuError
from npu.passes.generic.print_op_stats import count_ops
from npu.passes.pipeline import format_pipeline


class Instrument:
    def before(self, step: ModulePass, module: ModuleOp) -> None: ...

    def after(self, step: ModulePass, module: ModuleOp) -> None: ...

    def failed(self, step: ModulePass, module: ModuleOp) -> None: ...

    def report(self) -> None:
        """Once all the input is done."""


def note(text: str) -> None:
    print(text, file=sys.stderr)


def _banner(title: str) -> list[str]:
    rule = f"==={'-' * 73}==="
    return [rule, f"... {title} ...".center(len(rule)).rstrip(), rule]


class Stopwatch:
    """Charges the wall time since the last lap to a name."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = {}
        self._last = time.perf_counter()

    def lap(self, name: str) -> None:
        last, self._last = self._last, time.perf_counter()
        self.seconds[name] = self.seconds.get(name, 0.0) + self._last - last

    def report(self) -> None:
        total = sum(self.seconds.values())
        rows = [
            f"  {seconds:8.4f} ({seconds / (total or 1):6.1%})  {name}"
            for name, seconds in [*self.seconds.items(), ("Total", total)]
        ]
        head = [f"  Total Execution Time: {total:.4f} seconds", "", "  ----Wall Time----  ----Name----"]
        note("\n".join([*_banner("Execution time report"), *head, *rows]))


class Statistics(Instrument):
    """The change that each pass makes to the number of ops of each name."""

    def __init__(self) -> None:
        self.lines = _banner("Pass statistics report")
        self.counts = Counter[str]()

    def before(self, step: ModulePass, module: ModuleOp) -> None:
        self.counts = count_ops(module)

    def after(self, step: ModulePass, module: ModuleOp) -> None:
        counts = count_ops(module)
        self.lines.append(f"{type(step).__name__} ({step.name})")
        for change, what in ((counts - self.counts, "added"), (self.counts - counts, "removed")):
            self.lines += [f"  (S) {count:5} {name} {what}" for name, count in sorted(change.items())]

    def report(self) -> None:
        note("\n".join(self.lines))


class IrDumps(Instrument):
    """The `--mlir-print-ir-*` flags."""

    def __init__(self, flags: argparse.Namespace, text_of: Callable[[ModuleOp], str]) -> None:
        self.flags, self.text_of = flags, text_of
        self.earlier = ""
        self.count = 0

    def _follows(self, step: ModulePass) -> bool:
        """`-after-change` and `-after-failure` narrow `-after=` and `-after-all`, and alone apply to every pass."""
        flags = self.flags
        every = flags.mlir_print_ir_after_change or flags.mlir_print_ir_after_failure
        named = flags.mlir_print_ir_after
        return bool(flags.mlir_print_ir_after_all or (step.name in named if named else every))

    def before(self, step: ModulePass, module: ModuleOp) -> None:
        if self.flags.mlir_print_ir_before_all or step.name in self.flags.mlir_print_ir_before:
            self._dump("Before", step, self.text_of(module))
        if self.flags.mlir_print_ir_after_change and self._follows(step):
            self.earlier = print_module(module)

    def after(self, step: ModulePass, module: ModuleOp) -> None:
        if not self._follows(step) or self.flags.mlir_print_ir_after_failure:
            return
        if not (self.flags.mlir_print_ir_after_change and print_module(module) == self.earlier):
            self._dump("After", step, self.text_of(module))

    def failed(self, step: ModulePass, module: ModuleOp) -> None:
        if self._follows(step):
            # Custom syntax takes for granted that the ops verify.
            self._dump("After", step, print_module(module, True, self.flags.mlir_print_debuginfo), " Failed")

    def _dump(self, when: str, step: ModulePass, text: str, outcome: str = "") -> None:
        text = f"// -----// IR Dump {when} {type(step).__name__}{outcome} ({step.name}) //----- //\n{text}"
        if root := self.flags.mlir_print_ir_tree_dir:
            write_folder(Path(root, "builtin_module_no-symbol-name"), {f"{self.count}_{step.name}.mlir": text})
            self.count += 1
        else:
            note(text)


class CrashReproducer(Instrument):
    """Keeps the input of the pipeline, or with `local` of the latest pass, to write it if a pass fails."""

    def __init__(self, path: str, passes: Sequence[ModulePass], local: bool) -> None:
        self.path, self.passes, self.local = path, passes, local
        self.module: ModuleOp | None = None
        self.input = ModuleOp([])

    def before(self, step: ModulePass, module: ModuleOp) -> None:
        if self.local or module is not self.module:
            self.module, self.input = module, module.clone()

    def failed(self, step: ModulePass, module: ModuleOp) -> None:
        write_reproducer(self.input, [step] if self.local else self.passes, self.path)
        note(f"npu-opt: note: wrote {self.path}, which --run-reproducer runs")


def write_reproducer(module: ModuleOp, passes: Sequence[ModulePass], path: str) -> None:
    settings: dict[str, str | bool] = {"pipeline": format_pipeline(passes), "verify_each": True}
    text = print_module(module, debuginfo=True, resources={"mlir_reproducer": settings})
    try:
        write_text(text, [module], path)
    except NpuError as error:  # The weights may be the very thing that is missing.
        write_text(text, [], path)
        note(f"npu-opt: note: {path} lacks its weights: {error.message}")

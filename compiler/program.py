"""A program at any level of the IR, and the compile folder that holds a finished one."""

import json
import os
from functools import cached_property
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Literal

from xdsl.dialects.builtin import ModuleOp

from npu.compiler.backends import BACKENDS
from npu.compiler.frontends.models import read_ir
from npu.compiler.report import Report, Timeline, build_report, format_html, format_summary, format_trace, timeline_of
from npu.compiler.storage.arrays import Arrays, as_arrays
from npu.compiler.storage.files import write_folder
from npu.compiler.storage.manifest import MANIFEST_FILE, leftovers, require_ours, with_manifest
from npu.compiler.storage.weights import sibling_of
from npu.compiler.text.modules import module_files
from npu.dialects.errors import NpuError, suggest
from npu.dialects.ir import entry
from npu.dialects.target import Target, has_chip, target_of
from npu.dialects.tensors import Array

if TYPE_CHECKING:
    from npu.compiler.simulate import Result

PROGRAM_FILE, REPORT_FILE, PAGE_FILE, TRACE_FILE = "program.mlir", "report.json", "report.html", "trace.json"
_RUNNERS = {"simulator": "npu.compiler.simulate:run", "qemu": "npu.compiler.simulate.runners.qemu:run"}
_EMITTING_RUNNERS = dict(backend.emitted_run for backend in BACKENDS.values() if backend.emitted_run)
_LANGUAGES = {"c": "npu.compiler.emit.c:c_files"}
Runner = Literal["simulator", "qemu"]


class Program:
    """What `compile` and `load` return."""

    def __init__(self, module: ModuleOp, pipeline: str | None = None, model: str | None = None) -> None:
        self.module = module
        self.pipeline = pipeline
        self._model = model

    def run(self, inputs: Arrays, on: Runner = "simulator") -> dict[str, Array]:
        """The outputs, by the model's own names."""
        return self.simulate(inputs, on).outputs

    def simulate(self, inputs: Arrays, on: Runner = "simulator") -> "Result":
        """The `outputs`, and the `counters` of the traffic that the simulator performed; QEMU counts none."""
        if on not in _RUNNERS:
            raise NpuError(f"cannot run on {on!r}; {suggest(on, _RUNNERS)}")
        emitting = [_EMITTING_RUNNERS[op.name] for op in entry(self.module).body.ops if op.name in _EMITTING_RUNNERS]
        runner = emitting[0] if emitting and on == "simulator" else _RUNNERS[on]
        result: Result = resolve_name(runner)(self.module, as_arrays(inputs))
        return result

    @cached_property
    def report(self) -> Report:
        """What `report.json` holds. Only a program that has been compiled all the way has one."""
        return {"model": self._model, **build_report(self.module, self.pipeline, self._timeline)}

    @cached_property
    def _timeline(self) -> Timeline | None:
        return timeline_of(self.module)

    def summary(self) -> str:
        """The report in a few lines."""
        return format_summary(self.report)

    def save(self, folder: str | os.PathLike[str], emit: Literal["c"] | None = None) -> None:
        """Write the compile folder, whole or not at all, with C if asked. Only our own earlier files are touched."""
        if emit is not None and emit not in _LANGUAGES:
            raise NpuError(f"cannot emit {emit!r}; {suggest(emit, _LANGUAGES)}")
        reports = {
            REPORT_FILE: json.dumps(self.report, indent=2) + "\n",
            PAGE_FILE: format_html(self.report, self._timeline),
            **({TRACE_FILE: format_trace(self._timeline, self.report["target"])} if self._timeline else {}),
        }
        emitter = BACKENDS[self.report["family"]].files
        emitted = resolve_name(emitter)(self.module) if emitter else {}
        emitted |= resolve_name(_LANGUAGES[emit])(self.module) if emit else {}
        files = {**reports, **emitted, **module_files(self.module, PROGRAM_FILE)}
        require_ours(Path(folder), files)
        write_folder(Path(folder), with_manifest(files), stale=leftovers(Path(folder), files))


def load(path: str | os.PathLike[str]) -> Program:
    """The program in a compile folder, in an `.mlir` file at any level, or in an `.hwx` or `.ane` file."""
    path = Path(path)
    if path.suffix.lower() in (".onnx", ".mlpackage"):
        raise NpuError("this is a model, not a program; give it to `npu compile` or `npu import` first", str(path))
    if path.suffix.lower() in (".hwx", ".ane", ".anec") and not os.path.isdir(path):
        from npu.compiler.frontends.ane import disassemble

        return Program(disassemble(path))
    if not os.path.isdir(path):
        return Program(read_ir(path).module)
    if not os.path.exists(path / PROGRAM_FILE):
        raise NpuError(
            f"this is not a compile folder: it has no {PROGRAM_FILE}; make one with `npu compile`", str(path)
        )
    module = read_ir(path / PROGRAM_FILE).module
    _require_unedited(module, path)
    return Program(module, _saved(path / REPORT_FILE, "pipeline"), _saved(path / REPORT_FILE, "model"))


def _require_unedited(module: ModuleOp, folder: Path) -> None:
    """Running a folder emits its IR afresh, so an edit to an emitted file would silently be ignored."""
    if not has_chip(module) or not (emitter := BACKENDS[target_of(module, Target).family].checked_files):
        return
    for name, expected in resolve_name(emitter)(module).items():
        if (path := folder / name).is_file() and path.read_bytes() != expected:
            cause = f"{name} is not what the {PROGRAM_FILE} beside it emits, so one of them was changed"
            raise NpuError(
                f"{cause}; delete the changed one and compile again, or run a file by its own path", str(folder)
            )


def files_of(path: Path) -> list[Path]:
    """The files that make up the program at this path."""
    if not os.path.isdir(path):
        return [path, sibling_of(path)]
    return [
        sibling_of(path / PROGRAM_FILE),
        *(path / name for name in (PROGRAM_FILE, REPORT_FILE, PAGE_FILE, TRACE_FILE, MANIFEST_FILE)),
    ]


def _saved(report: Path, key: str) -> str | None:
    """An entry of a report that the IR does not hold. A program runs without it."""
    try:
        entry = json.loads(report.read_bytes())[key]
    except (OSError, ValueError, LookupError, TypeError, RecursionError):
        return None
    return entry if isinstance(entry, str) else None

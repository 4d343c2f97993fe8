"""The command line of `npu-opt`. As in LLVM's tools, one dash is as good as two and a switch may say `=false`."""

import argparse
from collections.abc import Sequence
from typing import NoReturn

from xdsl.passes import ModulePass

from npu.compiler.pipelines import PIPELINES
from npu.dialects.errors import NpuError, suggest
from npu.passes.pipeline import expand, parse_pipeline
from npu.passes.registry import pass_names

_SWITCHES = {
    "split-input-file": "treat the parts between `// -----` lines as separate inputs",
    "verify-diagnostics": "succeed only if errors match the `expected-error` comments",
    "allow-unregistered-dialect": "accept ops, types and attributes of unknown dialects",
    "mlir-print-op-generic": "print ops in generic form",
    "mlir-print-debuginfo": "print locations, which hold the model's node names",
    "mlir-print-local-scope": "print no aliases, which is always so",
    "mlir-print-ir-before-all": "print the IR to standard error before each pass",
    "mlir-print-ir-after-all": "print the IR to standard error after each pass",
    "mlir-print-ir-after-change": "print the IR after a pass only if it changed",
    "mlir-print-ir-after-failure": "print the IR after a pass only if it failed",
    "mlir-print-ir-module-scope": "print the whole module, which is always so",
    "mlir-disable-threading": "use one thread, which is always so",
    "mlir-pass-statistics": "print the ops that each pass added and removed to standard error",
    "mlir-pass-pipeline-local-reproducer": "give the crash reproducer only the pass that failed, and its input",
    "run-reproducer": "run the pipeline that the input holds",
    "verify-each": "verify the IR after each pass (default: true)",
    "verify-roundtrip": "check that the input and the result read back from both text forms",
    "check-each": "run the IR after each pass, and name the first pass and node that change a value",
    "embed-weights": "put the weights into the text, as a pipe needs",
    "show-dialects": "list the dialects",
    "mlir-timing": "print the time of each pass to standard error",
    "dump-pass-pipeline": "print the pipeline, with every option, to standard error",
    "list-passes": "list the passes and named pipelines with their options",
    "version": "print the version",
}
_PATHS = {
    "weights": ("FILE", "the weights (default: IN.safetensors)"),
    "inputs": ("SAMPLE.npz", "what --check-each runs (default: the IR's sample, or random values)"),
    "mlir-print-ir-tree-dir": ("DIR", "write each printing of the IR to a file under this folder"),
    "mlir-pass-pipeline-crash-reproducer": ("FILE", "if a pass fails, write the input and the pipeline here"),
    "mlir-generate-reproducer": ("FILE", "write the input and the pipeline here"),
}
_PASS_LISTS = ("mlir-print-ir-before", "mlir-print-ir-after")
_ELIDE = "mlir-elide-elementsattrs-if-larger"
_WITH_VALUE = ("o", "p", "pass-pipeline", _ELIDE, *_PATHS, *_PASS_LISTS)
_KNOWN = (*_SWITCHES, *_WITH_VALUE, "h", "help")
_TRUTH = {"true": True, "1": True, "false": False, "0": False}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise NpuError(f"{message}; see npu-opt --help")


def _parser() -> _Parser:
    parser = _Parser(
        prog="npu-opt",
        usage="npu-opt [IN.mlir] [--pass-pipeline=PIPELINE | --PASS[='KEY=VALUE ...'] ...] [-o OUT.mlir] [flags]",
        description="Read IR, run passes on it and print it. With no passes: parse, verify and print.",
        epilog="example: npu-opt model.mlir --pass-pipeline='builtin.module(hexagon-pipeline{target=sm8650})'",
        allow_abbrev=False,
    )
    parser.add_argument("input", nargs="?", default="-", metavar="IN.mlir", help="the input (default: standard input)")
    parser.add_argument("-o", dest="output", default="-", metavar="OUT.mlir", help="write here, with weights beside it")
    parser.add_argument("-p", "--pass-pipeline", action="append", metavar="PIPELINE", help="builtin.module(a,b{k=v})")
    for name, (metavar, summary) in _PATHS.items():
        parser.add_argument(f"--{name}", metavar=metavar, help=summary)
    for name in _PASS_LISTS:
        text = f"print the IR to standard error {name.rpartition('-')[2]} these passes"
        parser.add_argument(f"--{name}", action="extend", type=_pass_names, default=[], metavar="PASS,...", help=text)
    parser.add_argument(f"--{_ELIDE}", type=int, metavar="N", help="print no constant of more than N elements")
    for name, summary in _SWITCHES.items():
        parser.add_argument(f"--{name}", action="store_true", help=summary)
    return parser


def _pass_names(text: str) -> list[str]:
    """A named pipeline stands for its passes."""
    return [step.name for name in text.split(",") for step in expand(name.strip(), "", PIPELINES)]


def parse_flags(arguments: Sequence[str]) -> tuple[argparse.Namespace, list[ModulePass]]:
    """The flags, and the passes that they ask for in either spelling."""
    plain, switches, pass_flags = _sort_arguments(arguments)
    flags = _parser().parse_args([*(flag for flag, is_on in switches.items() if is_on), *plain])
    if flags.inputs and not flags.check_each:
        raise NpuError("--inputs gives --check-each its values; add that flag, or use `npu run`")
    if flags.mlir_pass_pipeline_local_reproducer and not flags.mlir_pass_pipeline_crash_reproducer:
        raise NpuError("a local reproducer needs a file; add --mlir-pass-pipeline-crash-reproducer=FILE")
    pipelines = flags.pass_pipeline or []
    if len(pipelines) + bool(pass_flags) > 1:
        raise NpuError("give the passes either in one --pass-pipeline or as separate flags")
    if pipelines:
        return flags, parse_pipeline(pipelines[0], PIPELINES)
    return flags, [step for name, options in pass_flags for step in expand(name, options, PIPELINES)]


def _sort_arguments(arguments: Sequence[str]) -> tuple[list[str], dict[str, bool], list[tuple[str, str]]]:
    """The arguments for argparse, in its spelling, the switches, and the flags that name passes, with their options."""
    plain: list[str] = []
    switches, pass_flags = {"--verify-each": True}, []
    remaining = iter(arguments)
    for argument in remaining:
        name, has_value, value = argument.removeprefix("-").removeprefix("-").partition("=")
        flag = f"-{name}" if len(name) == 1 else f"--{name}"
        if argument == "--":
            plain += [argument, *remaining]
        elif argument == "-" or not argument.startswith("-"):
            plain.append(argument)
        elif name in pass_names() or name in PIPELINES:
            pass_flags.append((name, value))
        elif name not in _KNOWN:
            hint = suggest(flag, [f"--{known}" for known in (*_KNOWN, *pass_names(), *PIPELINES) if len(known) > 1])
            raise NpuError(f"unknown flag {argument!r}; {hint if hint.endswith('?') else 'see npu-opt --help'}")
        elif name in _WITH_VALUE:
            given = value if has_value else next(remaining, None)
            plain.append(flag if given is None else f"{flag}={given}")
        elif has_value and value not in _TRUTH:
            raise NpuError(f"{flag} takes true or false, not {value!r}")
        else:
            switches[flag] = _TRUTH.get(value, True)
    return plain, switches, pass_flags

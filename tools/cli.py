"""`npu`: one command for each module in `commands`, which gives its `HELP`, `add_arguments` and `run`."""

import argparse
import gc
import os
import sys
from collections.abc import Iterable, Sequence
from importlib import import_module
from itertools import takewhile
from typing import Any, NoReturn

from npu.dialects.errors import NpuError, suggest
from npu.tools.status import REJECTED, guarded

_COMMANDS = {
    "check": "check",
    "tune": "tune",
    "import": "import_",
    "compile": "compile",
    "run": "run",
    "superopt": "superopt",
    "sweep": "sweep",
    "retile": "retile",
    "targets": "targets",
    "pack": "pack",
    "disasm": "disasm",
    "reduce": "reduce",
}
_ALLOCATIONS_PER_COLLECTION = 500_000
"""Nearly all that a command allocates lives until its end, so frequent collection would only cost time."""


def main() -> NoReturn:
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
    status = run(sys.argv[1:])
    # Every file is closed and flushed by now, and freeing the IR object by object takes a tenth of a compile.
    os._exit(status)


def run(arguments: Sequence[str]) -> int:
    """Carry out one command line, and return its exit status."""
    return guarded("npu", lambda: _dispatch(arguments))


def _dispatch(arguments: Sequence[str]) -> int:
    try:
        args = _parser().parse_args(arguments)
    except SystemExit as stop:
        return int(stop.code or 0)
    try:
        args.command(args)
    except NpuError as error:
        print(error if error.place else f"npu: {error}", file=sys.stderr)
        return REJECTED
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="npu",
        description="Compile a model for an NPU, see what leaves the chip, and run the result in a simulator.",
        epilog="example: npu compile model.onnx --target sm8650 -o out",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="print the version")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, module_name in _COMMANDS.items():
        module = import_module(f"npu.tools.commands.{module_name}")
        command = commands.add_parser(name, help=module.HELP, description=module.HELP, allow_abbrev=False)
        module.add_arguments(command)
        command.set_defaults(command=module.run)
    return parser


class _Parser(argparse.ArgumentParser):
    """Suggests the nearest flag. A misspelt one comes first, since it would also leave a required one missing."""

    def parse_known_args(self, args: Iterable[str] | None = None, namespace: Any = None) -> Any:
        words, flags = list(args or ()), self._option_string_actions
        is_command = self._subparsers is None
        for word in takewhile("--".__ne__, words if is_command else ()):
            if word.startswith("--") and " " not in word and (flag := word.partition("=")[0]) not in flags:
                self.error(f"unknown flag {flag!r}; {suggest(flag, flags)}")
        return super().parse_known_args(words, namespace)


class _Version(argparse.Action):
    """Looks the version up only when it is asked for, which argparse's own action cannot."""

    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import version

        print(f"npu {version('npu-opt')}")
        parser.exit()


if __name__ == "__main__":
    main()

"""`npu-opt`: read IR, run passes, print IR. It takes the flags of `mlir-opt`."""

import sys
from collections.abc import Sequence

from npu.tools.status import REJECTED, WRONG_CALL, guarded


def main(arguments: Sequence[str] | None = None) -> int:
    return guarded("npu-opt", lambda: _run(sys.argv[1:] if arguments is None else arguments))


def _run(arguments: Sequence[str]) -> int:
    # Loading takes most of a short run, so it too happens where Ctrl-C is handled.
    from npu.dialects.context import NpuContext
    from npu.dialects.errors import NpuError
    from npu.tools.opt_driver import Driver, list_passes
    from npu.tools.opt_flags import parse_flags

    try:
        flags, passes = parse_flags(arguments)
    except NpuError as error:
        print(f"npu-opt: {error}", file=sys.stderr)
        return WRONG_CALL
    if flags.version:
        from importlib.metadata import version

        print(f"npu-opt {version('npu-opt')}")
        return 0
    if flags.show_dialects:
        context = NpuContext()
        names = {*context.registered_dialect_names, *(dialect.name for dialect in context.loaded_dialects)}
        print(f"Available Dialects: {','.join(sorted(names))}")
        return 0
    if flags.list_passes:
        print(list_passes())
        return 0
    try:
        return 0 if Driver(flags, passes).run() else REJECTED
    except NpuError as error:
        print(error if error.place else f"npu-opt: {error}", file=sys.stderr)
        return REJECTED


if __name__ == "__main__":
    sys.exit(main())

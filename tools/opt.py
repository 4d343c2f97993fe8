"""`npu-opt`: read IR, run passes, print IR. It takes the flags of `mlir-opt`."""

import os
import sys
from collections.abc import Sequence

REJECTED, WRONG_CALL = 1, 2
INTERRUPTED, BROKEN_PIPE = 130, 141
"""What a shell reports for a program killed by SIGINT and by SIGPIPE."""


def main(arguments: Sequence[str] | None = None) -> int:
    try:
        status = _run(sys.argv[1:] if arguments is None else arguments)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return INTERRUPTED
    except OSError as error:
        # Python flushes standard output once more as it exits, and would complain again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            return BROKEN_PIPE
        print(f"npu-opt: error: {error.strerror}", file=sys.stderr)
        return REJECTED
    except Exception as error:
        if sys.flags.dev_mode:
            raise
        print(
            f"npu-opt: internal error: {type(error).__name__}: {error}\n"
            "This is a fault in npu-opt. Please report it, with the traceback that PYTHONDEVMODE=1 prints.",
            file=sys.stderr,
        )
        return REJECTED
    return status


def _run(arguments: Sequence[str]) -> int:
    # Loading takes most of a short run, so it too happens where Ctrl-C is handled.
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

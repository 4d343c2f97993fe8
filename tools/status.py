"""How both commands end: with a status and at most a message, never with a traceback."""

import os
import signal
import sys
from collections.abc import Callable

REJECTED, WRONG_CALL = 1, 2
INTERRUPTED, BROKEN_PIPE = 130, 141
"""What a shell reports for a program killed by SIGINT and by SIGPIPE."""
_POLITE_KILLS = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP")]


def guarded(program: str, action: Callable[[], int]) -> int:
    """The exit status of `action`, or of whatever stopped it."""
    # A polite kill unwinds as Ctrl-C does, so that drafts are removed. Under nohup, SIGHUP stays ignored.
    heeded = [number for number in _POLITE_KILLS if signal.getsignal(number) is not signal.SIG_IGN]
    previous = {each: signal.signal(each, lambda number, frame: sys.exit(128 + number)) for each in heeded}
    try:
        status = action()
        sys.stdout.flush()
    except KeyboardInterrupt:
        return INTERRUPTED
    except OSError as error:
        # Python flushes standard output once more as it exits, and would complain again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            return BROKEN_PIPE
        print(f"{program}: error: {error.strerror}", file=sys.stderr)
        return REJECTED
    except MemoryError:
        print(f"{program}: error: this machine ran out of memory; try smaller shapes", file=sys.stderr)
        return REJECTED
    except Exception as error:
        if sys.flags.dev_mode:
            raise
        print(
            f"{program}: internal error: {type(error).__name__}: {error}\n"
            "This is a fault in npu-opt. Please report it, with the traceback that PYTHONDEVMODE=1 prints.",
            file=sys.stderr,
        )
        return REJECTED
    finally:
        for each, handler in previous.items():
            signal.signal(each, handler)
    return status

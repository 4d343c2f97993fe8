"""Times whole processes."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

MAXRSS_PER_MB = 1e6 if sys.platform == "darwin" else 1e6 / 1024


class Measure(NamedTuple):
    wall_s: float
    cpu_s: float
    peak_mb: float
    output: str


def tool(name: str) -> Path:
    """A command of the environment that runs the benchmark."""
    return Path(sys.executable).with_name(name)


def measure(*command: object) -> Measure:
    with tempfile.TemporaryFile("w+") as output:
        start = time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), stdout=output)
        _, status, usage = os.wait4(process.pid, 0)
        wall_s, process.returncode = time.perf_counter() - start, os.waitstatus_to_exitcode(status)
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, process.args)
        output.seek(0)
        return Measure(wall_s, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / MAXRSS_PER_MB, output.read())

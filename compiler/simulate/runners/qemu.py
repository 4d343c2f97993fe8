"""Builds a program's C with clang and runs it under `qemu-hexagon`, which checks values and addresses but not time."""

import shutil
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from npu.compiler.emit.c.files import HARNESS, SOURCE, WEIGHTS, c_files
from npu.compiler.frontends.inputs import bind_inputs
from npu.compiler.simulate import Result
from npu.compiler.storage.files import write_folder
from npu.dialects.errors import NpuError
from npu.dialects.ir import entry, output_names
from npu.dialects.nn.data import raw_bytes
from npu.dialects.tensors import Array, spec_of

# v67 is the newest core that Debian 12's QEMU knows, and the first that multiplies doubles. Every chip here is newer.
_TARGET_FLAGS = "--target=hexagon-unknown-linux-musl", "-mv67", "-mhvx=v67", "-mhvx-length=128b"
_FREESTANDING_FLAGS = "-ffreestanding", "-fno-pic", "-G0"
_MEANING_FLAGS = "-fwrapv", "-fno-strict-aliasing", "-ffp-contract=off"
# lld 19 corrupts a duplex (two instructions in one word) when it writes an address into an `add` there.
_NO_DUPLEXES = "-mllvm", "-mno-pairing"
# Clang 19's software pipeliner can give a load the wrong offset when it moves it past its pointer's increment.
_NO_PIPELINING = "-mllvm", "-enable-pipeliner=false"
_OPTIMIZATION_FLAGS = *_NO_DUPLEXES, *_NO_PIPELINING, "-O2", "-fno-unroll-loops"
C_FLAGS = (*_TARGET_FLAGS, *_FREESTANDING_FLAGS, *_MEANING_FLAGS, *_OPTIMIZATION_FLAGS)
_BAD_INDEX = 1
"""`MODEL_BAD_INDEX`, as the harness's exit status."""
_MOST_QUOTED = 2000
"""Characters of a failed program's own message."""


class Tools(NamedTuple):
    compiler: str
    linker: str
    emulator: str


_CANDIDATES = {
    "clang-19": ("clang-19", "clang"),
    "lld-19": ("ld.lld-19", "ld.lld"),
    "qemu-user": ("qemu-hexagon", "qemu-hexagon-static"),
}
"""For each Debian package, the names under which its program is sought."""


def find_tools() -> Tools:
    found = {package: next(filter(None, map(shutil.which, names)), "") for package, names in _CANDIDATES.items()}
    if absent := [package for package, path in found.items() if not path]:
        raise NpuError(
            f"running on QEMU needs {', '.join(_CANDIDATES[package][0] for package in absent)} on the PATH; "
            f"on Debian or Ubuntu, run `apt-get install {' '.join(absent)}`"
        )
    return Tools(*found.values())


def build(module: ModuleOp, folder: Path) -> Path:
    """Write the C into a folder and make an executable of it there."""
    files, tools = c_files(module), find_tools()
    write_folder(folder, files)
    objects = [str(Path(name).with_suffix(".o")) for name in (SOURCE, HARNESS)]
    _call([tools.compiler, *C_FLAGS, "-c", SOURCE, HARNESS], folder)
    _call([tools.linker, "-static", *objects, "-o", "model"], folder)
    return folder / "model"


def execute(executable: Path, module: ModuleOp, inputs: Mapping[str, Array]) -> Result:
    """Run what `build` made of this module."""
    function = entry(module)
    arguments, notes = bind_inputs(function, inputs)
    stream = b"".join([executable.with_name(WEIGHTS).read_bytes(), *(raw_bytes(x).data for x in arguments)])
    written = _call([find_tools().emulator, f"./{executable.name}"], executable.parent, stream)
    outputs, start = {}, 0
    for name, spec in zip(output_names(function), map(spec_of, function.function_type.outputs), strict=True):
        outputs[name] = np.frombuffer(written, spec.dtype, spec.size, start).reshape(spec.shape).copy()
        start += spec.nbytes
    return Result(outputs, {}, notes)


def run(module: ModuleOp, inputs: Mapping[str, Array]) -> Result:
    """As the simulator's `run`, but with no counters."""
    bind_inputs(entry(module), inputs)  # wrong inputs should not have to wait for the build
    with tempfile.TemporaryDirectory(prefix="npu-") as folder:
        return execute(build(module, Path(folder)), module, inputs)


def _call(command: Sequence[str], folder: Path, stream: bytes | None = None) -> bytes:
    """The standard output of a tool, or of the harness if there is a `stream` for it to read."""
    try:
        done = subprocess.run(command, cwd=folder, input=stream or b"", capture_output=True, check=False)
    except OSError as error:
        raise NpuError(f"cannot start {command[0]}: {error.strerror}") from None
    if stream is not None and done.returncode == _BAD_INDEX and not done.stderr:
        raise NpuError("an index is outside its table; check the model's integer inputs")
    if done.returncode:
        message = done.stderr.decode(errors="replace").strip()[:_MOST_QUOTED]
        raise NpuError(
            f"{command[0]} failed with status {done.returncode} (LLVM 19 and QEMU 7.2 are known to work): {message}"
        )
    return done.stdout

"""Superoptimizing is compiling a NumPy function for Trainium, checking the winner, and remembering both."""

import os
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from npu.compiler.compilation import Progress, run_options
from npu.compiler.frontends.models import import_model, name_of
from npu.compiler.frontends.numpy import NumpyKernel
from npu.compiler.pipelines import NkiPipeline
from npu.compiler.program import Program
from npu.compiler.storage.cache import KernelCache
from npu.compiler.text.modules import print_module
from npu.compiler.workflows.kernel_check import UNCHECKED, check_kernel
from npu.dialects.errors import NpuError
from npu.dialects.target import load_target
from npu.dialects.target.trainium import TrainiumChip

_MOST_CHECKED_MACS, _MOST_CHECKED_BYTES = 1 << 38, 1 << 30
"""Beyond these the simulator and float64 take minutes, so the check must be asked for."""


def superoptimize(
    kernel: NumpyKernel,
    target: str | os.PathLike[str],
    shapes: Mapping[str, Sequence[int]],
    *,
    effort: int = 1,
    times: Mapping[str, float] | None = None,
    check: bool | None = None,
    cache: Path | None = None,
    progress: Progress = lambda stage, done, total: None,
) -> Program:
    """The fastest kernel that was found. Raises `NpuError` if the function is rejected, or the check fails.

    Args:
        times: Seconds on a device, by candidate, which override the timing model.
        check: Whether to compare the emitted source with float64. By default it is done unless the kernel is huge.
        cache: A folder for results and proofs, which any number of processes may share.
    """
    chip = load_target(os.fspath(target))
    if not isinstance(chip, TrainiumChip):
        raise NpuError(f"{chip.name} is no Trainium chip; use trn1 or trn2, or `npu compile`")
    measured = "/".join(f"{name}:{seconds!r}" for name, seconds in sorted((times or {}).items()))
    options = NkiPipeline(os.fspath(target), chip.capacity_bytes, effort=effort, times=measured)
    read = partial(import_model, kernel, shapes)
    key = "\0".join(
        (print_module(read().module, debuginfo=True), repr(options), repr(chip), repr(check), name_of(kernel))
    )
    store = None if cache is None else KernelCache(cache)
    if store is not None:
        if program := store.recall(key):
            return program
        store.load_proofs()
    program = run_options(read, options, progress)
    report = program.report
    small = report["macs"] <= _MOST_CHECKED_MACS and report["compulsory_bytes"] <= _MOST_CHECKED_BYTES
    if check or (check is None and small):
        progress("checking", 1, 1)
        report["check"] = check_kernel(program, kernel)
    else:
        report["check"] = UNCHECKED + (", as it is very large; add --check" if check is None else "")
    if store is not None:
        store.keep(key, program)
    return program

"""One model compiled across chips, budgets and precisions, in parallel."""

import multiprocessing
import os
import signal
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import BrokenExecutor, Executor, ProcessPoolExecutor
from contextlib import contextmanager
from itertools import product
from typing import Any, NamedTuple

from npu.compiler.compilation import Progress, compile
from npu.compiler.frontends.models import Model
from npu.compiler.pipelines import Precision
from npu.compiler.storage.arrays import as_arrays
from npu.compiler.workflows.advice import budgets
from npu.dialects.errors import NpuError
from npu.dialects.sizes import parse_size
from npu.dialects.target import Target, load_target


class Point(NamedTuple):
    """One compile of a sweep. If it was rejected, `error` says why and the figures are None."""

    target: str
    precision: str
    capacity_bytes: int
    fits: bool | None = None
    spill_bytes: int | None = None
    ddr_read_bytes: int | None = None
    ddr_write_bytes: int | None = None
    compulsory_bytes: int | None = None
    recomputed_macs: int | None = None
    expected_s: float | None = None
    bound: str | None = None
    precision_error: float | None = None
    error: str | None = None

    @property
    def traffic_bytes(self) -> int:
        return (self.ddr_read_bytes or 0) + (self.ddr_write_bytes or 0)


def sweep(
    model: Model,
    targets: Sequence[str | os.PathLike[str]],
    vtcm: Sequence[int | str] = (),
    precisions: Sequence[Precision] = (),
    *,
    executor: Executor | None = None,
    progress: Progress = lambda stage, done, total: None,
    **options: Any,
) -> list[Point]:
    """Compile a model for every combination, in order. Raises `NpuError` only if none compiles.

    Args:
        model: As for `compile`. Remote workers must be able to open a path; a `ModelProto` is sent to them.
        targets: Names of chips, or paths of TOML files.
        vtcm: Budgets. The default is a ladder from 1 MiB to all that each chip has.
        precisions: The default is each chip's own.
        executor: Where to compile. The default is one process for each core.
        progress: Called as each result is awaited.
        options: Any other keywords of `compile`.
    """
    if isinstance(targets, str | os.PathLike) or isinstance(vtcm, str | int) or isinstance(precisions, str):
        raise NpuError('targets, vtcm and precisions are lists, as in ["sm8650"]')
    sizes = sorted(set(map(parse_size, vtcm)))
    modes: Sequence[Precision | None] = list(dict.fromkeys(precisions)) or [None]
    cases = [
        (target, precision, budget)
        for target, chip in _chips(targets)
        for precision, budget in product(modes, sizes or budgets(chip))
    ]
    if not cases:
        raise NpuError("a sweep needs at least one target")
    if isinstance(options.get("inputs"), Mapping):
        options["inputs"] = as_arrays(options["inputs"])  # What `numpy.load` gives is an open file.
    points: list[Point] = []
    with _workers(executor, len(cases)) as workers:
        futures = [workers.submit(_compile_point, model, *case, options) for case in cases]
        try:
            for future in futures:
                progress("compiling", len(points), len(cases))
                points.append(future.result())
        finally:
            for future in futures:
                future.cancel()
    if all(point.error for point in points):
        raise NpuError(f"nothing compiles: {points[0].error}")
    return points


def _chips(targets: Sequence[str | os.PathLike[str]]) -> list[tuple[str, Target]]:
    """Each once. Points are told apart by their chips' names."""
    by_name: dict[str, tuple[str, Target]] = {}
    for target in (os.fspath(each) for each in targets):
        chip = load_target(target)
        earlier, namesake = by_name.setdefault(chip.name, (target, chip))
        if namesake != chip:
            raise NpuError(f"{earlier} and {target} are both named {chip.name!r}; set another `name` in one's file")
    return list(by_name.values())


def _compile_point(model: Model, target: str, precision: Precision | None, budget: int, options: Any) -> Point:
    label = load_target(target).name, precision or "default"
    try:
        report = compile(model, target, vtcm=budget, precision=precision, **options).report
    except NpuError as error:
        return Point(*label, budget, error=f"{error.place}: {error.message}" if error.place else error.message)
    figures = {key: report[key] for key in Point._fields[len(label) :] if key in report}
    return Point(*label, **figures, expected_s=report.get("latency_s", {}).get("expected"))


@contextmanager
def _workers(given: Executor | None, jobs: int) -> Iterator[Executor]:
    if given is not None:
        yield given
        return
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    # A forked worker could inherit a lock that a thread of the solver holds. Ctrl-C ends a worker without a word.
    spawn = multiprocessing.get_context("spawn")
    try:
        with ProcessPoolExecutor(min(cores, jobs), spawn, signal.signal, (signal.SIGINT, signal.SIG_DFL)) as pool:
            yield pool
    except BrokenExecutor:
        raise NpuError(
            "a worker process died. If memory ran out, sweep fewer points at once; "
            'in a script, call sweep under `if __name__ == "__main__":`'
        ) from None

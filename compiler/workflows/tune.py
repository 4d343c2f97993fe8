"""Rewrites a model to take less time under its vendor's own compiler: as ONNX for Qualcomm, or else for Core ML."""

import os
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import contextmanager
from pathlib import Path
from typing import get_args

from npu.compiler.editing.document import data_path, workspace
from npu.compiler.editing.opening import Opened, open_model
from npu.compiler.frontends.binding import Bindings
from npu.compiler.storage.arrays import Arrays
from npu.compiler.storage.files import require_distinct, require_writable, write_whole
from npu.compiler.tuning import stages
from npu.compiler.tuning.report import Tuning, tuning_of
from npu.compiler.tuning.search import Search, Version, confirmed, unjudged
from npu.compiler.vendor.judge import CHECK_TIMEOUT_S, Judge, Progress, judging
from npu.compiler.vendor.qnn_runner import QnnFailure
from npu.compiler.vendor.verdict import Objective, Verdict
from npu.dialects.errors import NpuError, suggest
from npu.dialects.sizes import parse_size
from npu.dialects.target import Chip, NeuralEngine, load_chip, load_target
from npu.passes.options import check_effort
from npu.passes.retile.split_tiles import SplitTiles


def tune(
    model: str | os.PathLike[str],
    output: str | os.PathLike[str],
    target: str | os.PathLike[str],
    *,
    vtcm: int | str | None = None,
    objective: Objective = "latency",
    effort: int = 1,
    check_with: str | os.PathLike[str] | None = None,
    check_timeout: float = CHECK_TIMEOUT_S,
    executor: Executor | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    dims: Mapping[str, int] | None = None,
    inputs: Arrays | None = None,
    bind: Bindings | None = None,
    progress: Progress = lambda stage, done, total: None,
) -> Tuning:
    """Write `model` to `output`, tuned for a chip. The arguments that `compile` has mean the same here.

    For a Neural Engine `output` is an `.mlpackage`, and `model` may be one. The arguments below are for Hexagon.

    Args:
        objective: "latency" is for the fewest cycles, and "bytes" for the least traffic.
        effort: 0 applies only harmless forms, and needs no vendor compiler. 2 prices every site, and more strips.
        check_with: A Python interpreter that has `onnxruntime-qnn`, if this one does not.
        check_timeout: The most CPU seconds for one run of that compiler.
        executor: Takes the runs of that compiler. By default there is one at a time for each core.
    """
    if isinstance(engine := load_target(os.fspath(target)), NeuralEngine):
        from npu.compiler.workflows.coreml.tune import tune_for_core_ml

        if (vtcm, objective, effort, check_with) != (None, "latency", 1, None):
            raise NpuError("--vtcm, --objective, -O and --check-with are for Hexagon chips; leave them out")
        return tune_for_core_ml(model, output, engine, shapes, dims, inputs, bind, progress)
    chip = budgeted(target, vtcm)
    check_effort("tune", effort)
    if objective not in get_args(Objective):
        raise NpuError(f"there is no objective {objective!r}; {suggest(objective, get_args(Objective))}")
    plan = stages.for_latency(chip, effort) if objective == "latency" else stages.for_bytes(chip, effort, SplitTiles())
    with rewriting(model, output, progress, shapes, dims, inputs, bind) as opened:
        notes, verdicts = opened.notes, None
        if not effort:
            chosen = unjudged(opened.document, plan, progress)
        else:
            with judging(chip, check_with, check_timeout, executor, progress) as judge:
                if objective == "latency" and not judge.stand_in:
                    notes = [
                        *notes,
                        f"no chip can stand in for the cycles of {chip.name}, so the forms are those of -O0",
                    ]
                    last = unjudged(opened.document, stages.for_latency(chip, 0), progress)
                else:
                    last = Search(judge, objective, effort).run(opened.document, plan)
                chosen, verdicts = settled(judge, last, objective)
        save(opened, chosen, Path(output), opened.has_new_inputs)
        return tuning_of(chip, chosen, verdicts, notes)


def budgeted(target: str | os.PathLike[str], vtcm: int | str | None) -> Chip:
    chip = load_chip(os.fspath(target))
    return chip if vtcm is None else chip.with_budget(parse_size(vtcm))


@contextmanager
def rewriting(
    model: str | os.PathLike[str],
    output: str | os.PathLike[str],
    progress: Progress,
    shapes: Mapping[str, Sequence[int]] | None,
    dims: Mapping[str, int] | None,
    inputs: Arrays | None,
    bind: Bindings | None,
) -> Iterator[Opened]:
    """Opens the model, once the output is known to be usable."""
    require_writable(Path(output))
    progress("import", 0, 1)
    with workspace() as space:
        opened = open_model(Path(model), space, shapes, dims, inputs, bind)
        for path in (Path(output), data_path(Path(output))):
            require_distinct(path, opened.files)
        try:
            yield opened
        except NpuError as error:
            error.place = error.place or os.fspath(model)
            raise


def settled(judge: Judge, last: Version, objective: Objective) -> tuple[Version, tuple[Verdict, Verdict]]:
    """The version to write, and the verdicts before and after."""
    before, chosen, after = confirmed(judge, last, objective)
    if isinstance(after.on_target, QnnFailure):
        cause = f"no rewrite of ours compiles, and nor does the original: {after.on_target.reason}"
        raise NpuError(f"{cause}; `npu check` names the nodes at fault")
    return chosen, (before, after)


def save(opened: Opened, chosen: Version, output: Path, is_changed: bool) -> None:
    """A model of one file that nothing was done to is copied byte for byte."""
    if chosen.earlier or is_changed or len(opened.files) > 1:
        chosen.document.save(output)
    else:
        write_whole(output, opened.files[0].read_bytes())

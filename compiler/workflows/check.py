"""Asks Qualcomm's own compiler what it will do with an ONNX model."""

import json
import os
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from pathlib import Path

from npu.compiler.checking.baseline import TOLERANCE, Baseline
from npu.compiler.checking.regions import regions
from npu.compiler.checking.rejection import rejection
from npu.compiler.checking.report import Check, check_of
from npu.compiler.editing.document import workspace
from npu.compiler.editing.opening import open_model
from npu.compiler.frontends.binding import Bindings
from npu.compiler.storage.arrays import Arrays
from npu.compiler.storage.files import require_distinct, require_writable, write_whole
from npu.compiler.vendor.judge import CHECK_TIMEOUT_S, Progress, judging
from npu.compiler.vendor.verdict import assess
from npu.compiler.workflows.tune import budgeted
from npu.dialects.errors import NpuError


def check(
    model: str | os.PathLike[str],
    target: str | os.PathLike[str],
    *,
    output: str | os.PathLike[str] | None = None,
    vtcm: int | str | None = None,
    explain: bool = False,
    baseline: str | os.PathLike[str] | None = None,
    tolerance: float | None = None,
    check_with: str | os.PathLike[str] | None = None,
    check_timeout: float = CHECK_TIMEOUT_S,
    executor: Executor | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    dims: Mapping[str, int] | None = None,
    inputs: Arrays | None = None,
    bind: Bindings | None = None,
    progress: Progress = lambda stage, done, total: None,
) -> Check:
    """The verdict on `model` for a Hexagon chip. The arguments that `tune` has mean the same here.

    A model that Qualcomm's compiler rejects, or that is worse than its baseline, is a result with `failures`.

    Args:
        output: Where to write the report as JSON.
        explain: Also compile stretches of the model, to find where its cycles and spills come from.
        baseline: The JSON file of an earlier check.
        tolerance: The share by which the cycles may pass those of the baseline.
    """
    chip = budgeted(target, vtcm)
    if baseline is None and tolerance is not None:
        raise NpuError("a tolerance needs something to compare with; give --baseline the JSON of an earlier check")
    allowed = TOLERANCE if tolerance is None else tolerance
    earlier = None if baseline is None else Baseline.read(Path(baseline), chip, allowed)
    progress("import", 0, 1)
    with workspace() as space:
        opened = open_model(Path(model), space, shapes, dims, inputs, bind)
        if output is not None:
            require_writable(Path(output))
            require_distinct(Path(output), [*opened.files, earlier and earlier.path])
        with judging(chip, check_with, check_timeout, executor, progress) as judge:
            verdict = assess(judge, opened.document)
            rejected = rejection(judge, verdict)
            found = regions(judge, verdict) if explain and not rejected else []
    result = check_of(verdict, rejected, found if explain else None, earlier, opened.notes)
    if output is not None:
        write_whole(Path(output), json.dumps(result.report, indent=2) + "\n")
    return result

"""Rewrites an ONNX model as standard ONNX that Qualcomm's own compiler spills less with."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from npu.compiler.compilation import Progress
from npu.compiler.emit.onnx import write_onnx
from npu.compiler.emit.onnx.copying import copy_onnx, data_path, weight_files
from npu.compiler.frontends.binding import Bindings, without_bound
from npu.compiler.frontends.inputs import ignored
from npu.compiler.frontends.onnx import import_onnx
from npu.compiler.storage.arrays import Arrays, as_arrays
from npu.compiler.storage.files import require_distinct
from npu.compiler.vendor.autotuner import Autotuner, measure_original
from npu.compiler.vendor.qnn_runner import QnnFailure, QnnResult, QnnRunner, QnnStats
from npu.dialects import facts
from npu.dialects.errors import NpuError
from npu.dialects.ir import entry, input_names
from npu.dialects.nn.graph import read_graph
from npu.dialects.sizes import parse_size
from npu.dialects.target import Chip, load_chip, set_chip
from npu.passes.pipeline import parse_pipeline, paused_gc, run_pipeline
from npu.passes.retile.split_tiles import SplitTiles
from npu.passes.retile.steps import has_quantization
from npu.passes.tiling.tensors import TiledTensor

CHECK_TIMEOUT_S = 300.0
_TIDY = "canonicalize,raise-composites,canonicalize,fold-affine,cse-checksum,fold-tables"
_NO_TILES = {"share": float("inf")}
_VARIATIONS: tuple[dict[str, Any], ...] = (
    _NO_TILES,
    {"compute_twice": False},
    {"share": 2.0},
    {"split_batches": True},
    {"images": "columns"},
    {"images": "rows"},
    {"share": 0.6},
)
"""Changes to the options of `split-tiles`. One that leaves the plan as it was costs no run of the compiler."""


@dataclass(frozen=True)
class Retiling:
    """What `retile` wrote. The bytes are DRAM traffic: by the vendor's compiler if checked, else by our estimate."""

    bytes_before: int | None
    """None if the vendor's compiler rejects the original."""
    bytes_after: int
    macs: int
    recomputed_macs: int
    groups: int
    """How many chains of ops were cut into tiles."""
    before: QnnResult | None = None
    after: QnnStats | None = None
    is_original: bool = False
    trials: tuple[tuple[QnnResult, ...], ...] = ()
    """For each candidate, the answers of the vendor's compiler. The first is what is written without a check."""
    notes: tuple[str, ...] = ()

    def summary(self) -> str:
        before = "rejected" if self.bytes_before is None else f"{self.bytes_before / 1e6:.1f} MB"
        share = self.recomputed_macs / max(1, self.macs)
        lines = [
            f"traffic     {before} -> {self.bytes_after / 1e6:.1f} MB",
            f"recomputed  {self.recomputed_macs:,} of {self.macs:,} MACs ({share:.1%})",
            "rewritten   nothing, as no candidate beat the original"
            if self.is_original
            else f"rewritten   into canonical form, with {self.groups} chain{'s' * (self.groups != 1)} of ops tiled",
        ]
        if isinstance(self.before, QnnFailure):
            lines.append(f"original    {self.before.reason}")
        if self.after is None:
            lines.append(
                "unchecked   these are our estimates, and the result may be worse; use --check-with to be sure"
            )
        else:
            late = sum(isinstance(answer, QnnFailure) and answer.timed_out for trial in self.trials for answer in trial)
            lines.append(
                f"candidates  {len(self.trials)}" + f", with {late} of their runs given up as too slow" * bool(late)
            )
            option = f"htp_graph_finalization_optimization_mode={self.after.mode}"
            lines.append(f"checked     by Qualcomm's compiler; deploy with {option}")
        return "\n".join([*lines, *(f"note        {note}" for note in self.notes)])


def retile(
    model: str | os.PathLike[str],
    output: str | os.PathLike[str],
    target: str | os.PathLike[str],
    *,
    vtcm: int | str | None = None,
    max_recompute: float = SplitTiles.max_recompute,
    check_with: str | os.PathLike[str] | None = None,
    check_timeout: float = CHECK_TIMEOUT_S,
    shapes: Mapping[str, Sequence[int]] | None = None,
    dims: Mapping[str, int] | None = None,
    inputs: Arrays | None = None,
    bind: Bindings | None = None,
    progress: Progress = lambda stage, done, total: None,
) -> Retiling:
    """Write `model` to `output`, retiled for a Hexagon chip. The arguments that `compile` has mean the same here.

    Args:
        check_with: A Python interpreter that has `onnxruntime-qnn`. Qualcomm's compiler then picks the best of a few
            candidates, or the original if none is better.
        check_timeout: The most CPU seconds for one run of that compiler. A candidate that takes far longer than the
            original is given up sooner.
    """
    source, output = Path(model), Path(output)
    chip = load_chip(os.fspath(target))
    chip = chip if vtcm is None else chip.with_budget(parse_size(vtcm))
    runner = None if check_with is None else QnnRunner(os.fspath(check_with), chip, check_timeout)
    progress("import", 0, 1)
    with paused_gc():
        sample = {} if inputs is None else as_arrays(inputs)
        given = {name: tuple(shape) for name, shape in (shapes or {}).items()}
        module = _tidied(import_onnx(source, given, dims, for_export=True, bind=bind, sample=sample), chip)
    unused = [
        name for name, x in without_bound(module, sample).items() if x.size and name not in input_names(entry(module))
    ]
    notes = (*facts.recall(module, "notes", []), *ignored(unused))
    for path in (output, data_path(output)):
        require_distinct(path, [source, *weight_files(source)])
    progress("candidate 1", 0, len(_VARIATIONS) + 1 if runner else 1)
    split = SplitTiles(max_recompute)
    best = _tiled(module, split)
    result = Retiling(**facts.recall(best, "retiling"))
    if runner:
        before = measure_original(runner, source, entry(module))
        tuner = Autotuner(runner, before)
        tuner.evaluate(best)
        _search(tuner, module, split, progress)
        if winner := tuner.finish():
            best, after = winner
            result = _as_measured(Retiling(**facts.recall(best, "retiling")), before, after)
        elif isinstance(before, QnnStats):
            result = _as_measured(replace(result, recomputed_macs=0, groups=0, is_original=True), before, before)
        else:
            raise NpuError(f"no rewrite of ours compiles, and nor does the original: {before.reason}", str(source))
        result = replace(result, trials=tuple(tuple(trial.answers.values()) for trial in tuner.trials))
    progress("writing", 1, 1)
    if result.is_original:
        copy_onnx(source, output)
    else:
        write_onnx(best, output)
    return replace(result, notes=notes)


def _tidied(module: ModuleOp, chip: Chip) -> ModuleOp:
    """Folding would move arithmetic across the quantizations of a quantized model, so that is left as it is."""
    set_chip(module, chip)
    if not has_quantization(read_graph(entry(module), TiledTensor)):
        run_pipeline(module, parse_pipeline(_TIDY))
    return module


def _tiled(module: ModuleOp, split: SplitTiles) -> ModuleOp:
    with paused_gc():
        candidate = module.clone()
        run_pipeline(candidate, [split])
    return candidate


def _search(tuner: Autotuner, module: ModuleOp, split: SplitTiles, progress: Progress) -> None:
    """Coordinate descent: vary one option at a time, and fix it at the first change that beats the incumbent."""
    decided: set[str] = set()
    for done, change in enumerate(_VARIATIONS, 1):
        if tuner.is_settled:
            return
        if decided.intersection(change):
            continue
        progress(f"candidate {done + 1}", done, len(_VARIATIONS) + 1)
        varied = replace(split, **change)
        if tuner.evaluate(_tiled(module, varied)) and change is not _NO_TILES:
            split = varied
            decided.update(change)


def _as_measured(result: Retiling, before: QnnResult, after: QnnStats) -> Retiling:
    bytes_before = before.ddr_bytes if isinstance(before, QnnStats) else None
    return replace(result, bytes_before=bytes_before, bytes_after=after.ddr_bytes, before=before, after=after)

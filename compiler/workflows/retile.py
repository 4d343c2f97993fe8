"""`tune` for the least traffic, held to the canonical form, folded tables and strips."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from npu.compiler.frontends.binding import Bindings
from npu.compiler.storage.arrays import Arrays
from npu.compiler.tuning import stages
from npu.compiler.tuning.search import Search, Version, unjudged
from npu.compiler.vendor.judge import CHECK_TIMEOUT_S, Progress, judging
from npu.compiler.vendor.qnn_runner import QnnFailure, QnnResult, QnnStats
from npu.compiler.vendor.verdict import Verdict
from npu.compiler.workflows.tune import budgeted, rewriting, save, settled
from npu.dialects.target import Chip
from npu.passes.forms.strips import Strips, for_tiling
from npu.passes.retile.split_tiles import SplitTiles


@dataclass(frozen=True)
class Retiling:
    """What `retile` wrote.

    If it was checked, the bytes are the DRAM traffic that the vendor's compiler counts. Otherwise they are the score
    by which our planner chose the tiles, which is no forecast of that.
    """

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
    """For each candidate, the answers of the vendor's compiler."""
    notes: tuple[str, ...] = ()
    forms: tuple[str, ...] = ()
    cycles: tuple[int, int] | None = None
    """Before and after, by the vendor's simulator."""

    def summary(self) -> str:
        return "\n".join(f"{heading:<12}{text}" for heading, text in self._rows())

    def _rows(self) -> Iterator[tuple[str, str]]:
        if self.after:
            before = "rejected" if self.bytes_before is None else f"{self.bytes_before / 1e6:.1f} MB"
            yield "traffic", f"{before} -> {self.bytes_after / 1e6:.1f} MB"
        if self.cycles:
            yield "cycles", f"{self.cycles[0] / 1e6:.2f} -> {self.cycles[1] / 1e6:.2f} million, by Qualcomm's simulator"
        share = self.recomputed_macs / max(1, self.macs)
        yield "recomputed", f"{self.recomputed_macs:,} of {self.macs:,} MACs ({share:.1%})"
        if self.is_original:
            yield "rewritten", "nothing, as no candidate beat the original" if self.after else "nothing"
        else:
            yield (
                "rewritten",
                f"by {', '.join(self.forms)}, with {self.groups} chain{'s' * (self.groups != 1)} of ops tiled",
            )
        if isinstance(self.before, QnnFailure):
            yield "original", self.before.reason
        if self.after is None:
            yield "unchecked", "the result may move more bytes or take more time; use --check-with to be sure"
        else:
            late = sum(isinstance(answer, QnnFailure) and answer.timed_out for trial in self.trials for answer in trial)
            yield "candidates", f"{len(self.trials)}" + f", with {late} of their runs given up as too slow" * bool(late)
            option = f"htp_graph_finalization_optimization_mode={self.after.mode}"
            yield "checked", f"by Qualcomm's compiler; deploy with {option}"
        if self.cycles and self.cycles[1] > self.cycles[0]:
            more = self.cycles[1] / self.cycles[0] - 1
            yield "warning", f"this saves bytes but takes {more:.0%} more cycles; for less time, use `npu tune`"
        yield from (("note", note) for note in self.notes)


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
    """Write `model` to `output`, retiled for a Hexagon chip. The arguments that `tune` has mean the same here.

    Without `check_with`, Qualcomm's compiler is not run.
    """
    chip, split = budgeted(target, vtcm), SplitTiles(max_recompute)
    plan = stages.for_bytes(chip, int(check_with is not None), split, reshape=False)
    with rewriting(model, output, progress, shapes, dims, inputs, bind) as opened:
        if check_with is None:
            result = _planned(chosen := unjudged(Version(opened.document), plan, progress), chip, split)
        else:
            with judging(chip, check_with, check_timeout, progress=progress) as judge:
                search = Search(judge, "bytes", effort=1)
                chosen, verdicts = settled(judge, search.run(opened.document, plan), "bytes")
                trials = tuple((trial.result,) for trial in search.trials if trial.result)
            result = _judged(replace(_planned(chosen, chip, split), trials=trials), *verdicts)
        save(opened, chosen, Path(output), is_changed=bool(bind))
    return replace(result, notes=tuple(opened.notes))


def _planned(chosen: Version, chip: Chip, split: SplitTiles) -> Retiling:
    """Strips are the last stage."""
    forms = tuple(version.forms[0].name for version in chosen.history()[1:])
    if chosen.earlier and isinstance(strips := chosen.forms[0], Strips):
        options, graph = strips.options, chosen.earlier.analysis.graph
    else:
        options, graph = replace(split, share=float("inf")), chosen.analysis.graph
    _, figures = options.tiled(for_tiling(graph), chip)
    return Retiling(**figures, is_original=not forms, forms=forms)  # type: ignore[arg-type]


def _judged(result: Retiling, before: Verdict, after: Verdict) -> Retiling:
    old, new = before.on_target, after.on_target
    assert isinstance(new, QnnStats)
    counts = [cycles["expected"] for verdict in (before, after) if (cycles := verdict.report()["cycles"])]
    cycles = (counts[0], counts[1]) if len(counts) == 2 else None
    bytes_before = old.ddr_bytes if isinstance(old, QnnStats) else None
    return replace(result, bytes_before=bytes_before, bytes_after=new.ddr_bytes, before=old, after=new, cycles=cycles)

"""What to change, found by compiling again. Nothing here is estimated from the first compile."""

from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

from npu.compiler.report import Report
from npu.compiler.report.figures import total_traffic
from npu.dialects.errors import NpuError
from npu.dialects.sizes import MIB, format_seconds, format_size
from npu.dialects.target import BLOCK_BYTES, Target

Recompile: TypeAlias = Callable[..., Report]
"""Takes the options that differ from those of the first compile."""

LEAST_BUDGET = MIB
"""Smaller budgets are tried only from one that the user has set, since they take long to compile for."""
_WORTH_SAYING = 0.97
"""A change is advised if it leaves less than this share of the traffic or the time."""
_CHANGES: dict[str, dict[str, object]] = {
    "--precision native": {"precision": "native"},
    "--max-recompute 1": {"max_recompute": 1.0},
    "--objective latency": {"objective": "latency"},
}


def budgets(chip: Target, least: int = LEAST_BUDGET) -> list[int]:
    """From `least` to all that the chip has, through the powers of two and the sizes halfway between them."""
    rungs = [halves * BLOCK_BYTES << power for power in range(chip.usable_bytes.bit_length()) for halves in (2, 3)]
    most = chip.with_budget(chip.usable_bytes).capacity_bytes
    return sorted({min(least, most), *(rung for rung in rungs if least < rung < most), most})


def advise(report: Report, chip: Target, recompile: Recompile) -> dict[str, Any]:
    """The report's `advice`."""
    own = report["capacity_bytes"]
    tried = sorted({own, *budgets(chip, min(own, LEAST_BUDGET))})
    # A model that fits one budget may spill in a larger one, so a bisection could miss the smallest.
    reports = (report if budget == own else _attempt(recompile, vtcm=budget) for budget in tried)
    fitting = next((each for each in reports if each and each["fits"]), None)
    if fitting is None:
        sentence = f"it spills with every budget up to all {format_size(tried[-1])} of {chip.name}"
    else:
        found = f"the smallest budget tried that fits is {format_size(fitting['capacity_bytes'])}"
        sentence = f"{found}, with {format_size(total_traffic(fitting))} of traffic"
    smallest = fitting and fitting["capacity_bytes"]
    return {"smallest_fitting_bytes": smallest, "sentences": [sentence, *_helpful_changes(report, recompile)]}


def _helpful_changes(report: Report, recompile: Recompile) -> Iterator[str]:
    for flag, options in _CHANGES.items():
        if changed := _attempt(recompile, **options):
            before, after = _costs(report), _costs(changed)
            if any(new < _WORTH_SAYING * old for old, new in zip(before, after, strict=True)):
                time = f" in {format_seconds(after[1])}" if after[1] else ""
                fit = "" if changed["fits"] == report["fits"] else ", and fits" if changed["fits"] else ", but spills"
                yield f"with {flag} it moves {format_size(after[0])}{time}{fit}"


def _costs(report: Report) -> tuple[int, float]:
    return total_traffic(report), report["latency_s"]["expected"] if "latency_s" in report else 0


def _attempt(recompile: Recompile, **options: object) -> Report | None:
    """None if the model cannot be compiled so, or the chip has no such option."""
    try:
        return recompile(**options)
    except NpuError:
        return None

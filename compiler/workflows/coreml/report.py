"""What tuning for Core ML changed, as JSON-like data and as text."""

from collections.abc import Iterator
from typing import Any

from npu.compiler.tuning.report import Tuning
from npu.dialects.sizes import format_seconds
from npu.dialects.target import NeuralEngine

_MOST_NAMED = 4
_UNTRIED = (
    "Neither model has been run on a Mac. The gains are modelled, and Apple's compiler could undo a split or place "
    "the ops otherwise."
)


class CoreMlTuning(Tuning):
    @staticmethod
    def empty(chip: NeuralEngine, notes: list[str], warnings: list[str]) -> "CoreMlTuning":
        stalls: dict[str, list[str]] = {"before": [], "after": []}
        found: dict[str, Any] = {"rewrites": [], "stalling_transfers": stalls, "leaves_engine": [], "error": None}
        return CoreMlTuning({"target": chip.name, **found, "notes": notes, "warnings": warnings, "files": []})

    def add(self, rewrites: list[Any], before: list[str], after: list[str], leaving: list[dict[str, str]]) -> None:
        """The findings for one function."""
        self.report["rewrites"] += rewrites
        self.report["stalling_transfers"]["before"] += before
        self.report["stalling_transfers"]["after"] += after
        self.report["leaves_engine"] += leaving

    def summary(self) -> str:
        return "\n".join(self._lines())

    def _lines(self) -> Iterator[str]:
        report, stalls = self.report, self.report["stalling_transfers"]
        yield f"changes for {report['target']}: {len(report['rewrites']) or 'none'}"
        for each in report["rewrites"]:
            yield f"  {each['name']} {each['nodes'][0]!r}: {each['why']}; {_gain(each['saved_s'])}"
        if gains := [each["saved_s"] for each in report["rewrites"] if each["saved_s"] is not None]:
            yield f"together, by our model: {_gain(sum(gains))} a call"
        if stalls["before"] or stalls["after"]:
            yield f"stalling transfers: {len(stalls['before'])} before, {len(stalls['after'])} after"
        if stalls["after"]:
            yield f"  no split of whole blocks and groups gains time for {_some(stalls['after'])}"
        yield f"ops expected to leave the engine: {len(report['leaves_engine']) or 'none'}"
        groups: dict[tuple[str, str], list[str]] = {}
        for each in report["leaves_engine"]:
            groups.setdefault((each["op"], each["why"]), []).append(each["node"])
        yield from (f"  {op} ({_some(nodes)}): {why}" for (op, why), nodes in groups.items())
        if report["error"] is not None:
            yield f"error on the sample: {report['error']:.2%}, by our reading of the tuned model"
        yield from (f"{kind}: {text}" for kind in ("note", "warning") for text in report[f"{kind}s"])
        yield f"wrote {', '.join(report['files'])}"
        yield f"{_UNTRIED} To time them, run {report['files'][-1]} on one."


def _gain(seconds: float | None) -> str:
    if seconds is None:
        return "the gain is that of staying on the engine, which we cannot model"
    return f"{'saves' if seconds >= 0 else 'costs'} {format_seconds(abs(seconds))}"


def _some(names: list[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(map(repr, names[:_MOST_NAMED])) + more

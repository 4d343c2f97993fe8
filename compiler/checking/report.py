"""What a check found: the contents of `check.json`, and its summary."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from npu.compiler.checking.baseline import Baseline, Figures
from npu.compiler.checking.regions import Region
from npu.compiler.checking.rejection import Rejection, quantise_first
from npu.compiler.editing.document import label
from npu.compiler.vendor.device_fit import FITS
from npu.compiler.vendor.judge import provider_options
from npu.compiler.vendor.qnn_runner import QnnFailure
from npu.compiler.vendor.verdict import Verdict
from npu.dialects.sizes import format_seconds, format_size

_NODES_SHOWN, _KINDS_SHOWN, _REGIONS_SHOWN = 8, 4, 6
_WIDE_RANGE = 2
"""The simulator's range is usually a fifth to each side. Past this factor, its estimate is no figure."""
_QUANTIZERS = ("QuantizeLinear", "DequantizeLinear")


@dataclass(frozen=True)
class Check:
    """What `check` returns."""

    report: dict[str, Any]
    """The contents of `check.json`."""
    _op_types: Mapping[str, str] = field(repr=False)

    @property
    def failures(self) -> list[str]:
        """Why `npu check` exits with 1, if it does."""
        if not self.report["compiles"]:
            return [f"this model does not compile for {self.report['target']}"]
        return list(self.report["baseline"]["regressions"]) if self.report["baseline"] else []

    def summary(self) -> str:
        sections = self._figures() if self.report["compiles"] else self._rejection()
        rows = [(heading, text) for heading, *lines in sections for text in lines]
        rows += [("note", note) for note in self.report["notes"]]
        above = ["", *(heading for heading, _ in rows)]
        return "\n".join(f"{'' if above[at] == x else x:<12}{text}" for at, (x, text) in enumerate(rows))

    def _rejection(self) -> Iterator[Sequence[str]]:
        rejected = self.report["rejection"]
        yield "compiles", f"no, for {self._target()}", f"Qualcomm's compiler: {rejected['reason']}"
        yield "at fault", *self._listed(rejected["nodes"])
        yield "on the CPU", *self._listed(self.report["cpu_nodes"])
        yield "advice", rejected["advice"]

    def _figures(self) -> Iterator[Sequence[str]]:
        report = self.report
        partitions = _counted(report["partitions"], "partition")
        yield "compiles", f"yes, for {self._target()}, in {partitions}; mode {report['mode']} is the better"
        yield "on the CPU", *(self._listed(report["cpu_nodes"]) or ["nothing"])
        yield "time", *_time(report)
        if cycles := report["cycles"]:
            expected, lower, upper = (f"{cycles[key] / 1e6:.3g}" for key in ("expected", "lower", "upper"))
            chip = report["estimated_on"] + ", standing in" * (report["estimated_on"] != report["target"])
            yield "cycles", f"{expected} million ({lower} to {upper}), by Qualcomm's simulator on {chip}"
        yield "traffic", f"{_mb(report['ddr_read_bytes'])} read and {_mb(report['ddr_write_bytes'])} written"
        spilled = f"{_mb(report['spill_bytes'])} spilled and {_mb(report['fill_bytes'])} filled, of that traffic"
        yield "spills", spilled if report["spill_bytes"] or report["fill_bytes"] else "none"
        yield "deploy with", json.dumps(report["provider_options"])
        yield "regions", *self._regions(report["regions"] or [])
        yield "baseline", *(report["baseline"]["differences"] if report["baseline"] else [])

    def _target(self) -> str:
        return f"{self.report['target']} at {format_size(self.report['capacity_bytes'])}"

    def _listed(self, names: list[str]) -> list[str]:
        lines = [f"{name!r} ({self._op_types.get(name, 'made by onnxruntime')})" for name in names[:_NODES_SHOWN]]
        rest = names[_NODES_SHOWN:]
        return [*lines, f"and {len(rest)} more: {self._kinds(rest)}"] if rest else lines

    def _kinds(self, names: Iterable[str]) -> str:
        kinds = Counter(self._op_types.get(name, "other") for name in names).most_common()
        if any(kind not in _QUANTIZERS for kind, _ in kinds):
            kinds = [(kind, count) for kind, count in kinds if kind not in _QUANTIZERS]
        shown = [f"{count} {kind}" for kind, count in kinds[:_KINDS_SHOWN]]
        return ", ".join(shown) + ", ..." * (len(kinds) > _KINDS_SHOWN)

    def _regions(self, regions: list[dict[str, Any]]) -> Iterator[str]:
        """The costliest, and the one that spills most."""
        if not regions:
            return
        cycles, most = sum(x["cycles"] or 0 for x in regions), max(regions, key=lambda x: x["spill_bytes"])
        yield "cycles     spills  nodes"
        shown = [x for at, x in enumerate(regions) if at < _REGIONS_SHOWN or x is most]
        for region in shown:
            names, share = region["nodes"], f"{region['cycles'] / cycles:.0%}" if cycles else "-"
            span = ", ".join(map(repr, names)) if len(names) <= 3 else f"{names[0]!r} to {names[-1]!r}"
            yield f"{share:>6} {_mb(region['spill_bytes']):>10}  {span} ({self._kinds(names)})"
        if len(shown) < len(regions):
            yield f"and {len(regions) - len(shown)} more in the JSON"


def check_of(
    verdict: Verdict,
    rejected: Rejection | None,
    regions: list[Region] | None,
    baseline: Baseline | None,
    notes: list[str],
) -> Check:
    chip, report = verdict.chip, verdict.report()
    op_types = {label(node): node.op_type for node in verdict.document.proto.graph.node}
    figures, comparison = Figures.of(report), None
    if baseline and figures:
        comparison = {
            "differences": list(baseline.differences(figures)),
            "regressions": list(baseline.regressions(figures)),
        }
    report = {
        "target": chip.name,
        "capacity_bytes": chip.capacity_bytes,
        **report,
        "provider_options": None if rejected else provider_options(chip, report["mode"]),
        "rejection": rejected and rejected._asdict(),
        "regions": None if regions is None else [region._asdict() for region in regions],
        "baseline": comparison,
        "notes": [*notes, *(() if rejected else _caveats(verdict, report, op_types))],
    }
    return Check(report, op_types)


def _caveats(verdict: Verdict, report: dict[str, Any], op_types: Mapping[str, str]) -> Iterator[str]:
    if advice := quantise_first(verdict.chip, verdict.document):
        yield advice
    if isinstance(verdict.simulated, QnnFailure):
        yield f"there are no cycles, as {verdict.estimated_on} gives them, and there: {verdict.simulated.reason}"
    if any(op_types.get(name) not in _QUANTIZERS for name in report["cpu_nodes"]):
        yield "the figures leave out the CPU's work, and the copies to and from it"
    if report["ops_without_cost"]:
        yield f"the simulator priced {_counted(report['ops_without_cost'], 'op')} at nothing, so the cycles may be low"
    if (cycles := report["cycles"]) and cycles["upper"] > _WIDE_RANGE * cycles["lower"]:
        yield "the simulator's range is unusually wide, so do not trust its estimate"


def _time(report: dict[str, Any]) -> Iterator[str]:
    target = report["target"]
    if not (latency := report["latency_s"]):
        yield f"unknown: no device times are published for {target}" if report["cycles"] else "unknown, without cycles"
        return
    expected, lower, upper = (format_seconds(latency[key]) for key in ("expected", "lower", "upper"))
    yield f"{expected} ({lower} to {upper}), modelled by a fit to published times of {target} devices"
    yield f"the fit is off by {FITS[target].median_error:.0%} in the median on networks left out of it"


def _mb(count: int) -> str:
    return f"{count / 1e6:.1f} MB" if count >= 1e5 or not count else f"{count / 1e3:.1f} kB"


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"

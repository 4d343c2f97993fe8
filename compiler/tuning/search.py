"""Goes through the stages, and keeps what the judge confirms on the whole model."""

from collections.abc import Iterable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import cached_property
from math import inf
from typing import NamedTuple

from npu.compiler.editing.analysis import Analysis, analyse
from npu.compiler.editing.document import Document
from npu.compiler.editing.patching import patched
from npu.compiler.tuning.sites import Site, disjoint, offers
from npu.compiler.tuning.stages import Stage
from npu.compiler.vendor.judge import MODES, Judge, Progress
from npu.compiler.vendor.qnn_runner import QnnFailure, QnnResult, QnnStats
from npu.compiler.vendor.verdict import Objective, Verdict, assess, cost, deciding_soc, limit_beside
from npu.dialects.errors import NpuError
from npu.dialects.ir import node_name
from npu.passes.forms.form import Uses
from npu.passes.forms.strips import Strips
from npu.passes.pipeline import paused_gc

_SEARCH_MODE = MODES[0]
_LEAST_GAIN = 0.002
"""As a share of the cost. Less is not worth a change to the user's model."""
_WORTH_CONFIRMING = 0.005
"""The share of the cycles that priced sites must promise, to earn a run on the whole model."""
_UNPRICED_OP = 0.02
"""The simulator counts some ops as free. Each that a rewrite adds is charged this share of the cycles: a guess."""
_NEGLIGIBLE_SPILL = 0.01
"""As a share of the traffic. Tiles could not save much more than this."""
_LEAST_LIMIT_S = {"latency": 20, "bytes": 45}
"""The CPU seconds that a whole candidate gets at least."""


class Effort(NamedTuple):
    sites_priced: int
    """For each form."""
    retries: int
    """How many offers are tried one by one on the whole model, if together they gain nothing."""
    rounds: int
    """How often candidates for fewer cycles are compiled whole. That is most of the time, and this bounds it."""


EFFORTS = {1: Effort(5, 2, 8), 2: Effort(64, 8, 64)}


class Version:
    """The model after some stage."""

    def __init__(self, document: Document, earlier: "Version | None" = None, sites: Sequence[Site] = ()) -> None:
        self.document, self.earlier = document, earlier
        self.forms = list(dict.fromkeys(site.form for site in sites))
        self.site_count = len(sites)
        locations = (tensor.location for site in sites for tensor in site.replaced if tensor.location)
        self.nodes = list(dict.fromkeys(filter(None, map(node_name, locations))))
        self.run: Future[QnnResult] | None = None
        """In the mode and on the chip of the search."""

    @cached_property
    def analysis(self) -> Analysis:
        return analyse(self.document)

    @cached_property
    def uses(self) -> Uses:
        return Uses(self.analysis.graph)

    @property
    def result(self) -> QnnResult | None:
        return self.run.result() if self.run else None

    def history(self) -> list["Version"]:
        """From the original on."""
        return [*(self.earlier.history() if self.earlier else []), self]

    def sites(self, stage: Stage) -> list[Site]:
        with paused_gc():
            return [Site(form, patch, self.uses) for form in stage.forms for patch in form.patches(self.uses)]

    def with_each(self, choices: Iterable[Iterable[Site]]) -> list["Version"]:
        """A version for each choice of sites, but for those that change nothing or that ONNX cannot say."""
        versions: dict[str, Version] = {}
        for sites in filter(None, map(disjoint, choices)):
            with suppress(NpuError):
                document = patched(self.analysis, (site.patch for site in sites))
                versions.setdefault(document.digest, Version(document, self, sites))
        return list(versions.values())


def unjudged(version: Version, stages: Sequence[Stage], progress: Progress) -> Version:
    """Only what is known to do no harm."""
    for done, stage in enumerate(stages):
        progress(stage.name, done, len(stages))
        harmless = [site for site in version.sites(stage) if site.is_harmless]
        version = next(iter(version.with_each([harmless])), version)
    return version


def gain(before: QnnResult, after: QnnResult, objective: Objective) -> float:
    """What is fairly saved. Work that goes to the CPU, or to ops that have no cost, is only uncounted."""
    if isinstance(after, QnnFailure):
        return 0
    if isinstance(before, QnnFailure):
        return inf
    if not is_no_more_split(before, after):
        return 0
    saved: float = cost(before, objective) - cost(after, objective)
    if objective == "latency" and before.cycles and after.cycles:
        is_sure = after.cycles.lower < before.cycles.lower and after.cycles.upper < before.cycles.upper
        if not is_sure:
            return 0
        saved -= max(after.ops_without_cost - before.ops_without_cost, 0) * _UNPRICED_OP * before.cycles.expected
    return saved if saved > _LEAST_GAIN * cost(before, objective) else 0


def is_no_more_split(before: QnnResult, after: QnnResult) -> bool:
    if isinstance(before, QnnFailure) or isinstance(after, QnnFailure):
        return isinstance(after, QnnStats)
    return after.cpu_nodes <= before.cpu_nodes and after.partitions <= before.partitions


class Search:
    def __init__(self, judge: Judge, objective: Objective, effort: int) -> None:
        self.judge, self.objective, self.effort = judge, objective, EFFORTS[effort]
        self.soc = deciding_soc(judge, objective)
        self.trials: list[Version] = []
        self._rounds_left = self.effort.rounds if objective == "latency" else inf

    def run(self, document: Document, stages: Sequence[Stage]) -> Version:
        version = Version(document)
        version.run = self.judge.start(document, self.soc, _SEARCH_MODE)
        for done, stage in enumerate(stages):
            if not self._rounds_left:
                break
            self.judge.progress(stage.name, done, len(stages))
            version = self._by_site(version, stage) if stage.by_site else self._whole(version, stage)
        return version

    def _whole(self, version: Version, stage: Stage) -> Version:
        stats = self._result(version) if stage.name == Strips.name else None
        if isinstance(stats, QnnStats) and stats.spill_bytes <= _NEGLIGIBLE_SPILL * stats.ddr_bytes:
            return version
        sites = version.sites(stage)
        candidates = version.with_each([site for site in sites if site.form is form] for form in stage.forms)
        return self._best(version, candidates, stage) or self._stepping_stone(version, candidates)

    def _by_site(self, version: Version, stage: Stage) -> Version:
        def gains(pairs: list[tuple[Document, Document]]) -> list[float]:
            runs = [self.judge.start(document, self.soc, _SEARCH_MODE) for pair in pairs for document in pair]
            results = self.judge.wait(f"{stage.name}: pricing sites", runs)
            return [gain(*pair, self.objective) for pair in zip(results[::2], results[1::2], strict=True)]

        if not (sites := version.sites(stage)):
            return version
        harmless = [site for site in sites if site.is_harmless]
        # A harmless site is priced only to choose between it and a rival.
        doubtful = sites if len(stage.forms) > 1 else [site for site in sites if not site.is_harmless]
        found = offers(version.analysis, doubtful, self.effort.sites_priced, gains)
        promising = [site for offer in found for site in offer.sites]
        if isinstance(before := self._result(version), QnnFailure):
            together = version.with_each([promising + harmless])
            return self._best(version, together, stage) or self._stepping_stone(version, together)
        least, unpriced = _WORTH_CONFIRMING * cost(before, self.objective), [x for x in harmless if x not in doubtful]
        together = version.with_each([promising * (sum(offer.total for offer in found) > least) + unpriced])
        if best := self._best(version, together, stage):
            return best
        ranked = [offer.sites for offer in sorted(found, key=lambda offer: -offer.total) if offer.total > least]
        apart = version.with_each([unpriced] * bool(unpriced) + ranked[: self.effort.retries - bool(unpriced)])
        tried = {candidate.document.digest for candidate in together}
        return self._best(version, [x for x in apart if x.document.digest not in tried], stage) or version

    def _stepping_stone(self, version: Version, candidates: list[Version]) -> Version:
        """While nothing compiles, a rewrite may still remove one of several causes."""
        return candidates[0] if candidates and isinstance(self._result(version), QnnFailure) else version

    def _result(self, version: Version) -> QnnResult:
        assert version.run is not None
        (result,) = self.judge.wait("compiling the model", [version.run])
        if not version.earlier:
            if isinstance(result, QnnFailure) and result.timed_out:
                raise NpuError(f"Qualcomm's compiler did not finish: {result.reason}; raise --check-timeout")
            # Needed at the end, this run uses a core that would be idle.
            self.judge.start(version.document, self.soc, MODES[1], limit_beside(result))
        return result

    def _best(self, version: Version, candidates: list[Version], stage: Stage) -> Version | None:
        if not candidates or not self._rounds_left:
            return None
        self._rounds_left -= 1
        before, runs = self._result(version), []
        for candidate in candidates:
            candidate.run = self.judge.start(candidate.document, self.soc, _SEARCH_MODE, self._limit_s(before))
            runs.append(candidate.run)
        self.trials += candidates
        results = zip(candidates, self.judge.wait(f"{stage.name}: confirming", runs), strict=True)
        better = {
            x: after for x, after in results if isinstance(after, QnnStats) and gain(before, after, self.objective)
        }
        return min(better, key=lambda x: (better[x].cpu_nodes, cost(better[x], self.objective)), default=None)

    def _limit_s(self, before: QnnResult) -> float | None:
        return (limit_s := limit_beside(before)) and max(limit_s, _LEAST_LIMIT_S[self.objective])


def confirmed(judge: Judge, last: Version, objective: Objective) -> tuple[Verdict, Version, Verdict]:
    """The original's verdict, and the latest version that the real target takes no worse, with its own."""
    original, *rewritten = last.history()
    if rewritten:  # Started now, these run beside those of the original.
        judge.start(last.document, deciding_soc(judge, objective), MODES[1], limit_beside(last.result))
    before = assess(judge, original.document, objective)
    for version in reversed(rewritten):
        after = assess(judge, version.document, objective, limit_beside(version.result))
        pairs = {
            judge.chip.name: (before.on_target, after.on_target),
            judge.stand_in: (before.simulated, after.simulated),
        }
        old, new = pairs[deciding_soc(judge, objective)]
        # Without cycles, the forms are the harmless ones, and the judge is asked only whether they compile.
        is_blind = objective == "latency" and not judge.stand_in
        if (
            is_no_more_split(before.on_target, after.on_target)
            and old
            and new
            and (is_blind or gain(old, new, objective))
        ):
            return before, version, after
    return before, original, before

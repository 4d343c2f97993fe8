"""Ranks the variants of a nuGraph, each under its best schedules."""

from collections.abc import Hashable, Sequence
from functools import cache
from math import inf, prod
from typing import NamedTuple, TypeAlias

from xdsl.utils.exceptions import VerifyException

from npu.dialects import nki
from npu.dialects.ir import OpError
from npu.dialects.nki.instruction import SCALAR, TENSOR, VECTOR
from npu.dialects.nki.program import Stage
from npu.dialects.nki.tiles import check_capacity
from npu.dialects.nn.graph import walk
from npu.dialects.nugraph import GraphOp, Spill
from npu.dialects.target.trainium import TrainiumChip
from npu.dialects.tensors import F32, Spec, spec_of
from npu.passes.nki.codegen.assembly import HbmLayout
from npu.passes.nki.codegen.hbm_views import HbmView
from npu.passes.nki.codegen.nests import bind, nests_of
from npu.passes.nki.codegen.packing import packed
from npu.passes.nki.codegen.schedules import Problem
from npu.passes.nki.search.engine_load import issued
from npu.passes.nki.search.tiling import Candidate, Tiler, with_ports
from npu.passes.superopt.expressions import Expr, Variant, source
from npu.passes.superopt.variants import read_names, read_variants

_WORTHWHILE = 0.96
"""A further variant is timed only if its busiest queue takes less than this share of the best time so far."""


class Job(NamedTuple):
    """One nest of a variant. Equal nests share a tiler, whose tensors `names` maps to this one's."""

    tiler: Tiler
    names: dict[str, str]


_Option: TypeAlias = tuple[Variant, tuple[Job, ...]]


class KernelPlan(NamedTuple):
    variant: Variant
    jobs: tuple[Job, ...]
    candidates: tuple[Candidate, ...]

    @property
    def time_ns(self) -> float:
        return sum(candidate.time_ns for candidate in self.candidates)

    @property
    def careful_ns(self) -> float:
        return sum(candidate.careful_ns for candidate in self.candidates)

    def stages(self) -> list[Stage]:
        return [with_ports(x.stage, job.names) for job, x in zip(self.jobs, self.candidates, strict=True)]


class Ranker:
    def __init__(self, chip: TrainiumChip, memory: HbmLayout, searched: int, columns: int | None, cores: int) -> None:
        self.cores = cores
        self.chip, self.memory, self.searched, self.columns = chip, memory, searched, columns
        self.tilers: dict[Hashable, Tiler] = {}
        self._named = cache(read_names)
        self._spills: dict[tuple[GraphOp, Expr], HbmView] = {}

    def plans(self, graph: GraphOp, count: int, apart: bool = False) -> list[KernelPlan]:
        """The fastest few that fit the chip, in order. If none does, each result gets a nest apart from the others."""
        options = [(variant, self._jobs(graph, variant, apart)) for variant in read_variants(graph)]
        packed_options = [(variant, self._packed(jobs)) for variant, jobs in options]
        plans: list[KernelPlan] = []
        for variant, jobs in (
            *self._shortlist([x for x in packed_options if x not in options]),
            *self._shortlist(options),
        ):
            bound_ns = sum(job.tiler.settled.bound_ns for job in jobs)
            if bound_ns < _WORTHWHILE * min((plan.time_ns for plan in plans), default=inf):
                best = tuple(job.tiler.best for job in jobs)
                slowest = max(range(len(jobs)), key=lambda index: best[index].time_ns)
                others = jobs[slowest].tiler.timed()
                plans += [KernelPlan(variant, jobs, (*best[:slowest], x, *best[slowest + 1 :])) for x in others]
        if not plans and not apart:
            return self.plans(graph, count, apart=True)
        if not plans:
            self._explain(graph, [max((job.tiler.best for job in jobs), key=_overflow) for _, jobs in options])
        return sorted(sorted(plans, key=lambda plan: plan.time_ns)[:count], key=lambda plan: plan.careful_ns)

    def _shortlist(self, options: Sequence[_Option]) -> list[_Option]:
        """Those that are worth a full search."""
        fitting: list[_Option] = []
        for variant, jobs in sorted(options, key=lambda option: sum(job.tiler.rough for job in option[1])):
            if len(fitting) < 2 * self.searched and not any(job.tiler.settled.overflow for job in jobs):
                fitting.append((variant, jobs))
        fitting.sort(key=lambda option: sum(job.tiler.settled.estimate for job in option[1]))
        # The estimate cannot see stalls, so a rewrite that only looks better must still beat the first variant.
        also = [x for x in options[:1] if self.searched > 1 and x in fitting[self.searched :]]
        return [*fitting[: self.searched], *also]

    def _packed(self, jobs: Sequence[Job]) -> tuple[Job, ...]:
        """With the heads of each nest packed, if it allows that."""

        def tiler(plain: Tiler) -> Tiler:
            problem = packed(plain.problem)
            return self.tilers.setdefault(plain, Tiler(problem, self.columns)) if problem else plain

        return tuple(job._replace(tiler=tiler(job.tiler)) for job in jobs)

    def _explain(self, graph: GraphOp, failures: Sequence[Candidate]) -> None:
        stage = min(failures, key=_overflow).stage
        try:
            check_capacity(self.chip, stage.sbuf_bytes, stage.banks(self.chip))
        except VerifyException as error:
            raise OpError(graph, f"no candidate fits: in the smallest, {error}") from None

    def _jobs(self, graph: GraphOp, variant: Variant, apart: bool) -> tuple[Job, ...]:
        lowered = any(isinstance(node.operator, nki.Instruction) for node in walk(variant.results))
        if not lowered or (groups := nests_of(variant.results, apart)) is None:
            raise OpError(graph, "a variant is not made of loop nests; run synthesize-isa and fuse-nodes first")
        writes: dict[Expr, list[HbmView]] = {}
        for node, result in zip(variant.results, graph.results, strict=True):
            writes.setdefault(node, []).append(self.memory.view(result))
        for node in walk(variant.results):
            if isinstance(node.operator, Spill) and node not in writes:
                if (graph, node) not in self._spills:
                    self._spills[graph, node] = self.memory.allocate(
                        self._named(graph).get(node, "spill"), Spec(node.shape, F32)
                    )
                writes[node] = [self._spills[graph, node]]
        reads = {node: views[0] for node, views in writes.items()}
        for argument, operand in zip(graph.body.args, graph.operands, strict=True):
            reads[source(argument.index, spec_of(argument.type).shape)] = self.memory.view(operand)
        return tuple(self._job(graph, roots, reads, writes) for roots in groups)

    def _job(
        self, graph: GraphOp, roots: tuple[Expr, ...], reads: dict[Expr, HbmView], writes: dict[Expr, list[HbmView]]
    ) -> Job:
        nest = bind(roots)
        assert nest is not None
        reads = {value.tensor: reads[value.tensor] for value in nest.values if value.tensor is not None}
        known = self._named(graph)
        variables = {value: known[node] for node, value in nest.nodes.items() if node in known}
        problem = Problem(
            nest, reads, {root: writes[root] for root in roots}, graph.matrix, self.chip, self.cores, variables
        )
        names = problem.names()
        key = (
            roots,
            graph.matrix,
            *(x._replace(buffer=x.buffer._replace(name=str(names.index(x.buffer.name)))) for x in problem.views()),
        )
        tiler = self.tilers.setdefault(key, Tiler(problem, self.columns))
        return Job(tiler, dict(zip(tiler.problem.names(), names, strict=True)))


def _overflow(candidate: Candidate) -> float:
    return candidate.overflow


class Work(NamedTuple):
    """What no schedule of a graph can avoid, each the least over its variants."""

    macs: int
    tensor_ns: float
    elementwise_ns: float
    """At one element for each lane in each cycle, shared ideally between Vector and Scalar."""


def least_work(graph: GraphOp, plan: KernelPlan, chip: TrainiumChip) -> Work:
    """What the plan's masks hide takes no time."""
    share = min((job.tiler.sight.share for job in plan.jobs if job.tiler.sight), default=1)
    variants = read_variants(graph)
    products = [[x for x in walk(variant.results) if isinstance(x.operator, nki.NcMatmul)] for variant in variants]
    macs = min(sum(prod(node.space.extents) for node in nodes) for nodes in products)
    elements = min(sum(prod(node.space.extents) for node in issued(variant.results)) for variant in variants)
    cycles = macs / chip.partitions**2 * nki.NcMatmul.passes(graph.matrix)
    lanes_per_ns = chip.partitions * (1 / chip.cycle_ns(VECTOR) + 1 / chip.cycle_ns(SCALAR))
    return Work(macs, share * cycles * chip.cycle_ns(TENSOR), share * elements / lanes_per_ns)

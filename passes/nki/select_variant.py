"""`select-variant`: tile the variants of each nuGraph, rank them by modelled time, and write the best as loops."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from math import inf, prod
from typing import Any

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp, StringAttr
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Operation
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from npu.dialects import facts, nn
from npu.dialects.errors import NpuError
from npu.dialects.ir import OpError, functions, node_or_line
from npu.dialects.nki import KernelOp
from npu.dialects.nki.instruction import QUEUES
from npu.dialects.nki.listing import kernel_id
from npu.dialects.nki.program import Kernel, Stage, hbm_bytes
from npu.dialects.nugraph import GraphOp, Largest
from npu.dialects.sizes import round_up
from npu.dialects.target import target_of
from npu.dialects.target.trainium import TrainiumChip
from npu.passes.analysis.compulsory import settle_compulsory
from npu.passes.nki.codegen.assembly import HbmLayout
from npu.passes.nki.codegen.indirect import transfer_stage
from npu.passes.nki.codegen.largest import largest_stage
from npu.passes.nki.search.ranking import KernelPlan, Ranker, least_work
from npu.passes.nki.timing import careful_ns, usage
from npu.passes.options import check_effort
from npu.passes.superopt.rows.in_place import is_standalone

_SEARCHED_BY_EFFORT = (1, 2, 8)
"""How many variants of a graph get a full search of their schedules."""
_MOST_GRAPHS_WITH_RUNNERS_UP = 4
_NS = 1e-9


@dataclass(frozen=True)
class SelectVariant(ModulePass):
    """Replace the nuGraphs with the fastest kernel that fits. The next few become functions of their own."""

    name = "select-variant"
    takes, gives = "nugraph", "nki"
    needs = "synthesize-isa", "fuse-nodes"

    effort: int = 1
    """0, 1 and 2 search the schedules of 1, 2 and 8 variants of each graph in full."""
    rivals: int = 3
    """How many runners-up to keep."""
    times: str = ""
    """Times from a device, as `ID:SECONDS` with slashes between. A measured candidate beats any that is not."""
    columns: int | None = None
    """Force this many columns into each block."""
    cores: int | None = None
    """How many cores to shard over. By default, all that the chip can launch a kernel on."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        chip = target_of(op, TrainiumChip)
        check_effort(self.name, self.effort)
        if self.rivals < 0:
            raise NpuError(f"{self.name}: rivals must be at least 0, not {self.rivals}")
        if self.columns is not None and self.columns < 1:
            raise NpuError(f"{self.name}: columns must be at least 1, not {self.columns}")
        if self.cores is not None and not 1 <= self.cores <= chip.cores:
            raise NpuError(f"{self.name}: cores must be from 1 to {chip.cores} on {chip.name}, not {self.cores}")
        for function in (every := functions(op)):
            self._select(op, function, chip, is_model=function is every[-1])

    def _select(self, op: ModuleOp, function: FuncOp, chip: TrainiumChip, is_model: bool) -> None:
        """Only the model has runners-up, measured times and facts."""
        graphs = [graph for graph in function.body.block.ops if isinstance(graph, GraphOp)]
        memory = HbmLayout(function, chip)
        ranker = Ranker(chip, memory, _SEARCHED_BY_EFFORT[self.effort], self._columns(chip), self.cores or chip.cores)
        count = 1 + self.rivals if is_model and len(graphs) <= _MOST_GRAPHS_WITH_RUNNERS_UP else 1
        ranked = [ranker.plans(graph, count) for graph in graphs]
        standalone = {
            x: [(largest_stage if isinstance(x.operator, Largest) else transfer_stage)(x, memory, chip, ranker.cores)]
            for x in function.body.block.ops
            if isinstance(x, nn.ComputeOp) and is_standalone(x)
        }

        def stages(plans: Sequence[KernelPlan]) -> list[tuple[Operation, Stage]]:
            made: dict[Operation, list[Stage]] = {x: plan.stages() for x, plan in zip(graphs, plans, strict=True)}
            made.update(standalone.items())
            return [(x, stage) for x in function.body.block.ops for stage in made.get(x, ())]

        kernels: dict[Kernel, list[KernelPlan]] = {}
        for rank in range(count):
            plans = [each[min(rank, len(each) - 1)] for each in ranked]
            kernels.setdefault(memory.kernel([stage for _, stage in stages(plans)]), plans)
        if not is_model:
            _replace_body(function, memory, next(iter(kernels)))
            return
        measured = self._measured(function, [kernel_id(kernel) for kernel in kernels])
        order = sorted(kernels, key=lambda kernel: measured.get(kernel_id(kernel), inf))
        facts.record(op, "candidates", [_describe(chip, kernel, kernels[kernel], measured) for kernel in order])
        search = _search_facts(graphs, kernels[order[0]], ranker, order[0])
        facts.record(op, "search", search | {"compulsory_bytes": settle_compulsory(op, search["compulsory_bytes"])})
        facts.record(op, "nests", [node_or_line(x.location) or "" for x, _ in stages(kernels[order[0]])])
        _replace_body(function, memory, order[0])
        for rank, kernel in enumerate(order[1:], 1):
            op.body.block.add_op(_runner_up(function, kernel, rank))

    def _columns(self, chip: TrainiumChip) -> int | None:
        """Blocks start at whole tiles."""
        return self.columns and round_up(self.columns, chip.partitions)

    def _measured(self, function: FuncOp, known: Sequence[str]) -> dict[str, float]:
        try:
            times = {name: float(time) for name, time in (pair.split(":") for pair in self.times.split("/") if pair)}
        except ValueError:
            raise NpuError(f"times must look like 0123456789ab:1.5e-3/..., not {self.times!r}") from None
        for name, seconds in times.items():
            if name not in known or not 0 < seconds < inf:
                cause = f"{seconds} s for {name} is no time of one of this kernel's candidates ({', '.join(known)})"
                raise OpError(function, f"{cause}; measure again with the same shapes, chip and options")
        return times


def _describe(
    chip: TrainiumChip, kernel: Kernel, plans: Sequence[KernelPlan], measured: dict[str, float]
) -> dict[str, Any]:
    usages = [usage(chip, stage) for stage in kernel.stages]
    name = kernel_id(kernel)
    return {
        "id": name,
        "modelled_s": _rounded(sum(careful_ns(chip, stage) for stage in kernel.stages)),
        "busy_s": {queue: _rounded(sum(each.busy_ns[queue] for each in usages)) for queue in QUEUES},
        "instructions": sum(each.instructions for each in usages),
        "rewrites": list(dict.fromkeys(step for plan in plans for step in plan.variant.steps)),
        **({"cores": kernel.cores} if chip.cores > 1 else {}),
        **({"measured_s": measured[name]} if name in measured else {}),
    }


def _rounded(nanoseconds: float) -> float:
    return float(f"{nanoseconds * _NS:.6g}")


def _search_facts(
    graphs: Sequence[GraphOp], plans: Sequence[KernelPlan], ranker: Ranker, kernel: Kernel
) -> dict[str, Any]:
    chip, works = ranker.chip, [least_work(graph, plan, ranker.chip) for graph, plan in zip(graphs, plans, strict=True)]
    moved = [hbm_bytes(stage) for stage in kernel.stages]
    read, written = (sum((each[side] for each in moved), Counter[str]()) for side in (0, 1))
    sizes = {x.name: prod(x.shape) * x.dtype.itemsize for x in (*kernel.arguments, *kernel.tensors)}
    # An argument of which only parts are used counts as those parts, and what is written into it need not be read.
    compulsory = sum(min(sizes[x.name], read[x.name] + written[x.name]) for x in kernel.arguments)
    compulsory += sum(sizes[x.name] for x in kernel.tensors if x.name in kernel.results)
    return {
        "variants": sum(len(graph.variants) for graph in graphs),
        "tried": sum(len(tiler.tried) for tiler in ranker.tilers.values()),
        "timed": sum(len(tiler.timed()) for tiler in ranker.tilers.values()),
        "macs": sum(work.macs for work in works),
        "compulsory_bytes": compulsory,
        "bounds_s": {
            "dma": _rounded(compulsory / (kernel.cores * chip.hbm_bytes_per_ns)),
            "tensor": _rounded(sum(work.tensor_ns for work in works) / kernel.cores),
            "elementwise": _rounded(sum(work.elementwise_ns for work in works) / kernel.cores),
        },
    }


def _replace_body(function: FuncOp, memory: HbmLayout, kernel: Kernel) -> None:
    block, passed = function.body.block, set(memory.operands.values())
    for old in list(block.ops)[::-1]:
        if not (isinstance(old, nn.ConstantOp) and old.result in passed):
            block.erase_op(old)
    block.add_op(call := KernelOp.of(kernel, list(memory.operands.values()), list(function.function_type.outputs)))
    block.add_op(ReturnOp(*call.results))


def _runner_up(function: FuncOp, kernel: Kernel, rank: int) -> FuncOp:
    runner_up = function.clone()
    runner_up.sym_name = StringAttr(f"rival{rank}")
    call = next(op for op in runner_up.body.block.ops if isinstance(op, KernelOp))
    Rewriter.replace_op(call, KernelOp.of(kernel, call.operands, call.result_types))
    return runner_up

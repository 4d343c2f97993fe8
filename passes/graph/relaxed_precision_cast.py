"""`relaxed-precision-cast`: give float work narrower types, and record every change.

The facts `precision_changes` and `kept_wide` list the nodes that share a reason together, which keeps the IR short.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.passes import ModulePass

from npu.dialects import facts, nn
from npu.dialects.errors import NpuError
from npu.dialects.ir import functions, label
from npu.dialects.nn.sample import drop_sample, outputs_of, sample_of
from npu.dialects.sizes import format_size
from npu.dialects.target import Chip, chip_of
from npu.dialects.tensors import BF16, DTYPE_NAMES, F16, DType, is_float
from npu.passes.graph.precision import warnings
from npu.passes.graph.precision.accuracy import MAX_ERROR, worst_error
from npu.passes.graph.precision.candidates import CastCandidates
from npu.passes.graph.precision.native import plan_native
from npu.passes.graph.precision.plan import PrecisionPlan
from npu.passes.graph.precision.relaxed import plan_relaxed
from npu.passes.graph.precision.retype import Change, retype
from npu.passes.graph.precision.savings import saved_bytes
from npu.passes.graph.precision.traffic import Estimator
from npu.passes.hexagon.tiling.min_cut_spill import check_planning_options

_CHANGE_KEYS = ("tensor", "from", "to", "reason")


@dataclass(frozen=True)
class RelaxedPrecisionCast(ModulePass):
    """Store floats in 16 bits where that is safe (mode=native), where it saves traffic (relaxed), or not (keep)."""

    name = "relaxed-precision-cast"
    takes = "nn"
    mode: Literal["native", "keep", "relaxed"] = "native"
    """As `--precision` of `npu compile`."""
    max_error: float = MAX_ERROR
    """The error on the sample that `relaxed` stays within, and above which `native` warns."""
    max_recompute: float = 0.25
    """As for `min-cut-spill`, whose plans `relaxed` compares."""
    effort: int = 1
    """As for `min-cut-spill`, whose plans `relaxed` compares."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if not self.max_error >= 0:
            raise NpuError(f"max-error must be at least 0, not {self.max_error}")
        check_planning_options(self.name, self.effort, self.max_recompute)
        chip = chip_of(op)
        for function in functions(op):
            facts.extend(op, "warnings", warnings.dynamic_quantization(function))
            facts.extend(op, "warnings", warnings.unmeasured(function, outputs_of(function)))
            if self.mode == "native" and F16 in chip.matrix_types:
                self._lower(op, function)
            elif self.mode == "relaxed" and (types := _narrow_types(chip)):
                self._relax(op, function, CastCandidates(function, types))
            else:
                facts.extend(op, "notes", _why_unchanged(function, chip))
            drop_sample(function)

    def _lower(self, module: ModuleOp, function: FuncOp) -> None:
        plan = plan_native(function)
        _record_kept(module, plan)
        original = None if sample_of(function) is None else function.clone()
        if changes := retype(function, plan):
            facts.extend(module, "precision_changes", _grouped(map(_row, changes), _CHANGE_KEYS))
            if (worst := _measure(module, function)) and original and worst[1] > self.max_error:
                facts.extend(module, "warnings", [warnings.lost_accuracy(original, function, *worst, self.max_error)])

    def _relax(self, module: ModuleOp, function: FuncOp, candidates: CastCandidates) -> None:
        estimator = Estimator(function, chip_of(module), self.effort, self.max_recompute)
        decision = plan_relaxed(candidates, estimator, self.max_error)
        _record_kept(module, decision.plan)
        if decision.forgone_bytes:
            amount = format_size(round(decision.forgone_bytes))
            note = f"some tensors stay wide to keep the error within {self.max_error:g}"
            facts.extend(module, "notes", [f"{note}; a larger --max-error would save about {amount}"])
        if changes := retype(function, decision.plan):
            savings = Counter[tuple[str, ...]]()
            for change, saved in zip(changes, saved_bytes(changes, decision.before, decision.after), strict=True):
                savings[_row(change)] += saved
            rows = [(*row, saved) for row, saved in savings.items()]
            facts.extend(module, "precision_changes", _grouped(rows, (*_CHANGE_KEYS, "saved_bytes")))
            _measure(module, function)


def _measure(module: ModuleOp, function: FuncOp) -> tuple[str, float] | None:
    """The worst output and its error on the sample, which is recorded; or else None, and a note."""
    if (worst := worst_error(function)) is None:
        facts.extend(module, "notes", ["fp16 overflow and error were not checked; give a sample with --inputs"])
        facts.extend(module, "warnings", warnings.magnified_outputs(function))
        return None
    # Further digits would depend on the order in which the host's BLAS adds.
    output, error = worst[0], float(f"{worst[1]:.2g}")
    facts.record(module, "precision_error", max(error, facts.recall(module, "precision_error", 0.0)))
    return output, error


def _narrow_types(chip: Chip) -> list[DType]:
    """fp16 comes first: in the same space it has three more bits."""
    return [dtype for dtype in (F16, BF16) if dtype in chip.matrix_types | chip.vector_types]


def _row(change: Change) -> tuple[str, ...]:
    return change.node, change.tensor, DTYPE_NAMES[change.before], DTYPE_NAMES[change.after], change.reason


def _record_kept(module: ModuleOp, plan: PrecisionPlan) -> None:
    facts.extend(module, "kept_wide", _grouped([(label(op), why) for op, why in plan.kept.items()], ("reason",)))
    facts.extend(module, "warnings", plan.warnings)


def _why_unchanged(function: FuncOp, chip: Chip) -> list[str]:
    ops = [op for op in function.body.ops if isinstance(op, nn.ComputeOp)]
    wide = [op for op in ops if is_float(op.spec.dtype) and op.spec.dtype != F16]
    if not any(isinstance(op.operator, nn.Contraction) for op in wide):
        return []
    if F16 in chip.matrix_types:
        return [f"{chip.name}'s HMX has no fp32, so the float work that is kept runs on HVX and takes twice the space"]
    return [f"{chip.name} has no fp16, so float work stays fp32 on HVX and takes twice the space"]


def _grouped(rows: Iterable[tuple[object, ...]], keys: Sequence[str]) -> list[dict[str, object]]:
    """Rows of a node and some values, as one entry for each distinct set of values."""
    nodes: defaultdict[tuple[object, ...], dict[object, None]] = defaultdict(dict)
    for node, *values in rows:
        nodes[tuple(values)][node] = None
    return [{**dict(zip(keys, values, strict=True)), "nodes": list(names)} for values, names in nodes.items()]

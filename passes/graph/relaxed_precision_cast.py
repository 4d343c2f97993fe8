"""`relaxed-precision-cast`: give float work the chip's matrix type, and record every change.

The facts `precision_changes` and `kept_wide` list the nodes that share a reason together, which keeps the IR short.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.passes import ModulePass

from npu.dialects import facts, nn
from npu.dialects.errors import NpuError
from npu.dialects.ir import functions
from npu.dialects.nn.sample import drop_sample
from npu.dialects.target import Chip, chip_of
from npu.dialects.tensors import DTYPE_NAMES, F16, is_float
from npu.passes.graph.precision.accuracy import worst_error
from npu.passes.graph.precision.native import plan_native
from npu.passes.graph.precision.retype import label, retype


@dataclass(frozen=True)
class RelaxedPrecisionCast(ModulePass):
    """Store float tensors in fp16 where that is safe (mode=native), or change no type (mode=keep)."""

    name = "relaxed-precision-cast"
    mode: Literal["native", "keep"] = "native"
    max_error: float = 0.01
    """A larger error on the sample is warned of."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if not self.max_error >= 0:
            raise NpuError(f"max-error must be at least 0, not {self.max_error}")
        chip = chip_of(op)
        for function in functions(op):
            if self.mode == "native" and F16 in chip.matrix_types:
                self._lower(op, function)
            else:
                facts.extend(op, "notes", _why_unchanged(function, chip))
            drop_sample(function)

    def _lower(self, module: ModuleOp, function: FuncOp) -> None:
        plan = plan_native(function)
        kept = [(label(op), reason) for op, reason in plan.kept.items()]
        changes = [
            (node, tensor, DTYPE_NAMES[before], DTYPE_NAMES[after], reason)
            for node, tensor, before, after, reason in retype(function, plan)
        ]
        facts.extend(module, "precision_changes", _grouped(changes, ("tensor", "from", "to", "reason")))
        facts.extend(module, "kept_wide", _grouped(kept, ("reason",)))
        facts.extend(module, "warnings", plan.warnings)
        if changes:
            self._measure(module, function)

    def _measure(self, module: ModuleOp, function: FuncOp) -> None:
        if (worst := worst_error(function)) is None:
            facts.extend(module, "notes", ["fp16 overflow and error were not checked; give a sample with --inputs"])
            return
        # Further digits would depend on the order in which the host's BLAS adds.
        output, error = worst[0], float(f"{worst[1]:.2g}")
        facts.record(module, "precision_error", max(error, facts.recall(module, "precision_error", 0.0)))
        if error > self.max_error:
            warning = f"fp16 gives output {output!r} an error of {error:g} on the sample, above the limit of"
            facts.extend(module, "warnings", [f"{warning} {self.max_error:g}; --precision keep avoids it"])


def _why_unchanged(function: FuncOp, chip: Chip) -> list[str]:
    ops = [op for op in function.body.ops if isinstance(op, nn.ComputeOp)]
    wide = [op for op in ops if is_float(op.spec.dtype) and op.spec.dtype != F16]
    if not any(isinstance(op.operator, nn.Contraction) for op in wide):
        return []
    if F16 in chip.matrix_types:
        return [f"{chip.name}'s HMX has no fp32, so the float work that is kept runs on HVX and takes twice the space"]
    return [f"{chip.name} has no fp16, so float work stays fp32 on HVX and takes twice the space"]


def _grouped(rows: Iterable[tuple[str, ...]], keys: Sequence[str]) -> list[dict[str, object]]:
    """Rows of a node and some values, as one entry for each distinct set of values."""
    nodes: defaultdict[tuple[str, ...], dict[str, None]] = defaultdict(dict)
    for node, *values in rows:
        nodes[tuple(values)][node] = None
    return [{**dict(zip(keys, values, strict=True)), "nodes": list(names)} for values, names in nodes.items()]

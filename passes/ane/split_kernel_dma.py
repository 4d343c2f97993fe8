"""`split-kernel-dma`: avoid the transfer sizes at which the M3's kernel DMA falls to a third of its speed.

It runs after the graph passes, and the lowering gives each product its own tasks, so nothing merges the parts again.
"""

from dataclasses import dataclass
from math import lcm
from typing import NamedTuple

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass

from npu.dialects import facts, nn
from npu.dialects.ane.image import ELEMENT_BYTES
from npu.dialects.ane.registers import CORES
from npu.dialects.ir import functions, label
from npu.dialects.target import NeuralEngine, target_of
from npu.dialects.tensors import is_float, with_entry
from npu.passes.ane.lowering.views import LINE
from npu.passes.graph.rewrite import rewrite


@dataclass(frozen=True)
class SplitKernelDma(ModulePass):
    """Split a product whose weights for one core are a size that stalls kernel DMA into two partial sums."""

    name = "split-kernel-dma"
    takes = "nn"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        chip, nodes = target_of(op, NeuralEngine), []

        def split(product: nn.ComputeOp, builder: nn.Builder) -> SSAValue | None:
            if (result := _split(product, builder, chip)) is not None:
                nodes.append(label(product))
            return result

        for function in functions(op) if chip.stall_period_bytes else ():
            rewrite(function.body.block, split)
        facts.extend(op, "split_kernels", nodes)


class KernelTransfer(NamedTuple):
    """The weights of a product: for each of its `outputs`, `depth` terms of `term_bits`, and perhaps a bias."""

    outputs: int
    depth: int
    term_bits: int
    has_bias: bool

    def core_bytes(self) -> list[int]:
        """Of the cores with the most output channels, and of those with the fewest."""
        channel = -(-self.depth * self.term_bits // 8) + self.has_bias * ELEMENT_BYTES
        return [channels * channel for channels in (-(-self.outputs // CORES), self.outputs // CORES) if channels]

    def stalls(self, chip: NeuralEngine) -> bool:
        return any(map(chip.stalls, self.core_bytes()))

    def cut(self, chip: NeuralEngine, granule: int = 1) -> int | None:
        """If it stalls: how many terms go in the first part, so that both parts are farthest from a stall."""

        def margin(first: int) -> int:
            parts = self._replace(depth=first), self._replace(depth=self.depth - first, has_bias=False)
            sizes = [size for part in parts for size in part.core_bytes()]
            return min(min(size % chip.stall_period_bytes, -size % chip.stall_period_bytes) for size in sizes)

        step = lcm(LINE, granule)
        if not (cuts := range(step, self.depth, step)) or not self.stalls(chip):
            return None
        first = max(cuts, key=lambda first: (margin(first), -abs(self.depth - 2 * first)))
        return first if margin(first) else None


def _layout(op: nn.ComputeOp) -> tuple[int, tuple[int, int]] | None:
    """Which operand holds constant weights, and the axis that is summed over in each operand."""
    if not isinstance(op.operator, nn.Contraction) or not is_float(op.spec.dtype):
        return None
    a, b = op.operand_specs[:2]
    if isinstance(op.operator, nn.Conv):
        is_dense = op.operator.groups == 1 and op.operator.strides == (1, 1)
        return (1, (1, 1)) if is_dense and nn.constant_value(op.operands[1]) else None
    for index, spec in ((1, b), (0, a)):
        if nn.constant_value(op.operands[index]) and spec.size == spec.shape[-2] * spec.shape[-1]:
            return index, (a.rank - 1, b.rank - 2)
    return None


def _split(op: nn.ComputeOp, builder: nn.Builder, chip: NeuralEngine) -> SSAValue | None:
    if (layout := _layout(op)) is None:
        return None
    index, axes = layout
    weights = op.operand_specs[index]
    depth = weights.shape[axes[index]]
    outputs = weights.shape[0] if isinstance(op.operator, nn.Conv) else weights.size // depth
    has_bias = any(nn.constant_value(start) for start in op.operands[2:])
    transfer = KernelTransfer(outputs, depth, weights.size // outputs // depth * ELEMENT_BYTES * 8, has_bias)
    if (first := transfer.cut(chip)) is None:
        return None
    parts = []
    for start, size, extra in ((0, first, op.operands[2:]), (first, depth - first, ())):
        operands = [_part(builder, x, axis, start, size) for x, axis in zip(op.operands, axes, strict=False)]
        parts.append(builder(op.operator, *operands, *extra))
    return builder(nn.Add(), *parts)


def _part(builder: nn.Builder, value: SSAValue, axis: int, start: int, size: int) -> SSAValue:
    shape = builder.spec(value).shape
    cut = nn.Slice(with_entry((0,) * len(shape), axis, start), with_entry(shape, axis, size))
    return builder.folded(cut, value)

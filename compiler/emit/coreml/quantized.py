"""Weights that stay compressed: integers, with a scale and a zero point for each block of them."""

from dataclasses import dataclass
from math import prod

import numpy as np

from npu.compiler.mil.blobs import Data
from npu.compiler.mil.builder import OpBuilder
from npu.compiler.mil.schema import ELEMENTS, Var
from npu.dialects import nn
from npu.dialects.index import reshape_groups
from npu.dialects.tensors import Shape, is_float, padded


@dataclass(frozen=True)
class Quantized:
    """`scale` and `zero_point` have the rank of `codes`, and on each axis the number of blocks."""

    codes: nn.Constant
    scale: nn.Constant
    zero_point: nn.Constant

    @staticmethod
    def of(codes: nn.Constant, scale: nn.Constant, zero_point: nn.Constant) -> "Quantized":
        blocks = padded(np.broadcast_shapes(scale.spec.shape, zero_point.spec.shape), codes.spec.rank)
        return Quantized(codes, *(nn.derive(nn.Broadcast(blocks), x) for x in (scale, zero_point)))

    def after(self, operator: nn.Operator) -> "Quantized | None":
        """The result of an operator on the weight, if it is still made of blocks."""
        if isinstance(operator, nn.Cast):
            return self if is_float(operator.to) else None
        on_blocks: nn.Operator | None = operator if isinstance(operator, nn.Transpose) else None
        if isinstance(operator, nn.Reshape) and (counts := self._blocks_in(operator.shape)):
            on_blocks = nn.Reshape(counts)
        if on_blocks is None:
            return None
        return Quantized(nn.derive(operator, self.codes), *(nn.derive(on_blocks, x) for x in self._parameters))

    @property
    def _parameters(self) -> tuple[nn.Constant, nn.Constant]:
        return self.scale, self.zero_point

    def _blocks_in(self, shape: Shape) -> Shape | None:
        before, had, counts = self.codes.spec.shape, self.scale.spec.shape, [1] * len(shape)
        for old, new in reshape_groups(before, shape):
            total = prod(had[axis] for axis in old)
            shared = _shared_out(total, [shape[axis] for axis in new])
            if shared is None or _shared_out(total, [before[axis] for axis in old]) != [had[axis] for axis in old]:
                return None
            for axis, count in zip(new, shared, strict=True):
                counts[axis] = count
        return tuple(counts)

    def emit(self, build: OpBuilder, scale: Data) -> Var:
        """Codes that all fit 4 bits are stored in 4. A zero point in the middle of the range makes them signed."""
        shape, dtype = self.codes.spec
        codes, zeros = self.codes.array(), self.zero_point.array()
        low, high = int(min(codes.min(), zeros.min())), int(max(codes.max(), zeros.max()))
        bits = 4 if (low >= 0 and high < 16) or (low >= -8 and high < 8) else 8
        middle = 1 << (bits - 1) if low >= 0 and (zeros == 1 << (bits - 1)).all() else 0
        is_signed = low < 0 or middle or (bits == 8 and dtype != np.uint8)
        element = ELEMENTS[f"{'INT' if is_signed else 'UINT'}{bits}"]
        parts = {"data": Data(element, shape, lambda: self.codes.array() - dtype.type(middle)), "scale": scale}
        if not middle and zeros.any():
            parts["offset"] = Data.of(zeros, element)
        return build.constexpr("constexpr_blockwise_shift_scale", shape, scale.element, parts)


def _shared_out(count: int, sizes: list[int]) -> list[int] | None:
    """How many blocks lie along each axis, if `count` equal runs of the flattened axes are blocks of them."""
    counts = []
    for size in sizes:
        if count % size and size % count:
            return None
        counts.append(min(count, size))
        count //= counts[-1]
    return counts

"""What tensors take of the memory under Qualcomm's compiler, which runs floats in fp16 on chips that have it."""

from npu.dialects import nn
from npu.dialects.target import Chip
from npu.dialects.tensors import F16, is_float
from npu.dialects.verbatim import Enlarging
from npu.passes.retile.strategy import Strategy
from npu.passes.tiling.tensors import TiledGraph, TiledTensor

CHANNELS, ROWS, COLUMNS = 1, 2, 3
"""The axes of an image."""


class MemoryModel:
    """The chip's memory, and what the tensors of one graph take of it."""

    def __init__(self, graph: TiledGraph, chip: Chip, strategy: Strategy) -> None:
        self.strategy, self.capacity = strategy, chip.capacity_bytes * strategy.share
        self.quantized = any(isinstance(tensor.operator, nn.Quantize) for tensor in graph.computed)
        self.float_bytes = 1 if self.quantized else F16.itemsize if F16 in chip.matrix_types else None
        self.images: set[TiledTensor] = set()
        for tensor in graph.computed:
            if isinstance(tensor.operator, nn.Conv | nn.Pool | Enlarging):
                self.images.update(x for x in (tensor, tensor.operands[0]) if x.spec.rank == 4)
            elif tensor.spec.rank == 4 and not isinstance(tensor.operator, nn.Reshape | nn.Transpose):
                self.images.update(tensor for x in tensor.operands if x in self.images)

    def itemsize(self, tensor: TiledTensor) -> int:
        return (is_float(tensor.spec.dtype) and self.float_bytes) or tensor.spec.dtype.itemsize

    def size(self, tensor: TiledTensor) -> int:
        return tensor.spec.size * self.itemsize(tensor)

    def compulsory(self, graph: TiledGraph) -> int:
        """Each weight, input and output once, and of a table only the rows looked up."""
        read: dict[object, int] = {}
        for tensor in graph.computed:
            for x in (x for x in tensor.operands if x.in_dram):
                size = min(self.size(x), self.size(tensor)) if isinstance(tensor.operator, nn.Gather) else self.size(x)
                read[x.constant or x] = max(size, read.get(x.constant or x, 0))
        return sum(read.values()) + sum(map(self.size, graph.outputs))

"""`split-heads`: one head at a time needs no transposes of the heads' axis, and its scores stay on the chip."""

from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np

from npu.dialects import nn
from npu.dialects.nn.graph import Tensor, TensorBuilder
from npu.dialects.tensors import Shape
from npu.passes.forms.form import LocalForm, Patch, Uses
from npu.passes.forms.pointwise import is_map
from npu.passes.forms.quantized import moved, redone, stored, taken

_HEADS = 1
"""The axis of the heads in the scores, which have rank 4."""
_MOST_HEADS = 32


@dataclass(frozen=True)
class SplitHeads(LocalForm):
    """Compute attention head by head, and join the results."""

    name = "split-heads"

    projections: bool = False
    """Give each head its own columns of the projections' weights, in place of slices of their results."""

    def match(self, tensor: Tensor, uses: Uses) -> Patch | None:
        """The site ends in the reshape that merges the heads."""
        if not isinstance(tensor.operator, nn.Reshape) or (heads := tensor.operands[0]).spec.rank != 4:
            return None
        *_, count, depth = heads.spec.shape
        turned = _behind_quantizers(heads)
        if turned.operator != nn.Transpose((0, 2, 1, 3)) or not 1 < count <= _MOST_HEADS:
            return None
        region = uses.private([tensor], lambda x: not uses.is_weight(x))
        mix = _behind_quantizers(turned.operands[0])
        if tensor.spec.shape[-1] != count * depth or mix not in region or not isinstance(mix.operator, nn.MatMul):
            return None
        build, splitter = TensorBuilder.at(tensor), _Splitter(uses, region, self.projections)
        joined = build(nn.Concat(2), *(splitter.head(heads, 2, at) for at in range(count)))
        if joined.spec == tensor.spec:
            return {tensor: joined}
        return {tensor: build(tensor.operator, moved(heads, lambda _: joined))}


def _behind_quantizers(x: Tensor) -> Tensor:
    while isinstance(x.operator, nn.Quantize | nn.Dequantize):
        x = x.operands[0]
    return x


def _without(shape: Shape, axis: int) -> Shape:
    return shape[:axis] + shape[axis + 1 :]


class _Splitter:
    """Pushes the choice of one head up through the tensors of a region, and slices those outside it."""

    def __init__(self, uses: Uses, region: set[Tensor], projections: bool) -> None:
        self.uses, self.region, self.projections = uses, region, projections
        self.head, self.columns = cache(self._head), cache(self._columns)

    def _head(self, x: Tensor, axis: int, at: int) -> Tensor:
        """Entry `at` along an axis of a tensor of rank 4, without that axis."""
        operator, build = x.operator if x in self.region and x.spec.shape[axis] > 1 else None, TensorBuilder.at(x)
        if operator and (is_map(x) or (isinstance(operator, nn.MatMul) and axis < 2)):
            return redone(x, *(self._broadcast(y, axis, at) for y in x.operands))
        if isinstance(operator, nn.Softmax) and axis < min(operator.axes):
            axes = tuple(each - 1 for each in operator.axes)
            return build(replace(operator, axes=axes), self.head(x.operands[0], axis, at))
        if isinstance(operator, nn.Transpose):
            source = operator.permutation[axis]
            order = tuple(each - (each > source) for each in operator.permutation if each != source)
            inner = self.head(x.operands[0], source, at)
            return inner if order == (0, 1, 2) else build(nn.Transpose(order), inner)
        shape = _without(x.spec.shape, axis)
        if isinstance(operator, nn.Reshape) and axis == 2 and x.operands[0].spec.shape[:-1] == shape[:-1]:
            return self.columns(x.operands[0], at * shape[-1], shape[-1])
        return moved(_sliced(x, axis, at, 1), partial(build, nn.Reshape(shape)))

    def _broadcast(self, x: Tensor, axis: int, at: int) -> Tensor:
        if x.spec.rank == 4:
            return self.head(x, axis, at if x.spec.shape[axis] > 1 else 0)
        if (own := axis - (4 - x.spec.rank)) < 0:
            return x
        entry = _sliced(x, own, at if x.spec.shape[own] > 1 else 0, 1)
        return moved(entry, partial(TensorBuilder.at(x), nn.Reshape(_without(x.spec.shape, own))))

    def _columns(self, x: Tensor, start: int, count: int) -> Tensor:
        if x.spec.shape[-1:] in ((), (1,)):
            return x
        if self.uses.is_weight(x) and (weight := stored(x)):
            return taken(weight, -1, np.arange(start, start + count))
        if self.projections and x in self.region:
            if is_map(x):
                return redone(x, *(self.columns(y, start, count) for y in x.operands))
            if isinstance(x.operator, nn.MatMul) and stored(x.operands[1]):
                return redone(x, x.operands[0], *(self.columns(y, start, count) for y in x.operands[1:]))
        return _sliced(x, x.spec.rank - 1, start, count)


def _sliced(x: Tensor, axis: int, start: int, count: int) -> Tensor:
    if count == x.spec.shape[axis]:
        return x
    starts = tuple(start * (each == axis) for each in range(x.spec.rank))
    sizes = (*x.spec.shape[:axis], count, *x.spec.shape[axis + 1 :])
    return moved(x, partial(TensorBuilder.at(x), nn.Slice(starts, sizes)))

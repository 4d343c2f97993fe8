"""`pad-rows`: Qualcomm's compiler lays a sequence out as an image, which it cannot do well with 197 tokens."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from math import prod
from typing import NamedTuple

from npu.dialects import nn
from npu.dialects.nn.graph import Tensor, TensorBuilder
from npu.dialects.nn.space import Access
from npu.dialects.tensors import is_float
from npu.passes.forms.form import Form, Patch, Uses
from npu.passes.forms.pointwise import is_map
from npu.passes.forms.quantized import moved, redone

_LEAST_ROWS = 32


class Padded(NamedTuple):
    """A tensor with more entries at the end of one axis. Their values reach no others."""

    tensor: Tensor
    axis: int


@dataclass(frozen=True)
class PadRows(Form):
    """Add rows to a sequence before its first linear layer, and drop them only where rows are combined."""

    name = "pad-rows"

    multiple: int = 8
    """What the number of rows is rounded up to."""

    def patches(self, uses: Uses) -> Iterator[Patch]:
        """There is one site: a layer cannot pay for padding and cropping of its own."""
        padded: dict[Tensor, Padded] = {}
        cropped = cache(lambda x: _cropped(padded[x].tensor, x) if x in padded else x)
        grown = cache(self._grown)

        def operand(x: Tensor, axis: int | None) -> Tensor:
            if axis is None:
                return cropped(x)
            return padded[x].tensor if x in padded and padded[x].axis == axis else grown(cropped(x), axis)

        for y in (y for y in uses.graph.computed if not uses.is_weight(y)):
            source = next(((at, padded[x].axis) for at, x in enumerate(y.operands) if x in padded), None)
            if source is None and self._starts(y, uses):
                source = 0, y.operands[0].spec.rank - 2
            if source is None or (axis := _result_axis(y, *source)) is None:
                continue
            if isinstance(y.operator, nn.Reshape):
                x = operand(y.operands[0], source[1])
                shape = (*y.spec.shape[:axis], x.spec.shape[source[1]], *y.spec.shape[axis + 1 :])
                padded[y] = Padded(TensorBuilder.at(y)(nn.Reshape(shape), x), axis)
            else:
                axes = (
                    next((at for at, a in enumerate(accesses) if a.axis == axis), None) for accesses in y.space.maps
                )
                padded[y] = Padded(redone(y, *map(operand, y.operands, axes)), axis)
        if ends := [x for x in padded if not uses.is_within(x, padded)]:
            yield {x: cropped(x) for x in ends}

    def _starts(self, y: Tensor, uses: Uses) -> bool:
        if not isinstance(y.operator, nn.MatMul) or not uses.is_weight(y.operands[1]) or not is_float(y.spec.dtype):
            return False
        rows = y.spec.shape[-2]
        return self.multiple > 1 and rows > _LEAST_ROWS and rows % self.multiple > 0

    def _grown(self, x: Tensor, axis: int) -> Tensor:
        after = tuple(-size % self.multiple * (each == axis) for each, size in enumerate(x.spec.shape))
        return moved(x, lambda source: TensorBuilder.at(x)(nn.Pad((0,) * x.spec.rank + after), source))


def _cropped(padded: Tensor, original: Tensor) -> Tensor:
    crop = nn.Slice((0,) * original.spec.rank, original.spec.shape)
    return moved(padded, lambda x: TensorBuilder.at(original)(crop, x))


def _result_axis(y: Tensor, operand: int, axis: int) -> int | None:
    """Where an axis of an operand ends up, if each of its entries goes to one entry there and to no other."""
    if isinstance(y.operator, nn.Reshape):
        old, new = y.operands[0].spec.shape, y.spec.shape
        return next(
            (at for at, size in enumerate(new) if (prod(new[:at]), size) == (prod(old[:axis]), old[axis])), None
        )
    if y.spec.dtype.kind in "iu" and not isinstance(y.operator, nn.Quantize):
        return None  # The new rows could divide by zero.
    if not (is_map(y) or isinstance(y.operator, nn.MatMul | nn.Transpose | nn.Softmax | nn.LayerNorm | nn.Reduce)):
        return None
    access = y.space.maps[operand][axis]
    is_parallel = access.axis is not None and access.axis < y.spec.rank and y.space.granules[access.axis] == 1
    return access.axis if is_parallel and access == Access(access.axis) else None

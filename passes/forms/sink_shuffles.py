"""`sink-shuffles`: elementwise work is cheap next to the op that made its operand, and dear after a rearrangement."""

from dataclasses import dataclass

import numpy as np

from npu.dialects import nn
from npu.dialects.nn.graph import Tensor, TensorBuilder
from npu.dialects.nn.shuffles import Shuffle, as_depth_to_space, depth_to_space
from npu.dialects.tensors import Array, is_float
from npu.passes.forms.form import LocalForm, Patch, Uses
from npu.passes.forms.pointwise import CHANNELS, by_channel, is_map
from npu.passes.forms.quantized import is_dequantized, moved, redone, rounding, taken


@dataclass(frozen=True)
class SinkShuffles(LocalForm):
    """Do the elementwise work that follows a pixel shuffle or a transpose before it.

    An upsampled image that joins in has its channels repeated instead, by a 1 x 1 convolution.
    """

    name = "sink-shuffles"

    def match(self, tensor: Tensor, uses: Uses) -> Patch | None:
        view = _Shuffle(shuffle) if (shuffle := as_depth_to_space(tensor)) else None
        mover = view or (_Transpose(tensor.operator) if isinstance(tensor.operator, nn.Transpose) else None)
        if not mover or not is_float(tensor.spec.dtype):
            return None
        patch, end = None, tensor
        while (user := _next(end, uses)) and (early := _before(mover, user, uses)):
            end = user
            if not is_dequantized(end) and _does_work(end, tensor):
                build = TensorBuilder.at(tensor)
                patch = {end: moved(early, lambda x: mover.redo(build, x))}  # noqa: B023
        return patch


@dataclass
class _Shuffle:
    shuffle: Shuffle

    def redo(self, build: TensorBuilder[Tensor], x: Tensor) -> Tensor:
        return depth_to_space(build, x, *self.shuffle[1:])

    def undo(self, x: Tensor) -> Tensor | None:
        if (other := as_depth_to_space(x)) and other[1:] == self.shuffle[1:]:
            return other.source
        if x.operator == nn.Repeat((1, 1, self.shuffle.block, self.shuffle.block)):
            return _with_channels(x, self._channels(x.spec.shape[1]))
        weight = by_channel(x)
        return weight and taken(weight, CHANNELS, self._channels(weight.spec.size))

    def _channels(self, count: int) -> Array:
        spread = np.tile if self.shuffle.mode == "DCR" else np.repeat
        return spread(np.arange(count), self.shuffle.block**2)


@dataclass
class _Transpose:
    operator: nn.Transpose

    def redo(self, build: TensorBuilder[Tensor], x: Tensor) -> Tensor:
        return build(self.operator, x)

    def undo(self, x: Tensor) -> Tensor | None:
        if x.operator == self.operator:
            return x.operands[0]
        order = self.operator.permutation
        if not x.constant or not x.spec.rank:
            return x if x.constant or (rounding(x) and x.operands[0].constant and not x.spec.rank) else None
        spread = x.constant.array().reshape((1,) * (len(order) - x.spec.rank) + x.spec.shape)
        return TensorBuilder.at(x).constant(spread.transpose(np.argsort(order)))


def _next(tensor: Tensor, uses: Uses) -> Tensor | None:
    """The last elementwise reader, if the others serve only that one, as the parts of an activation do."""
    if not uses.users[tensor] or not is_map(last := uses.users[tensor][-1]) or last.spec.shape != tensor.spec.shape:
        return None
    return last if uses.is_within(tensor, uses.private([last], is_map)) else None


def _before(mover: _Shuffle | _Transpose, root: Tensor, uses: Uses) -> Tensor | None:
    """`root` as it would be before the rearrangement."""
    region = uses.private([root], lambda x: is_map(x) and x.spec.shape == root.spec.shape and not uses.is_weight(x))
    early: dict[Tensor, Tensor] = {}
    for tensor in sorted(region, key=uses.order.__getitem__):
        for operand in (x for x in tensor.operands if x not in early):
            if not (undone := mover.undo(operand)) or (
                not uses.is_weight(operand) and operand.spec.shape != root.spec.shape
            ):
                return None
            early[operand] = undone
        early[tensor] = redone(tensor, *(early[x] for x in tensor.operands))
    return early[root]


def _does_work(end: Tensor, view: Tensor) -> bool:
    """Whether there is more between the two than the view's own quantizers."""
    while isinstance(end.operator, nn.Quantize | nn.Dequantize):
        end = end.operands[0]
    return end is not view


def _with_channels(upsampled: Tensor, channels: Array) -> Tensor:
    """The image that was upsampled, with its channels picked by a convolution."""
    build, (x,) = TensorBuilder.at(upsampled), upsampled.operands
    picks = np.eye(x.spec.shape[1])[channels, :, None, None]
    filters = build.constant(picks.astype(x.spec.dtype))
    if rounding(x):
        parameters = build.constant(np.ones((), x.spec.dtype)), build.constant(np.zeros((), np.int8))
        filters = build(nn.Dequantize(), build.constant(picks.astype(np.int8)), *parameters)
    return moved(x, lambda image: build(nn.Conv((1, 1), (1, 1), (0,) * 4, 1), image, filters))

"""Rearranges tensors whose axes have labels."""

from collections.abc import Hashable, Sequence
from math import prod

from xdsl.ir import SSAValue

from npu.dialects import nn
from npu.dialects.syntax import require
from npu.dialects.tensors import Shape

Labels = Sequence[Hashable]


def reshaped(emit: nn.Builder, value: SSAValue, shape: Shape) -> SSAValue:
    return value if emit.spec(value).shape == shape else emit(nn.Reshape(shape), value)


def spread(emit: nn.Builder, value: SSAValue, shape: Shape) -> SSAValue:
    return value if emit.spec(value).shape == shape else emit(nn.Broadcast(shape), value)


def arranged(emit: nn.Builder, value: SSAValue, labels: Labels, groups: Sequence[Labels]) -> SSAValue:
    """A tensor with one axis for each group of labels. A label that either side lacks has size 1."""
    shape = emit.spec(value).shape
    require(len(labels) == len(shape), f"expected rank {len(labels)}, found {emit.spec(value)}")
    wanted = [label for group in groups for label in group]
    moving = [axis for axis, size in enumerate(shape) if size > 1]
    require(
        len({labels[axis] for axis in moving} & set(wanted)) == len(moving),
        "reads a diagonal or a part of a tensor; only permutations and broadcasts are supported",
    )
    order = iter(sorted(moving, key=lambda axis: wanted.index(labels[axis])))
    permutation = tuple(next(order) if axis in moving else axis for axis in range(len(shape)))
    if permutation != tuple(range(len(shape))):
        value = emit(nn.Transpose(permutation), value)
    sizes = {labels[axis]: shape[axis] for axis in moving}
    return reshaped(emit, value, tuple(prod(sizes.get(label, 1) for label in group) for group in groups))


def permuted(emit: nn.Builder, value: SSAValue, labels: Labels, order: Labels) -> SSAValue:
    return arranged(emit, value, labels, [[label] for label in order])

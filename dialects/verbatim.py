"""Operators that carry a node of an ONNX model unopened, from the importer through retiling to the exporter.

They are in no dialect, since nothing else can read or run them.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any

from npu.dialects.errors import NpuError
from npu.dialects.nn.operator import Kind, Operator
from npu.dialects.nn.space import Access, Cut, Space, any_index, broadcast_map
from npu.dialects.tensors import Array, Shape, Spec


@dataclass(frozen=True)
class Verbatim(Operator):
    dialect = "onnx"

    op_type: Annotated[str, "any text, where a plain `str` is a word"]
    """With its domain, if it has one."""
    attributes: tuple[tuple[str, Any], ...]
    places: Shape
    """Which of the node's inputs each operand is. The others are left out."""

    def compute(self, *operands: Array) -> Array:
        raise NpuError(f"the inputs of a {self.op_type} node are all constant in effect; replace it with its result")


@dataclass(frozen=True)
class Pointwise(Verbatim):
    """An activation, which can be tiled in any way."""

    name = "pointwise"
    kind = Kind.MAP

    def infer(self, *operands: Spec) -> Spec:
        return operands[0]

    def space(self, *operands: Spec) -> Space:
        shape = operands[0].shape
        return Space.parallel(shape, [broadcast_map(shape, shape)])


@dataclass(frozen=True)
class Whole(Verbatim):
    """A node that needs all of its operands for any of its result."""

    name = "whole"
    kind = Kind.REDUCTION
    arity = range(1, 1 << 31)
    result: Spec
    work: int
    """In MACs."""
    output: int
    outputs: int
    """A node with several results is one operator for each."""

    def infer(self, *operands: Spec) -> Spec:
        return self.result

    def space(self, *operands: Spec) -> Space:
        maps = tuple(tuple(map(any_index, operand.shape)) for operand in operands)
        return Space(self.result.shape, self.result.shape, maps)

    def macs(self, *operands: Spec) -> int:
        return self.work


@dataclass(frozen=True)
class Enlarging(Verbatim):
    """A node that makes each pixel of its first operand a block, from the pixels around it.

    A tile is the same node on a tile with a halo, less the blocks of that halo.
    """

    name = "enlarging"
    kind = Kind.REDUCTION
    arity = (1, 2, 3)
    channels: int
    factors: Shape
    halos: tuple[tuple[int, int], ...]
    """For each axis of the image, how many pixels before its own and after it a block reads."""
    work: int
    """The MACs for each element of the first operand."""
    crops: tuple[tuple[int, int], ...]
    """The blocks to drop at each end."""

    def infer(self, *operands: Spec) -> Spec:
        (batch, _, *image), dtype = operands[0]
        sizes = ((n - sum(crop)) * factor for n, crop, factor in zip(image, self.crops, self.factors, strict=True))
        return Spec((batch, self.channels, *sizes), dtype)

    def space(self, *operands: Spec) -> Space:
        shape, windows = self.infer(*operands).shape, tuple(sum(halo) + 1 for halo in self.halos)
        image = (
            Access(2 + i, offset=self.crops[i][0] - self.halos[i][0], inner=len(shape) + i, divisor=factor)
            for i, factor in enumerate(self.factors)
        )
        x, *others = (tuple(map(any_index, operand.shape)) for operand in operands)
        return Space(shape + windows, shape[:2] + self.factors + windows, ((*x[:2], *image), *others))

    def restrict(self, shape: Shape, cuts: Sequence[Cut]) -> Operator:
        pairs = zip(self.halos, cuts[0].margins[2:], strict=True)
        return replace(self, crops=tuple((halo[0] - beyond[0], halo[1] - beyond[1]) for halo, beyond in pairs))

    def macs(self, *operands: Spec) -> int:
        return self.work * operands[0].size

"""Operators that combine many terms into each result element.

The terms accumulate in a wide type and are rounded once, to `to` (by default the operands' type, or i32 for
narrow integers). An optional last operand, broadcast to the result, is where the reduction starts. It serves as a
bias, and it lets a long reduction run in pieces that each continue from the one before.
"""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from math import prod
from typing import Any, ClassVar, TypeVar

import numpy as np

from npu.dialects.errors import NpuError
from npu.dialects.nn.elementwise import Add, Maximum, Minimum, Mul, cast
from npu.dialects.nn.movement import Reshape, Transpose
from npu.dialects.nn.operator import (
    Emitter,
    Evaluator,
    Kind,
    Operator,
    body_arity,
    broadcast_shapes,
    infer,
    register,
    require_axes,
    same_dtype,
    widen,
)
from npu.dialects.nn.space import Access, Cut, Space, broadcast_map
from npu.dialects.nn.tracing import trace_body
from npu.dialects.nn.windows import Window, flat_pads
from npu.dialects.syntax import require
from npu.dialects.tensors import BOOL, F64, I32, I64, Array, DType, Shape, Spec, is_float, wide

V = TypeVar("V")

COMBINERS: dict[str, np.ufunc] = {"sum": np.add, "max": np.maximum, "min": np.minimum, "product": np.multiply}
COMBINING_OPERATORS = {"sum": Add(), "max": Maximum(), "min": Minimum(), "product": Mul()}
_PATCH_ELEMENTS = 1 << 21
"""How much of a convolution's patch matrix to build at a time, so that it stays in the host's cache."""


@dataclass(frozen=True)
class Resumable(Operator):
    """A reduction that may be cut, because it can start from an earlier partial result."""

    kind = Kind.REDUCTION
    inputs: ClassVar[int]
    """How many operands come before the optional starting value."""
    to: DType | None = field(default=None, kw_only=True)

    @abstractmethod
    def partial_dtype(self, *operands: Spec) -> DType:
        """The type in which a partial result loses nothing."""


@dataclass(frozen=True)
class Reduction(Resumable):
    def __init_subclass__(cls) -> None:
        if "arity" not in vars(cls) and (count := vars(cls).get("inputs") or body_arity(cls)) and cls.dialect == "nn":
            cls.inputs, cls.arity = count, (count, count + 1)

    @property
    def combiner(self) -> np.ufunc:
        return np.add

    @abstractmethod
    def body(self, *elements: Any) -> Any:
        """The term at one point of the iteration space. A point that reads padding has no term."""

    @abstractmethod
    def terms(self, *inputs: Spec) -> tuple[Shape, Space]:
        """The result's shape, and the iteration space without the starting value."""

    def reduce(self, *inputs: Array) -> Array:
        """The result before its starting value and its rounding. A subclass may know a faster way."""
        return self._total(Evaluator(), inputs)

    def decompose(self, emit: Emitter[V], *operands: V) -> V | None:
        if self.primitive:
            return None
        total = self._total(emit, operands[: self.inputs])
        for start in operands[self.inputs :]:
            total = emit(COMBINING_OPERATORS[self._combine], total, cast(emit, start, emit.spec(total).dtype))
        return cast(emit, total, infer(self, *map(emit.spec, operands)).dtype)

    @property
    def _combine(self) -> str:
        return next(name for name, combiner in COMBINERS.items() if combiner is self.combiner)

    def _total(self, emit: Emitter[V], inputs: Sequence[V]) -> V:
        """The body at every point of the iteration space, less its axes of size 1, and then a `reduce`."""
        specs = list(map(emit.spec, inputs))
        (shape, space), dtype = self.terms(*specs), wide(self.partial_dtype(*specs))
        axes = [axis for axis, extent in enumerate(space.extents) if extent > 1]
        spread = [
            cast(emit, self._spread(emit, x, accesses, axes, space.extents), dtype)
            for x, accesses in zip(inputs, space.maps, strict=True)
        ]
        terms = trace_body(self, self.body, emit, spread, Spec(tuple(space.extents[axis] for axis in axes), dtype))
        reduced = tuple(place for place, axis in enumerate(axes) if axis >= len(shape))
        return _reshaped(emit, emit(Reduce(self._combine, reduced), terms) if reduced else terms, shape)

    def _spread(self, emit: Emitter[V], x: V, accesses: Sequence[Access], axes: Sequence[int], extents: Shape) -> V:
        """An operand laid along `axes` of the iteration space, so that broadcasting reads it as its map does."""
        read = [(access, size) for access, size in zip(accesses, emit.spec(x).shape, strict=True) if size > 1]
        own = [axis for access, size in read for axis in axes if access == Access(axis) and size == extents[axis]]
        if len(set(own)) < len(read) or any(access != Access(access.axis) for access in accesses):
            raise NpuError(f"'nn.{self.name}' reads windows, strides or diagonals, so it needs its own `decompose`")
        if own != sorted(own):
            x = _reshaped(emit, x, tuple(size for _, size in read))
            x = emit(Transpose(tuple(map(own.index, sorted(own)))), x)
        return _reshaped(emit, x, tuple(extents[axis] if axis in own else 1 for axis in axes))

    def partial_dtype(self, *operands: Spec) -> DType:
        dtype = operands[0].dtype
        if self.combiner in (np.maximum, np.minimum):
            return dtype
        if is_float(dtype):
            return wide(dtype)
        return I64 if self.to is not None and self.to == I64 else I32 if dtype.itemsize < 4 else dtype

    def infer(self, *operands: Spec) -> Spec:
        first = operands[0]
        shape, _ = self.terms(*operands[: self.inputs])
        dtype = self.to or (first.dtype if is_float(first.dtype) else self.partial_dtype(first))
        require(first.dtype != BOOL or self.combiner in (np.maximum, np.minimum), "cannot add or multiply booleans")
        require(
            all(is_float(x.dtype) == is_float(dtype) for x in operands),
            "operands and result must be all floats or all integers",
        )
        for start in operands[self.inputs :]:
            require(broadcast_shapes(start.shape, shape) == shape, f"{start} does not broadcast to {list(shape)}")
        return Spec(shape, dtype)

    def space(self, *operands: Spec) -> Space:
        shape, space = self.terms(*operands[: self.inputs])
        starts = tuple(broadcast_map(start.shape, shape) for start in operands[self.inputs :])
        return replace(space, maps=space.maps + starts)

    def compute(self, *operands: Array) -> Array:
        total = self.reduce(*operands[: self.inputs])
        return reduce(self.combiner, map(widen, operands[self.inputs :]), total)


def _reshaped(emit: Emitter[V], x: V, shape: Shape) -> V:
    return x if emit.spec(x).shape == shape else emit(Reshape(shape), x)


def _over_axes(axes: Shape, *inputs: Spec) -> tuple[Shape, Space]:
    """The `terms` of operands that broadcast together, and whose `axes` are reduced to size 1."""
    whole = Spec(broadcast_shapes(*(x.shape for x in inputs)), same_dtype(*inputs))
    require_axes(axes, whole)
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(whole.shape))
    inner = {Access(axis): Access(whole.rank + place) for place, axis in enumerate(axes)}
    maps = [[inner.get(access, access) for access in broadcast_map(x.shape, whole.shape)] for x in inputs]
    return shape, Space.parallel((*shape, *(whole.shape[axis] for axis in axes)), maps)


@dataclass(frozen=True)
class AxisReduction(Reduction):
    """Combines the `body` of operands that broadcast together over `axes`, which stay in the result with size 1."""

    axes: Shape

    def terms(self, *inputs: Spec) -> tuple[Shape, Space]:
        return _over_axes(self.axes, *inputs)


@dataclass(frozen=True)
class Contraction(Reduction):
    """A sum of products. Integer operands have their `zero_points` taken off first."""

    arity = (2, 3)
    inputs = 2
    zero_points: Shape = field(default=(0, 0), kw_only=True)

    def body(self, *elements: Any) -> Any:
        a, b = elements
        return (a - self.zero_points[0]) * (b - self.zero_points[1])

    def infer(self, *operands: Spec) -> Spec:
        a, b = operands[:2]
        require(len(self.zero_points) == 2, "zero_points must have 2 entries")
        if is_float(a.dtype):
            require(a.dtype == b.dtype, lambda: f"float operands must have one element type, but are {a} and {b}")
            require(not any(self.zero_points), "only integers have zero points")
        return super().infer(*operands)

    def macs(self, *operands: Spec) -> int:
        return prod(self.space(*operands).extents)

    def reduce(self, *inputs: Array) -> Array:
        if is_float(inputs[0].dtype):
            return self.multiply(*map(widen, inputs))
        # BLAS is exact in fp64 on sums of 16-bit products, and far faster than NumPy's integer loops.
        exact = F64 if max(x.itemsize for x in inputs) <= 2 else I64
        a, b = (x.astype(exact) - zero for x, zero in zip(inputs, self.zero_points, strict=True))
        return self.multiply(a, b).astype(I64)

    @abstractmethod
    def multiply(self, a: Array, b: Array) -> Array: ...


@register
@dataclass(frozen=True)
class MatMul(Contraction):
    """`a @ b` over the last two axes; the axes before them broadcast."""

    name = "matmul"
    primitive = True

    def terms(self, *inputs: Spec) -> tuple[Shape, Space]:
        a, b = inputs
        require(min(a.rank, b.rank) >= 2 and a.shape[-1] == b.shape[-2], lambda: f"cannot multiply {a} by {b}")
        batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])
        shape = (*batch, a.shape[-2], b.shape[-1])
        m, n, k = (Access(len(batch) + i) for i in range(3))
        maps = [(*broadcast_map(a.shape[:-2], batch), m, k), (*broadcast_map(b.shape[:-2], batch), k, n)]
        return shape, Space.parallel((*shape, a.shape[-1]), maps)

    def multiply(self, a: Array, b: Array) -> Array:
        return np.asarray(a @ b)


@register
@dataclass(frozen=True)
class Conv(Contraction):
    """An NCHW image under OIHW filters. `pads` is top, left, bottom, right; a negative pad crops."""

    name = "conv"
    operand_names = ("input", "weights", "init")
    primitive = True
    strides: Shape = (1, 1)
    dilations: Shape = (1, 1)
    pads: Shape = (0, 0, 0, 0)
    groups: int = 1

    def geometry(self, filters: Shape) -> Window:
        return Window(filters[2:], self.strides, self.dilations, self.pads)

    def terms(self, *inputs: Spec) -> tuple[Shape, Space]:
        x, w = inputs
        require(x.rank == w.rank == 4, lambda: f"takes an NCHW image and OIHW filters, not {x} and {w}")
        outputs, depth = w.shape[:2]
        require(
            self.groups >= 1 and x.shape[1] == depth * self.groups and outputs % self.groups == 0,
            lambda: f"filters {w} in {self.groups} group(s) do not match the channels of {x}",
        )
        window = self.geometry(w.shape)
        shape = (x.shape[0], outputs, *window.positions(x.shape[2:]))
        channel, granules = Access(4), (1, 1, 1, 1, 1)
        if self.groups > 1:
            per_group = outputs // self.groups
            channel, granules = Access(1, stride=depth, inner=4, divisor=per_group), (1, per_group, 1, 1, depth)
        maps = (Access(0), channel, *window.accesses(2, 5)), (Access(1), Access(4), Access(5), Access(6))
        return shape, Space((*shape, *w.shape[1:]), (*granules, *w.shape[2:]), maps)

    def multiply(self, a: Array, b: Array) -> Array:
        patches = self.geometry(b.shape).slide(a, 0).transpose(0, 1, 4, 5, 2, 3)
        images, height, width = patches.shape[0], *patches.shape[-2:]
        filters = b.reshape(self.groups, b.shape[0] // self.groups, -1)
        result = np.empty((images, b.shape[0], height, width), a.dtype)
        rows = max(1, _PATCH_ELEMENTS * height // patches.size)
        for top in range(0, height, rows):
            columns = patches[..., top : top + rows, :].reshape(images, self.groups, filters.shape[-1], -1)
            result[:, :, top : top + rows] = (filters @ columns).reshape(images, b.shape[0], -1, width)
        return result

    def restrict(self, shape: Shape, cuts: Sequence[Cut]) -> Operator:
        image, filters = cuts[:2]
        return replace(self, pads=flat_pads(image.margins[2:]), groups=image.shape[1] // filters.shape[1])


@dataclass(frozen=True)
class Aggregate(Reduction):
    """A sum, product, maximum or minimum of one operand. `scale` multiplies the terms of a sum, to make a mean."""

    arity = (1, 2)
    inputs = 1
    combine: str
    scale: float = field(default=1.0, kw_only=True)

    @property
    def combiner(self) -> np.ufunc:
        return COMBINERS[self.combine]

    def body(self, *elements: Any) -> Any:
        return elements[0] if self.scale == 1 else elements[0] * self.scale

    def infer(self, *operands: Spec) -> Spec:
        require(self.combine in COMBINERS, f"combine must be one of {', '.join(COMBINERS)}")
        require(self.scale == 1 or (self.combine == "sum" and is_float(operands[0].dtype)), "only float sums scale")
        return super().infer(*operands)

    def accumulable(self, x: Array) -> Array:
        return x.astype(wide(self.partial_dtype(Spec(x.shape, x.dtype))), copy=False)


@register
@dataclass(frozen=True)
class Reduce(Aggregate):
    """Reduces whole axes, which stay in the result with size 1."""

    name = "reduce"
    primitive = True
    axes: Shape

    def terms(self, *inputs: Spec) -> tuple[Shape, Space]:
        return _over_axes(self.axes, *inputs)

    def reduce(self, *inputs: Array) -> Array:
        return np.asarray(self.body(self.combiner.reduce(self.accumulable(inputs[0]), self.axes, keepdims=True)))


@register
@dataclass(frozen=True)
class Pool(Aggregate):
    """Reduces a window that slides over the last `len(window)` axes. Padding has no terms."""

    name = "pool"
    primitive = True
    window: Shape
    strides: Shape
    dilations: Shape
    pads: Shape

    @property
    def geometry(self) -> Window:
        return Window(self.window, self.strides, self.dilations, self.pads)

    def terms(self, *inputs: Spec) -> tuple[Shape, Space]:
        (x,) = inputs
        first = x.rank - len(self.window)
        require(first >= 0, lambda: f"the window has more axes than {x}")
        shape = (*x.shape[:first], *self.geometry.positions(x.shape[first:]))
        accesses = tuple(map(Access, range(first)))
        maps = (accesses + self.geometry.accesses(first, x.rank),)
        return shape, Space((*shape, *self.window), (*(1,) * x.rank, *self.window), maps)

    def reduce(self, *inputs: Array) -> Array:
        x = self.accumulable(inputs[0])
        window = self.geometry.trimmed(x.shape[x.ndim - len(self.window) :])
        view = window.slide(x, identity(self.combine, x.dtype))
        return np.asarray(self.body(reduce(self.combiner, (view[(..., *tap)] for tap in np.ndindex(window.size)))))

    def restrict(self, shape: Shape, cuts: Sequence[Cut]) -> Operator:
        return replace(self, pads=flat_pads(cuts[0].margins[len(shape) - len(self.window) :]))


def identity(combine: str, dtype: DType) -> float:
    """The value that a reduction ignores."""
    if combine in ("sum", "product"):
        return int(combine == "product")
    if is_float(dtype):
        return -np.inf if combine == "max" else np.inf
    lowest, highest = (0, 1) if dtype == BOOL else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return lowest if combine == "max" else highest

"""Shapes, element types and boxes as plain values, and their MLIR types."""

from functools import lru_cache
from math import prod
from typing import Any, NamedTuple, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import NDArray
from xdsl.dialects import builtin
from xdsl.ir import Attribute
from xdsl.utils.exceptions import VerifyException

from npu.dialects.limits import MAX_RANK, MAX_TENSOR_BYTES

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]
Shape: TypeAlias = tuple[int, ...]
Box: TypeAlias = tuple[tuple[int, int], ...]
"""A half-open range on each axis."""

BOOL: DType = np.dtype(np.bool_)
I32: DType = np.dtype(np.int32)
I64: DType = np.dtype(np.int64)
F16: DType = np.dtype(np.float16)
BF16: DType = np.dtype(ml_dtypes.bfloat16)
F32: DType = np.dtype(np.float32)
F64: DType = np.dtype(np.float64)
FP8: dict[DType, Attribute] = {
    np.dtype(ml_dtypes.float8_e4m3): builtin.f8E4M3,
    np.dtype(ml_dtypes.float8_e4m3fn): builtin.f8E4M3FN,
    np.dtype(ml_dtypes.float8_e5m2): builtin.f8E5M2,
}
"""The 8-bit floats, which only Trainium takes."""

_ELEMENT_TYPES: dict[DType, Attribute] = {
    BOOL: builtin.i1,
    F16: builtin.f16,
    BF16: builtin.bf16,
    F32: builtin.f32,
    F64: builtin.f64,
    **{np.dtype(f"int{bits}"): builtin.IntegerType(bits) for bits in (8, 16, 32, 64)},
    **{np.dtype(f"uint{bits}"): builtin.IntegerType(bits, builtin.Signedness.UNSIGNED) for bits in (8, 16, 32, 64)},
    **FP8,
}
_DTYPES = {element: dtype for dtype, element in _ELEMENT_TYPES.items()}
DTYPE_NAMES = {dtype: str(element) for dtype, element in _ELEMENT_TYPES.items()}
DTYPES_BY_NAME = {name: dtype for dtype, name in DTYPE_NAMES.items()}


class Spec(NamedTuple):
    """The static shape and element type of a tensor."""

    shape: Shape
    dtype: DType

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * self.dtype.itemsize

    def __str__(self) -> str:
        return "x".join([*map(str, self.shape), DTYPE_NAMES[self.dtype]])


def within_limits(spec: Spec) -> Spec:
    if spec.rank > MAX_RANK:
        raise VerifyException(f"a tensor may have at most {MAX_RANK} axes, not {spec.rank}")
    if spec.nbytes > MAX_TENSOR_BYTES:
        raise VerifyException(
            f"{spec} has {spec.nbytes} bytes, and the limit is {MAX_TENSOR_BYTES}; use smaller shapes"
        )
    return spec


def is_float(dtype: DType) -> bool:
    return dtype.kind == "f" or dtype == BF16 or dtype in FP8


def is_integer(dtype: DType) -> bool:
    return dtype.kind in "iu"


def wide(dtype: DType) -> DType:
    """The type in which arithmetic on `dtype` is done before the result is rounded."""
    return F32 if dtype in (F16, BF16, *FP8) else dtype


def dtype_of(element: Attribute) -> DType:
    if element not in _DTYPES:
        raise VerifyException(f"element type {element} is not supported; use one of {', '.join(DTYPES_BY_NAME)}")
    return _DTYPES[element]


@lru_cache(maxsize=1 << 14)
def tensor_type(spec: Spec) -> builtin.TensorType[Attribute]:
    return builtin.TensorType(_ELEMENT_TYPES[spec.dtype], spec.shape)


# Keyed by identity because hashing an xDSL type costs more than reading it. The entry keeps the type alive.
_SPECS: dict[int, tuple[Attribute, Spec]] = {}
_MAX_CACHED_SPECS = 1 << 16


def spec_of(tensor: Attribute) -> Spec:
    """The spec of a `tensor<...>` type, which must be static and hold at least one element."""
    if known := _SPECS.get(id(tensor)):
        return known[1]
    if not isinstance(tensor, builtin.TensorType):
        raise VerifyException(f"expected a tensor, found {tensor}")
    shape = tensor.get_shape()
    if min(shape, default=1) < 1:
        raise VerifyException(f"every size in {tensor} must be static and at least 1")
    if len(_SPECS) >= _MAX_CACHED_SPECS:
        _SPECS.clear()
    spec = within_limits(Spec(shape, dtype_of(tensor.element_type)))
    _SPECS[id(tensor)] = tensor, spec
    return spec


def padded(shape: Shape, rank: int) -> Shape:
    """A shape as broadcasting sees it at a higher rank."""
    return (1,) * (rank - len(shape)) + shape


def without_units(shape: Shape) -> Shape:
    return tuple(size for size in shape if size > 1)


def with_entry(numbers: Shape, axis: int, number: int) -> Shape:
    return (*numbers[:axis], number, *numbers[axis + 1 :])


def strides_of(shape: Shape, itemsize: int = 1) -> Shape:
    """Of a row-major array: in elements, or in bytes if `itemsize` is given."""
    return tuple([itemsize * prod(shape[axis + 1 :]) for axis in range(len(shape))])


@lru_cache(maxsize=1 << 12)
def whole(shape: Shape) -> Box:
    return tuple([(0, size) for size in shape])


def extents(box: Box) -> Shape:
    return tuple([hi - lo for lo, hi in box])


def slices(box: Box) -> tuple[slice, ...]:
    return tuple([slice(lo, hi) for lo, hi in box])


def relative(box: Box, frame: Box) -> Box:
    """`box` in coordinates whose origin is the corner of `frame`."""
    return tuple([(lo - start, hi - start) for (lo, hi), (start, _) in zip(box, frame, strict=True)])


def within(box: Box, frame: Box) -> Box:
    """The inverse of `relative`."""
    return tuple([(lo + start, hi + start) for (lo, hi), (start, _) in zip(box, frame, strict=True)])


def intersect(a: Box, b: Box) -> Box | None:
    common = tuple([(max(lo, start), min(hi, stop)) for (lo, hi), (start, stop) in zip(a, b, strict=True)])
    return common if all(lo < hi for lo, hi in common) else None


def contains(outer: Box, inner: Box) -> bool:
    return all(start <= lo and hi <= stop for (start, stop), (lo, hi) in zip(outer, inner, strict=True))


def subtract(box: Box, hole: Box) -> list[Box]:
    """Disjoint boxes that cover what is in `box` but not in `hole`."""
    common = intersect(box, hole)
    if common is None:
        return [box]
    rest = []
    for axis, ((lo, hi), (start, stop)) in enumerate(zip(box, common, strict=True)):
        sides = ((lo, start), (stop, hi))
        rest += [(*common[:axis], side, *box[axis + 1 :]) for side in sides if side[0] < side[1]]
    return rest

"""Resizing, one axis at a time: each result element is a weighted sum of a few neighbours along that axis."""

import math
from typing import Literal, TypeAlias, TypeVar

import numpy as np

from npu.compiler.frontends.onnx import views
from npu.compiler.frontends.onnx.ops.shapes import extend
from npu.compiler.frontends.onnx.table import converts
from npu.compiler.frontends.onnx.tensor import Tensor, constant, ints, select
from npu.dialects.errors import NpuError
from npu.dialects.tensors import F32, Array, Shape, is_float

Mode: TypeAlias = Literal["nearest", "linear", "cubic"]
Coordinates: TypeAlias = Literal[
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
]
Rounding: TypeAlias = Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]

Distance = TypeVar("Distance", Array, Tensor)

CUBIC_A = -0.75
_COORDINATES_OPSET = 11
"""Before this, Resize took only scales and worked as Upsample does."""
_TIE = 1e-6
"""A position this near to where rounding changes is taken to be exactly there."""


@converts("Upsample")
def upsample(x: Tensor, scales: Tensor | tuple[float, ...], *, mode: Mode = "nearest") -> Tensor:
    factors = scales.array("the scales").tolist() if isinstance(scales, Tensor) else scales
    for axis, scale in zip(range(x.rank), factors, strict=True):
        sources = _sources("asymmetric", x.shape[axis], _scaled_size(x.shape[axis], scale), scale)
        if mode == "nearest":
            x = _nearest(x, axis, sources, "floor" if scale >= 1 else "ceil")
        else:
            x = _interpolate(x, axis, sources, mode)
    return x


@converts("Resize")
def resize(
    x: Tensor,
    roi: Tensor | None = None,
    scales: Tensor | None = None,
    sizes: Tensor | None = None,
    *,
    antialias: int = 0,
    axes: Shape = (),
    coordinate_transformation_mode: Coordinates = "half_pixel",
    cubic_coeff_a: float = CUBIC_A,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: Literal["stretch", "not_larger", "not_smaller"] = "stretch",
    mode: Mode = "nearest",
    nearest_mode: Rounding = "round_prefer_floor",
    opset: int,
) -> Tensor:
    if opset < _COORDINATES_OPSET and roi:
        return upsample(x, roi, mode=mode)
    chosen = [x.axis(axis) for axis in axes or range(x.rank)]
    targets = _targets([x.shape[axis] for axis in chosen], scales, sizes, keep_aspect_ratio_policy)
    crops = coordinate_transformation_mode == "tf_crop_and_resize"
    regions = roi.array("the region").reshape(2, -1).T.tolist() if crops and roi else [[0, 1]] * len(chosen)
    inside = np.ones((1,) * x.rank, bool)
    for axis, (size, scale), (start, end) in zip(chosen, targets, regions, strict=True):
        length = x.shape[axis]
        if (size, scale, start, end) == (length, 1, 0, 1):
            continue
        if crops:
            sources = (np.linspace(start, end, size) if size > 1 else np.array([start + end]) / 2) * (length - 1)
            within = (sources >= 0) & (sources <= length - 1)
            inside = inside & within.reshape(views.replaced((1,) * x.rank, axis, size))
        else:
            sources = _sources(coordinate_transformation_mode, length, size, scale)
        if mode == "nearest":
            x = _nearest(x, axis, sources, nearest_mode)
        else:
            width = max(1, 1 / scale) if antialias else 1
            x = _interpolate(x, axis, sources, mode, cubic_coeff_a, bool(exclude_outside), width)
    return x if inside.all() else select(constant(inside), x, extrapolation_value)


def _scaled_size(length: int, scale: float) -> int:
    if not scale > 0:
        raise NpuError(f"a scale must be positive, not {scale}")
    return int(F32.type(length) * F32.type(scale))


def _targets(lengths: list[int], scales: Tensor | None, sizes: Tensor | None, policy: str) -> list[tuple[int, float]]:
    """The new size and the scale of each axis."""
    if scales and not scales.empty:
        return [(_scaled_size(n, s), s) for n, s in zip(lengths, scales.array("the scales").tolist(), strict=True)]
    if sizes is None:
        raise NpuError("the node is malformed: it has neither scales nor sizes")
    targets = [(size, size / n) for n, size in zip(lengths, ints(sizes, "the sizes"), strict=True)]
    if policy == "stretch":
        return targets
    common = (min if policy == "not_larger" else max)(scale for _, scale in targets)
    return [(int(n * common + 0.5), common) for n in lengths]


def _sources(coordinates: Coordinates, length: int, size: int, scale: float) -> Array:
    """Where along the input each of the `size` result elements lies."""
    index = np.arange(size, dtype=float)
    centres = (index + 0.5) / scale
    match coordinates:
        case "asymmetric":
            return index / scale
        case "align_corners":
            return index * (length - 1) / max(1, size - 1)
        case "tf_half_pixel_for_nn":
            return centres
        case "half_pixel_symmetric":
            return centres - 0.5 + (length - size / scale) / 2
        case "pytorch_half_pixel" if size == 1:
            return index
    return centres - 0.5


def _nearest(x: Tensor, axis: int, sources: Array, rounding: Rounding) -> Tensor:
    rows = {
        "floor": np.floor(sources + _TIE),
        "ceil": np.ceil(sources - _TIE),
        "round_prefer_floor": np.ceil(sources - 0.5 - _TIE),
        "round_prefer_ceil": np.floor(sources + 0.5 + _TIE),
    }[rounding]
    return views.take(x, rows.astype(int).clip(0, x.shape[axis] - 1), axis)


def cubic_near(distance: Distance, a: float) -> Distance:
    """Keys' convolution kernel, up to a distance of 1."""
    weight: Distance = (distance * (a + 2) - (a + 3)) * distance * distance + 1
    return weight


def cubic_far(distance: Distance, a: float) -> Distance:
    """Keys' convolution kernel, at distances from 1 to 2."""
    weight: Distance = (((distance - 5) * distance + 8) * distance - 4) * a
    return weight


def _interpolate(
    x: Tensor,
    axis: int,
    sources: Array,
    mode: Mode,
    cubic_a: float = CUBIC_A,
    exclude_outside: bool = False,
    width: float = 1,
) -> Tensor:
    """Antialiasing stretches the kernel by `width`, so that every element counts towards a smaller result."""
    if not is_float(x.dtype):
        raise NpuError(f"{mode} interpolation takes floats, not {x.spec}")
    radius = 1 if mode == "linear" else 2
    reach = math.ceil(radius * width)
    rows = np.floor(sources).astype(int) + np.arange(1 - reach, 1 + reach)[:, None]
    distance = np.minimum(np.abs(sources - rows) / width, radius)
    cubic = np.where(distance <= 1, cubic_near(distance, cubic_a), cubic_far(distance, cubic_a))
    weights = 1 - distance if mode == "linear" else cubic
    if exclude_outside:
        weights = weights * ((rows >= 0) & (rows < x.shape[axis]))
    if exclude_outside or width > 1:
        weights /= weights.sum(axis=0)
    terms = [
        neighbour if (weight == 1).all() else neighbour * views.along(x.like(weight), axis, x.rank)
        for neighbour, weight in zip(_neighbours(x, axis, rows), weights, strict=True)
        if weight.any()
    ]
    return sum(terms[1:], terms[0])


def _neighbours(x: Tensor, axis: int, rows: Array) -> list[Tensor]:
    """`x` at each list of rows, with its edges extended. A whole factor needs no gather, so the axis can be tiled."""
    length, size = x.shape[axis], rows.shape[1]
    factor, lead = size // length, int((rows[0] == rows[0, 0]).sum())
    if factor < 2 or not np.array_equal(rows[0], rows[0, 0] + (np.arange(size) + factor - lead) // factor):
        return [views.take(x, row.clip(0, length - 1), axis) for row in rows]
    before, after = max(0, -int(rows.min())), max(0, int(rows.max()) + 1 - length)
    spread = views.repeat(extend(x, axis, before, after, "edge"), axis, factor)
    starts = [(int(row[0]) + before + 1) * factor - lead for row in rows]
    return [views.sliced(spread, {axis: range(start, start + size)}) for start in starts]

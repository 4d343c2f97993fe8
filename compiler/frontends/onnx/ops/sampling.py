"""Reading an image at positions that are computed at run time."""

from functools import reduce
from itertools import product
from math import prod
from operator import add, mul
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from npu.compiler.frontends.onnx import views
from npu.compiler.frontends.onnx.ops.activations import clip
from npu.compiler.frontends.onnx.ops.resize import CUBIC_A, cubic_far, cubic_near
from npu.compiler.frontends.onnx.table import converts
from npu.compiler.frontends.onnx.tensor import Tensor, apply, cast, compare, constant, select, widened
from npu.dialects import nn
from npu.dialects.tensors import I32

Mode: TypeAlias = Literal["nearest", "linear", "bilinear", "cubic", "bicubic"]
Padding: TypeAlias = Literal["zeros", "border", "reflection"]


class _Tap(NamedTuple):
    """One neighbour along one axis. Its row is always inside the image."""

    row: Tensor
    weight: Tensor


@converts("GridSample")
def grid_sample(
    x: Tensor, grid: Tensor, *, align_corners: int = 0, mode: Mode = "linear", padding_mode: Padding = "zeros"
) -> Tensor:
    """One gather for each corner of the neighbourhood, from a table with a row for each channel."""
    batch, channels, *image = x.shape
    table = views.reshape(views.transpose(x, (1, 0, *range(2, x.rank))), (channels, batch * prod(image)))
    taps = []
    for axis, size in enumerate(image):
        unit = (widened(views.take(grid, np.array(-1 - axis), grid.rank - 1)) + 1) * 0.5
        place = unit * (size - 1) if align_corners else unit * size - 0.5
        taps.append([_inside(*tap, size, padding_mode, align_corners) for tap in _neighbours(place, mode)])
    terms = []
    for corner in product(*taps):
        flat = views.along(constant(np.arange(batch), I32), 0, grid.rank - 1)
        for tap, size in zip(corner, image, strict=True):
            flat = flat * size + tap.row
        weight = reduce(mul, [tap.weight for tap in corner])
        terms.append(cast(apply(nn.Gather(1), table, flat), weight.dtype) * weight)
    return views.transpose(cast(reduce(add, terms), x.dtype), (1, 0, *range(2, x.rank)))


def _neighbours(place: Tensor, mode: Mode) -> list[tuple[Tensor, Tensor]]:
    """The whole positions around `place`, each with its weight."""
    if mode == "nearest":
        return [(apply(nn.Round(), place), place.like(1))]
    below = apply(nn.Floor(), place)
    past, short = place - below, below + 1 - place
    if mode.endswith("linear"):
        return [(below, short), (below + 1, past)]
    near, far = [cubic_near(d, CUBIC_A) for d in (past, short)], [cubic_far(d + 1, CUBIC_A) for d in (past, short)]
    return [(below - 1, far[0]), (below, near[0]), (below + 1, near[1]), (below + 2, far[1])]


def _inside(place: Tensor, weight: Tensor, size: int, padding: Padding, align_corners: int) -> _Tap:
    if padding == "reflection" and size > 1:
        low, span = (0, size - 1) if align_corners else (-0.5, size)
        turns = apply(nn.Round(), (place - low) / (2 * span))
        place = apply(nn.Abs(), place - low - turns * (2 * span)) + low
    nearest = clip(place, 0, size - 1)
    if padding == "zeros":
        weight = select(compare(nearest, "eq", place), weight, 0)
    return _Tap(cast(nearest, I32), weight)

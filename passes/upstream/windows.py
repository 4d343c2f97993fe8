"""The convolutions and pools of `linalg`, whose names spell out the layouts of their operands."""

import re
from collections.abc import Sequence
from typing import cast

import numpy as np
from xdsl.dialects.builtin import AffineMapAttr, ArrayAttr
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.ir.affine import AffineBinaryOpExpr, AffineBinaryOpKind

from npu.dialects import nn
from npu.dialects.ir import op_name
from npu.dialects.syntax import require
from npu.dialects.tensors import Array, Shape
from npu.passes.upstream.axes import arranged, permuted, reshaped
from npu.passes.upstream.reading import numbers
from npu.passes.upstream.structured import COMBINERS

_CONVOLUTION = re.compile(r"linalg\.(depthwise_)?conv_([12])d(?:_([nghwc]{3,5})_([fghwcm]{2,5}))?")
_POOL = re.compile(r"linalg\.pooling_([nhwc]{3,4})_(sum|max|min)")


def is_window(name: str) -> bool:
    return bool(_CONVOLUTION.fullmatch(name) or _POOL.fullmatch(name))


def _steps(op: Operation, name: str) -> Shape:
    """For height and width; a 1-D op is an image of height 1."""
    return (1, 1, *numbers(op, name, ()))[-2:]


def convert_window(emit: nn.Builder, op: Operation, operands: Sequence[SSAValue]) -> SSAValue:
    require(len(operands) == 3, "needs an image, a window and an initial value")
    image, window, start = operands
    dtype = emit.spec(start).dtype
    image, window = (x if emit.spec(x).dtype == dtype else emit(nn.Cast(dtype), x) for x in (image, window))
    strides, dilations = _steps(op, "strides"), _steps(op, "dilations")
    if convolution := _CONVOLUTION.fullmatch(op_name(op)):
        depthwise, rank, *layouts = convolution.groups()
        source, filters = (layout or "hw"[-int(rank) :] for layout in layouts)
        result = source.replace("c", "f")
        if depthwise:  # each channel is a group, with as many outputs as the multiplier `m`
            source, filters = source.replace("c", "g"), filters.replace("c", "g").replace("m", "f")
            result = source + "f" * ("f" in filters)
        groups = dict(zip(source, emit.spec(image).shape, strict=False)).get("g", 1)
        operator: nn.Operator = nn.Conv(strides, dilations, groups=groups)
        inputs = [
            arranged(emit, image, source, ["n", "gc", "h", "w"]),
            arranged(emit, window, filters, ["gf", "c", "h", "w"]),
        ]
    else:
        pool = _POOL.fullmatch(op_name(op))
        assert pool is not None
        result = pool[1].replace("c", "f")
        operator = nn.Pool(pool[2], (1, *emit.spec(window).shape)[-2:], strides, dilations, (0, 0, 0, 0))
        inputs = [permuted(emit, image, pool[1], "nchw")]
    start, shape = arranged(emit, start, result, ["n", "gf", "h", "w"]), emit.spec(start).shape
    sizes = dict(zip(result, shape, strict=True))
    reduced = reshaped(emit, emit(operator, *inputs, start), tuple(sizes.get(label, 1) for label in "ngfhw"))
    return permuted(emit, reduced, "ngfhw", result)


def generic_pool(emit: nn.Builder, op: Operation, operands: Sequence[SSAValue]) -> SSAValue | None:
    """A `linalg.generic` that reduces a window, as StableHLO's padded pools become. None for any other."""
    maps = op.get_attr_or_prop("indexing_maps")
    body = [inner for region in op.regions for inner in region.ops]
    if (
        op_name(op) != "linalg.generic"
        or not isinstance(maps, ArrayAttr)
        or (len(maps), len(operands), len(body)) != (3, 3, 2)
    ):
        return None
    (step, end), arguments = body, op.regions[0].block.args
    combine = {**COMBINERS, "arith.maxnumf": None, "arith.minnumf": None}.get(op_name(step))
    if (
        not combine
        or len(arguments) != 3
        or set(step.operands) != {arguments[0], arguments[2]}
        or tuple(end.operands) != step.results
    ):
        return None
    image, window, result = (_coefficients(each) for each in maps)
    rank, loops = len(result), len(result) + len(window)
    if image.shape != (rank, loops) or not np.array_equal(np.vstack([result, window]), np.eye(loops)):
        return None
    strides, sliding = image[:, :rank].diagonal(), image[:, rank:].argmax(0).tolist()
    dilations = image[sliding, range(rank, loops)]
    fixed = [axis for axis in range(rank) if axis not in sliding]
    if (
        np.count_nonzero(image) != loops
        or len(set(sliding)) < len(sliding)
        or min(*strides, *dilations) < 1
        or any(strides[fixed] > 1)
    ):
        return None
    order, steps, gaps = [*fixed, *sliding], tuple(strides[sliding].tolist()), tuple(dilations.tolist())
    pool = nn.Pool(combine, emit.spec(operands[1]).shape, steps, gaps, (0,) * 2 * len(sliding))
    x, start = (permuted(emit, operands[at], range(rank), order) for at in (0, 2))
    return permuted(emit, emit(pool, x, start), order, range(rank))


def _coefficients(attribute: Attribute) -> Array:
    """For each index of a map, its step along each loop. They are all 0 unless the map is linear."""
    require(isinstance(attribute, AffineMapAttr) and not attribute.data.num_symbols, "needs maps of its loops")
    affine = cast(AffineMapAttr, attribute).data
    units = np.eye(affine.num_dims, dtype=int).tolist()
    steps = np.array([affine.eval(unit, []) for unit in units], int).reshape(affine.num_dims, len(affine.results)).T
    kinds = {x.kind for result in affine.results for x in result.post_order() if isinstance(x, AffineBinaryOpExpr)}
    is_linear = kinds <= {AffineBinaryOpKind.Add, AffineBinaryOpKind.Mul} and not any(
        affine.eval([0] * affine.num_dims, [])
    )
    return np.asarray(steps * is_linear)

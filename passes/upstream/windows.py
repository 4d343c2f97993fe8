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
_MULTIPLY_ADD = ["arith.mulf", "arith.addf", "linalg.yield"]
_ROLES = {(True, True, True): "g", (True, False, True): "n", (False, True, True): "f", (True, True, False): "c"}
"""Of a convolution's loop, by whether it moves the image, the filters and the result."""


def is_window(name: str) -> bool:
    return bool(_CONVOLUTION.fullmatch(name) or _POOL.fullmatch(name))


def _steps(op: Operation, name: str) -> Shape:
    """For height and width; a 1-D op is an image of height 1."""
    return (1, 1, *numbers(op, name, ()))[-2:]


def convert_window(emit: nn.Builder, op: Operation, operands: Sequence[SSAValue]) -> SSAValue:
    require(len(operands) == 3, "needs an image, a window and an initial value")
    dtype = emit.spec(operands[2]).dtype
    image, window, start = (emit.cast(x, dtype) for x in operands)
    strides, dilations = _steps(op, "strides"), _steps(op, "dilations")
    if convolution := _CONVOLUTION.fullmatch(op_name(op)):
        depthwise, rank, *layouts = convolution.groups()
        source, filters = (layout or "hw"[-int(rank) :] for layout in layouts)
        result = source.replace("c", "f")
        if depthwise:  # each channel is a group, with as many outputs as the multiplier `m`
            source, filters = source.replace("c", "g"), filters.replace("c", "g").replace("m", "f")
            result = source + "f" * ("f" in filters)
        return _convolved(emit, (image, window, start), (source, filters, result), strides, dilations)
    pool = _POOL.fullmatch(op_name(op))
    assert pool is not None
    operator = nn.Pool(pool[2], (1, *emit.spec(window).shape)[-2:], strides, dilations, (0, 0, 0, 0))
    return _reduced(emit, operator, [permuted(emit, image, pool[1], "nchw")], start, pool[1].replace("c", "f"))


def _convolved(
    emit: nn.Builder, operands: Sequence[SSAValue], layouts: Sequence[str], strides: Shape, dilations: Shape
) -> SSAValue:
    (image, window, start), (source, filters, result) = operands, layouts
    groups = dict(zip(source, emit.spec(image).shape, strict=False)).get("g", 1)
    inputs = [
        arranged(emit, image, source, ["n", "gc", "h", "w"]),
        arranged(emit, window, filters, ["gf", "c", "h", "w"]),
    ]
    return _reduced(emit, nn.Conv(strides, dilations, groups=groups), inputs, start, result)


def _reduced(emit: nn.Builder, operator: nn.Operator, inputs: list[SSAValue], start: SSAValue, layout: str) -> SSAValue:
    first, shape = arranged(emit, start, layout, ["n", "gf", "h", "w"]), emit.spec(start).shape
    sizes = dict(zip(layout, shape, strict=True))
    reduced = reshaped(emit, emit(operator, *inputs, first), tuple(sizes.get(label, 1) for label in "ngfhw"))
    return permuted(emit, reduced, "ngfhw", layout)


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
    combine = None if op_name(step).endswith(("numf", "ui")) else COMBINERS.get(op_name(step))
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


def generic_conv(emit: nn.Builder, op: Operation, operands: Sequence[SSAValue]) -> SSAValue | None:
    """A `linalg.generic` that convolves, as StableHLO's grouped convolutions become. None for any other."""
    maps, body = op.get_attr_or_prop("indexing_maps"), [inner for region in op.regions for inner in region.ops]
    if (
        not isinstance(maps, ArrayAttr)
        or [op_name(x) for x in body] != _MULTIPLY_ADD
        or not len(maps) == len(operands) == 3
    ):
        return None
    (product, total, end), arguments = body, op.regions[0].block.args
    wiring = set(product.operands), set(total.operands), tuple(end.operands)
    image, filters, result = map(_coefficients, maps)
    if wiring != (set(arguments[:2]), {*arguments[2:], *product.results}, total.results) or (image < 0).any():
        return None
    if any((x.sum(1) != 1).any() or (x.sum(0) > 1).any() for x in (filters, result, image[(image > 0).sum(1) < 2])):
        return None
    # A loop's part follows from the operands that it moves, and two that share an axis of the image are a window.
    moves = zip(*(x.any(0).tolist() for x in (image, filters, result)), strict=True)
    roles, steps = [_ROLES.get(tuple(each), "?") for each in moves], {}
    windows = [np.flatnonzero(row).tolist() for row in image if np.count_nonzero(row) > 1]
    for loops, letter in zip(windows[::-1], "wh", strict=False):
        if sorted(roles[loop] for loop in loops) != ["c", "n"]:
            return None
        for loop in loops:
            steps[roles[loop], letter], roles[loop] = int(image[:, loop].max()), letter
    source, weights, sums = ("".join(roles[loop] for loop in x.argmax(1)) for x in (image, filters, result))
    if not 0 < len(windows) < 3 or "?" in roles or any(len(set(x)) < len(x) for x in (source, weights, sums)):
        return None
    strides, dilations = (tuple(steps.get((role, letter), 1) for letter in "hw") for role in "nc")
    return _convolved(emit, operands, (source, weights, sums), strides, dilations)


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

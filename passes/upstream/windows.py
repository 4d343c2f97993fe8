"""The convolutions and pools of `linalg`, whose names spell out the layouts of their operands."""

import re
from collections.abc import Sequence

from xdsl.ir import Operation, SSAValue

from npu.dialects import nn
from npu.dialects.ir import op_name
from npu.dialects.syntax import require
from npu.dialects.tensors import Shape
from npu.passes.upstream.axes import arranged, permuted, reshaped
from npu.passes.upstream.reading import numbers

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

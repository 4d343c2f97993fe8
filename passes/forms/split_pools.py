"""`split-pools`: the largest of 3 x 3 pixels is the largest of four overlapping blocks of 2 x 2."""

from dataclasses import dataclass, replace
from functools import partial

from npu.dialects import nn
from npu.dialects.nn.graph import Tensor, TensorBuilder
from npu.passes.forms.form import LocalForm, Patch, Uses
from npu.passes.forms.quantized import moved

_WIDEST = 5


@dataclass(frozen=True)
class SplitPools(LocalForm):
    """Write a maximum pool that keeps the image's size as a chain of 2 x 2 pools."""

    name = "split-pools"

    def match(self, tensor: Tensor, uses: Uses) -> Patch | None:
        if not isinstance(pool := tensor.operator, nn.Pool) or pool.combine != "max" or len(tensor.operands) > 1:
            return None
        reach = pool.window[0] // 2
        keeps_size = pool.window == (2 * reach + 1,) * 2 and pool.pads == (reach,) * 4
        if not keeps_size or {*pool.strides, *pool.dilations} != {1} or not 1 < pool.window[0] <= _WIDEST:
            return None
        build, (x,) = TensorBuilder.at(tensor), tensor.operands
        *steps, last = [replace(pool, window=(2, 2), pads=pads) for pads in [(1, 1, 0, 0), (0, 0, 1, 1)] * reach]
        for step in steps:
            x = moved(x, partial(build, step))
        return {tensor: build(last, x)}

"""`stage-means`: a mean over a large image waits for all of it, but a pool shrinks each band as it comes."""

from dataclasses import dataclass, replace

from npu.dialects import nn
from npu.dialects.nn.graph import Tensor, TensorBuilder
from npu.dialects.tensors import is_float
from npu.passes.forms.form import LocalForm, Patch, Uses
from npu.passes.forms.quantized import is_dequantized

_LEAST_PIXELS = 64 * 64


@dataclass(frozen=True)
class StageMeans(LocalForm):
    """Take the mean of a large image as the mean of an average pool."""

    name = "stage-means"

    window: int = 4
    """The side of the pool."""

    def match(self, tensor: Tensor, uses: Uses) -> Patch | None:
        """A quantized pool would round its result, so only float images are taken."""
        if not isinstance(mean := tensor.operator, nn.Reduce) or (mean.combine, mean.axes) != ("sum", (2, 3)):
            return None
        x, *start = tensor.operands
        if start or x.spec.rank != 4 or not is_float(x.spec.dtype) or is_dequantized(x) or self.window < 2:
            return None
        height, width = x.spec.shape[2:]
        if height * width < _LEAST_PIXELS or height % self.window or width % self.window:
            return None
        build, window, count = TensorBuilder.at(tensor), (self.window,) * 2, self.window**2
        pool = nn.Pool(combine="sum", scale=1 / count, window=window, strides=window, dilations=(1, 1), pads=(0,) * 4)
        return {tensor: build(replace(mean, scale=mean.scale * count), build(pool, x))}

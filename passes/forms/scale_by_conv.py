"""`scale-by-conv`: a gain and a bias by channel are slow on the vector unit, and nearly free on the matrix unit."""

from dataclasses import dataclass

import numpy as np

from npu.dialects import nn
from npu.dialects.nn.graph import Tensor, TensorBuilder
from npu.dialects.tensors import F64, I32, Array, is_float
from npu.passes.forms.form import LocalForm, Patch, Uses
from npu.passes.forms.pointwise import by_channel, epilogue
from npu.passes.forms.quantized import is_dequantized, redone, rounding

_BIAS_ERROR = 1 / 64
"""A quantized bias is rounded to the sum's scale. That may move it by this share of a step of the result."""
_FULL_CHANNELS = 32


@dataclass(frozen=True)
class ScaleByConv(LocalForm):
    """Write an image's gain by channel, and any bias after it, as a depthwise 1 x 1 convolution."""

    name = "scale-by-conv"

    def match(self, tensor: Tensor, uses: Uses) -> Patch | None:
        if not is_float(tensor.spec.dtype) or tensor.spec.rank != 4 or not (scaled := _with_vector(tensor, nn.Mul)):
            return None
        (x, gain), user = scaled, uses.only_user(tensor)
        shifted = user and _with_vector(user, nn.Add)
        root, bias = (user, [shifted[1]]) if user and shifted else (tensor, [])
        build, channels = TensorBuilder.at(tensor), x.spec.shape[1]
        if is_dequantized(x) or is_dequantized(gain):
            steps = epilogue(root, uses)
            result = next((step for step in steps if isinstance(step.operator, nn.Quantize)), None)
            if not (rounding(x) and rounding(gain) and result) or gain.operands[0].spec.dtype.itemsize != 1:
                return None
            sums = [_on_scale(b, _values(rounding(x)[0]) * _values(rounding(gain)[0]), result) for b in bias]
            if not all(sums):
                return None
            bias = list(filter(None, sums))
            filters = redone(gain, build.constant(_values(gain.operands[0]).reshape(-1, 1, 1, 1)), *rounding(gain))
        else:
            filters = build.constant(_values(gain).reshape(-1, 1, 1, 1))
        return {root: build(nn.Conv((1, 1), (1, 1), (0,) * 4, channels), x, filters, *bias)}

    def is_harmless(self, patch: Patch, uses: Uses) -> bool:
        """onnxruntime fuses float gains itself."""
        (conv,) = patch.values()
        return is_dequantized(conv.operands[0]) and conv.spec.shape[1] >= _FULL_CHANNELS


def _with_vector(y: Tensor, operator: type[nn.Operator]) -> tuple[Tensor, Tensor] | None:
    """An image and a weight with an entry for each of its channels, if `y` is that operator on the two."""
    for x, other in (y.operands, y.operands[::-1]) if isinstance(y.operator, operator) else ():
        if x.spec == y.spec and other.spec.size == y.spec.shape[1] > 1 and (vector := by_channel(other)):
            return x, vector
    return None


def _values(weight: Tensor) -> Array:
    if weight.constant:
        return weight.constant.array()
    assert weight.operator is not None
    return nn.evaluate(weight.operator, *map(_values, weight.operands))


def _on_scale(bias: Tensor, scale: Array, result: Tensor) -> Tensor | None:
    """The bias in 32 bits, as a quantized convolution takes it."""
    exact, build = _values(bias).astype(F64), TensorBuilder(Tensor, result.location)
    codes = np.rint(exact / scale)
    if not np.abs(codes * scale - exact).max() <= _BIAS_ERROR * _values(rounding(result)[0]):
        return None
    if np.abs(codes).max() > np.iinfo(I32).max // 2:
        return None
    return build(nn.Dequantize(), *map(build.constant, (codes.astype(I32), np.asarray(scale), np.zeros((), I32))))

"""QuantizeLinear and DequantizeLinear, and the operators that have them built in."""

from npu.compiler.frontends.onnx import views
from npu.compiler.frontends.onnx.elements import dtype_of
from npu.compiler.frontends.onnx.integers import quantize
from npu.compiler.frontends.onnx.table import converts
from npu.compiler.frontends.onnx.tensor import Tensor, apply, cast, constant
from npu.dialects import nn

_UINT8 = 2


def _spread(parameter: Tensor, x: Tensor, axis: int, block_size: int) -> Tensor:
    """A scale or zero point, for the tensor, an axis or blocks along an axis, shaped to broadcast against `x`."""
    if parameter.spec.size == 1:
        return views.reshape(parameter, ())
    axis = x.axis(axis)
    if block_size:
        return views.sliced(views.repeat(parameter, axis, block_size), {axis: range(x.shape[axis])})
    return views.along(parameter, axis, x.rank)


@converts("QuantizeLinear")
def quantize_linear(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Tensor:
    zero_point = zero_point or constant(0, dtype_of(output_dtype or _UINT8))
    dtype = dtype_of(precision) if precision else scale.dtype
    return quantize(cast(x, dtype), *(_spread(p, x, axis, block_size) for p in (cast(scale, dtype), zero_point)))


@converts("DequantizeLinear")
def dequantize_linear(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor:
    y = apply(nn.Dequantize(), x, *(_spread(p, x, axis, block_size) for p in (scale, zero_point or x.like(0))))
    return cast(y, dtype_of(output_dtype)) if output_dtype else y

"""Products, attention, norms and reductions."""

from functools import partial

import numpy as np

from npu.compiler.frontends.coreml.ops.elementwise import DTYPES
from npu.compiler.frontends.coreml.table import chosen, mil
from npu.compiler.frontends.onnx import views
from npu.compiler.frontends.onnx.ops import normalization, products, reductions
from npu.compiler.frontends.onnx.ops.einsum import einsum as contract
from npu.compiler.frontends.onnx.table import CONVERTERS
from npu.compiler.frontends.onnx.tensor import Tensor, apply, cast, constant, select, widened
from npu.dialects import nn
from npu.dialects.tensors import BOOL, Shape


@mil("linear")
def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """coremltools writes a bias of zeros for a layer that has none."""
    has_bias = bias and not (bias.known and not bias.array().any())
    return products.gemm(x, cast(weight, x.dtype), cast(bias, x.dtype) if bias and has_bias else None, transB=1)


@mil("matmul")
def matmul(x: Tensor, y: Tensor, transpose_x: bool = False, transpose_y: bool = False) -> Tensor:
    dtype = y.dtype if x.known and not y.known else x.dtype
    a, b = (cast(views.flipped(v) if flips else v, dtype) for v, flips in ((x, transpose_x), (y, transpose_y)))
    return products.matmul(a, b)


@mil("einsum")
def einsum(values: list[Tensor], equation: str) -> Tensor:
    return contract(*values, equation=equation)


@mil("scaled_dot_product_attention")
def attention(query: Tensor, key: Tensor, value: Tensor, attn_mask: Tensor | None = None) -> Tensor:
    scores = products.matmul(query * query.shape[-1] ** -0.5, views.flipped(key))
    if attn_mask:
        scores = select(attn_mask, scores, -np.inf) if attn_mask.dtype == BOOL else scores + attn_mask
    return products.matmul(softmax(scores), value)


@mil("softmax")
def softmax(x: Tensor, axis: int = -1) -> Tensor:
    return apply(nn.Softmax((x.axis(axis),)), x)


def _affine(x: Tensor, gamma: Tensor | None, beta: Tensor | None, axes: Shape) -> Tensor:
    shape = [size if axis in axes else 1 for axis, size in enumerate(x.shape)][axes[0] :]
    for vector, operator in ((gamma, nn.Mul()), (beta, nn.Add())):
        x = apply(operator, x, views.reshape(cast(vector, x.dtype), shape)) if vector else x
    return x


@mil("layer_norm")
def layer_norm(
    x: Tensor, axes: Shape = (), gamma: Tensor | None = None, beta: Tensor | None = None, epsilon: float = 1e-5
) -> Tensor:
    axes = tuple(sorted(map(x.axis, axes or range(x.rank))))
    return _affine(apply(nn.LayerNorm(axes, epsilon), x), gamma, beta, axes)


@mil("instance_norm")
def instance_norm(x: Tensor, gamma: Tensor | None = None, beta: Tensor | None = None, epsilon: float = 1e-5) -> Tensor:
    return _affine(apply(nn.LayerNorm(tuple(range(2, x.rank)), epsilon), x), gamma, beta, (1,))


@mil("batch_norm")
def batch_norm(
    x: Tensor,
    mean: Tensor,
    variance: Tensor,
    gamma: Tensor | None = None,
    beta: Tensor | None = None,
    epsilon: float = 1e-5,
) -> Tensor:
    return normalization.batch_norm(x, gamma or x.like(1), beta or x.like(0), mean, variance, epsilon=epsilon)


@mil("l2_norm")
def l2_norm(x: Tensor, epsilon: float = 1e-6) -> Tensor:
    y = widened(x)
    squares = reductions.sum_of_squares(y, tuple(range(x.rank))[-3:])
    return cast(y / apply(nn.Sqrt(), squares + epsilon), x.dtype)


@mil("local_response_norm")
def local_response_norm(x: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0) -> Tensor:
    return normalization.local_response_norm(x, size=size, alpha=alpha, beta=beta, bias=k)


def _reduce(kind: str, x: Tensor, axes: Shape = (), keep_dims: bool = False) -> Tensor:
    result = CONVERTERS[kind].function(x, axes, keepdims=keep_dims)
    assert isinstance(result, Tensor)
    return result


for _name in ("sum", "mean", "max", "min", "prod", "sum_square", "l1_norm", "l2_norm", "log_sum", "log_sum_exp"):
    mil(f"reduce_{_name}")(partial(_reduce, "Reduce" + _name.removesuffix("_norm").title().replace("_", "")))


def _arg_extreme(how: str, x: Tensor, axis: int = -1, keep_dims: bool = False, output_dtype: str = "int32") -> Tensor:
    return cast(reductions.arg_extreme(how, x, axis=axis, keepdims=keep_dims), chosen("type", output_dtype, DTYPES))


for _name in ("max", "min"):
    mil(f"reduce_arg{_name}")(partial(_arg_extreme, _name))


@mil("cumsum")
def cumsum(x: Tensor, axis: int = 0, exclusive: bool = False, reverse: bool = False) -> Tensor:
    result = CONVERTERS["CumSum"].function(x, constant(axis), exclusive=exclusive, reverse=reverse)
    assert isinstance(result, Tensor)
    return result

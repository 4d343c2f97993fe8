"""Activation functions that are not primitives themselves."""

from typing import Literal

from npu.compiler.frontends.onnx import views
from npu.compiler.frontends.onnx.table import converts
from npu.compiler.frontends.onnx.tensor import Tensor, apply, compare, maximum, minimum, scaled, select
from npu.dialects import nn


@converts("Gelu")
def gelu(x: Tensor, *, approximate: Literal["none", "tanh"] = "none") -> Tensor:
    return apply(nn.Gelu(approximate == "tanh"), x)


@converts("Clip")
def clip(x: Tensor, min: Tensor | float | None = None, max: Tensor | float | None = None) -> Tensor:
    for bound, clamp in ((min, maximum), (max, minimum)):
        if bound is not None:
            x = clamp(x, views.reshape(x.like(bound), ()))
    return x


@converts("PRelu")
def prelu(x: Tensor, slope: Tensor) -> Tensor:
    return select(compare(x, "lt", 0), x * slope, x)


@converts("LeakyRelu")
def leaky_relu(x: Tensor, *, alpha: float = 0.01) -> Tensor:
    return maximum(x, x * alpha) if 0 < alpha <= 1 else prelu(x, x.like(alpha))


@converts("ThresholdedRelu")
def thresholded_relu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return select(compare(x, "gt", alpha), x, 0)


@converts("Elu")
def elu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return apply(nn.Relu(), x) + scaled(apply(nn.Exp(), minimum(x, 0)) - 1, alpha)


@converts("Selu")
def selu(x: Tensor, *, alpha: float = 1.6732632423543772, gamma: float = 1.0507009873554805) -> Tensor:
    return elu(x, alpha=alpha) * gamma


@converts("Celu")
def celu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return apply(nn.Relu(), x) + scaled(apply(nn.Exp(), scaled(minimum(x, 0), 1 / alpha)) - 1, alpha)


@converts("HardSigmoid")
def hard_sigmoid(x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return clip(x * alpha + beta, 0, 1)


@converts("HardSwish")
def hard_swish(x: Tensor) -> Tensor:
    return x * hard_sigmoid(x, alpha=1 / 6)


@converts("Swish")
def swish(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return x * apply(nn.Sigmoid(), scaled(x, alpha))


@converts("Softplus")
def softplus(x: Tensor) -> Tensor:
    """In the form whose exponential cannot overflow."""
    return apply(nn.Relu(), x) + apply(nn.Log(), apply(nn.Exp(), -apply(nn.Abs(), x)) + 1)


@converts("Mish")
def mish(x: Tensor) -> Tensor:
    return x * apply(nn.Tanh(), softplus(x))


@converts("Softsign")
def softsign(x: Tensor) -> Tensor:
    return x / (apply(nn.Abs(), x) + 1)

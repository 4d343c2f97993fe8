"""Arithmetic, comparisons, casts and activations."""

from functools import partial

import numpy as np

from npu.compiler.frontends.coreml.table import chosen, mil
from npu.compiler.frontends.onnx import tensor, views
from npu.compiler.frontends.onnx.ops import activations, arithmetic
from npu.compiler.frontends.onnx.table import Function
from npu.compiler.frontends.onnx.tensor import Tensor, apply, cast, compare, maximum, minimum, scaled, widened
from npu.dialects import nn
from npu.dialects.tensors import is_float

DTYPES = {
    name: np.dtype(name.replace("fp", "float"))
    for name in ("fp16", "fp32", "int8", "uint8", "int16", "uint16", "int32", "bool")
}
_PRIMITIVES = (
    *(nn.Abs, nn.Ceil, nn.Cos, nn.Erf, nn.Exp, nn.Floor, nn.Relu, nn.Round, nn.Sigmoid, nn.Sign, nn.Sin, nn.Sqrt),
    *(nn.Tanh, nn.Add, nn.Sub, nn.Mul, nn.Pow, nn.Maximum, nn.Minimum),
)
_OPERATORS: dict[str, nn.Operator] = {
    **{operator.name: operator() for operator in _PRIMITIVES},
    **{f"logical_{operator.name}": operator() for operator in (nn.And, nn.Or, nn.Not)},
    "equal": nn.Compare("eq"),
    "not_equal": nn.Compare("ne"),
    "logical_xor": nn.Compare("ne"),
    "less": nn.Compare("lt"),
    "less_equal": nn.Compare("le"),
    "greater": nn.Compare("gt"),
    "greater_equal": nn.Compare("ge"),
    "real_div": nn.Div(),
}
_FUNCTIONS: dict[str, Function] = {
    **{name: getattr(arithmetic, name) for name in ("acos", "asin", "atan", "atanh", "cosh", "sinh", "tan")},
    "identity": arithmetic.identity,
    "mod": arithmetic.modulo,
    "silu": activations.swish,
    "softplus": activations.softplus,
    "softsign": activations.softsign,
    "square": lambda x: x * x,
    "exp2": lambda x: apply(nn.Exp(), x * np.log(2)),
    "relu6": lambda x: activations.clip(x, 0, 6),
    **{name: partial(apply, operator) for name, operator in _OPERATORS.items()},
}


def _plain(function: Function, x: Tensor, y: Tensor | None = None) -> Tensor:
    result = function(x, y) if y else function(x)
    assert isinstance(result, Tensor)
    return result


for _name, _function in _FUNCTIONS.items():
    mil(_name)(partial(_plain, _function))
for _name in ("elu", "leaky_relu"):
    mil(_name)(getattr(activations, _name))


@mil("floor_div")
def floor_div(x: Tensor, y: Tensor) -> Tensor:
    return apply(nn.Floor(), x / y) if is_float(x.dtype) else (x - arithmetic.modulo(x, y)) / y


@mil("cast")
def cast_to(x: Tensor, dtype: str) -> Tensor:
    return cast(x, chosen("dtype", dtype, DTYPES))


@mil("select")
def select(cond: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return tensor.select(cond, a, b)


def _guarded(x: Tensor, epsilon: float) -> Tensor:
    return x + epsilon if epsilon else x


@mil("log")
def log(x: Tensor, epsilon: float = 1e-45) -> Tensor:
    return apply(nn.Log(), _guarded(x, epsilon))


@mil("rsqrt")
def rsqrt(x: Tensor, epsilon: float = 1e-12) -> Tensor:
    return arithmetic.reciprocal(apply(nn.Sqrt(), _guarded(x, epsilon)))


@mil("inverse")
def inverse(x: Tensor, epsilon: float = 1e-4) -> Tensor:
    return arithmetic.reciprocal(_guarded(x, epsilon))


@mil("clip")
def clip(x: Tensor, alpha: float, beta: float) -> Tensor:
    return activations.clip(x, alpha, beta)


@mil("threshold")
def threshold(x: Tensor, alpha: float) -> Tensor:
    return maximum(x, alpha)


@mil("thresholded_relu")
def thresholded_relu(x: Tensor, alpha: float) -> Tensor:
    return tensor.select(compare(x, "ge", alpha), x, 0)


@mil("clamped_relu")
def clamped_relu(x: Tensor, alpha: float, beta: float) -> Tensor:
    return minimum(activations.leaky_relu(x, alpha=alpha), beta)


@mil("linear_activation")
def linear_activation(x: Tensor, alpha: float, beta: float = 0.0) -> Tensor:
    return scaled(x, alpha) + beta


@mil("scaled_tanh")
def scaled_tanh(x: Tensor, alpha: float, beta: float) -> Tensor:
    return scaled(apply(nn.Tanh(), scaled(x, beta)), alpha)


@mil("sigmoid_hard")
def sigmoid_hard(x: Tensor, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return activations.hard_sigmoid(x, alpha=alpha, beta=beta)


@mil("gelu")
def gelu(x: Tensor, mode: str = "EXACT") -> Tensor:
    forms = {"exact": nn.Gelu(), "tanh_approximation": nn.Gelu(True), "sigmoid_approximation": None}
    operator = chosen("mode", mode, forms)
    return apply(operator, x) if operator else activations.swish(x, alpha=1.702)


def per_channel(vector: Tensor, x: Tensor) -> Tensor:
    return views.along(cast(vector, x.dtype), 1, x.rank)


@mil("prelu")
def prelu(x: Tensor, alpha: Tensor) -> Tensor:
    return activations.prelu(x, per_channel(alpha, x))


@mil("softplus_parametric")
def softplus_parametric(x: Tensor, alpha: Tensor, beta: Tensor) -> Tensor:
    y = widened(x)
    return cast(activations.softplus(y * per_channel(beta, y)) * per_channel(alpha, y), x.dtype)

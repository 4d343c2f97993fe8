"""Elementwise operators and composites in ONNX."""

from math import prod

from onnx import helper

from npu.compiler.emit.onnx.writer import Speller, spells
from npu.dialects import nn
from npu.dialects.nn.graph import Tensor
from npu.dialects.tensors import BF16, BOOL, F32, I32, I64, DType, is_float

_RENAMED = {"maximum": "Max", "minimum": "Min"}
"""Every other primitive has ONNX's name."""
_PREDICATES = {"eq": "Equal", "lt": "Less", "le": "LessOrEqual", "gt": "Greater", "ge": "GreaterOrEqual"}


def common_type(dtype: DType) -> DType:
    """Runtimes do arithmetic in few types. A result that is cast back wraps or rounds as it would have done."""
    if is_float(dtype):
        return F32 if dtype == BF16 else dtype
    return I32 if dtype.itemsize < 4 or dtype == I32 else I64


@spells(nn.Cast)
def _cast(spell: Speller, operator: nn.Cast, y: Tensor) -> Tensor:
    return spell.onnx("Cast", y.spec, *y.operands, to=helper.np_dtype_to_tensor_dtype(operator.to))


@spells(nn.Compare)
def _compare(spell: Speller, operator: nn.Compare, y: Tensor) -> Tensor:
    a, b = y.operands
    if operator.predicate != "ne":
        dtype = common_type(a.spec.dtype)
        return spell.onnx(_PREDICATES[operator.predicate], y.spec, spell.cast(a, dtype), spell.cast(b, dtype))
    return spell(nn.Not(), spell(nn.Compare("eq"), a, b))


@spells(nn.Select)
def _select(spell: Speller, operator: nn.Select, y: Tensor) -> Tensor:
    condition, *choices = y.operands
    spec = y.spec._replace(dtype=common_type(y.spec.dtype))
    return spell.cast(spell.onnx("Where", spec, condition, *(spell.cast(x, spec.dtype) for x in choices)), y.spec.dtype)


@spells(nn.Relu)
def _integer_relu(spell: Speller, operator: nn.Operator, y: Tensor) -> Tensor | None:
    return None if is_float(y.spec.dtype) else spell(nn.Maximum(), *y.operands, spell.number(0, y.spec.dtype))


@spells(nn.Add)
def _layer_norm_with_gain_and_bias(spell: Speller, operator: nn.Operator, y: Tensor) -> Tensor | None:
    scaled, bias = y.operands
    if not isinstance(scaled.operator, nn.Mul):
        return None
    normal, gain = scaled.operands
    if not (isinstance(norm := normal.operator, nn.LayerNorm) and _is_trailing(norm, normal)):
        return None
    shape = normal.spec.shape[norm.axes[0] :]
    if not all(x.constant and x.spec.shape == shape for x in (gain, bias)):
        return None
    return spell.onnx(
        "LayerNormalization", y.spec, *normal.operands, gain, bias, axis=norm.axes[0], epsilon=norm.epsilon
    )


def _is_trailing(operator: nn.Normalization, y: Tensor) -> bool:
    return bool(operator.axes) and operator.axes[0] + len(operator.axes) == y.spec.rank


@spells(nn.Elementwise)
def _plain(spell: Speller, operator: nn.Elementwise, y: Tensor) -> Tensor | None:
    if not operator.primitive:
        return None
    spec = y.spec if y.spec.dtype == BOOL else y.spec._replace(dtype=common_type(y.spec.dtype))
    kind = _RENAMED.get(operator.name, operator.name.title())
    return spell.cast(spell.onnx(kind, spec, *(spell.cast(x, spec.dtype) for x in y.operands)), y.spec.dtype)


@spells(nn.Gelu)
def _gelu(spell: Speller, operator: nn.Gelu, y: Tensor) -> Tensor:
    return spell.onnx("Gelu", y.spec, *y.operands, approximate="tanh" if operator.approximate else "none")


@spells(nn.Softmax)
def _softmax(spell: Speller, operator: nn.Softmax, y: Tensor) -> Tensor | None:
    """The last axis is written as -1, which means the same in every opset."""
    if len(operator.axes) != 1:
        return None
    return spell.onnx("Softmax", y.spec, *y.operands, axis=-1 if _is_trailing(operator, y) else operator.axes[0])


@spells(nn.LayerNorm)
def _layer_norm(spell: Speller, operator: nn.LayerNorm, y: Tensor) -> Tensor | None:
    if not _is_trailing(operator, y):
        return None
    first, (shape, dtype) = operator.axes[0], y.spec

    def filled(value: float, shape: tuple[int, ...]) -> Tensor:
        return spell(nn.Broadcast(shape), spell.number(value, dtype))

    if first == 2 and len(operator.axes) > 1:
        gain, bias = filled(1, shape[1:2]), filled(0, shape[1:2])
        return spell.onnx("InstanceNormalization", y.spec, *y.operands, gain, bias, epsilon=operator.epsilon)
    rows = spell.reshape(y.operands[0], (*shape[:first], prod(shape[first:])))
    gain, bias = filled(1, rows.spec.shape[-1:]), filled(0, rows.spec.shape[-1:])
    normal = spell.onnx("LayerNormalization", rows.spec, rows, gain, bias, axis=first, epsilon=operator.epsilon)
    return spell.reshape(normal, shape)

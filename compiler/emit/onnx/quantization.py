"""Quantization in ONNX."""

import numpy as np

from npu.compiler.emit.onnx.writer import Speller, spells
from npu.dialects import nn
from npu.dialects.nn.graph import Tensor
from npu.dialects.tensors import F32, F64, I32


def _linear(spell: Speller, kind: str, y: Tensor) -> Tensor | None:
    """QuantizeLinear or DequantizeLinear, if the scale and zero point vary along one axis at most."""
    x, *parameters = y.operands
    shape = np.broadcast_shapes(*(parameter.spec.shape for parameter in parameters))
    axes = [axis for axis, size in enumerate(shape, y.spec.rank - len(shape)) if size > 1]
    if len(axes) > 1 or x.spec.shape != y.spec.shape or parameters[0].spec.dtype == F64:
        return None
    spread = [p if p.spec.shape == shape else spell(nn.Broadcast(shape), p) for p in parameters]
    flat = [spell.reshape(parameter, tuple(y.spec.shape[axis] for axis in axes)) for parameter in spread]
    return spell.onnx(kind, y.spec, x, *flat, **({"axis": axes[0]} if axes else {}))


def _rounded(spell: Speller, scaled: Tensor, zero_point: Tensor) -> Tensor:
    """`saturate(round(scaled) + zero_point)` in plain arithmetic."""
    dtype, limits = F32 if zero_point.spec.dtype.itemsize < 4 else F64, np.iinfo(zero_point.spec.dtype)
    level = spell(nn.Add(), spell.cast(spell(nn.Round(), scaled), dtype), spell.cast(zero_point, dtype))
    raised = spell(nn.Maximum(), level, spell.number(limits.min, dtype))
    return spell.cast(spell(nn.Minimum(), raised, spell.number(limits.max, dtype)), zero_point.spec.dtype)


@spells(nn.Quantize)
def _quantize(spell: Speller, operator: nn.Quantize, y: Tensor) -> Tensor:
    x, scale, zero_point = y.operands
    linear = _linear(spell, "QuantizeLinear", y) if y.spec.dtype.itemsize <= 2 else None
    return linear or _rounded(spell, spell(nn.Div(), x, scale), zero_point)


@spells(nn.Dequantize)
def _dequantize(spell: Speller, operator: nn.Dequantize, y: Tensor) -> Tensor:
    x, scale, zero_point = y.operands
    is_bias = x.spec.dtype == I32 and zero_point.constant is not None and not zero_point.constant.array().any()
    if (x.spec.dtype.itemsize <= 2 or is_bias) and (linear := _linear(spell, "DequantizeLinear", y)):
        return linear
    return spell(nn.Mul(), spell(nn.Sub(), spell.cast(x, y.spec.dtype), spell.cast(zero_point, y.spec.dtype)), scale)


def _dequantized_last(spell: Speller, y: Tensor) -> Tensor | None:
    """`y` as a dequantization of constants, if it is one with its axes reordered or those of size 1 changed."""
    if isinstance(y.operator, nn.Dequantize):
        return y if all(x.constant for x in y.operands) and y.operands[0].spec.shape == y.spec.shape else None
    if not isinstance(y.operator, nn.Reshape | nn.Transpose) or not (source := _dequantized_last(spell, *y.operands)):
        return None
    (codes, *parameters), before = source.operands, source.spec.shape
    is_reshape = isinstance(y.operator, nn.Reshape)
    moved = []
    for parameter in parameters:
        shape = (1,) * (len(before) - parameter.spec.rank) + parameter.spec.shape
        if parameter.spec.size == 1:
            moved.append(spell.reshape(parameter, ()))
        elif not is_reshape:
            moved.append(spell(y.operator, spell.reshape(parameter, shape)))
        elif [n for n in before if n > 1] == [n for n in y.spec.shape if n > 1]:
            sizes = iter([size for size, n in zip(shape, before, strict=True) if n > 1])
            moved.append(spell.reshape(parameter, tuple(next(sizes) if n > 1 else 1 for n in y.spec.shape)))
        else:
            return None
    return Speller.at(source)(nn.Dequantize(), spell(y.operator, codes), *moved)


@spells(nn.Reshape, nn.Transpose, first=True)
def _quantized_weights(spell: Speller, operator: nn.Operator, y: Tensor) -> Tensor | None:
    """Runtimes take a product for quantized only if its weights and bias come straight from DequantizeLinear."""
    return _dequantized_last(spell, y)


@spells(nn.Requantize)
def _requantize(spell: Speller, operator: nn.Requantize, y: Tensor) -> Tensor:
    x, multiplier, zero_point = y.operands
    return spell(nn.Quantize(), spell(nn.Mul(), spell.cast(x, F32), multiplier), spell.number(1, F32), zero_point)

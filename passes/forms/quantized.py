"""Moves elements in graphs of quantized ops, which runtimes take for integer work only between quantizers.

Moving elements commutes with quantization, so every scale stays as it is, and so does every value.
"""

from collections.abc import Callable

import numpy as np

from npu.dialects import nn
from npu.dialects.nn.graph import Tensor, TensorBuilder
from npu.dialects.tensors import Array, padded


def rounding(x: Tensor) -> tuple[Tensor, ...]:
    """The scale and zero point, if `x` is quantized or dequantized with one constant pair."""
    is_quantizer = isinstance(x.operator, nn.Quantize | nn.Dequantize)
    return x.operands[1:] if is_quantizer and all(p.constant and not p.spec.rank for p in x.operands[1:]) else ()


def is_dequantized(x: Tensor) -> bool:
    return isinstance(x.operator, nn.Dequantize)


def moved(x: Tensor, move: Callable[[Tensor], Tensor]) -> Tensor:
    """`move(x)`, which only rearranges, pads with 0 or picks elements, between the quantizers that it needs."""
    build, parameters = TensorBuilder.at(x), rounding(x)
    if not parameters:
        return move(x)
    if is_dequantized(x):
        return build(nn.Dequantize(), build(nn.Quantize(), move(x), *parameters), *parameters)
    return build(nn.Quantize(), move(build(nn.Dequantize(), x, *parameters)), *parameters)


def redone(tensor: Tensor, *operands: Tensor) -> Tensor:
    """The operator of `tensor` on other operands. A quantization that only undoes a dequantization is left out."""
    assert tensor.operator is not None
    result, x = TensorBuilder.at(tensor)(tensor.operator, *operands), operands[0]
    if not (isinstance(result.operator, nn.Quantize) and is_dequantized(x) and rounding(x)):
        return result
    return x.operands[0] if [p.constant for p in rounding(result)] == [p.constant for p in rounding(x)] else result


def stored(weight: Tensor) -> Tensor | None:
    """A weight as a constant, or as a dequantization of constants of its rank; None for any other tensor."""
    if weight.constant:
        return weight
    if is_dequantized(weight) and all(x.constant for x in weight.operands):
        codes, *parameters = weight.operands
        shapes = [padded(p.spec.shape, weight.spec.rank) if p.spec.size > 1 else () for p in parameters]
        spread = [folded(nn.Reshape(shape), p) for p, shape in zip(parameters, shapes, strict=True)]
        return redone(weight, codes, *spread) if codes.spec.shape == weight.spec.shape else None
    if not isinstance(view := weight.operator, nn.Reshape | nn.Transpose) or not (source := stored(*weight.operands)):
        return None
    if source.constant:
        return folded(view, source)
    sizes = [[size for size in x.spec.shape if size > 1] for x in (source, weight)]
    if isinstance(view, nn.Reshape) and len(sizes[0]) > 1 and not rounding(source):
        return None
    return redone(
        source, *(folded(view, x) if x.spec.size > 1 or not at else x for at, x in enumerate(source.operands))
    )


def folded(operator: nn.Operator, x: Tensor) -> Tensor:
    assert x.constant is not None
    return TensorBuilder.at(x).constant(nn.derive(operator, x.constant))


def taken(weight: Tensor, axis: int, places: Array) -> Tensor:
    """Some entries along an axis of a `stored` weight. What is broadcast along that axis stays as it is."""
    if not weight.constant:
        return redone(weight, *(taken(x, axis, places) for x in weight.operands))
    if weight.spec.rank < -axis or weight.spec.shape[axis] == 1:
        return weight
    operator = nn.Gather(axis % weight.spec.rank)
    return TensorBuilder.at(weight).constant(nn.derive(operator, weight.constant, nn.constant_of(places)))


def refiltered(filters: Tensor, arrange: Callable[[Array], Array], channels: Array) -> Tensor | None:
    """`stored` filters, rearranged with zeros between them. New output channel `i` is made from `channels[i]`."""
    build = TensorBuilder.at(filters)
    if filters.constant:
        return build.constant(arrange(filters.constant.array()))
    codes, scale, zero_point = filters.operands
    if any(max(p.spec.shape[1:], default=1) > 1 for p in (scale, zero_point)):
        return None
    new_scale, new_zero = taken(scale, -4, channels), taken(zero_point, -4, channels)
    centred = arrange(_array(codes).astype(np.int64) - _array(zero_point))
    return redone(filters, build.constant((centred + _array(new_zero)).astype(codes.spec.dtype)), new_scale, new_zero)


def _array(x: Tensor) -> Array:
    assert x.constant is not None
    return x.constant.array()

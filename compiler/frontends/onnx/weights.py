"""Quantized tables and weights. They cross DRAM as stored, and are unpacked, or become floats, on the chip."""

from dataclasses import replace
from functools import cache

import numpy as np

from npu.compiler.frontends.onnx import views
from npu.compiler.frontends.onnx.tensor import Tensor, apply, constant
from npu.dialects import nn
from npu.dialects.nn.data import INLINE_BYTES

U8 = np.dtype(np.uint8)
_NIBBLE = 16
SIGNED_OFFSET = _NIBBLE // 2
"""Added to a signed 4-bit number, it gives an unsigned one."""


def packed(codes: Tensor) -> Tensor:
    """Mark a constant as the form in which a weight should be loaded."""
    codes.is_packed = codes.constant is not None and codes.dtype.itemsize == 1 and codes.spec.nbytes > INLINE_BYTES
    return codes


def folded(x: Tensor) -> Tensor:
    """A constant with no steps behind it to be done on the chip."""
    return Tensor(x.spec, constant=x.constant) if x.constant else x


def nibbles(pairs: Tensor, axis: int) -> Tensor:
    """The low and then the high four bits of each byte, along an axis."""
    column = views.reshape(pairs, views.replaced(pairs.shape, axis, pairs.shape[axis], 1))
    shifted = packed(column) / views.along(constant([1, _NIBBLE], U8), axis + 1, column.rank)
    low_bits = shifted - shifted / _NIBBLE * _NIBBLE
    low_bits.is_unpacked = True
    return views.reshape(low_bits, views.replaced(pairs.shape, axis, 2 * pairs.shape[axis]))


def unsigned(x: Tensor, signed: bool) -> Tensor:
    return (
        constant(x.array() + SIGNED_OFFSET * signed, U8) if x.known else apply(nn.Cast(U8), x + SIGNED_OFFSET * signed)
    )


def repacked(codes: Tensor) -> Tensor:
    """Unsigned 4-bit numbers, as computed from a constant that has two to a byte."""
    axis = next((axis for axis, size in enumerate(codes.shape) if size % 2 == 0), None)
    if axis is None or not codes.known:
        return packed(codes)
    low, high = (np.take(codes.array(), range(first, codes.shape[axis], 2), axis) for first in (0, 1))
    return nibbles(constant(low + high * _NIBBLE), axis)


def dequantize_blocks(codes: Tensor, scale: Tensor, zero_point: Tensor, axis: int, size: int) -> Tensor:
    """The blocks become an axis, so that their parameters need not be repeated. The last one may be short."""
    length = codes.shape[axis]
    count = -(-length // size)
    blocks = views.reshape(
        views.pad_axis(codes, axis, 0, count * size - length), views.replaced(codes.shape, axis, count, size)
    )
    parameters = [
        views.reshape(p, views.replaced(p.shape, axis, count, 1) if p.spec.size > 1 else ())
        for p in (scale, zero_point)
    ]
    y = views.reshape(apply(nn.Dequantize(), blocks, *parameters), views.replaced(codes.shape, axis, count * size))
    return views.sliced(y, {axis: range(length)})


def unfolded(weight: Tensor) -> list[Tensor]:
    """The steps from packed constants to a weight, in order; none unless it is one dequantized or unpacked."""
    chain = weight
    while chain.operator and not chain.is_unpacked and len(chain.operands) == 1:
        chain = chain.operands[0]
    if weight.constant is None or not (chain.is_unpacked or isinstance(chain.operator, nn.Dequantize)):
        return []
    steps: dict[Tensor, bool] = {}

    def visit(x: Tensor) -> bool:
        if not x.is_packed and x not in steps:
            steps[x] = True in list(map(visit, x.operands))
        return x.is_packed or steps[x]

    visit(weight)
    return [x for x, is_step in steps.items() if is_step]


def table_rows(table: Tensor, indices: Tensor) -> Tensor | None:
    """Rows of a dequantized constant, gathered as they are stored and dequantized afterwards. None for any other."""
    steps, flat = set(unfolded(table)), views.reshape(indices, (indices.spec.size,))
    if not steps or indices.empty:
        return None

    @cache
    def rows(x: Tensor) -> Tensor:
        if x in steps and x.operator is not None:
            if isinstance(x.operator, nn.Reshape) and x.operands[0].shape[0] == x.shape[0]:
                return views.reshape(rows(x.operands[0]), flat.shape + x.shape[1:])
            if isinstance(x.operator, nn.Slice) and x.operands[0].shape[0] == x.shape[0]:
                return apply(replace(x.operator, sizes=flat.shape + x.shape[1:]), rows(x.operands[0]))
            if x.operator.kind is nn.Kind.MAP:
                return apply(x.operator, *(rows(y) if y.rank == x.rank and y.shape[0] > 1 else y for y in x.operands))
        return apply(nn.Gather(0), folded(x), flat)

    return views.reshape(rows(table), indices.shape + table.shape[1:]) if table.shape[0] > 1 else None

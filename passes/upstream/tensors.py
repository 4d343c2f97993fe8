"""The `tensor` dialect."""

from collections.abc import Callable, Sequence
from math import prod

import numpy as np
from xdsl.ir import Operation, SSAValue

from npu.dialects import nn
from npu.dialects.syntax import require
from npu.dialects.tensors import I64, Spec
from npu.passes.upstream import slices
from npu.passes.upstream.axes import reshaped, spread
from npu.passes.upstream.reading import number, spec_like

Operands = Sequence[SSAValue]


def _static(operands: Operands, count: int = 1) -> Operands:
    require(len(operands) == count, "has sizes or offsets that are not static")
    return operands


def _result(op: Operation) -> Spec:
    return spec_like(op.results[0].type)


def _empty(emit: nn.Builder, op: Operation, operands: Operands) -> SSAValue:
    return emit.constant(nn.Literal(_result(op), np.zeros((), _result(op).dtype)))


def _reshape(emit: nn.Builder, op: Operation, operands: Operands) -> SSAValue:
    require(operands, "needs an operand")
    return reshaped(emit, operands[0], _result(op).shape)


def _splat(emit: nn.Builder, op: Operation, operands: Operands) -> SSAValue:
    return spread(emit, _static(operands)[0], _result(op).shape)


def _from_elements(emit: nn.Builder, op: Operation, operands: Operands) -> SSAValue:
    return reshaped(emit, emit(nn.Concat(0), *(reshaped(emit, x, (1,)) for x in operands)), _result(op).shape)


def _dim(emit: nn.Builder, op: Operation, operands: Operands) -> SSAValue:
    sizes = emit.constant(np.array(emit.spec(_static(operands, 2)[0]).shape, I64))
    return emit(nn.Gather(), sizes, operands[1])


def _concat(emit: nn.Builder, op: Operation, operands: Operands) -> SSAValue:
    return emit(nn.Concat(number(op, "dim")), *operands)


def _extract(emit: nn.Builder, op: Operation, operands: Operands) -> SSAValue:
    """Within a `linalg` body the indices are tensors over its loops, and this is a gather.

    An index outside the tensor is undefined here. StableHLO clamps it, and IREE leaves that out, so we clamp.
    """
    require(operands and len(operands) == 1 + emit.spec(operands[0]).rank, "needs an index for each axis")
    shape, position = emit.spec(operands[0]).shape, (zero := emit.constant(np.zeros((), I64)))
    for size, index in zip(shape, operands[1:], strict=True):
        index = emit(nn.Minimum(), emit(nn.Maximum(), index, zero), emit.constant(np.array(size - 1, I64)))
        position = emit(nn.Add(), emit(nn.Mul(), position, emit.constant(np.array(size, I64))), index)
    return emit(nn.Gather(), reshaped(emit, operands[0], (prod(shape),)), position)


TENSOR_OPS: dict[str, Callable[[nn.Builder, Operation, Operands], SSAValue]] = {
    **{f"tensor.{name}": _reshape for name in ("cast", "collapse_shape", "expand_shape", "reshape")},
    "tensor.empty": _empty,
    "tensor.splat": _splat,
    "tensor.from_elements": _from_elements,
    "tensor.dim": _dim,
    "tensor.concat": _concat,
    "tensor.extract_slice": slices.extract_slice,
    "tensor.insert_slice": slices.insert_slice,
    "tensor.pad": slices.pad,
    "linalg.pack": slices.pack,
    "linalg.unpack": slices.unpack,
    "tensor.extract": _extract,
}

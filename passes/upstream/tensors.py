"""The `tensor` dialect."""

from collections.abc import Callable, Sequence
from math import prod

import numpy as np
from xdsl.ir import Operation, SSAValue

from npu.dialects import nn
from npu.dialects.ir import op_name
from npu.dialects.syntax import require
from npu.dialects.tensors import I64, Spec
from npu.passes.upstream.axes import reshaped, spread
from npu.passes.upstream.reading import elements, number, numbers, spec_like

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


def _extract_slice(emit: nn.Builder, op: Operation, operands: Operands) -> SSAValue:
    box = nn.Slice(*(numbers(op, f"static_{part}") for part in ("offsets", "sizes", "strides")))
    return reshaped(emit, emit(box, *_static(operands)), _result(op).shape)


def _insert_slice(emit: nn.Builder, op: Operation, operands: Operands) -> SSAValue:
    """From the last axis to the first, the part is joined with what lies on either side of it."""
    (part, target), shape = _static(operands, 2), _result(op).shape
    starts, sizes = numbers(op, "static_offsets"), numbers(op, "static_sizes")
    require(set(numbers(op, "static_strides")) <= {1}, "is supported only with strides of 1")
    nn.infer(nn.Slice(starts, sizes), emit.spec(target))
    part = reshaped(emit, part, sizes)
    for axis in reversed(range(len(shape))):

        def beside(lo: int, hi: int, axis: int = axis) -> list[SSAValue]:
            corner = (*starts[:axis], lo, *(0 for _ in shape[axis + 1 :]))
            return [emit(nn.Slice(corner, (*sizes[:axis], hi - lo, *shape[axis + 1 :])), target)] if lo < hi else []

        if sizes[axis] < shape[axis]:
            part = emit(
                nn.Concat(axis), *beside(0, starts[axis]), part, *beside(starts[axis] + sizes[axis], shape[axis])
            )
    return part


def _pad(emit: nn.Builder, op: Operation, operands: Operands) -> SSAValue:
    yielded = [x.owner for region in op.regions for last in list(region.ops)[-1:] for x in last.operands]
    fills = [x for x in yielded if isinstance(x, Operation) and op_name(x) == "arith.constant"]
    require(len(fills) == 1, "is supported only with a constant value")
    fill = elements(fills[0].get_attr_or_prop("value"), Spec((), _result(op).dtype))
    return emit(nn.Pad(numbers(op, "static_low") + numbers(op, "static_high"), float(fill)), *_static(operands))


def _extract(emit: nn.Builder, op: Operation, operands: Operands) -> SSAValue:
    """Within a `linalg` body the indices are tensors over its loops, and this is a gather."""
    require(operands and len(operands) == 1 + emit.spec(operands[0]).rank, "needs an index for each axis")
    shape, position = emit.spec(operands[0]).shape, emit.constant(np.zeros((), I64))
    for size, index in zip(shape, operands[1:], strict=True):
        position = emit(nn.Add(), emit(nn.Mul(), position, emit.constant(np.array(size, I64))), index)
    return emit(nn.Gather(), reshaped(emit, operands[0], (prod(shape),)), position)


TENSOR_OPS: dict[str, Callable[[nn.Builder, Operation, Operands], SSAValue]] = {
    **{f"tensor.{name}": _reshape for name in ("cast", "collapse_shape", "expand_shape", "reshape")},
    "tensor.empty": _empty,
    "tensor.splat": _splat,
    "tensor.from_elements": _from_elements,
    "tensor.dim": _dim,
    "tensor.concat": _concat,
    "tensor.extract_slice": _extract_slice,
    "tensor.insert_slice": _insert_slice,
    "tensor.pad": _pad,
    "tensor.extract": _extract,
}

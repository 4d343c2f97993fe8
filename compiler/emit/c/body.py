"""A kernel's body as a plain graph of primitives, with each composite replaced by its decomposition."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from npu.compiler.emit.c.addressing import Addressing
from npu.dialects import nn
from npu.dialects.ir import OpError, terminator
from npu.dialects.nn.graph import Tensor, TensorBuilder, read_block
from npu.dialects.tensors import F32, F64
from npu.dialects.tile import KernelOp


@dataclass(eq=False, kw_only=True)
class Parameter(Tensor):
    """An input or the result of a C function."""

    pointer: str
    addressing: Addressing


class _Primitives(TensorBuilder[Tensor]):
    def __call__(self, operator: nn.Operator, *operands: Tensor) -> Tensor:
        if isinstance(operator, nn.Composite):
            return operator.decompose(self, *operands)
        if isinstance(operator, nn.OnlineSoftmax):
            return _online_softmax(self, *operands)
        return super().__call__(operator, *operands)


def _online_softmax(emit: _Primitives, scores: Tensor, values: Tensor, earlier: Tensor | None = None) -> Tensor:
    """The operator's own `compute`, in primitives."""
    narrow, last, depth = scores.spec.dtype, scores.spec.rank - 1, values.spec.shape[-1]

    def columns(state: Tensor, start: int, count: int) -> Tensor:
        *rows, _ = state.spec.shape
        return emit(nn.Slice((*[0] * len(rows), start), (*rows, count)), state)

    scores = emit(nn.Cast(F32), scores)
    peak = emit(nn.Reduce("max", (last,)), scores)
    if earlier:
        peak = emit(nn.Maximum(), peak, earlier_peak := columns(earlier, depth + 1, 1))
    masked = emit(nn.Compare("eq"), peak, emit.constant(np.array(-np.inf, F32)))
    shift = emit(nn.Select(), masked, emit.constant(np.array(0, F32)), peak)
    weights = emit(nn.Cast(narrow), emit(nn.Exp(), emit(nn.Sub(), scores, shift)))
    with_ones = emit(nn.Pad((*[0] * (2 * values.spec.rank - 1), 1), 1.0), values)
    sums = emit(nn.MatMul(to=F32), weights, with_ones)
    if earlier:
        decay = emit(nn.Exp(), emit(nn.Sub(), earlier_peak, shift))
        sums = emit(nn.Add(), sums, emit(nn.Mul(), columns(earlier, 0, depth + 1), decay))
    return emit(nn.Concat(sums.spec.rank - 1), sums, emit(nn.Broadcast((*sums.spec.shape[:-1], 1)), peak))


def read_body(kernel: KernelOp, parameters: Sequence[Tensor]) -> Tensor:
    """The kernel's result."""

    def read(op: nn.ComputeOp | nn.ConstantOp, operands: list[Tensor]) -> Tensor:
        if isinstance(op, nn.ComputeOp):
            _refuse_doubles(op)
            return _Primitives(Tensor)(op.operator, *operands)
        if op.value.splat() is None:
            raise OpError(op, f"a constant in @{kernel.symbol} must be one number; load any other as an operand")
        return Tensor.read(op, operands)

    return read_block(kernel.body, parameters, read)[terminator(kernel.body).operands[0]]


def _refuse_doubles(op: nn.ComputeOp) -> None:
    moves = op.operator.kind is nn.Kind.VIEW or isinstance(op.operator, nn.Cast | nn.Select | nn.Gather)
    if not moves and any(spec.dtype == F64 for spec in op.operand_specs):
        raise OpError(op, f"'{op.name}' computes in f64, for which the emitted C has no routines; use f32")

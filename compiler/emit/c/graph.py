"""A kernel's body as a plain graph of primitives, with each composite replaced by its decomposition."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from xdsl.ir import SSAValue

from npu.compiler.emit.c.addressing import Addressing
from npu.dialects import nn
from npu.dialects.ir import OpError
from npu.dialects.tensors import F32, F64, Array, Spec
from npu.dialects.tile import KernelOp


@dataclass(frozen=True, eq=False)
class Tensor:
    spec: Spec


@dataclass(frozen=True, eq=False)
class Parameter(Tensor):
    pointer: str
    addressing: Addressing


@dataclass(frozen=True, eq=False)
class Splat(Tensor):
    value: Array


@dataclass(frozen=True, eq=False)
class Computed(Tensor):
    operator: nn.Operator
    operands: tuple[Tensor, ...]

    @property
    def space(self) -> nn.space.Space:
        return nn.space_of(self.operator, *(operand.spec for operand in self.operands))


class _Emitter:
    def __call__(self, operator: nn.Operator, *operands: Tensor) -> Tensor:
        if isinstance(operator, nn.Composite):
            return operator.decompose(self, *operands)
        if isinstance(operator, nn.OnlineSoftmax):
            return _online_softmax(self, *operands)
        return Computed(nn.infer(operator, *(operand.spec for operand in operands)), operator, operands)

    def constant(self, value: Array) -> Tensor:
        return Splat(Spec((), value.dtype), value)

    def spec(self, value: Tensor) -> Spec:
        return value.spec


def _online_softmax(emit: _Emitter, scores: Tensor, values: Tensor, earlier: Tensor | None = None) -> Tensor:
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


def graph_of(kernel: KernelOp, parameters: Sequence[Parameter]) -> Tensor:
    """The kernel's result."""
    emit = _Emitter()
    tensors: dict[SSAValue, Tensor] = dict(zip(kernel.body.args, parameters, strict=True))
    *ops, terminator = kernel.body.ops
    for op in ops:
        if isinstance(op, nn.ComputeOp):
            _refuse_doubles(op)
            tensors[op.result] = emit(op.operator, *(tensors[operand] for operand in op.operands))
        elif isinstance(op, nn.ConstantOp) and (value := op.value.splat()) is not None:
            tensors[op.result] = Splat(op.spec, value)
        else:
            raise OpError(op, f"a constant in @{kernel.symbol} must be one number; load any other as an operand")
    return tensors[terminator.operands[0]]


def _refuse_doubles(op: nn.ComputeOp) -> None:
    moves = op.operator.kind is nn.Kind.VIEW or isinstance(op.operator, nn.Cast | nn.Select | nn.Gather)
    if not moves and any(spec.dtype == F64 for spec in op.operand_specs):
        raise OpError(op, f"'{op.name}' computes in f64, for which the emitted C has no routines; use f32")

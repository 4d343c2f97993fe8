"""A kernel's body as a plain graph of primitives, with every other operator replaced by its decomposition."""

from collections.abc import Sequence
from dataclasses import dataclass

from npu.compiler.emit.c.addressing import Addressing
from npu.dialects import nn
from npu.dialects.ir import OpError, terminator
from npu.dialects.nn.graph import Tensor, TensorBuilder, read_block
from npu.dialects.tensors import F64
from npu.dialects.tile import KernelOp


@dataclass(eq=False, kw_only=True)
class Parameter(Tensor):
    """An input or the result of a C function."""

    pointer: str
    addressing: Addressing


class _Primitives(TensorBuilder[Tensor]):
    def __call__(self, operator: nn.Operator, *operands: Tensor) -> Tensor:
        if (decomposed := operator.decompose(self, *operands)) is not None:
            return decomposed
        return super().__call__(operator, *operands)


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

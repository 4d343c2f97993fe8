"""Divides a function between the host and the engine. Nothing ever falls back to the host for want of a lowering."""

from typing import NamedTuple

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation

from npu.dialects import nn
from npu.dialects.ir import OpError, listed, place_of
from npu.dialects.tensors import is_integer, spec_of
from npu.passes.ane.lowering.rules import has_task
from npu.passes.graph.precision.flow import is_constant, variables


class HostSplit(NamedTuple):
    before: list[nn.ComputeOp]
    """Look-ups, and work on integer inputs."""
    engine: list[nn.ComputeOp]
    after: list[nn.ComputeOp]
    """The conversion of results to integer outputs."""


def divide(function: FuncOp) -> HostSplit:
    ops = []
    for op in list(function.body.ops)[:-1]:
        if isinstance(op, nn.ComputeOp):
            ops.append(op)
        elif not isinstance(op, nn.ConstantOp):
            raise OpError(op, f"only nn ops can be lowered to tasks, not '{op.name}'")
    before: dict[Operation, None] = {}
    for op in ops:
        has_operands = all(x in function.args or is_constant(x) or x.owner in before for x in op.operands)
        is_look_up = isinstance(op.operator, nn.Gather) and not is_constant(op.operands[1])
        if has_operands and (is_look_up or not variables(op)):
            before[op] = None
    after: set[Operation | None] = {function.body.block.last_op}
    for op in reversed(ops):
        converts = isinstance(op.operator, nn.Cast) and is_integer(op.spec.dtype)
        rounds = isinstance(op.operator, nn.Round) and all(use.operation.results for use in op.result.uses)
        if op not in before and (converts or rounds) and all(use.operation in after for use in op.result.uses):
            after.add(op)
    engine = [op for op in ops if op not in before and op not in after]
    _refuse_unsupported(engine)
    return HostSplit([op for op in ops if op in before], engine, [op for op in ops if op in after])


def _refuse_unsupported(ops: list[nn.ComputeOp]) -> None:
    """A node's first fault is its cause. The others are in ops that the import added after it."""
    first: dict[object, tuple[nn.ComputeOp, str]] = {}
    for op in ops:
        if fault := _fault(op):
            first.setdefault(place_of(op), (op, fault))
    if faults := list(first.values()):
        raise OpError(
            faults[0][0],
            f"the Neural Engine cannot run all of this model:{listed(faults)}"
            "nothing falls back to the CPU; take these nodes out of the model, or compile for another target",
        )


def _fault(op: nn.ComputeOp) -> str | None:
    if isinstance(op.operator, nn.Gather) and not is_constant(op.operands[1]):
        return "it looks up computed values or indices"
    values = [op.result, *(x for x in op.operands if not is_constant(x))]
    if any(is_integer(spec_of(value.type).dtype) for value in values):
        return f"'{op.operator.name}' works on integers that are computed from floats"
    if not has_task(op):
        return f"no task is known for '{op.operator.name}'"
    return None

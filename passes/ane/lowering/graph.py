"""Lowers the engine's part of a function, op by op."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from xdsl.ir import Operation, SSAValue

from npu.dialects import nn
from npu.dialects.errors import NpuError
from npu.dialects.ir import OpError, place_of
from npu.dialects.tensors import Shape, spec_of
from npu.passes.ane.lowering import planar, scalar, tables
from npu.passes.ane.lowering.chain import Chain
from npu.passes.ane.lowering.movement import Operand
from npu.passes.ane.lowering.nan_tests import is_nan_test
from npu.passes.ane.lowering.rules import RULES
from npu.passes.ane.lowering.steps import Activation
from npu.passes.ane.lowering.views import PitchedView, Role, allocate


class Lowering:
    """A function of one tensor is lowered only when something else needs its value, so that it is whole by then."""

    def __init__(self, chain: Chain) -> None:
        self.chain = chain
        self.inputs: dict[SSAValue, PitchedView] = {}
        self.warnings: dict[str, None] = {}
        self._views: dict[SSAValue, PitchedView] = {}
        self._functions: dict[SSAValue, scalar.Function] = {}
        self._fresh: set[SSAValue] = set()
        """Values whose buffer no other value that is still needed shares."""
        self._overwritten: set[SSAValue] = set()
        """Values that never reach memory, because an activation was fused into their tasks."""

    def lower(self, ops: Sequence[nn.ComputeOp]) -> None:
        for op in ops:
            if function := scalar.extend(op, self._functions):
                self._functions[op.result] = function
        for op in ops:
            if op.result not in self._functions:
                self._views[op.result] = self._by_rule(op)
            elif not all(self._goes_on_in(op, use.operation) for use in op.result.uses):
                self.view(op.result)

    def _goes_on_in(self, op: nn.ComputeOp, user: Operation) -> bool:
        function = self._functions.get(user.results[0]) if user.results else None
        return function is not None and op in function.ops

    def output(self, value: SSAValue) -> PitchedView:
        view = self.view(value)
        result = allocate(view.shape, _surface_lane(view.shape, prefers_column=view.lane is None), Role.OUTPUT)
        self.chain.deliver(view, result)
        return result

    def view(self, value: SSAValue) -> PitchedView:
        if value not in self._views:
            if value in self._functions:
                self._views[value] = self._by_function(self._functions[value])
            else:
                shape = spec_of(value.type).shape
                lane = _surface_lane(shape, prefers_column=_is_only_projected(value))
                self._views[value] = self.inputs[value] = allocate(shape, lane, Role.INPUT)
        return self._views[value]

    def _operand(self, value: SSAValue) -> Operand:
        constant = nn.constant_value(value)
        return self.view(value) if constant is None else constant.array()

    def _by_rule(self, op: nn.ComputeOp) -> PitchedView:
        operands = [self._operand(value) for value in op.operands]
        first_step = len(self.chain.steps)
        self._warn_of_nan_tests([op], op.operands[0])
        with self._at(op):
            if type(op.operator) not in RULES:
                raise NpuError(f"no table gives '{op.name}' of these operands; run canonicalize first")
            view = RULES[type(op.operator)](self.chain, op.operator, *operands)
        is_new = any(step.result.buffer is view.buffer for step in self.chain.steps[first_step:])
        if op.operator.kind is nn.Kind.VIEW:
            is_new = op.operands[0] in self._fresh and op.operands[0].has_one_use() and len(op.operands) == 1
        if is_new:
            self._fresh.add(op.result)
        return view

    def _by_function(self, function: scalar.Function) -> PitchedView:
        op = function.ops[-1]
        last = scalar.alone(op)
        for candidate in [function, last] if last and last != function else [function]:
            if candidate.argument not in self._overwritten and (view := self._in_one_go(candidate)):
                return view
        return self._by_rule(op)

    def _in_one_go(self, function: scalar.Function) -> PitchedView | None:
        (values, size), op = function.values(), function.ops[-1]
        line = tables.as_line(values)
        activation = None if line else tables.activation_for(values, function.is_curved, size)
        if line and line[1] == 0 and line[0] != 1 and planar.is_f16(line[0]):
            activation = Activation(scale=line[0])
        if not (line or activation):
            return None
        x = self.view(function.argument)
        self._warn_of_nan_tests(function.ops, function.argument)
        with self._at(op):
            if activation and self._is_private(function) and self.chain.fuse(x, activation):
                self._overwritten.add(function.argument)
                return x
            if line:
                return planar.affine(self.chain, x, *line)
            assert activation is not None
            return self.chain.activate(x, activation)

    def _warn_of_nan_tests(self, ops: Sequence[nn.ComputeOp], stored: SSAValue) -> None:
        """A test of a value inside a table is answered as the table is made, but one of a stored value cannot be."""
        for op in ops:
            if is_nan_test(op) and op.operands[0] is stored:
                self.warnings[f"{place_of(op)} tests for NaN, and will never find one: the engine has no NaN"] = None

    def _is_private(self, function: scalar.Function) -> bool:
        """Whether nothing needs the function's argument, or any value on the way, but the function."""
        inner = [function.argument, *(op.result for op in function.ops[:-1])]
        users: set[Operation] = {use.operation for value in inner for use in value.uses}
        return function.argument in self._fresh and users <= set(function.ops)

    @contextmanager
    def _at(self, op: nn.ComputeOp) -> Iterator[None]:
        self.chain.location = op.location
        try:
            yield
        except NpuError as error:
            raise OpError(op, error.message) from None


def _surface_lane(shape: Shape, prefers_column: bool) -> int | None:
    """The last axis, as the host has it. A vector can as well be a column, which is how the cores take and give one."""
    is_vector = sum(size > 1 for size in shape) <= 1
    return None if not shape or (is_vector and prefers_column) else len(shape) - 1


def _is_only_projected(value: SSAValue) -> bool:
    return all(
        isinstance(nn.operator_of(use.operation), nn.MatMul)
        and use.index == 0
        and nn.constant_value(use.operation.operands[1]) is not None
        for use in value.uses
    )

"""`nn` ops as a plain graph, which a search can reshape and try out without touching the IR.

A client that needs more of each tensor, such as a layout, subclasses `Tensor`; everything here keeps that class.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Generic, Self, TypeVar

from xdsl.dialects.builtin import LocationAttr
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Attribute, Block, Operation, SSAValue

from npu.dialects.errors import NpuError
from npu.dialects.ir import OpError, place_at, terminator
from npu.dialects.nn.data import Constant, constant_of
from npu.dialects.nn.operator import Operator, infer, space_of
from npu.dialects.nn.ops import ComputeOp, ConstantOp, constant_value
from npu.dialects.nn.space import Space
from npu.dialects.tensors import Array, Spec, spec_of


@dataclass(eq=False)
class Tensor:
    """The result of an operator, a constant, or else an input. An op has one result, so this is the node as well."""

    spec: Spec
    location: LocationAttr | None = None
    operator: Operator | None = None
    operands: tuple[Self, ...] = ()
    constant: Constant | None = None
    attributes: dict[str, Attribute] = field(default_factory=dict)
    origin: Operation | None = None
    """The op that it was read from, if it was."""

    @classmethod
    def read(cls, op: ComputeOp | ConstantOp, operands: Sequence[Self]) -> Self:
        if isinstance(op, ConstantOp):
            return cls(op.spec, op.location, constant=op.value)
        uses = tuple(operand.use() for operand in operands)
        return cls(op.spec, op.location, op.operator, uses, attributes=dict(op.attributes), origin=op)

    @property
    def operand_specs(self) -> list[Spec]:
        return [operand.spec for operand in self.operands]

    @cached_property
    def space(self) -> Space:
        assert self.operator is not None
        return space_of(self.operator, *self.operand_specs)

    def use(self) -> Self:
        """What a new user refers to. A subclass may give each user a copy."""
        return self

    def with_operands(self, operands: Iterable[Self]) -> Self:
        """The same operator on other operands, of the same specs."""
        return replace(self, operands=tuple(operand.use() for operand in operands), attributes=dict(self.attributes))

    def error(self, message: str) -> NpuError:
        return OpError(self.origin, message) if self.origin else NpuError(message, place_at(self.location))


T = TypeVar("T", bound=Tensor)


@dataclass
class TensorBuilder(Generic[T]):
    """An `Emitter` of tensors of one class, which stand in for the op at `location`."""

    tensor_class: type[T]
    location: LocationAttr | None = None

    @staticmethod
    def at(tensor: T) -> "TensorBuilder[T]":
        return TensorBuilder(type(tensor), tensor.location)

    def __call__(self, operator: Operator, *operands: T) -> T:
        return self.tensor_class(infer(operator, *(x.spec for x in operands)), self.location, operator, operands)

    def constant(self, value: Array | Constant) -> T:
        constant = value if isinstance(value, Constant) else constant_of(value)
        return self.tensor_class(constant.spec, self.location, constant=constant)

    def spec(self, value: T) -> Spec:
        return value.spec


def walk(results: Iterable[T], stop: Collection[T] = ()) -> list[T]:
    """The tensors that the results need, each after its operands, looking no further than `stop`."""
    order: dict[T, None] = {}
    path: list[T] = []
    pending = [iter(results)]
    while pending:
        for tensor in pending[-1]:
            if tensor not in order:
                if tensor.operands and tensor not in stop:
                    path.append(tensor)
                    pending.append(iter(tensor.operands))
                    break
                order[tensor] = None
        else:
            pending.pop()
            if path:
                order[path.pop()] = None
    return list(order)


def users_among(tensors: Sequence[T]) -> dict[T, list[T]]:
    """For each of the tensors, those of them that read it, once for each use."""
    users: dict[T, list[T]] = {tensor: [] for tensor in tensors}
    for tensor in tensors:
        for operand in tensor.operands:
            if operand in users:
                users[operand].append(tensor)
    return users


def substitute(results: Sequence[T], changes: Mapping[T, T]) -> tuple[T, ...]:
    """The results, computed from the values of `changes` in place of its keys."""
    new = dict(changes)
    for tensor in walk(results, changes):
        if tensor.operands and tensor not in new:
            new[tensor] = tensor.with_operands([new.get(operand, operand) for operand in tensor.operands])
    return tuple(new.get(result, result) for result in results)


@dataclass
class Graph(Generic[T]):
    inputs: list[T]
    outputs: list[T]
    computed: list[T]
    """The results of operators, producers first."""

    def users(self) -> dict[T, list[T]]:
        return users_among(self.computed)

    def rewritten(self, rewrite: Callable[[T, list[T]], T | None]) -> "Graph[T]":
        """A copy in which each tensor is what `rewrite` makes of it and its new operands, if anything."""
        new: dict[T, T] = {}
        for tensor in self.computed:
            operands = [new.get(operand, operand) for operand in tensor.operands]
            new[tensor] = rewrite(tensor, operands) or tensor.with_operands(operands)
        outputs = [new.get(output, output) for output in self.outputs]
        return Graph(self.inputs, outputs, []).sorted(new.values())

    def sorted(self, preferred: Iterable[T]) -> "Graph[T]":
        """The live tensors in the preferred order, with any others just before their first use."""
        live = set(walk(self.outputs))
        order = walk([*(tensor for tensor in preferred if tensor in live), *self.outputs])
        return Graph(self.inputs, self.outputs, [tensor for tensor in order if tensor.operator is not None])


def read_op(op: ComputeOp) -> Tensor:
    """One op apart from its block: each operand is a constant or an input."""
    leaves = {x: Tensor(spec_of(x.type), constant=constant_value(x)) for x in op.operands}
    return Tensor.read(op, [leaves[x] for x in op.operands])


def read_block(
    block: Block, inputs: Iterable[T], read: Callable[[ComputeOp | ConstantOp, list[T]], T]
) -> dict[SSAValue, T]:
    """The tensor for each argument of a block, and what `read` makes of each `nn` op and its operands."""
    tensors: dict[SSAValue, T] = dict(zip(block.args, inputs, strict=True))
    for op in block.ops:
        if isinstance(op, ComputeOp | ConstantOp):
            tensors[op.result] = read(op, [tensors[operand] for operand in op.operands])
    return tensors


def read_function(function: FuncOp, tensor_class: type[T]) -> dict[SSAValue, T]:
    """The tensor for each value of a function of `nn` ops."""
    block = function.body.block
    for op in list(block.ops)[:-1]:
        if not isinstance(op, ComputeOp | ConstantOp):
            raise OpError(op, f"only nn ops can be tiled, not '{op.name}'; is this function tiled already?")
    return read_block(block, [tensor_class(spec_of(argument.type)) for argument in block.args], tensor_class.read)


def read_graph(function: FuncOp, tensor_class: type[T]) -> Graph[T]:
    tensors = read_function(function, tensor_class)
    outputs = [tensors[value].use() for value in terminator(function.body.block).operands]
    return Graph([tensors[argument] for argument in function.args], outputs, []).sorted(tensors.values())


class BlockWriter:
    """The SSA values of tensors. An op is appended when its value is first asked for; equal constants share one."""

    def __init__(self, block: Block, inputs: Iterable[Tensor]) -> None:
        self.block = block
        self.known: dict[Tensor | Constant, SSAValue] = dict(zip(inputs, block.args, strict=True))

    def __getitem__(self, tensor: Tensor) -> SSAValue:
        self.write([tensor])
        return self.known[tensor.constant or tensor]

    def write(self, tensors: Iterable[Tensor]) -> None:
        for tensor in tensors:
            if (key := tensor.constant or tensor) not in self.known:
                self.block.add_op(op := self._op(tensor))
                self.known[key] = op.result

    def _op(self, tensor: Tensor) -> ComputeOp | ConstantOp:
        if tensor.constant:
            return ConstantOp.of(tensor.constant, tensor.location)
        assert tensor.operator is not None
        op = ComputeOp.of(tensor.operator, *[self[x] for x in tensor.operands], location=tensor.location)
        op.attributes.update(tensor.attributes)
        return op


def clear_body(function: FuncOp) -> Block:
    block = function.body.block
    for op in reversed(list(block.ops)):
        block.erase_op(op)
    return block


def write_graph(graph: Graph[T], function: FuncOp) -> None:
    block = clear_body(function)
    values = BlockWriter(block, graph.inputs)
    values.write(graph.computed)
    block.add_op(ReturnOp(*[values[output] for output in graph.outputs]))

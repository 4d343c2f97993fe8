"""A function as a plain graph of tensors, which the planner can reshape and try out without touching the IR."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from xdsl.dialects.builtin import LocationAttr
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Attribute, Block, Operation, SSAValue

from npu.dialects import nn
from npu.dialects.errors import NpuError
from npu.dialects.ir import OpError, place_at
from npu.dialects.tensors import Array, Spec, spec_of
from npu.dialects.tile import FLAT, Layout, Tile
from npu.passes.solvers.orders import post_order


@dataclass(eq=False)
class Tensor:
    """The result of an operator, a constant, or else an input. Each use of a constant has a tensor of its own."""

    spec: Spec
    location: LocationAttr | None = None
    operator: nn.Operator | None = None
    operands: tuple["Tensor", ...] = ()
    constant: nn.Constant | None = None
    layout: Layout = FLAT
    attributes: dict[str, Attribute] = field(default_factory=dict)
    origin: Operation | None = None
    """The op that it was read from, if it was."""

    def error(self, message: str) -> NpuError:
        return OpError(self.origin, message) if self.origin else NpuError(message, place_at(self.location))

    @property
    def in_dram(self) -> bool:
        return self.operator is None

    @property
    def is_copy(self) -> bool:
        return isinstance(self.operator, nn.Concat) and len(self.operands) == 1

    @property
    def tile(self) -> Tile:
        """The tensor as one tile."""
        return Tile(self.spec, self.layout)

    @property
    def operand_specs(self) -> list[Spec]:
        return [operand.spec for operand in self.operands]

    def clone(self, operands: Iterable["Tensor"]) -> "Tensor":
        own = (replace(operand) if operand.constant else operand for operand in operands)
        return replace(self, operands=tuple(own), attributes=dict(self.attributes))


@dataclass
class Emit:
    """An `nn.Emitter` of tensors that stand in for the op at `location`."""

    location: LocationAttr | None

    def __call__(self, operator: nn.Operator, *operands: Tensor) -> Tensor:
        return Tensor(nn.infer(operator, *(x.spec for x in operands)), self.location, operator, operands)

    def constant(self, value: Array) -> Tensor:
        constant = nn.constant_of(value)
        return Tensor(constant.spec, self.location, constant=constant)

    def spec(self, value: Tensor) -> Spec:
        return value.spec


def copy_of(tensor: Tensor, location: LocationAttr | None) -> Tensor:
    """A concatenation of one tensor is a copy: no kernel reaches across it, and it may change the layout."""
    return Emit(location)(nn.Concat(0) if tensor.spec.rank else nn.Reshape(()), tensor)


@dataclass
class Graph:
    inputs: list[Tensor]
    outputs: list[Tensor]
    computed: list[Tensor]
    """The results of operators, producers first."""

    def caches(self, marks: Mapping[int, int]) -> dict[int, int]:
        """Of pairs of an output's number and an input's, those where the input is used only to begin the output."""
        uses = Counter([*self.outputs, *(operand for tensor in self.computed for operand in tensor.operands)])
        found: dict[int, int] = {}
        for result, argument in marks.items():
            joined, past = self.outputs[result], self.inputs[argument]
            while joined.is_copy:
                (joined,) = joined.operands
            begins = isinstance(joined.operator, nn.Concat) and joined.operands[0] is past
            if begins and uses[past] == 1 and argument not in found.values():
                found[result] = argument
        return found

    def users(self) -> dict[Tensor, list[Tensor]]:
        """For each computed tensor, one entry for each use by an operator."""
        users: dict[Tensor, list[Tensor]] = {tensor: [] for tensor in self.computed}
        for tensor in self.computed:
            for operand in tensor.operands:
                if not operand.in_dram:
                    users[operand].append(tensor)
        return users

    def rewritten(self, rewrite: Callable[[Tensor, list[Tensor]], Tensor | None]) -> "Graph":
        """A copy in which each tensor is what `rewrite` makes of it and its new operands, if anything."""
        new: dict[Tensor, Tensor] = {}
        for tensor in self.computed:
            operands = [new.get(operand, operand) for operand in tensor.operands]
            new[tensor] = rewrite(tensor, operands) or tensor.clone(operands)
        outputs = [new.get(output, output) for output in self.outputs]
        return Graph(self.inputs, outputs, []).sorted(new.values())

    def sorted(self, preferred: Iterable[Tensor]) -> "Graph":
        """The live tensors in the preferred order, with any others just before their first use."""
        live = set(_post_order(self.outputs))
        order = _post_order([*(tensor for tensor in preferred if tensor in live), *self.outputs])
        return Graph(self.inputs, self.outputs, list(order))


def _post_order(roots: Iterable[Tensor]) -> Iterator[Tensor]:
    return post_order([root for root in roots if not root.in_dram], lambda t: [x for x in t.operands if not x.in_dram])


def read_graph(function: FuncOp) -> Graph:
    block = function.body.block
    *ops, terminator = block.ops
    tensors: dict[SSAValue, Tensor] = {argument: Tensor(spec_of(argument.type)) for argument in block.args}
    inputs = list(tensors.values())

    def use(value: SSAValue) -> Tensor:
        if isinstance(op := value.owner, nn.ConstantOp):
            return Tensor(op.spec, op.location, constant=op.value)
        return tensors[value]

    for op in ops:
        if isinstance(op, nn.ComputeOp):
            operands = tuple(map(use, op.operands))
            tensors[op.result] = Tensor(
                op.spec, op.location, op.operator, operands, attributes=dict(op.attributes), origin=op
            )
        elif not isinstance(op, nn.ConstantOp):
            raise OpError(op, f"only nn ops can be tiled, not '{op.name}'; is this function tiled already?")
    return Graph(inputs, list(map(use, terminator.operands)), []).sorted(list(tensors.values()))


def clear_body(function: FuncOp) -> Block:
    block = function.body.block
    for op in reversed(list(block.ops)):
        block.erase_op(op)
    return block


class Sources:
    """The SSA values of a graph's inputs and constants; each constant is made once, when first asked for."""

    def __init__(self, graph: Graph, block: Block) -> None:
        self.block = block
        self.known: dict[Tensor | nn.Constant, SSAValue] = dict(zip(graph.inputs, block.args, strict=True))

    def __getitem__(self, tensor: Tensor) -> SSAValue:
        if tensor.constant and tensor.constant not in self.known:
            self.known[tensor.constant] = nn.Builder(self.block, tensor.location).constant(tensor.constant)
        return self.known[tensor.constant or tensor]


def write_graph(graph: Graph, function: FuncOp) -> None:
    block = clear_body(function)
    values = Sources(graph, block)
    for tensor in graph.computed:
        assert tensor.operator is not None
        op = nn.ComputeOp.of(tensor.operator, *[values[x] for x in tensor.operands], location=tensor.location)
        op.attributes.update(tensor.attributes)
        block.add_op(op)
        values.known[tensor] = op.result
    block.add_op(ReturnOp(*[values[output] for output in graph.outputs]))

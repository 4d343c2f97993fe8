"""Derives the expression for one element of a tensor from its operator's access maps and scalar body.

An operand is never built: the element that is wanted of it is derived in turn, down to loads from the parameters.
"""

from collections import Counter
from collections.abc import Sequence
from functools import partial

import numpy as np

from npu.compiler.emit.c.body import Parameter
from npu.compiler.emit.c.expressions import U32, Call, Expression, Guard, Load, Number, Reduction, Text, cast
from npu.compiler.emit.c.tracing import trace
from npu.dialects import nn
from npu.dialects.errors import NpuError
from npu.dialects.index import Index, Variable, flatten, reshape_groups, unflatten
from npu.dialects.nn.graph import Tensor
from npu.dialects.nn.reductions import Aggregate, identity
from npu.dialects.nn.space import Access
from npu.dialects.tensors import BOOL, I32, I64, DType, Shape, is_float, wide

Point = tuple[Index, ...]


class Elements:
    def __init__(self) -> None:
        self._known: dict[tuple[Tensor, Point], Expression] = {}
        self._names: Counter[str] = Counter()

    def at(self, tensor: Tensor, point: Point) -> Expression:
        if (tensor, point) not in self._known:
            self._known[tensor, point] = cast(self._derive(tensor, point), tensor.spec.dtype)
        return self._known[tensor, point]

    def name(self, prefix: str) -> str:
        self._names[prefix] += 1
        return f"{prefix}{self._names[prefix] - 1}"

    def _derive(self, tensor: Tensor, point: Point) -> Expression:
        if isinstance(tensor, Parameter):
            return Load(tensor.pointer, tensor.addressing.offset(point), tensor.spec.dtype)
        if tensor.constant and (number := tensor.constant.splat()) is not None:
            return Number(number, tensor.spec.dtype)
        assert tensor.operator is not None
        match operator := tensor.operator:
            case nn.Elementwise():
                return self.apply(operator, [self.operand(tensor, i, point) for i in range(len(tensor.operands))])
            case nn.Reduction():
                return self._reduction(tensor, operator, point)
            case nn.Scan():
                return self._scan(tensor, operator, point)
            # The maps of these three say only how much they may read, since their indices are not affine.
            case nn.Reshape():
                return self.at(source := tensor.operands[0], _reshaped(point, operator.shape, source.spec.shape))
            case nn.Gather():
                return self._gather(tensor, operator.axis, point)
            case nn.Im2col():
                return self._patch(tensor.operands[0], operator, point)
            case _ if operator.kind is nn.Kind.VIEW:
                value: Expression = Number(operator.fill if isinstance(operator, nn.Pad) else 0, tensor.spec.dtype)
                for position in range(len(tensor.operands)):
                    value = self.operand(tensor, position, point, value)
                return value
        raise NpuError(f"'nn.{operator.name}' has no scalar body from which to write C")

    def apply(self, operator: nn.Elementwise, operands: Sequence[Expression]) -> Expression:
        return trace(operator.body, *(cast(operand, wide(operand.dtype)) for operand in operands))

    def operand(self, tensor: Tensor, position: int, point: Point, padding: Expression | None = None) -> Expression:
        """What an op reads of one operand at a point of its iteration space."""
        space = tensor.space
        return self._read(tensor.operands[position], space.maps[position], point, space.extents, padding)

    def _read(
        self, tensor: Tensor, accesses: Sequence[Access], point: Point, extents: Shape, padding: Expression | None
    ) -> Expression:
        far_corner = tuple(Index(extent - 1) for extent in extents)
        indices: list[Index] = []
        bindings: dict[Variable, Expression] = {}
        for access, size in zip(accesses, tensor.spec.shape, strict=True):
            index = _follow(access, point)
            if access.offset < 0 or _follow(access, far_corner).constant >= size:
                bindings[variable := Variable(self.name("j"), size)] = Text.of(index)
                index = Index.of(variable)
            indices.append(index)
        value = self.at(tensor, tuple(indices))
        return Guard(bindings, value, padding) if bindings and padding else value

    def _reduction(self, tensor: Tensor, operator: nn.Reduction, point: Point) -> Expression:
        total = self.reduce(tensor, operator, point)
        for position in range(operator.inputs, len(tensor.operands)):
            start = cast(self.operand(tensor, position, point), total.dtype)
            total = Call(operator.combiner.__name__, total.dtype, total, start)
        return total

    def reduce(self, tensor: Tensor, operator: nn.Reduction, point: Point) -> Expression:
        """A reduction without its starting value."""
        axes = [Variable(self.name("k"), extent) for extent in tensor.space.extents[len(point) :]]
        dtype = _accumulator(tensor, operator)
        term = trace(operator.body, *(cast(x, dtype) for x in self.terms(tensor, (*point, *map(Index.of, axes)))))
        start = Number(identity(operator.combine, dtype) if isinstance(operator, Aggregate) else 0, dtype)
        loops = [axis for axis in axes if axis.extent > 1]
        return Reduction(self.name("total"), loops, start, partial(trace, operator.combiner), term) if loops else term

    def _scan(self, tensor: Tensor, operator: nn.Scan, point: Point) -> Expression:
        """Each element starts from the beginning, since there is no memory for the states before it."""
        axis, dtype = operator.axis, wide(tensor.spec.dtype)
        turn = Variable(self.name("k"), tensor.spec.shape[axis])
        earlier = (*point[:axis], Index.of(turn), *point[axis + 1 :])
        elements = [cast(self.operand(tensor, i, earlier), dtype) for i in range(len(tensor.operands))]
        start: Expression = Number(0, dtype)
        if operator.inputs and elements[operator.inputs :]:
            start, elements = cast(self.operand(tensor, operator.inputs, point), dtype), elements[: operator.inputs]
        if turn.extent == 1:
            return trace(operator.step, start, *elements)

        def step(state: Expression, reached: Expression, *terms: Expression) -> Expression:
            return Call("where", dtype, reached, trace(operator.step, state, *terms), state)

        reached = Call("less_equal", BOOL, Text.of(earlier[axis]), Text.of(point[axis]))
        return Reduction(self.name("state"), [turn], start, step, reached, *elements)

    def terms(self, tensor: Tensor, point: Point) -> list[Expression]:
        """The elements that a reduction's body takes. Padding is read as the value that changes nothing."""
        operator = tensor.operator
        assert isinstance(operator, nn.Contraction | Aggregate)
        dtypes = [operand.spec.dtype for operand in tensor.operands[: operator.inputs]]
        fills = (identity(operator.combine, dtypes[0]),) if isinstance(operator, Aggregate) else operator.zero_points
        return [self.operand(tensor, i, point, Number(fills[i], dtype)) for i, dtype in enumerate(dtypes)]

    def _gather(self, tensor: Tensor, axis: int, point: Point) -> Expression:
        table, indices = tensor.operands
        row = Variable(self.name("j"), table.spec.shape[axis])
        picked = Call("table_row", U32, cast(self.operand(tensor, 1, point), I64), Number(row.extent, U32))
        value = self.at(table, (*point[:axis], Index.of(row), *point[axis + indices.spec.rank :]))
        return Guard({row: picked}, value, Number(0, value.dtype))

    def _patch(self, image: Tensor, operator: nn.Im2col, point: Point) -> Expression:
        batch, group, row, column = point
        images, channels, *plane = image.spec.shape
        positions, depth = operator.geometry.positions(tuple(plane)), channels // operator.groups
        channel, *tap = unflatten(row, (depth, *operator.window))
        return self._read(
            image,
            (Access(0), Access(1), *operator.geometry.accesses(2, 4)),
            (batch, group * depth + channel, *unflatten(column, positions), *tap),
            (images, channels, *positions, *operator.window),
            Number(operator.fill, image.spec.dtype),
        )


def _follow(access: Access, point: Point) -> Index:
    outer = Index() if access.axis is None else point[access.axis] // access.divisor * access.stride
    inner = Index() if access.inner is None else point[access.inner] * access.dilation
    return outer + inner + access.offset


def _reshaped(point: Point, shape: Shape, source: Shape) -> Point:
    indices = [Index()] * len(source)
    for old, new in reshape_groups(source, shape):
        position = flatten((point[axis] for axis in new), (shape[axis] for axis in new))
        for axis, index in zip(old, unflatten(position, [source[axis] for axis in old]), strict=True):
            indices[axis] = index
    return tuple(indices)


def _accumulator(tensor: Tensor, operator: nn.Reduction) -> DType:
    exact = operator.partial_dtype(*(operand.spec for operand in tensor.operands))
    if is_float(exact) or operator.combiner in (np.maximum, np.minimum):
        return wide(exact)
    # Sums and products wrap, so only the bits that the result keeps matter.
    return I64 if tensor.spec.dtype.itemsize > I32.itemsize else I32

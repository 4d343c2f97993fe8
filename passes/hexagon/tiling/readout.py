"""Moves to the vector unit what a float accumulator cannot do: it starts from a bias, and is read out only narrow.

A step that would continue a sum, or leave one in fp32, becomes two. The matrix unit gives this piece's own part in
the type of its factors, and the vector unit adds that to the rest. The part takes the room that was planned for the
finished tile.
"""

from dataclasses import replace
from typing import NamedTuple

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, BlockArgument, Region, SSAValue
from xdsl.rewriter import Rewriter

from npu.dialects import nn, tile
from npu.dialects.ir import terminator
from npu.dialects.tensors import Spec, is_float, tensor_type, wide
from npu.dialects.tile import FLAT, MATRIX, VECTOR, ApplyOp, KernelOp, Tile, TileType, View, tile_of


class _Outline:
    """A new kernel, into which the ops of an old one are copied as they are asked for."""

    def __init__(self) -> None:
        self.block = Block()
        self.emit = nn.Builder(self.block)
        self.values: dict[SSAValue, SSAValue] = {}
        self.taken: list[int] = []
        """The old kernel's parameters that it reads."""

    def parameter(self, spec: Spec) -> SSAValue:
        return self.block.insert_arg(tensor_type(spec), len(self.block.args))

    def copy(self, value: SSAValue) -> SSAValue:
        if value not in self.values:
            if isinstance(value, BlockArgument):
                self.taken.append(value.index)
                self.values[value] = self.parameter(self.emit.spec(value))
            else:
                op = value.owner
                assert isinstance(op, nn.ComputeOp | nn.ConstantOp)
                self.block.add_op(twin := op.clone({x: self.copy(x) for x in op.operands}))
                self.values[value] = twin.result
        return self.values[value]

    def kernel(self, result: SSAValue, symbol: str, engine: str, scratch: int | None = None) -> KernelOp:
        self.block.add_op(tile.YieldOp.of([View.of(result)]))
        return KernelOp.of(symbol, engine, Region(self.block), scratch)


class _Halves(NamedTuple):
    matrix: KernelOp
    matrix_operands: list[int]
    vector: KernelOp
    vector_operands: list[int]
    """Those after the part."""


def split_readouts(module: ModuleOp) -> None:
    kernels = tile.kernels(module)
    halves: dict[str, _Halves | None] = {}
    for step in [op for op in module.walk() if type(op) is ApplyOp]:
        if step.kernel not in halves:
            halves[step.kernel] = _halves(kernels[step.kernel], step)
        if pair := halves[step.kernel]:
            _split(step, pair)
    for symbol, pair in halves.items():
        if pair:
            Rewriter.replace_op(kernels[symbol], [pair.matrix, pair.vector])


def _halves(kernel: KernelOp, step: ApplyOp) -> _Halves | None:
    products = [op for op in kernel.compute_ops if isinstance(op.operator, nn.Contraction | nn.OnlineSoftmax)]
    if kernel.engine != MATRIX or not is_float(narrow := products[0].operand_specs[0].dtype):
        return None
    (product,) = products
    operator = product.operator
    assert isinstance(operator, nn.Resumable)
    is_attention = isinstance(operator, nn.OnlineSoftmax)
    rest = [start for start in product.operands[2:] if is_attention or not _is_bias(start, step)]
    if narrow == wide(narrow) or (product.spec.dtype == narrow and not rest):
        return None

    matrix, vector = _Outline(), _Outline()
    operands = product.operands[: len(product.operands) - len(rest)]
    part = matrix.emit(replace(operator, to=narrow if is_attention else None), *map(matrix.copy, operands))
    emit, total = vector.emit, vector.parameter(matrix.emit.spec(part))
    if isinstance(operator, nn.OnlineSoftmax):
        total = operator.merge(emit, total, *map(vector.copy, rest))
    else:
        total = emit.cast(total, wide(narrow))
        for start in rest:
            total = emit(nn.Add(), total, emit.cast(vector.copy(start), wide(narrow)))
    vector.values[product.result] = emit.cast(total, product.spec.dtype)
    result = vector.copy(terminator(kernel.body).operands[0])
    return _Halves(
        matrix.kernel(part, kernel.symbol, MATRIX, kernel.scratch),
        matrix.taken,
        vector.kernel(result, f"{kernel.symbol}_sum", VECTOR),
        vector.taken,
    )


def _is_bias(start: SSAValue, step: ApplyOp) -> bool:
    """One number, or a flat vector of them."""
    if not isinstance(start, BlockArgument):
        return True
    view = step.views[start.index]
    return tile_of(view.value).layout == FLAT and view.spec.size == max(view.spec.shape, default=1)


def _split(step: ApplyOp, halves: _Halves) -> None:
    views, result = step.views, step.result.type
    part = ApplyOp.of(
        [views[at] for at in halves.matrix_operands],
        result=TileType(Tile(halves.matrix.result_spec, tile_of(step.result).layout)),
        kernel=halves.matrix.symbol,
        location=step.location,
    )
    overwrites = 0 if part.result.type == result else None
    if step.overwrites is not None:
        overwrites = 1 + halves.vector_operands.index(step.overwrites)
    total = ApplyOp.of(
        [View.of(part.result), *(views[at] for at in halves.vector_operands)],
        result=result,
        kernel=halves.vector.symbol,
        location=step.location,
        overwrites=overwrites,
    )
    Rewriter.replace_op(step, [part, total])

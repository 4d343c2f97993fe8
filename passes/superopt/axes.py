"""Splits and packs axes throughout a function, so that how its heads are spelt does not decide what goes to HBM.

A nuGraph holds no reshape, but it may have any number of axes. So a reshape between two computations vanishes once
every tensor around it has the finer of the two shapes. Packing is the reverse, for rows too few to fill the partitions.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from xdsl.ir import Block, Operation, SSAValue

from npu.dialects import nn
from npu.dialects.index import reshape_groups
from npu.dialects.nn.simplify.matching import producer, shape_of
from npu.dialects.tensors import Shape, padded, with_entry
from npu.passes.graph.rewrite import remove_dead_ops, rewrite
from npu.passes.superopt.storage import dense_base, is_addressing, is_relabelling, reshaped, tiles

Region: TypeAlias = dict[SSAValue, int]
"""The values that have one axis in common, and its position in each."""
_MOST_SWEEPS = 4
_MOST_WASTE = 1.25
"""How many times more tiles of rows a product with shared weights may take once its rows are split."""


def refine_axes(block: Block) -> None:
    for _ in range(_MOST_SWEEPS):
        reshapes = [op for op in block.ops if isinstance(op, nn.ComputeOp) and op.operator_class is nn.Reshape]
        if not sum(_dissolve(block, op) for op in reshapes if op.parent is block):
            break
    rewrite(block, _sink_broadcast)
    for op in [op for op in block.ops if isinstance(op, nn.ComputeOp) and op.operator_class is nn.MatMul]:
        if op.parent is block:
            _pack_rows(block, op)


def split_axis(block: Block, value: SSAValue, axis: int, inner: int) -> None:
    """Make two axes of one wherever it reaches, unless something runs along it."""
    if region := _region(value, axis):
        _split(block, region, inner)
        remove_dead_ops(block)


def _sources(op: Operation | Block, axis: int) -> list[int] | None:
    """Where each operand has this axis of the result (below 0 if it lacks it), if the op treats its entries alike."""
    if not isinstance(op, nn.ComputeOp):
        return None
    operator, shape = op.operator, op.spec.shape
    aligned = [axis - len(shape) + x.rank for x in op.operand_specs]
    match operator:
        case nn.Transpose():
            return [operator.permutation[axis]]
        case nn.Reshape():
            groups = reshape_groups(op.operand_specs[0].shape, shape)
            return next((old for old, new in groups if new == [axis] and len(old) == 1), None)
        case nn.MatMul():
            if axis == len(shape) - 2:
                aligned[1] = -1
            return aligned if axis < len(shape) - 1 else None
        case nn.Reduce() | nn.Softmax() | nn.LayerNorm() | nn.RmsNorm():
            return None if axis in operator.axes else aligned
        case nn.Scan() | nn.Concat():
            return None if axis == operator.axis else aligned
        case nn.Slice():
            return aligned if shape[axis] == op.operand_specs[0].shape[axis] else None
    return aligned if isinstance(operator, nn.Elementwise | nn.Gelu | nn.Broadcast) else None


def _region(start: SSAValue, axis: int) -> Region | None:
    """It ends at arguments, constants, reshapes and results. None if any op inside runs along the axis."""
    region: Region = {}
    pending = [(start, axis)]
    for value, at in pending:
        if value in region:
            if region[value] != at:
                return None
            continue
        region[value], op = at, value.owner
        if isinstance(op, nn.ComputeOp):
            if (sources := _sources(op, at)) is None and op.operator_class is not nn.Reshape:
                return None
            pending += [
                (x, i) for x, i in zip(op.operands, sources or (), strict=False) if i >= 0 and shape_of(x)[i] > 1
            ]
        for use in value.uses if _is_inner(value) or value is start else ():
            if isinstance(user := use.operation, nn.ComputeOp):
                axes = [i for i in range(user.spec.rank) if (x := _sources(user, i)) and x[use.index] == at]
                if not axes and user.operator_class is not nn.Reshape:
                    return None
                pending += [(user.result, i) for i in axes]
    return region


def _is_inner(value: SSAValue) -> bool:
    """Whether its other readers must follow. What lies in HBM anyway can be read under any shape."""
    op = value.owner
    return isinstance(op, nn.ComputeOp) and (not is_addressing(op) or any(map(_is_inner, op.operands)))


def _members(block: Block, region: Region) -> Iterator[nn.ComputeOp]:
    """The ops to rebuild, in order."""
    return iter([op for op in block.ops if isinstance(op, nn.ComputeOp) and op.result in region])


def _dissolve(block: Block, op: nn.ComputeOp) -> bool:
    """Split one axis on one side of a reshape that would send a value through HBM."""
    source = dense_base(op.result)
    if not isinstance(source.owner, nn.ComputeOp) or not _is_computed_from(op.result):
        return False
    for old, new in reshape_groups(shape_of(source), op.spec.shape):
        sides = (source, old), (op.result, new)
        for (value, axes), (other, others) in (sides, sides[::-1]):
            size, inner = shape_of(value)[axes[-1]], shape_of(other)[others[-1]]
            region = _region(value, axes[-1]) if inner < size and size % inner == 0 else None
            if region and not any(_wastes_partitions(x, region, inner) for x in _members(block, region)):
                _split(block, region, inner)
                if op.parent is block:
                    _dissolve(block, op)
                return True
    return False


def _is_computed_from(value: SSAValue) -> bool:
    users = [use.operation for use in value.uses if isinstance(use.operation, nn.ComputeOp)]
    return any(not is_addressing(op) or _is_computed_from(op.result) for op in users)


def _wastes_partitions(op: nn.ComputeOp, region: Region, inner: int) -> bool:
    if op.operator_class is not nn.MatMul or region[op.result] != op.spec.rank - 2 or op.operand_specs[1].rank > 2:
        return False
    fewer, more = sorted((inner, op.spec.shape[-2] // inner))
    return fewer * tiles(more) > _MOST_WASTE * tiles(fewer * more)


def _split(block: Block, region: Region, inner: int) -> None:
    """Each op is rebuilt between reshapes, and those between two rebuilt ops cancel."""

    def finer(shape: Shape, axis: int) -> Shape:
        return (*shape[:axis], *((shape[axis] // inner, inner) if shape[axis] > 1 else (1, 1)), *shape[axis + 1 :])

    for op in _members(block, region):
        if op.operator_class is nn.Reshape:
            continue
        build, axis, rank = nn.Builder.before(op), region[op.result], op.spec.rank
        at = op.operator.permutation[axis] if isinstance(op.operator, nn.Transpose) else axis
        shapes = [padded(x.shape, rank) for x in op.operand_specs]
        wanted = [finer(shape, at) if x.rank else () for shape, x in zip(shapes, op.operand_specs, strict=True)]
        if op.operator_class is nn.MatMul and axis == rank - 2:
            wanted[1] = (*shapes[1][:axis], 1, *shapes[1][axis:])
        operands = [reshaped(build, x, shape) for x, shape in zip(op.operands, wanted, strict=True)]
        result = build(_with_new_axis(op.operator, at, finer(op.spec.shape, axis)), *operands)
        result.name_hint = op.result.name_hint
        op.result.replace_all_uses_with(build(nn.Reshape(op.spec.shape), result))
    rewrite(block, _join_reshapes)


def _with_new_axis(operator: nn.Operator, at: int, shape: Shape) -> nn.Operator:
    """The operator once axis `at` of its operands has become two, and its result has this shape."""

    def moved(axes: Sequence[int]) -> Shape:
        return tuple(new for axis in axes for new in ((at, at + 1) if axis == at else (axis + (axis > at),)))

    match operator:
        case nn.Transpose():
            return nn.Transpose(moved(operator.permutation))
        case nn.Reduce() | nn.Softmax() | nn.LayerNorm() | nn.RmsNorm():
            return replace(operator, axes=moved(operator.axes))
        case nn.Scan() | nn.Concat():
            return replace(operator, axis=moved([operator.axis])[0])
        case nn.Slice():
            starts, steps = operator.starts, operator.steps
            return nn.Slice((*starts[:at], 0, *starts[at:]), shape, steps and (*steps[:at], 1, *steps[at:]))
    return _resized(operator, shape)


def _resized(operator: nn.Operator, shape: Shape) -> nn.Operator:
    if isinstance(operator, nn.Slice):
        return replace(operator, sizes=shape)
    return replace(operator, shape=shape) if isinstance(operator, nn.Broadcast | nn.Reshape) else operator


def _join_reshapes(op: nn.ComputeOp, build: nn.Builder) -> SSAValue | None:
    is_double = op.operator_class is nn.Reshape and producer(op.operands[0], nn.Reshape)
    return reshaped(build, op.result, op.spec.shape) if is_double else None


def _sink_broadcast(op: nn.ComputeOp, build: nn.Builder) -> SSAValue | None:
    """Products and elementwise ops broadcast by themselves, so a repeat moves down until one takes it in."""
    operator = op.operator
    for position, operand in enumerate(op.operands):
        if (spread := producer(operand, nn.Broadcast)) is None or nn.constant_value(spread.operands[0]):
            continue
        small = padded(spread.operand_specs[0].shape, spread.spec.rank)
        is_batch = isinstance(operator, nn.MatMul) and not op.operands[2:] and small[-2:] == spread.spec.shape[-2:]
        if isinstance(operator, nn.Reshape) and is_relabelling(op):
            sizes = iter(n for n, full in zip(small, spread.spec.shape, strict=True) if full > 1)
            operator = nn.Reshape(tuple(next(sizes) if n > 1 else 1 for n in op.spec.shape))
        elif not (isinstance(operator, nn.Elementwise | nn.Transpose) or is_batch):
            continue
        operands = list(op.operands)
        operands[position] = reshaped(build, spread.operands[0], small)
        result = build(operator, *operands)
        return result if shape_of(result) == op.spec.shape else build(nn.Broadcast(op.spec.shape), result)
    return None


def _pack_rows(block: Block, product: nn.ComputeOp) -> None:
    """Heads that read the same keys, and have few rows each, become rows of one product."""
    shape, rank = product.spec.shape, product.spec.rank
    shared = [i for i in range(rank - 2) if shape[i] > 1 == padded(product.operand_specs[1].shape, rank)[i]]
    if not shared or shape[-2] == 1 or shape[shared[-1]] * tiles(shape[-2]) == tiles(shape[shared[-1]] * shape[-2]):
        return
    heads, rows = _region(product.result, shared[-1]), _region(product.result, rank - 2)
    if heads is None or rows is None or heads.keys() != rows.keys():
        return
    packed: dict[SSAValue, SSAValue] = {}
    for op in _members(block, rows):
        if _sources(op, heads[op.result]) is None or _sources(op, rows[op.result]) is None:
            continue
        build, packing = nn.Builder.before(op), _Packing(op.spec.shape, heads[op.result], rows[op.result])
        for x in op.operands:
            if x in rows and x not in packed:
                packed[x] = _Packing(shape_of(x), heads[x], rows[x]).pack(build, x)
        result = build(_resized(op.operator, packing.packed), *(packed.get(x, x) for x in op.operands))
        result.name_hint = op.result.name_hint
        op.result.replace_all_uses_with(unpacked := packing.unpack(build, result))
        packed[unpacked], heads[unpacked], rows[unpacked] = result, packing.heads, packing.rows
    remove_dead_ops(block)


@dataclass(frozen=True)
class _Packing:
    """The heads of a tensor join its rows, and leave an axis of size 1 behind."""

    shape: Shape
    heads: int
    rows: int

    @property
    def packed(self) -> Shape:
        return with_entry(
            with_entry(self.shape, self.rows, self.shape[self.heads] * self.shape[self.rows]), self.heads, 1
        )

    @property
    def order(self) -> Shape:
        """With the heads just before the rows."""
        others = [axis for axis in range(len(self.shape)) if axis != self.heads]
        return tuple(x for axis in others for x in ((self.heads, axis) if axis == self.rows else (axis,)))

    def pack(self, build: nn.Builder, x: SSAValue) -> SSAValue:
        return reshaped(build, _transposed(build, x, self.order), self.packed)

    def unpack(self, build: nn.Builder, x: SSAValue) -> SSAValue:
        apart = build(nn.Reshape(tuple(self.shape[axis] for axis in self.order)), x)
        return _transposed(build, apart, tuple(map(self.order.index, range(len(self.shape)))))


def _transposed(build: nn.Builder, x: SSAValue, order: Shape) -> SSAValue:
    return x if order == tuple(sorted(order)) else build.folded(nn.Transpose(order), x)

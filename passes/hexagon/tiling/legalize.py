"""Legalization: rewrites of a graph without which it could not be tiled."""

from dataclasses import replace
from functools import reduce
from math import prod

from npu.dialects import nn
from npu.dialects.errors import NpuError
from npu.dialects.index import reshape_groups
from npu.dialects.nn.graph import TensorBuilder
from npu.dialects.target import Chip
from npu.dialects.tensors import Shape
from npu.dialects.tile import FLAT, Tile
from npu.dialects.tile.layout import CROUTON_DEPTH
from npu.passes.hexagon.tiling.search import MOST_TILES
from npu.passes.tiling import long_axes
from npu.passes.tiling.liveness import largest_tile
from npu.passes.tiling.nodes import FusedNode
from npu.passes.tiling.regions import Boxes, trace
from npu.passes.tiling.tensors import TiledGraph, TiledTensor, copy_of

_PARTS_PER_CAPACITY = 4
"""A part of a long axis leaves room for its copy, the indices and the result."""
_KEYS_SHARE = 0.75
"""Attention goes online when one head's keys and values, and one block of scores, would take more than this."""


def stream_attention(graph: TiledGraph, capacity: int) -> TiledGraph:
    """Turn `softmax(scores) @ values` into a reduction over the keys, where the keys are too long to hold."""
    users = graph.users()

    def too_long(product: TiledTensor) -> bool:
        if not isinstance(product.operator, nn.MatMul) or len(product.operands) != 2:
            return False
        weights, values = product.operands
        over_keys = isinstance(weights.operator, nn.Softmax) and weights.operator.axes == (weights.spec.rank - 1,)
        if not over_keys or len(users[weights]) > 1:
            return False
        keys, depth = values.spec.shape[-2:]
        needed = 2 * keys * (depth + CROUTON_DEPTH) * values.spec.dtype.itemsize
        return weights not in graph.outputs and needed > _KEYS_SHARE * capacity

    def rewrite(product: TiledTensor, operands: list[TiledTensor]) -> TiledTensor | None:
        if not too_long(product):
            return None
        emit, (*rows, depth) = TensorBuilder.at(product), product.spec.shape
        state = emit(nn.OnlineSoftmax(), operands[0].operands[0], operands[1])
        corner = (0,) * len(rows)
        sums = emit(nn.Slice((*corner, 0), (*rows, depth)), state)
        mean = emit(nn.Div(), sums, emit(nn.Slice((*corner, depth), (*rows, 1)), state))
        return mean if mean.spec == product.spec else emit(nn.Cast(product.spec.dtype), mean)

    return graph.rewritten(rewrite) if any(map(too_long, graph.computed)) else graph


def unflatten_norms(graph: TiledGraph, capacity: int) -> TiledGraph:
    """Give a large group norm back the image axes that its exporter flattened, so that it can be cut along them."""

    def rewrite(result: TiledTensor, operands: list[TiledTensor]) -> TiledTensor | None:
        norm = operands[0]
        if not isinstance(result.operator, nn.Reshape) or not isinstance(norm.operator, nn.LayerNorm):
            return None
        (flat,), (*outer, row) = norm.operands, norm.spec.shape
        if not isinstance(flat.operator, nn.Reshape) or norm.operator.axes != (len(outer),):
            return None
        kept = result.spec.shape
        while row % prod(kept):
            kept = kept[1:]
        if prod(kept) == 1 or kept[-1] == row or norm.spec.nbytes <= largest_tile(capacity):
            return None
        emit, shape = TensorBuilder.at(norm), (*outer, row // prod(kept), *kept)
        wider = replace(norm.operator, axes=tuple(range(len(outer), len(shape))))
        return result.with_operands([emit(wider, emit(nn.Reshape(shape), *flat.operands))])

    has_norms = any(isinstance(tensor.operator, nn.LayerNorm) for tensor in graph.computed)
    return graph.rewritten(rewrite) if has_norms else graph


def _merges(shape: Shape) -> list[Shape]:
    """From `shape` down to one axis, merging the first two at each step."""
    return [(prod(shape[:count]), *shape[count:]) for count in range(1, len(shape) + 1)]


def _steps(before: Shape, after: Shape) -> list[Shape]:
    """The shapes between two others. Merging or splitting only the first axis of a run can be cut finely."""
    runs = [
        (tuple(before[axis] for axis in old), tuple(after[axis] for axis in new))
        for old, new in reshape_groups(before, after)
    ]
    shapes = []
    for at, (old, new) in enumerate(runs):
        done = tuple(size for _, sizes in runs[:at] for size in sizes)
        rest = tuple(size for sizes, _ in runs[at + 1 :] for size in sizes)
        shapes += [(*done, *run, *rest) for run in (*_merges(old)[1:], *reversed(_merges(new)[:-1]))]
    return shapes[:-1]


def _reshape_by_steps(tensor: TiledTensor, operand: TiledTensor) -> TiledTensor | None:
    emit = TensorBuilder.at(tensor)
    if operand.layout != FLAT and not operand.is_copy:
        return emit(nn.Reshape(tensor.spec.shape), copy_of(operand, tensor.location))
    if not (shapes := _steps(operand.spec.shape, tensor.spec.shape)):
        return None
    last = reduce(lambda x, shape: copy_of(emit(nn.Reshape(shape), x), tensor.location), shapes, operand)
    return emit(nn.Reshape(tensor.spec.shape), last)


def break_up(graph: TiledGraph, stuck: list[FusedNode], chip: Chip) -> TiledGraph:
    """Replace nodes that no tiling fits by simpler ones, or explain why there are none."""
    composites, separate, reshapes, twice = set(), set(), set(), set()
    parts: dict[TiledTensor, int] = {}
    hopeless = []
    for node in stuck:
        if node.reduction and isinstance(node.reduction.operator, nn.Composite):
            composites.add(node.reduction)
        elif len(node.members) > 1:
            separate.update(node.members[:-1])
        elif isinstance(node.output.operator, nn.Reshape) and node.output.layout != FLAT:
            # It is then made flat, and padded to croutons by a copy that can be cut anywhere.
            separate.add(node.output)
        elif isinstance(node.output.operator, nn.Reshape) and _reshape_by_steps(node.output, node.output.operands[0]):
            reshapes.add(node.output)
        elif count := _part_count(node, chip.capacity_bytes):
            parts[node.output] = count
        elif node.reduction and len(set(node.reduction.operands)) < len(node.reduction.operands):
            # One tile would have to span both of the places where the operand is read.
            twice.add(node.reduction)
        else:
            hopeless.append(node)
    if hopeless:
        raise _too_large(max(hopeless, key=_least_bytes), chip)

    def rewrite(tensor: TiledTensor, operands: list[TiledTensor]) -> TiledTensor | None:
        if tensor in composites and isinstance(tensor.operator, nn.Composite):
            return tensor.operator.decompose(TensorBuilder.at(tensor), *operands)
        if tensor in parts and isinstance(tensor.operator, nn.Gather | nn.TopK):
            return long_axes.split(TensorBuilder.at(tensor), tensor.operator, parts[tensor], *operands)
        if tensor in twice:
            return tensor.with_operands(
                copy_of(x, tensor.location) if x in operands[:at] else x for at, x in enumerate(operands)
            )
        if tensor in separate:
            return copy_of(tensor.with_operands(operands), tensor.location)
        return _reshape_by_steps(tensor, operands[0]) if tensor in reshapes else None

    return graph.rewritten(rewrite)


def _smallest_tiles(node: FusedNode) -> dict[TiledTensor, Tile]:
    boxes = trace(node, Boxes.whole(node.granules)).boxes
    return {
        x: Tile(x.spec._replace(shape=tuple((boxes[x].hi - boxes[x].lo)[0].tolist())), x.layout)
        for x in (*node.resident, node.output)
    }


def _part_count(node: FusedNode, capacity: int) -> int | None:
    """Into how many parts to split the axis that a gather or a top-k needs whole, if that helps."""
    operator, operand = node.output.operator, node.output.operands[0]
    if not isinstance(operator, nn.Gather | nn.TopK) or operand not in node.resident:
        return None
    count = -(-_smallest_tiles(node)[operand].footprint * _PARTS_PER_CAPACITY // capacity)
    return count if long_axes.can_split(operator, operand.spec.shape[operator.axis], count) else None


def _least_bytes(node: FusedNode) -> int:
    sizes = [tile.footprint for tile in _smallest_tiles(node).values()]
    return max(sum(sizes) + node.scratch, 2 * max(sizes))


def _too_large(node: FusedNode, chip: Chip) -> NpuError:
    needed, capacity, tiles = _least_bytes(node), chip.capacity_bytes, _smallest_tiles(node)
    largest = max(tiles, key=lambda x: tiles[x].footprint)
    assert node.output.operator is not None
    subject = f"'nn.{node.output.operator.name}' of {largest.spec}"
    if needed > capacity:
        cause = f"its smallest tile, {tiles[largest].spec}, needs {needed} bytes of the {capacity} available"
        raised = f"raise --vtcm to {-(-needed // 1024)}KiB" if needed <= chip.usable_bytes else None
    else:
        cause = f"it would take more than {MOST_TILES} tiles of the {capacity} bytes available"
        raised = "raise --vtcm" if capacity < chip.usable_bytes else None
    advice = (
        f"{raised} or use smaller shapes" if raised else f"no budget on {chip.name} is enough, so use smaller shapes"
    )
    return node.output.error(f"{subject} does not fit: {cause}; {advice}")

"""The tile sizes worth trying for a fusion group that ends in a given step."""

from itertools import product
from math import lcm

from npu.dialects import nn
from npu.dialects.tensors import is_float
from npu.dialects.tile.layout import CROUTON_DEPTH, CROUTON_HEIGHT
from npu.dialects.verbatim import Whole
from npu.passes.retile.memory import CHANNELS, COLUMNS, ROWS, MemoryModel
from npu.passes.tiling.bounds import Tiling
from npu.passes.tiling.nodes import FusedNode
from npu.passes.tiling.tensors import TiledTensor

_TILE_COUNTS = (2, 3, 4, 6, 8, 12, 16)
_MOST_STRIPS, _MOST_BLOCKS, _NARROWEST = 8, 16, 24
"""Of an image, the last in pixels. Smaller tiles saved nothing, and took Qualcomm's compiler many times longer."""


def _ends_group_norm(tensor: TiledTensor) -> bool:
    """Qualcomm's compiler knows a group norm by its reshapes, gain and bias, and is very slow without them."""
    source = tensor.operands[0].operator if isinstance(tensor.operator, nn.Reshape) else None
    return isinstance(source, Whole) and source.op_type == "InstanceNormalization"


def stays_whole(node: FusedNode) -> bool:
    """Whether a step cannot be cut, or runs on the CPU: Erf, quantizing an input and dequantizing an output."""
    if any(isinstance(member.operator, Whole | nn.Erf) or _ends_group_norm(member) for member in node.members):
        return True
    operator = node.output.operator
    return isinstance(operator, nn.Dequantize) or (
        isinstance(operator, nn.Quantize) and node.output.operands[0].in_dram
    )


def _sizes(node: FusedNode, axis: int, is_image: bool) -> list[int]:
    """The tile sizes worth trying along one axis, which are whole croutons."""
    rank, extent = node.output.spec.rank, node.domain[axis]
    is_depth = axis == CHANNELS if is_image and axis < rank else axis >= rank - 1
    unit = lcm(CROUTON_DEPTH if is_depth else CROUTON_HEIGHT if axis >= rank - 2 else 1, node.granules[axis])
    least = _NARROWEST if is_image and axis in (ROWS, COLUMNS) else 1
    sizes = (-(-extent // (count * unit)) * unit for count in _TILE_COUNTS if count <= _MOST_STRIPS or not is_image)
    return [size for size in dict.fromkeys(sizes) if least <= size < extent]


def tilings(node: FusedNode, memory: MemoryModel) -> list[Tiling]:
    """No cut, then cuts along one axis, then blocks of an image. Joining the tiles of a view only adds a copy."""
    if stays_whole(node) or isinstance(node.output.operator, nn.Reshape | nn.Transpose):
        return [Tiling()]
    is_image, reduction = node.output in memory.images, node.reduction
    # A partial sum of a quantized op has no scale to be stored in.
    resumes = reduction and isinstance(reduction.operator, nn.MatMul | nn.Reduce) and is_float(reduction.spec.dtype)
    axes = range(len(node.domain) if resumes and not memory.quantized else node.output.spec.rank)
    sizes = [_sizes(node, axis, is_image) for axis in axes]
    strips = [Tiling((axis,), (size,)) for axis in axes for size in sizes[axis]]
    blocks = [Tiling((ROWS, COLUMNS), block) for block in product(*sizes[ROWS : COLUMNS + 1])] if is_image else []
    cuts = [*strips, *(block for block in blocks if block.count(node.domain) <= _MOST_BLOCKS)]
    return [Tiling(), *(cut for cut in cuts if not _barred_axes(node, memory).intersection(cut.axes))]


def _barred_axes(node: FusedNode, memory: MemoryModel) -> set[int]:
    """The axes of a step that run along the image axis which the strategy leaves whole."""
    if memory.strategy.images == "any" or node.output not in memory.images:
        return set()
    whole = ROWS if memory.strategy.images == "columns" else COLUMNS
    if node.reduction and isinstance(node.reduction.operator, nn.Reduce) and whole in node.reduction.operator.axes:
        return {node.output.spec.rank + node.reduction.operator.axes.index(whole)}
    return {whole}

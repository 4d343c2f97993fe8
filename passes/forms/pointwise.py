"""The elementwise work after an op on an image, which a form carries along when it changes that image's shape."""

from heapq import heappop, heappush

from npu.dialects import nn
from npu.dialects.nn.graph import Tensor
from npu.dialects.tensors import Array, padded
from npu.passes.forms.form import Uses
from npu.passes.forms.quantized import is_dequantized, redone, stored, taken

CHANNELS = -3


def is_map(tensor: Tensor) -> bool:
    return tensor.operator is not None and tensor.operator.kind is nn.Kind.MAP


def by_channel(x: Tensor) -> Tensor | None:
    """A `stored` weight that is the same at every pixel of every image."""
    if x.spec.rank > 4 or padded(x.spec.shape, 4)[1] != x.spec.size:
        return None
    return stored(x)


def epilogue(image: Tensor, uses: Uses) -> list[Tensor]:
    """The longest run of elementwise ops on `image` and weights alone, of which only the last result is read outside.

    It does not end between a dequantization and the op that reads it.
    """
    region, pending, length = {image: None}, [uses.order[user] for user in uses.users[image]], 0
    pending.sort()
    while pending:
        if (tensor := uses.graph.computed[heappop(pending)]) in region:
            continue
        if not is_map(tensor) or tensor.spec.shape != image.spec.shape:
            break
        if not all(x in region or (uses.is_weight(x) and by_channel(x)) for x in tensor.operands):
            break
        if any(x not in region and x.spec.size > 1 for x in tensor.operands) and _is_quantizer(tensor):
            break
        region[tensor] = None
        if not is_dequantized(tensor) and all(uses.is_within(x, region) for x in region if x is not tensor):
            length = len(region) - 1
        for user in uses.users[tensor]:
            heappush(pending, uses.order[user])
    return list(region)[1 : 1 + length]


def _is_quantizer(tensor: Tensor) -> bool:
    return isinstance(tensor.operator, nn.Quantize | nn.Dequantize)


def replayed(steps: list[Tensor], old: Tensor, new: Tensor, channels: Array) -> Tensor:
    """An epilogue of `old`, on an image whose channel `i` holds pixels of `channels[i]`."""
    made = {old: new}
    for step in steps:
        operands = [made[x] if x in made else taken(by_channel(x) or x, CHANNELS, channels) for x in step.operands]
        made[step] = new = redone(step, *operands)
    return new

"""A convolution on images whose blocks of pixels lie in the channels, in the order of ONNX's SpaceToDepth."""

import numpy as np

from npu.dialects import nn
from npu.dialects.nn.graph import Tensor, TensorBuilder
from npu.dialects.tensors import Array, is_float
from npu.passes.forms.pointwise import CHANNELS, by_channel
from npu.passes.forms.quantized import folded, redone, refiltered, stored, taken


def plain_conv(y: Tensor) -> nn.Conv | None:
    """The operator, if it has one stride, no groups or dilation, and weights that are known."""
    if (
        not isinstance(conv := y.operator, nn.Conv)
        or not is_float(y.spec.dtype)
        or y.operands[0].spec.dtype != y.spec.dtype
    ):
        return None
    is_plain = conv.groups == 1 and set(conv.dilations) == {1} and len(set(conv.strides)) == 1 and min(conv.pads) >= 0
    return conv if is_plain and stored(y.operands[1]) and all(map(by_channel, y.operands[2:])) else None


def block_channels(count: int, block: int) -> Array:
    """For each channel of a blocked image, the channel of the image itself."""
    return np.tile(np.arange(count), block**2)


def blocked_conv(y: Tensor, x: Tensor, inner: int, outer: int) -> Tensor | None:
    """The `plain_conv` `y` in blocks of `outer` pixels a side, from `x`, its operand in blocks of `inner`.

    Output `outer * p + a` reads input `stride * (outer * p + a) + u - pad` at tap `u`. So for phase `a` the filter
    lies `stride * a - pad` into a larger one, which is then cut into blocks as the image is.
    """
    conv, filters = plain_conv(y), stored(y.operands[1])
    assert conv is not None and filters is not None
    (count, depth, *window), stride = filters.spec.shape, conv.strides[0]
    before = [-(-pad // inner) for pad in conv.pads[:2]]
    offsets = [inner * blocks - pad for blocks, pad in zip(before, conv.pads, strict=False)]
    taps = [-(-(offset + stride * (outer - 1) + size) // inner) for offset, size in zip(offsets, window, strict=True)]

    def arrange(weights: Array) -> Array:
        large = np.zeros((outer, outer, count, depth, taps[0] * inner, taps[1] * inner), weights.dtype)
        for a, b in np.ndindex(outer, outer):
            top, left = offsets[0] + stride * a, offsets[1] + stride * b
            large[a, b, :, :, top : top + window[0], left : left + window[1]] = weights
        cut = large.reshape(-1, depth, taps[0], inner, taps[1], inner).transpose(0, 3, 5, 1, 2, 4)
        return cut.reshape(len(cut), -1, *taps)

    channels, step = block_channels(count, outer), stride * outer // inner
    if not (new_filters := refiltered(filters, arrange, channels)):
        return None
    spans = zip(y.spec.shape[2:], taps, before, x.spec.shape[2:], strict=True)
    after = [step * (size // outer - 1) + span - first - have for size, span, first, have in spans]
    pads = (*before, *(0 if -step < pad < 0 else pad for pad in after))
    bias = [taken(_spread(by_channel(start) or start, count), CHANNELS, channels) for start in y.operands[2:]]
    return TensorBuilder.at(y)(nn.Conv((step, step), (1, 1), pads, 1), x, new_filters, *bias)


def _spread(bias: Tensor, count: int) -> Tensor:
    """A convolution takes a bias only with an entry for each channel, so a single one is repeated."""
    if bias.spec.size > 1:
        return bias
    codes, *parameters = (bias,) if bias.constant else bias.operands
    entries = folded(nn.Broadcast((max(count, 2), 1, 1)), folded(nn.Reshape(()), codes))
    return redone(bias, entries, *parameters) if parameters else entries

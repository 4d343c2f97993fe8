"""`block-stems`: the matrix unit takes channels 32 at a time, so a strided convolution of a picture leaves it idle."""

from dataclasses import dataclass

from npu.dialects import nn
from npu.dialects.nn.graph import Tensor, TensorBuilder
from npu.dialects.nn.shuffles import space_to_depth
from npu.passes.forms.blocking import blocked_conv, plain_conv
from npu.passes.forms.form import LocalForm, Patch, Uses
from npu.passes.forms.quantized import moved

_MOST_CHANNELS = 64
"""After the shuffle. Beyond this the shuffle costs more than the convolution saves."""
_PICTURE_CHANNELS, _PICTURE_SIDE = 4, 96


@dataclass(frozen=True)
class BlockStems(LocalForm):
    """Write a strided convolution of few channels as SpaceToDepth and a convolution of stride 1."""

    name = "block-stems"

    def match(self, tensor: Tensor, uses: Uses) -> Patch | None:
        if not (conv := plain_conv(tensor)):
            return None
        (x, filters, *_), stride = tensor.operands, conv.strides[0]
        if stride == 1 or min(filters.spec.shape[2:]) <= stride or x.spec.shape[1] * stride**2 > _MOST_CHANNELS:
            return None
        if any(missing := [-size % stride for size in x.spec.shape[2:]]):
            x = moved(x, lambda image: TensorBuilder.at(tensor)(nn.Pad((0,) * 6 + tuple(missing)), image))
        blocks = moved(x, lambda image: space_to_depth(TensorBuilder.at(tensor), image, stride))
        result = blocked_conv(tensor, blocks, stride, 1)
        return {tensor: result} if result else None

    def is_harmless(self, patch: Patch, uses: Uses) -> bool:
        (conv,) = patch
        _, channels, *image = conv.operands[0].spec.shape
        is_picture = channels <= _PICTURE_CHANNELS and min(image) >= _PICTURE_SIDE and not any(n % 2 for n in image)
        return is_picture and getattr(conv.operator, "strides", ()) == (2, 2)

"""`fold-pixels`: an image of few channels is padded to 32, so four pixels can share that room."""

from dataclasses import dataclass

from npu.dialects.nn.graph import Tensor, TensorBuilder
from npu.dialects.nn.shuffles import depth_to_space, space_to_depth
from npu.passes.forms.blocking import block_channels, blocked_conv, plain_conv
from npu.passes.forms.form import LocalForm, Patch, Uses
from npu.passes.forms.pointwise import epilogue, replayed
from npu.passes.forms.quantized import is_dequantized, moved, redone, rounding

_BLOCK = 2


@dataclass(frozen=True)
class FoldPixels(LocalForm):
    """Run a chain of convolutions with few output channels on blocks of 2 x 2 pixels, and shuffle its result back."""

    name = "fold-pixels"

    widest: int = 8
    """The most channels of an image that is folded."""

    def match(self, tensor: Tensor, uses: Uses) -> Patch | None:
        if not self._is_narrow(tensor):
            return None
        build, x, inner = TensorBuilder.at(tensor), tensor.operands[0], 1
        if x.spec.shape[1] <= self.widest and not any(size % _BLOCK for size in x.spec.shape[2:]):
            x, inner = moved(x, lambda image: space_to_depth(build, image, _BLOCK)), _BLOCK
        patch, conv = None, tensor
        while folded := blocked_conv(conv, x, inner, _BLOCK):
            steps = epilogue(conv, uses)
            end, x = [conv, *steps][-1], replayed(steps, conv, folded, block_channels(conv.spec.shape[1], _BLOCK))
            patch = {end: moved(x, lambda image: depth_to_space(build, image, _BLOCK))}
            if (user := uses.only_user(end)) and is_dequantized(user) and rounding(user):
                end, x = user, redone(user, x, *rounding(user))
            if not (user := uses.only_user(end)) or not self._is_narrow(user) or user.operands[0] is not end:
                break
            conv, inner = user, _BLOCK
        return patch

    def _is_narrow(self, tensor: Tensor) -> bool:
        if not (conv := plain_conv(tensor)) or conv.strides[0] != 1:
            return False
        _, channels, *image = tensor.spec.shape
        return channels <= self.widest and not any(size % _BLOCK for size in image)

"""`lower-ranks`: Qualcomm's tensors have four axes, and a transpose of more can be many times slower."""

from dataclasses import dataclass
from functools import partial

from npu.dialects import nn
from npu.dialects.nn.graph import Tensor, TensorBuilder
from npu.dialects.nn.shuffles import as_depth_to_space, as_space_to_depth, depth_to_space, least_rank, space_to_depth
from npu.passes.forms.form import LocalForm, Patch, Uses
from npu.passes.forms.quantized import moved

_NATIVE_RANK = 4


@dataclass(frozen=True)
class LowerRanks(LocalForm):
    """Merge the axes that a transpose of high rank moves together, or write it as the pixel shuffle that it is."""

    name = "lower-ranks"

    def match(self, tensor: Tensor, uses: Uses) -> Patch | None:
        if not isinstance(tensor.operator, nn.Transpose) or tensor.spec.rank <= _NATIVE_RANK:
            return None
        build, (x,) = TensorBuilder.at(tensor), tensor.operands
        if user := uses.only_user(tensor):
            if shuffle := as_depth_to_space(user):
                return {user: depth_to_space(build, *shuffle)}
            if shuffle := as_space_to_depth(user):
                return {user: space_to_depth(build, *shuffle[:2])}
        shape, permutation = least_rank(x.spec.shape, tensor.operator.permutation)
        if not 1 < len(shape) < x.spec.rank:
            return None
        x = moved(_unshaped(x, uses), partial(build, nn.Reshape(shape)))
        x = moved(x, partial(build, nn.Transpose(permutation)))
        root = user if user and isinstance(user.operator, nn.Reshape) else tensor
        return {root: build(nn.Reshape(root.spec.shape), x)}

    def is_harmless(self, patch: Patch, uses: Uses) -> bool:
        ((old, new),) = patch.items()
        before = old.operands[0].spec.rank
        return before > _NATIVE_RANK + 1 and new.operands[0].spec.rank <= _NATIVE_RANK


def _unshaped(x: Tensor, uses: Uses) -> Tensor:
    return x.operands[0] if isinstance(x.operator, nn.Reshape) and uses.only_user(x) else x

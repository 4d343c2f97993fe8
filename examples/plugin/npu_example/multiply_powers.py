"""`multiply-powers`: a small whole power needs no logarithm."""

from dataclasses import dataclass

from npu.compiler.plugin import LocalForm, Patch, Tensor, TensorBuilder, Uses
from npu.dialects import nn


@dataclass(frozen=True)
class MultiplyPowers(LocalForm):
    """Write a fourth power as two squarings."""

    name = "multiply-powers"

    def match(self, tensor: Tensor, uses: Uses) -> Patch | None:
        if not isinstance(tensor.operator, nn.Pow):
            return None
        x, exponent = tensor.operands
        if exponent.constant is None or exponent.constant.splat() != 4 or x.spec != tensor.spec:
            return None
        build = TensorBuilder.at(tensor)
        square = build(nn.Mul(), x, x)
        return {tensor: build(nn.Mul(), square, square)}

    def is_harmless(self, patch: Patch, uses: Uses) -> bool:
        return True

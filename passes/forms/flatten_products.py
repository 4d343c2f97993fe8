"""`flatten-products`: Qualcomm's compiler adds a bias on the matrix unit only in a product of two matrices."""

from dataclasses import dataclass

from npu.dialects import nn
from npu.dialects.nn.graph import Tensor, TensorBuilder
from npu.dialects.tensors import is_float
from npu.passes.forms.form import LocalForm, Patch, Uses
from npu.passes.forms.quantized import folded


@dataclass(frozen=True)
class FlattenProducts(LocalForm):
    """Write a linear layer and its bias as one product of matrices, whose rows are all the leading axes."""

    name = "flatten-products"

    def match(self, tensor: Tensor, uses: Uses) -> Patch | None:
        """A quantized product is rounded before its bias is added, so only float weights are taken."""
        if tensor.operator != nn.MatMul() or not is_float(tensor.spec.dtype) or tensor.spec.rank < 3:
            return None
        x, weights, *bias = tensor.operands
        if not bias and (user := uses.only_user(tensor)) and user.operator == nn.Add() and user.spec == tensor.spec:
            tensor, bias = user, [other for other in user.operands if other is not tensor]
        if not weights.constant or weights.spec.rank != 2 or len(bias) != 1 or not bias[0].constant:
            return None
        depth, width = weights.spec.shape
        if bias[0].spec.shape[-1:] != (width,) or bias[0].spec.size != width:
            return None
        build = TensorBuilder.at(tensor)
        rows = build(nn.Reshape((x.spec.size // depth, depth)), x)
        vector = bias[0] if bias[0].spec.rank == 1 else folded(nn.Reshape((width,)), bias[0])
        return {tensor: build(nn.Reshape(tensor.spec.shape), build(nn.MatMul(), rows, weights, vector))}

    def is_harmless(self, patch: Patch, uses: Uses) -> bool:
        return True

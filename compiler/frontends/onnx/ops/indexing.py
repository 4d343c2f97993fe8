"""Gathers, scatters and masks."""

from npu.compiler.frontends.onnx import views
from npu.compiler.frontends.onnx.table import converts
from npu.compiler.frontends.onnx.tensor import Tensor, apply
from npu.dialects import nn


@converts("Gather")
def gather(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    if indices.known:
        return views.take(x, indices.array(), x.axis(axis))
    return apply(nn.Gather(x.axis(axis)), x, indices)

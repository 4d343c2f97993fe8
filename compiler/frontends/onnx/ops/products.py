"""Matrix products."""

from npu.compiler.frontends.onnx import views
from npu.compiler.frontends.onnx.table import converts
from npu.compiler.frontends.onnx.tensor import Tensor, apply, scaled
from npu.dialects import nn
from npu.dialects.errors import NpuError
from npu.dialects.tensors import is_float


@converts("MatMul")
def matmul(a: Tensor, b: Tensor) -> Tensor:
    """A vector is a row on the left and a column on the right, and that axis is dropped from the result."""
    left = views.reshape(a, (1, *a.shape)) if a.rank == 1 else a
    right = views.reshape(b, (*b.shape, 1)) if b.rank == 1 else b
    y = apply(nn.MatMul(), left, right)
    return views.drop_axes(y, [y.rank - back for back, x in ((2, a), (1, b)) if x.rank == 1])


@converts("Gemm")
def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    if not is_float(a.dtype) and (alpha % 1 or beta % 1):
        raise NpuError(f"integers cannot be scaled by alpha = {alpha} and beta = {beta}")
    if b.rank != 2:
        raise NpuError(f"the second operand must be a matrix, not {b.spec}")
    a, b = (views.flipped(x) if flipped else x for x, flipped in ((a, transA), (b, transB)))
    bias = [scaled(c, beta)] if c and beta and not c.empty else []
    rows = views.reshape(a, (1, *a.shape)) if a.rank == 1 else a
    return views.reshape(apply(nn.MatMul(), rows, scaled(b, alpha), *bias), (*a.shape[:-1], b.shape[1]))

"""Products, norms and activations with their neighbours fused in."""

from typing import Literal, TypeAlias

from npu.compiler.frontends.onnx import views
from npu.compiler.frontends.onnx.ops import activations
from npu.compiler.frontends.onnx.ops.convolution import conv
from npu.compiler.frontends.onnx.ops.indexing import gather
from npu.compiler.frontends.onnx.ops.normalization import layer_norm, rms_norm
from npu.compiler.frontends.onnx.ops.products import gemm, matmul
from npu.compiler.frontends.onnx.ops.reductions import total
from npu.compiler.frontends.onnx.ops.sliding import AutoPad
from npu.compiler.frontends.onnx.table import CONVERTERS, converts
from npu.compiler.frontends.onnx.tensor import Tensor, cast, compare, constant, scaled
from npu.dialects.tensors import I32, Shape

Activation: TypeAlias = Literal["", "Relu", "Tanh", "Sigmoid", "LeakyRelu", "HardSigmoid", "HardSwish", "Clip"]
_PARAMETERS = {"LeakyRelu": ("alpha",), "HardSigmoid": ("alpha", "beta"), "Clip": ("min", "max")}
_EPSILON = 1e-12

converts("SimplifiedLayerNormalization")(rms_norm)


def plus(x: Tensor, term: Tensor | None) -> Tensor:
    return x + term if term else x


def _activated(x: Tensor, activation: Activation, *values: float | None) -> Tensor:
    named = zip(_PARAMETERS.get(activation, ()), values, strict=False)
    given = {name: value for name, value in named if value is not None}
    y = CONVERTERS[activation or "Identity"].function(x, **given)
    assert isinstance(y, Tensor)
    return y


@converts("com.microsoft.FusedConv")
def fused_conv(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    *,
    activation: Activation = "",
    activation_params: tuple[float, ...] = (),
    auto_pad: AutoPad = "NOTSET",
    dilations: Shape = (),
    group: int = 1,
    kernel_shape: Shape = (),
    pads: Shape = (),
    strides: Shape = (),
) -> Tensor:
    y = conv(x, w, bias, auto_pad=auto_pad, dilations=dilations, group=group, pads=pads, strides=strides)
    return _activated(plus(y, residual), activation, *activation_params)


@converts("com.microsoft.FusedGemm")
def fused_gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    activation: Activation = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    y = gemm(a, b, c, alpha=alpha, beta=beta, transA=transA, transB=transB)
    return _activated(y, activation, activation_alpha, activation_beta)


@converts("com.microsoft.FusedMatMul")
def fused_matmul(
    a: Tensor,
    b: Tensor,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Tensor:
    """With `transBatch`, an operand's rows are its first axis, before the batch."""

    def arranged(x: Tensor, flipped: int, rows_first: int) -> Tensor:
        x = views.transpose(x, (*range(1, x.rank - 1), 0, x.rank - 1)) if rows_first else x
        return views.flipped(x) if flipped else x

    return scaled(matmul(arranged(a, transA, transBatchA), arranged(b, transB, transBatchB)), alpha)


@converts("com.microsoft.Gelu", "com.microsoft.BiasGelu")
def bias_gelu(x: Tensor, bias: Tensor | None = None) -> Tensor:
    return activations.gelu(plus(x, bias))


@converts("com.microsoft.FastGelu")
def fast_gelu(x: Tensor, bias: Tensor | None = None) -> Tensor:
    return activations.gelu(plus(x, bias), approximate="tanh")


@converts("com.microsoft.QuickGelu")
def quick_gelu(x: Tensor, *, alpha: float = 1.702) -> Tensor:
    return activations.swish(x, alpha=alpha)


@converts("com.microsoft.SkipLayerNormalization")
def skip_layer_norm(
    x: Tensor,
    skip: Tensor,
    gain: Tensor,
    shift: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float = _EPSILON,
) -> list[Tensor | None]:
    """The two results in the middle are statistics for training."""
    joined = plus(x, bias) + skip
    return [*layer_norm(joined, gain, shift, epsilon=epsilon, outputs=1), None, None, joined]


@converts("com.microsoft.SkipSimplifiedLayerNormalization")
def skip_rms_norm(
    x: Tensor, skip: Tensor, gain: Tensor, bias: Tensor | None = None, *, epsilon: float = _EPSILON
) -> list[Tensor | None]:
    joined = plus(x, bias) + skip
    return [rms_norm(joined, gain, epsilon=epsilon), None, None, joined]


@converts("com.microsoft.EmbedLayerNormalization")
def embed_layer_norm(
    ids: Tensor,
    segment_ids: Tensor | None,
    words: Tensor,
    places: Tensor,
    segments: Tensor | None,
    gain: Tensor,
    shift: Tensor,
    mask: Tensor | None = None,
    place_ids: Tensor | None = None,
    *,
    epsilon: float = _EPSILON,
    mask_index_type: int = 1,
) -> list[Tensor]:
    """The normalized embeddings, the number of unmasked tokens in each sequence, and the embeddings themselves."""
    batch, length = ids.shape
    embedded = gather(words, ids) + gather(places, place_ids or constant(range(length), I32))
    if segments and segment_ids:
        embedded += gather(segments, segment_ids)
    lengths = total(cast(compare(mask, "eq", 1), I32), (1,)) if mask else constant([0] * batch, I32)
    return [*layer_norm(embedded, gain, shift, epsilon=epsilon, outputs=1), views.reshape(lengths, (batch,)), embedded]

"""Attention in onnxruntime's forms. Between splitting and joining the heads, axes are batch, head, token, depth."""

from typing import Any, Literal

import numpy as np

from npu.compiler.frontends.onnx import views
from npu.compiler.frontends.onnx.ops.constants import diagonals
from npu.compiler.frontends.onnx.ops.indexing import gather
from npu.compiler.frontends.onnx.ops.microsoft.fused import plus
from npu.compiler.frontends.onnx.ops.microsoft.quantized import integer_matmul_to_float
from npu.compiler.frontends.onnx.ops.products import matmul
from npu.compiler.frontends.onnx.ops.scatter import tensor_scatter
from npu.compiler.frontends.onnx.table import converts
from npu.compiler.frontends.onnx.tensor import Tensor, apply, cast, compare, constant, ints, select
from npu.dialects import nn
from npu.dialects.errors import NpuError
from npu.dialects.tensors import I64, Shape

_MASK_FILTER = -10000.0


def _split_heads(x: Tensor, heads: int) -> Tensor:
    if x.rank == 4:
        return x
    return views.transpose(views.reshape(x, (*x.shape[:2], heads, x.shape[2] // heads)), (0, 2, 1, 3))


def _join_heads(x: Tensor) -> Tensor:
    batch, heads, tokens, depth = x.shape
    return views.reshape(views.transpose(x, (0, 2, 1, 3)), (batch, tokens, heads * depth))


def _scores(query: Tensor, key: Tensor, scale: float) -> Tensor:
    return matmul(query, views.flipped(key)) * (scale or query.shape[-1] ** -0.5)


def _mixed(scores: Tensor, visible: Tensor | None, value: Tensor) -> Tensor:
    hidden = select(visible, scores.like(0), -np.inf) if visible else None
    return _join_heads(matmul(apply(nn.Softmax((3,)), plus(scores, hidden)), value))


def _unpadded(mask: Tensor, batch: int, keys: int) -> Tensor:
    """Which keys count. A mask has a flag for each, or each sequence's end, which its start may follow."""
    if mask.rank in (2, 3):
        return compare(views.reshape(mask, (mask.shape[0], 1, *(mask.shape[1:-1] or (1,)), mask.shape[-1])), "gt", 0)
    if mask.shape not in ((batch,), (2 * batch,)):
        raise NpuError(f"a mask of {mask.spec} is not supported for a batch of {batch}")
    places = constant(range(keys), mask.dtype)
    end, *start = (views.along(part, 0, 4) for part in views.split(mask, [batch] * (mask.spec.size // batch), 0))
    kept = compare(places, "lt", end)
    return apply(nn.And(), kept, compare(places, "ge", *start)) if start else kept


@converts("com.microsoft.MultiHeadAttention")
def multi_head_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    score_bias: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    *,
    num_heads: int,
    mask_filter_value: float = _MASK_FILTER,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> list[Tensor]:
    """Keys and values that come with their heads already split have had their bias."""
    if bias:
        width = query.shape[-1]
        biases = views.split(bias, (width, width, bias.spec.size - 2 * width), 0)
        query, key, value = (x + b if x.rank == 3 else x for x, b in zip((query, key, value), biases, strict=True))
    query, key, value = (_split_heads(x, num_heads) for x in (query, key, value))
    if past_key and past_value:
        key, value = views.concat([past_key, key], 2), views.concat([past_value, value], 2)
    scores = plus(_scores(query, key, scale), score_bias)
    batch, _, queries, keys = scores.shape
    if mask:
        scores += select(_unpadded(mask, batch, keys), scores.like(0), mask_filter_value)
    past = past_key.shape[2] if past_key else 0
    visible = compare(diagonals(queries, keys), "le", past) if unidirectional and queries > 1 else None
    return [_mixed(scores, visible, value), key, value]


def _self_attention(
    parts: list[Tensor], mask: Tensor | None, bias: Tensor | None, past: Tensor | None, **attributes: Any
) -> list[Tensor]:
    """Here a cache is one tensor, with the keys and then the values along its first axis."""
    query, key, value = parts
    past_key, past_value = (views.take(past, np.array(i), 0) if past else None for i in range(2))
    y, *present = multi_head_attention(query, key, value, None, mask, bias, past_key, past_value, **attributes)
    return [y, views.stack(present, 0)] if present[0].shape == present[1].shape else [y]


@converts("com.microsoft.Attention")
def attention(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    past: Tensor | None = None,
    score_bias: Tensor | None = None,
    *,
    num_heads: int,
    do_rotary: Literal[0] = 0,
    mask_filter_value: float = _MASK_FILTER,
    past_present_share_buffer: Literal[0] = 0,
    qkv_hidden_sizes: Shape = (),
    scale: float = 0.0,
    unidirectional: int = 0,
) -> list[Tensor]:
    """Three products, not one, so that each head can be computed when it is needed."""
    sizes = qkv_hidden_sizes or (weights.shape[1] // 3,) * 3
    biases = views.split(bias, sizes, 0) if bias else (None,) * 3
    parts = [plus(matmul(x, w), b) for w, b in zip(views.split(weights, sizes, 1), biases, strict=True)]
    options = {"mask_filter_value": mask_filter_value, "scale": scale, "unidirectional": unidirectional}
    return _self_attention(parts, mask, score_bias, past, num_heads=num_heads, **options)


@converts("com.microsoft.QAttention")
def quantized_attention(
    x: Tensor,
    weights: Tensor,
    bias: Tensor,
    x_scale: Tensor,
    weight_scale: Tensor,
    mask: Tensor | None = None,
    x_zero: Tensor | None = None,
    weight_zero: Tensor | None = None,
    past: Tensor | None = None,
    *,
    num_heads: int,
    mask_filter_value: float = _MASK_FILTER,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> list[Tensor]:
    projected = integer_matmul_to_float(x, weights, x_scale, weight_scale, x_zero, weight_zero, bias)
    parts = views.split(projected, (weights.shape[1] // 3,) * 3, 2)
    options = {"mask_filter_value": mask_filter_value, "scale": scale, "unidirectional": unidirectional}
    return _self_attention(parts, mask, None, past, num_heads=num_heads, **options)


def _rotated(x: Tensor, places: Tensor, cos: Tensor, sin: Tensor, interleaved: int) -> Tensor:
    """`places` is batch x token. The tables have a column for each pair; what they do not cover stays as it is."""

    def at_places(table: Tensor) -> Tensor:
        rows = gather(table, views.reshape(places, (places.shape[0], 1, places.shape[1])))
        return views.repeat(rows, 3, 2) if interleaved else views.concat([rows, rows], 3)

    turning, still = views.split(x, (2 * cos.shape[1], x.shape[3] - 2 * cos.shape[1]), 3)
    return views.concat([apply(nn.Rope(bool(interleaved)), turning, at_places(cos), at_places(sin)), still], 3)


@converts("com.microsoft.RotaryEmbedding")
def rotary_embedding(
    x: Tensor,
    places: Tensor,
    cos: Tensor,
    sin: Tensor,
    *,
    interleaved: int = 0,
    is_packed_batching: Literal[0] = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Tensor:
    """A single position is that of the first token."""
    if scale != 1:
        raise NpuError(f"scale = {scale} is not supported, only 1")
    heads = _split_heads(x, num_heads if rotary_embedding_dim else x.shape[-1] // (2 * cos.shape[1]))
    if places.rank < 2:
        places = places + np.arange(heads.shape[2])[None]
    if rotary_embedding_dim:
        cos, sin = (views.sliced(table, {1: range(rotary_embedding_dim // 2)}) for table in (cos, sin))
    y = _rotated(heads, places, cos, sin, interleaved)
    return y if x.rank == 4 else _join_heads(y)


@converts("com.microsoft.GroupQueryAttention")
def group_query_attention(
    query: Tensor,
    key: Tensor | None,
    value: Tensor | None,
    past_key: Tensor | None,
    past_value: Tensor | None,
    last_places: Tensor,
    total_length: Tensor,
    cos: Tensor | None = None,
    sin: Tensor | None = None,
    place_ids: Tensor | None = None,
    score_bias: Tensor | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    do_rotary: int = 0,
    local_window_size: int = -1,
    rotary_interleaved: int = 0,
    scale: float = 0.0,
    smooth_softmax: Literal[0, -1] = 0,
    softcap: float = 0.0,
) -> list[Tensor]:
    """The new tokens of each sequence end at its entry in `last_places`, unless they are the whole prompt."""
    batch, tokens, _ = query.shape
    if key and value:
        query, key, value = _split_heads(query, num_heads), *(_split_heads(x, kv_num_heads) for x in (key, value))
    else:
        counts = num_heads, kv_num_heads, kv_num_heads
        query, key, value = views.split(_split_heads(query, sum(counts)), counts, 1)
    (total,) = ints(total_length, "the total sequence length")
    starts = (
        constant(np.zeros((1, 1), I64))
        if total == tokens
        else views.reshape(cast(last_places, I64), (batch, 1)) + 1 - tokens
    )
    places = starts + np.arange(tokens)
    if do_rotary and cos and sin:
        query, key = (_rotated(x, place_ids or places, cos, sin, rotary_interleaved) for x in (query, key))
    key, value = _cached(past_key, key, starts, total), _cached(past_value, value, starts, total)

    keys, values = (views.repeat(x, 1, num_heads // kv_num_heads) for x in (key, value))
    scores = _scores(query, keys, scale)
    if softcap:
        scores = apply(nn.Tanh(), scores / softcap) * softcap
    if score_bias:
        scores += views.pad_axis(score_bias, 3, 0, key.shape[2] - score_bias.shape[3])
    ages = views.reshape(places, (places.shape[0], 1, tokens, 1)) - np.arange(key.shape[2])
    visible = compare(ages, "ge", 0)
    if local_window_size >= 0:
        visible = apply(nn.And(), visible, compare(ages, "lt", local_window_size))
    return [_mixed(scores, visible, values), key, value]


def _cached(past: Tensor | None, new: Tensor, starts: Tensor, total: int) -> Tensor:
    """A cache that already has room for `total` tokens keeps its size."""
    if past is None or past.empty:
        return new
    return tensor_scatter(views.pad_axis(past, 2, 0, max(0, total - past.shape[2])), new, starts)

"""onnxruntime's fused and quantized operators, compiled all the way and held to onnxruntime."""

import numpy as np
import pytest
from onnx import helper

from npu.compiler import onnx_backend
from support.onnx_graphs import Net, reference, snr_db

RNG = np.random.default_rng(0)
ANGLES = RNG.uniform(0, 6, (16, 8)).astype(np.float32)
COS, SIN = np.cos(ANGLES), np.sin(ANGLES)
SCALE, ZERO = np.float32(0.05), np.uint8(120)
QUANTIZED = SCALE, ZERO


class Data:
    """An input of the model with these values. A tuple is the shape of a random input; the rest are constants."""

    def __init__(self, values, dtype=np.int32):
        self.array = np.asarray(values, dtype)


def codes(*shape):
    return Data(RNG.integers(0, 256, shape), np.uint8)


def weights(*shape):
    return RNG.integers(-60, 60, shape).astype(np.int8)


def check(op_type, *inputs, outputs=1, kept=None, domain="com.microsoft", defaults=None, **attributes):
    """`defaults` are attributes at their default values, which are too new for some releases of onnxruntime."""
    net = Net()
    given = [x.array if isinstance(x, Data) else x for x in inputs]
    names = [net.input(f"x{i}", given[i]) if isinstance(x, tuple | Data) else x for i, x in enumerate(inputs)]
    results = np.atleast_1d(net.op(op_type, *names, outputs=outputs, domain=domain, **attributes))
    model = net.model(*(results[kept] if kept else results))
    references = reference(model, net.sample)
    model.graph.node[-1].attribute.extend(helper.make_attribute(*item) for item in (defaults or {}).items())
    actual = onnx_backend.run_model(model, net.sample)
    for name, expected in references.items():
        assert actual[name].dtype == expected.dtype
        if expected.dtype == np.uint8:
            assert actual[name].shape == expected.shape and np.abs(actual[name].astype(int) - expected).max() <= 1
        else:
            assert snr_db(actual[name], expected) > 90, name


def test_activations():
    check("Gelu", (3, 8))
    check("BiasGelu", (3, 8), (8,))
    check("FastGelu", (3, 8), (8,))
    check("QuickGelu", (3, 8))


@pytest.mark.parametrize(
    ("activation", "values"), [("Relu", []), ("LeakyRelu", [0.1]), ("Clip", [0.0, 6.0]), ("HardSigmoid", [0.1, 0.4])]
)
def test_convolution(activation, values):
    attributes = {"activation": activation, "pads": [1] * 4} | ({"activation_params": values} if values else {})
    check("FusedConv", (1, 3, 6, 6), (4, 3, 3, 3), (4,), (1, 4, 6, 6), **attributes)


def test_products():
    check("FusedGemm", (3, 5), (4, 5), (4,), transB=1, activation="LeakyRelu", activation_alpha=0.2)
    check("FusedMatMul", (2, 5, 3), (2, 4, 5), transA=1, transB=1, alpha=0.5)
    check("FusedMatMul", (3, 2, 5), (4, 2, 5), transBatchA=1, transBatchB=1, transB=1)


def test_norms():
    check("SimplifiedLayerNormalization", (2, 3, 8), (8,), domain="")
    check("SkipLayerNormalization", (2, 3, 8), (2, 3, 8), (8,), (8,), (8,), outputs=4, kept=[0, 3], epsilon=0.1)
    check("SkipSimplifiedLayerNormalization", (2, 3, 8), (1, 3, 8), (8,), (8,), outputs=4, kept=[0, 3], epsilon=0.1)


def test_embeddings():
    ids, segments, mask = Data([[3, 1, 4], [1, 5, 9]]), Data([[0, 0, 1], [0, 1, 1]]), Data([[1, 1, 1], [1, 1, 0]])
    check("EmbedLayerNormalization", ids, segments, (10, 8), (5, 8), (2, 8), (8,), (8,), mask, outputs=3)
    check("EmbedLayerNormalization", ids, "", (10, 8), (10, 8), "", (8,), (8,), mask, ids, outputs=2)


@pytest.mark.parametrize("unidirectional", [0, 1])
@pytest.mark.parametrize(
    "mask", ["", Data([5, 3]), Data([5, 4, 0, 0]), Data([[1, 1, 0, 1, 1], [1, 1, 1, 0, 0]]), Data([np.tri(5)] * 2)]
)
def test_attention(mask, unidirectional):
    check("Attention", (2, 5, 8), (8, 24), (24,), mask, "", "", num_heads=2, unidirectional=unidirectional)


def test_attention_with_a_cache_or_a_bias():
    check("Attention", (2, 2, 8), (8, 24), (24,), "", (2, 2, 2, 3, 4), outputs=2, num_heads=2, unidirectional=1)
    check("Attention", (2, 5, 8), (8, 20), (20,), "", "", (1, 2, 5, 5), num_heads=2, qkv_hidden_sizes=[8, 8, 4])
    check("QAttention", codes(2, 5, 8), weights(8, 24), (24,), 0.01, 0.01, Data([5, 3]), ZERO, np.int8(0), num_heads=2)


def test_multi_head_attention():
    mask, cache = Data([[1, 1, 0, 1, 1], [1, 1, 1, 0, 0]]), (2, 2, 4, 4)
    check("MultiHeadAttention", (2, 3, 8), (2, 5, 8), (2, 5, 6), (22,), mask, (2, 2, 3, 5), num_heads=2, scale=0.3)
    check("MultiHeadAttention", (2, 3, 8), (2, 2, 5, 4), (2, 2, 5, 4), num_heads=2)
    check("MultiHeadAttention", *[(2, 3, 8)] * 3, "", "", "", cache, cache, outputs=3, num_heads=2, unidirectional=1)


@pytest.mark.parametrize("interleaved", [0, 1])
def test_rotary_embedding(interleaved):
    places, first = Data([[0, 1, 2], [7, 8, 15]], np.int64), Data([4], np.int64)
    check("RotaryEmbedding", (2, 3, 32), places, COS, SIN, interleaved=interleaved)
    check("RotaryEmbedding", (2, 2, 3, 16), first, COS, SIN, interleaved=interleaved)
    check(
        "RotaryEmbedding", (2, 3, 48), places, COS, SIN, interleaved=interleaved, num_heads=2, rotary_embedding_dim=16
    )


@pytest.mark.parametrize(
    "attributes",
    [
        {},
        {"do_rotary": 1},
        {"do_rotary": 1, "rotary_interleaved": 1},
        {"local_window_size": 2, "softcap": 2.0},
        {"defaults": {"causal": 1, "qk_output": 0, "k_quant_type": "NONE", "qk_norm_epsilon": 1e-6}},
    ],
)
@pytest.mark.parametrize(("batch", "tokens", "past"), [(2, 4, 0), (2, 1, 5), (1, 3, 4)])
def test_group_query_attention(batch, tokens, past, attributes):
    cache = Data(RNG.normal(size=(batch, 2, past, 16)), np.float32)
    rest = cache, cache, Data([past + tokens - 1] * batch), np.int32(past + tokens), COS, SIN
    attributes = {"outputs": 3, "num_heads": 4, "kv_num_heads": 2, **attributes}
    check("GroupQueryAttention", (batch, tokens, 64), (batch, tokens, 32), (batch, tokens, 32), *rest, **attributes)


def test_group_query_attention_packed_and_with_sequences_of_two_lengths():
    rest = (2, 2, 8, 16), (2, 2, 8, 16), Data([5, 2]), np.int32(6), COS, SIN
    check(
        "GroupQueryAttention", (2, 1, 128), "", "", *rest, outputs=3, kept=[0], num_heads=4, kv_num_heads=2, do_rotary=1
    )


def test_quantized_products():
    columns = RNG.uniform(0.01, 0.02, 6).astype(np.float32)
    check("DynamicQuantizeMatMul", (2, 3, 8), weights(8, 6), columns, np.zeros(6, np.int8), (6,))
    check("MatMulIntegerToFloat", codes(3, 8), weights(8, 6), SCALE, columns, ZERO, np.zeros(6, np.int8), (6,))
    operands = codes(3, 8), *QUANTIZED, weights(6, 8), columns, np.zeros(6, np.int8), np.arange(6, dtype=np.int32) * 99
    check("QGemm", *operands, transB=1, alpha=0.5)
    check("QGemm", *operands, *QUANTIZED, transB=1)


def test_quantized_elementwise_and_pools():
    x, y = (codes(1, 3, 6, 6), *QUANTIZED), (codes(1, 3, 6, 6), np.float32(0.02), np.uint8(90))
    check("QLinearAdd", *x, *y, *QUANTIZED)
    check("QLinearMul", *x, *y, *QUANTIZED)
    check("QLinearConcat", *QUANTIZED, *x, *y, axis=1)
    check("QLinearSigmoid", *x, 1 / 256, np.uint8(0))
    check("QLinearLeakyRelu", *x, *QUANTIZED, alpha=0.2)
    check("QLinearSoftmax", *x, 1 / 256, np.uint8(0), axis=-1, opset=13)
    check("QLinearGlobalAveragePool", *x, *QUANTIZED)
    check("QLinearAveragePool", *x, *QUANTIZED, kernel_shape=[3, 3], pads=[1] * 4, strides=[2, 2])

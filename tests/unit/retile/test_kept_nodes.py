"""Nodes that the importer would take apart come back from `retile` as they were, and quantized if they were."""

from collections import Counter

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper

from npu.compiler import retile
from support.onnx_graphs import Net, reference, snr_db, typed


@pytest.fixture
def retiled(tmp_path):
    """Checks the result against the original, and gives its graph."""

    def run(model, inputs, least_db=110):
        source, output = tmp_path / "model.onnx", tmp_path / "out.onnx"
        onnx.save(typed(model, inputs), source)
        retile(source, output, "sm8650", vtcm="256KiB")
        onnx.checker.check_model(output, full_check=True)
        onnxruntime.InferenceSession(output)  # with its fusions, which are stricter
        actual, expected = reference(output, inputs), reference(model, inputs)
        assert list(actual) == list(expected)
        assert min(snr_db(actual[name], array) for name, array in expected.items()) >= least_db
        return onnx.load(output).graph

    return run


def kinds(graph):
    return Counter(node.op_type for node in graph.node)


def floats(*values):
    return np.array(values, np.float32)


def rounded(net, x):
    parameters = net.constant(0.04), net.constant(np.uint8(120))
    return net.op("DequantizeLinear", net.op("QuantizeLinear", x, *parameters), *parameters)


def weights(net, *shape):
    return net.op("DequantizeLinear", net.rng.integers(-127, 128, shape).astype(np.int8), 0.001, np.int8(0))


NODES = {
    "Elu": lambda net, x: net.op("Elu", x, alpha=0.5),
    "Softplus": lambda net, x: net.op("Softplus", x),
    "Pad": lambda net, x: net.op("Pad", x, [0, 0, 2, 1, 0, 0, 0, 3], mode="reflect"),
    "Resize": lambda net, x: net.op("Resize", x, "", "", [1, 4, 9, 13], mode="linear"),
    "InstanceNormalization": lambda net, x: net.op("InstanceNormalization", x, net.random(4), net.random(4)),
    "LogSoftmax": lambda net, x: net.op("LogSoftmax", x, axis=1),
    "ArgMax": lambda net, x: net.op("ArgMax", x, axis=1, keepdims=0),
    "ConvTranspose": lambda net, x: net.op("ConvTranspose", x, net.random(4, 2, 3, 3), strides=[2, 3]),
}


@pytest.mark.parametrize("kind", NODES)
def test_a_node_comes_back_as_itself(kind, retiled):
    net = Net()
    assert kinds(retiled(net.model(NODES[kind](net, net.input("x", (1, 4, 6, 7)))), net.sample)) == {kind: 1}


@pytest.mark.parametrize("used", [["values", "places"], ["places"]])
def test_a_node_with_several_results_stays_one_node(used, retiled):
    net = Net()
    net.nodes.append(helper.make_node("TopK", [net.input("x", (2, 50)), net.constant([3])], ["values", "places"]))
    assert kinds(retiled(net.model(*used), net.sample)) == {"TopK": 1}


def test_quantized_operators_stay_what_they_are(retiled):
    net = Net()
    levels = net.constant(0.04), net.constant(np.uint8(120))
    filters = net.rng.integers(0, 256, (4, 4, 3, 3)).astype(np.uint8)
    x = net.op("QuantizeLinear", net.input("x", (1, 4, 8, 8)), *levels)
    x = net.op("QLinearConv", x, *levels, filters, 0.002, levels[1], *levels)
    x = net.op("MaxPool", x, kernel_shape=[2, 2])
    model = net.model(net.op("DequantizeLinear", x, *levels))
    assert kinds(retiled(model, net.sample)) == kinds(model.graph)


def resize(mode, coordinates, *factors):
    attributes = {"mode": mode, "coordinate_transformation_mode": coordinates}
    return "Resize", lambda net, x: net.op("Resize", x, "", floats(1, 1, *factors), **attributes)


def transposed(size, **attributes):
    def build(net, x):
        return net.op("ConvTranspose", x, net.random(32, 32 // attributes.get("group", 1), *size), **attributes)

    return "ConvTranspose", build


@pytest.mark.parametrize(
    ("kind", "build", "is_cut"),
    [
        (*resize("linear", "half_pixel", 2, 2), True),
        (*resize("linear", "asymmetric", 1, 4), True),
        (*resize("cubic", "pytorch_half_pixel", 2, 3), True),
        (*resize("linear", "align_corners", 2, 2), False),
        (*resize("linear", "half_pixel", 2, 2.01), False),
        (*transposed((3, 4), strides=[1, 2], pads=[1, 1, 1, 1]), True),
        (*transposed((2, 3), strides=[2, 3], group=2), True),
        (*transposed((3, 3), strides=[1, 2], dilations=[1, 3], pads=[0, 1, 2, 5], output_padding=[0, 1]), True),
        (*transposed((3, 3), strides=[1, 2]), False),
    ],
)
def test_upsampling_is_tiled_where_a_tile_gives_the_same(kind, build, is_cut, retiled):
    net = Net()
    x = build(net, net.conv(net.input("x", (1, 3, 21, 83)), 3, 32))
    graph = retiled(net.model(net.conv(net.conv(x, 32, 32), 32, 3)), net.sample)
    assert (kinds(graph)[kind] > 1) == is_cut and kinds(graph)[kind]


QUANTIZED = {
    "transposed": lambda net, x: net.op("ConvTranspose", x, weights(net, 32, 32, 4, 4), strides=[2, 2], pads=[1] * 4),
    "bilinear": resize("linear", "half_pixel", 2, 2)[1],
    "nearest": resize("nearest", "half_pixel", 2, 2)[1],
    "pool": lambda net, x: net.op("AveragePool", x, kernel_shape=[2, 2]),
    "uneven pool": lambda net, x: net.op("AveragePool", x, kernel_shape=[3, 3], pads=[1] * 4),
    "norm": lambda net, x: net.op("InstanceNormalization", x, net.random(32), net.random(32)),
}


def assert_quantized(graph):
    makers = {node.output[0]: node.op_type for node in graph.node}
    for node in graph.node:
        if node.op_type not in ("QuantizeLinear", "DequantizeLinear"):
            assert {makers[name] for name in node.input if name in makers} == {"DequantizeLinear"}
            assert [user.op_type for user in graph.node if node.output[0] in user.input] == ["QuantizeLinear"]


@pytest.mark.parametrize("name", QUANTIZED)
def test_every_node_of_a_quantized_model_stays_between_quantizations(name, retiled):
    net = Net()

    def conv(x, inputs, outputs):
        return rounded(net, net.op("Conv", x, weights(net, outputs, inputs, 3, 3), pads=[1] * 4))

    x = conv(rounded(net, net.input("x", (1, 3, 24, 200))), 3, 32)
    x = conv(conv(rounded(net, QUANTIZED[name](net, x)), 32, 32), 32, 4)
    graph = retiled(net.model(x), net.sample, least_db=60)
    assert kinds(graph)["Conv"] > 3
    assert_quantized(graph)


def test_a_quantized_conv_of_one_axis_stays_quantized(retiled):
    net = Net()
    x = net.op("Conv", rounded(net, net.input("x", (1, 4, 50))), weights(net, 8, 4, 3))
    assert_quantized(retiled(net.model(rounded(net, x)), net.sample))


def test_erf_is_not_tiled_since_it_runs_on_the_cpu(retiled):
    net = Net()
    x = net.op("Erf", net.conv(net.conv(net.input("x", (1, 3, 24, 200)), 3, 32), 32, 32))
    assert kinds(retiled(net.model(net.conv(x, 32, 3)), net.sample))["Erf"] == 1


def test_half_precision_keeps_its_operators(retiled):
    net = Net()
    x = net.op("HardSwish", net.input("x", net.random(1, 8, 3, 5).astype(np.float16)))
    x = net.op("Resize", net.op("DepthToSpace", x, blocksize=2), "", floats(1, 1, 2, 2))
    model = net.model(x)
    assert kinds(retiled(model, net.sample, least_db=60)) == kinds(model.graph)


def test_a_group_norm_is_not_parted_from_its_gain_and_bias(retiled):
    net = Net()
    x = net.op("Reshape", net.input("x", (1, 128, 40, 44)), [1, 4, -1])
    x = net.op("InstanceNormalization", x, np.ones(4, np.float32), np.zeros(4, np.float32))
    x = net.op("Mul", net.op("Reshape", x, [1, 128, 40, 44]), net.random(128, 1, 1))
    x = net.op("Softplus", net.op("Add", x, net.random(128, 1, 1)))
    counts = kinds(retiled(net.model(net.op("Tanh", x)), net.sample))
    assert (counts["Reshape"], counts["Mul"], counts["Add"]) == (2, 1, 1)

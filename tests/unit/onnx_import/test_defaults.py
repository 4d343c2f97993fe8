"""Attributes at their default values, and opsets from the future."""

import onnx
import pytest
from onnxruntime.capi._pybind_state import get_all_operator_schema

from npu.compiler import NpuError, compile
from npu.compiler.frontends.onnx import import_onnx
from npu.compiler.frontends.onnx.convert import NEWEST_OPSET
from npu.compiler.frontends.onnx.defaults import significant_attributes
from npu.compiler.frontends.onnx.model import OnnxNode
from npu.compiler.frontends.onnx.table import CONVERTERS
from support.onnx_graphs import Net, assert_imports_right


def recurrent(kind, gates, directions, **attributes):
    net = Net()
    weights = net.random(directions, gates * 4, 3), net.random(directions, gates * 4, 4)
    direction = ["forward", "bidirectional"][directions - 1]
    y = net.op(kind, net.input("x", (5, 1, 3)), *weights, hidden_size=4, direction=direction, **attributes)
    return net.model(y), net.sample


@pytest.mark.parametrize("directions", [1, 2])
@pytest.mark.parametrize(("kind", "gates", "usual"), [("LSTM", 4, "Sigmoid Tanh Tanh"), ("GRU", 3, "Sigmoid Tanh")])
def test_default_activations_may_be_written_out(kind, gates, usual, directions):
    assert_imports_right(*recurrent(kind, gates, directions, activations=usual.split() * directions))


def test_another_value_is_still_refused():
    with pytest.raises(NpuError, match="'activations' is not supported"):
        import_onnx(recurrent("LSTM", 4, 1, activations=["Sigmoid", "Relu", "Tanh"])[0])


@pytest.mark.parametrize(("value", "left"), [(0, {}), (1, {"allowzero": 1})])
def test_the_standard_gives_the_defaults_of_its_operators(value, left):
    node = OnnxNode("n", "", "Reshape", "", (), (), {"allowzero": value})
    assert significant_attributes(node, {"": 21}, taken=()) == left


def test_every_default_that_onnxruntime_declares_is_accepted():
    checked = set()
    for schema in get_all_operator_schema():
        declared = {name: x._default_value for name, x in schema.attributes.items() if x._default_value}
        values = {
            name: onnx.helper.get_attribute_value(onnx.AttributeProto.FromString(x)) for name, x in declared.items()
        }
        values = {name: x.decode() if isinstance(x, bytes) else x for name, x in values.items()}
        node = OnnxNode("n", schema.domain, schema.name, "", (), (), values)
        if schema.domain and (converter := CONVERTERS.get(node.kind)):
            parameters = converter.signature.parameters
            assert set(significant_attributes(node, {}, parameters)) <= set(parameters), node.kind
            checked.add(schema.name)
    assert {"GroupQueryAttention", "MatMulNBits"} <= checked


@pytest.mark.parametrize("opset", [NEWEST_OPSET, NEWEST_OPSET + 1])
def test_a_newer_opset_gets_a_note(opset):
    net = Net(opset)
    summary = compile(net.model(net.op("Relu", net.input("x", (4,)))), "sm8650").summary()
    assert (f"opset {opset} is newer" in summary) == (opset > NEWEST_OPSET)

"""What the importer does with a graph as a whole: folding, branches, functions, names and odd but legal forms."""

import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import helper

from npu.compiler.frontends.onnx import import_onnx
from npu.dialects import ir, nn
from npu.dialects.tensors import BF16
from support.light_models import light_model
from support.onnx_graphs import Net, assert_imports_right, op_names, run_nn


def locations(module):
    return [ir.node_name(op.location) for op in ir.entry(module).body.block.ops if isinstance(op, nn.ComputeOp)]


def test_shape_arithmetic_folds_away():
    """As in DistilBERT: https://github.com/microsoft/onnxruntime/issues/22532."""
    net = Net(opset=11)
    x = net.input("x", (2, 5, 12), declared=["batch", "sequence", 12])
    sizes = [net.op("Unsqueeze", net.op("Gather", net.op("Shape", x), axis), axes=[0]) for axis in (0, 1)]
    y = net.op("Reshape", x, net.op("Concat", *sizes, [3], [-1], axis=0))
    module = assert_imports_right(net.model(y), net.sample, dims={"batch": 2, "sequence": 5})
    assert [op.name for op in ir.entry(module).body.block.ops] == ["nn.reshape", "func.return"]


def test_arithmetic_on_weights_is_put_off():
    net = Net()
    weights = net.op("Mul", net.op("Transpose", net.random(64, 32)), 2.0)
    module = assert_imports_right(net.model(net.op("MatMul", net.input("x", (2, 32)), weights)), net.sample)
    assert op_names(module) == ["matmul"]
    assert isinstance(ir.entry(module).body.block.first_op.value, nn.Recipe)


def test_an_operator_without_a_converter_folds_on_constants():
    net = Net()
    y = net.op("Add", net.input("x", (4,)), net.op("Atan", net.random(4)))
    assert op_names(assert_imports_right(net.model(y), net.sample)) == ["add"]


@pytest.mark.parametrize(("rows", "expected"), [(1, "relu"), (2, "neg")])
def test_a_branch_on_a_size_is_taken(rows, expected):
    def branch(op_type):
        return helper.make_graph(
            [helper.make_node(op_type, ["y"], ["z"])], op_type, [], [onnx.ValueInfoProto(name="z")]
        )

    net = Net()
    x = net.input("x", (rows, 3))
    net.op("Sin", x, name="y")
    single = net.op("Equal", net.op("Shape", x, end=1), 1)
    y = net.op("If", single, then_branch=branch("Relu"), else_branch=branch("Neg"))
    assert op_names(assert_imports_right(net.model(y), net.sample)) == ["sin", expected]


def test_local_functions_take_attributes_defaults_and_omitted_inputs():
    function = onnx.parser.parse_function("""
        <domain: "local", opset_import: ["": 20]>
        Act <slope: float = 0.5> (x, low) => (y) { t = LeakyRelu <alpha: float = @slope> (x)  y = Clip(t, low) }
    """)
    net = Net()
    x = net.op("Act", net.input("x", (16,)), domain="local", name="first")
    y = net.op("Act", x, -0.1, domain="local", slope=0.25, name="second")
    module = assert_imports_right(net.model(y, functions=[function]), net.sample)
    assert locations(module) == ["first/t", "first/t", "second/t", "second/t", "second/y"]


def test_an_operator_defined_by_a_function_is_expanded():
    net = Net(opset=23)
    y = net.op("Attention", *(net.input(name, (1, 2, 4, 8)) for name in "qkv"), is_causal=1)
    assert op_names(assert_imports_right(net.model(y), net.sample)).count("matmul") == 2


def test_unsorted_nameless_and_dead_nodes():
    net = Net()
    x = net.input("x", (4,))
    net.op("NonZero", x)
    y = net.op("Exp", net.op("Dropout", net.op("Identity", net.op("Neg", x, name="negated"))), name="grown")
    net.nodes.reverse()
    net.nodes[0].name = "/block/Exp"
    net.nodes[-2].name = ""
    assert locations(assert_imports_right(net.model(y), net.sample)) == ["negated", "/block/Exp"]


def test_a_long_chain_does_not_exhaust_the_stack():
    net = Net()
    x = net.input("x", (2,))
    for _ in range(3000):
        x = net.op("Neg", x)
    net.nodes.reverse()
    assert len(op_names(import_onnx(net.model(x)))) == 3000


def test_outputs_that_are_inputs_constants_or_repeated():
    net = Net()
    x, fixed = net.input("x", (3,)), net.constant([1, 2])
    y = net.op("Relu", x)
    twin = net.op("Identity", y)
    module = assert_imports_right(net.model(x, fixed, y, twin, y), net.sample)
    assert ir.output_names(ir.entry(module)) == [x, fixed, y, twin]


def test_an_initializer_listed_as_an_input_is_a_constant():
    net = Net()
    weight = net.constant([1.0, 2.0])
    net.inputs.append(helper.make_tensor_value_info(weight, onnx.TensorProto.FLOAT, [2]))
    module = assert_imports_right(net.model(net.op("Mul", net.input("x", (2,)), weight)), net.sample)
    assert ir.input_names(ir.entry(module)) == ["x"]


def test_tensors_without_elements_vanish():
    net = Net()
    past, x = net.input("past", (2, 0), declared=[2, "length"]), net.input("x", (2, 3))
    nothing = net.op("Neg", net.op("Slice", x, [3], [3], [1]))
    y = net.op("Relu", net.op("Concat", past, x, nothing, np.zeros((2, 0), np.float32), axis=1))
    module = assert_imports_right(net.model(y), net.sample, dims={"length": 0})
    assert (op_names(module), ir.input_names(ir.entry(module))) == (["relu"], ["x"])


@pytest.mark.parametrize("dtype", ["?", "i1", "u1", "i2", "i4", "u4", "i8", "u8", "f2", BF16, "f4", "f8"])
def test_tensors_written_as_lists_of_numbers(dtype):
    values = np.array([0, 1, -3, 100]).astype(dtype)
    net = Net()
    net.initializers.append(helper.make_tensor("w", helper.np_dtype_to_tensor_dtype(values.dtype), [4], values))
    assert not net.initializers[0].raw_data
    assert run_nn(import_onnx(net.model("w")), {})["w"].tobytes() == values.tobytes()


def test_a_plain_model_imports_without_the_onnx_package(tmp_path):
    net = Net()
    onnx.save(net.model(net.op("Relu", net.input("x", (2,)))), tmp_path / "m.onnx")
    script = f"import sys, {import_onnx.__module__} as m; m.import_onnx('m.onnx'); sys.exit('onnx' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


@pytest.mark.parametrize("name", ["inception_v1", "shufflenet", "squeezenet"])
def test_whole_architectures(name):
    assert_imports_right(*light_model(name))

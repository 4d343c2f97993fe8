"""Small ONNX models for tests, and onnxruntime as the judge of what they compute.

net = Net()
y = net.op("Relu", net.conv(net.input("x", (1, 3, 8, 8)), 3, 16))
model = net.model(y)
assert snr_db(run_nn(import_onnx(model), net.sample)[y], reference(model, net.sample)[y]) > 100
"""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from npu.compiler.frontends.onnx import import_onnx
from npu.dialects import ir, nn
from npu.dialects.verify import verify

IR_VERSION = 10


class Net:
    """Builds a graph. Values are named by strings, and `sample` holds a seeded array for each input."""

    def __init__(self, opset=20, seed=0):
        self.opset, self.rng = opset, np.random.default_rng(seed)
        self.nodes, self.inputs, self.initializers, self.sample = [], [], [], {}

    def random(self, *shape, scale=1.0):
        return np.asarray(self.rng.normal(0, scale, shape), np.float32)

    def input(self, name, value, declared=None):
        """`value` is the sample, or the shape of a random one. `declared` may have symbols in place of sizes."""
        array = self.sample[name] = self.random(*value) if isinstance(value, tuple) else value
        element = helper.np_dtype_to_tensor_dtype(array.dtype)
        self.inputs.append(helper.make_tensor_value_info(name, element, declared or array.shape))
        return name

    def constant(self, value):
        """Python's floats become fp32 and its integers int64; NumPy's values keep their type."""
        array = np.asarray(value)
        if array.dtype == np.float64 and not isinstance(value, np.ndarray | np.generic):
            array = array.astype(np.float32)
        self.initializers.append(numpy_helper.from_array(array, f"w{len(self.initializers)}"))
        return self.initializers[-1].name

    def op(self, op_type, *inputs, outputs=1, name=None, **attributes):
        """Add a node and give its result, or a list of several. An input that is not a name becomes a constant."""
        name = name or f"{op_type.lower()}{len(self.nodes)}"
        results = [name] if outputs == 1 else [f"{name}.{i}" for i in range(outputs)]
        names = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        self.nodes.append(helper.make_node(op_type, names, results, name=name, **attributes))
        return name if outputs == 1 else results

    def conv(self, x, inputs, outputs, size=3, **attributes):
        """A convolution with a bias that keeps the image's size and, before a Relu, the size of its values."""
        depth = inputs // attributes.get("group", 1)
        weights = self.random(outputs, depth, size, size, scale=(2 / (depth * size * size)) ** 0.5)
        return self.op("Conv", x, weights, self.random(outputs, scale=0.1), **{"pads": [size // 2] * 4, **attributes})

    def graph(self, *outputs):
        results = [onnx.ValueInfoProto(name=name) for name in outputs]
        return helper.make_graph(self.nodes, "net", self.inputs, results, self.initializers)

    def model(self, *outputs, functions=()):
        domains = sorted({node.domain for node in self.nodes} - {""})
        opsets = [helper.make_opsetid("", self.opset), *(helper.make_opsetid(domain, 1) for domain in domains)]
        return helper.make_model(self.graph(*outputs), opset_imports=opsets, ir_version=IR_VERSION, functions=functions)


def reference(model, inputs):
    """onnxruntime's outputs by name, for a model or its path, with the graph run as it is written."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    session = onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])
    return dict(zip([output.name for output in session.get_outputs()], session.run(None, dict(inputs)), strict=True))


def typed(model, inputs):
    """The model with the types of its outputs declared, which ONNX's checker wants."""
    for port, array in zip(model.graph.output, reference(model, inputs).values(), strict=True):
        port.type.CopyFrom(helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(array.dtype), array.shape))
    return model


def run_nn(module, inputs):
    """The outputs by name of a module of `nn` ops."""
    function = ir.entry(module)
    results = nn.run_block(function.body.block, [inputs[name] for name in ir.input_names(function)])
    return dict(zip(ir.output_names(function), results, strict=True))


def snr_db(actual, expected):
    """Signal to error in decibels: infinite for equal arrays, and NaN, which passes no bound, if either holds one."""
    assert actual.shape == expected.shape, f"shape {actual.shape} should be {expected.shape}"
    expected = expected.astype(np.float64)
    error = np.sum((actual.astype(np.float64) - expected) ** 2)
    with np.errstate(divide="ignore"):
        return np.inf if error == 0 else float(10 * np.log10(np.sum(expected**2) / error))


def op_names(module):
    """The names of the `nn` ops that compute something, in order and without the dialect's prefix."""
    return [op.operator.name for op in ir.entry(module).body.block.ops if isinstance(op, nn.ComputeOp)]


def assert_imports_right(model, inputs, least_db=100, **sizes):
    """Import a model or its path, and hold each output to onnxruntime's. Gives the module."""
    module = import_onnx(model, **sizes)
    verify(module)
    actual = run_nn(module, inputs)
    for name, expected in reference(model, inputs).items():
        assert actual[name].dtype == expected.dtype
        assert snr_db(actual[name], expected) >= least_db, name
    return module

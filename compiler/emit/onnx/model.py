"""Assembles the ONNX nodes of some tensors, or the model of a whole module."""

from collections.abc import Iterator
from dataclasses import replace

from onnx import ModelProto, NodeProto, ValueInfoProto, helper, numpy_helper
from xdsl.dialects.builtin import ModuleOp

from npu.compiler.emit.onnx import activations, elementwise, movement, quantization, reductions, verbatim  # noqa: F401 (rules)
from npu.compiler.emit.onnx.quantized_views import with_quantized_views
from npu.compiler.emit.onnx.writer import EmittedNode, Writer
from npu.dialects.ir import entry, input_names, output_names
from npu.dialects.nn.graph import Tensor, read_graph, walk

OPSET, _IR_VERSION = 21, 10
"""The first opset with both Gelu and 16-bit quantization, and the file format that came with it."""


def export_onnx(module: ModuleOp) -> ModelProto:
    """The entry function as a model that holds its weights."""
    function = entry(module)
    graph = read_graph(function, Tensor)
    inputs = dict(zip(input_names(function), graph.inputs, strict=True))
    outputs = dict(zip(output_names(function), graph.outputs, strict=True))
    writer = Writer(inputs, outputs)
    nodes = spelled_nodes(writer, outputs)
    used = {name for node in nodes for name in node.input}
    weights = [numpy_helper.from_array(x.array(), name) for x, name in writer.constants.items() if name in used]
    body = helper.make_graph(nodes, function.sym_name.data, list(_ports(inputs)), list(_ports(outputs)), weights)
    domains = sorted({node.domain for node in body.node} - {""})
    opsets = [helper.make_opsetid("", OPSET), *(helper.make_opsetid(domain, 1) for domain in domains)]
    return helper.make_model(body, opset_imports=opsets, ir_version=_IR_VERSION, producer_name="npu-opt")


def spelled_nodes(writer: Writer, outputs: dict[str, Tensor]) -> list[NodeProto]:
    """The nodes that compute these tensors, under these names, from those that the writer has names for."""
    for tensor in walk(outputs.values(), writer.named):
        if tensor.operator:
            writer.name(tensor)
    nodes = _ending_in({port: writer.name(tensor) for port, tensor in outputs.items()}, writer)
    return _protos(with_quantized_views(nodes, outputs, writer), writer)


def _ending_in(results: dict[str, str], writer: Writer) -> list[EmittedNode]:
    """The nodes that the results need, with each result under the name of its port."""
    nodes = writer.nodes
    made, renamed, copies = {node.output for node in nodes}, dict[str, str](), []
    for port, name in results.items():
        if name in made and name not in renamed:
            renamed[name] = port
        elif name != port:
            copies.append(EmittedNode("Identity", [name], port, {}, name=writer.fresh(port)))
    needed, live = {*results, *renamed}, []
    for node in reversed(nodes + copies):
        if node.output in needed:
            needed.update(node.inputs)
            inputs = [renamed.get(name, name) for name in node.inputs]
            output = renamed.get(node.output, node.output)
            live.append(replace(node, inputs=inputs, output=output, name=node.name or node.output))
    return live[::-1]


def _protos(nodes: list[EmittedNode], writer: Writer) -> list[NodeProto]:
    """The results of one call come together again in one node."""
    protos: list[NodeProto] = []
    calls: dict[tuple[str, ...], NodeProto] = {}
    for node in nodes:
        (place, count), key = node.place, (node.kind, str(node.attributes), *node.inputs)
        if count == 1 or key not in calls or len(calls[key].output) != count or calls[key].output[place]:
            domain, _, op_type = node.kind.rpartition(".")
            calls[key] = helper.make_node(
                op_type,
                node.inputs,
                [""] * count,
                node.name or writer.fresh(node.output),
                domain=domain or None,
                **node.attributes,
            )
            protos.append(calls[key])
        calls[key].output[place] = node.output
    for proto in protos:
        proto.output[:] = [name or writer.fresh(proto.name) for name in proto.output]
    return protos


def _ports(tensors: dict[str, Tensor]) -> Iterator[ValueInfoProto]:
    for name, tensor in tensors.items():
        yield helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(tensor.spec.dtype), tensor.spec.shape)

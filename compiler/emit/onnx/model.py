"""Assembles the ONNX model of a module, and writes it."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from onnx import ModelProto, NodeProto, TensorProto, ValueInfoProto, helper
from xdsl.dialects.builtin import ModuleOp

from npu.compiler.emit.onnx import activations, elementwise, movement, quantization, reductions, verbatim  # noqa: F401 (rules)
from npu.compiler.emit.onnx.copying import data_path, refer
from npu.compiler.emit.onnx.quantized_views import with_quantized_views
from npu.compiler.emit.onnx.writer import EmittedNode, Writer
from npu.compiler.storage.files import Contents, is_stream, write_together, write_whole
from npu.dialects import nn
from npu.dialects.ir import entry, input_names, output_names
from npu.dialects.nn.data import INLINE_BYTES, raw_bytes
from npu.dialects.nn.graph import Tensor, read_graph
from npu.dialects.sizes import MIB

OPSET, _IR_VERSION = 21, 10
"""The first opset with both Gelu and 16-bit quantization, and the file format that came with it."""
MOST_INLINE_BYTES = 256 * MIB
"""Weights beyond this go to a file of their own, which is written one tensor at a time and has no 2 GiB limit."""


def export_onnx(module: ModuleOp) -> ModelProto:
    """The entry function as a model that holds its weights."""
    model, constants = _structure(module)
    model.graph.initializer.extend(_inline(name, constant) for name, constant in constants.items())
    return model


def write_onnx(module: ModuleOp, path: Path, most_inline_bytes: int = MOST_INLINE_BYTES) -> None:
    """Write the model, with large weights in `NAME.onnx.data` beside it."""
    model, constants = _structure(module)
    is_large = sum(constant.spec.nbytes for constant in constants.values()) > most_inline_bytes and not is_stream(path)
    outside, offset = [], 0
    for name, constant in constants.items():
        if is_large and constant.spec.nbytes > INLINE_BYTES:
            model.graph.initializer.append(_external(name, constant, data_path(path), offset))
            outside.append(constant)
            offset += constant.spec.nbytes
        else:
            model.graph.initializer.append(_inline(name, constant))
    if outside:
        data: Contents = (raw_bytes(constant.array()).data for constant in outside)
        write_together({data_path(path): data, path: model.SerializeToString()})
    else:
        write_whole(path, model.SerializeToString())


def _structure(module: ModuleOp) -> tuple[ModelProto, dict[str, nn.Constant]]:
    """The model without initializers, and the constants that it names."""
    function = entry(module)
    graph = read_graph(function, Tensor)
    inputs = dict(zip(input_names(function), graph.inputs, strict=True))
    outputs = dict(zip(output_names(function), graph.outputs, strict=True))
    writer = Writer(inputs, outputs)
    for tensor in graph.computed:
        writer.name(tensor)
    nodes = _ending_in({port: writer.name(tensor) for port, tensor in outputs.items()}, writer.nodes)
    nodes = with_quantized_views(nodes, outputs, writer)
    used = {name for node in nodes for name in node.inputs}
    body = helper.make_graph(
        _protos(nodes, writer),
        function.sym_name.data,
        list(_ports(inputs)),
        list(_ports(outputs)),
    )
    domains = sorted({node.domain for node in body.node} - {""})
    opsets = [helper.make_opsetid("", OPSET), *(helper.make_opsetid(domain, 1) for domain in domains)]
    model = helper.make_model(body, opset_imports=opsets, ir_version=_IR_VERSION, producer_name="npu-opt")
    return model, {name: constant for constant, name in writer.constants.items() if name in used}


def _ending_in(results: dict[str, str], nodes: list[EmittedNode]) -> list[EmittedNode]:
    """The nodes that the results need, with each result under the name of its port."""
    made, renamed, copies = {node.output for node in nodes}, dict[str, str](), []
    for port, name in results.items():
        if name in made and name not in renamed:
            renamed[name] = port
        elif name != port:
            copies.append(EmittedNode("Identity", [name], port, {}))
    needed, live = {*results, *renamed}, []
    for node in reversed(nodes + copies):
        if node.output in needed:
            needed.update(node.inputs)
            inputs = [renamed.get(name, name) for name in node.inputs]
            live.append(replace(node, inputs=inputs, output=renamed.get(node.output, node.output)))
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
                op_type, node.inputs, [""] * count, node.output, domain=domain or None, **node.attributes
            )
            protos.append(calls[key])
        calls[key].output[place] = node.output
    for proto in protos:
        proto.output[:] = [name or writer.fresh(proto.name) for name in proto.output]
    return protos


def _ports(tensors: dict[str, Tensor]) -> Iterator[ValueInfoProto]:
    for name, tensor in tensors.items():
        yield helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(tensor.spec.dtype), tensor.spec.shape)


def _declared(name: str, constant: nn.Constant) -> TensorProto:
    shape, dtype = constant.spec
    return TensorProto(name=name, dims=shape, data_type=helper.np_dtype_to_tensor_dtype(dtype))


def _inline(name: str, constant: nn.Constant) -> TensorProto:
    tensor = _declared(name, constant)
    tensor.raw_data = raw_bytes(constant.array()).tobytes()
    return tensor


def _external(name: str, constant: nn.Constant, file: Path, offset: int) -> TensorProto:
    tensor = _declared(name, constant)
    refer(tensor, file, offset, constant.spec.nbytes)
    return tensor

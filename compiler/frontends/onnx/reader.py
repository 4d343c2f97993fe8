"""Reads ONNX's protocol buffers into plain values. Weights are decoded only when a live node asks for them."""

import os
from collections.abc import Iterable
from functools import partial
from math import prod
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from npu.compiler.frontends.onnx.elements import dtype_of
from npu.compiler.frontends.onnx.external import ExternalData
from npu.compiler.frontends.onnx.model import Function, Graph, Input, Model, Node, Opsets, Reference
from npu.dialects.errors import NpuError
from npu.dialects.tensors import Array

_GIT_LFS_POINTER = b"version https://git-lfs"


def read_model(source: str | os.PathLike[str] | onnx.ModelProto) -> Model:
    if isinstance(source, onnx.ModelProto):
        proto, reader = source, Reader(ExternalData(None))
    else:
        proto, reader = _parse(Path(source)), Reader(ExternalData(Path(source)))
    if not proto.graph.output or not proto.opset_import:
        raise NpuError("this is not a whole ONNX model: it has no graph with outputs, or no opset; export it again")
    functions = {(_domain(f.domain), f.name, f.overload): reader.function(f) for f in proto.functions}
    return Model(reader.graph(proto.graph), _opsets(proto.opset_import), functions)


def _parse(path: Path) -> onnx.ModelProto:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise NpuError(f"cannot read the model: {error.strerror}") from None
    if data.startswith(_GIT_LFS_POINTER):
        raise NpuError("this is a Git LFS pointer, not the model; fetch the model with `git lfs pull`")
    try:
        return onnx.load_model_from_string(data)
    except DecodeError:
        raise NpuError(f"these {len(data)} bytes are not an ONNX model, or one cut short; export it again") from None


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def _opsets(imports: Iterable[onnx.OperatorSetIdProto]) -> Opsets:
    return {_domain(entry.domain): entry.version for entry in imports}


def _input(info: onnx.ValueInfoProto) -> Input:
    if not info.type.HasField("tensor_type"):
        return Input(info.name, None, None)
    tensor = info.type.tensor_type
    sizes = tuple(
        size.dim_value if size.HasField("dim_value") and size.dim_value >= 0 else size.dim_param or None
        for size in tensor.shape.dim
    )
    return Input(info.name, tensor.elem_type, sizes if tensor.HasField("shape") else None)


class Reader:
    def __init__(self, external: ExternalData) -> None:
        self.external = external

    def graph(self, proto: onnx.GraphProto) -> Graph:
        if proto.sparse_initializer:
            raise NpuError("sparse initializers are not supported; export the model with dense weights")
        initializers = {tensor.name: partial(self.array, tensor) for tensor in proto.initializer}
        inputs = tuple(_input(info) for info in proto.input if info.name not in initializers)
        return Graph(inputs, tuple(info.name for info in proto.output), initializers, tuple(map(self.node, proto.node)))

    def function(self, proto: onnx.FunctionProto) -> Function:
        inputs = tuple(Input(name, None, None) for name in proto.input)
        body = Graph(inputs, tuple(proto.output), {}, tuple(map(self.node, proto.node)))
        return Function(body, {a.name: self.attribute(a) for a in proto.attribute_proto}, _opsets(proto.opset_import))

    def node(self, proto: onnx.NodeProto) -> Node:
        inputs, outputs = tuple(proto.input), tuple(proto.output)
        name = proto.name or next(filter(None, outputs), proto.op_type)
        attributes = {a.name: self.attribute(a) for a in proto.attribute}
        return Node(name, _domain(proto.domain), proto.op_type, proto.overload, inputs, outputs, attributes)

    def attribute(self, proto: onnx.AttributeProto) -> object:
        """The value, or None for the kinds that no converter takes."""
        if proto.ref_attr_name:
            return Reference(proto.ref_attr_name)
        match proto.type:
            case proto.INT:
                return proto.i
            case proto.INTS:
                return tuple(proto.ints)
            case proto.FLOAT:
                return proto.f
            case proto.FLOATS:
                return tuple(proto.floats)
            case proto.STRING:
                return proto.s.decode(errors="replace")
            case proto.TENSOR:
                return partial(self.array, proto.t)
            case proto.GRAPH:
                return self.graph(proto.g)
        return None

    def array(self, proto: onnx.TensorProto) -> Array:
        dtype, shape = dtype_of(proto.data_type), tuple(proto.dims)
        try:
            if min(shape, default=0) < 0:
                raise ValueError
            if proto.data_location == proto.EXTERNAL:
                entries = {entry.key: entry.value for entry in proto.external_data}
                return self.external.read(entries, prod(shape) * dtype.itemsize).view(dtype).reshape(shape)
            if proto.HasField("raw_data"):
                return np.frombuffer(proto.raw_data, dtype).reshape(shape)
            return onnx.numpy_helper.to_array(proto)
        except ValueError:
            raise NpuError(f"the data of tensor {proto.name!r} does not match its shape {list(shape)}") from None

"""Reads the messages of `onnx.proto` into plain values. Weights are decoded only when a live node asks for them."""

from enum import IntEnum
from functools import partial
from math import prod
from pathlib import Path

import numpy as np

from npu.compiler.frontends.formats import foreign_format
from npu.compiler.frontends.onnx.elements import FOUR_BIT_DTYPES, dtype_of
from npu.compiler.frontends.onnx.external import ExternalData
from npu.compiler.frontends.onnx.model import Function, Graph, Input, Model, OnnxNode, Opsets, Reference
from npu.compiler.frontends.onnx.wire import Message, WireError
from npu.dialects.errors import NpuError
from npu.dialects.tensors import F32, F64, Array, DType


class _Model(IntEnum):
    GRAPH, OPSETS, FUNCTIONS = 7, 8, 25


class _Graph(IntEnum):
    NODES, INITIALIZERS, INPUTS, OUTPUTS, SPARSE_INITIALIZERS = 1, 5, 11, 12, 15


class _Function(IntEnum):
    NAME, INPUTS, OUTPUTS, NODES, OPSETS, DOMAIN, DEFAULTS, OVERLOAD = 1, 4, 5, 7, 9, 10, 11, 13


class _Node(IntEnum):
    INPUTS, OUTPUTS, NAME, OP_TYPE, ATTRIBUTES, DOMAIN, OVERLOAD = 1, 2, 3, 4, 5, 7, 8


class _Attribute(IntEnum):
    NAME, FLOAT, INT, STRING, TENSOR, GRAPH, FLOATS, INTS, STRINGS, TYPE, REFERENCE = 1, 2, 3, 4, 5, 6, 7, 8, 9, 20, 21


class _AttributeType(IntEnum):
    FLOAT, INT, STRING, TENSOR, GRAPH, FLOATS, INTS, STRINGS = range(1, 9)


class _Tensor(IntEnum):
    SHAPE, ELEMENT, FLOATS, INT32S, INT64S, NAME, RAW, DOUBLES, UINT64S = 1, 2, 4, 5, 7, 8, 9, 10, 11
    EXTERNAL_ENTRIES, IS_EXTERNAL = 13, 14


class _Pair(IntEnum):
    """An opset's domain and version, a port's name and type, or an entry's key and value."""

    KEY, VALUE = 1, 2


class _TensorType(IntEnum):
    ELEMENT, SHAPE = 1, 2


class _Size(IntEnum):
    NUMBER, SYMBOL = 1, 2


_TENSOR_TYPE = _SIZES = 1
"""The one field read of a type, and of a shape."""
_UNNAMED = ("", "?", "-1", "None", "*")
"""What converters write as the symbol of any open size, without meaning that two such sizes are equal."""
_GIT_LFS_POINTER = b"version https://git-lfs"


def _unreadable(path: Path | None, cause: str) -> NpuError:
    return NpuError((path and foreign_format(path)) or cause)


def read_file(path: Path) -> bytes:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise _unreadable(path, f"cannot read the model: {error.strerror}") from None
    if data.startswith(_GIT_LFS_POINTER):
        raise NpuError("this is a Git LFS pointer, not the model; fetch the model with `git lfs pull`")
    return data


def read_model(data: bytes, path: Path | None) -> Model:
    """`path` is where the bytes came from, beside which any external weights are."""
    reader = Reader(ExternalData(path))
    try:
        model = Message(memoryview(data))
        graph, opsets = reader.graph(model.message(_Model.GRAPH)), _opsets(model.messages(_Model.OPSETS))
        functions = {_function_key(f): reader.function(f) for f in model.messages(_Model.FUNCTIONS)}
    except (WireError, RecursionError):
        cause = f"these {len(data)} bytes are not an ONNX model, or one cut short; export it again"
        raise _unreadable(path, cause) from None
    if not graph.outputs or not opsets:
        cause = "this is not a whole ONNX model: it has no graph with outputs, or no opset; export it again"
        raise _unreadable(path, cause)
    return Model(graph, opsets, functions, lambda: sum(reader.decoded.values()))


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def _opsets(imports: list[Message]) -> Opsets:
    return {_domain(entry.text(_Pair.KEY)): entry.integer(_Pair.VALUE) for entry in imports}


def _function_key(function: Message) -> tuple[str, str, str]:
    return _domain(function.text(_Function.DOMAIN)), function.text(_Function.NAME), function.text(_Function.OVERLOAD)


def _size(size: Message) -> int | str | None:
    if _Size.NUMBER in size and size.integer(_Size.NUMBER) >= 0:
        return size.integer(_Size.NUMBER)
    return None if (symbol := size.text(_Size.SYMBOL)) in _UNNAMED else symbol


def _input(port: Message) -> Input:
    name, kind = port.text(_Pair.KEY), port.message(_Pair.VALUE)
    if _TENSOR_TYPE not in kind:
        return Input(name, None, None)
    tensor = kind.message(_TENSOR_TYPE)
    sizes = tuple(map(_size, tensor.message(_TensorType.SHAPE).messages(_SIZES)))
    return Input(name, tensor.integer(_TensorType.ELEMENT), sizes if _TensorType.SHAPE in tensor else None)


class Reader:
    def __init__(self, external: ExternalData) -> None:
        self.external = external
        self.decoded: dict[Message, int] = {}
        """The bytes of each tensor that has been asked for."""

    def graph(self, graph: Message) -> Graph:
        if graph.messages(_Graph.SPARSE_INITIALIZERS):
            raise NpuError("sparse initializers are not supported; export the model with dense weights")
        weights = {x.text(_Tensor.NAME): partial(self.array, x) for x in graph.messages(_Graph.INITIALIZERS)}
        inputs = tuple(port for port in map(_input, graph.messages(_Graph.INPUTS)) if port.name not in weights)
        outputs = tuple(port.text(_Pair.KEY) for port in graph.messages(_Graph.OUTPUTS))
        return Graph(inputs, outputs, weights, tuple(map(self.node, graph.messages(_Graph.NODES))))

    def function(self, function: Message) -> Function:
        inputs = tuple(Input(name, None, None) for name in function.texts(_Function.INPUTS))
        nodes = tuple(map(self.node, function.messages(_Function.NODES)))
        return Function(
            Graph(inputs, function.texts(_Function.OUTPUTS), {}, nodes),
            self.attributes(function.messages(_Function.DEFAULTS)),
            _opsets(function.messages(_Function.OPSETS)),
        )

    def node(self, node: Message) -> OnnxNode:
        op_type, outputs = node.text(_Node.OP_TYPE), node.texts(_Node.OUTPUTS)
        return OnnxNode(
            node.text(_Node.NAME) or next(filter(None, outputs), op_type),
            _domain(node.text(_Node.DOMAIN)),
            op_type,
            node.text(_Node.OVERLOAD),
            node.texts(_Node.INPUTS),
            outputs,
            self.attributes(node.messages(_Node.ATTRIBUTES)),
        )

    def attributes(self, attributes: list[Message]) -> dict[str, object]:
        return {attribute.text(_Attribute.NAME): self.attribute(attribute) for attribute in attributes}

    def attribute(self, attribute: Message) -> object:
        """The value, or None for the kinds that no converter takes."""
        if reference := attribute.text(_Attribute.REFERENCE):
            return Reference(reference)
        match attribute.integer(_Attribute.TYPE):
            case _AttributeType.INT:
                return attribute.integer(_Attribute.INT)
            case _AttributeType.INTS:
                return attribute.integers(_Attribute.INTS)
            case _AttributeType.FLOAT:
                return (0.0, *attribute.floats(_Attribute.FLOAT, F32).tolist())[-1]
            case _AttributeType.FLOATS:
                return tuple(attribute.floats(_Attribute.FLOATS, F32).tolist())
            case _AttributeType.STRING:
                return attribute.text(_Attribute.STRING)
            case _AttributeType.STRINGS:
                return attribute.texts(_Attribute.STRINGS)
            case _AttributeType.TENSOR:
                return partial(self.array, attribute.message(_Attribute.TENSOR))
            case _AttributeType.GRAPH:
                return self.graph(attribute.message(_Attribute.GRAPH))
        return None

    def array(self, tensor: Message) -> Array:
        try:
            element, shape = tensor.integer(_Tensor.ELEMENT), tensor.integers(_Tensor.SHAPE)
            if min(shape, default=0) < 0:
                raise WireError
            if element in FOUR_BIT_DTYPES:
                array = self._nibbles(tensor, prod(shape)).view(FOUR_BIT_DTYPES[element]).reshape(shape)
            else:
                array = self._elements(tensor, dtype_of(element), prod(shape)).reshape(shape)
            self.decoded[tensor] = array.nbytes
            return array
        except (WireError, ValueError):
            raise NpuError(f"the data of tensor {tensor.text(_Tensor.NAME)!r} does not match its shape") from None

    def _nibbles(self, tensor: Message, count: int) -> Array:
        pairs = self._elements(tensor, np.dtype(np.uint8), -(-count // 2)).reshape(-(-count // 2))
        return np.stack([pairs & 0xF, pairs >> 4], 1).reshape(-1)[:count]

    def _elements(self, tensor: Message, dtype: DType, count: int) -> Array:
        if tensor.integer(_Tensor.IS_EXTERNAL):
            entries = {x.text(_Pair.KEY): x.text(_Pair.VALUE) for x in tensor.messages(_Tensor.EXTERNAL_ENTRIES)}
            return self.external.read(entries, count * dtype.itemsize).view(dtype)
        if _Tensor.RAW in tensor:
            return np.frombuffer(tensor.data(_Tensor.RAW), dtype)
        if dtype in (F32, F64):
            return tensor.floats(_Tensor.FLOATS if dtype == F32 else _Tensor.DOUBLES, dtype)
        # Every other type, the narrow floats included, is stored as its bits in one of the lists of integers.
        lists = [tensor.integer_array(field) for field in (_Tensor.INT32S, _Tensor.INT64S, _Tensor.UINT64S)]
        return np.concatenate(lists).astype(f"u{dtype.itemsize}").view(dtype)

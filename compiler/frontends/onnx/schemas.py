"""The function bodies with which the ONNX standard defines some operators in terms of others."""

from collections.abc import Sequence

import onnx

from npu.compiler.frontends.onnx.elements import ELEMENTS
from npu.compiler.frontends.onnx.external import ExternalData
from npu.compiler.frontends.onnx.model import Function, Node, Opsets
from npu.compiler.frontends.onnx.reader import Reader
from npu.dialects.errors import NpuError
from npu.dialects.tensors import Spec


def _schema(node: Node, opsets: Opsets) -> onnx.defs.OpSchema:
    return onnx.defs.get_schema(node.op_type, opsets[node.domain], node.domain)


def has_function(node: Node, opsets: Opsets) -> bool:
    try:
        schema = _schema(node, opsets)
    except (KeyError, TypeError, onnx.defs.SchemaError):
        return False
    return bool(schema.function_opset_versions or schema.context_dependent_function_opset_versions)


def schema_function(node: Node, opsets: Opsets, inputs: Sequence[Spec | None]) -> Function:
    """The newest body for the node, which may depend on its attributes and on the types of its inputs."""
    schema, reader = _schema(node, opsets), Reader(ExternalData(None))
    defaults = {
        name: reader.attribute(a.default_value) for name, a in schema.attributes.items() if a.default_value.type
    }
    try:
        if schema.function_opset_versions:
            body = schema.get_function_with_opset_version(max(schema.function_opset_versions))
        else:
            version = max(schema.context_dependent_function_opset_versions)
            body = schema.get_context_dependent_function_with_opset_version(version, _node(node), _types(inputs))
    except (RuntimeError, TypeError, ValueError):
        body = b""
    if not body:
        raise NpuError("this operator is not supported with these inputs and attributes")
    return reader.function(onnx.FunctionProto.FromString(body))._replace(defaults=defaults)


def _node(node: Node) -> bytes:
    proto = onnx.helper.make_node(node.op_type, node.inputs, node.outputs, domain=node.domain)
    proto.attribute.extend(onnx.helper.make_attribute(name, value) for name, value in node.attributes.items())
    return bytes(proto.SerializeToString())


def _types(inputs: Sequence[Spec | None]) -> list[bytes]:
    types = [onnx.helper.make_tensor_type_proto(ELEMENTS[x.dtype], x.shape) if x else onnx.TypeProto() for x in inputs]
    return [entry.SerializeToString() for entry in types]

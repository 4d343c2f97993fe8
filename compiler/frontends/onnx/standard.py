"""What the onnx package knows of operators: their defaults, their function bodies, and their values.

Only a model with an operator or an attribute that no converter takes pays for importing the package.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx

from npu.compiler.frontends.onnx.elements import ELEMENTS
from npu.compiler.frontends.onnx.external import ExternalData
from npu.compiler.frontends.onnx.model import Function, OnnxNode, Opsets
from npu.compiler.frontends.onnx.reader import Reader
from npu.compiler.frontends.onnx.wire import Message
from npu.dialects.errors import NpuError
from npu.dialects.tensors import Array, Spec


def _schema(node: OnnxNode, opsets: Opsets) -> Any:
    try:
        return onnx.defs.get_schema(node.op_type, opsets[node.domain], node.domain)
    except (KeyError, TypeError, onnx.defs.SchemaError):
        return None


def _proto(node: OnnxNode) -> onnx.NodeProto:
    proto = onnx.helper.make_node(node.op_type, node.inputs, node.outputs, domain=node.domain)
    proto.attribute.extend(onnx.helper.make_attribute(name, value) for name, value in node.attributes.items())
    return proto


def _type(spec: Spec | None) -> onnx.TypeProto:
    return onnx.helper.make_tensor_type_proto(ELEMENTS[spec.dtype], spec.shape) if spec else onnx.TypeProto()


def defaults_of(node: OnnxNode, opsets: Opsets) -> dict[str, object]:
    schema = _schema(node, opsets)
    defaults = [x.default_value for x in schema.attributes.values() if x.default_value.type] if schema else []
    return Reader(ExternalData(None)).attributes([Message(memoryview(x.SerializeToString())) for x in defaults])


def has_function(node: OnnxNode, opsets: Opsets) -> bool:
    schema = _schema(node, opsets)
    return bool(schema and (schema.function_opset_versions or schema.context_dependent_function_opset_versions))


def function_of(node: OnnxNode, opsets: Opsets, inputs: Sequence[Spec | None]) -> Function:
    """The newest body for the node, which may depend on its attributes and on the types of its inputs."""
    schema, reader = _schema(node, opsets), Reader(ExternalData(None))
    try:
        if schema.function_opset_versions:
            body = schema.get_function_with_opset_version(max(schema.function_opset_versions))
        else:
            body = schema.get_context_dependent_function_with_opset_version(
                max(schema.context_dependent_function_opset_versions),
                _proto(node).SerializeToString(),
                [_type(spec).SerializeToString() for spec in inputs],
            )
    except (RuntimeError, TypeError, ValueError):
        body = b""
    if not body:
        raise NpuError("this operator is not supported with these inputs and attributes")
    return reader.function(Message(memoryview(body)))._replace(defaults=defaults_of(node, opsets))


def evaluate(node: OnnxNode, opsets: Opsets, inputs: Sequence[Array | None]) -> list[Array] | None:
    """The results by the standard's reference implementation, or None if they are random or it cannot give them."""
    schema = _schema(node, opsets)
    if schema is None or "seed" in schema.attributes:
        return None
    from onnx.reference import ReferenceEvaluator

    feeds = {name: array for name, array in zip(node.inputs, inputs, strict=False) if array is not None}
    try:
        with np.errstate(all="ignore"):
            results = ReferenceEvaluator(_proto(node), opsets=dict(opsets)).run(None, feeds)
    except Exception:  # It documents no errors, and raises whatever NumPy does.
        return None
    arrays = [np.asarray(x) for x in results if isinstance(x, np.ndarray | np.generic) and x.dtype in ELEMENTS]
    return arrays if len(arrays) == len(results) else None

"""A document as `nn` ops, with the model's own name for each value. A node that cannot be imported is a gap."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import onnx
from onnx import NodeProto, TypeProto, helper, numpy_helper
from xdsl.ir import SSAValue
from xdsl.utils.exceptions import VerifyException

from npu.compiler.editing.document import Document
from npu.compiler.frontends.onnx import model as plain
from npu.compiler.frontends.onnx import tensor as converted
from npu.compiler.frontends.onnx.convert import OLDEST_OPSET, Blocked, Conversion, Results, Scope
from npu.compiler.frontends.onnx.elements import dtype_of
from npu.compiler.frontends.onnx.emit import emit_module
from npu.compiler.frontends.onnx.external import MissingWeights
from npu.compiler.frontends.onnx.inputs import input_specs
from npu.compiler.frontends.onnx.reader import read_model
from npu.dialects import nn
from npu.dialects.errors import NpuError
from npu.dialects.ir import entry
from npu.dialects.nn.data import INLINE_BYTES
from npu.dialects.nn.graph import Graph, Tensor, read_graph
from npu.dialects.tensors import Spec
from npu.passes.pipeline import paused_gc


@dataclass(eq=False)
class Analysis:
    document: Document
    graph: Graph[Tensor]
    """What a gap reads is among its outputs, and what a gap gives among its inputs."""
    names: dict[Tensor, str]
    """The first name of each input and computed tensor that has one. The rest lie inside a node."""
    values: dict[str, converted.Tensor]
    """Every value whose type and shape are known."""

    @cached_property
    def weights(self) -> dict[nn.Constant, str]:
        """The names of the large constants that hold what their type says."""
        named = ((x.constant, name) for name, x in reversed(self.values.items()) if not x.has_four_bits)
        return {constant: name for constant, name in named if constant and constant.spec.nbytes > INLINE_BYTES}

    def port(self, name: str) -> onnx.ValueInfoProto:
        shape, dtype = self.values[name].spec
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), shape)


def analyse(document: Document) -> Analysis:
    with paused_gc():
        model = read_model(document.data, document.path)
        ports = {name: converted.Tensor(spec, port=name) for name, spec in input_specs(model.graph, {}, {}).items()}
        conversion = _WithGaps(document, model, ports)
        with suppress(Blocked):
            conversion.graph(model.graph, conversion.top)
        order = [*model.graph.initializers, *ports, *(x for node in model.graph.live_nodes() for x in node.outputs)]
        values = {name: x for name in order if isinstance(x := conversion.top.values.get(name), converted.Tensor)}
        inputs = {name: x for name, x in (ports | conversion.gap_results).items() if not x.empty}
        wanted = dict.fromkeys([*model.graph.outputs, *conversion.gap_operands])
        outputs = [(name, values[name]) for name in wanted if name in values and not values[name].known]
        emitted: dict[converted.Tensor, SSAValue] = {}
        function = entry(emit_module(inputs, outputs, emitted))
        graph = read_graph(function, Tensor)
    tensors: dict[SSAValue, Tensor] = dict(zip(function.body.block.args, graph.inputs, strict=True))
    tensors |= {x.origin.results[0]: x for x in graph.computed if x.origin}
    names = {tensors[emitted[x]]: name for name, x in reversed(values.items()) if emitted.get(x) in tensors}
    return Analysis(document, graph, names, values)


class _WithGaps(Conversion):
    """A node with subgraphs is a gap too, since a rewrite inside it would leave it unrolled."""

    def __init__(self, document: Document, model: plain.Model, ports: Mapping[str, converted.Tensor]) -> None:
        super().__init__(model, for_export=True)
        self.document, self.top = document, Scope(model.opsets, {**model.graph.initializers, **ports})
        self.gap_operands: list[str] = []
        self.gap_results: Results = {}

    def node(self, node: plain.OnnxNode, scope: Scope) -> Results:
        if scope is not self.top:
            return super().node(node, scope)
        results: Results = {}
        try:
            results = super().node(node, scope) if self.document.opset >= OLDEST_OPSET else {}
        except MissingWeights:
            raise
        except (Blocked, NpuError, VerifyException):
            pass
        has_subgraph = any(isinstance(value, plain.Graph) for value in node.attributes.values())
        if not has_subgraph and all(name in results for name in node.outputs if name):
            return results
        specs = dict(self._inferred(node)) | {name: x.spec for name, x in results.items()}
        results = {name: converted.Tensor(spec, port=name) for name, spec in specs.items()}
        self.gap_operands += node.reads()
        self.gap_results |= results
        return results

    def _inferred(self, node: plain.OnnxNode) -> Iterator[tuple[str, Spec]]:
        """The results whose types ONNX can work out, or that the model declares."""
        graph = self.document.proto.graph
        declared = {x.name: x.type for x in (*graph.value_info, *graph.output) if x.name in node.outputs}
        yield from _fixed(declared)
        proto = self.document.producers[next(filter(None, node.outputs))]
        with suppress(Blocked, NpuError, onnx.defs.SchemaError, onnx.checker.ValidationError, RuntimeError):
            yield from _fixed(self._by_schema(proto))

    def _by_schema(self, node: NodeProto) -> Mapping[str, TypeProto]:
        operands = {name: self.top[name] for name in node.input if name}
        types = {
            name: helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in operands.items()
        }
        small = {name: x for name, x in operands.items() if x.known and x.spec.nbytes <= INLINE_BYTES}
        data = {name: numpy_helper.from_array(x.array(), name) for name, x in small.items()}
        schema = onnx.defs.get_schema(node.op_type, self.top.opsets.get(node.domain, 1), node.domain)
        try:
            return onnx.shape_inference.infer_node_outputs(schema, node, types, data)
        except onnx.shape_inference.InferenceError:
            return {}


def _fixed(types: Mapping[str, TypeProto]) -> Iterator[tuple[str, Spec]]:
    for name, kind in types.items():
        sizes = kind.tensor_type.shape.dim
        if kind.tensor_type.HasField("shape") and all(x.HasField("dim_value") and x.dim_value >= 0 for x in sizes):
            with suppress(NpuError):
                yield name, Spec(tuple(x.dim_value for x in sizes), dtype_of(kind.tensor_type.elem_type))

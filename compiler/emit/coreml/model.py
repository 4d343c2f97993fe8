"""Assembles the package of a module: its ports, the type that each op computes in, and the ops."""

from typing import NamedTuple

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp

from npu.compiler.emit.coreml import elementwise, movement, reductions  # noqa: F401 (rules)
from npu.compiler.emit.coreml.writer import Value, Writer
from npu.compiler.mil.builder import MAX_RANK, OpBuilder, identifier, reads
from npu.compiler.mil.package import Package
from npu.compiler.mil.schema import FP16, FP32, INT32, Message, Var, protos, tensor_type
from npu.dialects import nn
from npu.dialects.errors import NpuError
from npu.dialects.ir import entry, input_names, node_or_line, output_names
from npu.dialects.nn.graph import Graph, Tensor, read_graph
from npu.dialects.tensors import F16, Spec, is_float, is_integer
from npu.passes.graph.precision.flow import holds_floats
from npu.passes.graph.precision.masks import find_masks
from npu.passes.graph.precision.ranges import constant_peak

OPSET, _SPECIFICATION = "CoreML8", 9
"""That of macOS 15 and iOS 18, the first with weights of 4 bits and in blocks."""


class Exported(NamedTuple):
    package: Package
    inputs: dict[str, Var]
    outputs: dict[str, Var]
    """The ports, by the model's names for them."""
    warnings: list[str]


def export_package(module: ModuleOp) -> Exported:
    """The entry function in fp16. Its masks are made finite in place."""
    function = entry(module)
    _shrink_masks(function)
    graph, package = read_graph(function, Tensor), Package(protos().Model_pb2.Model())
    ins = dict(zip(input_names(function), graph.inputs, strict=True))
    outs = dict(zip(output_names(function), graph.outputs, strict=True))
    # Names that need no change go first, so that none is taken by one that does.
    build = OpBuilder(package, [name for name in (*ins, *outs) if identifier(name) == name])
    inputs = {name: _port(build, name, x.spec, is_taken=False) for name, x in ins.items()}
    outputs = {name: _port(build, name, x.spec, is_taken=name in ins) for name, x in outs.items()}
    writer = Writer(build)
    values = {x: Value(x.spec, inputs[name]) for name, x in ins.items()}

    def value(x: Tensor) -> Value:
        return values[x] if x.constant is None else values.setdefault(x, writer.constant(x.constant))

    wide = _wide(graph)
    for tensor in graph.computed:
        assert tensor.operator is not None
        build.stem = (tensor.location and node_or_line(tensor.location)) or tensor.operator.name
        try:
            with writer.widened(tensor in wide):
                result = writer(tensor.operator, *map(value, tensor.operands))
                values[tensor] = elementwise.wrapped(writer, tensor.operator, result, tensor.operands[0].spec)
        except NpuError as error:
            raise tensor.error(error.message) from None
    for name, port in outputs.items():
        build.stem, result = name, value(outs[name])
        build(
            "identity",
            port.shape,
            port.element,
            x=writer.var(writer.reshape(result, result.shape or (1,)), port.element),
        )
        build.rename(build.ops[-1], port.name)
    _assemble(package.model, list(inputs.values()), list(outputs.values()), build.ops)
    warnings = [
        f"node {node!r} has a constant of {peak:.3g}, which saturates at 65504 in fp16; rescale it in the model"
        for node, peak in writer.saturated.items()
    ]
    return Exported(package, inputs, outputs, warnings)


def _shrink_masks(function: FuncOp) -> None:
    ops = [op for op in function.body.ops if isinstance(op, nn.ComputeOp)]
    operands = {x for op in ops if op.operator.kind is not nn.Kind.REDUCTION for x in op.operands if holds_floats(x)}
    peaks = {x: constant_peak(constant) for x in operands if (constant := nn.constant_value(x))}
    for (op, index), constant in find_masks(ops, peaks, {}).constants.items():
        op.operands[index] = nn.Builder.before(op).constant(constant)


def _wide(graph: Graph[Tensor]) -> set[Tensor]:
    """The ops to compute in fp32: floats that are made from integers, up to where they meet an activation.

    Those are positions, angles and integer sums, which fp16 would spoil and which the engine does not take anyway.
    """
    wide, converted = set[Tensor](), set[Tensor]()
    for tensor in graph.computed:
        operator, first = tensor.operator, tensor.operands[0].spec
        computed = {x for x in tensor.operands if x.constant is None and is_float(x.spec.dtype)}
        is_layer = isinstance(operator, nn.Conv) or (isinstance(operator, nn.MatMul) and first.shape[-1] > 1)
        if isinstance(operator, nn.Cast) and is_integer(first.dtype) and first.dtype.itemsize > 1:
            converted.add(tensor)
        follows = bool(computed) and computed <= wide and not is_layer
        if tensor in converted or follows or (isinstance(operator, nn.Mul) and computed & converted):
            wide.add(tensor)
    return wide


def _port(build: OpBuilder, name: str, spec: Spec, is_taken: bool) -> Var:
    if spec.rank > MAX_RANK:
        raise NpuError(f"{name!r} is {spec}, but Core ML has ranks up to {MAX_RANK}; merge some of its axes")
    element = FP16 if spec.dtype == F16 else FP32 if is_float(spec.dtype) else INT32
    return Var(name if identifier(name) == name and not is_taken else build.fresh(name), spec.shape or (1,), element)


def _assemble(model: Message, inputs: list[Var], outputs: list[Var], ops: list[Message]) -> None:
    model.specificationVersion, model.mlProgram.version = _SPECIFICATION, 1
    for described, ports in ((model.description.input, inputs), (model.description.output, outputs)):
        for port in ports:
            described.add(name=port.name, type={"multiArrayType": {"shape": port.shape, "dataType": port.element.name}})
    function = model.mlProgram.functions["main"]
    function.opset = OPSET
    for port in inputs:
        function.inputs.add(name=port.name, type=tensor_type(port.shape, port.element))
    block = function.block_specializations[OPSET]
    block.outputs.extend(port.name for port in outputs)
    needed, live = set(block.outputs), []
    for op in reversed(ops):
        if op.outputs[0].name in needed:
            needed.update(reads(op))
            live.append(op)
    block.operations.extend(reversed(live))

"""A float model as layers in a row, and how much the rounding of each one moves the outputs."""

from collections.abc import Sequence
from math import inf
from typing import NamedTuple

import numpy as np
from onnx import NodeProto, TensorProto, helper

from npu.compiler.editing.analysis import analyse
from npu.compiler.editing.document import Document
from npu.compiler.editing.stretches import Stretches
from npu.compiler.quantizing.runtime import Runner, Sample
from npu.compiler.vendor.judge import Progress
from npu.dialects import nn
from npu.dialects.errors import NpuError
from npu.dialects.tensors import F64, Array, is_float

_MASK_LEVEL = 1e4
"""A tensor that reaches this holds a mask. In integers, the mask would take the whole range."""
_MACS_AN_ELEMENT = 64
"""What the matrix unit does while the vector unit handles one element: a guess, which only ranks the layers."""
_GATES = "npu.gates"
_DEQUANTIZED = "_DequantizeLinear_Output"


class Layer(NamedTuple):
    """A node, with the activation that finishes it."""

    nodes: list[str]
    results: list[str]
    """Its tensors of floats."""
    weights: list[str]
    work: float
    entering: float
    """The elements that pass from the layers before it to it and those after."""
    has_mask: bool


class Effect(NamedTuple):
    """The relative error of the outputs if only one layer is rounded to 8 bits."""

    of_results: float
    of_weights: float


def relative_error(actual: Sequence[Sequence[Array]], expected: Sequence[Sequence[Array]]) -> float:
    """RMS over all samples, of the worst output. For an output that is no float, the share of elements that differ."""

    def error(got: Sequence[Array], wanted: Sequence[Array]) -> float:
        if [x.shape for x in got] != [x.shape for x in wanted]:
            return inf
        a, b = (np.concatenate([x.ravel() for x in arrays]) for arrays in (got, wanted))
        if not is_float(b.dtype):
            return float(np.mean(a != b)) if b.size else 0
        a, b = (x[np.isfinite(b)].astype(F64) for x in (a, b))
        return float(np.nan_to_num(np.linalg.norm(a - b) / (np.linalg.norm(b) or 1), nan=inf, posinf=inf))

    by_output = zip(zip(*actual, strict=True), zip(*expected, strict=True), strict=True)
    return max((error(got, wanted) for got, wanted in by_output), default=0)


def layers_of(document: Document, samples: Sequence[Sample]) -> list[Layer]:
    analysis = analyse(document)
    stretches, values = Stretches(analysis), analysis.values
    weights, crossing = {x.name for x in document.proto.graph.initializer}, stretches.cuts(stretches.whole)
    macs = {
        name: x.operator.macs(*x.operand_specs)
        for x, name in analysis.names.items()
        if isinstance(x.operator, nn.Contraction)
    }
    floats = {name for name, value in values.items() if is_float(value.dtype)}
    touched = [[x for node in step for x in (*node.input, *node.output) if x in floats] for step in stretches.steps]
    if not any(touched):
        raise NpuError("this model has no float arithmetic that we can read and quantize; use --precision keep")
    peaks = _peaks(document, sorted({x for names in touched for x in names}), samples)
    layers = []
    for at, step in enumerate(stretches.steps):
        results = [name for node in step for name in node.output if name in floats]
        work = sum(values[name].spec.size + macs.get(name, 0) / _MACS_AN_ELEMENT for name in results)
        own = [name for name in touched[at] if name in weights]
        has_mask = any(not peaks[name] < _MASK_LEVEL for name in touched[at])
        layers.append(Layer([node.name for node in step], results, own, work, crossing.get(at, 0) / 4, has_mask))
    return layers


def _peaks(document: Document, names: Sequence[str], samples: Sequence[Sample]) -> dict[str, float]:
    """Each tensor is reduced within the model, so that they are never all held at once."""
    model = document.copy()
    model.graph.ClearField("output")
    for name in names:
        model.graph.node.append(helper.make_node("Abs", [name], [f"{name}.size"]))
        model.graph.node.append(helper.make_node("ReduceMax", [f"{name}.size"], [f"{name}.peak"], keepdims=0))
        model.graph.output.add(name=f"{name}.peak")
    run = Runner(Document(model, document.workspace))
    return dict(zip(names, np.max([run(sample) for sample in samples], 0).tolist(), strict=True))


def effects(
    document: Document, in_bytes: Document, layers: Sequence[Layer], sample: Sample, progress: Progress
) -> list[Effect]:
    """`in_bytes` is the model in w8a8. Its roundings go into the float model behind gates, which are opened in turn."""
    groups = [names for layer in layers for names in (layer.results, layer.weights)]
    gated, names = _gated(document, in_bytes)
    run, closed = Runner(gated), np.zeros(len(names), bool)
    expected, errors = run(sample | {_GATES: closed}), []
    for done, group in enumerate(groups):
        progress("measuring layers", done, len(groups))
        gates = np.isin(names, group)
        errors.append(relative_error([run(sample | {_GATES: gates})], [expected]) if gates.any() else 0)
    return list(map(Effect, errors[::2], errors[1::2]))


def _gated(document: Document, in_bytes: Document) -> tuple[Document, list[str]]:
    """The model with an input that has a switch for each rounded tensor, and the names of those tensors."""
    model, stored = document.copy(), {x.name: x for x in in_bytes.proto.graph.initializer}
    graph, weights = model.graph, {x.name for x in document.proto.graph.initializer}
    decoders = {
        node.output[0].removesuffix(_DEQUANTIZED): node
        for node in in_bytes.proto.graph.node
        if node.op_type == "DequantizeLinear" and all(x in stored for x in node.input[1:])
    }
    names = [
        name
        for name, node in decoders.items()
        if name in document.producers or (name in weights and node.input[0] in stored)
        if name in document.producers or stored[node.input[0]].data_type != TensorProto.INT32
    ]
    for node in graph.node:
        node.input[:] = [f"{name}.gated" if name in decoders and name in names else name for name in node.input]
    for port in graph.output:
        port.name = f"{port.name}.gated" if port.name in names else port.name
    for at, name in enumerate(names):
        graph.initializer.append(helper.make_tensor(f"{name}.at", TensorProto.INT64, [], [at]))
        graph.node.append(helper.make_node("Gather", [_GATES, f"{name}.at"], [f"{name}.gate"]))
        graph.node.append(_switch(name, decoders[name], is_weight=name in weights))
    needed = {x for name in names for x in decoders[name].input} - weights
    graph.initializer.extend(x for name, x in stored.items() if name in needed)
    graph.input.append(helper.make_tensor_value_info(_GATES, TensorProto.BOOL, [len(names)]))
    return Document(model, document.workspace), names


def _switch(name: str, decoder: NodeProto, is_weight: bool) -> NodeProto:
    """A branch, so that a closed gate costs no rounding."""
    codes, *parameters = decoder.input
    encoder = [] if is_weight else [helper.make_node("QuantizeLinear", [name, *parameters], [codes := f"{name}.codes"])]
    rounded = helper.make_node("DequantizeLinear", [codes, *parameters], [f"{name}.rounded"])
    rounded.attribute.extend(decoder.attribute)
    then, otherwise = (
        helper.make_graph(nodes, "arm", [], [helper.make_empty_tensor_value_info(nodes[-1].output[0])])
        for nodes in ([*encoder, rounded], [helper.make_node("Identity", [name], [f"{name}.exact"])])
    )
    return helper.make_node("If", [f"{name}.gate"], [f"{name}.gated"], then_branch=then, else_branch=otherwise)

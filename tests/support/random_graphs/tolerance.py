"""How far a correct program may be from onnxruntime, found by running the model again with noise in every tensor.

One bound for all models would be too tight for those that amplify rounding, and too loose for the rest.
"""

from typing import NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from support.onnx_graphs import reference

SLACK = 4
"""The noise is one random draw, while real errors can all lean the same way."""
_FLOATS = (TensorProto.FLOAT, TensorProto.FLOAT16)
_FUNCTIONS = ("Erf", "Exp", "Gelu", "Log", "Sigmoid", "Tanh")
_KNOT_SPACING, _LAST_KNOT = 0.25, 8.0


class Noise(NamedTuple):
    """The most that one step may be off by."""

    rounding: float
    """Of any float tensor, relative to each element."""
    table: float = 0.0
    """Of an activation function, whatever the size of its result."""
    factors: float = 0.0
    """Of the operands of a matrix product, relative to each element."""


def tolerances(model, inputs, expected, noise):
    """For each output, the largest error that any one of its elements may have."""
    noisy = reference(_with_noise(model, noise), inputs)
    return {name: SLACK * worst_error(noisy[f"{name}~"], wanted) for name, wanted in expected.items()}


def worst_error(actual, expected):
    """NaN, which passes no bound, if either holds one."""
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    return float(np.abs(actual.astype(np.float64) - expected).max())


def is_nearer_to_float64(model, inputs, name, actual, expected):
    """Whether onnxruntime is the one that is further off. In a long sum of equal terms, rounding does not cancel."""

    def widened(array):
        return array.astype(np.float64) if array.dtype == np.float32 else array

    weights = {weight.name: numpy_helper.to_array(weight) for weight in model.graph.initializer}
    (exact,) = ReferenceEvaluator(model).run([name], {key: widened(x) for key, x in (weights | inputs).items()})
    return exact.dtype == np.float64 and np.abs(actual - exact).max() <= np.abs(expected - exact).max()


def _with_noise(model, noise):
    """A copy in which each float tensor `x` is read as `x~`."""
    model = onnx.shape_inference.infer_shapes(model)
    graph, nodes, noisy = model.graph, [], {}
    types = {x.name: x.type.tensor_type.elem_type for x in (*graph.input, *graph.value_info, *graph.output)}

    def emit(kind, *operands, **attributes):
        nodes.append(helper.make_node(kind, operands, [f"~{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    def uniform(like, middle, spread):
        limits = {"low": middle - spread, "high": middle + spread}
        return emit("RandomUniformLike", like, seed=float(len(nodes)), **limits)

    def number(value):
        return emit("Constant", value_float=value)

    def ripple(argument):
        """A table's error is a wave between its knots, so it does not average out over arguments that are alike."""
        distance = emit("Min", emit("Abs", emit("Cast", argument, to=TensorProto.FLOAT)), number(_LAST_KNOT))
        wave = emit("Cos", emit("Mul", distance, number(2 * np.pi / _KNOT_SPACING)))
        height = emit("Mul", emit("Sub", number(_LAST_KNOT), distance), number(noise.table / _LAST_KNOT))
        return emit("Mul", wave, height)

    def disturb(name, offset=None):
        if types[name] in _FLOATS:
            wide = emit("Cast", name, to=TensorProto.FLOAT)
            wide = emit("Mul", wide, uniform(wide, 1.0, noise.rounding))
            wide = emit("Add", wide, offset) if offset else wide
            noisy[name] = f"{name}~"
            nodes.append(helper.make_node("Cast", [wide], [noisy[name]], to=types[name]))

    for port in graph.input:
        disturb(port.name)
    for node in graph.node:
        node.input[:] = [noisy.get(name, name) for name in node.input]
        if node.op_type in ("MatMul", "Gemm") and noise.factors:
            node.input[:2] = [emit("Mul", x, uniform(x, 1.0, noise.factors)) for x in node.input[:2]]
        nodes.append(node)
        for result in node.output:
            disturb(result, ripple(node.input[0]) if noise.table and node.op_type in _FUNCTIONS else None)
    outputs = [helper.make_tensor_value_info(noisy[port.name], types[port.name], None) for port in graph.output]
    body = helper.make_graph(nodes, graph.name, graph.input, outputs, graph.initializer)
    return helper.make_model(body, opset_imports=model.opset_import, ir_version=model.ir_version)

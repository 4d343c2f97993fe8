"""The ONNX standard's own cases, through import, the Hexagon pipeline and the simulator."""

import warnings
from functools import cache

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases
from onnx.reference import ReferenceEvaluator

from npu.compiler import NpuError, onnx_backend
from npu.compiler.frontends.onnx.table import CONVERTERS
from npu.dialects.tensors import BF16, F16
from support.onnx_graphs import Net, snr_db

ROUNDING = {F16: 2**-10, BF16: 2**-7}
"""The cases round narrow floats at other steps than we do, so these may differ in the last place."""
LEAST_SHARE_COMPUTED = 0.78
SIZED_BY_DATA = {"Compress", "NonZero"}
PARAMETERS = {
    *("axes", "axis", "cond", "count", "delta", "depth", "ends", "k", "limit", "new_shape", "pads", "roi", "scales"),
    *("shape", "size", "sizes", "split", "start", "starts", "steps", "trip_count", "image_shape", "block_shape"),
    *("output_shape", "dft_length", "frame_step", "frame_length"),
}
"""The inputs that may be bound as constants, by name; the cases of a few operators name them less clearly."""
UNCLEAR_NAMES = {"blackmanwindow": "x", "hammingwindow": "x", "hannwindow": "x", "constantofshape": "x", "tile": "y"}


@cache
def all_cases():
    with warnings.catch_warnings(action="ignore"):
        return collect_testcases(None)


def as_array(value):
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def agrees(actual, expected, case):
    slack = ROUNDING.get(expected.dtype, 1e-6)
    return (actual.shape, actual.dtype) == (expected.shape, expected.dtype) and np.allclose(
        actual.astype(float), expected.astype(float), max(case.rtol, slack), max(case.atol, slack), equal_nan=True
    )


def is_computed(case):
    """False for a refusal. A wrong value, or data taken as a constant, fails."""
    given, outputs = case.data_sets[0]
    inputs, prepared = list(map(as_array, given)), onnx_backend.prepare(case.model)
    try:
        actual = prepared.run(inputs)
    except NpuError:
        return False
    assert set(prepared.bound) <= {*PARAMETERS, UNCLEAR_NAMES.get(case.name.split("_")[1])}, case.name
    assert all(agrees(a, np.asarray(as_array(b)), case) for a, b in zip(actual, outputs, strict=True)), case.name
    return True


def op_types(cases):
    return {node.op_type for case in cases for node in case.model.graph.node}


def test_a_third_of_the_cases_are_right_or_refused():
    cases = all_cases()[::3]
    assert sum(map(is_computed, cases)) >= LEAST_SHARE_COMPUTED * len(cases)


@pytest.mark.slow
def test_every_case_is_right_or_refused():
    computed = list(filter(is_computed, all_cases()))
    print(f"{len(computed)} of {len(all_cases())} cases are computed")
    assert len(computed) >= LEAST_SHARE_COMPUTED * len(all_cases())
    assert (op_types(all_cases()) & set(CONVERTERS)) - op_types(computed) == SIZED_BY_DATA


def test_a_model_is_compiled_again_only_for_other_shapes_or_parameters():
    net = Net()
    x, shape = net.input("x", (2, 6), ["rows", 6]), net.input("shape", np.array([3, -1]))
    model = net.model(net.op("Reshape", net.op("Relu", x), shape, name="y"))
    prepared, first = onnx_backend.prepare(model), net.sample
    program = prepared.program(first)
    assert prepared.bound == ["shape"] and prepared.program({**first, "x": -first["x"]}) is program
    for inputs in (first, {**first, "shape": np.array([-1, 2])}, {**first, "x": net.random(5, 6)}):
        assert np.array_equal(prepared.run(inputs)["y"], ReferenceEvaluator(model).run(None, inputs)[0])


def test_one_node_with_the_options_of_a_compile():
    node, x = onnx.helper.make_node("MatMul", ["a", "b"], ["y"]), Net().random(40, 40)
    (kept,), (lowered,) = (onnx_backend.run_node(node, [x, x], precision=mode) for mode in ("keep", "native"))
    assert snr_db(kept, x @ x) > 100 > snr_db(lowered, x @ x) > 50


def test_wrong_calls():
    net = Net()
    model = net.model(net.op("Relu", net.input("x", (2,))))
    with pytest.raises(NpuError, match="cannot run on 'CUDA'"):
        onnx_backend.prepare(model, "CUDA")
    with pytest.raises(NpuError, match=r"takes the inputs \['x'\], but 2 were given"):
        onnx_backend.run_model(model, [net.sample["x"]] * 2)

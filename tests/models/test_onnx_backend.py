"""The ONNX standard's own cases, through import, the Hexagon pipeline and the simulator."""

import unittest
import warnings
from collections import Counter
from functools import cache

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.backend.test import BackendTest
from onnx.backend.test.case.node import collect_testcases
from onnx.reference import ReferenceEvaluator

from npu.compiler import NpuError, onnx_backend
from npu.compiler.frontends.onnx.table import CONVERTERS
from npu.dialects.tensors import F32, F64
from support.onnx_graphs import Net, snr_db

ROUNDING_ERROR_EXPECTED = {"test_dft_inverse", "test_dft_inverse_opset19"}
"""Where the transform is 0, these expect the 1.9e-7 that NumPy's fp32 FFT leaves, within 1e-7."""
LEAST_SHARE_PASSED = 0.77
SIZED_BY_DATA = {"Compress", "NonZero"}
PARAMETERS = {
    *("axes", "axis", "cond", "count", "delta", "depth", "ends", "limit", "new_shape", "pads", "roi", "scales"),
    *("shape", "size", "sizes", "split", "start", "starts", "steps", "trip_count", "image_shape", "block_shape"),
    *("output_shape", "dft_length", "frame_step", "frame_length"),
}
"""The inputs that may be bound as constants, by name; the cases of a few operators name them less clearly."""
UNCLEAR_NAMES = {"tile": "y", "top": "k"}
UNCLEAR_NAMES |= dict.fromkeys(("blackmanwindow", "hammingwindow", "hannwindow", "constantofshape"), "x")


@cache
def all_cases():
    with warnings.catch_warnings(action="ignore"):
        return collect_testcases(None)


def as_array(value):
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def agrees(actual, expected, case):
    """By the standard's own runner, at the case's own tolerance."""
    try:
        BackendTest.assert_similar_outputs(expected, actual, case.rtol, case.atol)
    except AssertionError:
        return False
    return True


def evaluated(case, inputs):
    evaluator = ReferenceEvaluator(case.model)
    return evaluator.run(None, dict(zip(evaluator.input_names, inputs, strict=True)))


def outcome(case):
    """A wrong value, or data taken as a constant, fails."""
    inputs, expected = (list(map(as_array, values)) for values in case.data_sets[0])
    prepared = onnx_backend.prepare(case.model)
    try:
        actual = prepared.run(inputs)
    except NpuError:
        return "refused"
    assert set(prepared.bound) <= {*PARAMETERS, UNCLEAR_NAMES.get(case.name.split("_")[1])}, case.name
    if agrees(actual, expected, case):
        return "passed"
    if case.name in ROUNDING_ERROR_EXPECTED:
        exact = [y.astype(F32) for y in evaluated(case, [inputs[0].astype(F64), *inputs[1:]])]
        assert agrees(actual, exact, case) and not agrees(exact, expected, case), case.name
        return "exact, where the case is not"
    assert not agrees(evaluated(case, inputs), expected, case), case.name
    assert all(snr_db(a, b) > 100 for a, b in zip(actual, expected, strict=True)), case.name
    return "failed by the standard's evaluator too"


def op_types(cases):
    return {node.op_type for case in cases for node in case.model.graph.node}


def test_a_third_of_the_cases_are_right_or_refused():
    cases = all_cases()[::3]
    assert Counter(map(outcome, cases))["passed"] >= LEAST_SHARE_PASSED * len(cases)


@pytest.mark.slow
def test_every_case_is_right_or_refused():
    outcomes = list(map(outcome, all_cases()))
    print(Counter(outcomes))
    passed = [case for case, result in zip(all_cases(), outcomes, strict=True) if result == "passed"]
    assert len(passed) >= LEAST_SHARE_PASSED * len(outcomes)
    assert (op_types(all_cases()) & set(CONVERTERS)) - op_types(passed) == SIZED_BY_DATA


def test_under_the_standard_runner():
    """It passes on the keywords that it is given for a case, tolerances among them."""
    all_cases()
    runner = BackendTest(onnx_backend, test_kwargs={"test_relu": {"atol": 1e-6}})
    suite = runner.test_cases["OnnxBackendNodeModelTest"]
    names = ["test_relu_cpu", "test_reshape_one_dim_cpu", "test_attention_4d_causal_fp16_cpu", "test_relu_cuda"]
    result = unittest.TestSuite(map(suite, names)).run(unittest.TestResult())
    assert (result.errors, result.failures, len(result.skipped)) == ([], [], 1)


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

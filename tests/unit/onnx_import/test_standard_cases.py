"""The ONNX standard's own cases for each operator: every one is computed right or refused cleanly."""

import warnings

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases

from npu.compiler.frontends.onnx import import_onnx
from npu.compiler.frontends.onnx.table import CONVERTERS
from npu.dialects.errors import NpuError
from npu.dialects.tensors import BF16, F16
from npu.dialects.verify import verify
from support.onnx_graphs import reference, run_nn

ROUNDING = {F16: 2**-10, BF16: 2**-7}
"""The cases round narrow floats at other steps than we do, so these may differ in the last place."""
LEAST_SHARE_IMPORTED = 0.7
DISPUTED = {"test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"}
"""Cases whose stored outputs onnxruntime does not give either. They are held to onnxruntime."""


def as_array(value):
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def imported(model, inputs):
    """The cases pass shapes, axes and the like as inputs. If need be, those become constants, and then all do."""
    arrays = [(name, np.asarray(x)) for name, x in inputs.items() if isinstance(x, np.ndarray | np.generic)]
    for fixed in ([], arrays[1:], arrays[:1]):
        model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in fixed)
        try:
            return import_onnx(model)
        except NpuError as error:
            if "known at compile time" not in error.message:
                break
    return None


def agrees(actual, expected, case):
    slack = ROUNDING.get(expected.dtype, 1e-6)
    return (actual.shape, actual.dtype) == (expected.shape, expected.dtype) and np.allclose(
        actual.astype(float), expected.astype(float), max(case.rtol, slack), max(case.atol, slack), equal_nan=True
    )


def test_every_case_is_right_or_refused():
    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases(None)
    right, wrong = [], []
    for case in cases:
        given, outputs = case.data_sets[0]
        inputs = {port.name: as_array(x) for port, x in zip(case.model.graph.input, given, strict=False)}
        if (module := imported(case.model, inputs)) is None:
            continue
        verify(module)
        actual = run_nn(module, {name: np.asarray(x) for name, x in inputs.items()}).values()
        expected = reference(case.model, inputs).values() if case.name in DISPUTED else map(as_array, outputs)
        same = all(agrees(a, np.asarray(b), case) for a, b in zip(actual, expected, strict=True))
        (right if same else wrong).append(case)

    assert [case.name for case in wrong] == []
    assert len(right) >= LEAST_SHARE_IMPORTED * len(cases)

    def op_types(chosen):
        return {node.op_type for case in chosen for node in case.model.graph.node}

    assert (op_types(cases) & set(CONVERTERS)) - op_types(right) == set()

"""Infinities, NaN and the ends of fp16's range on the Neural Engine: the right value, or else a word about it."""

import numpy as np
import pytest

from npu.compiler import compile
from support.ane import assert_runs_right
from support.onnx_graphs import Net, reference


def floats(*values):
    return np.array(values, np.float32)


def assert_equals_reference(net, y):
    program = compile(net.model(y), "m1")
    np.testing.assert_array_equal(program.run(net.sample)[y], reference(net.model(y), net.sample)[y])
    assert not program.report["warnings"]


@pytest.mark.parametrize("replacement", [0.0, 0.5])
@pytest.mark.parametrize("mask_is_boolean", [False, True])
def test_a_guard_finds_the_rows_that_a_mask_hides(mask_is_boolean, replacement):
    net, seen = Net(), np.arange(4) < np.array([[0], [2], [4]])
    if mask_is_boolean:
        mask = net.op("Where", net.input("seen", seen), 0.0, -np.inf)
    else:
        mask = net.input("mask", np.where(seen, 0, -np.inf).astype(np.float32))
    weights = net.op("Softmax", net.op("Add", net.input("x", (2, 3, 4)), mask))
    program = assert_runs_right(net, net.op("Where", net.op("IsNaN", weights), replacement, weights))
    assert not program.report["warnings"]


@pytest.mark.parametrize(("negative", "positive"), [(1, 1), (1, 0), (0, 1), (0, 0)])
def test_infinities_are_found(negative, positive):
    net = Net()
    x = net.input("x", floats(-np.inf, -65504, 0, 65504, np.inf))
    assert_equals_reference(net, net.op("IsInf", x, detect_negative=negative, detect_positive=positive))


def test_any_other_test_for_nan_is_warned_of():
    net = Net()
    x = net.input("x", (4,))
    y = net.op("Where", net.op("IsNaN", x, name="check"), 0.0, x)
    (warning,) = compile(net.model(y), "m1").report["warnings"]
    assert "'check' tests for NaN" in warning


@pytest.mark.parametrize("name", ["Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"])
@pytest.mark.parametrize("threshold", [0.1, 0.3])
def test_a_threshold_that_fp16_lacks_equals_itself(name, threshold):
    net = Net()
    assert_equals_reference(net, net.op(name, net.input("x", floats(-1, 0, 0.1, 0.3, 2)), threshold))


def test_a_quotient_is_finite_though_the_reciprocal_is_not():
    net = Net()
    a, b = floats(2**-10, 2**-10, 0, 3e4), floats(2**-17, -(2**-20), 2**-24, 6e4)
    y = net.op("Div", net.input("a", a), net.input("b", b))
    np.testing.assert_allclose(compile(net.model(y), "m1").run(net.sample)[y], a / b, rtol=0.003)


@pytest.mark.parametrize("activation", ["Tanh", "Relu"])
def test_an_overflow_that_an_activation_hides_is_reported(activation):
    net = Net()
    product = net.op("MatMul", net.input("x", floats([200] * 4)), floats([-100], [-100], [100], [101]), name="sum")
    (note,) = compile(net.model(net.op(activation, product)), "m1").simulate(net.sample).notes
    assert "overflowed" in note and "'sum'" in note


@pytest.mark.parametrize("is_constant", [False, True])
def test_sums_that_the_sample_shows_to_be_small_are_scaled_up(is_constant):
    net = Net()
    x, weights = net.input("x", net.random(4, 64, scale=0.003)), net.random(64, 16, scale=0.01)
    y = net.op("MatMul", x, weights if is_constant else net.input("w", weights))
    program = assert_runs_right(net, y, inputs=net.sample)
    assert any("its sums are at most" in note for note in program.report["notes"])

"""An exported package passes coremltools' type checks, and computes what the `nn` ops mean."""

import numpy as np
import onnx
import pytest

from npu.compiler import NpuError, tune
from npu.compiler.emit.coreml import export_package
from npu.compiler.storage.files import write_together
from npu.dialects import nn
from npu.dialects.tensors import F16, F32, F64, is_float
from support import coreml
from support.onnx_graphs import Net, reference, snr_db
from support.operator_cases import EveryCase, one_op
from support.random_graphs import random_model

DRAWS = 5


def assert_op_exports(operator, *arrays):
    """Holds our reading of the package to the operator, and coremltools' too if it has one."""
    expected = nn.evaluate(operator, *arrays)
    module, inputs = one_op(operator, *arrays)
    exported = export_package(module)
    write_together({(path := coreml.OUT): exported.package.files()})
    coreml.assert_complete(path)
    inputs = {name: np.atleast_1d(x).astype(exported.inputs[name].element.dtype) for name, x in inputs.items()}
    expected = np.atleast_1d(expected.astype(F64))
    # Core ML has fp16 and int32, so a wider type's range is lost.
    counted = np.abs(expected) < 6e4
    for outputs in filter(None, (coreml.run(path, inputs), coreml.evaluated(path, inputs))):
        actual = np.atleast_1d(outputs["y"])
        assert actual.shape == expected.shape
        tolerance = 0.02 if is_float(actual.dtype) else "quantize" in operator.name
        np.testing.assert_allclose(
            actual[counted], expected[counted], 0.02 * is_float(actual.dtype), tolerance, err_msg=str(operator)
        )


@pytest.mark.parametrize("name", [name for name in nn.OPERATORS if name != "im2col"])
def test_every_operator(name):
    """But for `im2col`, which only Hexagon's passes make."""
    for seed in range(DRAWS):
        operator, *arrays = EveryCase(np.random.default_rng(seed)).draw(name)
        if name in ("div", "quantize"):
            arrays[1] = np.where(arrays[1] == 0, 1, arrays[1]).astype(arrays[1].dtype)
        if name == "pow" and not is_float(arrays[1].dtype):
            arrays[1] = arrays[1] % 4
        assert_op_exports(operator, *arrays)


def exported(model, sample=None):
    onnx.save(model, "model.onnx")
    report = tune("model.onnx", coreml.OUT, "m1", inputs=sample).report
    coreml.assert_complete(coreml.OUT)
    return report


def assert_round_trip(model, sample, least_db=45):
    report = exported(model, sample)
    actual = coreml.run(coreml.OUT, sample)
    for name, expected in reference(model, sample).items():
        assert snr_db(actual[name], expected) >= least_db, name
    return report


@pytest.mark.parametrize(("seed", "dtype"), [*((seed, F32) for seed in range(5)), (6, F16), (7, F16)])
def test_random_models(seed, dtype):
    assert_round_trip(*random_model(seed, dtype, size=0.1), least_db=35)


@pytest.mark.parametrize(("seed", "dtype"), [(0, np.uint8), (1, np.int8)])
def test_in_a_quantized_model_fp16_tips_few_values_to_another_level(seed, dtype):
    model, sample = random_model(seed, dtype, size=0.1)
    exported(model, sample)
    actual = coreml.run(coreml.OUT, sample)
    for name, expected in reference(model, sample).items():
        levels = np.abs(actual[name] - expected) / np.diff(np.unique(expected)).min()
        assert (levels < 0.5).mean() > 0.8, name


SIX_AXES = {
    "transpose": lambda net, x: net.op("Transpose", x, perm=[5, 3, 1, 4, 2, 0]),
    "broadcast": lambda net, x: net.op("Mul", x, net.random(2, 1, 2, 1, 2, 1)),
    "reduce": lambda net, x: net.op("ReduceMean", x, [1, 4]),
    "softmax": lambda net, x: net.op("Softmax", x, axis=2),
    "slice": lambda net, x: net.op("Slice", x, [1, 0], [3, 1], [1, 4]),
    "concat": lambda net, x: net.op("Concat", x, net.op("Relu", x), axis=3),
    "pad": lambda net, x: net.op("Pad", x, [0, 1, 0, 0, 0, 0, 0, 0, 0, 0, 2, 0]),
    "gather": lambda net, x: net.op("Gather", x, [2, -3], axis=1),
    "matmul": lambda net, x: net.op("MatMul", x, net.op("Tanh", x)),
}


@pytest.mark.parametrize("name", SIX_AXES)
def test_tensors_above_the_highest_rank(name):
    net = Net()
    x = net.op("Reshape", net.input("x", (96,)), [2, 3, 2, 2, 2, 2])
    assert_round_trip(net.model(net.op("Reshape", SIX_AXES[name](net, x), [-1])), net.sample)


def stored(path):
    """The types of the data of each compressed weight."""
    found = [op for op in coreml.load(path).functions["main"].operations if op.op_type.startswith("constexpr")]
    return [op.data.dtype.__type_info__().name for op in found]


def test_int8_weights_stay_compressed():
    net = Net()
    codes = net.rng.integers(-127, 128, (64, 48)).astype(np.int8)
    weight = net.op("DequantizeLinear", codes, np.abs(net.random(48, scale=0.01)), axis=1)
    assert_round_trip(net.model(net.op("MatMul", net.input("x", (2, 64)), weight)), net.sample)
    assert stored(coreml.OUT) == ["int8"]


@pytest.mark.parametrize("has_zero_points", [False, True])
def test_int4_weights_stay_compressed(has_zero_points):
    net = Net()
    codes, zeros = (net.rng.integers(0, 256, shape).astype(np.uint8) for shape in ((48, 4, 16), (96,)))
    parts = codes, np.abs(net.random(48 * 4, scale=0.1)), *[zeros] * has_zero_points
    sizes = {"K": 128, "N": 48, "bits": 4, "block_size": 32}
    y = net.op("MatMulNBits", net.input("x", (2, 128)), *parts, domain="com.microsoft", **sizes)
    assert_round_trip(net.model(y), net.sample)
    assert stored(coreml.OUT) == ["uint4" if has_zero_points else "int4"]


def test_ports_keep_their_names_where_core_ml_allows_them():
    net = Net()
    a, b = net.input("past.0", (4,)), net.input("past_0", (4,))
    report = exported(net.model(net.op("Sub", a, b, name="logits"), net.op("Relu", b, name="state"), b))
    described = coreml.coremltools().utils.load_spec(str(coreml.OUT)).description
    assert [x.name for x in described.input] == ["past_0_1", "past_0"]
    assert [x.name for x in described.output] == ["logits", "var_state", "past_0_2"]
    assert "'past.0' is now 'past_0_1', 'state' is now 'var_state', 'past_0' is now 'past_0_2'" in report["notes"][0]


def test_a_mask_is_made_finite_and_another_large_constant_is_warned_of():
    net = Net()
    masked = net.op("Add", net.input("x", (4, 4)), np.triu(np.full((4, 4), -3e38, F32), 1))
    model = net.model(net.op("Softmax", masked))
    assert assert_round_trip(model, net.sample)["warnings"] == []
    (warning,) = exported(net.model(net.op("Mul", "x", 1e6, name="big")))["warnings"]
    assert "node 'big' has a constant of 1e+06" in warning


def test_positions_are_not_rounded_to_fp16():
    net = Net()
    position = net.op("Cast", net.input("position", np.array([30001], np.int32)), to=onnx.TensorProto.FLOAT)
    cosines = net.op("Cos", net.op("Mul", position, [1.0, 0.37, 0.011, 0.002]))
    assert_round_trip(net.model(net.op("Mul", net.input("x", (4,)), cosines)), net.sample)


def test_a_port_of_six_axes_is_refused():
    net = Net()
    with pytest.raises(NpuError, match=r"'x' is .* ranks up to 5"):
        exported(net.model(net.op("Relu", net.input("x", (2,) * 6))))
    assert not coreml.OUT.exists()

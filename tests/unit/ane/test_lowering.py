"""Small models, compiled for the Neural Engine and run from their bytes, against onnxruntime."""

import numpy as np
import pytest

from npu.compiler import NpuError, compile, load
from npu.compiler.simulate.ane.driver import Driver
from support.ane import assert_runs_right, program_op, record_model, tasks_of
from support.onnx_graphs import Net, reference, snr_db


@pytest.mark.parametrize(("bias", "activation", "mode"), [(0, None, 0), (1, None, 0), (1, "Relu", 1), (1, "Tanh", 2)])
@pytest.mark.parametrize("kind", ["Conv", "Gemm"])
def test_bias_and_activation_fuse_into_one_task(kind, bias, activation, mode):
    net, tail = Net(), (1, 1) if kind == "Conv" else ()
    y = net.op(kind, net.input("x", (1, 32, *tail)), net.random(32, 32, *tail, scale=0.2), *[net.random(32)] * bias)
    (task,) = tasks_of(assert_runs_right(net, net.op(activation, y) if activation else y))
    assert (task["BiasMode"], task["NonlinearMode"]) == (bias, mode)


def test_scale_and_offset_fold_into_weight_and_bias():
    net = Net()
    y = net.op("Conv", net.input("x", (1, 1, 1, 8)), np.full((1, 1, 1, 1), 4, np.float32), [-2.0])
    program = assert_runs_right(net, net.op("Relu", net.op("Add", net.op("Div", y, 2.0), 1.0)))
    (task,), kernels = tasks_of(program), np.frombuffer(program_op(program.module).image().kernels, np.float16)
    assert task["NonlinearMode"] == 1
    assert kernels[: 1 + task["BiasMode"]].tolist() in ([0, 2], [2]) and np.count_nonzero(kernels) == 1


@pytest.mark.parametrize(
    ("shape", "outputs", "kernel", "attributes"),
    [
        ((2, 3, 9, 40), 20, (3, 3), {"pads": [1, 0, 0, 1]}),
        ((1, 8, 13, 13), 48, (5, 5), {"pads": [2] * 4, "strides": [2, 2]}),
        ((1, 12, 10, 10), 18, (3, 3), {"group": 3, "pads": [1] * 4, "strides": [2, 2]}),
        ((1, 20, 10, 10), 20, (3, 3), {"group": 20, "pads": [1] * 4}),
        ((1, 4, 12, 12), 8, (3, 3), {"dilations": [2, 3], "pads": [2] * 4}),
        ((1, 4, 20, 40), 8, (2, 3), {"dilations": [1, 9], "pads": [3, 1, 0, 4], "group": 2}),
        ((1, 3, 32, 32), 16, (16, 16), {"strides": [16, 16]}),
        ((1, 4, 9, 9), 4, (3, 3), {"strides": [1, 2]}),
        ((1, 4, 9, 1), 4, (3, 1), {}),
        ((1, 4, 50), 6, (5,), {"pads": [2, 2]}),
        ((1, 2, 1, 17000), 2, (1, 3), {"pads": [0, 1, 0, 1]}),
        ((1, 33000, 1, 1), 16, (1, 1), {}),
        ((1, 2, 1, 1), 66000, (1, 1), {}),
    ],
)
def test_convolutions(shape, outputs, kernel, attributes):
    net, filters = Net(), (outputs, shape[1] // attributes.get("group", 1), *kernel)
    weights = net.random(*filters, scale=np.prod(filters[1:]) ** -0.5)
    y = net.op("Conv", net.input("x", shape), weights, net.random(outputs), **attributes)
    assert_runs_right(net, net.op("Relu", y))


@pytest.mark.parametrize(
    ("a", "b"), [((5, 8), (8, 3)), ((2, 3, 40, 20), (3, 20, 33)), ((1, 70), (70, 1)), ((40, 1), (2, 1, 9))]
)
@pytest.mark.parametrize("constant", [None, "a", "b"])
def test_matrix_products(a, b, constant):
    net = Net()
    operands = [
        net.random(*shape) if name == constant else net.input(name, shape) for name, shape in (("a", a), ("b", b))
    ]
    assert_runs_right(net, net.op("Tanh", net.op("Mul", net.op("MatMul", *operands), 0.1)), least_db=45)


@pytest.mark.parametrize(("side", "lanes"), [(8, 16), (16, 8)])
def test_weights_that_are_used_again_fit_kernel_memory(side, lanes):
    net = Net()
    (task,) = tasks_of(assert_runs_right(net, net.conv(net.input("x", (1, 256, side, side)), 256, 256)))
    assert 1 << task["OCGSize"] == lanes


def test_convolution_with_computed_filters():
    net = Net()
    x, filters = net.input("x", (2, 4, 7, 6)), net.op("Tanh", net.input("w", (6, 2, 3, 2)))
    assert_runs_right(net, net.op("Conv", x, filters, net.random(6), group=2, pads=[1] * 4, strides=[2, 1]))


@pytest.mark.parametrize(
    ("op", "expected"),
    [
        ({"cin": 64, "h": 16, "k": 3}, {"ShMin": 3, "SourceRowStride": 0x830, "ExeCycles": 5}),
        ({"cin": 64, "h": 32, "k": 3}, {"ShMin": 2, "SourceRowStride": 0x1050}),
        ({"cin": 64, "h": 64, "k": 3, "pad": 1}, {"ShMin": 0, "ShMax": 1, "ResultBase": 0x80000, "ExeCycles": 0x20}),
        ({"cin": 128, "h": 16, "k": 3, "pad": 1, "groups": 4}, {"ShMin": 0, "SourceRowStride": 0x430}),
        ({"cin": 256, "h": 16, "k": 3, "pad": 1, "groups": 4}, {"ShMin": 3, "ResultBase": 0x8300, "ExeCycles": 11}),
    ],
)
def test_fields_of_shapes_that_are_not_among_the_goldens(op, expected):
    """The values are those that mil-hwx-compiler publishes for Apple's compiler."""
    op = {"kind": "conv", "cout": 64, "w": op["h"], "stride": 1, "groups": 1, "bias": False, "pad": 0} | op
    net, output = record_model(op | {"hout": op["h"] + 2 * op["pad"] - 2})
    (task,) = tasks_of(compile(net.model(output), "m1"))
    assert {name: task[name] for name in expected} == expected


def test_a_computed_kernel_goes_through_dram():
    net = Net()
    y = net.op("MatMul", net.op("Relu", net.input("a", (16, 64))), net.input("b", (64, 64)))
    program = assert_runs_right(net, y)
    assert program.report["spill_bytes"] == program.report["computed_kernel_bytes"] == 16 * 64 * 2
    assert [(task["TDE"], task["DTID"]) for task in tasks_of(program)] == [(0, 0), (1, 0)]


@pytest.mark.parametrize("name", ["Add", "Sub", "Mul", "Div", "Max", "Min", "PRelu"])
@pytest.mark.parametrize("other", [(2, 3, 4, 5), (3, 1, 1), (5,), (2, 1, 4, 1), (1,)])
def test_broadcasting(name, other):
    net = Net()
    x, y = net.input("x", (2, 3, 4, 5)), net.input("y", other)
    swapped = [] if name == "PRelu" else [net.op(name, y, x), net.op(name, net.random(2, 3, 4, 5), y)]
    assert_runs_right(net, net.op(name, x, y), net.op(name, x, net.random(*other)), *swapped)


CURVES = ["Gelu", "Sigmoid", "Tanh", "Erf", "Softplus", "Mish", "Elu", "Selu"]
EXACT = [
    "Abs",
    "Neg",
    "Sign",
    "Exp",
    "LeakyRelu",
    "HardSigmoid",
    "HardSwish",
    "Softsign",
    "Reciprocal",
    "ThresholdedRelu",
]


@pytest.mark.parametrize("name", CURVES + EXACT)
def test_functions(name):
    net = Net()
    x = net.input("x", np.linspace(-9, 9, 1000).astype(np.float16).astype(np.float32))
    assert_runs_right(net, net.op(name, x), least_db=50)


@pytest.mark.parametrize("op", [("Log",), ("Sqrt",), ("Pow", -0.5), ("Pow", 0.3), ("Reciprocal",)])
def test_functions_keep_their_precision_over_a_wide_range(op):
    net = Net()
    y = net.op(op[0], net.input("x", np.geomspace(2e-4, 1e4, 500, dtype=np.float32)), *op[1:])
    got, expected = compile(net.model(y), "m1").run(net.sample)[y], reference(net.model(y), net.sample)[y]
    np.testing.assert_allclose(got, expected, rtol=0.005, atol=0.002 * (op == ("Log",)))


def test_fitted_gelu_is_one_unbiased_table():
    net = Net()
    y = net.op("Gelu", net.input("x", (20000,)))
    error = compile(net.model(y), "m1").run(net.sample)[y] - reference(net.model(y), net.sample)[y]
    assert abs(error.mean()) < 2e-4 and abs(error).max() < 0.006


@pytest.mark.parametrize("name", ["Gelu", "Softplus", "Mish"])
@pytest.mark.parametrize(("scale", "shift"), [(100.0, 0.0), (400.0, 0.0), (1.0, 12.0), (3.0, -30.0)])
def test_scaling_or_shifting_an_argument_does_not_coarsen_its_curve(name, scale, shift):
    net = Net()
    x = net.input("x", ((np.linspace(-4, 4, 1000) - shift) / scale).astype(np.float16).astype(np.float32))
    y = net.op(name, net.op("Add", net.op("Mul", x, scale), shift))
    error = compile(net.model(y), "m1").run(net.sample)[y] - reference(net.model(y), net.sample)[y]
    assert abs(error).max() < 0.02


def test_a_value_inside_a_fused_function_can_be_an_output_too():
    net = Net()
    hidden = net.op("Relu", net.conv(net.input("x", (1, 4, 6, 6)), 4, 4))
    assert_runs_right(net, hidden, net.op("Tanh", net.op("Sub", hidden, 1.0)))


@pytest.mark.parametrize("name", ["ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin"])
def test_reductions(name):
    net = Net()
    x, long = net.input("x", (2, 3, 4, 5)), net.input("long", (2, 20000))
    axes = ([0], [1], [3], [0, 2], [1, 3], [0, 1, 2, 3])
    assert_runs_right(net, net.op(name, long, [1]), *(net.op(name, x, each, keepdims=0) for each in axes))


@pytest.mark.parametrize("scale", [1e-3, 1, 3000])
def test_normalizations_at_any_scale(scale):
    net = Net()
    x = net.input("x", net.random(3, 7, 100, scale=scale).astype(np.float16).astype(np.float32))
    norm = net.op("LayerNormalization", x, net.random(100), net.random(100))
    assert_runs_right(net, norm, net.op("Softmax", x, axis=1), net.op("Softmax", x, axis=2))


@pytest.mark.parametrize("name", ["MaxPool", "AveragePool"])
@pytest.mark.parametrize(("size", "stride", "pad"), [(2, 2, 0), (3, 2, 1), (3, 1, 1), (5, 3, 2)])
def test_pooling(name, size, stride, pad):
    net = Net()
    x = net.input("x", net.random(2, 3, 11, 12) - 3)
    assert_runs_right(net, net.op(name, x, kernel_shape=[size] * 2, strides=[stride] * 2, pads=[pad] * 4))


def test_movement_is_exact():
    net = Net()
    x = net.input("x", np.arange(-720, 720, dtype=np.float32).reshape(2, 3, 6, 40))
    outputs = [
        *(net.op("Transpose", x, perm=order) for order in ([0, 2, 1, 3], [3, 1, 0, 2])),
        *(net.op("Reshape", x, shape) for shape in ([6, 240], [2, 3, 6, 5, 8], [1440], [45, 32])),
        *(net.op("Concat", x, net.op("Neg", x), x, axis=axis) for axis in range(4)),
        net.op("Slice", x, [1, 3], [6, 39], [2, 3], [2, 5]),
        net.op("Slice", x, [32], [40], [3]),
        net.op("Pad", x, [0, 1, 0, 2, 0, 0, -1, 3], 7.0),
        net.op("Resize", x, "", [1.0, 1.0, 2.0, 3.0], mode="nearest"),
        net.op("Expand", x, [5, 2, 3, 6, 40]),
        net.op("Gather", x, [[3, 4], [0, -1]], axis=3),
        net.op("Where", net.op("Greater", x, net.op("Neg", net.op("ReduceMax", x, [3]))), x, 1.0),
    ]
    assert_runs_right(net, *outputs, least_db=np.inf)


def test_producers_write_straight_into_a_concatenation():
    net = Net()
    x = net.input("x", (1, 4, 8, 8))
    first, second = tasks_of(assert_runs_right(net, net.op("Concat", net.conv(x, 4, 16), net.conv(x, 4, 32), axis=1)))
    assert (first["DstBase"], second["DstBase"]) == (0, 16 * 8 * 64)


def test_intermediates_stay_in_l2_as_far_as_the_budget_allows():
    net = Net()
    x = net.conv(net.input("x", (1, 8, 40, 40)), 8, 32)
    y = net.op("Add", x, net.conv(net.op("Relu", net.conv(x, 32, 32)), 32, 32))
    y = net.op("MaxPool", y, kernel_shape=[2, 2], strides=[2, 2])
    spilled = [assert_runs_right(net, y, vtcm=size).report["spill_bytes"] for size in ("2MiB", "256KiB", "32KiB")]
    assert 0 == spilled[0] < spilled[1] < spilled[2]


def test_quantised_models_are_dequantised_with_a_note():
    net = Net()

    def rounded(x, scale, zero):
        return net.op("DequantizeLinear", net.op("QuantizeLinear", x, scale, np.uint8(zero)), scale, np.uint8(zero))

    x = rounded(net.input("x", (1, 8, 6, 6)), 0.03, 128)
    weights = net.op("DequantizeLinear", net.rng.integers(-127, 128, (8, 8, 3, 3), np.int8), 0.001, np.int8(0))
    y = rounded(net.op("Conv", x, weights, pads=[1] * 4), 0.02, 120)
    y = rounded(net.op("Relu", net.op("Add", x, y)), 0.02, 0)
    pooled = rounded(net.op("GlobalAveragePool", y), 0.005, 0)
    program = assert_runs_right(net, y, pooled, net.op("QuantizeLinear", pooled, 0.01, np.uint8(3)), least_db=33)
    assert any("no int8 encoding" in note for note in program.report["notes"])


def test_only_look_ups_integers_and_conversions_are_the_hosts():
    net = Net()
    rows = net.op(
        "Gather", net.random(50, 16), net.op("Add", net.input("ids", np.arange(8)), 1, name="shift"), name="embed"
    )
    mask = net.op("Where", net.input("mask", np.arange(16) < 9), 0.0, -3.4e38, name="masking")
    program = assert_runs_right(net, net.op("Softmax", net.op("Add", rows, mask), name="y"))
    assert {entry["node"]: entry["step"] for entry in program.report["host_steps"]} == {
        "shift": "integer preparation",
        "masking": "integer preparation",
        "embed": "look-up",
        "y": "output conversion",
    }


def test_attested_only_refuses_a_guess():
    net = Net()
    y = net.op("Relu", net.conv(net.conv(net.input("x", (1, 4, 9, 9)), 4, 16), 16, 16, size=5, name="wide"))
    assert assert_runs_right(net, y).report["tasks"] == {"attested mode": 1, "guess": 1}
    with pytest.raises(NpuError, match="node 'wide': the order of weights in a 5 x 5 kernel"):
        compile(net.model(y), "m1", attested_only=True)


@pytest.mark.parametrize("offset", [0x800, 0x1000])
def test_the_container_has_its_outputs_first_and_runs_alone(offset, tmp_path):
    net = Net()
    y = net.conv(net.input("x", (1, 4, 5, 5)), 4, 4)
    program = assert_runs_right(net, y, payload_offset=offset)
    program.save(tmp_path)
    assert (tmp_path / "model.ane").read_bytes()[offset + 640 :] == (tmp_path / "kernels.bin").read_bytes()
    image = program_op(load(tmp_path / "model.ane").module).image()
    assert (image.outputs[0].bar, image.inputs[0].bar) == (4, 5)
    assert (Driver().run(image, [net.sample["x"].astype(np.float16)])[0] == program.run(net.sample)[y]).all()
    (tmp_path / "kernels.bin").write_bytes(b"other")
    with pytest.raises(NpuError, match=r"kernels\.bin is not what the program\.mlir beside it emits"):
        load(tmp_path)


def layer(inputs, outputs):
    net = Net()
    weights = np.resize(net.random(1009, scale=inputs**-0.5), (inputs, outputs)).astype(np.float16)
    return net, net.op("MatMul", net.input("x", net.random(1, inputs).astype(np.float16)), weights, name="layer")


def test_m3_splits_a_transfer_of_one_mib(tmp_path):
    net, y = layer(2048, 4096)
    split = assert_runs_right(net, y, target="m3")
    assert [task.each("CoeffBfrSize")[0] for task in tasks_of(split) if task["KBE0"]] == [512 << 10] * 2
    assert 44e9 < split.report["bandwidth_bytes_per_s"] < 46e9
    assert "estimates only" in split.summary()
    whole = compile(net.model(y), "m3", split_kernels=False)
    assert 17e9 < whole.report["bandwidth_bytes_per_s"] < 18e9
    assert snr_db(split.run(net.sample)[y], whole.run(net.sample)[y]) > 60


@pytest.mark.parametrize(("target", "inputs", "outputs"), [("m3", 2016, 4096), ("m3", 2048, 4160), ("m1", 2048, 4096)])
def test_other_transfers_are_left_alone(target, inputs, outputs):
    net, y = layer(inputs, outputs)
    assert len(tasks_of(compile(net.model(y), target))) == 1

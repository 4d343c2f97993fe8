"""The kernels that a language model needs, against float64."""

import numpy as np
import pytest

from npu.compiler import NpuError, compile
from npu.compiler.emit.nki import nki_files
from npu.compiler.frontends.numpy import NumpyKernel
from npu.compiler.workflows.kernel_check import check_kernel
from support.case_graphs import greedy_token, scattered_cache
from support.kernels import case, case_shapes, written
from support.onnx_graphs import Net, reference

slow = pytest.mark.slow
RAGGED = case_shapes(tokens=330, depth=72)


def require_agreement(kernel, target, shapes):
    program = compile(kernel, target, shapes=shapes, effort=0)
    assert "agrees with float64" in check_kernel(program, kernel)
    return program


@pytest.mark.parametrize(
    ("target", "dtype"),
    [
        ("trn2", "bfloat16"),
        pytest.param("trn1", "float32", marks=slow),
        pytest.param("trn1", "bfloat16", marks=slow),
        pytest.param("trn2", "float32", marks=slow),
    ],
)
@pytest.mark.parametrize("name", RAGGED)
def test_cases_on_ragged_shapes(name, target, dtype):
    require_agreement(case(name, dtype), target, RAGGED[name])


@pytest.mark.parametrize(
    "expression",
    [
        "np.where(x > y, x, 2 * y)",
        "x * ((x > 0) & ~(y >= 1))",
        "np.argmax(x, 1), x.argmin(0)",
        "np.sort(x)[:, -3:]",
        "np.pad(x, ((1, 0), (2, 3)), constant_values=7) * 2",
        "y[np.argmax(x, 0) * 1]",
        "x[::-1] + np.roll(y, 3, 1)",
        "np.where(x > 0, np.log(np.abs(x)), 0)",
    ],
)
def test_masks_and_indexing(expression, tmp_path):
    require_agreement(written(tmp_path, "xy", expression), "trn1", dict.fromkeys("xy", (20, 30)))


def test_a_recurrence_is_one_scan_whatever_its_length():
    """A long one is cut into blocks, which adds the scan that goes on from a carry, and the copy of that carry."""
    shapes = (dict.fromkeys("ab", (8, steps)) for steps in (70, 1000, 3000))
    programs = (compile(case("recurrence"), "trn2", shapes=each, effort=0) for each in shapes)
    short, long, longer = (nki_files(program.module)["kernel.py"] for program in programs)
    assert short.count("tensor_tensor_scan") == 1
    assert short.count("nisa.") + 2 == long.count("nisa.") == longer.count("nisa.")


def test_each_input_has_its_own_type(tmp_path):
    path = written(tmp_path, "xws", "(x @ w).astype(np.float32) + s").path
    kernel = NumpyKernel(path, "f", "bfloat16", dtypes={"w": "float8_e4m3fn", "s": "float32"})
    shapes = {"x": (20, 30), "w": (30, 40), "s": (20, 40)}
    source = nki_files(require_agreement(kernel, "trn2", shapes).module)["kernel.py"]
    assert "# w: float8_e4m3fn" in source
    assert "This chip has no float8_e4m3fn" in source
    with pytest.raises(NpuError, match="8-bit floats compile only for trn2"):
        compile(kernel, "trn1", shapes=shapes)


def test_float_indices_are_refused_with_the_flag_that_mends_them():
    with pytest.raises(NpuError, match=r"case_kernels.py:\d+:1: error: .*add --dtype labels=int32"):
        compile(NumpyKernel(case("cross_entropy").path, "cross_entropy"), "trn2", shapes=RAGGED["cross_entropy"])


def test_a_mask_of_infinities_survives_a_transpose():
    net = Net()
    masked = net.op("Add", net.input("x", (12, 12)), np.triu(np.full((12, 12), -np.inf, np.float32), 1))
    model = net.model(net.op("ReduceMax", masked, [0]), net.op("ReduceMax", masked, [1]))
    actual = compile(model, "trn1").run(net.sample)
    for name, expected in reference(model, net.sample).items():
        np.testing.assert_array_equal(actual[name], expected)


def test_only_the_slices_that_are_used_are_compulsory():
    net = Net()
    report = compile(net.model(net.op("Slice", net.input("x", (300, 300)), [0], [100], [0])), "trn1").report
    assert report["compulsory_bytes"] == 2 * 100 * 300 * 4


def test_a_gather_stays_exact_beside_products_in_bf16(tmp_path):
    kernel, shapes = written(tmp_path, "xi", "x[i], x @ x"), {"x": (20, 20), "i": (7,)}
    kernel = NumpyKernel(kernel.path, "f", dtypes={"i": "int32"})
    inputs = {"x": np.random.default_rng(0).random((20, 20), np.float32), "i": np.arange(7, dtype=np.int32) * 2}
    picked, _ = compile(kernel, "trn2", shapes=shapes, effort=0, precision="native").run(inputs).values()
    np.testing.assert_array_equal(picked, inputs["x"][inputs["i"]])


@slow
@pytest.mark.parametrize("target", ["trn1", "trn2"])
@pytest.mark.parametrize("graph", [greedy_token, scattered_cache])
def test_decoding_steps_from_onnx(graph, target):
    model, inputs = graph(300)
    actual = compile(model, target, effort=0).run(inputs)
    for name, expected in reference(model, inputs).items():
        np.testing.assert_allclose(actual[name], expected, atol=1e-5)


def test_adamw_shares_its_work_between_vector_and_scalar(tmp_path):
    step = "w - 1e-5 * w - 0.01 * (0.9 * m + 0.1 * g) / (np.sqrt(0.999 * v * v + 0.001 * g * g) + 1e-8)"
    program = require_agreement(written(tmp_path, "wgmv", step), "trn2", dict.fromkeys("wgmv", (256, 1024)))
    assert "nisa.reciprocal" not in nki_files(program.module)["kernel.py"]
    assert program.report["busy_s"]["vector"] < 4 * program.report["busy_s"]["scalar"]

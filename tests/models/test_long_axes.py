"""Top-k, gathers, norms and pools whose axes or windows are far larger than the chip or the data."""

import re
import tracemalloc

import numpy as np
import pytest

from npu.compiler import NpuError, compile
from npu.compiler.frontends.onnx import import_onnx
from npu.dialects import nn
from npu.dialects.nn.windows import Window
from npu.dialects.tensors import BF16, F16, F32, I32, I64
from support import case_graphs
from support.compiled import MIB, checked, kernel_ops
from support.onnx_graphs import Net, reference, run_nn, snr_db
from support.qemu import assert_equal_on_qemu, compiled, module_of


def port_bytes(model, sample):
    return sum(x.nbytes for x in (*sample.values(), *reference(model, sample).values()))


@pytest.mark.parametrize("precision", ["native", "keep"])
def test_a_detectors_head(precision):
    model, sample = case_graphs.topk_head()
    program = checked(model, sample, precision=precision, least_db=60)
    assert kernel_ops(program).count("top_k") == 2
    assert 0 <= program.report["compulsory_bytes"] - port_bytes(model, sample) < 1024


@pytest.mark.parametrize("target", ["sm8650", "m1", "trn1"])
def test_tables_that_the_import_makes_are_not_compulsory(target):
    net = Net()
    model = net.model(net.op("DFT", net.input("x", (1, 128, 1))))
    assert compile(model, target).report["compulsory_bytes"] <= port_bytes(model, net.sample)


@pytest.mark.parametrize(
    ("shape", "axis", "largest"), [((1, 70001), 1, 1), ((40000, 2), 0, 0), ((2, 30011, 2), 1, 1), ((90, 700), 1, 0)]
)
def test_top_k_of_more_than_fits_keeps_ties_in_order(shape, axis, largest):
    net = Net()
    x = net.input("x", np.round(net.random(*shape, scale=3)))
    model = net.model(*net.op("TopK", x, [40], axis=axis, largest=largest, outputs=2))
    checked(model, net.sample, precision="keep", vtcm="128KiB", least_db=np.inf)


@pytest.mark.parametrize("dtype", [F32, F16, I32, I64, np.dtype(np.uint8)], ids=str)
def test_top_k_in_c(tmp_path, dtype):
    def function(emit, x):
        picks = [(0, 1), (0, 3), (1, 7), (1, 50), (2, 2)]
        return [emit(nn.TopK(axis, k, largest), x) for axis, k in picks for largest in (False, True)]

    x = np.random.default_rng(0).integers(-9, 9, (3, 50, 4)).astype(dtype)
    if dtype.kind == "f":
        x[0, :6, 0] = np.nan, np.inf, -0.0, 0.0, -np.inf, np.nan
    assert_equal_on_qemu(compiled(module_of(function, {"x": x}), tmp_path), {"x": x})


def test_top_k_of_a_product_reads_croutons_in_c():
    net = Net()
    scores = net.op("MatMul", net.input("x", np.round(net.random(5, 32))), np.round(net.random(32, 70)))
    program = checked(net.model(*net.op("TopK", scores, [9], outputs=2)), net.sample, least_db=np.inf)
    assert_equal_on_qemu(program, net.sample)


@pytest.mark.parametrize("dtype", [F32, BF16], ids=str)
def test_nan_is_the_largest(dtype):
    x = np.array([1, np.nan, np.inf, 1, np.nan], dtype)
    assert nn.evaluate(nn.TopK(0, 5), x).tolist() == [1, 4, 2, 0, 3]
    assert nn.evaluate(nn.TopK(0, 4, largest=False), x).tolist() == [0, 3, 2, 1]


@pytest.mark.parametrize("precision", ["native", "keep"])
def test_token_scores(precision):
    checked(*case_graphs.token_scores(), precision=precision)


@pytest.mark.parametrize(("shape", "axis"), [((50000,), 0), ((2, 40000, 3), 1)])
def test_a_gather_from_a_computed_table_larger_than_the_chip(shape, axis):
    net, rows = Net(), shape[axis]
    indices = np.array([[0, -1, rows - 1, -rows], [rows // 2, rows // 2 - 1, 7, -rows // 3]], np.int32)
    y = net.op("Gather", net.op("Tanh", net.input("x", shape)), net.input("i", indices), axis=axis)
    program = checked(net.model(y), net.sample, precision="keep", vtcm="128KiB")
    for outside in rows, -rows - 1:
        with pytest.raises(NpuError, match=f"index {outside} is outside its table;"):
            program.run(net.sample | {"i": np.full_like(indices, outside)})


@pytest.mark.parametrize(
    ("size", "vtcm"), [((135, 241), "128KiB"), pytest.param((1080, 1920), "8MiB", marks=pytest.mark.slow)]
)
def test_bare_group_norm(size, vtcm):
    model, sample = case_graphs.bare_group_norm(*size)
    groups = sample["x"].reshape(8, -1)
    y = (groups - groups.mean(1, np.float64, keepdims=True)) / np.sqrt(groups.var(1, np.float64, keepdims=True) + 1e-5)
    checked(model, sample, expected={model.graph.output[0].name: y.astype(F32).reshape(sample["x"].shape)}, vtcm=vtcm)


def test_a_norm_of_prime_length_with_a_sample():
    model, sample = case_graphs.bare_group_norm(1, 10007)
    program = compile(model, "sm8650", inputs=sample, vtcm="64KiB")
    ((port, expected),) = reference(model, sample).items()
    assert snr_db(program.run(sample)[port], expected) > 60
    assert not program.report["warnings"]


def whole_sort(length):
    net = Net()
    return net.model(net.op("TopK", net.input("x", (2, length)), [length - 1], outputs=2)[1]), net.sample


def test_what_does_not_fit_names_its_operand_and_a_budget_that_works():
    model, sample = whole_sort(30000)
    with pytest.raises(NpuError, match=r"of 2x30000xf32 does not fit: its smallest tile, 1x30000xf32") as refusal:
        compile(model, "sm8650", vtcm="128KiB")
    checked(model, sample, vtcm=re.search(r"raise --vtcm to (\w+)", refusal.value.message)[1])


def test_more_memory_is_not_advised_where_the_chip_has_none():
    with pytest.raises(NpuError, match="no budget on sm8650 is enough") as refusal:
        compile(whole_sort(2 * MIB)[0], "sm8650", vtcm="1MiB")
    assert "--vtcm" not in refusal.value.message


def sliding(kind, *weights, shape=(1, 16, 7, 7), **attributes):
    net = Net()
    return net.model(net.op(kind, net.input("x", shape), *weights, **attributes)), net.sample


OVERSIZED = {
    "global": case_graphs.oversized_pool,
    "max": lambda: sliding("MaxPool", kernel_shape=[999] * 2, pads=[499] * 4),
    "counted": lambda: sliding("AveragePool", kernel_shape=[999] * 2, pads=[499] * 4, count_include_pad=1),
    "line": lambda: sliding("MaxPool", shape=(1, 64, 19), kernel_shape=[99999], strides=[99999], ceil_mode=1),
    "volume": lambda: sliding(
        "AveragePool", shape=(2, 8, 4, 5, 6), kernel_shape=[300] * 3, strides=[300] * 3, ceil_mode=1
    ),
    "norm": lambda: sliding("LpPool", kernel_shape=[1280] * 2, strides=[1280] * 2, ceil_mode=1),
    "dilated": lambda: sliding("Conv", np.ones((2, 16, 3, 3), F32), dilations=[999] * 2, pads=[999] * 4),
}


@pytest.mark.parametrize("name", OVERSIZED)
def test_memory_follows_the_data_and_not_the_padding(name):
    model, sample = OVERSIZED[name]()
    module = import_onnx(model)
    tracemalloc.start()
    try:
        outputs = run_nn(module, sample)
        assert tracemalloc.get_traced_memory()[1] < 2 * MIB
    finally:
        tracemalloc.stop()
    ((port, expected),) = reference(model, sample).items()
    assert snr_db(outputs[port], expected) > 100
    assert snr_db(compile(model, "sm8650", inputs=sample).run(sample)[port], expected) > 40


def test_trimming_keeps_every_position_and_every_tap_that_reads_data():
    def reads(window, size):
        (count,), (stride,), (gap,) = window.positions((size,)), window.strides, window.dilations
        taps = [[at * stride - window.pads[0] + tap * gap for tap in range(*window.size)] for at in range(count)]
        return [[index for index in row if 0 <= index < size] for row in taps]

    for size, taps, stride, gap, before, after in np.random.default_rng(0).integers(1, 9, (500, 6)).tolist():
        window = Window((taps,), (stride,), (gap,), (3 * before - 4, 3 * after - 4))
        if size + sum(window.pads) >= window.spans[0]:
            assert reads(window.trimmed((size,)), size) == reads(window, size)

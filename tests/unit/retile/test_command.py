"""`npu retile`, unchecked, checked by a stand-in for Qualcomm's compiler, and checked by the real one."""

import sys
import tracemalloc
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from npu.compiler import retile
from npu.tools import cli
from support import case_graphs
from support.needs import vendor_compiler
from support.onnx_graphs import Net, reference, snr_db
from support.stand_in import OUT_OF_TIME, REFUSES, StandIn

RETILE = "retile model.onnx --target sm8650 --vtcm 1MiB --dim batch=1 -o out.onnx"


def stack(size=128, width=32, depth=2):
    net = Net()
    x = net.conv(net.input("x", (1, 3, size, size), declared=("batch", 3, size, size)), 3, width)
    for _ in range(depth):
        x = net.conv(net.op("Relu", x), width, width)
    return net.model(net.conv(x, width, 3, name="y")), net.sample


@pytest.fixture(autouse=True)
def sample(tmp_path, monkeypatch, own_cache):
    """Enters a folder that holds `model.onnx`."""
    monkeypatch.chdir(tmp_path)
    model, inputs = stack()
    onnx.save(model, "model.onnx")
    return inputs


def npu(line):
    return cli.run(line.split())


def checked(original, tiled="answer = {}", options=""):
    """With a rule of the stand-in for each kind of model."""
    StandIn(".", f"exec({tiled!r} if count('Slice') else {original!r})")
    return npu(f"{RETILE} --check-with ./python {options}")


def kinds(path):
    return [node.op_type for node in onnx.load(path).graph.node]


def test_unchecked_is_tiled_equal_repeatable_and_says_so(sample, capsys):
    assert npu(RETILE) == 0
    printed = capsys.readouterr().out
    assert "unchecked" in printed and "MB" not in printed
    assert kinds("out.onnx").count("Conv") >= 8
    assert snr_db(reference("out.onnx", sample)["y"], reference("model.onnx", sample)["y"]) > 100
    first = Path("out.onnx").read_bytes()
    assert npu(RETILE) == 0
    assert Path("out.onnx").read_bytes() == first


def test_each_side_is_given_in_its_better_mode(capsys):
    assert checked("answer = dict(mb=40 if mode else 50)", "answer = dict(mb=30 if mode else 20)") == 0
    printed = capsys.readouterr().out
    assert "40.0 MB -> 20.0 MB" in printed and "mode=0" in printed
    assert "1.00 -> 1.00 million" in printed and "warning" not in printed and "unchecked" not in printed


def test_the_candidate_with_the_least_traffic_is_written(capsys):
    assert checked("answer = dict(mb=900, spill_bytes=10**8)", "answer = dict(mb=count('Conv'))") == 0
    assert f"900.0 MB -> {kinds('out.onnx').count('Conv')}.0 MB" in capsys.readouterr().out
    judged = kinds("out.onnx").count("Conv")
    assert npu(RETILE) == 0
    assert judged < kinds("out.onnx").count("Conv")


def test_bytes_that_cost_time_come_with_a_warning(capsys):
    assert checked("answer = dict(mb=40)", "answer = dict(mb=20, cycles=1_460_000)") == 0
    assert "takes 46% more cycles" in capsys.readouterr().out


def test_no_tiles_are_tried_when_nothing_spills():
    assert checked("answer = dict(spill_bytes=0)", "answer = dict(mb=1)") == 0
    assert "Slice" not in kinds("out.onnx")


@pytest.mark.parametrize(
    "tiled",
    [
        "answer = dict(mb=40)",
        "answer = dict(mb=1, on_cpu=[['Relu', 'r', 'r']])",
        "answer = dict(mb=1, partitions=2)",
        "os.abort()",
        REFUSES,
        OUT_OF_TIME,
    ],
)
def test_the_original_is_kept_unless_it_is_fairly_beaten(tiled, capsys):
    assert checked("answer = dict(mb=40)", tiled) == 0
    assert Path("out.onnx").read_bytes() == Path("model.onnx").read_bytes()
    printed = capsys.readouterr().out
    assert "40.0 MB -> 40.0 MB" in printed and ("given up" in printed) == (tiled == OUT_OF_TIME)


def test_a_rejected_original_gives_way_to_a_rewrite_that_compiles(capsys):
    assert checked(REFUSES, "answer = dict(mb=20)") == 0
    printed = capsys.readouterr().out
    assert "rejected -> 20.0 MB" in printed and "1002" in printed


@pytest.mark.parametrize(
    ("rule", "options", "message"),
    [
        (REFUSES, "", "nor does the original: error code 1002"),
        (OUT_OF_TIME, "", "raise --check-timeout"),
        ("sys.exit(print('hello'))", "", "printed no byte counts"),
        ("", "--check-with ./absent", "cannot run it"),
        ("", "--check-with ./bare", "lacks onnxruntime-qnn"),
        ("", "--vtcm 1.5MiB", "whole number of MiB"),
        ("", "-o model.onnx", "would replace another file"),
        ("", "--target m1", "m1"),
    ],
)
def test_failures_write_nothing(rule, options, message, capsys):
    before = Path("model.onnx").read_bytes()
    Path("bare").write_text(f'#!/bin/sh\nexec "{sys.executable}" -IS "$@"')
    Path("bare").chmod(0o755)
    assert checked(rule, rule, options) == 1
    assert message in capsys.readouterr().err
    assert not Path("out.onnx").exists() and Path("model.onnx").read_bytes() == before


def test_the_output_may_not_replace_the_weights_of_the_model(capsys):
    onnx.save(stack()[0], "model.onnx", save_as_external_data=True, location="out.onnx.data")
    assert npu(RETILE) == 1
    assert "would replace another file" in capsys.readouterr().err


def quantized_stack(activation):
    net = Net()

    def rounded(x, scale):
        parameters = net.constant(scale), net.constant(np.uint8(120))
        return net.op("DequantizeLinear", net.op("QuantizeLinear", x, *parameters), *parameters)

    x, scale, depth = rounded(net.input("x", (1, 3, 160, 160)), 0.03), 0.03, 3
    for width in (32, 32, 32, 4):
        scales = net.rng.uniform(0.5, 1, width).astype(np.float32) / 200 / depth**0.5
        codes = net.rng.integers(-127, 128, (width, depth, 3, 3)).astype(np.int8)
        weights = net.op("DequantizeLinear", codes, scales, np.zeros(width, np.int8), axis=0)
        bias = net.op("DequantizeLinear", net.rng.integers(-999, 999, width).astype(np.int32), scales * scale, axis=0)
        x, scale, depth = rounded(net.op("Conv", x, weights, bias, pads=[1] * 4), scale * 0.9), scale * 0.9, width
        x = rounded(net.op(activation, x), scale) if activation else x
    return net.model(x), net.sample


@pytest.mark.parametrize("activation", [None, "LeakyRelu", "HardSwish"])
def test_a_quantized_model_stays_in_qdq_form(activation):
    model, inputs = quantized_stack(activation)
    onnx.save(model, "model.onnx")
    assert retile("model.onnx", "out.onnx", "sm8650", vtcm="512KiB").groups
    graph = onnx.load("out.onnx").graph
    makers = {node.output[0]: node.op_type for node in graph.node}
    for node in graph.node:
        if node.op_type not in ("QuantizeLinear", "DequantizeLinear"):
            assert {makers[name] for name in node.input if name in makers} == {"DequantizeLinear"}
            assert [user.op_type for user in graph.node if node.output[0] in user.input] == ["QuantizeLinear"]
    assert all(x.ndim <= 1 for x in map(numpy_helper.to_array, graph.initializer) if x.dtype == np.float32)
    ((name, expected),) = reference(model, inputs).items()
    assert snr_db(reference("out.onnx", inputs)[name], expected) > 60


@pytest.mark.slow
def test_qualcomms_compiler_moves_less_than_half_on_a_deep_stack():
    vendor_compiler()
    onnx.save(stack(256, width=64, depth=7)[0], "model.onnx")
    result = retile("model.onnx", "out.onnx", "sm8650", vtcm="2MiB", dims={"batch": 1}, check_with=sys.executable)
    assert result.bytes_after < result.bytes_before / 2
    assert result.after.cpu_nodes == 0


@pytest.mark.parametrize("case", ["a8_attention", "a16w4_mlp", "tiled_map", "empty_cache", "topk_head"])
def test_unchecked_a_model_that_tiles_would_not_help_comes_back_as_it_was(case):
    onnx.save(getattr(case_graphs, case)()[0], "model.onnx")
    assert npu("retile model.onnx --target sm8650 --vtcm 2MiB -o out.onnx") == 0
    before, after = onnx.load("model.onnx"), onnx.load("out.onnx")
    assert after.graph.node == before.graph.node and after.metadata_props == before.metadata_props


def test_unchecked_a_mean_is_not_cut_in_pieces():
    net = Net()
    x = net.conv(net.conv(net.input("x", (1, 3, 128, 128)), 3, 64), 64, 64)
    onnx.save(net.model(net.conv(net.op("Mul", x, net.op("GlobalAveragePool", x)), 64, 3)), "model.onnx")
    assert npu("retile model.onnx --target sm8650 --vtcm 1MiB -o out.onnx") == 0
    assert sum(kind in ("GlobalAveragePool", "ReduceMean", "ReduceSum") for kind in kinds("out.onnx")) == 1


def test_memory_does_not_follow_the_picture():
    model, _ = case_graphs.upscaler(8, 8)
    for port in (*model.graph.input, *model.graph.output):
        for size in port.type.tensor_type.shape.dim[2:]:
            size.dim_value *= 256
    del model.graph.value_info[:]
    onnx.save(model, "model.onnx")
    tracemalloc.start()
    retile("model.onnx", "out.onnx", "sm8650")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 100e6


def test_a_folded_table_gives_the_same_rows():
    net = Net()
    ids = net.op("Cast", net.op("Mul", net.input("x", (2, 9)), np.float32(1000)), to=onnx.TensorProto.INT64)
    onnx.save(net.model(net.op("Gather", net.rng.normal(size=(9000, 64)).astype(np.float32), ids)), "model.onnx")
    retile("model.onnx", "out.onnx", "sm8650")
    assert [9000, 2, 32] in [table.dims for table in onnx.load("out.onnx").graph.initializer]
    ((name, expected),) = reference("model.onnx", net.sample).items()
    np.testing.assert_array_equal(reference("out.onnx", net.sample)[name], expected)

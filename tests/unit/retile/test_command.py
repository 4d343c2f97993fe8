"""`npu retile`, unchecked, checked by a stand-in for Qualcomm's compiler, and checked by the real one."""

import json
import shutil
import subprocess
import sys
import tempfile
from hashlib import sha256
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from npu.compiler import retile
from npu.compiler.vendor import qnn
from npu.compiler.vendor.qnn_runner import QnnFailure, QnnRunner
from npu.dialects.target import load_chip
from npu.tools import cli
from support.needs import missing
from support.onnx_graphs import Net, reference, snr_db

RETILE = "retile model.onnx --target sm8650 --vtcm 1MiB --dim batch=1 -o out.onnx"
STAND_IN = """\
#!{python}
import hashlib, json, os, pathlib, signal, sys, time
_, script, model, *options = sys.argv
options = dict(zip(options[::2], options[1::2]))
calls = pathlib.Path("calls")
with calls.open("a") as log:
    print(json.dumps([hashlib.sha256(pathlib.Path(model).read_bytes()).hexdigest(), options]), file=log)
answer = {answers}[: len(calls.read_text().splitlines())][-1]
if isinstance(answer, str):
    exec(answer)
if isinstance(answer, dict):
    usual = dict(ddr_write_bytes=0, spill_bytes=10**6, cpu_nodes=0, partitions=1, cpu_s=1)
    print(json.dumps(usual | dict(ddr_read_bytes=answer.pop("mb") * 10**6) | answer))
"""
REFUSES = f"print('error code 1002', file=sys.stderr); sys.exit({qnn.REFUSED})"
OUT_OF_TIME = "os.kill(os.getpid(), signal.SIGXCPU)"


def stack(size=128, width=32, depth=2):
    net = Net()
    x = net.conv(net.input("x", (1, 3, size, size), declared=("batch", 3, size, size)), 3, width)
    for _ in range(depth):
        x = net.conv(net.op("Relu", x), width, width)
    return net.model(net.conv(x, width, 3, name="y")), net.sample


@pytest.fixture(autouse=True)
def sample(tmp_path, monkeypatch):
    """Enters a folder that holds `model.onnx`."""
    monkeypatch.chdir(tmp_path)
    model, inputs = stack()
    onnx.save(model, "model.onnx")
    return inputs


def npu(line):
    return cli.run(line.split())


def write_stand_in(*answers):
    """A compiler that gives these answers in turn, and then the last again; a number is megabytes of traffic."""
    answers = [{"mb": answer} if isinstance(answer, int) else answer for answer in answers]
    Path("python").write_text(STAND_IN.format(python=sys.executable, answers=answers))
    Path("python").chmod(0o755)


def checked(*answers, options=""):
    write_stand_in(*answers)
    return npu(f"{RETILE} --check-with ./python {options}")


def calls():
    return [json.loads(line) for line in Path("calls").read_text().splitlines()]


def kinds(path):
    return [node.op_type for node in onnx.load(path).graph.node]


def test_unchecked_is_tiled_equal_repeatable_and_says_so(sample, capsys):
    assert npu(RETILE) == 0
    assert "unchecked" in capsys.readouterr().out
    assert kinds("out.onnx").count("Conv") >= 8
    assert snr_db(reference("out.onnx", sample)["y"], reference("model.onnx", sample)["y"]) > 100
    first = Path("out.onnx").read_bytes()
    assert npu(RETILE) == 0
    assert Path("out.onnx").read_bytes() == first


def runs():
    """Each run's mode, and its model as a number that counts the distinct ones."""
    digests = list(dict.fromkeys(digest for digest, _ in calls()))
    return [(digests.index(digest), int(options["--mode"])) for digest, options in calls()]


def test_candidates_run_once_in_the_leaders_mode_and_the_winner_in_both(capsys):
    assert checked(50, 40, 35, 30, 45, 20, 45) == 0
    *screened, last = runs()[4:]
    assert runs()[:4] == [(0, 3), (0, 0), (1, 3), (1, 0)]
    assert screened == [(model, 0) for model in range(2, len(screened) + 2)] and last == (3, 3)
    assert {(options["--soc"], options["--vtcm-mib"]) for _, options in calls()} == {("sm8650", "1")}
    assert sha256(Path("out.onnx").read_bytes()).hexdigest() == calls()[-1][0]
    printed = capsys.readouterr().out
    assert "40.0 MB -> 20.0 MB" in printed and "mode=0" in printed and "unchecked" not in printed


def test_the_winner_is_deployed_in_its_better_mode(capsys):
    assert checked(50, 40, 35, 30, 20, "answer = dict(mb=10 if options['--mode'] == '3' else 45)") == 0
    printed = capsys.readouterr().out
    assert "40.0 MB -> 10.0 MB" in printed and "mode=3" in printed


def test_the_search_ends_when_nothing_spills():
    assert checked(50, 40, {"mb": 5, "spill_bytes": 0}) == 0
    assert len(calls()) == 3


@pytest.mark.parametrize(
    ("took", "options", "limits"), [(1, "", [45, 15]), (20, "", [80, 120]), (20, "--check-timeout 90", [80, 90])]
)
def test_a_run_that_is_far_slower_than_those_before_is_given_up(took, options, limits, capsys):
    answers = 50, {"mb": 40, "cpu_s": took}, {"mb": 30, "cpu_s": 1.5 * took}, OUT_OF_TIME, 45
    assert checked(*answers, options=options) == 0
    assert [int(options["--cpu-seconds"]) for _, options in calls()[2:4]] == limits
    assert {mode for _, mode in runs()[4:]} == {3}
    printed = capsys.readouterr().out
    assert "40.0 MB -> 30.0 MB" in printed and "1 of their runs given up" in printed


def test_the_script_limits_its_own_cpu_time_and_leaves_no_files(tmp_path, monkeypatch):
    Path("onnxruntime.py").write_text("while True: pass")
    Path("temporary").mkdir()
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setenv("TMPDIR", str(tmp_path / "temporary"))
    monkeypatch.setattr(tempfile, "tempdir", None)
    answer = QnnRunner(sys.executable, load_chip("sm8650"), 1)(Path("model.onnx"), 3)
    assert answer == QnnFailure("it took more than 1 s of CPU time", timed_out=True)
    assert not list(Path("temporary").iterdir())


def test_a_run_that_stalls_is_given_up():
    write_stand_in("time.sleep(60)")
    assert QnnRunner("./python", load_chip("sm8650"), 0.01)(Path("model.onnx"), 3).timed_out


@pytest.mark.parametrize(
    "candidate", [40, REFUSES, "os.abort()", {"mb": 1, "cpu_nodes": 1}, {"mb": 1, "partitions": 2}], ids=str
)
def test_the_original_is_kept_unless_it_is_fairly_beaten(candidate, capsys):
    assert checked(50, 40, candidate) == 0
    assert Path("out.onnx").read_bytes() == Path("model.onnx").read_bytes()
    assert "40.0 MB -> 40.0 MB" in capsys.readouterr().out


def test_a_rejected_original_gives_way_to_a_rewrite_that_compiles(capsys):
    assert checked(REFUSES, REFUSES, REFUSES, 20, {"mb": 1, "cpu_nodes": 9}) == 0
    printed = capsys.readouterr().out
    assert "rejected -> 20.0 MB" in printed and "mode=0" in printed and "1002" in printed


@pytest.mark.parametrize(
    ("answers", "options", "message"),
    [
        ([REFUSES], "", "nor does the original: error code 1002"),
        ([OUT_OF_TIME], "", "raise --check-timeout"),
        (["print('hello')"], "", "printed no byte counts"),
        ([], "--check-with ./absent", "cannot run it"),
        ([], f"--check-with {sys.executable}", "lacks onnxruntime_qnn"),
        ([], "--vtcm 1.5MiB", "whole number of MiB"),
        ([], "-o model.onnx", "would replace another file"),
        ([], "--target m1", "m1"),
    ],
)
def test_failures_write_nothing(answers, options, message, capsys):
    before = Path("model.onnx").read_bytes()
    assert checked(*answers, options=options) == 1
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
    if not shutil.which("uv"):
        missing("needs uv, to install onnxruntime-qnn")
    subprocess.run(["uv", "sync", "--quiet", "--script", qnn.__file__], check=True)
    python = subprocess.check_output(["uv", "python", "find", "--script", qnn.__file__], text=True).strip()
    onnx.save(stack(256, width=64, depth=7)[0], "model.onnx")
    result = retile("model.onnx", "out.onnx", "sm8650", vtcm="2MiB", dims={"batch": 1}, check_with=python)
    assert result.bytes_after < result.bytes_before / 2
    assert result.after.cpu_nodes == 0


def test_a_folded_table_gives_the_same_rows():
    net = Net()
    ids = net.op("Cast", net.op("Mul", net.input("x", (2, 9)), np.float32(1000)), to=onnx.TensorProto.INT64)
    onnx.save(net.model(net.op("Gather", net.rng.normal(size=(9000, 64)).astype(np.float32), ids)), "model.onnx")
    retile("model.onnx", "out.onnx", "sm8650")
    assert [9000, 2, 32] in [table.dims for table in onnx.load("out.onnx").graph.initializer]
    ((name, expected),) = reference("model.onnx", net.sample).items()
    np.testing.assert_array_equal(reference("out.onnx", net.sample)[name], expected)

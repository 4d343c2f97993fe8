"""`npu check`, judged by a stand-in for Qualcomm's compiler, and by the real one."""

import json
import subprocess
import sys
from pathlib import Path

import onnx
import pytest

from npu.compiler import check
from npu.compiler.vendor.device_fit import FITS
from npu.tools import cli
from support import case_graphs
from support.needs import shared, vendor_compiler
from support.onnx_graphs import Net, typed
from support.stand_in import OUT_OF_TIME, REFUSES, StandIn

CHAIN = "Relu", "Tanh", "Abs", "Sigmoid", "Neg", "Exp", "Sqrt", "Floor", "Sin", "Ceil"


@pytest.fixture(autouse=True)
def chain(tmp_path, monkeypatch, own_cache):
    """Enters a folder whose `model.onnx` is a chain of nodes, each named after its op."""
    monkeypatch.chdir(tmp_path)
    net = Net()
    x = net.input("x", (1, 8, 16, 16))
    for kind in CHAIN:
        x = net.op(kind, x, name=kind.lower())
    onnx.save(typed(net.model(x), net.sample), "model.onnx")


def checked(rule="answer = {}", options="", status=0):
    StandIn(".", rule)
    assert cli.run(f"check model.onnx --target sm8650 --check-with ./python -o new.json {options}".split()) == status
    return json.loads(Path("new.json").read_text())


def test_bytes_are_the_targets_and_cycles_the_stand_ins(capsys):
    report = checked("answer = dict(mb=7 if soc == 'sm8650' else 9, cycles=2_000_000 if mode else 1_000_000)")
    assert (report["compiles"], report["partitions"], report["mode"]) == (True, 1, 0)
    assert (report["ddr_read_bytes"], report["spill_bytes"], report["estimated_on"]) == (7_000_000, 1_000_000, "sa8255")
    assert report["cycles"] == {"expected": 1_000_000, "lower": 900_000, "upper": 1_100_000}
    time = report["latency_s"]
    assert time["lower"] < time["expected"] == pytest.approx(FITS["sm8650"].seconds(10**6, 9 * 10**6), 1e-3)
    printed = capsys.readouterr().out
    assert "sa8255, standing in" in printed and "modelled by a fit" in printed and "mode 0 is the better" in printed


def test_cpu_nodes_have_the_users_names(capsys):
    assert checked("answer = dict(on_cpu=[['Sin', 'sin_token_7', 'sin']])")["cpu_nodes"] == ["sin"]
    assert "'sin' (Sin)" in capsys.readouterr().out


def test_a_chip_without_a_stand_in_has_no_time(capsys):
    report = checked(options="--target sm8350")
    assert (report["cycles"], report["latency_s"], report["ddr_read_bytes"]) == (None, None, 10**7)
    assert "unknown" in capsys.readouterr().out


def test_a_rejected_model_is_cut_down_to_the_nodes_at_fault(capsys):
    report = checked(f"answer = {{}}\nif count('Sigmoid') and count('Exp'): {REFUSES}", status=1)
    assert not report["compiles"] and report["rejection"]["nodes"] == ["sigmoid", "exp"]
    assert "error code 1002" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("rule", "options", "advice"),
    [(REFUSES, "--target qcm6490", "quantise first"), (OUT_OF_TIME, "", "raise --check-timeout")],
)
def test_a_cause_that_is_no_node_gets_its_own_advice(rule, options, advice):
    rejection = checked(rule, options, status=1)["rejection"]
    assert rejection["nodes"] == [] and advice in rejection["advice"]


def test_explain_finds_the_costly_node_and_its_regions_sum_to_the_whole():
    cycles = f"sum(1000 * count(kind) for kind in {CHAIN}) + 900_000 * count('Exp')"
    report = checked(f"answer = dict(cycles={cycles}, spill_bytes=5000 * count('Abs'))", "--explain")
    regions = report["regions"]
    assert (regions[0]["nodes"], regions[0]["cycles"]) == (["exp"], 901_000)
    assert [x["nodes"] for x in regions if x["spill_bytes"]] == [["abs"]]
    assert sum(x["cycles"] for x in regions) == report["cycles"]["expected"]
    assert sorted(name for x in regions for name in x["nodes"]) == sorted(kind.lower() for kind in CHAIN)


@pytest.mark.parametrize(
    ("answer", "options", "failure"),
    [
        ("cycles=1_010_000", "", None),
        ("cycles=900_000, mb=99", "", None),
        ("cycles=1_030_000", "", "cycles grew by 3.0%, past the tolerance of 2%"),
        ("cycles=1_030_000", "--tolerance 0.05", None),
        ("on_cpu=[['Sin', 'sin', 'sin']]", "", "new on the CPU: 'sin'"),
    ],
)
def test_a_baseline_is_a_gate(answer, options, failure, capsys):
    checked()
    Path("new.json").rename("old.json")
    report = checked(f"answer = dict({answer})", f"--baseline old.json {options}", status=int(bool(failure)))
    printed = capsys.readouterr()
    assert report["baseline"]["regressions"] == [failure] * bool(failure)
    assert "cycles 1.00 ->" in printed.out and (failure or "") in printed.err


def test_a_baseline_that_windows_saved_is_read():
    Path("old.json").write_text(json.dumps(checked()), encoding="utf-16")
    assert checked(options="--baseline old.json")["baseline"]["regressions"] == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--baseline absent.json", "cannot read the baseline"),
        ("--baseline model.onnx", "not the JSON of a check"),
        ("--baseline new.json --vtcm 2MiB", "is for sm8650 at 8 MiB, not sm8650 at 2 MiB"),
        ("--baseline new.json -o new.json", "would replace another file"),
        ("--tolerance 0.1", "give --baseline"),
        ("-o model.onnx", "would replace another file"),
    ],
)
def test_a_wrong_call_is_refused(options, message, capsys):
    checked()
    assert cli.run(f"check model.onnx --target sm8650 --check-with ./python {options}".split()) == 1
    assert message in capsys.readouterr().err


def test_the_figures_are_those_of_an_independent_script():
    vendor_compiler()
    net = Net()
    onnx.save(typed(net.model(net.conv(net.input("x", (1, 32, 64, 64)), 32, 32)), net.sample), "model.onnx")
    report = check("model.onnx", "sa8255").report
    options = f"model.onnx --soc sa8255 --vtcm-mib 8 --mode {report['mode']}".split()
    peer = json.loads(subprocess.check_output([sys.executable, shared("peers/qnn.py"), *options]).splitlines()[-1])
    assert report["cycles"]["expected"] == peer["cycles"] > 0
    assert [report[key] for key in ("ddr_read_bytes", "spill_bytes")] == [peer["ddr_read_bytes"], peer["spill_bytes"]]


def test_the_norm_that_qualcomms_compiler_rejects_is_named():
    vendor_compiler()
    net = Net()
    x = net.op("Tanh", net.op("MatMul", net.input("x", (1, 4, 64)), net.random(64, 64)))
    mean = net.op("ReduceMean", net.op("Pow", x, 2.0, name="square"), [-1], name="mean")
    factor = net.op("Reciprocal", net.op("Sqrt", net.op("Add", mean, 1e-5, name="add"), name="root"), name="inverse")
    y = net.op("Mul", net.random(64), net.op("Mul", x, factor, name="scale"), name="gain")
    onnx.save(typed(net.model(net.op("MatMul", y, net.random(64, 64))), net.sample), "model.onnx")
    rejection = check("model.onnx", "sm8650").report["rejection"]
    assert rejection["nodes"] == ["square", "mean", "add", "root", "inverse", "scale", "gain"]


@pytest.mark.slow
def test_an_upscalers_spills_come_from_its_last_three_nodes():
    vendor_compiler()
    model, _ = case_graphs.upscaler()
    onnx.save(model, "model.onnx")
    report = check("model.onnx", "sm8650", explain=True).report
    worst = max(report["regions"], key=lambda region: region["spill_bytes"])
    assert worst["nodes"] == [node.name for node in model.graph.node[-3:]]
    assert worst["spill_bytes"] > 0.9 * report["spill_bytes"]

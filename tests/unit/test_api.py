"""`compile`, `load` and `Program`, and the report."""

import json
import subprocess
import sys
from html.parser import HTMLParser

import numpy as np
import pytest

from npu.compiler import NpuError, compile, load
from npu.compiler.frontends.models import import_model
from npu.compiler.pipelines import PIPELINES
from npu.compiler.text.modules import write_module
from npu.passes.pipeline import parse_pipeline, run_pipeline
from support.onnx_graphs import Net, reference, snr_db

MARKUP = '<script>alert("x")</script> & é'


@pytest.fixture(scope="module")
def net():
    net = Net()
    x = net.op("Relu", net.conv(net.input("x", (1, 8, 48, 48)), 8, 32))
    net.op("Add", net.conv(x, 32, 32), x, name=MARKUP)
    return net


@pytest.fixture(scope="module")
def model(net):
    return net.model(MARKUP)


@pytest.fixture(scope="module")
def program(net, model):
    return compile(model, "sm8650", vtcm="256KiB", inputs=net.sample)


def test_the_program_agrees_with_onnxruntime_as_closely_as_reported(net, model, program):
    decibels = snr_db(program.run(net.sample)[MARKUP], reference(model, net.sample)[MARKUP])
    assert decibels > 55
    assert program.report["precision_error"] == pytest.approx(10 ** (-decibels / 20), rel=0.2)


def test_the_report_gives_what_the_simulator_counts(net, program):
    counters = program.simulate(net.sample).counters
    assert counters["ddr_read_bytes"] > 0
    assert counters == {key: program.report[key] for key in counters}


def test_the_report_has_the_figures_of_the_model(program):
    report = program.report
    assert (report["target"], report["capacity_bytes"]) == ("sm8650", 256 << 10)
    assert 0 < report["peak_bytes"] <= report["capacity_bytes"]
    assert report["macs"] == 48 * 48 * 9 * 32 * (8 + 32)
    assert report["fits"] == (report["spill_fill_buffer_bytes"] == 0)
    assert report["compulsory_bytes"] <= report["ddr_read_bytes"] + report["ddr_write_bytes"]
    changed = {(change["node"], change["tensor"]) for change in report["precision_changes"]}
    assert {("x", "input"), ("conv0", "weight"), (MARKUP, "activation")} <= changed


def test_a_saved_program_loads_as_it_was(net, program, tmp_path):
    program.save(tmp_path)
    loaded = load(tmp_path)
    assert loaded.report == program.report == json.loads((tmp_path / "report.json").read_text())
    assert (loaded.run(net.sample)[MARKUP] == program.run(net.sample)[MARKUP]).all()


def test_the_page_shows_names_as_text(program, tmp_path):
    program.save(tmp_path)
    tags, texts = set(), []
    parser = HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.add(tag), texts.append
    parser.feed((tmp_path / "report.html").read_text(encoding="utf-8"))
    assert MARKUP in texts
    assert f"{program.report['ddr_read_bytes']:,}" in texts
    assert not tags & {"link", "img"}
    assert 'alert("x")' not in texts


def test_every_stage_can_be_saved_run_and_continued(net, model, program, tmp_path):
    expected = reference(model, net.sample)[MARKUP]
    module = import_model(model, inputs=net.sample).module
    for index, step in enumerate(parse_pipeline(program.pipeline, PIPELINES)):
        run_pipeline(module, [step], verify=True)
        write_module(module, tmp_path / f"{index}.mlir")
        stage = load(tmp_path / f"{index}.mlir")
        assert snr_db(stage.run(net.sample)[MARKUP], expected) > 55, step.name
        module = stage.module
    assert stage.report == program.report | {"model": None, "pipeline": None}


def test_keep_changes_no_type(net, model):
    program = compile(model, "sm8650", precision="keep")
    assert program.report["precision_changes"] == []
    assert snr_db(program.run(net.sample)[MARKUP], reference(model, net.sample)[MARKUP]) > 100


def test_the_summary_says_what_an_old_chip_lacks(model):
    program = compile(model, "sm8350")
    assert program.report["precision_changes"] == []
    assert "sm8350 has no fp16" in program.summary()


def test_a_convolution_that_overflows_fp16_is_right_and_is_reported():
    net = Net()
    y = net.op("Conv", net.input("x", np.full((1, 2, 8, 8), 300, np.float32)), np.full((1, 2, 1, 1), 300, np.float32))
    program = compile(net.model(y), "sm8750", inputs=net.sample)
    assert (program.run(net.sample)[y] == 180000).all()
    assert "node 'conv0' reaches 180000" in program.summary()


def test_progress_names_each_stage_in_order(model):
    calls = []
    compile(model, "sm8650", effort=0, progress=lambda *call: calls.append(call))
    assert [done for _, done, _ in calls] == list(range(calls[0][2]))
    assert (calls[0][0], calls[-1][0]) == ("import", "verify-program")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "sm8560"}, "did you mean"),
        ({"vtcm": "16MiB"}, "more than"),
        ({"precision": "half"}, "native|keep"),
        ({"effort": 7}, "effort"),
        ({"max_error": -1}, "max-error"),
        ({"max_recompute": -1}, "max-recompute"),
        ({"inputs": [np.zeros(3)]}, "dict of arrays"),
        ({"inputs": {"y": np.zeros(3)}}, "no input 'y'"),
        ({"model": b"bytes"}, "ModelProto"),
    ],
)
def test_bad_arguments_are_rejected(model, options, message):
    with pytest.raises(NpuError, match=message):
        compile(**{"model": model, "target": "sm8650", **options})


def test_ir_that_is_not_compiled_has_no_report(model, tmp_path):
    write_module(import_model(model).module, tmp_path / "model.mlir")
    with pytest.raises(NpuError, match="has no report"):
        load(tmp_path / "model.mlir").summary()


def test_importing_the_package_and_the_command_loads_nothing_heavy():
    code = "import sys, npu.compiler, npu.tools.cli as cli; cli.run(['--help']); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "npu.tools.commands.compile" in loaded
    assert not {"numpy", "xdsl", "onnx", "rich"} & set(loaded)

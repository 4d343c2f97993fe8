"""`npu tune`, judged by a stand-in for Qualcomm's compiler, by the real one, and not at all."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest

from npu.compiler import NpuError, tune
from npu.tools import cli
from support.needs import vendor_compiler
from support.onnx_graphs import Net, reference, snr_db, typed
from support.stand_in import OUT_OF_TIME, REFUSES, StandIn

TUNE = "tune model.onnx --target sm8650 --dim batch=1 -o out.onnx --report tune.json"
FASTER = "answer = dict(cycles=700_000)"


def classifier():
    net = Net()
    x = net.input("x", (1, 3, 128, 128), declared=("batch", 3, 128, 128))
    x = net.op("Relu", net.conv(x, 3, 32, 7, strides=[2, 2], name="stem"))
    return typed(net.model(net.conv(x, 32, 32, 1, name="y")), net.sample), net.sample


@pytest.fixture(autouse=True)
def sample(tmp_path, monkeypatch, own_cache):
    """Enters a folder that holds `model.onnx`."""
    monkeypatch.chdir(tmp_path)
    model, inputs = classifier()
    onnx.save(model, "model.onnx")
    return inputs


def judge(rewritten=FASTER, original="answer = {}"):
    return StandIn(".", f"exec({rewritten!r} if count('SpaceToDepth') else {original!r})")


def tuned(options="--check-with ./python"):
    assert cli.run(f"{TUNE} {options}".split()) == 0
    return json.loads(Path("tune.json").read_text())


def kinds():
    return [node.op_type for node in onnx.load("out.onnx").graph.node]


def test_a_gain_is_written_and_accounted_for(sample, capsys):
    judge("answer = dict(cycles=700_000 if mode else 600_000)")
    report = tuned()
    assert [report[side]["cycles"]["expected"] for side in ("before", "after")] == [1_000_000, 600_000]
    assert (report["mode"], report["after"]["estimated_on"]) == (0, "sa8255")
    assert [(x["name"], x["nodes"], x["saved_cycles"]) for x in report["rewrites"]] == [
        ("block-stems", ["stem"], 300_000)
    ]
    printed = capsys.readouterr().out
    assert "1.00 -> 0.60 million" in printed and "block-stems saved 300,000 cycles" in printed
    assert '"htp_graph_finalization_optimization_mode": "0"' in printed
    assert snr_db(reference("out.onnx", sample)["y"], reference("model.onnx", sample)["y"]) > 110


@pytest.mark.parametrize(
    "rewritten",
    [
        "answer = dict(cycles=1_100_000)",
        "answer = dict(cycles=700_000, cycles_lower=950_000)",
        "answer = dict(cycles=700_000, ops_without_cost=15)",
        "answer = dict(cycles=700_000, partitions=2)",
        "answer = dict(cycles=700_000, on_cpu=[['Relu', 'r', 'r']] * (soc == 'sm8650'))",
        f"{FASTER}\nif soc == 'sm8650': {REFUSES}",
        OUT_OF_TIME,
    ],
)
def test_a_gain_that_is_not_sure_or_not_fair_is_left(rewritten):
    judge(rewritten)
    report = tuned()
    assert report["rewrites"] == [] and report["before"] == report["after"]
    assert kinds() == ["Conv", "Relu", "Conv"]


def test_the_figures_describe_the_file_so_its_sizes_are_fixed():
    judge("answer = {}")
    tuned()
    assert onnx.load("out.onnx").graph.input[0].type.tensor_type.shape.dim[0].dim_value == 1


def test_the_originals_better_mode_must_be_beaten():
    judge(original="answer = dict(cycles=1_000_000 if mode else 500_000)")
    assert tuned()["rewrites"] == []


def test_a_rejected_original_gives_way_to_a_rewrite_that_compiles(capsys):
    judge(original=REFUSES)
    report = tuned()
    assert not report["before"]["compiles"] and report["after"]["compiles"]
    assert "rejected -> 0.70 million" in capsys.readouterr().out


def test_an_interrupted_run_writes_nothing_and_is_resumed():
    interrupts = "if os.path.exists('stop') and soc == 'sm8650': raise KeyboardInterrupt"
    stand_in = judge(f"{FASTER}\n{interrupts}")
    Path("stop").touch()
    with pytest.raises(KeyboardInterrupt):
        tune("model.onnx", "out.onnx", "sm8650", dims={"batch": 1}, check_with="./python")
    assert not Path("out.onnx").exists()
    Path("stop").unlink()
    earlier = len(stand_in.calls())
    first = tuned(), Path("out.onnx").read_bytes()
    assert [soc for _, soc, *_ in stand_in.calls()[earlier:]] == ["sm8650"]
    assert (tuned(), Path("out.onnx").read_bytes()) == first and len(stand_in.calls()) == earlier + 1


def test_a_given_executor_takes_every_run():
    class Counting(ThreadPoolExecutor):
        count = 0

        def submit(self, *job):
            self.count += 1
            return super().submit(*job)

    stand_in, stages = judge(), set()
    with Counting(1) as executor:
        options = {"check_with": "./python", "executor": executor, "progress": lambda stage, *_: stages.add(stage)}
        tune("model.onnx", "out.onnx", "sm8650", dims={"batch": 1}, **options)
    assert executor.count == len(stand_in.calls()) and "block-stems: confirming" in stages


def test_equal_sites_are_priced_once():
    def runs(stems):
        net = Net()
        parts = [net.conv(net.input(f"x{at}", (1, 3, 32, 32)), 3, 32, 7, strides=[2, 2]) for at in range(stems)]
        onnx.save(net.model(*parts), "model.onnx")
        stand_in = judge(f"{FASTER} # {stems}")
        assert tune("model.onnx", "out.onnx", "sm8650", check_with="./python").report["rewrites"][0]["sites"] == stems
        return len(stand_in.calls())

    assert runs(2) == runs(6)


def test_a_candidate_gets_a_few_times_as_long_as_the_original_took():
    net = Net()
    x = net.conv(net.input("x", (1, 3, 128, 128), declared=("batch", 3, 128, 128)), 3, 32, 7, strides=[2, 2])
    onnx.save(net.model(net.conv(net.conv(x, 32, 32, 1), 32, 32, 1)), "model.onnx")
    stand_in = judge(original="answer = dict(cpu_s=30)")
    tuned()
    assert {limit for *_, limit in stand_in.calls()} == {300, 120, 15}


def test_without_the_vendors_compiler_there_are_no_figures(sample, capsys):
    report = tuned("-O0 --check-with ./absent")
    assert (report["before"], report["after"], report["rewrites"][0]["saved_cycles"]) == (None, None, None)
    assert "no figures" in capsys.readouterr().out and "SpaceToDepth" in kinds()
    assert snr_db(reference("out.onnx", sample)["y"], reference("model.onnx", sample)["y"]) > 110


def test_a_chip_without_a_stand_in_gets_the_harmless_forms():
    judge()
    report = tuned("--check-with ./python --target sm8350")
    assert report["after"]["cycles"] is None and "SpaceToDepth" in kinds()
    assert "no chip can stand in" in report["notes"][0]


def test_a_bound_input_is_gone():
    net = Net()
    onnx.save(net.model(net.op("Mul", net.input("x", (2, 3)), net.input("gain", np.array(2, np.float32)))), "m.onnx")
    tune("m.onnx", "out.onnx", "sm8650", effort=0, bind={"gain": 3})
    (result,) = reference("out.onnx", {"x": net.sample["x"]}).values()
    np.testing.assert_array_equal(result, 3 * net.sample["x"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--report model.onnx", "would replace another file"),
        ("--report out.onnx", "would replace another file"),
        ("-o model.onnx", "would replace another file"),
        ("--target trn1", "trn1"),
        ("--vtcm 1.5MiB", "whole number of MiB"),
    ],
)
def test_a_refusal_writes_nothing(options, message, capsys):
    assert cli.run(f"{TUNE} {options}".split()) == 1
    assert message in capsys.readouterr().err
    assert [path.name for path in Path().iterdir()] == ["model.onnx"]


def test_an_unknown_objective_is_named():
    with pytest.raises(NpuError, match="did you mean 'latency'"):
        tune("model.onnx", "out.onnx", "sm8650", objective="latancy")


def test_qualcomms_simulator_finds_the_result_faster(sample):
    vendor_compiler()
    report = tuned("")
    before, after = report["before"], report["after"]
    assert after["cycles"]["expected"] < 0.8 * before["cycles"]["expected"]
    assert (after["partitions"], after["cpu_nodes"]) == (1, [])
    assert snr_db(reference("out.onnx", sample)["y"], reference("model.onnx", sample)["y"]) > 110

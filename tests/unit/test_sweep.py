"""`npu sweep`, and the advice that must agree with it."""

import csv
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from textwrap import dedent
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest

from npu.compiler import NpuError, compile, sweep
from npu.compiler.report.sweep_table import format_csv
from npu.compiler.workflows.advice import budgets
from npu.compiler.workflows.sweep import Point
from npu.dialects.sizes import KIB, MIB, format_size
from npu.dialects.target import load_chip
from npu.tools.cli import run
from support.onnx_graphs import Net
from support.spilling import SKIP_BYTES, spilling_net

OPTIONS = {"max_recompute": 0, "effort": 0}


@pytest.fixture(scope="module")
def model():
    return spilling_net("skip").model("sum")


@pytest.fixture
def executor():
    with ThreadPoolExecutor(1) as pool:
        yield pool


def small_chip(folder, size):
    path = folder / "small.toml"
    path.write_text(f'base = "sm8650"\nname = "<small>"\nvtcm_bytes = "{size}"\n')
    return path


def test_the_ladder_of_budgets():
    assert budgets(load_chip("sm8650")) == [int(size * MIB) for size in (1, 1.5, 2, 3, 4, 6, 8)]
    assert budgets(load_chip("qcm6490"), 700 * KIB) == [size * KIB for size in (700, 768, 1024, 1536, 2048)]


def test_the_advised_budget_is_the_smallest_that_the_sweep_finds(model, executor, tmp_path):
    chip = small_chip(tmp_path, "1MiB")
    program = compile(model, chip, vtcm="384KiB", advise=True, **OPTIONS)
    points = sweep(model, [chip], ["384KiB", "512KiB", "768KiB", "1MiB"], executor=executor, **OPTIONS)
    advised = program.report["advice"]["smallest_fitting_bytes"]
    assert not program.report["fits"]
    assert advised == min(point.capacity_bytes for point in points if point.fits) > SKIP_BYTES
    assert f"that fits is {format_size(advised)}" in program.summary()
    assert points[0].spill_bytes == program.report["spill_bytes"]


def test_advice_when_no_budget_fits(model, tmp_path):
    advice = compile(model, small_chip(tmp_path, "768KiB"), precision="keep", advise=True, **OPTIONS).report["advice"]
    assert advice["smallest_fitting_bytes"] is None
    assert "spills with every budget up to all 768 KiB" in advice["sentences"][0]
    assert advice["sentences"][1].startswith("with --precision native it moves")


def test_the_command_writes_a_table_a_csv_and_a_plot(model, tmp_path, capsys):
    onnx.save(model, tmp_path / "model.onnx")
    flags = ["--vtcm", "1MiB,384KiB", "--precision", "native,keep", "-O0", "--max-recompute=0", "-o", str(tmp_path)]
    assert run(["sweep", str(tmp_path / "model.onnx"), f"--target=sm8650,{small_chip(tmp_path, '512k')}", *flags]) == 0
    table = capsys.readouterr().out
    assert "sm8650 native: the smallest that fits is 1 MiB" in table
    assert "<small> keep: none of these budgets fits" in table
    assert "<small> at 1 MiB: the VTCM budget of 1 MiB" in table
    rows = list(csv.DictReader((tmp_path / "sweep.csv").read_text().splitlines()))
    assert [row["fits"] for row in rows if row["precision"] == "native"] == ["False", "True", "False", ""]
    report = compile(model, "sm8650", vtcm="384KiB", **OPTIONS).report
    assert int(rows[0]["ddr_read_bytes"]) == report["ddr_read_bytes"]
    assert float(rows[0]["expected_s"]) == report["latency_s"]["expected"]
    plot = ElementTree.parse(tmp_path / "sweep.svg")
    assert len(plot.findall(".//{*}circle")) == 2 * sum(not row["error"] for row in rows)
    assert "<small> keep" in [text.text for text in plot.findall(".//{*}text")]


def test_a_sample_from_numpy_load_reaches_other_processes(tmp_path):
    net = Net()
    model = net.model(net.op("MatMul", net.input("x", (8, 32)), net.random(32, 32)))
    np.savez(tmp_path / "sample.npz", **net.sample)
    with np.load(tmp_path / "sample.npz") as sample:
        (point,) = sweep(model, ["sm8650"], ["1MiB"], inputs=sample)
    assert 0 < point.precision_error < 0.01


def test_threads_may_prove_at_once(tmp_path):
    """In a process of its own, which has no proof cached yet, and which z3 would bring down."""
    (tmp_path / "kernel.py").write_text(
        "import numpy as np\ndef f(x, w):\n    return x / np.exp(x).sum(1)[:, None] @ w\n"
    )
    script = """
        from concurrent.futures import ThreadPoolExecutor
        from npu.compiler import sweep
        shapes = {"x": (128, 128), "w": (128, 128)}
        points = sweep("kernel.py:f", ["trn1", "trn2"], ["1MiB", "4MiB"], executor=ThreadPoolExecutor(4), shapes=shapes)
        assert [point.fits for point in points] == [True] * 4
    """
    subprocess.run([sys.executable, "-c", dedent(script)], cwd=tmp_path, check=True)


def test_chips_are_told_apart_by_name(model, executor, tmp_path):
    assert len(sweep(model, ["sm8650", "SM8650"], ["1MiB"], executor=executor, **OPTIONS)) == 1
    (tmp_path / "sm8650.toml").write_text('base = "sm8650"\ncores = 2\n')
    with pytest.raises(NpuError, match="are both named 'sm8650'"):
        sweep(model, ["sm8650", tmp_path / "sm8650.toml"], executor=executor)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"targets": []}, "at least one target"),
        ({"targets": "sm8650"}, "are lists"),
        ({"targets": ["sm8560"]}, "did you mean"),
        ({"vtcm": ["lots"]}, "not a size"),
        ({"model": "absent.onnx"}, "nothing compiles: absent.onnx"),
    ],
)
def test_bad_arguments_are_rejected(model, executor, arguments, message):
    with pytest.raises(NpuError, match=message):
        sweep(**{"model": model, "targets": ["sm8650"], **arguments}, executor=executor)


@pytest.mark.parametrize("flag", ["--vtcm=1MiB,,2MiB", "--vtcm=1MiB,big", "--precision=native,half"])
def test_a_bad_list_is_a_wrong_call(flag, capsys):
    assert run(["sweep", "model.onnx", "--target=sm8650", flag]) == 2
    assert flag.partition("=")[0] in capsys.readouterr().err


def test_the_name_of_a_chip_is_not_written_as_a_formula():
    point = Point(*[None] * len(Point._fields))._replace(target="=1+1")
    assert format_csv([point]).splitlines()[1].startswith("'=1+1,")

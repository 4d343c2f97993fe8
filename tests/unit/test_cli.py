"""The `npu` command: its files, messages and exit statuses."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from npu.compiler.storage.arrays import read_arrays, serialize_arrays
from npu.tools import cli, opt
from support.onnx_graphs import Net, reference, snr_db

COMPILE = "compile model.onnx --target sm8650 --vtcm 128KiB --inputs in.npz"
FOLDER = {"program.mlir", "program.safetensors", "report.json", "report.html", "trace.json", "npu-files.json"}


def npu(line):
    return cli.run(line.split())


def process(line, **options):
    return subprocess.run([sys.executable, "-m", "npu.tools.cli", *line.split()], check=False, **options)


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir() if path.is_file()}


@pytest.fixture(autouse=True)
def expected(tmp_path, monkeypatch):
    """Enters a folder that holds `model.onnx` and `in.npz`, and gives onnxruntime's output."""
    monkeypatch.chdir(tmp_path)
    net = Net()
    x = net.input("x", (1, 8, 32, 32), declared=("batch", 8, 32, 32))
    model = net.model(net.op("Sigmoid", net.conv(net.op("Relu", net.conv(x, 8, 32)), 32, 8), name="y"))
    onnx.save(model, "model.onnx")
    np.savez("in.npz", **net.sample)
    return reference(model, net.sample)["y"]


def test_compile_then_run(expected, capsys):
    assert npu(f"{COMPILE} -o out") == 0
    summary = capsys.readouterr()
    assert "128 KiB of VTCM on sm8650" in summary.out and "compulsory" in summary.out and not summary.err
    assert set(contents("out")) == FOLDER
    assert npu("run out --inputs in.npz -o y.npz --counters counters.json") == 0
    assert snr_db(np.load("y.npz")["y"], expected) > 55
    counters, report = (json.loads(Path(name).read_text()) for name in ("counters.json", "out/report.json"))
    assert counters["ddr_write_bytes"] >= expected.nbytes
    assert counters == {key: report[key] for key in counters}


@pytest.mark.parametrize("sizes", ["--inputs in.npz", "--dim batch=1", "--shape x=1x8x32x32"])
def test_import_and_the_reported_pipeline_reproduce_the_program(sizes):
    assert npu(f"compile model.onnx --target sm8650 --vtcm 128KiB -O0 --max-recompute 0.5 {sizes} -o out") == 0
    assert npu(f"import model.onnx {sizes} -o model.mlir") == 0
    pipeline = json.loads(Path("out/report.json").read_text())["pipeline"]
    assert "effort=0 max-recompute=0.5" in pipeline
    assert opt.main(["model.mlir", "--mlir-print-debuginfo", f"--pass-pipeline={pipeline}", "-o", "program.mlir"]) == 0
    for name in ("program.mlir", "program.safetensors"):
        assert contents(".")[name] == contents("out")[name]


def test_imported_ir_runs_and_compiles_as_the_model_does(expected):
    assert npu("import model.onnx --dim batch=1 -o model.mlir") == 0
    assert npu("run model.mlir --inputs in.npz -o y.npz") == 0
    assert snr_db(np.load("y.npz")["y"], expected) > 100
    assert npu(f"{COMPILE} -o first") == npu(f"{COMPILE.replace('.onnx', '.mlir')} -o second") == 0
    assert contents("first") == contents("second")


def test_separate_processes_write_the_same_bytes():
    for seed in "12":
        assert process(f"{COMPILE} -o {seed}", env=os.environ | {"PYTHONHASHSEED": seed}).returncode == 0
    assert contents("1") == contents("2")


def test_an_npz_file_takes_any_name_and_holds_no_time(monkeypatch):
    arrays = {"file": np.arange(6).reshape(2, 3).T, "a/b:0": np.array(1.5, np.float32)}
    Path("a.npz").write_bytes(serialize_arrays(arrays))
    monkeypatch.setattr("time.time", lambda: 1e9)
    assert serialize_arrays(arrays) == Path("a.npz").read_bytes()
    for loaded in (np.load("a.npz"), read_arrays("a.npz")):
        np.testing.assert_equal(dict(loaded), arrays)


def test_a_converted_input_is_mentioned(capsys):
    np.savez("wide.npz", x=np.load("in.npz")["x"].astype(np.float64))
    assert npu("import model.onnx --dim batch=1 -o model.mlir") == npu("run model.mlir --inputs wide.npz -o y.npz") == 0
    assert "converted input 'x' from float64" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("", 2, "COMMAND"),
        ("compile model.onnx -o out", 2, "--target"),
        (f"{COMPILE} -o out --vtcm lots", 2, "not a size"),
        (f"{COMPILE} -o out -O3", 2, "invalid choice"),
        (f"{COMPILE} -o out --max-error nan", 2, "0 or more"),
        (f"{COMPILE} -o out --shape x=1x-2", 2, "ids=1x128"),
        (f"{COMPILE} -o out --dim batch=1 --dim batch=2", 2, "two different values"),
        (f"{COMPILE} -o out --dim batch=2", 1, "make them agree"),
        (f"{COMPILE} -o out --vtcm 16MiB", 1, "usable on sm8650"),
        (f"{COMPILE} -o in.npz", 1, "a file has that name"),
        (f"{COMPILE} -o in.npz/out", 1, "cannot write"),
        ("compile model.onnx --target sm8650 -o out", 1, "--dim batch=1"),
        ("compile absent.onnx --target sm8650 -o out", 1, "absent.onnx: error"),
        ("import model.onnx --inputs absent.npz -o m.mlir", 1, "absent.npz: error: cannot read"),
        ("import model.onnx --inputs model.onnx -o m.mlir", 1, "not an .npz file"),
        ("import model.onnx --inputs short.npz -o m.mlir", 1, "cut short"),
        ("import model.onnx --inputs objects.npz -o m.mlir", 1, "not a plain array"),
        ("import model.onnx --dim batch=1 -o model.onnx", 1, "would replace"),
        ("import model.onnx --dim batch=1 -o absent/m.mlir", 1, "does not exist"),
        ("import model.mlir --dim batch=1 -o m.mlir", 1, "already fixed"),
        ("run model.onnx --inputs in.npz -o y.npz", 1, "not a program"),
        ("run . --inputs in.npz -o y.npz", 1, "not a compile folder"),
        (f"{COMPILE} --output=", 2, "the name is empty"),
        ("run . --inputs in.npz -o program.mlir", 1, "would replace"),
        ("run model.mlir --inputs in.npz -o model.safetensors", 1, "would replace"),
        ("run model.mlir --inputs in.npz -o in.npz", 1, "would replace"),
        ("run model.mlir --inputs in.npz -o y.npz --counters c.json", 1, "moves no bytes"),
    ],
)
def test_a_failure_gives_its_reason_and_writes_nothing(line, status, message, capsys):
    Path("short.npz").write_bytes(Path("in.npz").read_bytes()[:1000])
    np.savez("objects.npz", x=np.array([{}], object))
    assert npu("import model.onnx --dim batch=1 -o model.mlir") == 0
    before = contents(".")
    assert npu(line) == status
    assert message in capsys.readouterr().err
    assert contents(".") == before and not Path("out").exists()


def test_outputs_are_not_written_when_the_counters_cannot_be():
    assert npu(f"{COMPILE} -o out") == 0
    assert npu("run out --inputs in.npz -o y.npz --counters absent/c.json") == 1
    assert not Path("y.npz").exists()


def test_an_interrupted_save_leaves_the_earlier_folder(monkeypatch, capsys):
    def interrupt(array):
        raise KeyboardInterrupt

    assert npu(f"{COMPILE} -o out") == 0
    before = contents("out")
    monkeypatch.setattr("npu.compiler.storage.weights.raw_bytes", interrupt)
    assert npu(f"{COMPILE} -O0 -o out") == 130
    assert contents("out") == before and not capsys.readouterr().err


def test_a_terminal_sees_progress(monkeypatch, capsys):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    assert npu(f"{COMPILE} -o out") == 0
    assert "writing" in capsys.readouterr().err


def test_targets_and_version(capsys):
    assert npu("targets") == npu("--version") == 0
    lines = capsys.readouterr().out.splitlines()
    has_fp16 = {line.split()[0]: "f16" in line for line in lines}
    assert has_fp16["sm8650"] and not has_fp16["sm8350"]
    assert lines[-1].startswith("npu 0.")


@pytest.mark.parametrize(
    "line",
    [
        "compile absent.onnx --target sm8650 -o in.npz",
        "sweep absent.onnx --target sm8650 -o in.npz/deeper",
        "superopt absent.py:f --target trn1 -o in.npz",
        "retile absent.onnx --target sm8650 -o absent/out.onnx",
        "run absent --inputs in.npz -o .",
        "pack absent.csv --capacity 1M -o absent/out.csv",
    ],
)
def test_a_bad_output_is_refused_before_the_work(line, capsys):
    assert npu(line) == 1
    assert "cannot write" in capsys.readouterr().err


def test_a_bf16_output_can_be_loaded(capsys):
    Path("K.PY").write_text("def f(x):\n    return -x\n")
    np.savez("x.npz", x=np.float32([1.5, -2]))
    assert npu("import K.PY:f --shape x=2 --dtype bfloat16 -o k.mlir") == npu("run k.mlir --inputs x.npz -o y.npz") == 0
    assert np.load("y.npz")["out"].tolist() == [-1.5, 2] and "as float32" in capsys.readouterr().err


def test_files_as_powershell_saves_them():
    assert npu("import model.onnx --dim batch=1 -o M.MLIR") == 0
    Path("M.MLIR").write_text(Path("M.MLIR").read_text(), encoding="utf-16", newline="\r\n")
    Path("chip.toml").write_text('base = "sm8650"\nvtcm_bytes = "1 MB"\n', encoding="utf-16", newline="\r\n")
    assert npu("compile M.MLIR --target chip.toml -o out") == 0
    assert json.loads(Path("out/report.json").read_text())["capacity_bytes"] == 1 << 20


@pytest.mark.parametrize(("flags", "nearest"), [("--taget m1", "--target"), ("--target m1 --vtmc=2M", "--vtcm")])
def test_a_misspelt_flag(flags, nearest, capsys):
    assert npu(f"compile model.onnx {flags} -o out") == 2
    assert f"did you mean '{nearest}'?" in capsys.readouterr().err

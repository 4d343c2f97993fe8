"""What a release stored still opens whole and runs, and what it offered is still there. `record.py` wrote the files."""

import json
import re
import shutil
import tomllib
from pathlib import Path

import numpy as np
import pytest

from npu.compiler import compile, load
from npu.compiler.text.modules import parse_module, print_module
from npu.dialects.context import NpuContext
from npu.dialects.target import load_target
from npu.tools import cli, opt
from support.onnx_graphs import run_nn, snr_db
from support.surface import key_paths, surface

HERE = Path(__file__).parent
LEAST_DB = {"hexagon": 55, "ane": 55, "trainium": 100}


def saved(pattern):
    paths = sorted(HERE.glob(pattern))
    assert paths, pattern
    return pytest.mark.parametrize("path", paths, ids=lambda path: path.relative_to(HERE).as_posix())


def assert_runs_right(program, family, tmp_path):
    """The expected values are onnxruntime's."""
    assert cli.run(["run", str(program), "--inputs", str(family / "inputs.npz"), "-o", str(tmp_path / "y.npz")]) == 0
    assert snr_db(np.load(tmp_path / "y.npz")["y"], np.load(family / "expected.npz")["y"]) >= LEAST_DB[family.name]


KERNEL_KEYWORDS = {"argument", "results", "first", "later", "sums"}
"""Of an NKI kernel in format version 1. Ops now say the same."""


def words(text):
    """Names, numbers and strings, but not the names of values, which may be given afresh."""
    return {word.strip('"') for word in re.findall(r'"[^"\n]*"|\w+', re.sub(r"[%^]\w+", "", text))}


@saved("*/surface.txt")
def test_the_surface_is_still_there(path):
    assert set(path.read_text().splitlines()) - surface() == set()


@saved("*/tutorial.py.txt")
def test_the_pass_of_the_tutorial_still_works(path):
    names = {"__name__": "builtins"}
    exec(path.read_text(), names)
    module = parse_module("""func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
      %four = nn.constant 4.0 : tensor<f32>
      %y = nn.div %x, %four : tensor<2xf32>
      func.return %y : tensor<2xf32>
    }""")
    names["DivideToMultiply"]().apply(NpuContext(), module)
    assert "nn.div" not in print_module(module)
    (y,) = run_nn(module, {"input0": np.array([2, 8], np.float32)}).values()
    assert y.tolist() == [0.5, 2]


@saved("*/*/*.mlir")
def test_ir_runs(path, tmp_path):
    assert_runs_right(path, path.parent, tmp_path)


@saved("*/*/*.generic.mlir")
def test_ir_opens_whole_and_the_same_from_both_forms(path, tmp_path):
    custom, output = path.with_name(path.name.replace(".generic", "")), tmp_path / "out.mlir"
    texts = []
    for source in (custom, path):
        assert opt.main([str(source), "--mlir-print-debuginfo", "-o", str(output)]) == 0
        texts.append(output.read_text())
    assert texts[0] == texts[1]
    assert words(custom.read_text()) - words(texts[0]) <= KERNEL_KEYWORDS
    assert_runs_right(output, path.parent, tmp_path)


@saved("*/*/compiled")
def test_a_compile_folder_runs_and_reports(path, tmp_path):
    assert_runs_right(path, path.parent, tmp_path)
    stored, report = json.loads((path / "report.json").read_text()), load(path).report
    assert key_paths(stored) - key_paths(report) == set()
    for key in ("target", "pipeline", "fits", "peak_bytes", "ddr_read_bytes", "ddr_write_bytes", "macs"):
        assert report[key] == stored[key], key


@saved("*/*/compiled")
def test_compiling_over_a_compile_folder_gives_its_files_and_keys(path, tmp_path):
    stored, family = json.loads((path / "report.json").read_text()), path.parent
    folder = shutil.copytree(path, tmp_path / "compiled")
    compile(family / "model.onnx", stored["target"], inputs=family / "inputs.npz").save(folder)
    assert {file.name for file in path.iterdir()} <= {file.name for file in folder.iterdir()}
    assert key_paths(stored) - key_paths(json.loads((folder / "report.json").read_text())) == set()
    assert_runs_right(folder, family, tmp_path)


@saved("*/*/compiled")
def test_the_pipeline_in_a_report_compiles_the_imported_model(path, tmp_path):
    pipeline, output = json.loads((path / "report.json").read_text())["pipeline"], tmp_path / "out.mlir"
    assert opt.main([str(path.parent / "model.mlir"), f"--pass-pipeline={pipeline}", "-o", str(output)]) == 0
    assert_runs_right(output, path.parent, tmp_path)


@saved("*/*/*.toml")
def test_a_chip_file_opens_whole(path):
    figures, table = load_target(path).figures(), tomllib.loads(path.read_text())
    assert figures["family"] == path.parent.name
    for key, value in table.items():
        flat = {f"{key}.{inner}": value[inner] for inner in value} if isinstance(value, dict) else {key: value}
        for name in flat.keys() - {"base", "family"}:
            if isinstance(flat[name], list):
                assert set(figures[name]) == set(flat[name])
            else:
                assert figures[name] == type(load_target(path)).number(name, flat[name])

"""Other packages add to the compiler through xDSL's entry point."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from unittest.mock import patch

import numpy as np
import onnx.parser
import pytest

from npu.compiler import compile
from npu.compiler.storage import cache
from npu.dialects import nn, universes
from npu.tools.opt import main
from support.needs import ROOT, missing

HEADER = """
from dataclasses import dataclass, field
from xdsl.ir import Dialect
from xdsl.irdl import IRDLOperation, irdl_op_definition
from xdsl.passes import ModulePass
from xdsl.universe import Universe
from xdsl.utils.exceptions import DiagnosticException
from npu.compiler.plugin import *
from npu.dialects import nn

@irdl_op_definition
class Mark(IRDLOperation):
    name = "toy.mark"

@dataclass(frozen=True)
class AddMarks(ModulePass):
    name = "add-marks"
    count: int = 1
    unused: tuple[int, ...] = field(default_factory=tuple)

    def apply(self, ctx, op):
        if self.count < 0:
            raise DiagnosticException("count is negative")
        op.body.block.add_ops(Mark() for _ in range(self.count * self.count // self.count))
"""


def test_the_example_installs_and_passes_its_tests(tmp_path):
    if not shutil.which("uv"):
        missing("needs uv")
    example = shutil.copytree(ROOT / "examples" / "plugin", tmp_path / "plugin")
    install = ["uv", "pip", "install", "--quiet", "--python", sys.executable, "--target", tmp_path / "site", example]
    subprocess.run(install, check=True)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = {**os.environ, "PATH": path, "PYTHONPATH": str(tmp_path / "site")}
    subprocess.run([sys.executable, "-m", "pytest", "-q"], cwd=example / "tests", env=environment, check=True)


@pytest.fixture
def install(tmp_path, monkeypatch):
    def forget():
        for cached in universes.plugin_points, universes.universes, cache._version:
            cached.cache_clear()

    def install(source, name="toy"):
        (tmp_path / f"{name}.py").write_text(HEADER + source)
        (info := tmp_path / f"{name}-1.dist-info").mkdir(exist_ok=True)
        (info / "METADATA").write_text(f"Name: {name}\nVersion: 1\n")
        (info / "entry_points.txt").write_text(f"[xdsl.universe]\n{name} = {name}:IT\n")
        monkeypatch.syspath_prepend(tmp_path)
        forget()

    with patch.dict(nn.OPERATORS):
        yield install
    for name in "toy", "other":
        sys.modules.pop(name, None)
    forget()


@pytest.fixture
def opt(tmp_path, capsys):
    def opt(*flags, text=""):
        (tmp_path / "in.mlir").write_text(text)
        status = main([str(tmp_path / "in.mlir"), *flags])
        return status, "".join(capsys.readouterr())

    return opt


def test_a_plain_universe_is_found(install, opt):
    dialects = "{'toy': lambda: Dialect('toy', [Mark])}"
    install(f"IT = Universe(all_dialects={dialects}, all_passes={{'add-marks': lambda: AddMarks}})")
    status, text = opt("--add-marks=count=2", text='"toy.mark"() : () -> ()')
    assert (status, text.count("toy.mark")) == (0, 3)
    assert "count=<integer> (default 1)" in opt("--list-passes")[1]
    assert ",toy," in opt("--show-dialects")[1]


def test_a_failing_pass_is_not_our_fault(install, opt):
    install("IT = Plugin(passes=[AddMarks])")
    assert "the pass add-marks failed: count is negative" in opt("--add-marks=count=-1")[1]
    status, text = opt("--add-marks=count=0")
    assert status == 1 and "ZeroDivisionError" in text and "a fault in the plug-in toy" in text


@pytest.mark.parametrize(
    ("place", "options", "expected"),
    [
        ("before='calibrate'", "", "add-marks{count=3},calibrate"),
        ("after='calibrate'", "", "calibrate,add-marks{count=3}"),
        ("after='calibrate'", "precision=keep", None),
    ],
)
def test_places(place, options, expected, install, opt):
    install(f"IT = Plugin(places=[Place(AddMarks(3), 'hexagon-pipeline', {place})])")
    text = opt(f"--hexagon-pipeline={options}", "--dump-pass-pipeline")[1]
    assert expected in text if expected else "inline" in text and "add-marks" not in text
    assert "add-marks" not in opt("--ane-pipeline", "--dump-pass-pipeline")[1]


@pytest.mark.parametrize("flag", ["--hexagon-pipeline", "--list-passes", "--show-dialects"])
def test_a_plugin_that_does_not_load_is_named(flag, install, opt):
    install("import absent_module")
    status, text = opt(flag)
    assert status and "the plug-in 'toy' cannot be loaded: ModuleNotFoundError" in text and "uninstall toy" in text
    assert "internal error" not in text


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("IT = 3", "toy:IT is not a Plugin"),
        ("IT = Plugin(dialects=[Dialect('tile')])", "npu-opt and the plug-in 'toy' both have the dialect 'tile'"),
        ("AddMarks.name = 'im2col'; IT = Plugin(passes=[AddMarks])", "both have the pass 'im2col'"),
        ("IT = Plugin(ops=[type('Mine', (nn.Elementwise,), {'name': 'relu'})])", "an op 'nn.relu' already"),
        ("IT = Plugin(forms=[AddMarks])", "forms= takes instances"),
        ("IT = Plugin(places=[Place(AddMarks(), 'hexagon-pipeline')])", "one of before= and after="),
        ("IT = Plugin(places=[Place(AddMarks(), 'hexagon-pipe', after='x')])", "did you mean 'hexagon-pipeline'"),
        ("IT = Plugin(places=[Place(AddMarks(), 'hexagon-pipeline', after='inlin')])", "did you mean 'inline'"),
    ],
)
def test_mistakes(source, cause, install, opt):
    install(source)
    status, text = opt("--hexagon-pipeline", "--canonicalize")
    assert status and cause in text and "'toy'" in text


def test_two_plugins_cannot_share_a_name(install, opt):
    for name in "toy", "other":
        install("IT = Plugin(passes=[AddMarks])", name)
    assert "the plug-in 'other' and the plug-in 'toy' both have the pass" in opt("--add-marks")[1]


def test_a_converter_replaces_ours_and_needs_no_annotations(install):
    install("IT = Plugin(converters={'Elu': lambda x, alpha=1.0: x * alpha})")
    text = '<ir_version: 10, opset_import: ["" : 20]> g (float[4] x) => (float[4] y) { y = Elu<alpha = 3.0>(x) }'
    y = compile(onnx.parser.parse_model(text), "sm8650").run({"x": np.float32([1, 2, 3, 4])})["y"]
    assert y.tolist() == [3, 6, 9, 12]


def test_an_edited_plugin_does_not_get_cached_kernels(install, tmp_path):
    folders = set()
    for source in "IT = Plugin()", "IT = Plugin(passes=[AddMarks])":
        install(source)
        folders.add(cache.KernelCache(tmp_path).folder)
    assert len(folders) == 2

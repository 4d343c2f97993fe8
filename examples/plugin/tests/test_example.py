import subprocess
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import pytest
from onnx.reference import ReferenceEvaluator

from npu.compiler import compile, load, tune

X = np.linspace(-9, 9, 256, dtype=np.float32).reshape(8, 32)


def model(nodes):
    header = '<ir_version: 10, opset_import: ["" : 20, "com.example" : 1]>'
    return onnx.parser.parse_model(f"{header} g (float[8, 32] x) => (float[8, 32] y) {{ {nodes} }}")


@pytest.mark.parametrize("chip", ["sm8650", "m1", "trn1"])
def test_the_op_compiles_for_every_family(chip, tmp_path):
    compile(model("y = com.example.Squareplus<b = 2.0>(x)"), chip).save(tmp_path / "out")
    y = load(tmp_path / "out").run({"x": X})["y"]
    np.testing.assert_allclose(y, (X + np.sqrt(X * X + 2)) / 2, atol=0.02)


def test_the_pass_runs_in_a_compile():
    stages = []
    compile(model("y = Relu(x)"), "sm8650", progress=lambda stage, done, total: stages.append(stage))
    assert stages[stages.index("fold-affine") - 1] == "divide-to-multiply"


def test_tune_applies_the_form(tmp_path):
    onnx.save(model("four = Constant<value_float = 4.0>() y = Pow(x, four)"), tmp_path / "model.onnx")
    tuning = tune(tmp_path / "model.onnx", tmp_path / "tuned.onnx", "sm8650", effort=0)
    assert [rewrite["name"] for rewrite in tuning.report["rewrites"]] == ["multiply-powers"]
    (y,) = ReferenceEvaluator(str(tmp_path / "tuned.onnx")).run(None, {"x": X})
    np.testing.assert_allclose(y, X**4, rtol=1e-6)


def test_lit(tmp_path):
    subprocess.run(["lit", "--verbose", "--workers=1", f"--param=output={tmp_path}", Path(__file__).parent], check=True)

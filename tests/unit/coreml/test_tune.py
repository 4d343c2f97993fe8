"""`npu tune` for the Neural Engine, on packages that coremltools writes and reads."""

import json
from pathlib import Path

import numpy as np
import pytest

from npu.compiler import NpuError, compile, tune
from npu.tools import cli
from support import coreml
from support.coreml import IN, OUT, halves
from support.onnx_graphs import snr_db

WEIGHTS = halves(4096, 2048, scale=2048**-0.5, seed=1)
SAMPLE = {"x": halves(4, 2048)}


def kinds(path):
    return [op.type for op in coreml.operations(path) if op.type != "const"]


def test_a_stalling_transfer_is_split_and_stays_split(capsys):
    coreml.save(IN, lambda mb, x: mb.linear(x=x, weight=WEIGHTS, name="y"), SAMPLE)
    np.savez("sample.npz", **SAMPLE)
    assert cli.run(f"tune {IN} --target m3 --inputs sample.npz -o {OUT} --report tune.json".split()) == 0
    report = json.loads(Path("tune.json").read_text())
    assert report["stalling_transfers"] == {"before": ["y"], "after": []} and report["rewrites"][0]["saved_s"] > 0
    assert "Neither model has been run on a Mac" in capsys.readouterr().out
    coreml.assert_complete(OUT)
    assert snr_db(coreml.run(OUT, SAMPLE)["y"], SAMPLE["x"].astype(np.float32) @ WEIGHTS.T.astype(np.float32)) > 55
    passed = coreml.after_default_passes(OUT, Path("passed.mlpackage"))
    assert tune(passed, "again.mlpackage", "m3").report["stalling_transfers"]["before"] == []
    assert "tuned.mlpackage" in Path("tuned.time.py").read_text()


def test_state_and_ops_that_cannot_be_imported_stay():
    def body(mb, x, state):
        total = mb.coreml_update_state(state=state, value=mb.add(x=mb.read_state(input=state), y=x))
        return mb.add(x=total, y=mb.random_normal(shape=np.int32([2, 8]), mean=np.float16(0), stddev=np.float16(1)))

    coreml.save(IN, body, {"x": halves(2, 8)}, {"total": halves(2, 8)})
    assert tune(IN, OUT, "m1").report["rewrites"] == []
    assert coreml.operations(OUT) == coreml.operations(IN) and "random_normal" in kinds(OUT)
    with pytest.raises(NpuError, match="random_normal"):
        compile(IN, "m1")


def test_a_package_is_a_model_for_the_other_commands():
    weights, x = halves(8, 16, seed=1), halves(2, 16)
    coreml.save(IN, lambda mb, x: mb.relu(x=mb.linear(x=x, weight=weights), name="y"), {"x": x})
    assert snr_db(compile(IN, "sm8650").run({"x": x})["y"], np.maximum(x @ weights.T, 0)) > 55


@pytest.mark.parametrize(("output", "message"), [("tuned.onnx", "ends in .mlpackage"), (IN, "would replace")])
def test_a_wrong_output_is_refused(output, message):
    coreml.save(IN, lambda mb, x: mb.relu(x=x), {"x": halves(2, 8)})
    with pytest.raises(NpuError, match=message):
        tune(IN, output, "m1")
    assert list(Path().iterdir()) == [IN]

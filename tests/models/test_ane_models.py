"""Whole models on the Neural Engine, run from their bytes."""

import pytest

from npu.compiler import compile, load
from support.onnx_graphs import snr_db
from support.reference_models import NEEDS_TORCH, reference_model

LEAST_DB = {"minilm": 40, "unet": 55, "resnet50": 55, "resnet50-qdq": 33, "vit": 45}
HOST_STEPS = {"look-up", "integer preparation", "input conversion", "output conversion"}


@pytest.mark.parametrize("name", [pytest.param(x, marks=[pytest.mark.slow] * (x in NEEDS_TORCH)) for x in LEAST_DB])
def test_reference_models(name, tmp_path):
    path, inputs, expected = reference_model(name)
    program = compile(path, "m1", shapes={key: array.shape for key, array in inputs.items()})
    program.save(tmp_path)
    result = load(tmp_path).simulate(inputs)
    assert min(snr_db(result.outputs[key], wanted) for key, wanted in expected.items()) >= LEAST_DB[name]
    assert result.counters == {key: program.report[key] for key in result.counters}
    assert {entry["step"] for entry in program.report["host_steps"]} <= HOST_STEPS
    assert not result.notes

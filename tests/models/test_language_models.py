"""The patterns in the reference models, and what they do for SmolLM2."""

import pytest

from npu.compiler import compile
from support.compiled import MIB, checked, traffic
from support.onnx_graphs import snr_db
from support.reference_models import reference_model

NONE = {"attention": 0, "kv_cache": 0, "moe": 0, "rope": 0}
LEAST_DB = 45


@pytest.mark.parametrize(
    ("name", "sites"),
    [
        ("minilm", 6),
        pytest.param("vit", 12, marks=pytest.mark.slow),
        pytest.param("resnet50", 0, marks=pytest.mark.slow),
    ],
)
def test_attention_sites(name, sites):
    path, inputs, _ = reference_model(name)
    program = compile(path, "sm8650", shapes={key: array.shape for key, array in inputs.items()})
    assert program.report["patterns"] == NONE | {"attention": sites}


@pytest.mark.slow
@pytest.mark.parametrize("mib", [2, 8])
@pytest.mark.parametrize(("name", "caches"), [("smollm-prefill", 0), ("smollm-decode", 60)])
def test_smollm(name, caches, mib):
    path, inputs, expected = reference_model(name)
    program = checked(path, inputs, expected=expected, vtcm=mib * MIB, least_db=LEAST_DB)
    assert program.report["patterns"] == NONE | {"attention": 30, "rope": 60, "kv_cache": caches}
    assert traffic(program.report) <= 1.05 * program.report["compulsory_bytes"]
    actual = program.run(inputs)
    assert actual["logits"].argmax() == expected["logits"].argmax()
    # The old part of a cache is exact, and would hide an error in the new.
    for cache in set(expected) - {"logits"}:
        assert snr_db(actual[cache][:, :, -1], expected[cache][:, :, -1]) >= LEAST_DB, cache

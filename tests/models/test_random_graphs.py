"""Seeded random graphs through the whole Hexagon pipeline, on chips small enough to force tiling and spills."""

import numpy as np
import pytest

from npu.compiler.pipelines import PIPELINES
from npu.compiler.simulate import run
from npu.dialects import facts
from npu.passes.pipeline import parse_pipeline, run_pipeline
from support.compiled import LEAST_DB
from support.random_graphs import random_graph, signal_to_error_db

CAPACITIES = ("64KiB", "96KiB", "128KiB", "256KiB", "512KiB")


@pytest.mark.parametrize("seed", [*range(60), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(60, 600))])
def test_values_survive_the_pipeline(seed):
    module, inputs = random_graph(seed, np.uint8 if seed % 7 == 6 else np.float32)
    expected = run(module, inputs).outputs
    precision = "keep" if seed % 4 == 3 else "native"
    pipeline = f"hexagon-pipeline{{vtcm={CAPACITIES[seed % 5]} precision={precision}}}"
    run_pipeline(module, parse_pipeline(pipeline, PIPELINES), verify=True)
    result = run(module, inputs)
    for name, wanted in expected.items():
        assert signal_to_error_db(wanted, result.outputs[name]) >= LEAST_DB[precision]
    moved = result.counters["ddr_read_bytes"] + result.counters["ddr_write_bytes"]
    assert moved >= facts.recall(module, "compulsory_bytes")
    warned = any("--max-recompute" in warning for warning in facts.recall(module, "warnings", []))
    assert warned == (facts.recall(module, "recomputed_macs") > 0.25 * facts.recall(module, "macs"))

"""The first seeds of `benchmarks/random_graphs.py`, some deeper graphs, and proof that the check can fail."""

from dataclasses import replace

import numpy as np
import pytest

from npu.compiler.program import Program
from npu.dialects import nn
from npu.passes.ane.dequantize import _Rewriter
from npu.passes.nki.codegen import nests
from support.random_graphs.trials import FAMILIES, Graph, attempt, diagnose, trial_of

SEEDS = {"hexagon": 30, "ane": 30, "trainium": 30}
KINDS = ("cnn", "transformer", "algebra")


@pytest.mark.parametrize("family", FAMILIES)
def test_small_graphs_are_right_and_many_spill(family, tmp_path):
    outcomes = {seed: attempt(trial_of(family, seed)) for seed in range(SEEDS[family])}
    for seed, outcome in outcomes.items():
        assert outcome.verdict != "wrong", f"{outcome.cause}\n{diagnose(trial_of(family, seed), tmp_path)}"
    refusals = [outcome.cause for outcome in outcomes.values() if outcome.verdict == "refused"]
    assert len(refusals) <= 1 and all(" fit" in cause for cause in refusals), refusals
    assert sum(outcome.spilled for outcome in outcomes.values()) >= len(outcomes) / 3


@pytest.mark.parametrize("seed", [*range(9), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(9, 300))])
@pytest.mark.parametrize("family", ["hexagon", "ane"])
def test_deep_graphs(family, seed):
    vtcm = ("96KiB", "128KiB", "256KiB", "512KiB")[seed % 4]
    outcome = attempt(trial_of(family, seed)._replace(graph=Graph(KINDS[seed % 3], 8, 1), vtcm=vtcm))
    assert outcome.verdict == "right", outcome.cause


@pytest.mark.parametrize("seed", [*range(5), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(5, 30))])
@pytest.mark.parametrize("family", FAMILIES)
def test_no_pass_changes_a_value(family, seed, tmp_path):
    assert diagnose(trial_of(family, seed), tmp_path).startswith("no pass changes a value")


def test_values_that_trainium_shares_without_their_axes_are_caught(monkeypatch, tmp_path):
    """A sum of a square's rows then stands in for the sum of its columns."""

    def shared(binder, value):
        return binder.values.setdefault((value.operator, value.operands), value)

    monkeypatch.setattr(nests._Binder, "_shared", shared)
    nests.bind.cache_clear()
    try:
        trials = (trial_of("trainium", seed) for seed in range(SEEDS["trainium"]))
        wrong = next(trial for trial in trials if "is off by" in attempt(trial).cause)
        assert "select-variant changed the value" in diagnose(wrong, tmp_path)
    finally:
        nests.bind.cache_clear()


@pytest.mark.parametrize(
    ("family", "precision", "share"),
    [("hexagon", "keep", 1e-4), ("hexagon", "native", 0.02), ("ane", "native", 0.05), ("trainium", "keep", 1e-4)],
)
def test_one_element_that_is_slightly_off_is_caught(family, precision, share, monkeypatch):
    def simulate(program, inputs, simulate=Program.simulate):
        result = simulate(program, inputs)
        y = result.outputs["y0"] = result.outputs["y0"].copy()
        y.flat[y.size // 2] += share * np.abs(y).max()
        return result

    trial = trial_of(family, 1)._replace(graph=Graph("matrices", 2, 1), precision=precision)
    assert attempt(trial).verdict == "right"
    monkeypatch.setattr(Program, "simulate", simulate)
    assert "y0 is off by" in attempt(trial).cause


def test_a_wrong_zero_point_on_the_neural_engine_is_caught(monkeypatch):
    """It is off by about one level, which is no more than the rounding that this back end leaves out."""

    def shifted(rewriter, op, operator, product=_Rewriter._product):
        return product(rewriter, op, replace(operator, zero_points=(operator.zero_points[0] + 1, 0)))

    trial = trial_of("ane", 0)._replace(graph=Graph("cnn", 3, 0.25, "int8"))
    assert attempt(trial).verdict == "right"
    monkeypatch.setattr(_Rewriter, "_product", shifted)
    assert "is off by" in attempt(trial).cause


def test_a_fault_that_the_compiler_and_its_simulator_share_is_caught(monkeypatch):
    """Only a reference from outside can tell that our own definition of an op is wrong."""
    trial = trial_of("hexagon", 0)._replace(graph=Graph("transformer", 2, 0.7))
    assert attempt(trial).verdict == "right"
    product = nn.MatMul.compute
    monkeypatch.setattr(nn.MatMul, "compute", lambda *operands: product(*operands) * 1.01)
    assert attempt(trial).verdict == "wrong"

"""The estimator against published device timings, and the latency objective on reference models."""

from importlib import import_module

import pytest

from npu.compiler import compile
from npu.dialects.target import load_chip
from npu.passes.hexagon.latency import time_steps
from support.needs import ROOT, shared
from support.reference_models import reference_model


@pytest.fixture
def benchmark(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return import_module("latency")


def test_the_chips_files_give_the_times_of_the_small_networks(benchmark, tmp_path):
    """These rows were part of the fit, so this only shows that the files and the model still belong together."""
    heading, *lines = shared("hexagon/latencies.csv").read_text().splitlines()
    small = [line for line in lines if line.startswith(("squeezenet", "mobilenet", "resnet18"))]
    (tmp_path / "small.csv").write_text("\n".join([heading, *small]))
    rows = benchmark.read_rows(tmp_path / "small.csv", None)
    score = benchmark.score(rows, [time_steps(row.steps, load_chip(row.chip).speeds) for row in rows])
    assert score.mean_error < 0.2 and score.worst_factor < 1.5


@pytest.mark.slow
def test_models_that_the_fit_has_not_seen(benchmark):
    """The range holds 74% of the rows, short of the aim of 80%. If the count changes, so must docs/latency.md."""
    rows = benchmark.read_rows(shared("hexagon/latencies.csv"), None)
    score = benchmark.score(rows, benchmark.held_out(rows, benchmark.Fit()))
    assert score.mean_error <= 0.25 and score.worst_factor <= 2
    assert (score.in_range, len(rows)) == (34, 46)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["gated", "vit"])
def test_the_latency_objective_is_faster(name):
    path = reference_model(name)[0]
    frugal, fast = (compile(path, "sm8650", objective=each).report["latency_s"] for each in ("bytes", "latency"))
    assert fast["expected"] < frugal["expected"]

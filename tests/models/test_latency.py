"""The estimator against published device timings, and the latency objective on reference models."""

from importlib import import_module

import pytest

from npu.compiler import compile
from npu.dialects.target import load_chip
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
    rows = benchmark.compile_rows(benchmark.read_table(tmp_path / "small.csv"))
    score = benchmark.score(rows, [row.timed(load_chip(row.chip).speeds) for row in rows])
    assert score.mean_error < 0.2 and score.worst_factor < 1.5


@pytest.mark.slow
def test_models_that_the_fit_has_not_seen(benchmark):
    rows = benchmark.compile_rows(benchmark.read_table(shared("hexagon/latencies.csv")))
    score = benchmark.score(rows, benchmark.held_out(rows, benchmark.Fit()))
    assert score.mean_error <= 0.25 and score.worst_factor <= 2
    assert len(rows) == 46 and score.in_range >= 0.8 * len(rows)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["gated", "vit"])
def test_the_latency_objective_is_faster(name):
    path = reference_model(name)[0]
    frugal, fast = (compile(path, "sm8650", objective=each).report["latency_s"] for each in ("bytes", "latency"))
    assert fast["expected"] < frugal["expected"]

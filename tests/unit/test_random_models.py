"""The random models have what it takes to find a wrong match."""

from collections import Counter, defaultdict
from statistics import mean

import numpy as np
import onnx
import pytest

from npu.compiler.frontends.onnx import import_onnx
from support.onnx_graphs import Net, op_names, reference
from support.random_graphs import KINDS, random_model
from support.random_graphs.tolerance import is_nearer_to_float64
from support.random_graphs.trials import trial_of


@pytest.mark.parametrize(("kind", "dtype"), [*((kind, "float32") for kind in KINDS), ("cnn", "int8")])
def test_a_seed_fixes_a_valid_model_with_no_dead_nodes(kind, dtype):
    for seed in range(4):
        model, again = (random_model(seed, dtype, 0.2, kind=kind)[0] for _ in range(2))
        assert model == again
        onnx.checker.check_model(model, full_check=True)
        read = {name for node in model.graph.node for name in node.input} | {y.name for y in model.graph.output}
        assert [node.name for node in model.graph.node if read.isdisjoint(node.output)] == []


def test_trainium_gets_twenty_ops_with_squares_reuse_and_crossed_reductions():
    models, counts = [trial_of("trainium", seed).model() for seed in range(100)], Counter()
    assert mean(len(op_names(import_onnx(model))) for model, _ in models) >= 20
    for model, inputs in models:
        nodes, axes = model.graph.node, defaultdict(set)
        constants = {tensor.name: tensor.raw_data for tensor in model.graph.initializer}
        for node in nodes:
            if node.op_type.startswith("Reduce"):
                axes[node.op_type, node.input[0]].add(constants[node.input[1]])
        counts["square"] += len(set(inputs["x0"].shape[-2:])) == 1
        counts["reuse"] += max(Counter(name for node in nodes for name in set(node.input)).values()) > 1
        counts["outputs"] += len(model.graph.output) > 1
        counts["crossed"] += any(len(each) > 1 for each in axes.values())
    assert min(counts.values()) >= 15, counts


def test_float64_decides_where_onnxruntime_rounds_worse():
    net = Net()
    y = net.op("Sub", net.op("Add", net.input("x", (64,)), 1000.0), 1000.0)
    model, exact = net.model(y), net.sample["x"]
    rounded = reference(model, net.sample)[y]
    assert is_nearer_to_float64(model, net.sample, y, exact, rounded)
    assert not is_nearer_to_float64(model, net.sample, y, exact + np.float32(1e-3), rounded)

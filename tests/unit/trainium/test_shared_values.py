"""One tensor, used along each of its axes in turn. It is square, so that no shape tells the uses apart."""

import pytest

from npu.compiler import compile
from npu.compiler.workflows.superopt import superoptimize
from support import case_graphs
from support.kernels import agreement, written
from support.onnx_graphs import Net, reference, snr_db


def test_softmax_along_rows_and_along_columns():
    model, sample = case_graphs.two_way_softmax()
    outputs = compile(model, "trn1").run(sample)
    for name, expected in reference(model, sample).items():
        assert snr_db(outputs[name], expected) >= 80, name


@pytest.mark.parametrize(
    "expression",
    [
        "x - x.mean(0, keepdims=True), x - x.mean(1, keepdims=True)",
        "x.max(0, keepdims=True) + x.max(1, keepdims=True)",
        "np.exp(x).sum(0), np.exp(x).sum(1)",
        "x.cumsum(0), x.cumsum(1)",
        "x.cumsum(0) - x.cumsum(1)",
        "np.exp(x) - np.exp(x.T)",
        "x @ x.T, x.T @ x",
    ],
)
def test_kernels(tmp_path, expression):
    kernel = written(tmp_path, ["x"], expression)
    assert agreement(superoptimize(kernel, "trn1", {"x": (64, 64)}, effort=0, check=False), kernel) >= 80


def test_results_that_overflow_one_nest_get_one_each():
    net = Net()
    x = net.input("x", (200, 200))
    model = net.model(*(net.op("CumSum", net.op(kind, x), 1) for kind in ("Relu", "Abs", "Tanh", "Neg", "Sigmoid")))
    outputs = compile(model, "trn1", vtcm="256KiB", effort=0).run(net.sample)
    for name, expected in reference(model, net.sample).items():
        assert snr_db(outputs[name], expected) >= 80, name

"""Lengths whose squares do not fit fp16, in the ways that exporters spell them. No compile has a sample."""

import numpy as np
import pytest

from npu.compiler import compile
from support import case_graphs
from support.onnx_graphs import Net, reference, snr_db

SIZES = np.float32([1e-4, 1e-3, 1e-2, 0.1, 1, 10, 100, 300])[:, None]


def squares(op, x, fold="ReduceSum"):
    return op(fold, op("Mul", x, x), [1])


def centred(op, x):
    return op("Sub", x, op("ReduceMean", x, [1]))


def rsqrt(op, x):
    return op("Reciprocal", op("Sqrt", x))


def length(op, x):
    return op("ReduceL2", x, [1])


def moments(op, x, _):
    mean = op("ReduceMean", x, [1])
    variance = op("Max", op("Sub", squares(op, x, "ReduceMean"), op("Mul", mean, mean)), 0.0)
    return op("Mul", op("Sub", x, mean), rsqrt(op, op("Add", variance, 1e-6)))


def deviation(op, x, _):
    x = centred(op, x)
    return op("Div", x, op("Add", op("Sqrt", op("Div", squares(op, x), 767.0)), 1e-6))


def cosine(op, x, y):
    y = op("Add", x, y)
    lengths = op("Max", op("Mul", length(op, x), length(op, y)), 1e-8)
    return op("Div", op("ReduceSum", op("Mul", x, y), [1]), lengths)


SPELLINGS = {
    "l2": lambda op, x, _: op("LpNormalization", x),
    "l1": lambda op, x, _: op("LpNormalization", x, p=1),
    "columns": lambda op, x, _: op("Transpose", op("LpNormalization", op("Transpose", x), axis=0)),
    "length": lambda op, x, _: length(op, x),
    "clipped": lambda op, x, _: op("Div", x, op("Expand", op("Clip", length(op, x), 1e-12), [8, 768])),
    "floored": lambda op, x, _: op("Mul", x, rsqrt(op, op("Max", squares(op, x), 1e-12))),
    "powers": lambda op, x, _: op("Mul", x, op("Pow", op("Add", op("ReduceSum", op("Pow", x, 2.0), [1]), 1e-6), -0.5)),
    "unsqueezed": lambda op, x, _: op("Div", x, op("Unsqueeze", op("ReduceL2", x, [1], keepdims=0), [1])),
    "of another": lambda op, x, y: op("Div", y, length(op, x)),
    "rms": lambda op, x, _: op("Mul", x, rsqrt(op, op("Add", squares(op, x, "ReduceMean"), 1e-6))),
    "rms, epsilon outside": lambda op, x, _: op("Div", x, op("Add", op("Sqrt", squares(op, x, "ReduceMean")), 1e-8)),
    "layer": lambda op, x, _: op("LayerNormalization", x, np.ones(768, np.float32), epsilon=1e-12),
    "moments": moments,
    "deviation": deviation,
    "standardized": lambda op, x, _: op("MeanVarianceNormalization", x, axes=[1]),
    "cosine": cosine,
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_every_row_is_right_whatever_its_size(name):
    net = Net()
    y = SPELLINGS[name](net.op, *(net.input(x, SIZES * net.random(8, 768)) for x in "xy"))
    got, expected = compile(net.model(y), "m1").run(net.sample)[y], reference(net.model(y), net.sample)[y]
    assert min(map(snr_db, got, expected)) >= 40


def test_unit_embedding_and_a_row_of_zeros():
    model, sample = case_graphs.unit_embedding()
    sample["x"][0] = 0
    (got,), (expected,) = compile(model, "m1").run(sample).values(), reference(model, sample).values()
    assert snr_db(got, expected) >= 40 and not got[0].any()


def test_lengths_of_a_square_matrix_along_both_axes_and_across_them():
    net = Net()
    x = net.input("x", net.random(32, 32, scale=100) * np.geomspace(0.1, 3, 32, dtype=np.float32)[:, None])
    outputs = [net.op("LpNormalization", x, axis=axis) for axis in (0, 1)]
    outputs += [net.op("Div", x, net.op("ReduceL2", x, [1], keepdims=0)), net.op("LpNormalization", outputs[0])]
    got = compile(net.model(*outputs), "m1").run(net.sample)
    for name, expected in reference(net.model(*outputs), net.sample).items():
        assert snr_db(got[name], expected) >= 40, name

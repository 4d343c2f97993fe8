"""The largest of each row, by the instructions that take eight at a time."""

import numpy as np
import pytest

from npu.compiler import NpuError, compile
from npu.compiler.emit.nki import nki_files
from support.kernels import written
from support.onnx_graphs import Net, reference

slow = pytest.mark.slow


def with_ties(*shape):
    """Each row has few different values, and one has fewer finite ones than are picked."""
    x = np.random.default_rng(0).integers(-40, 40, shape).astype(np.float32)
    x.reshape(-1, shape[-1])[0, 2:] = -np.inf
    return x


@pytest.mark.parametrize("target", ["trn2", pytest.param("trn1", marks=slow)])
@pytest.mark.parametrize(
    ("shape", "k"),
    [((5, 300), 4), ((300, 64), 8), ((2, 3, 1001), 43), ((3, 12), 12), ((2, 40009), 50), ((1, 32000), 5), ((4, 6), 4)],
)
def test_the_earlier_wins_a_tie(shape, k, target, tmp_path):
    kernel, x = written(tmp_path, "x", f"np.argsort(-x, kind='stable')[..., :{k}]"), with_ties(*shape)
    program = compile(kernel, target, shapes={"x": shape}, effort=0)
    np.testing.assert_array_equal(program.run({"x": x})["out"], np.argsort(-x, kind="stable")[..., :k])
    assert ("max8" in nki_files(program.module)["kernel.py"]) == (shape[-1] >= 8)


@pytest.mark.parametrize(("axis", "largest"), [(1, 1), (1, 0), (0, 1)])
def test_from_onnx(axis, largest):
    net = Net()
    x = net.op("Tanh", net.input("x", (40, 500)))
    model = net.model(*net.op("TopK", x, [11], axis=axis, largest=largest, outputs=2))
    actual = compile(model, "trn2", effort=0).run(net.sample)
    for name, expected in reference(model, net.sample).items():
        np.testing.assert_allclose(actual[name], expected, atol=1e-6)


def test_the_source_does_not_grow_with_the_picks(tmp_path):
    def source(k):
        program = compile(written(tmp_path, "x", f"np.argsort(-x)[:, :{k}]"), "trn2", shapes={"x": (4, 3000)})
        return nki_files(program.module)["kernel.py"]

    assert source(16).count("nisa.max8") == source(200).count("nisa.max8") == 1


def test_a_small_budget_takes_rows_in_chunks(tmp_path):
    kernel, x = written(tmp_path, "x", "np.argsort(-x, kind='stable')[:, :9]"), with_ties(3, 5000)
    program = compile(kernel, "trn1", shapes={"x": x.shape}, vtcm="512KiB", effort=0)
    np.testing.assert_array_equal(program.run({"x": x})["out"], np.argsort(-x, kind="stable")[:, :9])


def test_too_many_picks_of_a_long_row_are_refused(tmp_path):
    with pytest.raises(NpuError, match=r"f.py:5:1: error: .*cannot pick 9000 of a row of 100000"):
        compile(written(tmp_path, "x", "np.argsort(-x)[:, :9000]"), "trn2", shapes={"x": (2, 100000)})

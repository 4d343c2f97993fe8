"""A traced function gives what NumPy gives, or is refused."""

import numpy as np
import pytest

from npu.compiler import NpuError
from npu.compiler.frontends.numpy import NumpyKernel
from support.onnx_graphs import run_nn

INPUTS = dict(zip("xy", np.random.default_rng(0).normal(0, 3, (2, 4, 6)).astype(np.float32), strict=True))


@pytest.fixture
def check(tmp_path):
    def check(body):
        path = tmp_path / "kernel.py"
        path.write_text(f"import numpy as np\ndef f(x, y):\n    {body}\n")
        kernel = NumpyKernel(str(path), "f")
        actual = run_nn(kernel.trace({name: array.shape for name, array in INPUTS.items()}), INPUTS)["out"]
        (expected,) = kernel.reference(INPUTS)
        assert actual.shape == expected.shape and np.allclose(actual, expected, 1e-4, 1e-4)

    return check


@pytest.mark.parametrize(
    "expression",
    [
        "x.astype(np.int32) / 2",
        "1 / x.astype(np.int32).max()",
        "x.astype(np.int8) * np.arange(100, 106)",
        "(abs(x) * 10).astype(np.int8).sum()",
        "np.exp(x.astype(np.int32)).mean(1) + x.astype(np.int32).var(1)",
        "np.sum(x > 0, axis=1) + (x > 0).mean(1, dtype=np.float32)",
        "np.where((x > 0) & ~(y > 0) | np.logical_not(x), 1, 0) / 2",
        "np.where(x, x, y)",
        "np.tril(x) - np.triu(y, 1) + np.ones_like(x) * np.full_like(x, 3) + np.zeros_like(x)",
        "np.exp2(x) + np.log2(abs(x)) + np.log10(abs(y))",
        "np.clip(x, a_min=0, a_max=1) + y.clip(max=0) + np.dot(x, 2.0)",
        "np.linalg.norm(x, 2, 1) + np.linalg.norm(y, ord=1, axis=-1)",
        "x.T.flatten() + y.ravel()",
        "np.einsum('ij,kj->ki', x, y)",
        "np.einsum('ij,kj', x, y)",
        "np.einsum('ij,ij->', x, y)",
        "np.einsum('ij->j', x)",
        "np.einsum('bhd,bkd,bke->ehb', x.reshape(2, 2, 6), y.reshape(2, 2, 6), y.reshape(2, 2, 6))",
    ],
)
def test_expressions(check, expression):
    check(f"return {expression}")


@pytest.mark.parametrize(
    "body",
    [
        "s = x @ y.T; s -= s.max(1, keepdims=True); np.exp(s, out=s); s /= s.sum(1, keepdims=True); return s",
        "a = x * 2; alias, copy, cast = a, a.copy(), a.astype(a.dtype); a += y; return alias * copy + cast",
        "a = x.sum(1); a += 1; return a",
        "a = x * 2; a[0] += 1; a[1:3, 2:] = y[:2, :4]; return a",
        "a = np.zeros((4, 6)); a += x; return a",
    ],
)
def test_updates_in_place(check, body):
    check(body)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("a = x * 2; view = a.T; a += 1; return view", "would change a view"),
        ("a = x.sum(0); a += y; return a", "cannot be stored in place"),
        ("a = np.arange(6.0); a += x[0]; return a", "constant array cannot be updated"),
        ("return np.ravel(x, order='F')", "np.ravel cannot be traced with these arguments"),
        ("return np.linalg.norm(x, 2)", "over one axis"),
        ("return np.einsum('ii->i', x[:, :4])", "a different letter for each axis"),
        ("return x.astype(np.int32) & 1", "only on booleans"),
    ],
)
def test_refusals_name_the_line(check, body, message):
    with pytest.raises(NpuError, match=rf"kernel\.py:3:1: error: .*{message}"):
        check(body)


def test_a_kernel_imports_its_neighbours(check, tmp_path):
    (tmp_path / "kernel_parts.py").write_text("def double(x):\n    return x + x\n")
    check("from kernel_parts import double; return double(x)")

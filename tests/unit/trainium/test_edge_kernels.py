"""Kernels at the edges: of shape, and of fp32's range."""

import numpy as np
import pytest

from npu.compiler import compile, load


def saved(tmp_path, body, **inputs):
    """The program for a kernel, read back from its folder."""
    (tmp_path / "kernel.py").write_text(f"def f({', '.join(inputs)}):\n    return {body}\n")
    shapes = {name: array.shape for name, array in inputs.items()}
    compile(f"{tmp_path / 'kernel.py'}:f", "trn1", shapes=shapes).save(tmp_path / "out")
    return load(tmp_path / "out")


def test_scalar_result(tmp_path):
    x = np.random.default_rng(0).normal(size=(130, 7)).astype(np.float32)
    program = saved(tmp_path, "(x * x).sum()", x=x)
    (total,) = program.run({"x": x}).values()
    assert total.shape == () and total == pytest.approx((x * x).sum(), rel=1e-5)
    times = program.report["latency_s"]
    assert times["overlapped"] <= times["expected"] <= times["serial"]


def test_scale_that_prevents_an_overflow_stays_before_the_product(tmp_path):
    rng = np.random.default_rng(0)
    x, w = (np.float32(size) * rng.random(shape, np.float32) for size, shape in ((1e30, (300, 200)), (1e10, (200, 3))))
    (product,) = saved(tmp_path, "(x * 1e-30) @ w", x=x, w=w).run({"x": x, "w": w}).values()
    np.testing.assert_allclose(product, (x * 1e-30) @ w, rtol=1e-5)

"""Causal attention as people write it. No spelling may be slower than the plainest, or send its scores to HBM."""

from functools import cache

import pytest

from npu.compiler import compile
from npu.compiler.frontends.numpy import NumpyKernel
from support.kernels import agreement, case

SOURCE = """import numpy as np


def softmax(x, axis=-1):
    e = np.exp(x - x.max(axis, keepdims=True))
    return e / e.sum(axis, keepdims=True)


def f(q, k, v):
    seen, root = np.tri(len(q), dtype=bool), np.sqrt(q.shape[-1])
    m = seen.astype(np.float32)
    return {}
"""
SHAPES = dict.fromkeys("qkv", (512, 48))
SPELLINGS = {
    "softmax in fp32": "softmax(np.where(seen, (q @ k.T).astype(np.float32) / root, -np.inf)).astype(q.dtype) @ v",
    "scaled last": "softmax(np.where(seen, q @ k.T, -np.inf) / root) @ v",
    "multiplied": "softmax(q @ k.T / root * m - 1e9 * (1 - m)) @ v",
    "tokens as columns": "(v.T @ softmax(np.where(seen.T, k @ q.T / root, -np.inf), 0)).T",
}


@cache
def plainest_seconds():
    return compile(case("causal", "bfloat16"), "trn2", shapes=SHAPES, effort=0).report["latency_s"]["expected"]


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_spellings(spelling, tmp_path):
    (path := tmp_path / "f.py").write_text(SOURCE.format(SPELLINGS[spelling]))
    kernel = NumpyKernel(str(path), "f", "bfloat16")
    program = compile(kernel, "trn2", shapes=SHAPES, effort=0)
    assert agreement(program, kernel) >= 35
    assert program.report["spill_bytes"] == 0
    assert program.report["latency_s"]["expected"] <= 1.05 * plainest_seconds()

"""The emitted C of a decoder: a cache that shares its input's memory, and a rotary embedding."""

import numpy as np
import pytest

from npu.dialects import nn
from support.qemu import both_ways, compiled, module_of


@pytest.mark.parametrize("interleaved", [False, True])
def test_a_decoder_step(interleaved, tmp_path):
    def step(emit, past, new, table):
        cache = emit(nn.Concat(1), past, emit(nn.Rope(interleaved), new, table, emit(nn.Neg(), table)))
        scores = emit(nn.MatMul(), new, emit(nn.Transpose((0, 2, 1)), cache))
        return [emit(nn.MatMul(), emit(nn.Softmax((2,)), scores), cache), cache]

    rng = np.random.default_rng(0)
    shapes = {"past": (2, 7, 8), "new": (2, 1, 8), "table": (8,)}
    inputs = {name: rng.normal(size=shape).astype(np.float32) for name, shape in shapes.items()}
    program = compiled(module_of(step, inputs), tmp_path)
    assert program.report["patterns"]["kv_cache"] == 1
    for name, expected, actual in both_ways(program, inputs):
        np.testing.assert_allclose(actual, expected, atol=1e-5, err_msg=name)

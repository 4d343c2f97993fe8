"""The IR between `convert-nn-to-ane` and `emit-td` runs, as every level does."""

import numpy as np
import pytest

from npu.compiler import load
from npu.compiler.frontends.onnx import import_onnx
from npu.compiler.text.modules import print_module, write_module
from npu.dialects.context import NpuContext
from npu.passes.registry import load_pass
from support.onnx_graphs import Net, reference, snr_db


@pytest.mark.parametrize("has_weights", [False, True])
def test_tasks_run_before_they_are_packed(has_weights, tmp_path):
    net = Net()
    x = net.input("x", (1, 16, 5, 5))
    y = net.op("ReduceSum", net.conv(x, 16, 16) if has_weights else net.op("Mul", x, x), [2, 3])
    module = import_onnx(net.model(y))
    load_pass("set-target")(name_="m1").apply(NpuContext(), module)
    load_pass("convert-nn-to-ane")().apply(NpuContext(), module)
    write_module(module, tmp_path / "tasks.mlir")
    program = load(tmp_path / "tasks.mlir")
    text, got = print_module(program.module), program.run(net.sample)[y]
    assert snr_db(got, reference(net.model(y), net.sample)[y]) > 50
    assert print_module(program.module) == text
    load_pass("emit-td")().apply(NpuContext(), program.module)
    np.testing.assert_array_equal(program.run(net.sample)[y], got)

"""Faults that users have reported against Qualcomm's compiler and runtime, each as a small model."""

import numpy as np
import pytest

from npu.compiler import compile
from npu.compiler.text.modules import print_module
from npu.dialects import hexagon, vtcm
from npu.dialects.errors import NpuError
from npu.dialects.tensors import F16
from support.compiled import MIB, checked, kernel_ops, steps, traffic
from support.onnx_graphs import Net
from support.programs import check


def test_instance_norm_of_36_mib_is_tiled():
    """pytorch/executorch#1430. At 2 MiB not even one channel fits twice, so the statistics take passes of their own."""
    net = Net()
    x = net.input("x", (1, 32, 768, 768))
    model = net.model(net.op("InstanceNormalization", x, net.random(32), net.random(32)))
    assert checked(model, net.sample, vtcm="8MiB").report["fits"]
    names = set(kernel_ops(checked(model, net.sample, vtcm="2MiB")))
    assert "reduce" in names and "layer_norm" not in names


def test_more_live_tensors_than_fit_spill():
    """google-ai-edge/LiteRT#8869. Each tensor is made from all of the last one, so no tiling shortens their lives."""
    net = Net()
    parts = [net.conv(net.input("x", (1, 48, 128, 128)), 48, 48, size=1)]
    for _ in range(7):
        parts.append(net.op("Sub", net.conv(parts[-1], 48, 48, size=1), net.op("GlobalMaxPool", parts[-1])))
    late = [net.op("Add", part, net.op("GlobalAveragePool", parts[-1])) for part in parts]
    report = checked(net.model(net.op("Concat", *late, axis=1)), net.sample, vtcm="4MiB").report
    assert not report["fits"] and report["spill_bytes"] >= 8 * 1.5 * MIB - 4 * MIB


def test_large_broadcast_is_tiled():
    """microsoft/onnxruntime#16223."""
    net = Net()
    model = net.model(net.op("Sub", net.input("x", (1, 3, 768, 1152)), net.random(1, 3, 1, 1)))
    report = checked(model, net.sample, vtcm="2MiB").report
    assert traffic(report) == report["compulsory_bytes"]


@pytest.mark.parametrize("precision", ["keep", "native"])
def test_softmax_of_four_million_is_tiled(precision):
    """microsoft/onnxruntime#16223."""
    net = Net()
    model = net.model(net.op("Softmax", net.input("x", net.random(1, 4194304, scale=4))))
    checked(model, net.sample, vtcm="2MiB", precision=precision, least_db=60 if precision == "keep" else 40)


def test_fp16_overflow_is_reported_and_avoided():
    """onnxruntime/onnxruntime-qnn#686 and #718."""
    net = Net()
    x = net.input("x", np.full((1, 2, 4, 4), 300, np.float32))
    model = net.model(net.op("Conv", x, np.full((1, 2, 1, 1), 300, np.float32), name="big"))
    program = compile(model, "sm8750", inputs=net.sample)
    assert (program.run(net.sample)["big"] == 180000).all()
    assert any("big" in warning and "180000" in warning for warning in program.report["warnings"])


def test_chip_without_fp16_says_so():
    """microsoft/onnxruntime#21848."""
    net = Net()
    program = checked(net.model(net.conv(net.input("x", (1, 8, 16, 16)), 8, 8)), net.sample, "sm8350", least_db=100)
    assert "sm8350 has no fp16" in program.summary()
    assert all(alloc.tile.spec.dtype != F16 for alloc in steps(program, vtcm.AllocOp))


def test_wide_strides_are_split():
    """ggml-org/llama.cpp#20918. Before v75 a stride has 16 bits; the simulator runs the descriptors as written."""
    net = Net()
    model = net.model(net.op("Relu", net.op("Slice", net.input("x", (4, 20000)), [100], [612], [1])))
    text = {target: print_module(checked(model, net.sample, target).module) for target in ("sm8550", "sm8650")}
    loads = [next(line for line in text[target].splitlines() if "hexagon.load" in line) for target in text]
    assert loads[0] != loads[1]


def test_copy_of_16_mib_is_split(tmp_path):
    """ggml-org/llama.cpp#20918. A length has 24 bits, which `verify-program` holds every descriptor to."""
    chip = tmp_path / "large.toml"
    chip.write_text('base = "sm8650"\nvtcm_bytes = "64MiB"\n')
    net = Net()
    program = checked(net.model(net.op("Neg", net.input("x", (4 * MIB,)))), net.sample, chip, precision="keep")
    (load,) = steps(program, vtcm.Load)
    assert load.targets[0].spec.nbytes == 16 * MIB


@pytest.mark.parametrize("mib", [5, 7])
def test_no_address_passes_the_budget(mib):
    """alibaba/MNN#4587."""
    net = Net()
    model = net.model(net.conv(net.conv(net.input("x", (1, 32, 256, 256)), 32, 32), 32, 32))
    program = checked(model, net.sample, vtcm=mib * MIB)
    assert max(stop for alloc in steps(program, vtcm.AllocOp) for _, stop in alloc.runs()) <= mib * MIB
    with pytest.raises(NpuError, match="16 MiB"):
        compile(model, "sm8650", vtcm="16MiB")


def matmul_then_add():
    net = Net()
    a, b = (net.input(name, net.random(544, 544, scale=0.2).astype(np.float16)) for name in "ab")
    return net, net.model(net.op("Add", net.op("Tanh", net.op("MatMul", a, b)), np.float16(1)))


def test_no_matrix_instruction_crosses_a_mebibyte():
    """haozixu/llama.cpp-npu#22. Three buffers of 600 KiB cannot all lie on one side of the boundary."""
    net, model = matmul_then_add()
    program = checked(model, net.sample, vtcm="2MiB")
    crossing = [
        op
        for op in steps(program, hexagon.HmxOp)
        if any(start < MIB < stop for value in op.operands for start, stop in value.owner.runs())
    ]
    assert crossing and all(MIB in op.cuts for op in crossing)
    crossing[0].cuts = None
    with pytest.raises(NpuError, match="1048576"):
        check(program.module)


def test_missing_wait_between_engines_is_caught():
    """ggml-org/llama.cpp#25876."""
    net, model = matmul_then_add()
    program = checked(model, net.sample, "sm8850")
    (wait,) = [op for op in steps(program, hexagon.WaitOp) if isinstance(op.operands[0].owner, hexagon.HmxOp)]
    wait.parent.erase_op(wait)
    with pytest.raises(NpuError, match="wait"):
        check(program.module)


def test_shape_arithmetic_folds_away():
    """microsoft/onnxruntime#22532."""
    net = Net()
    x = net.input("x", (2, 6, 8), declared=("batch", 6, 8))
    batch = net.op("Unsqueeze", net.op("Gather", net.op("Shape", x), 0), [0])
    model = net.model(net.op("Relu", net.op("Reshape", x, net.op("Concat", batch, [-1], axis=0))))
    assert set(kernel_ops(checked(model, net.sample))) <= {"cast", "reshape", "relu"}
    with pytest.raises(NpuError, match="batch"):
        compile(model, "sm8650")

"""Public complaints about the Neural Engine and its tools, each as a small model."""

import numpy as np
import onnx
import pytest

from npu.compiler import NpuError, compile
from npu.tools.cli import run
from support.ane import assert_runs_right, golden, program_op, tasks_of
from support.onnx_graphs import Net, reference


def result(name, x, *operands, **attributes):
    net = Net()
    y = net.op(name, net.input("x", np.float32(x)), *operands, **attributes)
    return compile(net.model(y), "m1").run(net.sample)[y]


@pytest.mark.parametrize("name", ["Softplus", "Mish"])
def test_softplus_does_not_collapse(name):
    """apple/coremltools 2687"""
    x = [8, 10.4, 10.5, 12, 50]
    np.testing.assert_allclose(result(name, x), x, rtol=1e-3)


def test_logsumexp_over_channels():
    """apple/coremltools 2690"""
    assert result("ReduceLogSumExp", np.full((1, 32, 1, 1), 8), [1]).item() == pytest.approx(11.466, abs=0.008)


def test_log_softmax_with_a_dominant_class():
    """apple/coremltools 2728"""
    x = np.float32([0, 0, 0, 50, 0, 0, 0, 0])
    np.testing.assert_allclose(result("LogSoftmax", x), x - 50, atol=1e-3)


@pytest.mark.parametrize(("width", "tasks"), [(16384, 1), (17920, 2)])
def test_widths_around_the_limit(width, tasks):
    """ncdrone/rustane 13"""
    net = Net()
    assert len(tasks_of(assert_runs_right(net, net.conv(net.input("x", (1, 16, 1, width)), 16, 16, size=1)))) == tasks


def test_nothing_falls_back_to_the_cpu(tmp_path, capsys):
    """Pummelchen/NVMAI 7"""
    net = Net()
    y = net.op("Cast", net.op("NonZero", net.conv(net.input("x", (1, 2, 4, 4)), 2, 2), name="culprit"), to=1)
    onnx.save(net.model(y), tmp_path / "m.onnx")
    assert run(["compile", str(tmp_path / "m.onnx"), "--target", "m1", "-o", str(tmp_path / "out")]) == 1
    assert "culprit" in capsys.readouterr().err and not (tmp_path / "out").exists()


def test_every_node_without_a_task_is_named():
    net = Net()
    y = net.op("Sin", net.op("Floor", net.input("x", (4,)), name="first"), name="second")
    with pytest.raises(NpuError, match=r"node 'first': no task is known for 'floor'\n.*node 'second'"):
        compile(net.model(y), "m1")


def test_strided_padded_convolution_is_exact_in_the_corner():
    """apple/coremltools 2515"""
    net = Net()
    x, weights = (net.rng.integers(-4, 5, shape).astype(np.float32) for shape in ((1, 2, 5, 5), (3, 2, 3, 2)))
    assert_runs_right(net, net.op("Conv", net.input("x", x), weights, pads=[1] * 4, strides=[2, 2]), least_db=np.inf)


def test_any_weights_compile_though_their_sparse_blocks_differ():
    """apple/coreai-models 138"""
    sizes = []
    for scale, tolerance in ((0.1, 5e-3), (0.0, 0), (-0.0, 0), (1e-6, 1e-7)):
        net = Net()
        weights = np.abs(net.random(16, 8, 3, 3)) * np.float32(scale)
        y = net.op("Conv", net.input("x", (1, 8, 9, 9)), weights, strides=[2, 2], pads=[1] * 4)
        program = compile(net.model(y), "m1")
        np.testing.assert_allclose(program.run(net.sample)[y], reference(net.model(y), net.sample)[y], atol=tolerance)
        sizes.append(len(program_op(program.module).image().kernels))
    assert sizes[1] == sizes[2] < sizes[0]


def test_a_task_that_hangs_the_driver_is_named(tmp_path, capsys):
    """eiln/ane 7"""
    data = bytearray(golden("tinygrad/relu_w77.hwx").read_bytes())
    data[0x4000 + 0x1EC] = 0x10
    (tmp_path / "relu.hwx").write_bytes(data)
    np.savez(tmp_path / "in.npz", image=np.zeros((1, 1, 1, 77), np.float16))
    arguments = [str(tmp_path / "relu.hwx"), "--inputs", str(tmp_path / "in.npz"), "-o", str(tmp_path / "out.npz")]
    assert run(["run", *arguments]) == 1
    assert "SourceChannelStride = 0x10" in capsys.readouterr().err
    assert run(["disasm", str(tmp_path / "relu.hwx")]) == 0
    assert "SourceChannelStride = 0x10 is too small" in capsys.readouterr().err


@pytest.mark.parametrize(("given", "weight", "sampled"), [(1, 128, False), (128, 1, True), (128, None, True)])
def test_a_sum_of_32768_is_rescaled(given, weight, sampled):
    """From Eileen Yoon's write-up."""
    net = Net()
    weights = np.full((256, 1), weight, np.float32) if weight else net.input("w", np.ones((256, 1), np.float32))
    y = net.op("MatMul", net.input("x", np.full((1, 256), given, np.float32)), weights, name="sum")
    program = assert_runs_right(net, y, least_db=np.inf, inputs=net.sample if sampled else None)
    assert any("node 'sum' is computed at 2^-" in note for note in program.report["notes"])


def test_an_infinity_is_never_silent():
    net = Net()
    y = net.op("MatMul", net.input("x", np.full((1, 256), 512, np.float32)), np.ones((256, 1), np.float32), name="sum")
    unforeseen = compile(net.model(y), "m1").simulate(net.sample)
    assert unforeseen.outputs[y].item() == np.inf and "first task 0 (node 'sum')" in unforeseen.notes[0]
    assert "node 'sum' reaches 1.31e+05" in compile(net.model(y), "m1", inputs=net.sample).report["warnings"][0]


def test_a_refusal_leaves_out_the_ops_that_follow_from_a_nodes_first_fault():
    net = Net()
    model = net.model(*net.op("TopK", net.input("x", (4, 32)), [3], outputs=2))
    with pytest.raises(NpuError) as refusal:
        compile(model, "m1")
    _, fault, _ = refusal.value.message.splitlines()
    assert "'top_k'" in fault

"""The modelled time in the Neural Engine's report."""

import pytest

from npu.compiler import compile
from npu.dialects.target import load_target
from npu.passes.ane.cost import cost_of
from support.ane import tasks_of
from support.onnx_graphs import Net


@pytest.mark.parametrize(("side", "bound"), [(1, "DMA"), (32, "arithmetic")])
def test_dma_overlaps_arithmetic_within_a_task_only(side, bound):
    net, chip = Net(), load_target("m1")
    y = net.conv(net.conv(net.input("x", (1, 128, side, side)), 128, 128), 128, 16, size=1)
    program = compile(net.model(net.op("Softmax", y, axis=1)), "m1")
    costs = [cost_of(task) for task in tasks_of(program)]
    dma, arithmetic = [x.dma_seconds(chip) for x in costs], [x.arithmetic_seconds(chip) for x in costs]
    times = {
        "overlapped": max(sum(dma), sum(arithmetic)),
        "expected": sum(map(max, dma, arithmetic)),
        "serial": sum(dma) + sum(arithmetic),
    }
    assert program.report["latency_s"] == pytest.approx(times, abs=1e-9)
    assert program.report["bound"] == bound

"""The published probes, the task manager, and what the emulator refuses."""

from dataclasses import replace

import numpy as np
import pytest

from npu.compiler import compile
from npu.compiler.simulate.ane import accumulator
from npu.compiler.simulate.ane.driver import Driver
from npu.compiler.workflows.cached_attention import CachedAttention
from npu.dialects.ane.image import assemble
from npu.dialects.errors import NpuError
from support.ane import program_op
from support.onnx_graphs import Net, snr_db


def image_of(shape, build):
    net = Net()
    output = build(net, net.input("x", np.zeros(shape, np.float16)))
    return program_op(compile(net.model(output), "m1").module).image()


def edited(image, index=0, **changes):
    tasks = image.tasks()
    tasks[index] = tasks[index].replace(**changes)
    return replace(image, stream=assemble(tasks))


@pytest.fixture(scope="module")
def summing():
    return image_of((1, 256, 1, 1), lambda net, x: net.op("Conv", x, np.ones((1, 256, 1, 1), np.float16)))


@pytest.fixture(scope="module")
def two_tasks():
    return image_of((1, 4, 2, 8), lambda net, x: net.op("ReduceMax", net.op("Tanh", x), [2, 3]))


@pytest.mark.parametrize(("term", "bits"), [(127.9375, 0x77FF), (128, 0x7C00), (-128, 0xF800), (-128.125, 0xFC00)])
def test_sums_overflow_at_two_to_the_fifteenth(summing, term, bits):
    (total,) = Driver().run(summing, [np.full(256, term, np.float16)])
    assert total.view(np.uint16).item() == bits


def test_an_overflow_is_not_undone_by_later_terms(summing):
    terms = np.repeat(np.float16([300, -300]), 128)
    assert Driver().run(summing, [terms])[0].item() == np.inf
    assert Driver().run(summing, [terms.reshape(2, 128).T])[0].item() == 0


@pytest.mark.parametrize("size", [1, 30, 3000])
def test_blas_agrees_with_the_product_by_product_model(size):
    rng = np.random.default_rng(size)
    weights, inputs, bias = (rng.normal(0, 1, shape).astype(np.float16) for shape in [(2, 5, 99), (2, 99, 7), (2, 5)])
    inputs[..., :4] *= size
    fast, slow = (how(weights, inputs, bias) for how in (accumulator.sum_products, accumulator.sum_one_by_one))
    assert np.isinf(slow).any() == (size == 3000)
    np.testing.assert_allclose(fast, slow, rtol=0, atol=100 * 2.0**-17)


def test_tanh_knots_and_a_table_of_one_knot():
    image = image_of((1, 1, 1, 7), lambda net, x: net.op("Tanh", x))
    table = np.frombuffer(image.kernels, np.float16).copy()
    assert (table[4:37] == np.tanh(np.arange(33) / 8).astype(np.float16)).all()
    table[4:37] = np.arange(33) == 8
    (y,) = Driver().run(replace(image, kernels=table.tobytes()), [np.arange(13, 20, dtype=np.float16) / 16])
    assert y.ravel().tolist() == [0, 0, 0.5, 1, 0.5, 0, 0]


def test_queues_run_in_priority_order_and_slots_in_turn():
    driver, image = Driver(), image_of((1, 1, 1, 1), lambda net, x: net.op("Add", x, np.float16(1)))
    (source,), (result,), program = image.inputs, image.outputs, driver.load(image)
    queues = [7, 2, 5, 2, 0, 6, 1, 4, 3]
    order = sorted(range(len(queues)), key=queues.__getitem__)
    # Each run reads what the one before it in priority order writes, so any other order reads unwritten memory.
    cells = [driver.allocate(source, np.float16([0])), *(driver.allocate(result) for _ in queues)]
    for nid, queue in enumerate(queues):
        turn = order.index(nid)
        driver.submit(program, {source.bar: cells[turn], result.bar: cells[turn + 1]}, queue, nid)
    with pytest.raises(NpuError, match="both slots of queue 2"):
        driver.submit(program, {}, queue=2)
    assert driver.wait() == order
    assert driver.read(cells[-1], result).item() == len(queues)


@pytest.mark.parametrize(
    ("index", "changes", "message"),
    [
        (1, {"SourceBase": 0x10000}, "task 1: it reads L2 at 0x10000, which nothing has written"),
        (0, {"SrcBase": 0x1000}, "reads the buffer of BAR 4 at 0x1000, which nothing has written"),
        (0, {"SrcPlaneStride": 0x4000}, "reaches byte 0xc050 of the buffer of BAR 4"),
        (0, {"RBase0": 9}, "RBase0 names BAR 9, which is not set"),
        (0, {"NonlinearMode": 3}, "NonlinearMode = 3 is not a known value"),
        (0, {"InFmt": 0}, "InFmt = 0 is not a known value"),
        (0, {"Reg0c804Bit5": 1}, "Reg0c804Bit5 = 1 is not a known value"),
        (0, {"CoeffBfrSize": (0x40,) * 16}, "core 0 needs 128 bytes"),
        (0, {"TBE": 0}, "it ends the chain, but 2 tasks were submitted"),
        (1, {"DstBase": 0x1000}, "the host takes an output"),
    ],
)
def test_broken_tasks_are_rejected(two_tasks, index, changes, message):
    with pytest.raises(NpuError, match=message):
        Driver().run(edited(two_tasks, index, **changes), [np.zeros(64, np.float16)])


def test_a_window_destroys_what_lay_in_l2():
    image = image_of((1, 4, 2, 8), lambda net, x: net.op("Add", x, net.op("ReduceMax", x, [2, 3])))
    clashing = edited(edited(image, ResultBase=0), 1, Source2Base=0, SourceBase=0)
    with pytest.raises(NpuError, match="task 1: it reads L2"):
        Driver().run(clashing, [np.zeros(64, np.float16)])


def test_the_task_count_bounds_the_run(two_tasks):
    with pytest.raises(NpuError, match="the host takes an output"):
        Driver().run(replace(two_tasks, task_count=1), [np.zeros(64, np.float16)])


@pytest.mark.parametrize(("heads", "queries"), [(4, 1), (1, 1), (2, 5)])
def test_one_set_of_attention_tasks_serves_a_growing_cache(heads, queries):
    rng, attention = np.random.default_rng(0), CachedAttention(heads, depth=48, queries=queries, chunk=32)
    keys, values = rng.normal(0, 1, (2, heads, 150, 48)).astype(np.float16)
    for length in (1, 64, 150):
        attention.append(keys[:, attention.length : length], values[:, attention.length : length])
        q = rng.normal(0, 2, (heads, queries, 48)).astype(np.float16)
        weights = np.exp(q.astype(float) @ keys[:, :length].astype(float).mT / 48**0.5)
        assert snr_db(attention.attend(q), weights / weights.sum(-1, keepdims=True) @ values[:, :length]) > 48

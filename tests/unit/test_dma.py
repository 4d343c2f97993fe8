"""Transfers of random boxes, through buffers placed at offsets and as 3-D boxes, on chips with small fields."""

from dataclasses import asdict
from math import prod

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from npu.compiler.frontends.onnx import import_onnx
from npu.compiler.pipelines import HexagonPipeline
from npu.compiler.simulate import run
from npu.dialects import hexagon, vtcm
from npu.dialects.context import NpuContext
from npu.dialects.errors import NpuError
from npu.dialects.hexagon import Descriptor, Loop
from npu.dialects.syntax import format_box
from npu.dialects.target import Dma
from npu.dialects.tensors import F32, Spec, extents, slices
from npu.passes.analysis.traffic import traffic
from npu.passes.pipeline import parse_pipeline
from support.onnx_graphs import Net, reference, snr_db
from support.programs import check, lower, on_chip, ops_of

examples = settings(max_examples=60, deadline=None, derandomize=True, database=None)
shapes = st.lists(st.sampled_from([1, 2, 7, 30, 700]), min_size=1, max_size=4).filter(lambda s: prod(s) < 50_000)
limits = st.builds(Dma, *(st.sampled_from([small, 65535]) for small in (2500, 3, 2048, 100)))


def box_in(draw, shape):
    ranges = (st.sets(st.integers(0, n), min_size=2, max_size=2).map(sorted) | st.just((0, n)) for n in shape)
    return tuple(tuple(draw(each)) for each in ranges)


def alloc(draw, spec, half, core=0):
    """A buffer in the lower or the upper 4 MiB."""
    if draw(st.booleans()):
        place = f"at {half << 22}"
    else:
        rows, columns = draw(st.integers(1, 3)), draw(st.integers(1, 3))
        extent = [-(-spec.nbytes // (2048 * rows * columns)), rows, columns]
        place = f"corner [{128 * half}, 1, 0] extent {extent} space [256, 4, 4]"
    return f"vtcm.alloc {place} core {core} : !vtcm.buffer<{spec}>"


def run_both_levels(text, dma, inputs, expected):
    module = on_chip(text, cores=2, dma=dma)
    for level in (lambda module: module, lower):
        result = run(check(level(module)), inputs)
        np.testing.assert_array_equal(result.outputs["output0"], expected)
        assert result.counters == asdict(traffic(module))


@examples
@given(st.data(), shapes, limits)
def test_load_spill_fill_send_store(data, shape, dma):
    x = np.arange(prod(shape), dtype=F32).reshape(shape)
    loaded = box_in(data.draw, shape)
    stored = box_in(data.draw, extents(loaded))
    source, tile, result = (Spec(tuple(each), F32) for each in (shape, extents(loaded), extents(stored)))
    text = f"""
    func.func @main(%x: tensor<{source}>) -> tensor<{result}> {{
      %y = tile.output : tensor<{result}>
      %a = {alloc(data.draw, tile, 0)}
      %b = {alloc(data.draw, tile, 1)}
      %c = {alloc(data.draw, tile, 0, core=1)}
      vtcm.load %x{format_box(loaded)} -> %a
      %slot = vtcm.spill %a : !vtcm.spilled<{tile}>
      vtcm.fill %slot -> %b
      vtcm.send %b -> %c
      vtcm.store %c{format_box(stored)} -> %y
      func.return %y : tensor<{result}>
    }}"""
    run_both_levels(text, dma, {"input0": x}, x[slices(loaded)][slices(stored)])


def gather(table, box, axis, count, alloc_rows):
    rows = Spec((*extents(box[:axis]), count, *extents(box[axis + 1 :])), F32)
    return f"""
    func.func @main(%table: tensor<{table}>, %picks: tensor<{count}xi64>) -> tensor<{rows}> {{
      %y = tile.output : tensor<{rows}>
      %indices = vtcm.alloc at 0 : !vtcm.buffer<{count}xi64>
      %rows = {alloc_rows(rows)}
      vtcm.load %picks -> %indices
      vtcm.gather %table{format_box(box)}, %indices -> %rows axis {axis}
      vtcm.store %rows -> %y
      func.return %y : tensor<{rows}>
    }}"""


@examples
@given(st.data(), shapes, limits, st.integers(1, 5))
def test_gather(data, shape, dma, count):
    table = np.arange(prod(shape), dtype=F32).reshape(shape)
    axis, box = data.draw(st.integers(0, len(shape) - 1)), list(box_in(data.draw, shape))
    box[axis] = 0, shape[axis]
    picks = np.random.default_rng(count).integers(-shape[axis], shape[axis], count)
    text = gather(Spec(tuple(shape), F32), box, axis, count, lambda rows: alloc(data.draw, rows, 1))
    run_both_levels(text, dma, {"input0": table, "input1": picks}, np.take(table[slices(box)], picks, axis))


def test_an_index_outside_the_table():
    text = gather(Spec((5, 3), F32), [(0, 5), (0, 3)], 0, 2, lambda rows: f"vtcm.alloc at 2048 : !vtcm.buffer<{rows}>")
    with pytest.raises(NpuError, match="index 5 is outside a table of 5 rows"):
        run(lower(on_chip(text)), {"input0": np.zeros((5, 3), F32), "input1": np.array([0, 5])})


def test_16_mib_do_not_fit_a_24_bit_length():
    spec = Spec((4 << 20,), F32)
    text = f"""
    func.func @main(%x: tensor<{spec}>) -> tensor<{spec}> {{
      %y = tile.output : tensor<{spec}>
      %a = vtcm.alloc at 0 : !vtcm.buffer<{spec}>
      vtcm.load %x -> %a
      vtcm.store %a -> %y
      func.return %y : tensor<{spec}>
    }}"""
    module = check(lower(on_chip(text, vtcm_bytes=16 << 20, capacity_bytes=16 << 20)))
    (descriptor,) = ops_of(module, hexagon.LoadOp)[0].descriptors
    assert str(descriptor) == "<0 -> 0, 8388608 bytes, 2 times by [8388608, 8388608]>"
    x = np.arange(spec.size, dtype=F32)
    np.testing.assert_array_equal(run(module, {"input0": x}).outputs["output0"], x)


def test_a_compiled_model_placed_as_boxes():
    net = Net()
    y = net.conv(net.op("Relu", net.conv(net.input("x", (1, 3, 24, 24)), 3, 40)), 40, 8)
    model = net.model(y)
    module = import_onnx(model)
    steps = HexagonPipeline().passes()
    at = [step.name for step in steps].index("milp-place")
    steps[at : at + 2] = parse_pipeline("milp-place{addresses=false},pack-vtcm{space=16,16,16}")
    for step in steps:
        step.apply(NpuContext(), module)
    assert any(len(alloc.runs()) > 1 for alloc in ops_of(module, vtcm.AllocOp))
    assert snr_db(run(module, net.sample).outputs[y], reference(model, net.sample)[y]) > 55


@pytest.mark.parametrize(
    ("descriptor", "padding"),
    [
        (Descriptor(0, 0, 4096), 0),
        (Descriptor(0, 0, 16, Loop(10, 256, 16)), 10 * 48),
        (Descriptor(0, 0, 16, Loop(10, 16, 256)), 32),
        (Descriptor(0, 0, 100, None, (Loop(3, 0, 100, picks=True),)), 3 * 28),
    ],
)
def test_short_rows_are_rounded_up_to_bursts(descriptor, padding):
    assert descriptor.burst_padding("source") == padding

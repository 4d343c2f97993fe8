"""The simulator on hand-written IR, before and after lowering."""

from dataclasses import asdict

import numpy as np
import pytest

from npu.compiler.simulate import run
from npu.compiler.text.modules import parse_module, print_module
from npu.dialects import hexagon, vtcm
from npu.dialects.errors import NpuError
from npu.dialects.nn.data import digest
from npu.passes.analysis.traffic import traffic
from support.programs import check, lower, on_chip, ops_of

RNG = np.random.default_rng(0)
X = RNG.standard_normal((40, 48)).astype(np.float16)
W = RNG.standard_normal((48, 70)).astype(np.float16)
MATRIX = "crouton<rows = [0], cols = [1]>"
KERNELS = """
tile.kernel @dense(%a: tensor<40x48xf16>, %w: tensor<48x70xf16>) on matrix scratch 2048 {
  %y = nn.matmul %a, %w : tensor<40x70xf16>
  tile.yield %y
}
tile.kernel @relu(%a: tensor<40x70xf16>) on vector {
  %y = nn.relu %a : tensor<40x70xf16>
  tile.yield %y
}
"""
# Every kind of step: the product is spilled, filled on core 1, moved over itself and sent back.
DENSE = f"""{KERNELS}
func.func @main(%x: tensor<40x48xf16>) -> tensor<40x70xf16> {{
  %w = nn.constant weight "{digest(W)}" : tensor<48x70xf16>
  %y = tile.output : tensor<40x70xf16>
  %flat = vtcm.alloc at 0 : !vtcm.buffer<40x48xf16>
  %a = vtcm.alloc at 4096 : !vtcm.buffer<40x48xf16, {MATRIX}>
  %b = vtcm.alloc at 12288 : !vtcm.buffer<48x70xf16, {MATRIX}>
  %c = vtcm.alloc at 1042432 : !vtcm.buffer<40x70xf16, {MATRIX}>
  %scratch = vtcm.alloc at 0 : !vtcm.buffer<2048xi8>
  %far = vtcm.alloc at 2048 core 1 : !vtcm.buffer<40x70xf16, {MATRIX}>
  %moved = vtcm.alloc at 0 core 1 : !vtcm.buffer<40x70xf16, {MATRIX}>
  %back = vtcm.alloc at 8192 : !vtcm.buffer<40x70xf16, {MATRIX}>
  %out = vtcm.alloc at 0 : !vtcm.buffer<40x70xf16>
  vtcm.load %x -> %flat
  vtcm.load %w -> %b
  vtcm.copy %flat -> %a
  vtcm.apply @dense %a, %b -> %c, %scratch
  %slot = vtcm.spill %c : !vtcm.spilled<40x70xf16, {MATRIX}>
  vtcm.fill %slot -> %far
  vtcm.move %far -> %moved
  vtcm.apply @relu %moved -> %moved
  vtcm.send %moved -> %back
  vtcm.copy %back -> %out
  vtcm.store %out[0:40, 0:32] -> %y[0:40, 0:32]
  vtcm.store %out[0:40, 32:70] -> %y[0:40, 32:70]
  func.return %y : tensor<40x70xf16>
}}
"""
EXPECTED = np.maximum(X.astype(np.float32) @ W.astype(np.float32), 0).astype(np.float16)
PRODUCT_BYTES = 2 * 3 * 2048
LEVELS = pytest.mark.parametrize("level", [lambda module: module, lower], ids=["vtcm", "hexagon"])


def weights(key, spec):
    return W if key == digest(W) else None


def dense(text=DENSE):
    return on_chip(text, weights=weights, cores=2)


def output(module, x=X):
    return run(module, {"input0": x}).outputs["output0"]


@LEVELS
def test_values_and_counters(level):
    module = check(level(dense()))
    result = run(module, {"input0": X})
    np.testing.assert_array_equal(result.outputs["output0"], EXPECTED)
    assert result.counters == asdict(traffic(module))
    assert result.counters == {
        "ddr_read_bytes": X.nbytes + 2 * 3 * 2048 + PRODUCT_BYTES,
        "ddr_write_bytes": EXPECTED.nbytes + PRODUCT_BYTES,
        "spill_bytes": PRODUCT_BYTES,
        "fill_bytes": PRODUCT_BYTES,
        "intercore_bytes": PRODUCT_BYTES,
        "spill_fill_buffer_bytes": PRODUCT_BYTES,
        "peak_bytes": 1042432 + PRODUCT_BYTES,
        "copied_bytes": X.nbytes + PRODUCT_BYTES + EXPECTED.nbytes,
    }


@pytest.mark.parametrize("generic", [False, True])
def test_lowered_text_reads_back_and_runs(generic):
    text = print_module(lower(dense()), generic=generic)
    np.testing.assert_array_equal(output(check(parse_module(text, weights=weights))), EXPECTED)


def test_unplaced_buffers_have_private_memory():
    module = parse_module(DENSE, weights=weights)
    for alloc in ops_of(module, vtcm.AllocOp):
        alloc.offset = None
    np.testing.assert_array_equal(output(module), EXPECTED)


def test_tile_level():
    text = f"""{KERNELS}
    func.func @main(%x: tensor<40x48xf16>) -> tensor<40x70xf16> {{
      %w = nn.constant weight "{digest(W)}" : tensor<48x70xf16>
      %y = tile.output : tensor<40x70xf16>
      %top = tile.load %x[0:8, 0:48] : !tile.tile<8x48xf16>
      %rest = tile.load %x[4:40, 0:48] : !tile.tile<36x48xf16>
      %a = tile.join %top, %rest[4:36, 0:48] into [0:8, 0:48], [8:40, 0:48] : !tile.tile<40x48xf16, {MATRIX}>
      %b = tile.load %w : !tile.tile<48x70xf16, {MATRIX}>
      %c = tile.apply @dense %a, %b : !tile.tile<40x70xf16, {MATRIX}>
      %d = tile.apply @relu %c : !tile.tile<40x70xf16>
      tile.store %d -> %y
      func.return %y : tensor<40x70xf16>
    }}"""
    result = run(parse_module(text, weights=weights), {"input0": X})
    np.testing.assert_array_equal(result.outputs["output0"], EXPECTED)
    assert not result.counters


def test_every_wait_is_needed():
    count = len(ops_of(lower(dense()), hexagon.WaitOp))
    assert count >= 8
    for index in range(count):
        module = lower(dense())
        ops_of(module, hexagon.WaitOp)[index].detach()
        with pytest.raises(NpuError, match="may still be"):
            check(module)
        with pytest.raises(NpuError, match="in flight"):
            output(module)


@LEVELS
def test_an_address_on_a_live_buffer_gives_wrong_numbers(level):
    module = level(dense(DENSE.replace("%b = vtcm.alloc at 12288", "%b = vtcm.alloc at 10240")))
    with pytest.raises(NpuError, match="overlaps"):
        check(module)
    assert not np.allclose(output(module), EXPECTED, atol=1)


@LEVELS
def test_scratch_is_clobbered(level):
    late = DENSE.replace("  vtcm.copy %back -> %out", "  vtcm.copy %flat -> %a\n  vtcm.copy %back -> %out")
    with pytest.raises(NpuError, match=r"reads 1024 element\(s\) .* clobbered"):
        output(level(dense(late)))


@LEVELS
def test_an_output_with_a_hole(level):
    holed = DENSE.replace("32:70", "33:70")
    with pytest.raises(NpuError, match=r"reads 40 element\(s\) of <40x70xf16> that were never written"):
        output(level(dense(holed)))


def test_descriptors_run_as_written():
    text = print_module(lower(dense()))
    first_columns = "<0 -> 0, 64 bytes, 40 rows by [140, 140]>"
    assert first_columns in text
    skewed = output(parse_module(text.replace(first_columns, first_columns.replace("[140,", "[0,")), weights=weights))
    np.testing.assert_array_equal(skewed[:, :32], np.broadcast_to(EXPECTED[0, :32], (40, 32)))
    with pytest.raises(NpuError, match="reaches byte"):
        output(parse_module(text.replace(first_columns, first_columns.replace("140]", "280]")), weights=weights))


def test_a_matrix_instruction_cannot_cross_the_boundary():
    module = lower(dense())
    (product,) = ops_of(module, hexagon.HmxOp)
    assert product.cuts == (1 << 20,)
    product.cuts = None
    with pytest.raises(NpuError, match="crosses a multiple of 1048576"):
        output(module)


def test_a_buffer_past_the_budget():
    with pytest.raises(NpuError, match="ends at byte 1054720 of core 0"):
        output(on_chip(DENSE, weights=weights, cores=2, capacity_bytes=1 << 20))


@LEVELS
def test_a_spill_remembers_which_bytes_were_written(level):
    text = """
    func.func @main(%x: tensor<4x8xf32>) -> tensor<4x8xf32> {
      %y = tile.output : tensor<4x8xf32>
      %in = vtcm.alloc at 0 : !vtcm.buffer<4x8xf32>
      %half = vtcm.alloc at 2048 : !vtcm.buffer<8x8xf32>
      %again = vtcm.alloc at 0 : !vtcm.buffer<8x8xf32>
      vtcm.load %x -> %in
      vtcm.copy %in -> %half[4:8, 0:8]
      %slot = vtcm.spill %half : !vtcm.spilled<8x8xf32>
      vtcm.fill %slot -> %again
      vtcm.store %again[ROWS, 0:8] -> %y
      func.return %y : tensor<4x8xf32>
    }"""
    x = RNG.standard_normal((4, 8)).astype(np.float32)
    np.testing.assert_array_equal(output(check(level(on_chip(text.replace("ROWS", "4:8")))), x), x)
    with pytest.raises(NpuError, match=r"reads 8 element\(s\)"):
        output(level(on_chip(text.replace("ROWS", "3:7"))), x)

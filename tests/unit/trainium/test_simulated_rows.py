"""The NKI simulator's rules for numbered rows, and for an argument that two cores update."""

import numpy as np
import pytest

from npu.compiler import NpuError
from npu.compiler.simulate.nki import run_source
from npu.dialects.target import load_target

X = np.arange(60, dtype=np.float32).reshape(10, 6)
START = """
import nki
import nki.isa as nisa
import nki.language as nl

@nki.jit
def kernel(x, numbers):
    t = nl.ndarray((3, 4), dtype=nl.float32, buffer=nl.sbuf)
    f = nl.ndarray((3, 1), dtype=nl.float32, buffer=nl.sbuf)
    i = nl.ndarray((3, 1), dtype=nl.int32, buffer=nl.sbuf)
    y = nl.ndarray((3, 4), dtype=nl.float32, buffer=nl.shared_hbm)
    nisa.dma_copy(dst=i, src=numbers)
    rows = x.ap(pattern=[[6, 3], [1, 4]], offset=2, vector_offset=i, indirect_dim=0)
    core = nl.program_id(0)
"""
FILL, SKIP = "nisa.memset(dst=t, value=-1.0)", "oob_mode=nisa.oob_mode.skip"
KEEP, BARRIER = "nisa.dma_copy(dst=y, src=t); return y", "nisa.core_barrier(data=x, cores=(0, 1))"


def run(lines, numbers=(7, 0, 4), cores=1):
    text = START + "".join(f"    {line}\n" for line in lines.split("; "))
    (result,), counters = run_source(text, load_target("trn2"), [X, np.int32(numbers)[:, None]], cores=cores)
    return result, counters


def test_a_gather_skips_rows_outside():
    result, counters = run(f"{FILL}; nisa.dma_copy(dst=t, src=rows, {SKIP}); {KEEP}", (10, 3, -1))
    np.testing.assert_array_equal(result, [[-1] * 4, X[3, 2:], [-1] * 4])
    assert counters["ddr_read_bytes"] == 3 * 4 + 4 * 4


def test_a_scatter_changes_a_copy_of_the_argument():
    result, counters = run(f"{FILL}; nisa.dma_copy(dst=rows, src=t, {SKIP}); return x", (9, 10, 10))
    assert np.array_equal(np.argwhere(result != X), [(9, column) for column in range(2, 6)])
    assert (X.min(), counters["ddr_write_bytes"]) == (0, 4 * 4)


@pytest.mark.parametrize(
    ("lines", "numbers", "message"),
    [
        ("nisa.dma_copy(dst=t, src=rows)", (1, 10, 2), "row 10 is outside a tensor of 10 rows"),
        (f"nisa.dma_copy(dst=t, src=rows, {SKIP}); {KEEP}", (1, -1, 2), "4 elements that were never written"),
        (f"{FILL}; nisa.dma_copy(dst=rows, src=t); return x", (1, 2, 1), "two partitions go to one row"),
        (f"{FILL}; nisa.dma_copy(dst=rows, src=t); {KEEP}", (1, 2, 3), "argument of the kernel that it does not"),
    ],
)
def test_the_rules_of_row_numbers(lines, numbers, message):
    with pytest.raises(NpuError, match=message):
        run(lines, numbers)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("x.ap(pattern=[[6, 3], [1, 4]])", "only with a tile as its vector_offset"),
        ("x.ap(pattern=[[6, 3], [1, 4]], vector_offset=i, indirect_dim=1)", "needs indirect_dim=0"),
        ("t.ap(pattern=[[4, 3], [1, 4]], vector_offset=i)", "only rows in HBM"),
        ("x[2:8].ap(pattern=[[6, 3], [1, 4]], vector_offset=i)", "ignores a slice"),
        ("x.ap(pattern=[[4, 3], [1, 4]], vector_offset=i)", r"pattern must be \[\[6, 3\]"),
        ("x.ap(pattern=[[6, 3], [1, 4]], offset=3, vector_offset=i)", "outside shape"),
        ("nisa.dma_copy(dst=t, src=x.ap(pattern=[[6, 3], [1, 4]], vector_offset=f))", "int32 or uint32"),
        ("nisa.dma_copy(dst=t[:, 0:3], src=rows)", "is not a tile in SBUF of rows"),
        ("nisa.dma_copy(dst=rows, src=rows)", "must be a plain tile"),
        (f"nisa.dma_copy(dst=t, src=x[0:3, 0:4], {SKIP})", "only a transfer with a vector_offset can skip"),
        ("nisa.tensor_copy(dst=t, src=rows)", "needs src, a tile or a number"),
        ("nisa.dma_gather(dst=t, src=x, vector_offset=i)", "dma_gather"),
    ],
)
def test_the_rules_of_access_patterns(line, message):
    with pytest.raises(NpuError, match=message):
        run(line)


READ, WRITE = "nisa.dma_copy(dst=t, src=rows)", "nisa.dma_copy(dst=rows, src=t)"


@pytest.mark.parametrize("first", [0, 1])
@pytest.mark.parametrize("steps", [(READ, WRITE), (WRITE, READ), (WRITE, WRITE)])
def test_two_cores_need_a_barrier_between_their_uses_of_a_row(steps, first):
    lines = f"{FILL}; if core == {first}: {steps[0]}; {{}}; if core != {first}: {steps[1]}; {{}}; return x"
    assert run(lines.format(BARRIER, "pass"), cores=2)[0][7, 2] == -1
    with pytest.raises(NpuError, match="core_barrier"):
        run(lines.format("pass", BARRIER), cores=2)

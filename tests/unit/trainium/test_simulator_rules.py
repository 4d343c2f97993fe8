"""The NKI simulator on source written by hand: each of the chip's rules, and the state that it keeps."""

import numpy as np
import pytest

from npu.compiler import NpuError
from npu.compiler.simulate.nki import run_source
from npu.dialects.target import load_target

X = np.random.default_rng(0).uniform(1, 2, (256, 1024)).astype(np.float32)
START = """
import nki
import nki.isa as nisa
import nki.language as nl

def tile(rows, columns, buffer=nl.sbuf, dtype=nl.float32):
    return nl.ndarray((rows, columns), dtype=dtype, buffer=buffer)

@nki.jit
def kernel(x):
    y = tile(128, 128, nl.shared_hbm)
    a = tile(128, 1024)
    s = a[:, 0:128]
    t = tile(128, 128)
    c = tile(128, 1)
    p = tile(128, 128, nl.psum)
    nisa.dma_copy(dst=a, src=x[0:128, :])
"""
PRODUCT = "nisa.nc_matmul(dst=p, stationary=s, moving=s"


def run(lines, target="trn1", x=X):
    body = "".join(f"    {line}\n" for line in lines.split("; "))
    text = f"{START}{body}    nisa.dma_copy(dst=y, src=s)\n    return y\n"
    return run_source(text, load_target(target), [x])[0][0]


FAULTS = {
    # What tilelens rejects too.
    "nisa.nc_matmul(dst=p, stationary=tile(129, 128), moving=s)": "129 partitions of 128",
    "nisa.nc_matmul(dst=p, stationary=a[:, 0:129], moving=s)": "stationary has 129 columns",
    "nisa.nc_matmul(dst=tile(128, 513, nl.psum), stationary=s, moving=a[:, 0:513])": "moving has 513 columns",
    "nisa.nc_matmul(dst=t, stationary=s, moving=s)": "must be float32 in PSUM",
    f"{PRODUCT}); nisa.dma_copy(dst=y, src=p)": "DMA cannot reach PSUM",
    "nisa.nc_matmul(dst=p, stationary=s, moving=tile(128, 128, dtype=nl.bfloat16))": "cannot multiply float32 by bf",
    f"{PRODUCT}); nisa.tensor_tensor(dst=t, data1=p, data2=p, op=nl.add)": "two inputs come from PSUM",
    "nisa.dma_copy(dst=t, src=x[0:128, 0:64])": "cannot copy 128x64",
    "nisa.tensor_copy(dst=s, src=t)": "16384 elements that were never written",
    "nisa.tensor_copy(dst=t, src=s, mask=1)": "no keyword 'mask'",
    # What it misses.
    "nisa.dma_copy(dst=tile(256, 8), src=x[:, 0:8])": "256 partitions of 128",
    "u = tile(128, 23000); v = tile(128, 23000); nisa.memset(dst=u, value=0.0); nisa.tensor_copy(dst=v, src=u)": "SBUF",
    "nisa.tensor_copy(dst=t[0:64, :], src=s[32:96, :])": "starts at partition 32, which is not a multiple of 64",
    "nisa.tensor_copy(dst=t[:, 0:64], src=s[:, 0:64]); nisa.tensor_copy(dst=s, src=t)": "8192 elements that were never",
    f"{PRODUCT}, accumulate=True)": "no matrix instruction has started a sum",
    "nisa.activation(dst=t, data=s, op=nl.exp, reduce_op=nl.add, reduce_res=c)": "no reduce_cmd has set",
    # The other rules.
    f"nisa.memset(dst=p, value=0.0); {PRODUCT}, accumulate=True)": "no matrix instruction has started a sum",
    "nisa.nc_matmul(dst=tile(128, 1024, nl.psum)[:, 448:576], stationary=s, moving=s)": "spans PSUM banks 0 to 1",
    f"q = tile(128, 4096, nl.psum); nisa.memset(dst=q, value=0.0); {PRODUCT})": "9 PSUM banks",
    "nisa.tensor_copy(dst=t[0:64, :], src=s[0:128:2, :])": "axis 0 takes no stride",
    "nl.ndarray((128,), dtype=nl.float32, buffer=nl.sbuf)": "two axes or more",
    "nisa.memset(dst=s.reshape((128, 2, 2, 2, 2, 8)), value=0.0)": "5 free levels",
    "nisa.memset(dst=tile(128, 66000, dtype=nl.bfloat16), value=0.0)": "count 66000",
    "nisa.memset(dst=tile(128, 40000)[:, 0:40000:33000], value=0.0)": "stride 33000",
    "nisa.memset(dst=tile(128, 8192, nl.psum, nl.bfloat16), value=0.0)": "more than 4096 elements",
    "s.reshape((64, 256))": "would move data between partitions",
    "nisa.tensor_copy(dst=t, src=x[0:128, 0:128])": "only DMA reaches HBM",
    "nisa.tensor_tensor(dst=t, data1=s, data2=a[:, 0:1], op=nl.add)": "nothing broadcasts",
    "nisa.activation(dst=t, data=s, op=nl.copy, bias=a[:, 0:1])": "bias cannot be",
    "nisa.activation(dst=t, data=s, op=nl.exp, bias=1.0)": "bias cannot be 1.0",
    "nisa.activation(dst=t, data=s, op=nl.sqrt, scale=0.0)": "sqrt of 0 is garbage",
    "nisa.dma_transpose(dst=t, src=s)": "trn1 has no instruction dma_transpose",
    "nisa.nc_transpose(dst=tile(8, 8, nl.psum, nl.bfloat16), data=tile(8, 8, dtype=nl.bfloat16))": "only float32",
    "nisa.dma_copy(dst=t, src=x[200:328, 0:128])": "outside shape",
    "nisa.dma_copy(dst=x[0:128, 0:128], src=s)": "writes to an argument",
    "return tile(8, 8, nl.shared_hbm)": "never written",
    "import os": "Import is outside the subset",
    "u = [i for i in range(2)]": "ListComp is outside the subset",
    "u = x is None": "Is is outside the subset",
    "u = x.data": ".data is outside the subset",
    "u = 4294967296": "more than 32 bits",
}


@pytest.mark.parametrize("lines", FAULTS)
def test_a_fault_is_rejected(lines):
    with pytest.raises(NpuError) as raised:
        run(lines)
    assert FAULTS[lines] in str(raised.value)


def test_an_error_names_its_line():
    with pytest.raises(NpuError, match=r"^kernel\.py:18: "):
        run("nisa.tensor_copy(dst=s, src=t)")


def test_accumulation_overwrites_first_and_adds_afterwards():
    got = run(f"{PRODUCT}); {PRODUCT}); nisa.tensor_copy(dst=s, src=p)")
    np.testing.assert_allclose(got, 2 * X[:128, :128].T @ X[:128, :128], rtol=1e-5)


def test_sum_registers_outlive_an_instruction():
    call = "nisa.activation(dst=t, data=s, op=nl.copy, reduce_op=nl.add, reduce_res=c, reduce_cmd=nisa.reduce_cmd.{})"
    got = run(
        "; ".join([*map(call.format, ("reset_reduce", "reduce", "idle")), "nisa.tensor_copy(dst=s[:, 0:1], src=c)"])
    )
    np.testing.assert_allclose(got[:, 0], 2 * X[:128, :128].sum(1), rtol=1e-5)


def test_floats_become_integers_by_rounding_to_even_and_saturating():
    x = X.copy()
    x[0, :4] = 0.5, 1.5, 2.5, 300
    lines = "u = tile(128, 128, dtype=nl.int8); nisa.tensor_copy(dst=u, src=s); nisa.tensor_copy(dst=s, src=u)"
    assert run(lines, x=x)[0, :4].tolist() == [0, 2, 2, 127]


@pytest.mark.parametrize(("target", "spoilt"), [("trn1", 128), ("trn2", 1)])
def test_a_transpose_on_v2_spreads_an_infinity(target, spoilt):
    x = X.copy()
    x[3, 5] = np.inf
    got = run("nisa.nc_transpose(dst=p, data=s); nisa.tensor_copy(dst=s, src=p)", target, x)
    assert (~np.isfinite(got)).sum() == spoilt


NARROW = "u = tile(128, 256, dtype=nl.bfloat16); w = tile(128, 256, dtype=nl.bfloat16)"
PAIRS = "nisa.tensor_copy(dst=w.view(nl.float32), src=u{}.view(nl.float32), engine=nisa.engine.scalar)"
SELECT = (
    "nisa.range_select(dst=s, on_true_tile=s, bound0=c, bound1=c, comp_op0=nl.less_equal, comp_op1=nl.less_equal, "
    "range_start=100, reduce_res=t[:, 0:1], reduce_cmd=nisa.reduce_cmd.{}, on_false_value={})"
)
BOUNDS = "nisa.iota(dst=c, pattern=[[0, 1]], offset=100, channel_multiplier=1)"


def test_dma_transposes_the_squares_of_a_tile():
    views = "dst=a[:, 512:768].reshape((128, 1, 2, 128)), src=a[:, 0:256].reshape((128, 1, 2, 128))"
    got = run(f"nisa.dma_transpose({views}, axes=(3, 1, 2, 0)); nisa.tensor_copy(dst=s, src=a[:, 640:768])", "trn2")
    np.testing.assert_array_equal(got, X[:128, 128:256].T)


def test_a_copy_of_pairs_keeps_both_halves():
    lines = f"{NARROW}; nisa.tensor_copy(dst=u, src=a[:, 0:256]); {{}}; nisa.tensor_copy(dst=s, src=w[:, 1:129])"
    expected = run(lines.format("nisa.tensor_copy(dst=w, src=u)"), "trn2")
    np.testing.assert_array_equal(run(lines.format(PAIRS.format("")), "trn2"), expected)


def test_range_select_compares_the_numbers_of_columns():
    got = run(f"{BOUNDS}; {SELECT.format('reset_reduce', -3.4028235e38)}", "trn2")
    np.testing.assert_array_equal(got, np.where(np.tri(128, dtype=bool), X[:128, :128], np.finfo(np.float32).min))


def test_the_vector_engine_goes_on_with_a_reduction():
    call = (
        "nisa.tensor_scalar_reduce(dst=t, data=a[:, {}], op0=nl.add, operand0=0.0, reduce_op=nl.maximum, "
        "reduce_res={}, reduce_cmd=nisa.reduce_cmd.{})"
    )
    lines = call.format("0:128", None, "reset_reduce"), call.format("128:256", "c", "reduce")
    got = run("; ".join([*lines, "nisa.tensor_copy(dst=s[:, 0:1], src=c)"]))
    np.testing.assert_array_equal(got[:, 0], X[:128, :256].max(1))


@pytest.mark.parametrize(
    ("target", "lines", "message"),
    [
        ("trn1", f"{NARROW}; {PAIRS.format('')}", "no tensor_copy on that engine"),
        ("trn2", f"{NARROW}; nisa.memset(dst=u[:, 1:256], value=0.0); {PAIRS.format('')}", "never written"),
        ("trn2", f"{NARROW}; {PAIRS.format('[:, 1:129]')}", "not aligned runs"),
        ("trn2", "nisa.dma_transpose(dst=t, src=s, axes=(3, 1, 2, 0))", "dst is not src with its axes"),
        ("trn2", "nisa.memset(dst=p, value=0.0, engine=nisa.engine.gpsimd)", "GpSimd cannot reach PSUM"),
        ("trn2", "nisa.dma_transpose(dst=t, src=s, axes=(0, 1))", "axes must be"),
        ("trn1", f"{BOUNDS}; {SELECT.format('reset_reduce', -3.4028235e38)}", "no instruction range_select"),
        ("trn2", f"{BOUNDS}; {SELECT.format('reset_reduce', -1e9)}", "fills with the lowest fp32"),
        ("trn2", f"{BOUNDS}; {SELECT.format('reduce', -3.4028235e38)}", "no reset_reduce has started"),
    ],
)
def test_the_rules_of_views_and_registers(target, lines, message):
    with pytest.raises(NpuError, match=message):
        run(lines, target)

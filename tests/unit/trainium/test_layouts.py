"""Short rows, reductions over layers, views between computations, and two cores."""

import numpy as np
import pytest

from npu.compiler import NpuError, compile
from npu.compiler.emit.nki import nki_files
from npu.compiler.simulate.nki import run_source
from npu.compiler.workflows.kernel_check import random_inputs
from npu.dialects.target import load_target
from support.kernels import agreement, example, written

slow = pytest.mark.slow


def checked(folder, expression, target="trn1", dtype="float32", **shapes):
    kernel = written(folder, shapes, expression, dtype)
    program = compile(kernel, target, shapes=shapes, effort=0)
    assert agreement(program, kernel) >= (80 if dtype == "float32" else 35)
    return program, nki_files(program.module)["kernel.py"]


@pytest.mark.parametrize("target", ["trn1", pytest.param("trn2", marks=slow)])
def test_short_rows_share_a_partition(target):
    shapes = {"x": (2, 4096, 64), "cos": (2, 4096, 32), "sin": (2, 4096, 32)}
    program = compile(example("rope"), target, shapes=shapes)
    assert agreement(program, example("rope")) >= 80
    assert "x_block" in nki_files(program.module)["kernel.py"]
    assert program.report["ddr_read_bytes"] == 2 * 4096 * 128 * 4


@slow
@pytest.mark.parametrize("target", ["trn1", "trn2"])
@pytest.mark.parametrize(
    "expression",
    [
        "x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * w",
        "x.sum(-1) * y[:, 0]",
        "np.stack([x[:, ::2] * y - x[:, 1::2], x[:, ::2] + x[:, 1::2]], -1).reshape(x.shape)",
        "np.cumsum(x, 1), np.where(x > y, x, w)",
        "np.concatenate([x[:, 8:], x[:, :8] * 2], 1)",
    ],
)
def test_anything_on_short_rows(expression, target, tmp_path):
    checked(tmp_path, expression, target, x=(8192, 16), y=(8192, 1), w=(16,))


@pytest.mark.parametrize(("target", "dtype"), [("trn1", "float32"), pytest.param("trn2", "bfloat16", marks=slow)])
@pytest.mark.parametrize(
    ("expression", "shape"),
    [
        ("x[:, ::2] * x[:, 1::2]", (9, 50)),
        ("x[:, ::2] * x[:, 1::2]", (330, 3000)),
        ("x[:, 1:] + x[:, :-1] * x[:, :1]", (330, 200)),
    ],
)
def test_slices_of_the_same_rows_are_taken_on_the_chip(expression, shape, target, dtype, tmp_path):
    program, source = checked(tmp_path, expression, target, dtype, x=shape)
    assert program.report["ddr_read_bytes"] == np.prod(shape) * (4 if dtype == "float32" else 2)
    assert source.count("dma_copy") == 2


def test_rows_are_loaded_whole_though_only_part_of_each_is_written(tmp_path):
    program, _ = checked(tmp_path, "np.concatenate([x[:, 2:] - x[:, :-2], y], 1)", x=(1000, 600), y=(1000, 2))
    assert program.report["ddr_read_bytes"] == 4 * 1000 * 602


@pytest.mark.parametrize(
    "expression",
    [
        "(np.cumsum(x[:, None] * a[..., None], -1) * b).sum(1)",
        pytest.param("np.exp(x[:, None] * a[..., None]).max(1) + x", marks=slow),
        pytest.param("((x[:, None] - b) ** 2).mean(1).sum(-1)", marks=slow),
    ],
)
def test_a_short_axis_is_reduced_on_the_chip(expression, tmp_path):
    program, _ = checked(tmp_path, expression, x=(200, 9000), a=(200, 5), b=(5, 9000))
    assert program.report["spill_bytes"] == 0


@pytest.mark.parametrize(
    "expression",
    [
        "np.exp(x).reshape(4, 64, 96) * y.reshape(4, 64, 96)",
        pytest.param("(np.exp(x.reshape(2, 128, 96)) + y[0]).reshape(256, 96).sum(1)", marks=slow),
        pytest.param("np.repeat(np.exp(x[:128]), 2, 0) + y", marks=slow),
        pytest.param("np.tile(x[:64], (4, 1)) * y", marks=slow),
        pytest.param("np.tanh(x).reshape(256, 3, 32).max(-1)", marks=slow),
    ],
)
def test_views_stay_on_the_chip(expression, tmp_path):
    program, _ = checked(tmp_path, expression, x=(256, 96), y=(256, 96))
    assert program.report["spill_bytes"] == 0


def test_a_transposing_dma_is_aligned(tmp_path):
    _, source = checked(tmp_path, "x @ w", "trn2", "bfloat16", x=(100, 512), w=(512, 512))
    assert "dma_transpose" in source


def test_two_cores_share_a_kernel_that_one_can_run_too(tmp_path):
    program, source = checked(tmp_path, "np.abs(x) @ np.tanh(x).T", "trn2", x=(512, 100))
    assert program.report["launch"]["cores"] == 2 and "call kernel[2](...)" in source
    (x,), chip = random_inputs(program).values(), load_target("trn2")
    (alone,), (together,) = (run_source(source, chip, [x], cores=cores)[0] for cores in (1, 2))
    np.testing.assert_array_equal(alone, together)
    with pytest.raises(NpuError, match="nor another core before a core_barrier"):
        run_source(source.replace("num_programs(0) > 1", "num_programs(0) > 2"), chip, [x], cores=2)
    with pytest.raises(NpuError, match="a barrier that the other does not come to"):
        lonely = "    if nl.program_id(0) == 1:\n        nisa.core_barrier(data=out, cores=(0, 1))\n    return out"
        run_source(source.replace("    return out", lonely), chip, [x], cores=2)


def test_a_kernel_that_cannot_be_shared_says_what_to_set(tmp_path):
    program, source = checked(tmp_path, "np.cumsum(x, 1)", "trn2", x=(8, 300))
    assert "set NEURON_LOGICAL_NC_CONFIG=1" in source and "set NEURON_LOGICAL_NC_CONFIG=1" in program.summary()


@pytest.mark.parametrize("target", ["trn2", pytest.param("trn1", marks=slow)])
def test_scores_that_need_no_maximum_are_made_transposed(target, tmp_path):
    shapes = {"q": (32, 256), "k": (32, 384), "v": (384, 32)}
    _, source = checked(tmp_path, "np.tanh(q.T @ k) @ v", target, "bfloat16", **shapes)
    assert "nisa.nc_transpose" not in source and "dma_transpose" not in source


def test_the_heads_of_a_token_are_loaded_together(tmp_path):
    expression = "np.concatenate([x[..., 16:] * c + x[..., :16], x[..., :16] * c - x[..., 16:]], -1)"
    _, source = checked(tmp_path, expression, x=(512, 8, 32), c=(512, 1, 16))
    assert source.count("dma_copy") == 3


@pytest.mark.parametrize(("target", "is_used"), [("trn2", True), ("trn1", False)])
def test_gpsimd_takes_copies_from_a_busy_vector_engine_where_they_can_overlap(target, is_used, tmp_path):
    kernel = written(tmp_path, "xy", "np.where(x > y, x * y, np.where(x > 1, y, x))", "bfloat16")
    program = compile(kernel, target, shapes=dict.fromkeys("xy", (1024, 1024)), effort=0)
    assert agreement(program, kernel) >= 35
    assert (program.report["candidates"][0]["busy_s"]["gpsimd"] > 0) == is_used

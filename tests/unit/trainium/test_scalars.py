"""Python's numbers in a 16-bit kernel."""

import numpy as np
import pytest

from npu.compiler.workflows.kernel_check import random_inputs
from npu.compiler.workflows.superopt import superoptimize
from support.kernels import agreement, written

SHAPES = {"v": (128, 512), "g": (128, 512)}


def compiled(folder, expression, dtype):
    kernel = written(folder, SHAPES, expression, dtype)
    return kernel, superoptimize(kernel, "trn1", SHAPES, effort=0, check=False)


@pytest.mark.parametrize(
    ("expression", "dtype"),
    [
        ("0.999 * v + 0.001 * g * g", "bfloat16"),
        ("v / np.sqrt(1.003) - (1.001 - g)", "bfloat16"),
        ("np.maximum(v, 0.1001) * 257 + g", "bfloat16"),
        ("(v * 1e-8) * (g * 1e5) * 1e3", "float16"),
    ],
)
def test_only_the_result_is_rounded(tmp_path, expression, dtype):
    kernel, program = compiled(tmp_path, expression, dtype)
    inputs = random_inputs(program)
    (got,), (expected,) = program.run(inputs).values(), kernel.reference(inputs)
    assert got.dtype.name == dtype
    assert np.mean(got == expected.astype(got.dtype)) > 0.99
    assert program.report["spill_bytes"] == 0


def test_a_rounding_that_the_user_wrote_stays(tmp_path):
    _, program = compiled(tmp_path, "(v * 0.999).astype(np.float16).astype(np.float32) + g", "float32")
    inputs = random_inputs(program)
    assert (program.run(inputs)["out"] == (inputs["v"] * 0.999).astype(np.float16) + inputs["g"]).all()


def test_a_scalar_sends_no_8_bit_float_through_hbm(tmp_path):
    kernel = written(tmp_path, "vg", "np.tanh(v * 0.3) + g", "float8_e4m3")
    assert superoptimize(kernel, "trn2", SHAPES, effort=0).report["spill_bytes"] == 0


def test_a_cast_back_to_the_arguments_type_is_no_trip_through_hbm(tmp_path):
    kernel, program = compiled(tmp_path, "np.tanh(v.astype(np.float32)).astype(v.dtype) * g", "bfloat16")
    assert program.report["spill_bytes"] == 0
    assert agreement(program, kernel) >= 45


def test_a_rounding_to_the_arguments_type_stays_where_it_is_widened_again(tmp_path):
    wide = "np.tanh(v.astype(np.float32))"
    _, program = compiled(tmp_path, f"{wide} - {wide}.astype(v.dtype).astype(np.float32)", "bfloat16")
    assert np.count_nonzero(program.run(random_inputs(program))["out"]) > 0.9 * np.prod(SHAPES["v"])

"""A pass refuses IR at the wrong level and names a way that works, and a pipeline compiles every function."""

import re

import numpy as np
import pytest
from xdsl.dialects.builtin import StringAttr

from npu.compiler import NpuError, Program
from npu.compiler.pipelines import PIPELINES
from npu.compiler.text.modules import parse_module, print_module
from npu.dialects.ir import functions
from npu.passes.levels import level_of, levels_of, way
from npu.passes.pipeline import parse_pipeline, run_pipeline
from npu.passes.registry import PASSES, load_pass

MAIN = """func.func @main(%x: tensor<32x32xf16>) -> tensor<32x32xf16> {
  %0 = nn.tanh %x : tensor<32x32xf16>
  %1 = nn.matmul %0, %x : tensor<32x32xf16>
  return %1 : tensor<32x32xf16>
}
"""
OTHER = """func.func @prefill(%x: tensor<64x32xf16>) -> tensor<64x32xf16> {
  %0 = nn.tanh %x : tensor<64x32xf16>
  return %0 : tensor<64x32xf16>
}
"""
CALLING = """func.func private @f(%x: tensor<32x32xf16>) -> tensor<32x32xf16> {
  %0 = nn.tanh %x : tensor<32x32xf16>
  return %0 : tensor<32x32xf16>
}
""" + MAIN.replace("nn.tanh %x :", "call @f(%x) : (tensor<32x32xf16>) ->")
CHIPS = {"tile": "sm8650", "vtcm": "sm8650", "hexagon": "sm8650", "ane": "m1", "nugraph": "trn1", "nki": "trn1"}
LOWER_PASSES = [name for name in PASSES if set(levels_of(load_pass(name)).takes) - {"nn", "upstream"}]


def lowered(text, pipeline):
    module = parse_module(text)
    run_pipeline(module, parse_pipeline(pipeline, PIPELINES), verify=True)
    return module


@pytest.mark.parametrize("name", [name for name in LOWER_PASSES if "nn" not in levels_of(load_pass(name)).takes])
def test_the_way_that_a_refusal_names_works(name):
    target = f"set-target{{name={CHIPS[levels_of(load_pass(name)).takes[0]]}}}"
    with pytest.raises(NpuError, match=f"{name} takes IR at the level .* but @main is at the level nn") as refusal:
        lowered(MAIN, f"{target},{name}")
    passes = re.search(r"run (\S+) first", refusal.value.message)[1]
    lowered(MAIN, f"{target},{passes},{name}")


@pytest.mark.parametrize(
    ("pipeline", "message"),
    [
        ("tile-groups,fold-affine", "@main is at the level tile; run it before tile-groups"),
        ("tile-groups,tile-groups,im2col", "@main is at the level tile; leave it out"),
        ("tile-groups,emit-td", "for another family of chips"),
    ],
)
def test_a_pass_that_comes_too_late_is_refused(pipeline, message):
    with pytest.raises(NpuError, match=message):
        lowered(MAIN, f"set-target,{pipeline}")


@pytest.mark.parametrize("level", CHIPS)
def test_a_lowering_gives_what_it_declares(level):
    module = lowered(MAIN, ",".join([f"set-target{{name={CHIPS[level]}}}", *way("nn", [level])]))
    assert set(map(level_of, functions(module))) == {level}


def test_a_pipeline_goes_on_from_the_level_of_its_input():
    tiled = print_module(lowered(MAIN, "set-target,tile-groups"))
    assert list(map(level_of, functions(lowered(tiled, "hexagon-pipeline")))) == ["hexagon"]
    with pytest.raises(NpuError, match="fold-affine takes IR at the level nn"):
        lowered(tiled, "fold-affine,im2col")


@pytest.mark.parametrize(
    ("pipeline", "level"), [("hexagon-pipeline", "hexagon"), ("ane-pipeline", "ane"), ("nki-pipeline", "nki")]
)
def test_calls_are_inlined_and_every_function_is_compiled(pipeline, level):
    alone = Program(lowered(MAIN, pipeline))
    inputs = {"input0": np.random.default_rng(0).standard_normal((32, 32)).astype(np.float16)}
    for text in (CALLING, MAIN + OTHER, OTHER + MAIN):
        program = Program(lowered(text, pipeline))
        assert set(map(level_of, functions(program.module))) == {level}
        assert np.array_equal(program.run(inputs)["output0"], alone.run(inputs)["output0"])
        for key in ("ddr_read_bytes", "ddr_write_bytes", "compulsory_bytes", "peak_bytes", "macs", "latency_s"):
            assert program.report[key] == alone.report[key], key
    other = lowered(OTHER + MAIN.replace("@main", "@decode"), pipeline)
    next(each for each in functions(other) if each.sym_name.data == "prefill").sym_name = StringAttr("main")
    x = np.linspace(-2, 2, 64 * 32, dtype=np.float16).reshape(64, 32)
    np.testing.assert_allclose(Program(other).run({"input0": x})["output0"], np.tanh(x), atol=0.02)

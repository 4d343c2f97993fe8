import gc
import re
from dataclasses import dataclass
from typing import Literal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from xdsl.passes import ModulePass

from npu.compiler.pipelines import PIPELINES
from npu.compiler.text.modules import Source
from npu.dialects import nn
from npu.dialects.errors import NpuError
from npu.dialects.ir import entry
from npu.passes.options import configure, format_options
from npu.passes.pipeline import format_pipeline, parse_pipeline, run_pipeline
from npu.passes.registry import PASSES, load_pass
from npu.passes.set_target import SetTarget


@dataclass(frozen=True)
class Knobs:
    count: int
    max_error: float = 0.5
    exact: bool = False
    mode: Literal["fast", "slow"] = "fast"
    space: tuple[int, ...] = ()


@pytest.mark.parametrize("name", PASSES)
def test_registered_pass_has_its_name_and_a_summary(name):
    assert load_pass(name).name == name
    assert load_pass(name).__doc__.split("\n")[0].endswith(".")


def test_named_pipeline_is_written_out_in_full():
    passes = parse_pipeline("builtin.module(hexagon-pipeline{target=sm8350 vtcm=2097152 effort=2})", PIPELINES)
    text = format_pipeline(passes)
    assert text.startswith("builtin.module(set-target{name=sm8350 vtcm=2097152},")
    assert parse_pipeline(text) == passes


@settings(derandomize=True, deadline=None)
@given(st.text(st.sampled_from("a/ \n\\\"'{}(),=é")))
def test_any_path_survives_the_pipeline_text(path):
    passes = [SetTarget(path, "2 MB"), SetTarget(path)]
    assert parse_pipeline(format_pipeline(passes)) == passes


@pytest.mark.parametrize("text", ["", "builtin.module()", "builtin.module(func.func(), any())"])
def test_empty_pipeline(text):
    assert parse_pipeline(text) == []


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("builtin.module(set-target", "needs a ')' at its end"),
        ("set-target)", "needs a ',' before ')'"),
        ("set-target set-target", "needs a ','"),
        ("set-target,,set-target", "needs the name of a pass"),
        ("set-target{name=a", "unmatched brace or quote"),
        ("set-target{name='a}", "unmatched brace or quote"),
        ("set-target(name=a)", "write its options as set-target{key=value}"),
        ("builtin.modul(set-target)", "did you mean 'builtin.module'?"),
    ],
)
def test_malformed_pipeline(text, message):
    with pytest.raises(NpuError, match=re.escape(message)):
        parse_pipeline(text)


def test_options_of_every_kind():
    knobs = configure(Knobs, "knobs", "count=-3 max-error=1e-3 exact mode=slow space=1,2")
    assert knobs == Knobs(-3, 0.001, True, "slow", (1, 2))
    assert configure(Knobs, "knobs", format_options(knobs)) == knobs


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "needs the option count=<integer>"),
        ("count", "needs a value"),
        ("count=1.5", "takes <integer>, not '1.5'"),
        ("count=1,exact=true", "separate options with spaces"),
        ("count=1 count=2", "given twice"),
        ("max_error=1", "did you mean 'max-error'?"),
        ("max-error=nan", "takes <number>"),
        ("mode=quick", "takes <fast|slow>"),
        ("space=1,x", "takes <integer,...>"),
        ("=1", "expected key=value"),
    ],
)
def test_bad_options(text, message):
    with pytest.raises(NpuError, match=re.escape(message)):
        configure(Knobs, "knobs", text)


@dataclass(frozen=True)
class UseTooEarly(ModulePass):
    name = "use-too-early"

    def apply(self, ctx, op):
        assert not gc.isenabled()
        relu = entry(op).body.block.first_op
        nn.Builder.before(relu)(nn.Neg(), relu.result)


def test_pass_that_breaks_the_ir_is_named_at_the_op_it_rewrote():
    source = Source("func.func @main(%x: tensor<2xf32>) {\n  %y = nn.relu %x : tensor<2xf32>\n  return\n}", "a.mlir")
    module, started, finished = source.parse(), [], []
    passes = [SetTarget(), UseTooEarly(), SetTarget()]
    with pytest.raises(NpuError) as raised, source.locating_errors():
        run_pipeline(module, passes, verify=True, before=started.append, after=finished.append)
    assert str(raised.value).startswith("a.mlir:2:3: error: use-too-early left invalid IR: 'nn.neg' op operand #0")
    assert (started, finished) == (passes[:2], passes[:1])
    assert gc.isenabled()

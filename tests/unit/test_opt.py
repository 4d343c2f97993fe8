"""`npu-opt` as a user calls it. Most calls stay in this process, which saves starting Python for each."""

import io
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from npu.passes.registry import PASSES, load_pass
from npu.tools.opt import main
from support.needs import ROOT

GOOD = "func.func @main(%x: tensor<2xf32>) {\n  %y = nn.relu %x : tensor<2xf32>\n  return\n}\n"
BAD = GOOD.replace("%x : tensor<2", "%x : tensor<3")


@pytest.fixture
def opt(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def call(*arguments, text=GOOD):
        Path("in.mlir").write_bytes(text.encode() if isinstance(text, str) else text)
        status = main(["in.mlir", *arguments])
        return status, *capsys.readouterr()

    return call


@pytest.mark.parametrize(
    "arguments",
    [
        ["--pass-pipeline=builtin.module(set-target{name=sm8350 vtcm=1M})"],
        ["-pass-pipeline", "builtin.module( set-target , func.func(set-target{ name=sm8350  vtcm='1 MB' }) )"],
        ["-p", "set-target,set-target{name=sm8350 vtcm=1048576}"],
        ["--set-target", "--set-target=name=sm8350 vtcm=1MiB"],
        ["-set-target=name=SM8350 vtcm=1024k", "--mlir-print-op-generic=false"],
    ],
)
def test_spellings_of_a_pipeline(opt, arguments):
    status, out, err = opt(*arguments)
    assert (status, err) == (0, "")
    assert 'name = "sm8350"' in out and "capacity_bytes = 1048576" in out and "nn.relu %x" in out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--set-targte"], "did you mean '--set-target'?"),
        (["--mlir-timming"], "did you mean '--mlir-timing'?"),
        (["-p", "set-targte"], "unknown pass 'set-targte'; did you mean 'set-target'?"),
        (["--set-target=nme=sm8650"], "did you mean 'name'?"),
        (["--set-target", "-p", "set-target"], "either in one --pass-pipeline or as separate flags"),
        (["--mlir-timing=maybe"], "takes true or false"),
        (["-o"], "expected one argument"),
        (["second.mlir"], "second.mlir"),
    ],
)
def test_wrong_call(opt, arguments, message):
    status, out, err = opt(*arguments)
    assert (status, out) == (2, "")
    assert message in err


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (BAD, "in.mlir:2:3: error: 'nn.relu' op gives 2xf32, not 3xf32"),
        (b"\x08\x07\x12\xff\xfe", "in.mlir: error: not MLIR text"),
        (b"ML\xefR\x0d", "bytecode"),
        ("\x00\x1b[2J", "in.mlir:1:1: error:"),
        ("module {" * 2000, "nested too deeply"),
        ("module attributes {a = " + "[" * 5000, "nested too deeply"),
        ('module attributes {a = "' + "never closed " * 20, "before closing string literal"),
        ("module attributes {a = 1" + "0" * 5000 + "} {}", "in.mlir:1:"),
        ("module attributes {a = 300 : i8} {}", "in.mlir:1:"),
        ("module {} loc(#a)\n#a = loc(#a)", "nested too deeply"),
        (GOOD[:-4], "in.mlir:3:"),
        ('"other.op"() : () -> ()', "--allow-unregistered-dialect"),
        ("module attributes {npu.format_version = 3} {}", "format version 3"),
        ("module attributes {npu.format_version = 3} { nn.invented }", "format version 3"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_rejected_input(opt, text, message):
    status, out, err = opt("-o", "out.mlir", text=text)
    assert (status, out) == (1, "")
    assert message in err and "internal error" not in err and "\x1b" not in err
    assert len(err) < 1000 and os.listdir() == ["in.mlir"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (BAD, "in.mlir:2:3: error: unexpected error: 'nn.relu' op gives"),
        ("// expected-error @+2 {{gives}}\n" + GOOD, 'in.mlir:1:4: error: expected error "gives" was not produced'),
        ("// expected-error @+2 {{takes}}\n" + BAD, "unexpected error"),
        ("// expected-error @+1 {{gives}}\n" + BAD, "unexpected error"),
        ("// expected-warning @+2 {{gives}}\n" + BAD, "unexpected error"),
        ("// expected-error @+3 {{gives}}\n// expected-error @+2 {{gives}}\n" + BAD, "in.mlir:2:4: error: expected"),
        ("// expected-error @next {{gives}}\n" + BAD, "malformed expected-error"),
        ("// expected-error-re @+2 {{{{(}}}}\n" + BAD, "invalid regular expression"),
    ],
    ids=range(8),
)
def test_diagnostics_that_do_not_match(opt, text, message):
    status, _, err = opt("--verify-diagnostics", text=text)
    assert status == 1 and message in err


def test_error_of_a_pass_that_names_no_op_is_on_the_module(opt):
    text = "// expected-error @below {{unknown target 'm9'}}\nmodule {}"
    assert opt("--verify-diagnostics", "--set-target=name=m9", text=text) == (0, "", "")


def test_byte_order_mark_and_windows_line_ends(opt):
    text = f"{GOOD}// -----\n// expected-error @+2 {{{{gives}}}}\n{BAD}"
    flags = "--split-input-file", "--verify-diagnostics"
    plain = opt(*flags, text=text)
    assert plain[0] == 0 and opt(*flags, text="\ufeff" + text.replace("\n", "\r\n")) == plain


def test_empty_input_is_an_empty_module(opt):
    assert opt(text="// nothing\n") == (0, "builtin.module {\n}\n", "")


def test_unregistered_dialect(opt):
    text = '%0 = "other.op"() {a = #other.attr<1>, b = !other.fn<i1 -> i1>} : () -> !other.fn<i1 -> i1>'
    status, out, _ = opt("--allow-unregistered-dialect", text=text)
    assert status == 0 and text in out


def test_standard_input(monkeypatch, capsys):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(BAD.encode())))
    assert main([]) == 1
    assert capsys.readouterr().err.startswith("<stdin>:2:3: error:")


def test_missing_files(opt, capsys):
    assert opt("--weights", "absent") == (1, "", "absent: error: there is no such weights file\n")
    assert "the folder absent does not exist" in opt("-o", "absent/out.mlir")[2]
    assert main(["absent.mlir"]) == 1
    assert capsys.readouterr().err.startswith("absent.mlir: error: cannot read")


def test_list_passes(opt):
    status, out, _ = opt("--list-passes")
    assert status == 0 and "name=<text> (default sm8650)" in out
    for name in (*PASSES, "hexagon-pipeline"):
        assert f"\n  {name}  " in out


def test_interruption_leaves_nothing(opt, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(Path, "replace", interrupt)
    assert opt("-o", "out.mlir") == (130, "", "")
    assert os.listdir() == ["in.mlir"]


def test_closed_pipe_and_lazy_loading():
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-X", "importtime", "-m", "npu.tools.opt"]
    result = subprocess.run(command, input=GOOD, stdout=writer, stderr=subprocess.PIPE, text=True)
    os.close(writer)
    assert result.returncode == 141
    assert all(line.startswith("import time:") for line in result.stderr.splitlines())
    loaded = {line.split()[-1] for line in result.stderr.splitlines()}
    assert "numpy" in loaded and not loaded & {"onnx", "highspy", "rich", "npu.passes.graph"}


TWICE = """func.func @main(%x: tensor<3xf32>) -> tensor<3xf32> {
  %c = nn.constant [1.5, 2.5, 3.5] : tensor<3xf32>
  %a = nn.mul %x, %c : tensor<3xf32>
  %b = nn.mul %x, %c : tensor<3xf32>
  %y = nn.sub %a, %b : tensor<3xf32>
  return %y : tensor<3xf32>
}
"""


@pytest.mark.parametrize(
    ("flags", "dumps"),
    [
        ("--mlir-print-ir-before=cse", ["Before Cse", "Before Cse"]),
        ("--mlir-print-ir-after=inline,im2col", ["After Inline", "After Im2col Failed"]),
        ("--mlir-print-ir-after-change", ["After Cse", "After Im2col Failed"]),
        ("--mlir-print-ir-after-change --mlir-print-ir-after=inline", []),
        ("--mlir-print-ir-after-failure", ["After Im2col Failed"]),
    ],
)
def test_printing_around_passes(opt, flags, dumps):
    status, _, err = opt("-p", "inline,cse,cse,im2col", *flags.split(), text=TWICE)
    assert (status, re.findall(r"IR Dump (.*) \(", err)) == (1, dumps)


def test_printing_into_a_folder(opt):
    status, _, err = opt("--inline", "--cse", "--mlir-print-ir-after-all", "--mlir-print-ir-tree-dir=d", text=TWICE)
    assert (status, err) == (0, "")
    files = {path.name: path.read_text().count("nn.mul") for path in Path("d").glob("*/*")}
    assert files == {"0_inline.mlir": 2, "1_cse.mlir": 1}


def test_elided_constants_read_back_but_have_no_value(opt):
    assert "1.5" in opt("--mlir-elide-elementsattrs-if-larger=3", text=TWICE)[1]
    out = opt("--mlir-elide-elementsattrs-if-larger=2", text=TWICE)[1]
    assert "nn.constant dense_resource<__elided__> : tensor<3xf32>" in out and opt(text=out)[1] == out
    assert "a constant was elided" in opt("--cse", "--check-each", text=out)[2]


def test_statistics_and_dialects(opt):
    assert re.search(r"Cse \(cse\)\n +\(S\) +1 nn.mul removed", opt("--cse", "--mlir-pass-statistics", text=TWICE)[2])
    assert {"builtin", "func", "nn", "hexagon"} <= set(opt("--show-dialects")[1].split()[-1].split(","))


def test_verification_can_be_switched_off(opt, monkeypatch):
    def misplace(step, ctx, module):
        block = module.body.block.first_op.body.block
        block.insert_op_before(block.detach_op(block.first_op), block.last_op)

    monkeypatch.setattr(load_pass("cse"), "apply", misplace)
    assert "cse left invalid IR" in opt("--cse", "--verify-each", text=TWICE)[2]
    assert opt("--cse", "--verify-each=false", text=TWICE)[0] == 0
    assert "does not read back" in opt("--cse", "--verify-each=0", "--verify-roundtrip", text=TWICE)[2]
    assert opt("--hexagon-pipeline", "--verify-roundtrip", text=TWICE)[0] == 0


@pytest.mark.parametrize(("local", "products", "pipeline"), [("false", 2, "cse,im2col"), ("true", 1, "im2col")])
def test_crash_reproducer(opt, local, products, pipeline):
    flags = "--mlir-pass-pipeline-crash-reproducer=crash.mlir", f"--mlir-pass-pipeline-local-reproducer={local}"
    assert opt("--cse", *flags, text=TWICE)[0] == 0 and not Path("crash.mlir").exists()
    assert opt("--cse", "--im2col", *flags, text=TWICE)[0] == 1
    text = Path("crash.mlir").read_text()
    assert text.count("nn.mul") == products and f'pipeline: "builtin.module({pipeline})"' in text
    assert opt(text=text)[0] == 0
    assert "im2col takes IR at the level tile" in opt("--run-reproducer", text=text)[2]
    assert "this is no reproducer" in opt("--run-reproducer")[2]


def test_a_pipe_keeps_its_weights_or_says_how(opt, monkeypatch, capsys):
    def piped(text):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
        return main(["--hexagon-pipeline", "-o", "out.mlir"]), capsys.readouterr().err

    model = str(ROOT / "tests/release/0.1.0/hexagon/model.mlir")
    assert main([model, "--canonicalize"]) == 0
    status, err = piped(capsys.readouterr().out)
    assert status == 1 and err.startswith("npu-opt: warning: ") and "--embed-weights" in err.splitlines()[0]
    assert main([model, "--canonicalize", "--embed-weights"]) == 0
    assert piped(capsys.readouterr().out) == (0, "")
    assert main([model, "--canonicalize", "--hexagon-pipeline", "-o", "direct.mlir"]) == 0
    assert Path("out.safetensors").read_bytes() == Path("direct.safetensors").read_bytes()

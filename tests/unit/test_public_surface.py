"""Whatever a user can type or read is named in the manual."""

import inspect
import re
from contextlib import suppress

import pytest

import npu.compiler
from npu.compiler import Program, compile
from npu.compiler.backends import BACKENDS
from npu.dialects.target import builtin_targets
from npu.tools import cli, opt
from support.needs import ROOT
from support.onnx_graphs import Net


def code_in(*pages):
    """The words that are set as code."""
    text = "".join((ROOT / "docs" / f"{page}.md").read_text(encoding="utf-8") for page in pages)
    return set(re.findall(r"[\w-]+", " ".join(re.findall(r"```.*?```|`[^`]+`", text, re.DOTALL))))


def flags_of(run, arguments, capsys):
    with suppress(SystemExit):
        run([*arguments, "--help"])
    flags = set(re.findall(r"(?:^  |, )(--[\w-]+)", capsys.readouterr().out, re.MULTILINE))
    assert "--help" in flags
    return flags - {"--help"}


@pytest.mark.parametrize("command", cli._COMMANDS)
def test_flags_of_npu(command, capsys):
    pages = {
        "superopt": ["trainium"],
        "retile": ["retile"],
        "pack": ["packing"],
        "check": ["check"],
        "tune": ["tune"],
    }.get(command, [])
    assert {command, *flags_of(cli.run, [command], capsys)} - code_in("commands", *pages) == set()


def test_flags_of_npu_opt(capsys):
    assert flags_of(opt.main, [], capsys) - code_in("npu-opt") - code_in("debugging") == set()


def test_python_api():
    members = [name for name in vars(Program) if not name.startswith("_")]
    assert {*npu.compiler.__all__, *members, *inspect.signature(compile).parameters} - code_in("commands") == set()


@pytest.mark.parametrize("family", BACKENDS)
def test_keys_of_reports_and_chip_files(family):
    chip, net = next(chip for chip in builtin_targets() if chip.family == family), Net()
    report = compile(net.model(net.op("Relu", net.input("x", (4, 64)))), chip.name).report
    page = {"hexagon": "latency"}.get(family, family)
    assert set(report) - code_in("commands", page) == set()
    assert {key.rpartition(".")[2] for key in type(chip).keys()} - code_in("targets", page) == set()  # noqa: SIM118

"""Every pass and every op has lit tests, of what it accepts and of what it rejects."""

import inspect
import re
from pathlib import Path

import pytest

from npu.dialects.context import DIALECTS, NpuContext
from npu.passes.registry import PASSES, load_pass
from support.needs import ROOT

SUITE = ROOT / "tests" / "lit"
REJECTION = re.compile(r"expected-error|RUN:.*\bnot npu-opt")


def text_of(paths):
    return "".join(path.read_text() for path in sorted(paths))


@pytest.mark.parametrize("name", PASSES)
def test_a_pass_has_tests_at_the_mirrored_path(name):
    module = inspect.getmodule(load_pass(name))
    path = Path(*module.__name__.split(".")[1:])
    tests = text_of((SUITE / path.parent).glob(f"{path.name}*.mlir"))
    assert re.search(rf"RUN:.*{name}", tests)
    if re.search(r"raise |check_effort|target_of|chip_of", inspect.getsource(module)):
        assert REJECTION.search(tests), "the pass can reject its input, and no test shows that"


@pytest.mark.parametrize("dialect", DIALECTS)
def test_each_op_is_read_back_and_rejected(dialect):
    files = list((SUITE / "dialects" / dialect).glob("*.mlir"))
    valid = text_of(path for path in files if "%roundtrip" in path.read_text())
    rejected = "\n".join(re.findall(r"expected-error.*\n.*", text_of(files)))
    names = [op.name for op in NpuContext().get_dialect(dialect).operations]
    for text in valid, rejected:
        assert [name for name in names if not re.search(rf"\b{re.escape(name)}\b", text)] == []

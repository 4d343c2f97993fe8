"""A cached kernel is used only by the compiler that made it, and only while it is whole."""

from pathlib import Path

import pytest

from npu.compiler.frontends.numpy import NumpyKernel
from npu.compiler.storage import cache
from npu.compiler.workflows.superopt import superoptimize
from support.needs import ROOT


@pytest.mark.parametrize("changed", ["pipelines.py", "registry.py", "errors.py"])
def test_a_change_to_any_floor_changes_the_version(changed, monkeypatch):
    before, read = cache._version.__wrapped__(), Path.read_text
    monkeypatch.setattr(Path, "read_text", lambda path, **how: read(path, **how) + "#" * (path.name == changed))
    assert cache._version.__wrapped__() != before


def test_a_damaged_entry_is_made_again(tmp_path):
    kernel = NumpyKernel(str(ROOT / "examples/kernels/relu.py"), "relu")
    superoptimize(kernel, "trn1", {"x": (8, 8)}, cache=tmp_path)
    (entry,) = tmp_path.rglob("program.mlir")
    whole = entry.read_text()
    entry.write_text("{")
    superoptimize(kernel, "trn1", {"x": (8, 8)}, cache=tmp_path)
    assert entry.read_text() == whole

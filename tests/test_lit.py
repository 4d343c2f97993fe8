"""Runs each file under tests/lit as one test, so that `pytest` alone covers everything."""

import subprocess
import sys
from pathlib import Path

import pytest

from support.needs import missing

SUITE = Path(__file__).parent / "lit"
FILES = sorted(path.relative_to(SUITE) for path in SUITE.rglob("*.mlir") if not {"Inputs", "Output"} & set(path.parts))


@pytest.mark.parametrize("path", FILES, ids=Path.as_posix)
def test_lit(path, tmp_path):
    lit = [sys.executable, "-c", "import lit.main; lit.main.main()"]
    command = [*lit, "--verbose", "--workers=1", f"--param=output={tmp_path}", SUITE / path]
    result = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if "UNSUPPORTED:" in result.stdout:
        missing(f"{path} needs a program that its REQUIRES line names")
    if result.returncode or "PASS:" not in result.stdout:
        pytest.fail(result.stdout + result.stderr, pytrace=False)

"""Things a test may need that a user's machine may lack."""

import os
from importlib.util import find_spec
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


def missing(reason):
    """Skip the test, except in CI, which must run everything."""
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


def shared(relative):
    """A path in the reference material that sits beside the checkout."""
    path = ROOT.parent / "shared" / relative
    if not path.exists():
        missing(f"needs the reference file ../shared/{relative}")
    return path


def vendor_compiler():
    if not find_spec("onnxruntime_qnn"):
        missing("needs Qualcomm's compiler: the `qualcomm` extra")

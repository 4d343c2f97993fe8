"""Executes NKI source with NumPy, under the chip's rules. It knows nothing of where the text came from."""

from npu.compiler.simulate.nki.source import run_source

__all__ = ["run_source"]

"""A placed `hexagon` program as C for the Hexagon DSP."""

from npu.compiler.emit.c.files import c_files

__all__ = ["c_files"]

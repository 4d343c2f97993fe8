"""Reads compiled programs for the Apple Neural Engine: `.hwx`, `.ane` and bare task streams."""

from npu.compiler.frontends.ane.disassembler import disassemble, read_image

__all__ = ["disassemble", "read_image"]

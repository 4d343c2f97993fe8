"""Exports `nn` ops as standard ONNX."""

from npu.compiler.emit.onnx.model import export_onnx

__all__ = ["export_onnx"]

"""Turns an ONNX model into `nn` IR."""

from npu.compiler.frontends.onnx.importer import import_onnx

__all__ = ["import_onnx"]
